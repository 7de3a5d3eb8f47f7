"""Documents. Headings and section introductions are retained, and other text within a budget."""

import re

from loomwork.compress.formats.base import CONTEXT, DETAIL, KEY, OutputFormat
from loomwork.compress.formats.error_keywords import find_error_lines

_is_heading = re.compile(r"#{1,6} |<h[1-6]").match
_is_underline = re.compile(r"([=~^*-])\1{2,}\s*$").match
_INTRO_LINE_COUNT = 3


class ProseFormat(OutputFormat):
    name = "prose"
    detail_budget = 6_000

    def __init__(self, *, is_file: bool) -> None:
        self._is_file = is_file
        self._is_in_code_block = False
        self._remaining_intro_lines = _INTRO_LINE_COUNT

    def rank_lines(self, lines: list[str]) -> bytearray:
        ranks = bytearray([DETAIL]) * len(lines)
        error_indexes = find_error_lines(lines)
        for index, line in enumerate(lines):
            if line.lstrip().startswith("```"):
                self._is_in_code_block = not self._is_in_code_block
            elif _is_heading(line) and (not self._is_in_code_block or line.startswith("##")):
                ranks[index], self._remaining_intro_lines = KEY, _INTRO_LINE_COUNT
            elif self._is_in_code_block:
                # Code blocks in a file are examples, but in a tool's report they contain the errors found.
                ranks[index] = KEY if index in error_indexes and not self._is_file else DETAIL
            elif index and _is_underline(line) and lines[index - 1].strip():
                ranks[index - 1], ranks[index], self._remaining_intro_lines = KEY, KEY, _INTRO_LINE_COUNT
            elif not line.strip():
                # A blank line ends the introduction, unless no line of the introduction has been read yet.
                if self._remaining_intro_lines < _INTRO_LINE_COUNT:
                    self._remaining_intro_lines = 0
            elif self._remaining_intro_lines or index in error_indexes:
                ranks[index], self._remaining_intro_lines = CONTEXT, max(self._remaining_intro_lines - 1, 0)
        return ranks
