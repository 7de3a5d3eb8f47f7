"""Search results and file listings."""

import re
from collections.abc import Iterable, Sequence

from loomwork.compress.formats.base import (
    CONTEXT,
    DETAIL,
    KEY,
    MAX_REQUESTED_CHARACTERS,
    NAME,
    NOISE,
    OVERFLOW,
    OutputFormat,
)
from loomwork.compress.formats.parsers.base import BoundedCounter

_is_error_message = re.compile(r"(?:\w*grep|rg|find|ls|fd|tree|du): ").match
_is_context_line = re.compile(r"(?![^:\s]++:\d+:)(?:[^:\s]+?-)?\d+-|--$").match
_is_total_line = re.compile(r"\d+ director(?:y|ies)").match


class SearchFormat(OutputFormat):
    """Retains matches up to MAX_REQUESTED_CHARACTERS, then each file's first match up to the same size."""

    name = "search"
    detail_budget = 20_000
    max_line_width = 1_000

    def __init__(self, arguments: Sequence[str]) -> None:
        self._remaining_characters = self._remaining_first_match_characters = MAX_REQUESTED_CHARACTERS
        self._current_file = ""
        pattern = next(
            (argument for argument in arguments if not argument.startswith("-") and not argument.isdigit()),
            "",
        )
        self._search_terms = re.findall(r"\w{2,}", re.sub(r"\\\w", " ", pattern))
        # Context lines are identifiable only with line numbers, since a match may start with a date.
        self._has_context = all(
            any(re.match(option, argument) for argument in arguments)
            for option in (r"-\w*[ABC]|-\d|--\S*context", r"-[A-Za-z]*n|--line-number")
        )
        if not self._search_terms:
            # The match cannot be located within a long line, so retain the line.
            self.max_line_width = MAX_REQUESTED_CHARACTERS

    def rank_lines(self, lines: list[str]) -> bytearray:
        ranks = bytearray(len(lines))
        for index, line in enumerate(lines):
            file_path, line_length = line.partition(":")[0], min(len(line), self.max_line_width) + 1
            if self._has_context and _is_context_line(line):
                ranks[index] = DETAIL if self._remaining_characters > 0 else NOISE
                continue
            self._remaining_characters -= line_length
            is_first_match = file_path != self._current_file or _is_error_message(line)
            self._current_file = file_path
            if self._remaining_characters >= 0:
                ranks[index] = NAME if is_first_match else KEY
            elif is_first_match and self._remaining_first_match_characters > 0:
                self._remaining_first_match_characters -= line_length
                ranks[index] = KEY
            else:
                ranks[index] = OVERFLOW
        return ranks

    def find_highlight_spans(self, chunk: str) -> Iterable[tuple[int, int]]:
        matches = (
            re.finditer("|".join(self._search_terms), chunk, re.IGNORECASE) if self._search_terms else ()
        )
        return ((max(match.start() - 60, 0), match.end() + 100) for match in matches)


class ListingFormat(OutputFormat):
    """Retains the first entry per directory and file extension, and other entries within the budget."""

    name = "listing"
    detail_budget = 8_000

    def __init__(self) -> None:
        self._heading = ""
        self._occurrence_counts = BoundedCounter()
        self._remaining_characters = MAX_REQUESTED_CHARACTERS

    def rank_lines(self, lines: list[str]) -> bytearray:
        ranks = bytearray([DETAIL]) * len(lines)
        for index, line in enumerate(lines):
            directory, _, name = line.rpartition(" ")[2].rpartition("/")
            _, dot, extension = name.rpartition(".")
            if _is_error_message(line) or _is_total_line(line):
                ranks[index] = NAME
                continue
            if line.endswith(":"):
                self._heading, ranks[index] = line, KEY
            elif line and (
                not (dot or directory)
                or self._occurrence_counts.increment_count((self._heading, directory, dot and extension)) == 1
            ):
                ranks[index] = CONTEXT
            else:
                continue
            self._remaining_characters -= len(line) + 1
            if self._remaining_characters < 0:
                ranks[index] = OVERFLOW
        return ranks
