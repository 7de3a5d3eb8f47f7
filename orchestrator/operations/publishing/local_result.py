"""Reads a goal's result from its journal and its result branch."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import RunRecord, TaskRecord, read_goal_runs
from loomwork.orchestrator.operations.goal_registry import GoalRegistry
from loomwork.orchestrator.operations.status import load_goal_status
from loomwork.orchestrator.run.config_builder import build_grading_config
from loomwork.orchestrator.run.goal_report import ResultState
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.state_restoration import create_task_states
from loomwork.orchestrator.settings import Settings, deserialize_grading_settings, load_settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision


@dataclass(frozen=True)
class LocalResult:
    goal_name: str
    goal: Goal
    branch: str
    settings: Settings
    # The result consists of the commits from `base` to `tip`. Both are None if there are none.
    base: Revision | None = None
    tip: Revision | None = None
    is_met: bool = False
    tasks: Sequence[TaskRecord] = ()
    removed_task_ids: Set[str] = frozenset()  # a rejection or a rebuild took their commits off the branch
    usage_by_goal: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # US dollars and tokens
    task_definitions: Sequence[Task] = ()  # from the goal file and from its plans


async def load_local_result(registry: GoalRegistry, run: RunRecord) -> LocalResult:
    """Read the result of the goal whose last run is `run`."""
    root, status = registry.project.repository.root, await load_goal_status(registry, run)
    report, start_point = status.report, status.start_point
    if report.result_state is ResultState.LOST:
        raise InvalidRequestError(
            f"There is nothing to publish: {report.reason}.", next_step=f"Run: {report.next_command}"
        )
    branch = registry.get_result_branch(run)
    # After `apply`, the work is in HEAD, but the remote may still lack it.
    commit_range = start_point if start_point and not start_point.is_merged else branch
    runs = await registry.store.run_query(partial(read_goal_runs, goal=run.goal, last_id=run.id))
    removed_task_ids = {
        task_id for task_id, review in status.history.user_reviews_by_task.items() if review.removal
    }
    goal = read_goal(root / run.path)
    settings = load_settings(deserialize_grading_settings(run.settings), {}, root)
    goal_tracker = GoalTracker(None, registry.project.get_goal_directory(run.goal))
    task_states = create_task_states(build_grading_config(goal, settings), goal_tracker, status.history)
    return LocalResult(
        run.goal,
        goal,
        run.branch,
        settings,
        commit_range.base,
        commit_range.tip,
        report.is_met,
        [task for task in report.tasks if not status.history.is_optional_task(task)],
        removed_task_ids.union(task.id for task in report.tasks if task.state is TaskStatus.REJECTED),
        {run.goal: (sum(run.cost_usd for run in runs), sum(run.token_count for run in runs))},
        [task_state.task for task_state in task_states],
    )
