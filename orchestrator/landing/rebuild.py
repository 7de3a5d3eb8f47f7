"""Plans how to rebuild the result branch without one task's commits. The merge train carries out the plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from loomwork.orchestrator.landing.commits import Landing, read_landings_at, read_verified_tree
from loomwork.orchestrator.landing.rebase import list_replayable_commits
from loomwork.orchestrator.landing.result_branch import ResultBranch, is_work_merged
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import slugify
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository

_REMOVED_WORK_NAMESPACE = "removed"
_REBASE_REFLOG_PREFIX = "rebase"


@dataclass(frozen=True)
class BranchCommit:
    """A commit that leaves the result branch."""

    snapshot: Snapshot
    subject: str
    # None unless the commit is the current work of a task. It may be the user's, or a deleted task's.
    landing: Landing | None
    changed_paths: tuple[str, ...] = ()  # only if `landing` is None


@dataclass(frozen=True)
class RebuildRequest:
    task_id: str
    landed_task_ids: frozenset[str]
    dropped_commit: str | None = None  # the task's commit, if the user has already dropped it by a rebase
    new_base: Revision | None = None  # the user's HEAD, if the branch has yet to be merged with it


@dataclass(frozen=True)
class RebuildPlan:
    base: Revision
    tip: Revision  # the last commit that stays as it is
    remaining_landings: tuple[Landing, ...]  # between `base` and `tip`
    removed_commit: BranchCommit  # all of the task's commits, squashed
    removed_ref: str  # contains `removed_commit`
    later_commits: tuple[BranchCommit, ...]  # oldest first


def get_removed_work_ref(branch: ResultBranch, task_id: str, commit: str) -> str:
    return f"{branch.private_ref_prefix}/{_REMOVED_WORK_NAMESPACE}/{slugify(task_id) or 'task'}-{commit[:12]}"


def require_movable_branch(branch: ResultBranch) -> None:
    if worktree := branch.get_commit_and_worktree()[1]:
        raise InvalidRequestError(
            f"The result branch {branch.name} is checked out in {worktree}, so it cannot be changed.",
            next_step="Switch to another branch there, and run the same command again.",
        )


def plan_rebuild(branch: ResultBranch, request: RebuildRequest) -> RebuildPlan | None:
    """Return the plan, or None if the task has no commit on the branch that the user has not merged.

    The task's work is saved under a ref. No other ref is updated.
    """
    repository, base, tip = branch.repository, branch.base, branch.tip
    if not (base and tip):
        return None
    head_commit = repository.resolve_head().commit
    task_commits = [
        landing.commit
        for landing in branch.list_landings()
        if landing.task == request.task_id and not repository.is_ancestor(landing.commit, head_commit)
    ] or list(filter(None, [request.dropped_commit]))
    if not task_commits:
        return None
    require_movable_branch(branch)
    new_tip = repository.find_merge_base(f"{task_commits[0]}^", tip.commit)
    if request.new_base or not (new_tip and repository.is_ancestor(base.commit, new_tip.commit)):
        new_tip = request.new_base or base
    else:
        new_tip = _find_batch_parent(repository, task_commits[0], new_tip, base)
    commits = list_replayable_commits(repository, base, tip, new_tip)
    later_commits = [commit for commit in commits if commit not in task_commits]
    removed_commit = _squash_commits(branch, task_commits)
    work = removed_commit.snapshot.work.commit
    removed_ref = get_removed_work_ref(branch, request.task_id, work)
    repository.update_refs(f"update {removed_ref} {work}")
    return RebuildPlan(
        request.new_base or base,
        new_tip,
        tuple(branch.list_landings(new_tip, request.new_base or base)),
        removed_commit,
        removed_ref,
        tuple(read_branch_commits(branch, later_commits, request.landed_task_ids)),
    )


def _find_batch_parent(repository: Repository, commit: str, parent: Revision, base: Revision) -> Revision:
    """Return `parent`, or its nearest ancestor that was not verified only in one batch with `commit`."""
    verified_tree = read_verified_tree(repository, commit)
    while (
        parent.commit != base.commit
        and parent.tree != verified_tree
        and read_verified_tree(repository, parent.commit) == verified_tree
        and (ancestor := repository.resolve_revision(f"{parent.commit}^"))
    ):
        parent = ancestor
    return parent


def read_branch_commits(
    branch: ResultBranch, commits: Sequence[str], task_ids: Collection[str]
) -> list[BranchCommit]:
    """Read `commits`. Of each task in `task_ids`, the last landing counts as the task's current work."""
    if not commits:
        return []
    repository = branch.repository
    landings_by_commit = {
        landing.commit: landing for landing in read_landings_at(repository, branch.goal, commits)
    }
    landings = filter(None, map(landings_by_commit.get, commits))
    last_commits = set(
        {landing.task: landing.commit for landing in landings if landing.task in task_ids}.values()
    )
    records = repository.git.read_fields(
        "log",
        "-z",
        "--no-walk=unsorted",
        "--ignore-missing",
        "--stdin",
        "--format=%H %s",
        stdin="\n".join(commits).encode(),
    )
    branch_commits = []
    for commit, _, subject in (record.partition(" ") for record in records):
        if not (snapshot := repository.resolve_snapshot(commit)):
            continue  # a root commit of an unrelated history that the user merged
        if commit in last_commits:
            branch_commits.append(BranchCommit(snapshot, subject, landings_by_commit[commit]))
        else:
            changes = repository.list_changes(snapshot.parent.tree, snapshot.work.tree)
            branch_commits.append(
                BranchCommit(snapshot, subject, None, tuple(change.path for change in changes))
            )
    return branch_commits


