"""Finds content that must never land, even if verify passes: conflict markers, credentials, huge files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loomwork.graders.changed_files import MAX_FILE_BYTES, read_changed_files
from loomwork.graders.merge.conflicts import list_conflicted_paths
from loomwork.graders.protection.identity.sources import parse_file
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import MergeConflict, TreeChange
from loomwork.workers.git.repository import Repository

_OUTER_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) \S.*", re.MULTILINE)
_INNER_MARKER = re.compile(rb"^={7}\r?$", re.MULTILINE)
_MARKUP_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".adoc", ".html")
_CODE_BLOCK = re.compile(rb"(?ms)^ {0,3}(`{3,}|~{3,})[^\n]*\n.*?^ {0,3}\1[`~]*[ \t\r]*$|<pre\b.*?</pre>")
_ASCIIDOC_CODE_BLOCK = re.compile(rb"(?ms)^(-{4}|\.{4})\r?$.*?^\1\r?$")


@dataclass(frozen=True)
class ContentViolation:
    path: str
    reason: str
    is_conflict: bool = False


def find_content_violations(
    repository: Repository,
    secrets: SecretRedactor,
    changes: Sequence[TreeChange],
    *,
    conflicts: Sequence[MergeConflict],
    allow_patterns: Sequence[str],
) -> Iterator[ContentViolation]:
    """The paths of `conflicts` are screened even if they match `allow_patterns`."""
    conflicted_paths = list_conflicted_paths(conflicts)
    file_changes = [
        change
        for change in changes
        if change.after
        and not change.after.is_submodule
        and (change.path in conflicted_paths or not is_path_allowed(change.path, allow_patterns))
    ]
    for file in read_changed_files(repository, file_changes):
        change, before, after = file.change, file.before or b"", file.after or b""
        if change.after in file.unread_entries:
            yield ContentViolation(change.path, f"{change.path} is larger than {MAX_FILE_BYTES // 10**6} MB")
        elif (
            _has_remaining_markers(repository, change.path, before, after, conflicts)
            if change.path in conflicted_paths
            else _has_unquoted_markers(change.path, before, after)
        ):
            yield ContentViolation(change.path, f"{change.path} contains conflict markers", is_conflict=True)
        elif kind := secrets.find_added_credential(before, after):
            yield ContentViolation(change.path, f"{change.path} contains {kind}")


def find_added_credentials(
    repository: Repository, secrets: SecretRedactor, before: str, after: str
) -> dict[str, str]:
    """Map each path that gains a credential from tree `before` to tree `after` to the credential's kind."""
    file_changes = [
        change
        for change in repository.list_changes(before, after)
        if change.after and not change.after.is_submodule
    ]
    kinds_by_path = (
        (file.path, secrets.find_added_credential(file.before or b"", file.after or b""))
        for file in read_changed_files(repository, file_changes)
    )
    return {path: kind for path, kind in kinds_by_path if kind}


def _has_remaining_markers(
    repository: Repository, path: str, before: bytes, after: bytes, conflicts: Sequence[MergeConflict]
) -> bool:
    """Whether `after` has a marker that neither side of the conflict in `path` had, quoted or not."""
    patterns = [_OUTER_MARKER] if path.endswith(_MARKUP_SUFFIXES) else [_OUTER_MARKER, _INNER_MARKER]

    def count_markers(content: bytes) -> Counter[bytes]:
        return Counter(marker for pattern in patterns for marker in pattern.findall(content))

    if not (added_markers := count_markers(after) - count_markers(before)):
        return False
    # A later conflict's own side may contain the markers of the first.
    own_blobs = [file.task_blob for conflict in conflicts for file in conflict.files if file.path == path]
    if not (own_blobs and own_blobs[0]):
        return True
    own_content = repository.read_blobs([own_blobs[0]])[own_blobs[0]]
    return bool(added_markers - count_markers(own_content))


def _has_unquoted_markers(path: str, before: bytes, after: bytes) -> bool:
    if b"<<<<<<< " not in after and b">>>>>>> " not in after:
        return False
    old_markers, new_markers = (Counter(_list_unquoted_markers(path, content)) for content in (before, after))
    return bool(new_markers - old_markers)


def _list_unquoted_markers(path: str, content: bytes) -> list[bytes]:
    """Return the markers outside a document's code blocks, and outside a program's strings and comments."""
    if path.endswith(_MARKUP_SUFFIXES):
        content = (_ASCIIDOC_CODE_BLOCK if path.endswith(".adoc") else _CODE_BLOCK).sub(b"", content)
    elif (source := parse_file(path, content)) and not source.root.has_error:
        return []  # anywhere else, a marker is a syntax error
    return _OUTER_MARKER.findall(content)
