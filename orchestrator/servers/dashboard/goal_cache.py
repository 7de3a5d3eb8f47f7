"""Caches each goal's runs and run views, so that a poll that finds no change is cheap."""

from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.to_thread import run_sync

from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.journal.event_reader import read_entries
from loomwork.orchestrator.journal.queries import RunRecord, read_goal_runs, read_run_title
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, list_goal_refs, load_goal_registry
from loomwork.orchestrator.operations.status import GoalStatus, load_goal_status
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.orchestrator.run.inbox_items import InboxItem, list_inbox_items
from loomwork.workers.base.errors import InvalidRequestError

_MAX_GOALS_WITH_VIEWS = 4


@dataclass(frozen=True)
class CachedGoal:
    result_version: str  # changes only with the result branch
    title: str
    status: GoalStatus
    runs: list[RunRecord]  # oldest first
    inbox_items_by_task: dict[str, InboxItem]


@dataclass
class _CachedRunView:
    run_view: RunView = field(default_factory=RunView)
    last_event_id: int = 0
    is_final: bool = False


class GoalCache:
    def __init__(self, resources: ProjectResources) -> None:
        self.resources = resources
        self._goals_by_name: dict[str, CachedGoal] = {}
        # The inner key includes the start time, since run ids are reused after `loomwork clean`.
        self._views_by_goal: dict[str, dict[tuple[int, float], _CachedRunView]] = {}
        self._view_lock = anyio.Lock()

    async def list_goals(self) -> list[CachedGoal]:
        """Return all goals, most recently run first."""
        registry = await load_goal_registry(self.resources)
        return await self._load_goals(registry, list(registry.last_runs_by_goal.values()))

    async def get_goal(self, name: str) -> CachedGoal:
        registry = await load_goal_registry(self.resources)
        if not (run := registry.last_runs_by_goal.get(name)):
            raise InvalidRequestError(
                f"There is no goal {name}.", next_step="`loomwork clean --discard` may have removed the goal."
            )
        return (await self._load_goals(registry, [run]))[0]

    async def get_run_views(self, goal: CachedGoal) -> list[RunView]:
        """Return a view for each of `goal.runs`. Only the events that are new are read."""
        name = goal.status.run.goal
        async with self._view_lock:
            cached_views = self._views_by_goal[name] = self._views_by_goal.pop(name, {})
            if len(self._views_by_goal) > _MAX_GOALS_WITH_VIEWS:
                del self._views_by_goal[next(iter(self._views_by_goal))]
            run_views = []
            for run in goal.runs:
                cached_view = cached_views.setdefault((run.id, run.start_time), _CachedRunView())
                if not cached_view.is_final:
                    await self._update_view(cached_view, run, is_running=is_run_active(goal, run))
                run_views.append(cached_view.run_view)
            return run_views

    async def _update_view(self, cached_view: _CachedRunView, run: RunRecord, *, is_running: bool) -> None:
        store = await self.resources.get_store()
        entries, cached_view.last_event_id = await read_entries(store, run.id, cached_view.last_event_id)
        for entry in entries:
            cached_view.run_view.apply_entry(entry)
        if not is_running:
            cached_view.run_view.mark_stopped()
            cached_view.is_final = True

    async def _load_goals(self, registry: GoalRegistry, last_runs: list[RunRecord]) -> list[CachedGoal]:
        repository = registry.create_caching_repository()
        await run_sync(
            repository.resolve_revisions, [ref for run in last_runs for ref in list_goal_refs(run)]
        )
        goals = []
        for run in last_runs:
            status = await load_goal_status(registry, run, repository)
            goal = self._goals_by_name.get(run.goal)
            if not goal or goal.status.version != status.version:
                goal = self._goals_by_name[run.goal] = await _load_goal(registry, status)
            goals.append(goal)
        return goals


async def _load_goal(registry: GoalRegistry, status: GoalStatus) -> CachedGoal:
    run = status.run
    _, *result_revisions = map(status.branch.repository.resolve_revision, list_goal_refs(run))
    items = list_inbox_items(status.history, registry.get_goal_argument(run), status.queued_commands)
    return CachedGoal(
        " ".join(revision.commit if revision else "-" for revision in result_revisions),
        await registry.store.run_query(partial(read_run_title, run_id=run.id)),
        status,
        await registry.store.run_query(partial(read_goal_runs, goal=run.goal, last_id=run.id)),
        {item.task: item for item in items},
    )


def is_run_active(goal: CachedGoal, run: RunRecord) -> bool:
    """The goal's lock belongs to its last run, so an earlier run without an end was killed."""
    return goal.status.report.is_running and run.id == goal.status.run.id
