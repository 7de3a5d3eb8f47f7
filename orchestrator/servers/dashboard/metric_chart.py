"""The data of the dashboard's chart of a goal's metric."""

from collections.abc import Sequence
from typing import Any

from loomwork.orchestrator.journal.metric_events import MetricChanged
from loomwork.orchestrator.reports.metric_formatting import format_metric
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.workers.base.serialization import get_field_values


def build_metric_chart(run_views: Sequence[RunView]) -> dict[str, Any] | None:
    """Join the runs that have the latest metric. The time axis omits the pauses between them."""
    if not (metric := next((run_view.metric for run_view in reversed(run_views) if run_view.metric), None)):
        return None
    steps: list[dict[str, float]] = []  # the value on the result branch
    points: list[dict[str, Any]] = []
    total_seconds = 0.0
    for run_view in run_views:
        if not run_view.metric or (run_view.metric.command, run_view.metric.unit) != (
            metric.command,
            metric.unit,
        ):
            continue
        for time, event in run_view.metric_events:
            seconds = total_seconds + time - run_view.start_time
            if not isinstance(event, MetricChanged):
                points.append(get_field_values(event) | {"seconds": seconds})
            elif not steps or steps[-1]["value"] != event.best:
                steps.append({"seconds": seconds, "value": event.best})
        total_seconds += run_view.last_event_time - run_view.start_time
    return get_field_values(metric) | {
        "summary": format_metric(metric),
        "seconds": total_seconds,
        "steps": steps,
        "points": points,
    }
