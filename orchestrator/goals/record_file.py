"""Keeps the statuses in another tool's plan in sync with task state, while that tool or the user edits it."""

import os
import time
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.orchestrator.goals.checkbox_matching import normalize_text
from loomwork.orchestrator.goals.formats.records import PlanRecord, StatusChange
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.reader import ParsedRecordGoal, load_goal
from loomwork.orchestrator.goals.record_tasks import RecordBinding, RecordTasks
from loomwork.workers.base.errors import InvalidRequestError

# One pass reopens a parent, one restores its other children, and one confirms. The rest are retries.
_MAX_WRITE_PASSES = 5


@dataclass
class _SyncedPlan:
    """A parsed plan whose statuses in the files match `done_ids`."""

    records: RecordTasks
    signature: object  # of the files, after the last write
    done_ids: set[str]
    completed_ids: set[str]  # the `done_ids` whose text is unchanged
    unticked_ids: set[str]


class RecordFile:
    """Implements `GoalFile` for the record formats. A record is located by its id."""

    def __init__(self, path: Path, parsed_goal: ParsedRecordGoal) -> None:
        self._path = path.absolute()
        self._initial_bindings = dict(parsed_goal.records.bindings_by_id)
        self._task_ids = {task.id for task in parsed_goal.goal.tasks}
        self._signature: object = None
        self._edited_at: float | None = None
        self._synced_plan: _SyncedPlan | None = None
        self.deferred_tasks: list[Task] = []

    def adopt_new_tasks(self, debounce_seconds: float) -> list[Task]:
        try:
            if (signature := self._read_signature()) != self._signature:
                self._signature, self._edited_at = signature, time.monotonic()
            if self._edited_at is None or time.monotonic() - self._edited_at < debounce_seconds:
                return []
            if debounce_seconds and self._has_only_own_edits(signature):
                return []
            self._edited_at = None
            records = self._load_records()
        except InvalidRequestError, OSError:
            return []
        initial_texts = {_get_request_text(binding.record) for binding in self._initial_bindings.values()}
        new_bindings = {
            binding.task_ids[0]: binding
            for record_id, binding in records.bindings_by_id.items()
            if not (record_id in self._initial_bindings or binding.is_parent or binding.is_done)
        }
        # A renumbered task would run twice.
        self.deferred_tasks = [
            task
            for task in records.tasks
            if task.id in new_bindings and _get_request_text(new_bindings[task.id].record) in initial_texts
        ]
        for task in self.deferred_tasks:
            del new_bindings[task.id]
        self._task_ids |= new_bindings.keys()
        self._initial_bindings |= {binding.record.id: binding for binding in new_bindings.values()}
        return [
            replace(task, after=tuple(filter(self._task_ids.__contains__, task.after)))
            for task in records.tasks
            if task.id in new_bindings
        ]

    def _has_only_own_edits(self, signature: object) -> bool:
        plan = self._synced_plan
        return bool(
            plan
            and plan.signature == signature
            and plan.records.bindings_by_id.keys() <= self._initial_bindings.keys()
        )

    def sync_ticks(self, done_ids: Set[str]) -> set[str]:
        plan, self._synced_plan = self._synced_plan, None
        with suppress(InvalidRequestError, OSError):
            if plan and self._add_ticks(plan, done_ids):
                self._synced_plan = plan
                return set(plan.unticked_ids)
        unticked_ids = set(done_ids)
        with suppress(InvalidRequestError, OSError):
            for _ in range(_MAX_WRITE_PASSES):
                signature, records = self._read_signature(), self._load_records()
                unticked_ids = set(done_ids).difference(task.id for task in records.tasks if task.is_ticked)
                completed_ids = self._find_completed_ids(records.bindings_by_id.values(), done_ids)
                changes = self._list_changes(records.bindings_by_id.values(), completed_ids)
                with suppress(InvalidRequestError, OSError):
                    records.plan.write_statuses(changes)
                if not changes:
                    self._synced_plan = _SyncedPlan(
                        records, signature, set(done_ids), completed_ids, set(unticked_ids)
                    )
                    break
        return unticked_ids

    def _add_ticks(self, plan: _SyncedPlan, done_ids: Set[str]) -> bool:
        """Mark the newly done tasks without parsing the plan. Return False if it must be parsed.

        Parsing for every tick would take quadratic time. The last tick, and a call with no new tick, parse.
        """
        if (
            plan.records.plan.is_in_database
            or not plan.done_ids < done_ids
            or done_ids >= self._task_ids
            or plan.signature != self._read_signature()
        ):
            return False
        new_ids = set(done_ids) - plan.done_ids
        all_bindings = plan.records.bindings_by_id.values()
        bindings = [binding for binding in all_bindings if not new_ids.isdisjoint(binding.task_ids)]
        if self._find_completed_ids(bindings, new_ids) != new_ids:
            return False
        plan.done_ids |= new_ids
        plan.completed_ids |= new_ids
        if not plan.records.plan.write_statuses(self._list_changes(bindings, plan.completed_ids)):
            return False
        plan.signature = self._read_signature()
        return True

    def _find_completed_ids(self, bindings: Iterable[RecordBinding], done_ids: Set[str]) -> set[str]:
        """Return the `done_ids` whose records still request what they did when the run started."""
        return {
            binding.task_ids[0]
            for binding in bindings
            if not binding.is_parent
            and binding.task_ids[0] in done_ids
            and (initial_binding := self._initial_bindings.get(binding.record.id))
            and _has_same_request(initial_binding.record, binding.record)
        }

    def _list_changes(self, bindings: Iterable[RecordBinding], completed_ids: set[str]) -> list[StatusChange]:
        return [
            StatusChange(binding.record, not binding.is_done, initial_binding.record)
            for binding in bindings
            if (initial_binding := self._initial_bindings.get(binding.record.id))
            and _should_be_done(initial_binding, binding, completed_ids) != binding.is_done
        ]

    def _load_records(self) -> RecordTasks:
        # Reopening a pipe would block forever.
        if (self._path.is_file() or self._path.is_dir()) and isinstance(
            parsed_goal := load_goal(self._path), ParsedRecordGoal
        ):
            return parsed_goal.records
        raise FileNotFoundError(self._path)

    def _read_signature(self) -> object:
        paths = [str(self._path)]
        if self._path.is_dir():  # `Path.glob` takes several times as long
            directories = filter(Path.is_dir, (self._path, self._path / "tasks"))
            entries = (entry for directory in directories for entry in os.scandir(directory))
            paths = [entry.path for entry in entries if entry.name.endswith(".md")]
        return {
            path: ((status := os.stat(path)).st_mtime_ns, status.st_size, status.st_ino) for path in paths
        }


def _should_be_done(initial_binding: RecordBinding, binding: RecordBinding, completed_ids: set[str]) -> bool:
    is_left_open = (
        binding.is_parent
        and initial_binding.is_left_open
        and not binding.is_done
        and binding.task_ids == initial_binding.task_ids
    )
    return completed_ids.issuperset(binding.task_ids) and not is_left_open


def _has_same_request(initial_record: PlanRecord, record: PlanRecord) -> bool:
    has_same_text = _get_request_text(initial_record) == _get_request_text(record)
    return has_same_text and record.verify in (None, initial_record.verify)


def _get_request_text(record: PlanRecord) -> str:
    return normalize_text(record.title, record.details, *record.criteria)
