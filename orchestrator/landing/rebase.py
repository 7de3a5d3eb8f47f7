"""Separates a branch's own work from base commits that the user has removed from their history."""

from collections.abc import Sequence

from loomwork.orchestrator.landing.checkout import UNCOMMITTED_CHANGES_SUBJECT
from loomwork.orchestrator.landing.commits import read_authorship
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository


def list_replayable_commits(
    repository: Repository, base: Revision, tip: Revision, onto: Revision
) -> list[str]:
    """Return the commits of `base..tip` that are not merges and that `onto` lacks, parents first."""
    revisions = (tip.commit, f"^{base.commit}", f"^{onto.commit}")
    return repository.git.read_output(
        "rev-list", "--reverse", "--topo-order", "--no-merges", *revisions, "--"
    ).split()


def replay_commits(
    repository: Repository, base: Revision, tip: Revision, onto: Revision
) -> tuple[Revision, dict[str, str]]:
    """Copy the commits of `base..tip` onto `onto`. Return the new tip, and new commit ids by old id.

    A commit that conflicts is copied empty, for its trailers. Its change, and those of merge commits and
    included uncommitted files, are left to the graded merge commit that follows. No ref is updated.
    """
    new_ids_by_old_id = {}
    for commit in list_replayable_commits(repository, base, tip, onto):
        author_repository, message = read_authorship(repository, commit)
        if message.strip() == UNCOMMITTED_CHANGES_SUBJECT or not (
            change := repository.resolve_snapshot(commit)
        ):
            continue
        merge = repository.merge_snapshot(change, onto)
        onto = author_repository.create_commit(
            onto.tree if merge.conflicted_paths else merge.tree, [onto.commit], message
        )
        new_ids_by_old_id[commit] = onto.commit
    return onto, new_ids_by_old_id


def extract_own_change(
    repository: Repository, work: Revision, target_ref: str, target: Revision, known_bases: Sequence[str]
) -> Snapshot:
    """Return `work` as a change to its latest ancestors that `target_ref` contains, or once contained.

    Former commits of `target_ref` are found in `known_bases` and in its reflog.
    """
    git = repository.git
    fork_point = git.read_output(
        "merge-base", "--fork-point", target_ref, work.commit, accepted_exit_codes=(0, 1)
    )
    candidates = [
        commit for commit in (*known_bases, fork_point) if commit and repository.resolve_revision(commit)
    ]
    listing = git.read_output(
        "merge-base", "--all", work.commit, target.commit, *candidates, accepted_exit_codes=(0, 1)
    )
    base, *other_bases = list(filter(None, map(repository.resolve_revision, listing.split()))) or [target]
    if not other_bases:
        return Snapshot(work, base)
    # `work` has merged both the old and the rewritten history, so its base is their merge.
    for other_base in other_bases:
        common_ancestor = repository.find_merge_base(base.commit, other_base.commit) or other_base
        tree = repository.merge_snapshot(Snapshot(other_base, common_ancestor), base).tree
        base = repository.create_commit(tree, [base.commit, other_base.commit], "Merge base")
    return Snapshot(repository.create_commit(work.tree, [base.commit], "Snapshot"), base)
