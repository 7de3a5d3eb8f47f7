"""Frees disk space. Unmerged work is deleted only for goals that the user names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.project import Project
from loomwork.orchestrator.executors.disk_usage import apply_pool_limits, describe_orphan
from loomwork.orchestrator.executors.pools import get_check_store
from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord
from loomwork.orchestrator.journal.writer import delete_goal_records
from loomwork.orchestrator.landing.result_branch import ResultBranch, get_start_ref
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, NoRunsError, open_goal_registry
from loomwork.orchestrator.run.start_point import LostWorkError, RecoveryMode, RunStartPoint, locate_work
from loomwork.orchestrator.run.tick_audit import audit_ticks
from loomwork.orchestrator.settings import load_settings
from loomwork.workers.base.files import remove_path
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.eviction import list_orphan_paths, list_worktree_records
from loomwork.workers.pool.leftovers import LEFTOVERS_DIRECTORY
from loomwork.workers.pool.pool import remove_idle_worktrees
from loomwork.workers.pool.ref_suffixes import COMMITS_SUFFIX
from loomwork.workers.pool.usage import measure_directory_bytes


@dataclass
class CleanResult:
    worktree_count: int = field(default=0, metadata=alias("worktrees"))
    ref_count: int = field(default=0, metadata=alias("refs"))
    deleted_branches: list[str] = field(default_factory=list, metadata=alias("branches"))
    # `NAME: REASON` for each item that was not removed.
    retained_items: list[str] = field(default_factory=list, metadata=alias("kept"))
    freed_bytes: int = 0  # of worktrees and the check cache
    remaining_bytes: int = 0  # of the worktrees of all projects


async def clean_project(directory: Path, goals_to_discard: Sequence[str] = ()) -> CleanResult:
    """Remove idle worktrees and the data of merged goals. Delete all data of `goals_to_discard`."""
    result = CleanResult()
    settings = load_settings({}, {}, Repository.from_directory(directory.resolve()).root)
    try:
        async with open_goal_registry(directory) as registry:
            discarded_goals = {registry.find_last_run(name).goal for name in goals_to_discard}
            _clean_pools(registry.project, result)
            for run in registry.last_runs_by_goal.values():
                if run.goal not in discarded_goals and registry.project.is_running(run.goal):
                    result.retained_items.append(f"{registry.get_goal_path(run)}: the goal is running")
                    continue
                with registry.project.lock_goal(run.goal):
                    if run.goal in discarded_goals:
                        await _discard_goal(registry, run, result)
                    else:
                        _clean_merged_goal(registry, run, await registry.load_history(run), result)
    except NoRunsError:
        if goals_to_discard:
            raise
    eviction_result = apply_pool_limits(settings)
    result.worktree_count += eviction_result.removed_count
    result.freed_bytes += eviction_result.freed_bytes
    result.remaining_bytes = eviction_result.remaining_bytes
    result.retained_items += map(describe_orphan, list_orphan_paths())
    return result


def _clean_pools(project: Project, result: CleanResult) -> None:
    """Remove the project's idle worktrees and its check cache."""
    sizes_by_path = {record.base_directory: record.size_bytes for record in list_worktree_records()}
    for pool_directory in filter(None, (project.pool_directory, project.legacy_pool_directory)):
        removed_paths, retained_paths = remove_idle_worktrees(project.repository, pool_directory)
        result.worktree_count += len(removed_paths)
        result.freed_bytes += sum(sizes_by_path.get(path, 0) for path in removed_paths)
        result.retained_items += (
            f"{path}: the worktree is in use, or its work could not be saved" for path in retained_paths
        )
    cache_directory = get_check_store(project).directory
    result.freed_bytes += measure_directory_bytes(cache_directory)
    with suppress(OSError):  # a running goal may be storing a result
        remove_path(cache_directory)


def _is_merged(branch: ResultBranch, history: GoalHistory) -> bool:
    try:
        return locate_work(
            branch, branch.repository.resolve_head(), history, history.landed_task_ids
        ).is_merged
    except LostWorkError:
        return False


