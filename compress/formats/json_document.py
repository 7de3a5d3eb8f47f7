"""JSON. Long arrays are reduced to their first items and the distinguishing members of later items."""

import re
from collections.abc import Iterable

from loomwork.compress.formats.base import (
    CONTEXT,
    DETAIL,
    KEY,
    MAX_REQUESTED_CHARACTERS,
    NAME,
    OVERFLOW,
    OutputFormat,
)
from loomwork.compress.formats.error_keywords import find_error_lines
from loomwork.compress.formats.parsers.base import BoundedCounter

_IDENTIFYING_KEYS = frozenset(
    """id name key title fullName number code ruleId message msg error file filename filePath path line row
    status state""".split()  # noqa: SIM905
)
# Groups: key, value (truncated if long).
_SCALAR_MEMBER = re.compile(r'"([\w@$./-]{1,80})": ?("[^"]{0,200}"?|[\w.-]{0,30})')
_MAX_FULL_ITEMS = 3
_MAX_FULL_MEMBERS = 100
_MAX_DISTINCT_VALUES = 8


class _JsonContainer:
    def __init__(self, remaining_children: int) -> None:
        self.remaining_children = remaining_children  # the number of further children to retain in full


class JsonFormat(OutputFormat):
    name = "json"
    detail_budget = 2_000
    max_line_width = 30_000

    def __init__(self) -> None:
        self._container_stack: list[_JsonContainer] = []
        # The depth of the container whose children are no longer retained in full, or 0 if there is none.
        self._overflow_depth = 0
        self._value_counts = BoundedCounter()
        self._key_counts = BoundedCounter()
        self._remaining_characters = MAX_REQUESTED_CHARACTERS

    def rank_lines(self, lines: list[str]) -> bytearray:
        ranks = bytearray(len(lines))
        error_indexes = find_error_lines(lines)
        for index, line in enumerate(lines):
            text = line.strip()
            if text[:1] in ("]", "}") and self._container_stack:
                self._container_stack.pop()
            elif self._container_stack and not self._overflow_depth:
                self._container_stack[-1].remaining_children -= 1
                if self._container_stack[-1].remaining_children < 0 and (
                    len(self._container_stack) > 1 or not text.startswith('"')
                ):
                    self._overflow_depth = len(self._container_stack)
            if len(self._container_stack) < self._overflow_depth:
                self._overflow_depth = 0
            if not self._overflow_depth:
                rank = NAME if len(self._container_stack) <= 1 else CONTEXT
            else:
                rank = KEY if index in error_indexes else CONTEXT if self._is_distinctive(text) else DETAIL
            if DETAIL < rank < NAME:
                self._remaining_characters -= len(line) + 1
                rank = OVERFLOW if self._remaining_characters < 0 and rank != KEY else rank
            ranks[index] = rank
            if text[-1:] in ("[", "{") and len(self._container_stack) < 1_000:
                self._container_stack.append(
                    _JsonContainer(_MAX_FULL_ITEMS if text[-1] == "[" else _MAX_FULL_MEMBERS)
                )
        return ranks

    def _is_distinctive(self, text: str) -> bool:
        if not text.startswith('"'):
            return False
        key, colon, value = text[1:].partition('": ')
        if not colon or value in ("[", "{") or len(self._container_stack) == self._overflow_depth:
            return False
        return key in _IDENTIFYING_KEYS or self._is_new_value(key, value.rstrip(","))

    def _is_new_value(self, key: str, value: str) -> bool:
        return (
            self._value_counts.increment_count((key, value)) == 1
            and self._key_counts.increment_count(key) <= _MAX_DISTINCT_VALUES
        )

    def find_label_spans(self, chunk: str) -> Iterable[tuple[int, int]]:
        return (
            match.span()
            for match in _SCALAR_MEMBER.finditer(chunk)
            if match[1] in _IDENTIFYING_KEYS or self._is_new_value(*match.groups())
        )
