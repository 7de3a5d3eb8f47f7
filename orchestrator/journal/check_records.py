"""Read-only journal queries for the checks that graded a task."""

import json
from dataclasses import dataclass, field
from sqlite3 import Connection

from loomwork.orchestrator.journal.events import CheckEnded, CheckStarted
from loomwork.orchestrator.journal.rows import IS_IN_GOAL, select_events
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class CheckRecord:
    run: int
    number: int  # within the run
    task: str | None  # None for the base or the tip
    command: str
    commit: str
    tree: str  # release 0.1.0 recorded no `tree`, `log_path` or `output`
    log_path: str = field(metadata=alias("log"))
    is_control: bool = field(metadata=alias("control"))  # see `CheckStarted`
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(metadata=alias("ended"))
    is_passing: bool | None = field(metadata=alias("is_green"))  # None if it is running or was cancelled
    output: str  # an excerpt
    is_reused: bool = field(metadata=alias("reused"))  # the result is from the check cache
    unexecuted_lines: tuple[str, ...] = ()


def read_task_checks(connection: Connection, goal: str, task_id: str, tree: str | None) -> list[CheckRecord]:
    """Return the checks of `task_id`'s candidates, and all other checks of `tree`, oldest first."""
    condition = "json_extract(fields, '$.task') = :task OR json_extract(fields, '$.tree') = :tree"
    return _read_checks(connection, f"{IS_IN_GOAL} AND ({condition})", goal=goal, task=task_id, tree=tree)


def read_check(connection: Connection, run_id: int, number: int) -> CheckRecord | None:
    condition = "run = :run AND json_extract(fields, '$.check') = :number"
    return next(iter(_read_checks(connection, condition, run=run_id, number=number)), None)


def _read_checks(connection: Connection, condition: str, **parameters: object) -> list[CheckRecord]:
    starts = select_events(connection, CheckStarted, f"{condition} ORDER BY id", **parameters)
    ends = select_events(
        connection,
        CheckEnded,
        "run IN (SELECT value FROM json_each(:runs)) "
        "AND json_extract(fields, '$.check') IN (SELECT value FROM json_each(:numbers)) ORDER BY id",
        runs=json.dumps([run for run, *_ in starts]),
        numbers=json.dumps([start.check_number for *_, start in starts]),
    )
    ends_by_check = {(run, end.check_number): (time, end) for run, time, end in ends}
    records = []
    for run, start_time, start in starts:
        end_time, end = ends_by_check.get((run, start.check_number), (None, None))
        records.append(
            CheckRecord(
                run=run,
                number=start.check_number,
                task=start.task,
                command=start.command,
                commit=start.commit,
                tree=start.tree,
                log_path=start.log_path,
                is_control=start.is_control,
                start_time=start_time,
                end_time=end_time,
                is_passing=end.is_passing if end else None,
                output=end.output if end else "",
                is_reused=bool(end and end.is_reused),
                unexecuted_lines=end.unexecuted_lines if end else (),
            )
        )
    return records
