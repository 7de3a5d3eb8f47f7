"""Lists and formats the differences between two trees, for a person to review."""

import re
from dataclasses import dataclass
from enum import StrEnum

from loomwork.workers.git.repository import Repository

# All control characters except tab and newline, and the bidirectional overrides that can disguise code.
_INVISIBLE_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIFF_ARGUMENTS = ("diff-tree", "-r", "-M", "--ignore-submodules=none")


class FileChangeKind(StrEnum):
    ADDED = "added"
    DELETED = "deleted"
    MODIFIED = "modified"
    RENAMED = "renamed"


_KINDS_BY_STATUS = {"A": FileChangeKind.ADDED, "D": FileChangeKind.DELETED, "R": FileChangeKind.RENAMED}


@dataclass(frozen=True)
class ChangedFile:
    path: str
    change: FileChangeKind
    old_path: str | None  # only for a renamed file
    blob: str  # the id of the new content; all zeros for a deleted file
    added_lines: int | None  # both counts are None for a binary file
    removed_lines: int | None


def list_changed_files(repository: Repository, before: str, after: str, *paths: str) -> list[ChangedFile]:
    # Git prints a raw record for each file, and then a numstat record for each file, in the same order.
    fields = iter(
        repository.git.read_fields(*_DIFF_ARGUMENTS, "-z", "--raw", "--numstat", before, after, "--", *paths)
    )
    raw_records, line_counts = [], []
    for header in fields:
        if header.startswith(":"):
            *_, blob, status = header.split()
            kind = _KINDS_BY_STATUS.get(status[0], FileChangeKind.MODIFIED)
            old_path = next(fields) if kind is FileChangeKind.RENAMED else None
            raw_records.append((next(fields), kind, old_path, blob))
        else:
            added, removed, path = header.split("\t", 2)
            line_counts.append((None, None) if added == "-" else (int(added), int(removed)))
            if not path:  # a rename, whose two paths follow
                next(fields), next(fields)
    return [ChangedFile(*record, *counts) for record, counts in zip(raw_records, line_counts, strict=True)]


def format_patch(
    repository: Repository, before: str, after: str, *paths: str, context_line_count: int = 3
) -> str:
    result = repository.git.run(
        *_DIFF_ARGUMENTS, "-p", f"-U{context_line_count}", before, after, "--", *paths
    )
    return result.stdout.decode(errors="replace")


def escape_invisible_characters(text: str) -> str:
    """Spell out each character that would be stripped for display, so that a diff hides no change."""
    return _INVISIBLE_CHARACTERS.sub(
        lambda match: "\N{SYMBOL FOR CARRIAGE RETURN}" if match[0] == "\r" else f"<U+{ord(match[0]):04X}>",
        text,
    )
