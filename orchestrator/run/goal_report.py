"""The status report of a goal, which both a run and `status` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from loomwork.memory.briefing_log import BriefedItem
from loomwork.orchestrator.goals.naming import is_watch_goal
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.metric_events import MetricChanged
from loomwork.orchestrator.journal.queries import GoalHistory, ReviewRecord, TaskRecord
from loomwork.orchestrator.run.inbox_items import list_inbox_items, select_next_command
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.base.serialization import alias
from loomwork.workers.base.text import format_list

KILLED_REASON = "the last run was killed"


class ResultState(StrEnum):
    """Where the goal's landed work is."""

    EMPTY = "empty"  # nothing has landed
    UNMERGED = "unmerged"  # on the result branch
    MERGED = "merged"  # in HEAD
    LOST = "lost"  # in neither: the user deleted or reset the branch


@dataclass(frozen=True)
class MetricValues:
    base: float
    best: float  # on the result branch
    target: float | None


@dataclass(frozen=True)
class GoalReport:
    goal: str  # the goal file's path
    branch: str
    is_met: bool = field(metadata=alias("met"))
    tasks: list[TaskRecord]
    reason: str | None = None
    is_running: bool = field(default=False, metadata=alias("running"))
    cost_usd: float = 0.0
    token_count: int = field(default=0, metadata=alias("tokens"))
    notes: list[str] = field(default_factory=list)
    next_command: str | None = None
    # The path of the planner's plan file.
    plan_path: str | None = field(default=None, metadata=alias("plan"))
    # None in the report that a run returns, since only `status` compares the result with HEAD.
    result_state: ResultState | None = field(default=None, metadata=alias("result"))
    verify: str | None = None  # the command that checks the whole goal
    review: ReviewRecord | None = None  # the latest review of the whole result, if it still applies
    # The facts and lessons that the tasks were briefed with. Only `status` sets it.
    briefed_items: list[BriefedItem] | None = field(default=None, metadata=alias("briefed"))
    metric: MetricValues | None = None
    metric_details: MetricChanged | None = None
    # Of all runs of the goal. `cost_usd` and `token_count` are the last run's.
    total_cost_usd: float = 0.0
    total_token_count: int = field(default=0, metadata=alias("total_tokens"))
    waiting_task_count: int = field(default=0, metadata=alias("waiting"))  # of the tasks in the inbox


def build_goal_report(
    history: GoalHistory,
    goal_file: str,
    *,
    is_running: bool = False,
    queued_commands: Sequence[TaskCommand] = (),
) -> GoalReport:
    """Build the report of `history`'s last run. `goal_file` is the path as the user would type it."""
    run = history.last_run
    assert run
    reason = run.reason if run.end_time else "the run is in progress" if is_running else KILLED_REASON
    next_command = None if is_running else select_next_command(history, goal_file, queued_commands)
    goal_review = next(reversed(history.reviews_by_task.get(None, [])), None)
    metric = history.metric.event if history.metric and history.metric.run_id == run.id else None
    notes = ["`loomwork watch` publishes this goal."] if is_watch_goal(run.path) else []
    if queued_commands and not is_running:  # the tasks' states do not reflect them yet
        commands = [f"{command.action} {get_task_handle(command.task)}" for command in queued_commands]
        notes.append(f"Queued for the next run: {format_list(commands)}")
    return GoalReport(
        goal=goal_file,
        branch=run.branch,
        is_met=run.is_met,
        tasks=[_add_attempt_fields(task, history) for task in history.tasks_by_id.values()],
        reason=reason,
        is_running=is_running,
        cost_usd=run.cost_usd,
        token_count=run.token_count,
        notes=notes,
        next_command=next_command,
        verify=run.settings.get("verify"),
        review=goal_review if goal_review and bool(goal_review.is_approved) == run.is_met else None,
        metric=MetricValues(metric.base, metric.best, metric.target) if metric else None,
        metric_details=metric,
        total_cost_usd=history.total_usage.cost_usd,
        total_token_count=history.total_usage.tokens,
        waiting_task_count=len(list_inbox_items(history, goal_file, queued_commands)),
    )


def _add_attempt_fields(task: TaskRecord, history: GoalHistory) -> TaskRecord:
    attempt = (
        history.find_landed_attempt(task.id)
        if task.state.has_landed
        else next(reversed(history.list_retained_attempts(task.id)), None)
    )
    if not attempt or not attempt.end_time:
        return task
    reviews = (
        review for review in history.reviews_by_task.get(task.id, []) if review.time >= attempt.end_time
    )
    return replace(task, explanation=attempt.explanation or None, review=[None, *reviews][-1])
