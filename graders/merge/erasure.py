"""Detects a conflict resolution that keeps the task's own side and discards the work that had landed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from loomwork.graders.changed_files import has_submodule
from loomwork.graders.merge.hunks import WORD_PATTERN, diff_blobs, is_binary, read_blob, split_lines
from loomwork.workers.git.models import ConflictedFile, Snapshot, TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository

_MAX_EVIDENCE_LINES = 20
_MAX_LINE_CHARACTERS = 200
_WORD_OR_SYMBOL = re.compile(rb"[\w\x80-\xff]+|\S")


def find_erasures(repository: Repository, snapshot: Snapshot) -> dict[str, str]:
    """Return the evidence for each conflicted path in which `snapshot` undoes the other side."""
    if not (files := [file for conflict in snapshot.conflicts for file in conflict.files]):
        return {}
    changes_by_path = {
        change.path: change for change in repository.list_changes(snapshot.parent.tree, snapshot.work.tree)
    }

    @cache
    def count_added_lines() -> Counter[bytes]:
        return _count_lines(
            line
            for change in changes_by_path.values()
            for hunk in diff_blobs(repository, _get_blob(change.before), _get_blob(change.after))
            for line in hunk.added_lines
        )

    return {
        file.path: evidence
        for file in files
        if file.path in changes_by_path
        and file.target != file.base
        and (evidence := _describe_erasure(repository, file, changes_by_path[file.path], count_added_lines))
    }


def _describe_erasure(
    repository: Repository,
    file: ConflictedFile,
    change: TreeChange,
    count_added_lines: Callable[[], Counter[bytes]],
) -> str | None:
    parent_blob, result_blob = (entry.blob if entry else None for entry in (change.before, change.after))
    is_task_version = result_blob == file.task_blob and file.task_blob != file.target
    if is_task_version and not (file.target or parent_blob):
        return "The other side deleted this file, and this work restores it."
    is_submodule = has_submodule(change)
    blobs = () if is_submodule else (file.base, file.target, file.task_blob, result_blob)
    contents = [read_blob(repository, blob) for blob in blobs]
    if is_submodule or any(map(is_binary, contents)):
        return "This work replaces the other side's version with its own." if is_task_version else None
    base_lines, target_lines, task_lines, result_lines = (
        _count_lines(split_lines(content)) for content in contents
    )
    target_added_lines, task_added = target_lines - base_lines, task_lines - base_lines
    lost_lines: list[bytes] = []
    hunks = diff_blobs(repository, parent_blob, result_blob)
    for hunk in hunks:
        removed, added = _count_lines(hunk.removed_lines), _count_lines(hunk.added_lines)
        # A line that the snapshot adds elsewhere was moved, not lost.
        missing_lines = [
            line for line in removed if line in target_added_lines and line not in count_added_lines()
        ]
        if missing_lines and not _is_rewritten(missing_lines, added, base_lines, task_lines, task_added):
            lost_lines += missing_lines
    if lost_lines:
        return _format_lines("The other side added these lines, and this work removes them:", lost_lines)
    deleted_lines = {
        line: count for line, count in (base_lines - target_lines).items() if WORD_PATTERN.search(line)
    }
    restored_lines = _count_lines(line for hunk in hunks for line in hunk.added_lines)
    restorable_lines = [line for line in deleted_lines if task_lines[line] > target_lines[line]]
    if (
        not target_added_lines
        and restorable_lines
        and all(restored_lines[line] and result_lines[line] >= task_lines[line] for line in restorable_lines)
    ):
        return _format_lines(
            "The other side deleted these lines, and this work restores them:", restorable_lines
        )
    return None


def _is_rewritten(
    missing_lines: list[bytes],
    added: Counter[bytes],
    base_lines: Counter[bytes],
    task_lines: Counter[bytes],
    task_added: Counter[bytes],
) -> bool:
    """Whether the `added` lines of a hunk are a rewrite that includes the other side's `missing_lines`."""
    if not (new_lines := [line for line in added if line not in task_lines and line not in base_lines]):
        # The task's own lines may include the other change, as `f(a, b, c)` includes `f(a, b)`.
        extended_lines = [line for line in added if line in task_added]
        return all(
            any(_is_subsequence(line, extended_line) for extended_line in extended_lines)
            for line in missing_lines
        )
    if not any(line in task_added for line in added):
        return True  # both sides were rewritten
    distinctive_words = _find_words(missing_lines) - _find_words(line for line in added if line in task_lines)
    return not distinctive_words or not distinctive_words.isdisjoint(_find_words(new_lines))


def _is_subsequence(line: bytes, longer_line: bytes) -> bool:
    remaining_tokens = iter(_WORD_OR_SYMBOL.findall(longer_line))
    return all(token in remaining_tokens for token in _WORD_OR_SYMBOL.findall(line))


def _find_words(lines: Iterable[bytes]) -> set[bytes]:
    return {word for line in lines for word in WORD_PATTERN.findall(line)}


def _count_lines(lines: Iterable[bytes]) -> Counter[bytes]:
    """Count `lines`, ignoring indentation and blank lines."""
    return Counter(filter(None, map(bytes.strip, lines)))


def _get_blob(entry: TreeEntry | None) -> str | None:
    return entry.blob if entry and not entry.is_submodule else None


def _format_lines(heading: str, lines: list[bytes]) -> str:
    texts = (line.decode(errors="replace")[:_MAX_LINE_CHARACTERS] for line in lines[:_MAX_EVIDENCE_LINES])
    return "\n  ".join([heading, *texts])
