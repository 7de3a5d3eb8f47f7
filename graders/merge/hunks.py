"""Line differences between two blobs."""

import re
from dataclasses import dataclass

from loomwork.workers.git.repository import Repository

WORD_PATTERN = re.compile(rb"[\w\x80-\xff]+")
# Groups: old start line, old line count, new start line, new line count.
_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_LINE_WITH_TERMINATOR = re.compile(rb"[^\n]*\n|[^\n]+")
_BINARY_PROBE_BYTES = 8000  # as in git


@dataclass(frozen=True)
class Hunk:
    removed_lines: list[bytes]
    added_lines: list[bytes]
    added_index: int  # of the first added line in the new blob


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:_BINARY_PROBE_BYTES]


def split_lines(content: bytes) -> list[bytes]:
    """Split `content` at line feeds only, as git does, keeping the line endings."""
    return _LINE_WITH_TERMINATOR.findall(content)


def read_blob(repository: Repository, blob: str | None) -> bytes:
    return repository.read_blobs([blob])[blob] if blob else b""


def diff_blobs(repository: Repository, old_blob: str | None, new_blob: str | None) -> list[Hunk]:
    """Return the hunks between two blobs; None is a missing file. difflib is quadratic on lock files."""
    if old_blob == new_blob:
        return []
    old_lines, new_lines = (split_lines(read_blob(repository, blob)) for blob in (old_blob, new_blob))
    if not (old_blob and new_blob):
        return [Hunk(old_lines, new_lines, 0)]
    options = ["--no-ext-diff", "--no-textconv", "--no-color", "--text", "--diff-algorithm=histogram"]
    patch = repository.git.with_environment(GIT_DIFF_OPTS="").run(
        "diff", *options, "--unified=0", "--inter-hunk-context=0", old_blob, new_blob
    )
    hunks = []
    for header_match in _HUNK_HEADER.finditer(patch.stdout):
        old_number, old_count, new_number, new_count = map(int, header_match.groups(b"1"))
        old_index, new_index = old_number - bool(old_count), new_number - bool(new_count)
        removed = old_lines[old_index : old_index + old_count]
        hunks.append(Hunk(removed, new_lines[new_index : new_index + new_count], new_index))
    return hunks
