"""Runs a job's goal, which starts from a commit of the remote and never from the user's checkout."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from loomwork.memory.project import Project
from loomwork.orchestrator.executors.base import ToolServerFactory
from loomwork.orchestrator.landing.result_branch import ResultBranch, get_start_ref
from loomwork.orchestrator.operations.publishing.commits import HistoryEntry
from loomwork.orchestrator.operations.watching.job_goals import JobGoal
from loomwork.orchestrator.operations.watching.limits import SharedLimit
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.lifecycle import JournalEntryCallback, run_goal
from loomwork.orchestrator.run.preparation import PreparedRun, RunRequest, prepare_run
from loomwork.orchestrator.settings import Settings
from loomwork.workers.agents.base import MIN_BUDGET_USD
from loomwork.workers.base.path_classification import is_test_path
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class RunCollaborators:
    """The dependencies of a run that the layers above the operations provide."""

    create_run_log: Callable[[], JournalEntryCallback]
    open_tool_server: ToolServerFactory
    stop_event: anyio.Event


class JobExecutor:
    """Runs goals within one limit on workers, cost and tokens."""

    def __init__(
        self,
        project: Project,
        settings: Settings,
        flags: Mapping[str, object],
        collaborators: RunCollaborators,
    ) -> None:
        self._project, self._settings, self._flags, self._collaborators = (
            project,
            settings,
            flags,
            collaborators,
        )
        self._worker_count = min(settings.best_of or 1 + len(settings.rival), settings.workers)  # of each job
        self._cost_limit = SharedLimit(settings.budget, MIN_BUDGET_USD)
        self._token_limit = SharedLimit(settings.max_tokens, 1)
        self._running_count = 0
        self.max_job_count = settings.workers // self._worker_count
        self.cost_usd, self.token_count = 0.0, 0

    @property
    def exhaustion_reason(self) -> str | None:
        if self._cost_limit.is_exhausted:
            return f"The budget of ${self._settings.budget:g} is spent."
        if self._token_limit.is_exhausted:
            return f"The limit of {self._settings.max_tokens:,} tokens is reached."
        return None

    @property
    def has_budget(self) -> bool:
        return self._cost_limit.is_available and self._token_limit.is_available

    def prepare_run(self, goal_path: Path, goal_name: str, flags: Mapping[str, object] = {}) -> PreparedRun:
        job_flags = {"workers": self._worker_count, "branch": f"loomwork/{goal_name}", "dirty": "ignore"}
        all_flags = {**self._flags, **job_flags, **flags}
        return prepare_run(RunRequest(goal_path, RunMode.FAN, all_flags, self._project.repository.root))

    async def run_job(
        self, job_goal: JobGoal, start: Revision, allow_patterns: Sequence[str], active_job_count: int
    ) -> bool:
        """Run the goal from `start`. Return False if it was interrupted, and a later run must resume it.

        The remaining budget is divided among the `active_job_count` jobs that can run now.
        """
        claimant_count = max(1, min(active_job_count, self.max_job_count) - self._running_count)
        cost_share = self._cost_limit.reserve_share(claimant_count)
        token_share = self._token_limit.reserve_share(claimant_count)
        flags = {
            "budget": cost_share,
            "max_tokens": token_share and int(token_share),
            "allow": (*self._settings.allow, *allow_patterns) if allow_patterns else self._flags.get("allow"),
        }
        collaborators, cost_usd, token_count = self._collaborators, 0.0, 0
        self._running_count += 1
        try:
            await run_sync(self._set_start_commit, job_goal.goal_name, start)
            prepared_run = await run_sync(self.prepare_run, job_goal.path, job_goal.goal_name, flags)
            result = await run_goal(
                replace(prepared_run, notices=()),  # `watch` shows them once, when it starts
                collaborators.create_run_log(),
                collaborators.stop_event,
                collaborators.open_tool_server,
            )
            cost_usd, token_count = result.report.cost_usd, result.report.token_count
        finally:
            self._running_count -= 1
            self.cost_usd += cost_usd
            self.token_count += token_count
            is_cost_spent = self._cost_limit.settle_share(cost_share, cost_usd)
            are_tokens_spent = self._token_limit.settle_share(token_share, token_count)
        if result.error:
            raise result.error
        is_interrupted = collaborators.stop_event.is_set() or is_cost_spent or are_tokens_spent
        return bool(result.outcome.final_evaluation) or not is_interrupted

    def _set_start_commit(self, goal_name: str, start: Revision) -> None:
        repository = self._project.repository.configure_for_writing({})
        with self._project.lock_goal(goal_name):
            ResultBranch(repository, goal_name, None).clear_stale_locks()
            repository.update_refs(f"update {get_start_ref(goal_name)} {start.commit}")


def list_own_test_patterns(repository: Repository, entries: Sequence[HistoryEntry]) -> list[str]:
    """Return `allow` patterns for the test files that the commits `entries` add, and that only agents wrote.

    A revision is a new commit, so the gate would otherwise protect the tests that the pull request proposes.
    """
    paths = set[str]()
    for entry in entries:
        if entry.own_parent:
            changes = repository.list_changes(entry.own_parent.tree, entry.revision.tree)
            if entry.landing and not entry.is_merge:
                paths.update(
                    change.path for change in changes if not change.before and is_test_path(change.path)
                )
            else:
                paths.difference_update(change.path for change in changes)
    return [f"/{path}" for path in sorted(paths)]
