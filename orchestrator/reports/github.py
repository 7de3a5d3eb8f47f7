"""Annotations for GitHub Actions."""

from loomwork.orchestrator.reports.escaping import escape_output
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES, RunView
from loomwork.workers.base.text import collapse_whitespace

_MAX_ANNOTATION_COUNT = 10  # GitHub's limit for one step


def format_annotations(run_view: RunView) -> list[str]:
    assert run_view.end_event
    if run_view.end_event.is_met:
        return []
    errors = [("The goal is not met", run_view.end_event.reason)]
    errors += (
        (f"{task.state.title()}: {task.title}", task.reason)
        for task in run_view.tasks.values()
        if task.state in FAILURE_STATUSES
    )
    file = _escape_property(run_view.start_event.goal_path)
    return [
        f"::error file={file},title={_escape_property(title)}::{_escape_data(reason or '')}"
        for title, reason in errors[:_MAX_ANNOTATION_COUNT]
    ]


def _escape_data(text: str) -> str:
    return escape_output(collapse_whitespace(text)).replace("%", "%25")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")
