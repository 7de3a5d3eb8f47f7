"""Detects and reverts tracked content that verify rewrites on every run, such as a timestamp."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from loomwork.graders.merge.hunks import Hunk, diff_blobs, is_binary, read_blob, split_lines
from loomwork.workers.git.models import TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository

_VOLATILE_TOKEN = re.compile(
    rb"\w*\d\w*|\b(?:[a-f]{4,}|Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b"
)


@dataclass(frozen=True)
class VolatileFile:
    path: str
    original_lines: frozenset[bytes] = frozenset()  # the committed lines that verify replaces
    replacement_templates: frozenset[bytes] = frozenset()
    insertion_templates: frozenset[bytes] = frozenset()  # for lines that verify adds, as in a log
    is_binary: bool = False  # the whole content is volatile


def detect_volatile_files(
    repository: Repository, base_tree: str, first_tree: str, second_tree: str
) -> tuple[VolatileFile, ...]:
    """Return the files that two consecutive runs of verify both changed, which a formatter does not do.

    The first run turned `base_tree` into `first_tree`, and the second turned that into `second_tree`.
    """
    first_changes_by_path = {change.path: change for change in repository.list_changes(base_tree, first_tree)}
    files = []
    for change in repository.list_changes(first_tree, second_tree):
        if change.path not in first_changes_by_path:
            continue
        if any(
            _is_binary_change(repository, rewrite) for rewrite in (first_changes_by_path[change.path], change)
        ):
            files.append(VolatileFile(change.path, is_binary=True))
        elif hunks := _diff_text(repository, change):
            replacements = _make_templates(
                line for hunk in hunks if hunk.removed_lines for line in hunk.added_lines
            )
            insertions = _make_templates(
                line for hunk in hunks if not hunk.removed_lines for line in hunk.added_lines
            )
            first_hunks = _diff_text(repository, first_changes_by_path[change.path])
            original_lines = frozenset(line for hunk in first_hunks for line in hunk.removed_lines)
            if not original_lines:  # the committed file does not have the line yet
                insertions |= replacements
            files.append(VolatileFile(change.path, original_lines, replacements, insertions))
    return tuple(files)


def revert_volatile_lines(
    repository: Repository, files: Sequence[VolatileFile], parent_tree: str, tree: str
) -> str:
    """Return `tree` with the volatile lines as in `parent_tree`. All other edits to `files` are kept."""
    if not files:
        return tree
    files_by_path = {file.path: file for file in files if not file.is_binary}
    entries_by_path = {}
    for change in repository.list_changes(parent_tree, tree):
        file = files_by_path.get(change.path)
        if file and change.after and (hunks := _diff_text(repository, change)):
            lines = split_lines(read_blob(repository, change.after.blob))
            for hunk in reversed(hunks):
                lines[hunk.added_index : hunk.added_index + len(hunk.added_lines)] = _revert_hunk(file, hunk)
            entries_by_path[change.path] = TreeEntry(
                change.after.mode, repository.write_blob(b"".join(lines))
            )
    return repository.update_tree(tree, entries_by_path) if entries_by_path else tree


def revert_binary_files(repository: Repository, paths: Collection[str], source_tree: str, tree: str) -> str:
    """Return `tree` with the content of `paths` as in `source_tree`. Additions and deletions are kept."""
    if not paths:
        return tree
    entries_by_path = {
        change.path: change.before
        for change in repository.list_changes(source_tree, tree)
        if change.path in paths and change.before and change.after
    }
    return repository.update_tree(tree, entries_by_path) if entries_by_path else tree


def _revert_hunk(file: VolatileFile, hunk: Hunk) -> list[bytes]:
    originals = [line for line in reversed(hunk.removed_lines) if line in file.original_lines]
    lines = []
    for line in hunk.added_lines:
        template = _make_template(line)
        if template in file.replacement_templates and originals:
            lines.append(originals.pop())
        elif template not in file.insertion_templates:
            lines.append(line)
    return lines


def _diff_text(repository: Repository, change: TreeChange) -> list[Hunk]:
    blobs = _get_blob_pair(change)
    return diff_blobs(repository, *blobs) if blobs and not _is_binary_change(repository, change) else []


def _is_binary_change(repository: Repository, change: TreeChange) -> bool:
    blobs = _get_blob_pair(change)
    return blobs is not None and any(map(is_binary, repository.read_blobs(set(blobs)).values()))


def _get_blob_pair(change: TreeChange) -> tuple[str, str] | None:
    """Return the blobs before and after `change`, or None unless it modifies a file."""
    before, after = change.before, change.after
    if not (before and after) or before.is_submodule or after.is_submodule:
        return None
    return before.blob, after.blob


def _make_templates(lines: Iterable[bytes]) -> frozenset[bytes]:
    return frozenset(map(_make_template, lines))


def _make_template(line: bytes) -> bytes:
    return b" ".join(_VOLATILE_TOKEN.sub(b"0", line).split())
