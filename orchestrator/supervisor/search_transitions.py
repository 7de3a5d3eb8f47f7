"""The transitions of `RunState` that follow a search attempt that brought no gain."""

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState

# Such a change is not worth fixing, so the task's next attempt starts from the tip.
DISCARDED_KINDS = (RejectionKind.NO_GAIN, RejectionKind.NO_CHANGE)
DISCARDED_NOTE = "The last attempt's change is discarded, and your directory does not contain it."


def count_attempt_without_gain(run_state: RunState, task_state: TaskState) -> None:
    if (progress := run_state.metric) and task_state.origin is TaskOrigin.SEARCH:
        progress.attempts_without_gain += 1
        progress.failure_counts_by_path.update(task_state.focus_paths)
        run_state.add_events(progress.create_event())


def discard_search_change(run_state: RunState, task_state: TaskState, rejection: RejectedVerdict) -> None:
    """Give a search task a new set of attempts, unless its rejected change may still land."""
    if (
        task_state.origin is not TaskOrigin.SEARCH
        or rejection.approver
        or rejection.kind is RejectionKind.UNREVIEWED
    ):
        return
    if (
        rejection.kind in DISCARDED_KINDS
        or task_state.is_stuck
        or not run_state.has_attempts_left(task_state)
    ):
        run_state.clear_previous_attempt(task_state)
        task_state.last_rejection, task_state.prompt_notes = rejection, (DISCARDED_NOTE,)
        task_state.counted_attempts, task_state.uncounted_conflicts, task_state.is_stuck = 0, 0, False
        task_state.reserved_paths = frozenset()
        task_state.failure_counts.clear()