def _squash_commits(branch: ResultBranch, commits: Sequence[str]) -> BranchCommit:
    """Combine the landings of a task that was reopened. Conflict markers are left for its next attempt."""
    repository = branch.repository
    landing = read_landings_at(repository, branch.goal, commits[-1:])[0]
    first_commit, *other_commits = read_branch_commits(branch, commits, ())
    work, parent = first_commit.snapshot.work, first_commit.snapshot.parent
    for commit in other_commits:
        tree = repository.merge_snapshot(commit.snapshot, work).tree
        work = repository.create_commit(tree, [parent.commit], commit.subject)
    return BranchCommit(Snapshot(work, parent), first_commit.subject, landing)


def find_dropped_landings(branch: ResultBranch, current: Revision) -> list[Landing]:
    """Return the landings that the user dropped by rebasing the branch, which is now at `current`.

    A branch that was only reset to an earlier commit has dropped nothing: its work counts as lost.
    """
    repository, landings = branch.repository, branch.list_landings()
    remaining_task_ids = {landing.task for landing in branch.list_landings(current)}
    missing_landings = [
        landing
        for landing in landings
        # A rebase drops every merge commit.
        if landing.task not in remaining_task_ids and not repository.resolve_revision(f"{landing.commit}^2")
    ]
    if not missing_landings:
        return []
    later_landings = landings[landings.index(missing_landings[0]) :]
    if remaining_task_ids.isdisjoint(landing.task for landing in later_landings) and not _was_rebased(branch):
        return []
    return [landing for landing in missing_landings if not _is_squashed(repository, landing, current)]


def _was_rebased(branch: ResultBranch) -> bool:
    """Return whether the branch's reflog has a rebase since the branch was last at the tip."""
    assert branch.tip
    reflog = branch.repository.git.read_output("log", "-g", "--format=%H %gs", branch.ref, "--")
    for commit, _, subject in (line.partition(" ") for line in reflog.splitlines()):
        if commit == branch.tip.commit:
            break
        if subject.startswith(_REBASE_REFLOG_PREFIX):
            return True
    return False


def _is_squashed(repository: Repository, landing: Landing, current: Revision) -> bool:
    """Return whether `current` contains the change of `landing` in some other commit."""
    snapshot = repository.resolve_snapshot(landing.commit)
    assert snapshot
    return not snapshot.is_empty and is_work_merged(repository, current, snapshot.work, snapshot.parent)
