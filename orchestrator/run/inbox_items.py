"""What a goal needs from the user, and the command that supplies it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from loomwork.orchestrator.goals.naming import is_watch_goal
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import CommandAction, InputRequested, TaskStatus, WaitKind
from loomwork.orchestrator.journal.queries import GoalHistory, TaskRecord
from loomwork.orchestrator.journal.reviews import ReviewStage, UserReview
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class InboxItem:
    goal: str  # a value for `--goal`
    task: str
    wait_kind: WaitKind = field(metadata=alias("kind"))
    title: str
    text: str  # the agent's question, or why the task waits
    command: str  # the command that resolves the item
    paths: tuple[str, ...] = ()  # the files whose edits need the approval
    # The change to approve is the difference between these two commits.
    snapshot: str | None = None
    parent: str | None = None
    explanation: str = ""  # from the agent's last message
    handle: str = ""  # the short form of `task`


def get_goal_argument(stored_path: str, branch: str, goal_file: str) -> str:
    """Return the name of the goal in commands: its file as the user would type it, or else its branch."""
    return branch if os.path.isabs(stored_path) else goal_file


def format_task_command(name: str, task_id: str, goal: str, *arguments: str) -> str:
    """Return a command line for one task. It names the goal, since several goals can have that task id."""
    if task_id.startswith("-"):
        options = [argument for argument in arguments if argument.startswith("--")]
        operands = [argument for argument in arguments if argument not in options]
        return shlex.join(["loomwork", name, "--goal", goal, *options, "--", task_id, *operands])
    return shlex.join(["loomwork", name, get_task_handle(task_id), *arguments, "--goal", goal])


def create_inbox_item(goal: str, title: str, request: InputRequested, explanation: str = "") -> InboxItem:
    if request.wait_kind is WaitKind.QUESTION:
        command = format_task_command(CommandAction.ANSWER, request.task, goal, "TEXT")
    else:
        command = format_task_command(CommandAction.APPROVE, request.task, goal)
    return InboxItem(
        goal,
        request.task,
        request.wait_kind,
        title,
        request.text,
        command,
        request.paths,
        request.snapshot,
        request.parent,
        explanation,
        get_task_handle(request.task),
    )


def list_inbox_items(
    history: GoalHistory, goal: str, queued_commands: Sequence[TaskCommand] = ()
) -> list[InboxItem]:
    """Return the goal's items, except those that one of `queued_commands` responds to."""
    items, handled_task_ids = [], {command.task for command in queued_commands}
    for task in history.tasks_by_id.values():
        if (request := history.get_pending_request(task)) and task.id not in handled_task_ids:
            attempts = history.attempts_by_task.get(task.id, [])
            if request.attempt:
                attempts = [attempt for attempt in attempts if attempt.number == request.attempt]
            explanation = attempts[-1].explanation if attempts else None
            items.append(create_inbox_item(goal, task.title, request, explanation or ""))
    return items


def has_unfinished_review(history: GoalHistory, queued_commands: Sequence[TaskCommand]) -> bool:
    """Return whether an `approve` or a `reject` has yet to take full effect, as after an interruption."""
    return any(command.action.is_immediate for command in queued_commands) or any(
        history.user_reviews_by_task.get(task.id, UserReview()).stage
        in (ReviewStage.APPROVED, ReviewStage.REPLAY)
        for task in _list_ready_tasks(history)
    )


def is_goal_settled(history: GoalHistory, queued_commands: Sequence[TaskCommand] = ()) -> bool:
    """Return whether only `apply` is left: the goal is met, or lacks only what the user has rejected."""
    assert history.last_run
    if queued_commands or has_unfinished_review(history, ()):
        return False
    ready_states = {task.state for task in _list_ready_tasks(history)}
    has_result = any(task.commit and task.state is TaskStatus.DONE for task in history.tasks_by_id.values())
    return history.last_run.is_met or (has_result and ready_states == {TaskStatus.REJECTED})


def select_next_command(
    history: GoalHistory, goal_file: str, queued_commands: Sequence[TaskCommand] = ()
) -> str | None:
    """Return the command that advances a goal that is not running, or None if `watch` does the rest."""
    run = history.last_run
    assert run
    goal = get_goal_argument(run.path, run.branch, goal_file)
    if is_goal_settled(history, queued_commands):
        return None if is_watch_goal(run.path) else shlex.join(["loomwork", "apply", goal])
    if queued_commands or has_unfinished_review(history, ()):
        return run.command
    if items := list_inbox_items(history, goal):
        return items[0].command
    ready_tasks = _list_ready_tasks(history)
    blocked_tasks = [task for task in ready_tasks if _has_reported_block(history, task.id)]
    stopped_tasks = blocked_tasks + [task for task in ready_tasks if task.state is TaskStatus.REJECTED]
    if ready_tasks and len(stopped_tasks) == len(ready_tasks):
        return format_task_command(CommandAction.RETRY, stopped_tasks[0].id, goal, "--note=TEXT")
    return run.command


def _list_ready_tasks(history: GoalHistory) -> list[TaskRecord]:
    """Return the unlanded tasks whose prerequisites have landed."""
    unlanded_task_ids = history.tasks_by_id.keys() - history.landed_task_ids
    return [
        task
        for task in history.tasks_by_id.values()
        if task.id in unlanded_task_ids and unlanded_task_ids.isdisjoint(task.after)
    ]


def _has_reported_block(history: GoalHistory, task_id: str) -> bool:
    """Return whether the agent reported that it cannot do the task, which another run would only repeat."""
    attempts = history.attempts_by_task.get(task_id)
    is_blocked = history.tasks_by_id[task_id].state is TaskStatus.BLOCKED
    return is_blocked and bool(attempts and attempts[-1].exit_status == AgentExitStatus.BLOCKED)
