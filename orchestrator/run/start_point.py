"""Determines a run's start point from the refs of earlier runs and the user's later changes."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.landing.checkout import drop_superseded_changes
from loomwork.orchestrator.landing.commits import Landing
from loomwork.orchestrator.landing.rebuild import find_dropped_landings
from loomwork.orchestrator.landing.result_branch import ResultBranch, is_work_merged
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Revision, Snapshot


class RecoveryMode(Enum):
    RESTORE = auto()
    REDO = auto()


@dataclass(frozen=True)
class RunStartPoint:
    base: Revision
    tip: Revision
    landings: list[Landing] = field(default_factory=list)
    catch_up_snapshot: Snapshot | None = None  # the branch's work, if it must be merged with a newer HEAD
    dropped_task_ids: frozenset[str] = frozenset()  # tasks whose landed work is discarded, to be unticked
    is_merged: bool = False  # HEAD contains all of the earlier work
    removed_base: Revision | None = None  # the commit that the tip is based on, if HEAD no longer contains it
    # The landings that the user dropped by rebasing the result branch. Their tasks count as rejected.
    rejected_landings: tuple[Landing, ...] = ()


class LostWorkError(InvalidRequestError):
    def __init__(self, description: str, *, backup_ref: str, command: str | None) -> None:
        instruction = f"Run `{command}` with" if command else "Add"
        super().__init__(
            f"The goal's ticks are no longer true: {description}.",
            next_step=f"{instruction} --restore to restore the work from {backup_ref}, "
            "or --redo to redo its tasks.",
        )
        self.reason = f"{description}; its work is at {backup_ref}"


def find_start_point(
    branch: ResultBranch, head: Revision, goal: Goal, history: GoalHistory, recovery: RecoveryMode | None
) -> RunStartPoint:
    """Return the start point for a run of `goal`, without changing any ref."""
    repository = branch.repository
    _require_available_branch(branch, head, history)
    start_point = locate_work(
        branch, head, history, {task.id for task in goal.tasks if task.is_ticked}, recovery
    )
    if not start_point.removed_base and (
        head.commit == start_point.tip.commit or repository.is_ancestor(head.commit, start_point.tip.commit)
    ):
        return start_point
    fork_point = repository.find_merge_base(head.commit, start_point.tip.commit)
    # Amending the root commit leaves no common commit, but common files.
    if start_point.removed_base and (
        fork_point
        or set(repository.list_paths(head.tree)).intersection(
            repository.list_paths(start_point.removed_base.tree)
        )
    ):
        fork_point = start_point.removed_base
    if not fork_point:
        raise InvalidRequestError(
            f"HEAD and the result branch {branch.name} have no commit in common.",
            next_step="Switch to the branch that the goal was started from, or start again with --redo.",
        )
    return replace(
        start_point,
        catch_up_snapshot=drop_superseded_changes(
            repository, Snapshot(start_point.tip, fork_point), start_point.base, head
        ),
    )


def locate_work(
    branch: ResultBranch,
    head: Revision,
    history: GoalHistory,
    ticked_task_ids: Set[str],
    recovery: RecoveryMode | None = None,
) -> RunStartPoint:
    """Find the commits that contain the work of `ticked_task_ids`, or raise `LostWorkError`.

    Runs, `status`, `apply` and `clean` all use this function.
    """
    rejected_landings = () if recovery else _find_rejected_landings(branch, history)
    rejected_task_ids = frozenset(landing.task for landing in rejected_landings)
    start_point = _locate_landings(branch, head, history, ticked_task_ids, recovery, rejected_task_ids)
    return replace(
        start_point,
        dropped_task_ids=start_point.dropped_task_ids | rejected_task_ids,
        rejected_landings=rejected_landings,
    )


def _has_crashed(history: GoalHistory) -> bool:
    """After a crash, the user's commits on the branch cannot be distinguished from an agent's."""
    return bool(history.last_run and not history.last_run.end_time)


def _find_rejected_landings(branch: ResultBranch, history: GoalHistory) -> tuple[Landing, ...]:
    commit, _ = branch.get_commit_and_worktree()
    if not (commit and branch.tip) or commit == branch.tip.commit or _has_crashed(history):
        return ()
    branch_revision = branch.repository.resolve_revision(commit)
    assert branch_revision
    return (
        ()
        if branch.is_merged_into(branch_revision)
        else tuple(find_dropped_landings(branch, branch_revision))
    )


def _locate_landings(
    branch: ResultBranch,
    head: Revision,
    history: GoalHistory,
    ticked_task_ids: Set[str],
    recovery: RecoveryMode | None,
    rejected_task_ids: Set[str],
) -> RunStartPoint:
    repository, last_run = branch.repository, history.last_run
    create_lost_work_error = partial(
        LostWorkError,
        backup_ref=f"{branch.private_ref_prefix}/tip",
        command=last_run.command if last_run else None,
    )
    landed_task_ids = frozenset(landing.task for landing in branch.list_landings())
    if recovery is RecoveryMode.REDO:
        return RunStartPoint(
            head,
            head,
            dropped_task_ids=landed_task_ids.union(
                find_missing_work(branch, head, history, ticked_task_ids - landed_task_ids)
            ),
        )
    base, tip = branch.base, branch.tip
    branch_revision = repository.resolve_revision(branch.ref)
    has_crashed = _has_crashed(history)
    if branch_revision and not (tip and (has_crashed or recovery or branch_revision.commit == tip.commit)):
        fork_point = repository.find_merge_base(head.commit, branch_revision.commit)
        if (
            not tip
            or rejected_task_ids
            or _has_landed_work(branch, branch_revision, fork_point, landed_task_ids)
        ):
            base, tip = branch.find_base(head, branch_revision), branch_revision
        elif not branch.is_merged_into(head):
            raise create_lost_work_error(f"{branch.name} no longer contains all of its landed work")
    if base and tip and not branch.is_merged_into(head, tip):
        if not branch_revision and _is_owned_by_goal(branch, history) and not recovery and not has_crashed:
            if landed_task_ids.isdisjoint(ticked_task_ids):
                return RunStartPoint(head, head, dropped_task_ids=landed_task_ids)
            raise create_lost_work_error(f"{branch.name} was deleted without being merged")
        return _build_resume_point(branch, head, base, tip)
    if base and tip and landed_task_ids and _is_checked_out_unmerged(branch, head, tip):
        return RunStartPoint(base, head, branch.list_landings(head, base))
    if missing_work := find_missing_work(branch, head, history, ticked_task_ids - landed_task_ids):
        base, tip = next(iter(missing_work.values()))
        if not recovery:
            raise create_lost_work_error(
                f"HEAD no longer contains the work of {format_list(missing_work)}", backup_ref=tip.commit[:12]
            )
        return _build_resume_point(branch, head, branch.find_base(head, tip) or base, tip)
    return RunStartPoint(head, head, is_merged=True)


def _build_resume_point(branch: ResultBranch, head: Revision, base: Revision, tip: Revision) -> RunStartPoint:
    return RunStartPoint(
        base, tip, branch.list_landings(tip, base), removed_base=branch.find_removed_base(head, tip)
    )


def _require_available_branch(branch: ResultBranch, head: Revision, history: GoalHistory) -> None:
    repository, next_step = branch.repository, "Name another result branch with --branch."
    commit, worktree = branch.get_commit_and_worktree()
    if worktree:
        raise InvalidRequestError(
            f"The result branch {branch.name} is checked out in {worktree}, so a run cannot move it.",
            next_step="Switch to another branch there, or name another result branch with --branch.",
        )
    if not commit:
        for ref in repository.list_refs("/".join(branch.ref.split("/")[:3])):
            if branch.ref.startswith(f"{ref}/") or ref.startswith(f"{branch.ref}/"):
                conflicting_branch = ref.removeprefix("refs/heads/")
                raise InvalidRequestError(
                    f"The branch name {branch.name} conflicts with the existing branch {conflicting_branch}.",
                    next_step=next_step,
                )
    elif not _is_owned_by_goal(branch, history):
        is_reusable = branch.name.startswith("loomwork/") and repository.is_ancestor(commit, head.commit)
        # A fresh clone has the branch but no private refs. The commit trailers still identify the goal.
        if not is_reusable and not branch.list_landings(repository.resolve_revision(commit), head):
            raise InvalidRequestError(
                f"A branch named {branch.name} exists, and this goal did not create it.", next_step=next_step
            )


def _is_owned_by_goal(branch: ResultBranch, history: GoalHistory) -> bool:
    return bool(branch.tip) and (not history.last_run or history.last_run.branch == branch.name)


def _has_landed_work(
    branch: ResultBranch, current: Revision, fork_point: Revision | None, landed_task_ids: frozenset[str]
) -> bool:
    """Return whether `current` contains the landed work, possibly extended, rebased or squashed."""
    if not fork_point:
        return False
    return landed_task_ids <= {
        landing.task for landing in branch.list_landings(current, fork_point)
    } or branch.is_merged_into(current)


def _is_checked_out_unmerged(branch: ResultBranch, head: Revision, tip: Revision) -> bool:
    """Return whether HEAD contains `tip` only because the result is checked out, which is not a merge."""
    repository = branch.repository
    return repository.get_head_ref() in ("", branch.ref) and repository.is_ancestor(tip.commit, head.commit)


def find_missing_work(
    branch: ResultBranch, head: Revision, history: GoalHistory, task_ids: Set[str]
) -> dict[str, tuple[Revision, Revision]]:
    """Return `(merge_base, landing_revision)` by task id, newest first, for `task_ids` that `head` lacks.

    Their work was merged once, and HEAD has since been reset or switched to another branch.
    """
    repository = branch.repository
    task_by_commit = {
        task.commit: task.id for task in history.tasks_by_id.values() if task.commit and task.id in task_ids
    }
    if not task_by_commit or (branch.base and repository.is_ancestor(branch.base.commit, head.commit)):
        return {}
    revisions = "\n".join([*task_by_commit, f"^{head.commit}"]).encode()
    absent_commits = repository.git.read_output(
        "rev-list", "--topo-order", "--ignore-missing", "--stdin", stdin=revisions
    )
    missing_work = {}
    for commit in filter(task_by_commit.__contains__, absent_commits.split()):
        work, merge_base = (
            repository.resolve_revision(commit),
            repository.find_merge_base(commit, head.commit),
        )
        # A conflict is inconclusive: work that was squashed and then edited also conflicts.
        if (
            not (work and merge_base)
            or repository.merge_snapshot(Snapshot(work, merge_base), head).conflicted_paths
        ):
            break
        if is_work_merged(repository, head, work):
            break
        missing_work[task_by_commit[commit]] = merge_base, work
    return missing_work
