"""Read-only journal queries for a goal's metric."""

from dataclasses import dataclass
from sqlite3 import Connection

from loomwork.orchestrator.journal.metric_events import MetricChanged
from loomwork.orchestrator.journal.rows import IS_IN_GOAL, select_events


@dataclass(frozen=True)
class MetricRecord:
    run_id: int
    event: MetricChanged


def read_metric_record(connection: Connection, goal: str) -> MetricRecord | None:
    """Return the latest state of the metric of `goal`, from any run."""
    rows = select_events(connection, MetricChanged, f"{IS_IN_GOAL} ORDER BY id DESC LIMIT 1", goal=goal)
    return next((MetricRecord(run_id, event) for run_id, _, event in rows), None)
