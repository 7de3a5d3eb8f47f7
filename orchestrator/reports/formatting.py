"""Formats events, counts and usage as text."""

from typing import TYPE_CHECKING

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.text.formatting import truncate_text
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import TaskStatus, get_event_kind
from loomwork.orchestrator.journal.metric_events import MetricChanged, MetricMeasured
from loomwork.orchestrator.reports.metric_formatting import format_measurement, format_metric
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES, RunView, TaskView
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.base.durations import format_duration

if TYPE_CHECKING:
    from loomwork.orchestrator.journal.queries import TaskRecord

_MAX_FINDINGS_LENGTH = 200
_REJECTION_DESCRIPTIONS: dict[str, str] = {
    RejectionKind.CONFLICT: "has a merge conflict",
    RejectionKind.NO_CHANGE: "made no change",
    RejectionKind.INVALID_CONTENT: "has invalid content",
    RejectionKind.CHECK_FAILED: "failed a check",
    RejectionKind.PROTECTED: "changed protected files",
    RejectionKind.REVIEW: "was rejected in review",
    RejectionKind.SUPERSEDED: "was superseded",
    RejectionKind.UNREVIEWED: "could not be reviewed",
    RejectionKind.SUSPECT: "looks like a false solution",
    RejectionKind.UNPROVED: "is unproved",
    RejectionKind.NO_GAIN: "is no gain",
    RejectionKind.NO_VALUE: "has no metric value",
}


class ProgressFormatter:
    """Formats consecutive events for a person, without repeating in one line what an adjacent line says."""

    def __init__(self) -> None:
        self._reasons_by_task: dict[str, str] = {}
        self._requests_by_task: dict[str, events.InputRequested] = {}

    def format_event(self, event: events.JournalEvent) -> str | None:
        match event:
            case events.AttemptEnded(exit_status=AgentExitStatus.ASKED):
                return None
            case events.InputRequested():  # printed with the `TaskChanged` event that follows it
                self._requests_by_task[event.task] = event
                return None
            case events.CandidateRejected() if event.rejection_kind is not RejectionKind.REVIEW:
                self._reasons_by_task[event.task] = event.reason
            case events.TaskChanged() if event.state in FAILURE_STATUSES:
                is_repeated = event.reason == self._reasons_by_task.pop(event.task, None)
                if request := self._requests_by_task.pop(event.task, None):
                    return _format_input_request(request) + ("" if is_repeated else f": {request.text}")
                if event.reason and is_repeated:
                    return str(event.state)
        return format_notable_event(event)


def _format_input_request(request: events.InputRequested) -> str:
    return f"waits for you in `loomwork inbox` ({request.wait_kind})"


def format_notable_event(event: events.JournalEvent) -> str | None:
    """Return the progress message for `event`, or None if it has none."""
    match event:
        case events.NoticeEvent():
            return event.text
        case events.BaseGraded():
            suffix = "" if event.is_passing else "; the run starts from a failing base"
            return f"On {event.commit[:7]}, verify {event.summary}{suffix}"
        case events.AttemptStarted():
            return f"attempt {event.attempt} started"
        case events.AttemptEnded() if event.exit_status is not AgentExitStatus.FINISHED:
            return f"attempt {event.attempt} ended: {event.exit_status}"
        case events.CandidateRejected(attempt=attempt, reason=reason):
            subject = f"attempt {attempt}" if attempt else "the candidate"  # 0 means that no agent made it
            if event.rejection_kind is RejectionKind.REVIEW:  # the evidence is the reviewer's findings
                reason = truncate_text(event.evidence, _MAX_FINDINGS_LENGTH) or reason
            return f"{subject} {_REJECTION_DESCRIPTIONS[event.rejection_kind]}: {reason}"
        case events.TaskChanged(state=TaskStatus.DONE):
            return f"done {(event.commit or '')[:7]} ({format_proof(event)})"
        case events.TaskChanged(state=TaskStatus.OPEN):
            return f"reopened: {event.reason}" if event.reason else None
        case events.TaskChanged():
            return f"{event.state}: {event.reason}"
        case events.InputRequested():
            return _format_input_request(event)
        case events.CommandApplied(refusal=str(refusal)):
            return f"`{event.action}` had no effect: {refusal}"
        case events.AgentPaused():
            return (
                f"{event.agent} is rate limited, and is paused for {format_duration(event.duration_seconds)}"
            )
        case events.CycleStarted():
            return f"Cycle {event.cycle}, since {event.reason}"
    return None


def format_proof(task: events.TaskChanged | TaskView | TaskRecord) -> str:
    """Return the proof level and the proofs of a task that is done, or else an empty string."""
    return ": ".join(filter(None, (task.proof_level, "; ".join(task.proofs)))) if task.proofs else ""


