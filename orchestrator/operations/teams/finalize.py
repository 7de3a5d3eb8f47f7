"""Merges or discards a team's work. A merge uses the same merge train and gate as a run's tasks."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.merge.conflicts import parse_conflicts
from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.executors.local import LocalExecutor
from loomwork.orchestrator.executors.pools import create_reuse_policy, open_pool
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.journal.events import (
    BaseGraded,
    CheckStarted,
    CommandAction,
    InputRequested,
    JournalEvent,
    NoticeEvent,
    WaitKind,
)
from loomwork.orchestrator.landing.commits import Landing
from loomwork.orchestrator.landing.fast_forward import fast_forward_branch
from loomwork.orchestrator.landing.rebase import extract_own_change
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.operations.teams.locks import acquire_team_lock
from loomwork.orchestrator.operations.teams.models import FinalizeResult
from loomwork.orchestrator.operations.teams.records import (
    TeamRecord,
    find_team,
    get_team_key,
    list_teams,
    resolve_user_project,
)
from loomwork.orchestrator.operations.teams.workspace import TeamSnapshot, TeamWorkspace
from loomwork.orchestrator.run.config_builder import build_grading_config
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.inbox_items import format_task_command
from loomwork.orchestrator.run.preparation import detect_missing_commands
from loomwork.orchestrator.run.supervisor_factory import create_supervisor
from loomwork.orchestrator.settings import PROJECT_FILE, Settings, load_settings
from loomwork.orchestrator.supervisor.attempt_results import QueueItem, reject_submodule_changes
from loomwork.orchestrator.supervisor.state import RunState, TaskState
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import serialize
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.leftovers import LEFTOVERS_DIRECTORY
from loomwork.workers.pool.pool import WorktreePool

_MAX_GRADING_ATTEMPTS = 3  # the work is graded again if the target branch moves during grading
_MAX_LISTED_TEAMS = 20
_RETRY_HINT = "The worktree is kept. Fix the problem in the worktree, and finalize again."
_RESOLVE_CONFLICTS_HINT = (
    "A merge is in progress in the worktree. Resolve those files, `git add` them, and finalize again."
)
_REBASE_HINT = "The worktree is kept. Finalize again once the user has finished the rebase."
_DIRTY_CHECKOUT_HINT = (
    "The worktree is kept. Ask the user to commit or stash those changes, and finalize again."
)


async def finalize_team(
    project: Project,
    name: str,
    report_progress: ProgressCallback,
    *,
    should_merge: bool,
    accept_existing_failures: bool,
    approved_commit: str | None = None,
) -> FinalizeResult:
    """Merge the work of the team `name` into its target branch, or discard it if `should_merge` is false.

    If `accept_existing_failures` is true, verify may fail in the same way as on the target branch.
    `approved_commit` is the snapshot that the user has approved. The worktree must still have its content.
    """
    project = resolve_user_project(project)
    settings = detect_missing_commands(load_settings({}, {}, project.repository.root), project.repository)
    async with acquire_team_lock(project, get_team_key(name), report_progress):
        if not (team := find_team(project, name)):
            names = format_list([team.name for team in list_teams(project)], _MAX_LISTED_TEAMS) or "none"
            raise InvalidRequestError(
                f"The team {name!r} has no worktree.", next_step=f"Teams with a worktree: {names}."
            )
        if should_merge and not settings.verify:
            raise InvalidRequestError(
                "There is no verify command, and none could be detected, so nothing can be merged.",
                next_step=f'Ask the user for the command, and add it to {PROJECT_FILE} as: verify = "CMD"',
            )
        # Merges are serialized, so that each is graded on top of the previous merge.
        async with acquire_team_lock(project, "_merging", report_progress) if should_merge else nullcontext():
            with open_pool(project, settings, project.pool_directory) as pool:
                finalizer = _TeamFinalizer(team, project, settings, pool, report_progress)
                if should_merge:
                    return await finalizer.merge_work(accept_existing_failures, approved_commit)
                return await run_sync(finalizer.discard_work)


@dataclass
class _ProgressEventSink:
    """Reports the supervisor's events as progress. A team's merge has no journal."""

    report_progress: ProgressCallback
    redactor: SecretRedactor
    is_base_failing: bool = False

    async def record_events(self, events: Sequence[JournalEvent]) -> None:
        for event in events:
            match event:
                case BaseGraded():
                    self.is_base_failing = not event.is_passing
                case NoticeEvent():
                    await self.report_progress(self.redactor.redact_text(event.text))
                case CheckStarted():
                    command = self.redactor.redact_text(event.command)
                    await self.report_progress(f"Running {command} on {event.commit[:7]}")


@dataclass(frozen=True)
class _AcceptedMerge:
    landing: Landing
    revision: Revision  # on a private ref; the target branch has not moved yet


class _TeamFinalizer:
    def __init__(
        self,
        team: TeamRecord,
        project: Project,
        settings: Settings,
        pool: WorktreePool,
        report_progress: ProgressCallback,
    ) -> None:
        self._team = team
        self._project = project
        self._settings = settings
        self._pool = pool
        self._event_sink = _ProgressEventSink(report_progress, pool.runner.secrets)
        self._directory = project.state_directory / "team-records" / team.key / str(time.time_ns())
        self._workspace = TeamWorkspace(
            team,
            pool.open_linked_worktree(team.get_directory(project)),
            self._directory / LEFTOVERS_DIRECTORY,
        )

    def discard_work(self) -> FinalizeResult:
        snapshot = self._workspace.create_snapshot()
        return FinalizeResult("discarded", snapshot_ref=snapshot.ref, note=self._workspace.remove_worktree())

    async def merge_work(self, accept_existing_failures: bool, approved_commit: str | None) -> FinalizeResult:
        snapshot = await run_sync(self._workspace.create_snapshot)
        if approved_commit and self._pool.repository.resolve_revision(approved_commit) != snapshot.work:
            raise InvalidRequestError(
                f"The worktree of the team {self._team.name} has changed since its merge was refused.",
                next_step="Finalize the team again, and then approve the new change if it needs that.",
            )
        if not (result := await run_sync(self._check_merge_preconditions, snapshot.work)):
            result = await self._merge_snapshot(
                snapshot, accept_existing_failures, is_approved=bool(approved_commit)
            )
        return replace(result, snapshot_ref=snapshot.ref)

    def _check_merge_preconditions(self, work: Revision) -> FinalizeResult | None:
        """Return the result to report if the worktree cannot be merged, or None."""
        if conflicted_paths := self._workspace.find_unresolved_conflicts(work):
            return self._create_conflict_result(conflicted_paths)
        if self._workspace.is_missing_branch_commits():
            return FinalizeResult(
                "rejected",
                reason=f"the worktree's files leave out commits of {self._team.branch}",
                next_step="Finish the rebase, or switch back to that branch, and finalize again. "
                f"If these files are all of the work, first run: git switch -C {self._team.branch}",
            )
        return None

    async def _merge_snapshot(
        self, team_snapshot: TeamSnapshot, accept_existing_failures: bool, *, is_approved: bool
    ) -> FinalizeResult:
        team, work = self._team, team_snapshot.work
        request = team.get_approval_request()
        for _ in range(_MAX_GRADING_ATTEMPTS):
            target_tip = self._workspace.get_target_tip()
            snapshot = await run_sync(self._extract_change, work, target_tip)
            item = QueueItem(
                team.goal,
                attempt=0,
                snapshot=replace(snapshot, conflicts=parse_conflicts(team.conflicted_paths)),
                early_rejection=reject_submodule_changes(team_snapshot.modified_submodules),
                is_user_approved=is_approved,
                approved_paths=request.paths if request else (),
            )
            outcome = await self._grade_item(item, target_tip, accept_existing_failures)
            self._save_approval_request(outcome, snapshot, accept_existing_failures)
            if isinstance(outcome, RejectedVerdict):
                return await run_sync(self._handle_rejection, outcome, work, target_tip)
            if result := await run_sync(self._fast_forward_target, work, target_tip, outcome):
                return result
        reason = f"{team.target} moved during each of {_MAX_GRADING_ATTEMPTS} attempts to grade the merge"
        return FinalizeResult("rejected", reason=reason, next_step="Finalize again.")

    def _save_approval_request(
        self, outcome: _AcceptedMerge | RejectedVerdict, snapshot: Snapshot, accept_existing_failures: bool
    ) -> None:
        """Add the team to the user's inbox if `outcome` can be waived, and otherwise remove it."""
        if isinstance(outcome, _AcceptedMerge):
            return  # the record is removed with the worktree, and the approval stays valid until then
        request = InputRequested(
            self._team.name,
            WaitKind.APPROVAL,
            self._pool.runner.secrets.redact_text(outcome.reason),
            text_hash="",
            conditions_hash="",
            snapshot=snapshot.work.commit,
            parent=snapshot.parent.commit,
            paths=outcome.disputed_paths,
        )
        fields = serialize(request) if outcome.approver else None
        self._save_team(
            replace(self._team, approval_fields=fields, accepts_existing_failures=accept_existing_failures)
        )

    def _extract_change(self, work: Revision, target_tip: Revision) -> Snapshot:
        target_ref = f"refs/heads/{self._team.target}"
        return extract_own_change(
            self._pool.repository, work, target_ref, target_tip, self._team.base_commits
        )

    def _merge_target(self, work: Revision, target_tip: Revision, *, should_commit: bool = False) -> None:
        """Merge `target_tip` into the worktree, dropping what the user removed from the target's history."""
        repository, base = self._pool.repository, self._extract_change(work, target_tip).parent
        if not repository.is_ancestor(base.commit, target_tip.commit):
            target_tip = repository.create_commit(
                target_tip.tree, [target_tip.commit, base.commit], f"Rewrite {self._team.target}"
            )
        self._save_team(replace(self._team, base_commits=(*self._team.base_commits, target_tip.commit)))
        self._workspace.merge_revision(work, target_tip, should_commit=should_commit)

    def _save_team(self, team: TeamRecord) -> None:
        self._team = team
        team.save_to_project(self._project)

    async def _grade_item(
        self, item: QueueItem, target_tip: Revision, accept_existing_failures: bool
    ) -> _AcceptedMerge | RejectedVerdict:
        """Run a supervisor whose merge train contains only `item`."""
        team, pool = self._team, self._pool
        title, _, details = team.description.strip().partition("\n")
        task = Task(team.goal, title or f"Work of the team {team.name}", details=details)
        goal = Goal(Path(), task.title, tasks=(task,))
        config = build_grading_config(
            goal, self._settings, is_reviewed=True, can_verify_keep_failing=accept_existing_failures
        )
        run_state = RunState(target_tip, target_tip, config.max_attempts)
        run_state.add_task(task_state := TaskState(task))
        run_state.enqueue_item(item)
        supervisor = create_supervisor(
            run_state,
            config,
            self._settings,
            executor=LocalExecutor(pool, create_reuse_policy(self._project, self._settings, pool, ())),
            event_sink=self._event_sink,
            branch=ResultBranch(pool.repository, team.goal, None),
            initial_base=target_tip,
            initial_tip=target_tip,
            redactor=pool.runner.secrets,
            run_directory=self._directory,
            goal_tracker=GoalTracker(None, None),
        )
        outcome = await supervisor.run()
        if task_state.landing:
            return _AcceptedMerge(task_state.landing, run_state.tip)
        return task_state.last_rejection or RejectedVerdict(RejectionKind.UNREVIEWED, outcome.reason or "")

    def _handle_rejection(
        self, rejection: RejectedVerdict, work: Revision, target_tip: Revision
    ) -> FinalizeResult:
        team = self._team
        if rejection.kind is RejectionKind.CONFLICT:
            self._merge_target(work, target_tip)
            conflicted_paths = tuple(dict.fromkeys(team.conflicted_paths + rejection.paths))
            self._save_team(replace(self._team, conflicted_paths=conflicted_paths))
            evidence = self._pool.runner.secrets.redact_text(rejection.evidence)
            return replace(self._create_conflict_result(rejection.paths), evidence=evidence)
        if unresolved_paths := tuple(
            path for path in rejection.unresolved_paths if path in team.conflicted_paths
        ):
            return self._create_conflict_result(unresolved_paths)
        next_step = _RETRY_HINT
        if rejection.approver:
            command = format_task_command(CommandAction.APPROVE, team.name, team.branch)
            next_step += (
                f" If the user wants the change as it is, they can run this in their checkout: {command}"
            )
        if rejection.kind is RejectionKind.PROTECTED:
            setting = f"allow = {json.dumps(rejection.paths)}"
            next_step += f" If the user wants that change, they can put this in {PROJECT_FILE}: {setting}"
        elif rejection.kind is RejectionKind.CHECK_FAILED and self._event_sink.is_base_failing:
            next_step += (
                f" The verify command also fails on {team.target}: with accept_red, only new failures count."
            )
        reason = self._pool.runner.secrets.redact_text(rejection.reason)
        return FinalizeResult("rejected", reason=reason, evidence=rejection.evidence, next_step=next_step)

    def _create_conflict_result(self, paths: tuple[str, ...]) -> FinalizeResult:
        return FinalizeResult(
            "conflict",
            paths,
            reason=f"the team's work conflicts with {self._team.target}",
            next_step=_RESOLVE_CONFLICTS_HINT,
        )

    def _fast_forward_target(
        self, work: Revision, target_tip: Revision, merge: _AcceptedMerge
    ) -> FinalizeResult | None:
        """Move the target branch to `merge` and clean up. Return None if it is no longer at `target_tip`.

        This is one blocking call, so that cancellation cannot separate the merge from the cleanup.
        """
        repository, target, landing = self._pool.repository, self._team.target, merge.landing
        if _is_being_rebased(repository, target):
            return FinalizeResult("rejected", reason=f"{target} is being rebased", next_step=_REBASE_HINT)
        try:
            if not fast_forward_branch(repository, target, target_tip, merge.revision):
                return None
        except LoomworkError as error:
            return FinalizeResult(
                "rejected", reason=error.problem, evidence=error.evidence, next_step=_DIRTY_CHECKOUT_HINT
            )
        reason = None if landing.proofs else "verify still fails, but there are no new failures"
        result = FinalizeResult("merged", commit=landing.commit, proofs=landing.proofs, reason=reason)
        if self._workspace.create_snapshot().work == work:
            return replace(result, note=self._workspace.remove_worktree())
        # Without this merge, the edits made during grading would conflict with the work that has just landed.
        self._team = replace(self._team, approval_fields=None)
        self._merge_target(work, merge.revision, should_commit=True)
        return replace(
            result, next_step="Files changed during grading, so the worktree is kept. Finalize again."
        )


def _is_being_rebased(repository: Repository, branch: str) -> bool:
    """Git does not report such a branch as checked out, and `rebase --abort` would undo a merge into it."""
    git_directory = repository.common_dir
    paths = (*git_directory.glob("rebase-*/head-name"), *git_directory.glob("worktrees/*/rebase-*/head-name"))
    return any(os.fsdecode(path.read_bytes()).strip() == f"refs/heads/{branch}" for path in paths)
