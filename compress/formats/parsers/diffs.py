"""Diffs and git history."""

import re

from loomwork.compress.formats.base import (
    CONTEXT,
    DETAIL,
    KEY,
    MAX_REQUESTED_CHARACTERS,
    NAME,
    NOISE,
    OVERFLOW,
)
from loomwork.compress.formats.parsers.base import OutputParser

# Groups: the leading `@` characters, old line count, new line count.
_match_hunk_header = re.compile(r"(@@+) -\d+(?:,(\d{1,9}))? (?:-[\d,]+ )*\+\d+(?:,(\d{1,9}))? @@").match
_is_commit = re.compile(r"commit [0-9a-f]{7,}").match
_MAX_FULL_COMMITS = 5


class DiffOutputParser(OutputParser):
    """Retains changed lines, with one line of context on each side."""

    def __init__(self) -> None:
        self._remaining_characters = MAX_REQUESTED_CHARACTERS
        self._sign_column_count = self._remaining_old_line_count = self._remaining_new_line_count = 0

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        index, has_match = self._rank_hunk(0, lines, ranks), False
        while index < len(lines):
            line, index = lines[index], index + 1
            if hunk := _match_hunk_header(line):
                ranks[index - 1], has_match = KEY if self._remaining_characters > 0 else NOISE, True
                self._sign_column_count = len(hunk[1]) - 1
                self._remaining_old_line_count, self._remaining_new_line_count = (
                    int(hunk[2] or 1),
                    int(hunk[3] or 1),
                )
                index = self._rank_hunk(index, lines, ranks)
            elif line.startswith("diff -"):
                ranks[index - 1] = NAME
            elif line.startswith(("--- ", "+++ ")) and not line.startswith(("--- PASS:", "--- FAIL:")):
                ranks[index - 1] = KEY
            elif line.startswith("index ") and ".." in line:
                ranks[index - 1] = NOISE
        return has_match

    def _rank_hunk(self, start: int, lines: list[str], ranks: bytearray) -> int:
        """Return the index after the hunk, using its header's line counts since other output may follow."""
        index, has_change = start, False
        while index < len(lines) and max(self._remaining_old_line_count, self._remaining_new_line_count) > 0:
            line = lines[index]
            if line[:1] not in "+- \\":
                self._remaining_old_line_count = self._remaining_new_line_count = 0
                break
            signs = line[: self._sign_column_count]
            if signs.strip() or "[-" in line or "{+" in line:
                self._rank_changed_line(index, lines, ranks)
                has_change = True
            else:
                ranks[index] = CONTEXT if index and ranks[index - 1] == KEY else NOISE
            if line[:1] != "\\":
                self._remaining_old_line_count -= line[:1] != "+"
                self._remaining_new_line_count -= "-" not in signs
            index += 1
        if not has_change:  # Changes were marked only by color, as with --color-words.
            ranks[start:index] = bytes([CONTEXT]) * (index - start)
        return index

    def _rank_changed_line(self, index: int, lines: list[str], ranks: bytearray) -> None:
        self._remaining_characters -= len(lines[index]) + 1
        ranks[index] = KEY if self._remaining_characters >= 0 else OVERFLOW
        if self._remaining_characters >= 0 and index and ranks[index - 1] == NOISE:
            ranks[index - 1] = CONTEXT


class GitLogOutputParser(OutputParser):
    """Retains the newest commits in full, and the id, subject and any change of author for older ones."""

    def __init__(self) -> None:
        self._commit_count = 0
        self._author = ""
        self._commit_section = ""

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        for index, line in enumerate(lines):
            detail_rank = CONTEXT if self._commit_count <= _MAX_FULL_COMMITS else DETAIL
            if _is_commit(line):
                self._commit_count += 1
                ranks[index], self._commit_section = NAME, "header"
            elif self._commit_section and line.startswith("    "):
                ranks[index], self._commit_section = (
                    NAME if self._commit_section == "header" else detail_rank,
                    "body",
                )
            elif self._commit_section == "header" and line.startswith("Author:"):
                ranks[index], self._author = detail_rank if line == self._author else CONTEXT, line
            elif self._commit_section == "header" and line.startswith(
                ("Date:", "AuthorDate:", "Commit", "Merge:")
            ):
                ranks[index] = detail_rank
            elif line:
                self._commit_section = ""
        return self._commit_count > 0
