"""Finds the goals that have been run in a repository."""

import os
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from loomwork.memory.database.store import SqliteStore, open_store
from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.goals.naming import get_goal_path
from loomwork.orchestrator.goals.task_lookup import build_unknown_task_error, find_task_id
from loomwork.orchestrator.inbox.command_inbox import CommandInbox
from loomwork.orchestrator.journal.queries import (
    GoalHistory,
    RunRecord,
    TaskRecord,
    read_history,
    read_last_runs,
)
from loomwork.orchestrator.landing.result_branch import ResultBranch, get_private_ref_prefix
from loomwork.orchestrator.run.inbox_items import get_goal_argument
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.caching import CachingRepository
from loomwork.workers.git.repository import Repository

_MAX_LISTED_GOALS = 10
# A trial merge creates a temporary commit, which git refuses to do without an identity.
_TRIAL_MERGE_IDENTITY = {
    f"GIT_{role}_{name}": "loomwork" for role in ("AUTHOR", "COMMITTER") for name in ("NAME", "EMAIL")
}

# A directory in the repository, or the resources of a server, which stay open between requests.
type ProjectSource = Path | ProjectResources


@dataclass(frozen=True)
class GoalRegistry:
    project: Project
    store: SqliteStore
    last_runs_by_goal: dict[str, RunRecord]  # by goal name, newest first
    status_cache: dict[str, Any] = field(default_factory=dict)  # of `load_goal_status`, by goal name

    def find_last_run(self, goal_name: str | None) -> RunRecord:
        """Return the last run of the goal whose path, name or branch is `goal_name`. None matches any."""
        if not self.last_runs_by_goal:
            raise NoRunsError
        path = goal_name and get_goal_path(self.project.repository, Path(goal_name))
        for run in self.last_runs_by_goal.values():
            if goal_name is None or path == run.path or goal_name in (run.goal, run.branch):
                return run
        raise InvalidRequestError(
            f"No goal named {goal_name} has been run in this repository.",
            next_step=f"Known goals: {', '.join(map(self.get_goal_path, self.last_runs_by_goal.values()))}",
        )

    async def find_task(self, task_name: str, goal: str | None) -> tuple[RunRecord, GoalHistory, TaskRecord]:
        """Find `task_name` in `goal` or, if `goal` is None, in the only goal that has it."""
        if matches := await self.find_task_matches(task_name, goal):
            return require_single_match(
                task_name, {self.get_goal_argument(match[0]): match for match in matches}
            )
        raise build_unknown_task_error(
            task_name, (await self.load_history(self.find_last_run(goal))).tasks_by_id
        )

    async def find_task_matches(
        self, task_name: str, goal: str | None
    ) -> list[tuple[RunRecord, GoalHistory, TaskRecord]]:
        """Return the task that `task_name` matches in each goal. An id or a handle outranks other matches."""
        runs = [self.find_last_run(goal)] if goal else list(self.last_runs_by_goal.values())
        histories = [(run, await self.load_history(run)) for run in runs]
        exact_histories = [
            (run, history)
            for run, history in histories
            if any(task_name in (task.id, task.handle) for task in history.tasks_by_id.values())
        ]
        return [
            (run, history, history.tasks_by_id[task_id])
            for run, history in exact_histories or histories
            if (
                task_id := find_task_id(
                    task_name, {task.id: task.title for task in history.tasks_by_id.values()}
                )
            )
        ]

    def get_goal_argument(self, run: RunRecord) -> str:
        return get_goal_argument(run.path, run.branch, self.get_goal_path(run))

    def get_command_inbox(self, run: RunRecord) -> CommandInbox:
        return CommandInbox(self.project.get_goal_directory(run.goal))

    def get_goal_path(self, run: RunRecord) -> str:
        return (
            run.path if os.path.isabs(run.path) else os.path.relpath(self.project.repository.root / run.path)
        )

    def get_result_branch(self, run: RunRecord) -> ResultBranch:
        return ResultBranch(self.project.repository, run.goal, run.branch)

    def create_caching_repository(self) -> CachingRepository:
        repository = self.project.repository
        return CachingRepository.from_repository(
            replace(repository, git=repository.git.with_environment(**_TRIAL_MERGE_IDENTITY))
        )

    def read_result_branch(self, run: RunRecord, repository: CachingRepository | None = None) -> ResultBranch:
        """Return a read-only view of the branch and of HEAD as they are now."""
        repository = repository or self.create_caching_repository()
        repository.resolve_revisions(list_goal_refs(run))
        return ResultBranch(repository, run.goal, run.branch)

    async def load_history(self, run: RunRecord) -> GoalHistory:
        return await self.store.run_query(partial(read_history, goal=run.goal))


def list_goal_refs(run: RunRecord) -> list[str]:
    """Return the refs on which the status of `run`'s goal depends, starting with HEAD."""
    prefix = get_private_ref_prefix(run.goal)
    return ["HEAD", f"refs/heads/{run.branch}", f"{prefix}/tip", f"{prefix}/base"]


def require_single_match[Match](task_name: str, matches_by_goal: Mapping[str, Match]) -> Match:
    if len(matches_by_goal) > 1:
        options = ", or ".join(
            f"--goal {shlex.quote(goal)}" for goal in list(matches_by_goal)[:_MAX_LISTED_GOALS]
        )
        raise InvalidRequestError(
            f"{len(matches_by_goal)} goals have a task that matches {task_name!r}.",
            next_step=f"Add {options}",
        )
    return next(iter(matches_by_goal.values()))


class NoRunsError(InvalidRequestError):
    def __init__(self) -> None:
        super().__init__("No goal has been run in this repository.", next_step="Start one with: fan goal.md")


def find_project(source: ProjectSource) -> Project | None:
    if isinstance(source, ProjectResources):
        return source.project
    return Project.find_for_repository(Repository.from_directory(source.resolve()))


async def load_goal_registry(resources: ProjectResources) -> GoalRegistry:
    """Return a read-only registry that uses the store and the status cache of `resources`."""
    store = await resources.get_store()
    status_cache = await resources.get_or_open_resource(
        "goal statuses", lambda: nullcontext(dict[str, Any]())
    )
    return GoalRegistry(resources.project, store, await store.run_query(read_last_runs), status_cache)


@asynccontextmanager
async def open_read_only_registry(source: ProjectSource) -> AsyncIterator[GoalRegistry]:
    """Yield a registry whose repository is not configured to create commits or to update refs."""
    if isinstance(source, ProjectResources):
        yield await load_goal_registry(source)
        return
    if not (project := find_project(source)) or not project.database_path.exists():
        raise NoRunsError
    async with open_store(project.database_path) as store:
        if not (runs := await store.run_query(read_last_runs)):
            raise NoRunsError
        yield GoalRegistry(project, store, runs)


@asynccontextmanager
async def open_goal_registry(source: ProjectSource) -> AsyncIterator[GoalRegistry]:
    async with open_read_only_registry(source) as registry:
        repository = registry.project.repository.configure_for_writing({})
        yield replace(registry, project=replace(registry.project, repository=repository))
