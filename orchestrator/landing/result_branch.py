"""The result branch, and the one code path by which it moves.

The private ref `tip` is authoritative, and the branch mirrors it. Moving the branch therefore lands nothing,
and deleting it loses nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loomwork.orchestrator.landing.checkout import skip_uncommitted_changes_commit
from loomwork.orchestrator.landing.commits import (
    Landing,
    LandingRequest,
    create_landing_commit,
    read_landings,
)
from loomwork.workers.base.files import remove_path
from loomwork.workers.git.client import GitCommandError
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository

_MAX_COMMITS_SEARCHED = 200
_PREVIOUS_TIPS_NAMESPACE = "earlier"  # for tips that a reset discarded
_BACKUP_NAMESPACE = "set-aside"  # for commits to which another process moved the branch or the tip


def get_private_ref_prefix(goal: str) -> str:
    return f"refs/loomwork/{goal}"


def get_start_ref(goal: str) -> str:
    """Return the ref that, if it exists, replaces HEAD as the base of the goal's runs. `watch` sets it."""
    return f"{get_private_ref_prefix(goal)}/start"


def is_work_merged(
    repository: Repository, head: Revision, work: Revision, fork_point: Revision | None = None
) -> bool:
    """Return whether the change from `fork_point` to `work` was merged, squashed or rebased into `head`.

    `fork_point` defaults to the merge base.
    """
    if repository.is_ancestor(work.commit, head.commit):
        return True
    if not (fork_point := fork_point or repository.find_merge_base(work.commit, head.commit)):
        return False
    if work == fork_point or fork_point.commit == head.commit:  # no change, or no commit to search
        return fork_point.commit != head.commit
    # The user may have edited those lines since, so check each commit that touched them.
    paths = [change.path for change in repository.list_changes(fork_point.tree, work.tree)][:100]
    listing = repository.git.read_output(
        "log",
        f"-{_MAX_COMMITS_SEARCHED}",
        "--format=%T %H",
        f"{fork_point.commit}..{head.commit}",
        "--",
        *paths,
    )
    for revision in (Revision(*line.split()) for line in listing.splitlines()):
        merge = repository.merge_snapshot(Snapshot(work, fork_point), revision)
        if merge.tree == revision.tree and not merge.conflicted_paths:
            return True
    return False


