"""Decides from file contents, never from commit messages, which landings have been reverted.

Each landing owns the lines that it added. A commit that rewrites or moves owned lines passes the ownership
on to their replacements. A landing is reverted once a commit that is not itself a landing leaves no owned
line, and every line that the landing deleted is restored.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field

from loomwork.orchestrator.landing.patches import (
    CommitFileChange,
    HistoryCommit,
    HunksByBlobs,
    list_ancestors,
    read_commits,
    read_hunks,
)
from loomwork.workers.git.repository import Repository

# A file's first path, which identifies it across renames, and the text of a line. A file's name, mode and
# blob id are pseudo-lines, whose text starts with a newline.
type _FileLine = tuple[str, str]
type _LineCounts = Counter[_FileLine]


@dataclass(frozen=True)
class RevertAnalysis:
    """The commit ids of the landings that were reverted or reapplied."""

    reverted_commits: frozenset[str] = frozenset()
    reapplied_commits: frozenset[str] = frozenset()  # reverted once, and in effect again


@dataclass(frozen=True)
class _LineEdit:
    removed_lines: _LineCounts
    added_lines: _LineCounts
    is_metadata: bool = False  # counts as a landing's work only if the file has no other edit


@dataclass
class _LandingTrace:
    """What remains of one landing at some point in history."""

    commit: HistoryCommit
    owned_lines: _LineCounts  # added or inherited, and present
    deleted_lines: _LineCounts  # deleted, and still absent
    ever_owned_lines: _LineCounts
    ever_deleted_lines: _LineCounts
    # `owned_lines` and `deleted_lines` before the revert; None unless the landing is currently reverted.
    lines_before_revert: tuple[_LineCounts, _LineCounts] | None = None
    was_reverted: bool = False
    is_superseded: bool = False  # a later commit renamed its files, or removed or replaced its lines
    files: set[str] = field(default_factory=set)

    def apply_edits(self, edits: Sequence[_LineEdit], deleted_by_landings: Set[_FileLine]) -> None:
        inherited_lines: _LineCounts = Counter()
        added_lines: _LineCounts = Counter()
        removed_lines: _LineCounts = Counter()
        for edit in edits:
            added_lines.update(edit.added_lines)
            removed_lines.update(edit.removed_lines)
            if removed_owned_lines := edit.removed_lines & self.owned_lines:
                self.owned_lines.subtract(removed_owned_lines)
                successors = edit.added_lines or _find_moved_lines(removed_owned_lines, edits)
                inherited_lines.update(
                    {line: count for line, count in successors.items() if line not in deleted_by_landings}
                )
        self.owned_lines = (self.owned_lines + added_lines) & self.ever_owned_lines
        self.deleted_lines = (self.deleted_lines - added_lines + removed_lines) & self.ever_deleted_lines
        self.owned_lines |= inherited_lines
        self.ever_owned_lines |= inherited_lines
        self.files.update(file for file, _ in inherited_lines)


def find_reverts(
    repository: Repository, landings: Collection[str], heads: Sequence[str], side_tips: Sequence[str] = ()
) -> RevertAnalysis:
    """Classify the existing commits `landings` as of `heads`, whose trees together are the current state.

    `side_tips` add history that may have been squashed into `heads`.
    """
    if not landings:
        return RevertAnalysis()
    commits = read_commits(repository, list(dict.fromkeys([*landings, *side_tips, *heads])))
    reachable_ids = {commit.id for commit in list_ancestors(commits, heads)}
    descendants = (commit for commit in commits.values() if not commits.keys().isdisjoint(commit.parents))
    if reachable_ids.issuperset(landings) and all(commit.is_landing for commit in descendants):
        return RevertAnalysis()
    # A squashed or rebased landing is no ancestor of its revert, so the order must be imposed.
    roots = sorted(landings, key=lambda landing: (landing in reachable_ids, commits[landing].timestamp))
    history = list(list_ancestors(commits, [*roots, *side_tips, *heads]))
    traces = _trace_landings(repository, history, set(landings))
    trees = [_read_entries(repository, head) for head in heads]
    reverted_ids = {
        trace.commit.id
        for trace in traces
        if (
            not _is_in_effect(repository, trace.commit, heads)
            if trace.lines_before_revert
            else _is_dropped(trace, trees)
        )
    }
    return RevertAnalysis(
        frozenset(reverted_ids),
        frozenset(trace.commit.id for trace in traces if trace.was_reverted) - reverted_ids,
    )


def _trace_landings(
    repository: Repository, history: Sequence[HistoryCommit], landings: Set[str]
) -> list[_LandingTrace]:
    hunks = read_hunks(repository, _select_related_commits(history, landings))
    traces: list[_LandingTrace] = []
    trace_indexes_by_file: defaultdict[str, set[int]] = defaultdict(set)
    file_ids: dict[str, str] = {}
    deleted_by_landings: set[_FileLine] = set()
    for commit in history:
        edits_by_file = {}
        for change in commit.changes:
            file = file_ids[change.new_path] = file_ids.get(change.old_path, change.old_path)
            edits_by_file[file] = list(_list_edits(file, change, hunks))
        edits = [edit for file_edits in edits_by_file.values() for edit in file_edits]
        affected_indexes = sorted({index for file in edits_by_file for index in trace_indexes_by_file[file]})
        # Lines of reverted landings. Reverting a later landing that replaced them does not restore them.
        reverted_lines: set[_FileLine] = set()
        for index in affected_indexes:
            trace = traces[index]
            previous_lines = trace.owned_lines.copy(), trace.deleted_lines.copy()
            trace.apply_edits(edits, deleted_by_landings)
            trace.is_superseded |= not (
                trace.owned_lines >= previous_lines[0] and trace.deleted_lines >= previous_lines[1]
            ) or any(
                change.old_path != change.new_path and file_ids[change.new_path] in trace.files
                for change in commit.changes
            )
            if trace.lines_before_revert:
                if (
                    trace.owned_lines >= trace.lines_before_revert[0]
                    and trace.deleted_lines >= trace.lines_before_revert[1]
                ):
                    trace.lines_before_revert = None
            elif (
                not (commit.is_landing or trace.owned_lines)
                and any(previous_lines)
                and reverted_lines >= set(trace.deleted_lines)
            ):
                trace.lines_before_revert, trace.was_reverted = previous_lines, True
            if trace.lines_before_revert:
                reverted_lines.update(trace.ever_owned_lines)
            for file in trace.files:
                trace_indexes_by_file[file].add(index)
        if commit.id in landings and commit.parents and edits:
            for file in edits_by_file:
                trace_indexes_by_file[file].add(len(traces))
            traces.append(_create_trace(commit, edits_by_file.values()))
            deleted_by_landings.update(traces[-1].deleted_lines)
    return traces


def _select_related_commits(history: Sequence[HistoryCommit], landings: Set[str]) -> list[str]:
    """Return `landings`, and the commits that change their files under any later name."""
    paths: set[str] = set()
    related_ids = []
    for commit in history:
        if commit.id in landings or any(change.old_path in paths for change in commit.changes):
            related_ids.append(commit.id)
            for change in commit.changes:
                if commit.id in landings or change.old_path in paths:
                    paths.update((change.old_path, change.new_path))
    return related_ids


def _list_edits(file: str, change: CommitFileChange, hunks_by_blobs: HunksByBlobs) -> Iterator[_LineEdit]:
    hunks = hunks_by_blobs.get((change.old_blob, change.new_blob), [])
    # Forward and reverse diffs may align lines differently, so only the file's net change counts.
    net_change: Counter[str] = Counter()
    for hunk in hunks:
        net_change.update(hunk.added_lines)
        net_change.subtract(hunk.removed_lines)
    net_removed, net_added = -net_change, +net_change
    for hunk in hunks:
        removed, added = hunk.removed_lines & net_removed, hunk.added_lines & net_added
        net_removed.subtract(removed)
        net_added.subtract(added)
        if removed or added:
            yield _LineEdit(
                Counter({(file, text): count for text, count in removed.items()}),
                Counter({(file, text): count for text, count in added.items()}),
            )
    # An all-zero blob id means that the file does not exist.
    has_blobs = [bool(blob.strip("0")) for blob in (change.old_blob, change.new_blob)]
    for kind, old, new in (
        ("path", change.old_path, change.new_path),
        ("mode", change.old_mode, change.new_mode),
        ("blob", change.old_blob, change.new_blob),
    ):
        if old != new and (kind == "blob" or all(has_blobs)):
            yield _LineEdit(
                Counter([(file, f"\n{kind} {old}")] * has_blobs[0]),
                Counter([(file, f"\n{kind} {new}")] * has_blobs[1]),
                is_metadata=kind == "blob",
            )


def _create_trace(commit: HistoryCommit, edits_by_file: Collection[list[_LineEdit]]) -> _LandingTrace:
    added: _LineCounts = Counter()
    removed: _LineCounts = Counter()
    for edits in edits_by_file:
        for edit in [edit for edit in edits if not edit.is_metadata] or edits:
            added.update(edit.added_lines)
            removed.update(edit.removed_lines)
    return _LandingTrace(
        commit, added, removed, added.copy(), removed.copy(), files={file for file, _ in added + removed}
    )


def _find_moved_lines(removed_lines: _LineCounts, edits: Sequence[_LineEdit]) -> _LineCounts:
    """Return the lines of the first edit that adds more than half of `removed_lines`, at any indentation."""
    texts = {text.strip() for _, text in removed_lines}
    for edit in edits:
        moved_lines = Counter(
            {line: count for line, count in edit.added_lines.items() if line[1].strip() in texts}
        )
        if 2 * len(moved_lines) > len(texts):
            return moved_lines
    return Counter()


def _is_in_effect(repository: Repository, landing: HistoryCommit, heads: Sequence[str]) -> bool:
    """Return whether all `heads` still contain `landing`'s change, as when only duplicates were removed."""
    snapshot = repository.resolve_snapshot(landing.id)
    assert snapshot
    for head in filter(None, map(repository.resolve_revision, heads)):
        merge = repository.merge_snapshot(snapshot, head)
        if merge.conflicted_paths or merge.tree != head.tree:
            return False
    return True


def _read_entries(repository: Repository, commit: str) -> dict[str, str]:
    """Return `MODE BLOB` by path."""
    listing = repository.git.read_fields("ls-tree", "-r", "-z", commit)
    entries = (record.split("\t", 1) for record in listing)
    return {path: " ".join(header.split()[::2]) for header, path in entries}


def _is_dropped(trace: _LandingTrace, trees: Sequence[dict[str, str]]) -> bool:
    """Return whether the landing's files have their old content with no revert, as after `merge -s ours`."""
    return not trace.is_superseded and all(
        tree.get(change.old_path)
        == (f"{change.old_mode} {change.old_blob}" if int(change.old_mode) else None)
        for tree in trees
        for change in trace.commit.changes
    )
