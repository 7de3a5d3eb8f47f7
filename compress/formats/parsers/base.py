"""Base classes and helpers for output parsers."""

import itertools
import re
from collections.abc import Iterator, Sequence

from loomwork.compress.formats.base import UNKNOWN

_UNKNOWN_RANK_TABLE = bytes(rank == UNKNOWN for rank in range(256))
_MAX_COUNTER_ENTRIES = 50_000


class OutputParser:
    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        """Update `ranks` for one block of `lines`. Return whether the block matches this parser's format."""
        raise NotImplementedError

    def find_omittable_spans(self, line: str) -> Sequence[tuple[int, int]]:
        return ()


class PatternOutputParser(OutputParser):
    """Ranks a line by the first rule that matches its start. Patterns are verbose, without capture groups."""

    def __init__(self, *rules: tuple[int, str]) -> None:
        self._ranks = [UNKNOWN, *(rank for rank, _ in rules)]
        self._match = re.compile("|".join(f"({pattern}\n)" for _, pattern in rules), re.VERBOSE).match

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        has_match = False
        for index in find_unranked_indexes(ranks):
            if match := self._match(lines[index]):
                ranks[index] = self._ranks[match.lastindex or 0]
                has_match = True
        return has_match


class BoundedCounter:
    """Counts occurrences in bounded memory. After it resets, a repeated line is retained once more."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}

    def increment_count(self, item: object) -> int:
        if len(self._counts) > _MAX_COUNTER_ENTRIES:
            self._counts.clear()
        key = hash(item)
        count = self._counts[key] = self._counts.get(key, 0) + 1
        return count


def find_unranked_indexes(ranks: bytearray) -> Iterator[int]:
    return itertools.compress(range(len(ranks)), ranks.translate(_UNKNOWN_RANK_TABLE))


def measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())