def _clean_merged_goal(
    registry: GoalRegistry, run: RunRecord, history: GoalHistory, result: CleanResult
) -> None:
    repository = registry.project.repository
    branch, goal_path = registry.get_result_branch(run), registry.get_goal_path(run)
    refs = repository.list_refs(branch.private_ref_prefix)
    branch_commit, worktree = branch.get_commit_and_worktree()
    tip = branch.tip
    if tip and not _is_merged(branch, history):
        result.retained_items.append(
            f"{goal_path}: {run.branch} is not merged; "
            f"`loomwork clean --discard {goal_path}` deletes the branch"
        )
        return
    head = repository.resolve_head()
    if tip and history.landed_task_ids.intersection(
        audit_ticks(branch, head, RunStartPoint(head, head, is_merged=True), history, ()).reverted_by_task
    ):
        # The branch may be the only record of the revert.
        result.retained_items.append(f"{goal_path}: a task was reverted; run the goal to reopen the task")
        return
    obsolete_refs = [
        f"{branch.private_ref_prefix}/tip",
        f"{branch.private_ref_prefix}/base",
        get_start_ref(run.goal),
    ]
    for task in history.tasks_by_id.values():
        for attempt in (
            history.attempts_by_task.get(task.id, []) if task.commit and task.state.has_landed else []
        ):
            if attempt.verdict == RejectionKind.SUPERSEDED:  # no later attempt continued from its snapshot
                continue
            obsolete_refs += (attempt.ref, f"{attempt.ref}{COMMITS_SUFFIX}")
            if (leftovers_directory := Path(attempt.directory, LEFTOVERS_DIRECTORY)).exists():
                result.retained_items.append(
                    f"{leftovers_directory}: the only copy of files that git ignores; "
                    f"`loomwork clean --discard {goal_path}` deletes them"
                )
                for sibling in set(leftovers_directory.parent.iterdir()) - {leftovers_directory}:
                    remove_path(sibling)
            else:
                remove_path(attempt.directory)
    for checks_directory in registry.project.get_goal_directory(run.goal).glob("*/checks"):
        remove_path(checks_directory)
    obsolete_refs = [ref for ref in obsolete_refs if ref in refs]
    if tip and branch_commit == tip.commit and not worktree:
        result.deleted_branches.append(run.branch)
        repository.update_refs(f"delete {branch.ref} {branch_commit}")
    repository.update_refs(*(f"delete {ref}" for ref in obsolete_refs))
    result.ref_count += len(obsolete_refs)
    if remaining_count := len(refs) - len(obsolete_refs):
        result.retained_items.append(
            f"{goal_path}: {remaining_count} snapshots never landed; "
            f"`loomwork clean --discard {goal_path}` deletes them"
        )


async def _discard_goal(registry: GoalRegistry, run: RunRecord, result: CleanResult) -> None:
    repository, branch = registry.project.repository, registry.get_result_branch(run)
    goal_path = repository.root / run.path
    history = await registry.load_history(run)
    # Untick first, so that an interruption cannot leave a tick whose work is deleted.
    if goal_path.exists() and not _is_merged(branch, history):
        dropped_task_ids = locate_work(
            branch, repository.resolve_head(), history, history.landed_task_ids, RecoveryMode.REDO
        ).dropped_task_ids
        goal_file = GoalFile(goal_path)
        goal_file.sync_checkboxes(
            {task.id for task in goal_file.goal.tasks if task.is_ticked} - dropped_task_ids
        )
    refs = repository.list_refs(branch.private_ref_prefix)
    branch_commit, worktree = branch.get_commit_and_worktree()
    if worktree:
        result.retained_items.append(f"{run.branch}: the branch is checked out in {worktree}")
    elif branch_commit and branch.tip:
        result.deleted_branches.append(run.branch)
        repository.update_refs(f"delete {branch.ref} {branch_commit}")
    repository.update_refs(*(f"delete {ref}" for ref in refs))
    result.ref_count += len(refs)
    await registry.store.run_transaction(lambda connection: delete_goal_records(connection, run.goal))
    remove_path(registry.project.get_goal_directory(run.goal))