def format_verdict(verdict: str | None) -> str:
    """Describe an attempt's stored verdict: a `RejectionKind` value, "landed" or None."""
    return _REJECTION_DESCRIPTIONS.get(verdict, verdict) if verdict else "not graded"


def format_event_message(event: events.JournalEvent) -> str:
    """Return a message for any event, falling back to the name of its kind."""
    match event:
        case events.RunStarted():
            return f"Run started: {event.title}"
        case events.RunEnded():
            return "Met" if event.is_met else f"Not met: {event.reason}"
        case events.TaskAdded():
            return f"added: {event.title}"
        case events.AgentActionReported():
            return event.action
        case events.QueryAnswered():
            outcome = {True: "approved", False: "did not approve", None: "gave no verdict"}[event.is_approved]
            return f"the {event.role} {outcome}"
        case MetricChanged():
            return f"Metric: {format_metric(event)}"
        case MetricMeasured():
            return format_measurement(event)
        case events.CheckEnded():
            return _format_check_outcome(event)
        case events.QueryUsageReported():
            return f"the {event.role} has used {format_usage(event.cost_usd, event.token_count)} so far"
        case events.UsageRecorded():
            return f"the {event.role} spent {format_usage(event.cost_usd, event.token_count)}"
    return format_notable_event(event) or get_event_kind(type(event)).replace("_", " ")


def _format_check_outcome(event: events.CheckEnded) -> str:
    outcome = {True: "passed", False: "failed", None: "stopped"}[event.is_passing]
    text = f"control run {outcome} without part of the change" if event.is_control else f"check {outcome}"
    return f"{text} (reused from the check cache)" if event.is_reused else text


def get_log_level(event: events.JournalEvent) -> str:
    match event:
        case events.TaskChanged() if event.state in FAILURE_STATUSES:
            return "error"
        case events.RunEnded(is_met=False):
            return "error"
        case events.CandidateRejected() if event.rejection_kind is not RejectionKind.SUPERSEDED:
            return "warning"
        case events.AgentPaused() | events.TaskChanged(state=TaskStatus.SKIPPED):
            return "warning"
        case events.AttemptEnded() if event.exit_status is not AgentExitStatus.FINISHED:
            return "warning"
    return "info"


def format_startup_phase(run_view: RunView) -> str | None:
    """Describe what the run is doing before it can start tasks. Return None after that."""
    if run_view.end_event:
        return None
    if not run_view.run_id:
        return "Preparing the run"
    if not run_view.is_base_graded:
        return "Running setup and grading the base"
    if run_view.start_event.has_metric and not run_view.metric:
        return "Measuring the metric"
    return None if run_view.tasks or run_view.metric else "Planning the tasks"


def format_status_counts(run_view: RunView, now: float) -> list[str]:
    """Return phrases such as `["12 of 40 done", "1 failed", "about 9m left"]`."""
    counts = run_view.status_counts
    parts = [f"{counts[TaskStatus.DONE]} of {len(run_view.tasks)} done"]
    parts += (
        f"{counts[status]} {status}"
        for status in (TaskStatus.LANDED, *FAILURE_STATUSES, TaskStatus.SKIPPED, TaskStatus.REJECTED)
        if counts[status]
    )
    if (remaining_seconds := run_view.estimate_remaining_seconds(now)) is not None:
        precision_seconds = 5 if remaining_seconds < 60 else 60 if remaining_seconds < 3600 else 600
        rounded_seconds = max(1, round(remaining_seconds / precision_seconds)) * precision_seconds
        parts.append(f"about {format_duration(rounded_seconds)} left")
    return parts


def format_summary_line(run_view: RunView) -> str:
    """Return a one-line summary of a run that has ended."""
    assert run_view.end_event
    counts = ", ".join(format_status_counts(run_view, run_view.last_event_time))
    metric = f" Metric: {format_metric(run_view.metric)}." if run_view.metric else ""
    return f"{run_view.start_event.title}: {counts}.{metric} {format_event_message(run_view.end_event)}."


def format_usage(cost_usd: float, token_count: int) -> str:
    return ", ".join(
        filter(
            None,
            [format_cost(cost_usd), f"{format_compact_number(token_count)} tokens" if token_count else ""],
        )
    )


def format_cost(cost_usd: float) -> str:
    """Return an empty string for 0, which means that no cost was reported, not that the work was free."""
    return "" if not cost_usd else "<$0.01" if cost_usd < 0.005 else f"${cost_usd:,.2f}"


def format_compact_number(number: int) -> str:
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return str(number)
