"""Decodes a goal file into numbered lines, and enforces the size limits."""

import codecs
import re
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from loomwork.workers.base.errors import InvalidRequestError

MAX_BYTES = 5 * 1024 * 1024
MAX_LINES = 200_000
MAX_TASKS = 10_000
MAX_CHECKBOXES = 50_000  # steps, criteria and parents also have checkboxes
MAX_DEPTH = 50
# Text pasted from a web page has no-break spaces. One between brackets is kept, so that the parser
# rejects it: it is two bytes long, and ticking overwrites one byte.
_NO_BREAK_SPACE = re.compile(r"(?<!\[)\xa0|\xa0(?!\])")
SPLIT_GOAL_HINT = "Split the goal into several goals, and move long material into files that they name."


@dataclass
class GoalSource:
    """A goal file's lines. Line numbers are 1-based."""

    path: Path
    lines: list[str] = field(default_factory=list)  # the parser blanks front matter and comments in place
    original_lines: list[tuple[int, str]] = field(default_factory=list)  # (byte offset, unmodified text)
    # Errors are collected, not raised: they prevent a new run, but must not stop a running one from ticking.
    errors: list[InvalidRequestError] = field(default_factory=list)
    has_front_matter_metric: bool = False

    def get_byte_offset(self, line: int, suffix: str) -> int:
        """Return the byte offset in the file at which `suffix`, the end of line number `line`, starts."""
        start, text = self.original_lines[line - 1]
        return start + len(text[: len(text) - len(suffix)].encode())

    def build_error(self, line: int, problem: str, next_step: str, evidence: str = "") -> InvalidRequestError:
        return InvalidRequestError(f"{self.path}:{line}: {problem}", next_step=next_step, evidence=evidence)

    def add_error(self, line: int, problem: str, next_step: str) -> None:
        self.errors.append(self.build_error(line, problem, next_step))


def read_goal_bytes(path: Path) -> bytes:
    """Read at most MAX_BYTES + 1 bytes, which is enough to detect an oversized file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidRequestError(
            f"{path}: cannot read the goal file: {error.strerror}",
            next_step="Give the path of a Markdown file that you can read.",
        ) from error


def decode_source(data: bytes, path: Path) -> GoalSource:
    if len(data) > MAX_BYTES:
        raise InvalidRequestError(
            f"{path}: the goal file is larger than {MAX_BYTES >> 20} MB", next_step=SPLIT_GOAL_HINT
        )
    body = data.removeprefix(codecs.BOM_UTF8)
    raw_lines = body.splitlines()  # unlike str.splitlines, splits only at Markdown's line endings
    if len(raw_lines) > MAX_LINES:
        raise InvalidRequestError(
            f"{path}: the goal file has more than {MAX_LINES:,} lines", next_step=SPLIT_GOAL_HINT
        )
    source = GoalSource(path)
    line_offsets = accumulate(map(len, body.splitlines(keepends=True)), initial=len(data) - len(body))
    for line_number, (start, raw_line) in enumerate(zip(line_offsets, raw_lines, strict=False), 1):
        try:
            if b"\0" in raw_line:
                raise UnicodeError
            text = raw_line.decode()
        except UnicodeError:
            raise source.build_error(
                line_number, "this line is not valid UTF-8 text", "Save the goal file as UTF-8."
            ) from None
        source.original_lines.append((start, text))
        source.lines.append(_NO_BREAK_SPACE.sub(" ", text) if "\xa0" in text else text)
    return source