class ResultBranch:
    def __init__(self, repository: Repository, goal: str, name: str | None) -> None:
        """If `name` is None, only the private tip ref is updated."""
        self.repository = repository
        self.goal = goal
        self.private_ref_prefix = get_private_ref_prefix(goal)
        self.ref = f"refs/heads/{name}" if name else f"{self.private_ref_prefix}/tip"
        self.name = name or self.ref
        self.tip = repository.resolve_revision(f"{self.private_ref_prefix}/tip")
        # The user's latest commit that is an ancestor of the tip.
        self.base = repository.resolve_revision(f"{self.private_ref_prefix}/base") or self.tip
        self.backup_refs: set[str] = set()  # refs that preserve external commits to the branch
        # The tip's commits replayed onto a rewritten base. The next landing merges it instead of the tip.
        self.replayed_tip: Revision | None = None

    def get_commit_and_worktree(self) -> tuple[str | None, str | None]:
        """Return the branch's commit, and the user's worktree that has it checked out."""
        return self._read_refs().get(self.ref, (None, None))

    def list_landings(self, tip: Revision | None = None, base: Revision | None = None) -> list[Landing]:
        tip, base = tip or self.tip, base or self.base
        return (
            read_landings(self.repository, self.goal, tip.commit, f"^{base.commit}") if tip and base else []
        )

    def is_merged_into(self, head: Revision, tip: Revision | None = None) -> bool:
        tip = tip or self.tip
        if not tip or (self.base and tip.commit == self.base.commit):
            return True
        return is_work_merged(self.repository, head, tip, self.find_removed_base(head, tip))

    def find_base(self, head: Revision, tip: Revision) -> Revision | None:
        """Return the latest commit of the user's branch in `tip`, whether or not `head` still contains it."""
        repository = self.repository
        merge_base = repository.find_merge_base(head.commit, tip.commit)
        base = self.base
        if not (base and repository.is_ancestor(base.commit, tip.commit)):
            # Without the private ref: the first parent of the latest catch-up, or of the first landing.
            if not (landings := self.list_landings(tip, head)):
                return merge_base
            merge_commits = repository.git.read_output(
                "rev-list", "--merges", tip.commit, f"^{head.commit}", "--"
            ).split()
            catch_up_landings = [landing for landing in landings if landing.commit in merge_commits]
            base = repository.resolve_revision(
                f"{(catch_up_landings[-1] if catch_up_landings else landings[0]).commit}^"
            )
        elif (
            self.tip
            and tip.commit != self.tip.commit
            and (user_ref := repository.get_head_ref()) not in ("", self.ref)
        ):
            # The user may have merged their branch into `tip`, or rebased `tip`. Their reflog shows that.
            commit = repository.git.read_output(
                "merge-base", "--fork-point", user_ref, tip.commit, accepted_exit_codes=None
            )
            fork_point = repository.resolve_revision(commit) if commit else None
            if (
                fork_point
                and repository.is_ancestor(base.commit, commit)
                and not self.list_landings(fork_point, base)
            ):
                base = fork_point
        return merge_base if not base or repository.is_ancestor(base.commit, head.commit) else base

    def find_removed_base(self, head: Revision, tip: Revision) -> Revision | None:
        """Return the commit that `tip` is based on, if it is not an ancestor of `head`."""
        if not (base := self.find_base(head, tip)):
            return None
        base = skip_uncommitted_changes_commit(self.repository, base)
        return None if self.repository.is_ancestor(base.commit, head.commit) else base

    def reset_branch(self, base: Revision, tip: Revision) -> None:
        """Reset the branch to a run's start point, preserving its previous commits under a private ref."""
        instructions = [f"update {self.private_ref_prefix}/base {base.commit}"]
        if self.tip and not self.repository.is_ancestor(self.tip.commit, tip.commit):
            previous_tip_ref = f"{self.private_ref_prefix}/{_PREVIOUS_TIPS_NAMESPACE}/{self.tip.commit[:12]}"
            instructions.append(f"update {previous_tip_ref} {self.tip.commit}")
        self._move_tip(tip, *instructions)
        self.base = base

    def rewind_branch(self, base: Revision, tip: Revision) -> None:
        """Reset the branch for a rebuild, which replays its commits itself."""
        self.reset_branch(base, tip)
        self.replayed_tip = None

    def commit_landings(self, requests: Sequence[LandingRequest], parent: Revision) -> list[Landing]:
        """Commit exactly the requested trees. A parent other than the tip is the user's HEAD being merged.

        The refs move once, so that after a crash the tip is never an ungraded commit inside a batch.
        """
        assert self.tip
        parents = list(dict.fromkeys([parent.commit, (self.replayed_tip or self.tip).commit]))
        is_new_base = len(parents) > 1 or self.replayed_tip
        landings = []
        for request in requests:
            landed_revision = create_landing_commit(
                self.repository, self.goal, request.title, request.landing, request.revision.tree, parents
            )
            landings.append(replace(request.landing, commit=landed_revision.commit))
            parents = [landed_revision.commit]
        if is_new_base:
            self.reset_branch(parent, landed_revision)
            self.replayed_tip = None
        else:
            self._move_tip(landed_revision)
        return landings

    def restore_branch(self) -> bool:
        """Move the branch to the tip, even after an external update. Return whether it is at the tip."""
        assert self.tip
        self._move_tip(self.tip)
        return self.get_commit_and_worktree()[0] == self.tip.commit

    def clear_stale_locks(self) -> None:
        """Remove stale ref locks. Only one run per goal writes these refs, so a lock at startup is stale."""
        git_dir = self.repository.common_dir
        for lock in (*(git_dir / self.private_ref_prefix).rglob("*.lock"), git_dir / f"{self.ref}.lock"):
            remove_path(lock)

    def _move_tip(self, new_tip: Revision, *extra_instructions: str) -> None:
        try:
            self.repository.update_refs(*self._build_ref_updates(new_tip), *extra_instructions)
        except GitCommandError:  # a ref changed between the read and the compare-and-swap
            self.repository.update_refs(*self._build_ref_updates(new_tip), *extra_instructions)
        self.tip = new_tip

    def _build_ref_updates(self, new_tip: Revision) -> Iterator[str]:
        positions_by_ref = self._read_refs()
        for ref in dict.fromkeys([f"{self.private_ref_prefix}/tip", self.ref]):
            current_commit, worktree = positions_by_ref.get(ref, (None, None))
            if worktree:
                continue  # moving a checked-out branch would make the user's files look modified
            yield f"update {ref} {new_tip.commit} {current_commit or '0' * len(new_tip.commit)}"
            is_expected = current_commit in (new_tip.commit, self.tip and self.tip.commit)
            if (
                current_commit
                and not is_expected
                and not self.repository.is_ancestor(current_commit, new_tip.commit)
            ):
                ref_category = ref.split("/")[1]  # "heads" for the branch, or "loomwork" for the private tip
                backup_ref = (
                    f"{self.private_ref_prefix}/{_BACKUP_NAMESPACE}/{ref_category}-{current_commit[:12]}"
                )
                self.backup_refs.add(backup_ref)
                yield f"update {backup_ref} {current_commit}"

    def _read_refs(self) -> dict[str, tuple[str, str | None]]:
        """Return the commit id, and the worktree that has the ref checked out, by ref name."""
        listing = self.repository.git.read_fields(
            "for-each-ref",
            "--format=%(refname)%00%(objectname)%00%(worktreepath)%00",
            self.ref,
            f"{self.private_ref_prefix}/tip",
        )
        return {
            ref.strip(): (commit, worktree or None)
            for ref, commit, worktree in zip(listing[::3], listing[1::3], listing[2::3], strict=True)
        }
