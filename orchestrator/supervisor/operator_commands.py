"""The commands that a user can send to a goal, and their transitions of `RunState`."""

from dataclasses import dataclass, replace

from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import CommandAction, CommandApplied, TaskStatus, WaitKind
from loomwork.orchestrator.journal.reviews import ReviewStage
from loomwork.orchestrator.landing.rebuild import RebuildPlan, RebuildRequest
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.review_transitions import start_rebuild
from loomwork.orchestrator.supervisor.state import RunState, TaskState
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.git.models import Snapshot

APPROVED_REASON = "you approved the task"
REJECTED_REASON = "you rejected the task"


@dataclass(frozen=True)
class AddTaskCommand:
    """A task that was added to the goal file during the run."""

    task: Task


type OperatorCommand = TaskCommand | AddTaskCommand


def add_task(run_state: RunState, task: Task) -> None:
    """Add `task`, but hold it if it has a command or a permission, since an agent may have written it."""
    if task.verify or task.allow or task.agent:
        reason = "tasks added during a run with `verify`, `allow` or `agent` wait for the next run"
        run_state.add_task(TaskState(task, reason=reason, is_held=True))
    else:
        run_state.add_task(TaskState(task))
        run_state.add_notice(f"Added a new task from the goal file: {task.title}")


def build_rebuild_request(run_state: RunState, command: TaskCommand) -> RebuildRequest | None:
    """Return the request for a plan if `command` takes its task's commits off the branch, or None."""
    task_state = run_state.tasks.get(command.task)
    is_revision = command.action is CommandAction.RETRY and task_state and task_state.status.has_landed
    if not (command.action is CommandAction.REJECT or (is_revision and command.text)):
        return None
    return RebuildRequest(
        command.task,
        frozenset(run_state.tasks.keys() - run_state.unlanded_task_ids),
        command.commit,
        run_state.tip if run_state.catch_up_task else None,
    )


def find_refusal(run_state: RunState, command: TaskCommand, plan: RebuildPlan | None) -> str | None:
    """Return why `command` cannot be applied, or None. The state may have changed since it was sent."""
    if not (task_state := run_state.tasks.get(command.task)):
        return None if plan else "the goal no longer has that task"
    request = task_state.review.request if task_state.review.stage is ReviewStage.WAITING else None
    request = request if task_state.status is TaskStatus.BLOCKED else None
    match command.action:
        case CommandAction.APPROVE if not request or request.wait_kind is WaitKind.QUESTION:
            return "the task does not wait for an approval"
        case CommandAction.APPROVE if request and request.snapshot != command.commit:
            return "the task's change is no longer the one that you approved"
        case CommandAction.ANSWER if not request or request.wait_kind is not WaitKind.QUESTION:
            return "the task does not wait for an answer"
        case CommandAction.REJECT if task_state.status.has_landed and not plan:
            return "the task's work is not on the result branch, or is already in your branch"
        case CommandAction.RETRY if task_state.status.has_landed and not command.text:
            return "the task has landed"
        case CommandAction.CANCEL if (
            task_state.status.has_landed or task_state.review.stage is ReviewStage.REPLAY
        ):
            return "the task has landed"
    return None


def apply_command(run_state: RunState, command: TaskCommand, plan: RebuildPlan | None) -> set[str]:
    """Apply `command`, which `find_refusal` accepted. Return the tasks whose attempts must be cancelled.

    `plan` answers `build_rebuild_request`. The caller then rewinds the branch, and calls `complete_command`.
    """
    cancelled_task_ids = {command.task}
    if task_state := run_state.tasks.get(command.task):
        run_state.dequeue_task(command.task)
    if plan:
        cancelled_task_ids.update(run_state.dependency_graph.list_dependants(command.task))
        if catch_up_task := run_state.catch_up_task:
            cancelled_task_ids.add(catch_up_task.task.id)
        start_rebuild(run_state, command.task, plan)
        run_state.add_notice(
            f"The work of {get_task_handle(command.task)} left the branch, and is kept as {plan.removed_ref}"
        )
    if not task_state:
        return cancelled_task_ids
    match command.action:
        case CommandAction.APPROVE:
            _approve_task(run_state, task_state)
        case CommandAction.REJECT:
            task_state.landing = None
            reason = f"{REJECTED_REASON}: {command.text}" if command.text else REJECTED_REASON
            run_state.set_status(task_state, TaskStatus.REJECTED, reason)
        case CommandAction.CANCEL:
            run_state.fail_task(task_state, TaskStatus.BLOCKED, "you cancelled the task")
        case CommandAction.ANSWER:
            _resume_task(run_state, task_state, "you answered the question")
        case CommandAction.RETRY:
            if task_state.status.has_landed:
                task_state.landing = None  # the user has merged it, so the revision is a new commit
            _resume_task(run_state, task_state, "you requested a retry")
    return cancelled_task_ids


def complete_command(run_state: RunState, command: TaskCommand, refusal: str | None = None) -> None:
    task_state = run_state.tasks.get(command.task)
    text_hash = task_state.text_hash if task_state else ""
    run_state.add_events(
        CommandApplied(
            command.task, command.action, command.id, command.text, text_hash, refusal, command.is_forwarded
        )
    )
    if refusal:
        run_state.warnings.append(
            f"`{command.action} {get_task_handle(command.task)}` had no effect: {refusal}."
        )


def _approve_task(run_state: RunState, task_state: TaskState) -> None:
    task_id, request = task_state.task.id, task_state.review.request
    assert request
    item = task_state.approvable_item or QueueItem(task_id, 0, Snapshot(run_state.tip, run_state.tip))
    run_state.saved_items[task_id] = replace(
        item, is_user_approved=True, approved_paths=request.paths, original_commit=None
    )
    run_state.retry_tasks([task_state], APPROVED_REASON)


def _resume_task(run_state: RunState, task_state: TaskState, reason: str) -> None:
    task_state.is_held = False
    task_state.failure_counts.clear()
    run_state.retry_tasks([task_state], reason)
