"""Imports the commits that an agent made, and finds the revisions on which it based its edits."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from loomwork.workers.git.client import Git
from loomwork.workers.git.models import Revision, Snapshot, TreeEntry
from loomwork.workers.git.repository import Repository

# Reflog subjects of the commands that move HEAD to another base. Any other command makes an edit.
_CHECKOUT_REFLOG_PREFIX = "checkout:"
_BASE_CHANGE = re.compile(r"checkout:|reset:|[^:]*\(start\):")
_MERGE_REFLOG_SUBJECT = re.compile(r"merge |pull|commit \(merge\)")


@dataclass(frozen=True)
class AgentHistory:
    tips: tuple[str, ...] = ()  # the agent's commits that HEAD or a branch pointed to
    stashes: tuple[str, ...] = ()
    # The commits that the files may be based on, latest last. Empty if only the attempt's parent.
    bases: tuple[str, ...] = ()
    last_commit: str | None = None
    last_commit_bases: tuple[str, ...] = ()
    # The base of each commit that the agent left on a branch or by a checkout, and that HEAD lacks.
    bases_by_detached_tip: Mapping[str, str] = field(default_factory=dict)


def import_history(repository: Repository, git: Git, parent: str) -> AgentHistory:
    """Copy the new commits in the git directory of `git` into `repository`. HEAD started at `parent`.

    The agent may have corrupted its git directory, so a command that fails there yields an empty result.
    """
    lines = git.read_output(
        "log", "-g", "--format=%H %gs", "HEAD", "--", accepted_exit_codes=None
    ).splitlines()
    reflog = [(commit, subject) for commit, _, subject in (line.partition(" ") for line in reversed(lines))]
    head = git.read_output("rev-parse", "--quiet", "--verify", "HEAD^{commit}", accepted_exit_codes=None)
    stashes = git.read_output(
        "log", "-g", "--format=%H", "refs/stash", "--", accepted_exit_codes=None
    ).split()
    branches = git.read_output(
        "for-each-ref", "--format=%(objectname)", "refs/heads", accepted_exit_codes=None
    ).split()
    created_commits = [commit for commit, subject in reflog if subject.startswith("commit")]
    commits = dict.fromkeys(filter(None, (*(commit for commit, _ in reflog), head, *branches, *stashes)))
    existing_commits = (_filter_existing(repository, commits) - set(created_commits)) | {parent}
    new_commits = [commit for commit in commits if commit not in existing_commits]
    first_parents: dict[str, str] = {}
    if new_commits:
        revisions = "".join(f"{commit}\n" for commit in new_commits)
        revisions += "".join(f"^{commit}\n" for commit in existing_commits)
        pack = git.run(
            "pack-objects",
            "--revs",
            "--local",
            "--quiet",
            "--stdout",
            "--missing=allow-any",
            stdin=revisions.encode(),
            accepted_exit_codes=None,
        )
        if pack.returncode:
            return AgentHistory()
        repository.git.run("unpack-objects", "-q", stdin=pack.stdout)
        # A fetched commit is new to `repository`, but is not the agent's.
        graph = git.read_output(
            "rev-list", "--parents", "--stdin", "--not", "--remotes", stdin=revisions.encode()
        )
        # Each line is a commit and its parents. A root commit is treated as a child of `parent`.
        first_parents = {words[0]: [*words, parent][1] for words in map(str.split, graph.splitlines())}

    def find_base(commit: str) -> str:
        while commit in first_parents:
            commit = first_parents[commit]
        return commit

    bases, bases_by_commit = _trace_bases(repository, reflog or [(head or parent, "")], parent, find_base)
    abandoned_commits = [
        previous_commit
        for (previous_commit, _), (_, subject) in pairwise(reflog)
        if subject.startswith(_CHECKOUT_REFLOG_PREFIX)
    ]
    return AgentHistory(
        tips=tuple(commit for commit in new_commits if commit in first_parents and commit not in stashes),
        stashes=tuple(commit for commit in stashes if commit in new_commits),
        bases=() if bases == (parent,) else bases,
        last_commit=created_commits[-1] if created_commits else None,
        last_commit_bases=bases_by_commit[created_commits[-1]] if created_commits else (),
        bases_by_detached_tip={
            commit: find_base(commit)
            for commit in (*abandoned_commits, *branches)
            if commit in first_parents and commit != head and not repository.is_ancestor(commit, head)
        },
    )


def _trace_bases(
    repository: Repository, reflog: Sequence[tuple[str, str]], parent: str, find_base: Callable[[str], str]
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """Replay `reflog`. Return the possible bases of the files at its end, and at each new commit."""
    bases: tuple[str, ...] = (parent,)
    bases_by_commit: dict[str, tuple[str, ...]] = {}
    first_commit, first_subject = reflog[0]
    is_base_change_recorded = _BASE_CHANGE.match(first_subject) or first_subject.startswith("commit (amend)")
    # An unrecorded change of base means that the reflog was expired.
    if not is_base_change_recorded and not repository.is_ancestor(parent, first_commit):
        bases += (find_base(first_commit),)
    for (previous, _), (commit, subject) in pairwise([(parent, ""), *reflog]):
        if not _BASE_CHANGE.match(subject):
            if (
                _MERGE_REFLOG_SUBJECT.match(subject)
                and parent not in bases
                and repository.is_ancestor(parent, commit)
            ):
                bases = (*(base for base in bases if not repository.is_ancestor(base, parent)), parent)
            bases_by_commit[commit] = bases
        elif commit != previous:
            added_bases = bases_by_commit.get(commit, (find_base(commit),))
            # A checkout replaces the files of the previous base. A reset may have left them unchanged.
            previous_bases = bases_by_commit.get(previous, (find_base(previous),))
            replaced_bases = {
                *added_bases,
                *(previous_bases if subject.startswith(_CHECKOUT_REFLOG_PREFIX) else ()),
            }
            bases = (*(base for base in bases if base not in replaced_bases), *added_bases)
    return bases, bases_by_commit


def list_unmerged_commits(repository: Repository, history: AgentHistory, snapshot: Snapshot) -> list[str]:
    """Return the detached tips of `history` that change a file which `snapshot` does not change."""

    def list_paths(before: str, after: str) -> set[str]:
        return {change.path for change in repository.list_changes(before, after)}

    parent_tree = snapshot.parent.tree
    return [
        commit
        for commit, base in history.bases_by_detached_tip.items()
        if list_paths(base, commit)
        & list_paths(parent_tree, commit) - list_paths(parent_tree, snapshot.work.tree)
    ]


def retain_commits(repository: Repository, ref: str, commits: Sequence[str]) -> None:
    """Point `ref` at a commit from which all `commits` are reachable."""
    if len(commits) > 1:
        commits = repository.git.read_output("merge-base", "--independent", *commits).split()
    if len(commits) > 1:
        commits = [repository.create_commit(f"{commits[0]}^{{tree}}", commits, "The agent's commits").commit]
    if commits:
        repository.update_refs(f"update {ref} {commits[0]}")


def extract_change(
    repository: Repository, tree: str, parent: Revision, bases: Sequence[str]
) -> tuple[str, Revision]:
    """Return a tree and a parent revision that differ by exactly the agent's edits.

    The agent left the files of `tree`, based on one of `bases`. The reflog does not record whether a reset
    changed the files, so among several bases each file counts as an edit of the version closest to it.
    The returned revision is `parent`, unless the edits conflict with it.
    """
    if not set(bases) - {parent.commit}:
        return tree, parent
    entries_by_base = {
        base: {change.path: change.after for change in repository.list_changes(parent.tree, base)}
        for base in bases
    }
    distances_by_base = {base: _measure_distances(repository, base, tree) for base in reversed(bases)}
    entries_by_path: dict[str, TreeEntry | None] = {}
    for path in set().union(*entries_by_base.values()):
        closest_base = min(distances_by_base, key=lambda base: distances_by_base[base].get(path, 0))
        if path in entries_by_base[closest_base]:
            entries_by_path[path] = entries_by_base[closest_base][path]
    if not entries_by_path:
        return tree, parent
    start_revision = repository.create_commit(
        repository.update_tree(parent.tree, entries_by_path), [parent.commit], "The agent's base"
    )
    merge = repository.merge_snapshot(
        Snapshot(repository.create_commit(tree, [start_revision.commit], "Snapshot"), start_revision), parent
    )
    return (tree, start_revision) if merge.conflicted_paths else (merge.tree, parent)


def _measure_distances(repository: Repository, before: str, after: str) -> dict[str, int]:
    """Return, for each path that differs, 1 plus the number of added and removed lines."""
    records = repository.git.read_fields("diff-tree", "-r", "-z", "--numstat", "--no-renames", before, after)
    return {
        path: 1 + sum(int(count) for count in counts if count.isdigit())
        for *counts, path in (record.split("\t", 2) for record in records)
    }


def _filter_existing(repository: Repository, commits: Collection[str]) -> set[str]:
    # `--missing` keeps a partial clone from fetching the commits that it lacks.
    options = ("--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
    revisions = "".join(f"{commit}\n" for commit in commits).encode()
    return (
        set(repository.git.read_output("rev-list", *options, stdin=revisions).split()) if commits else set()
    )
