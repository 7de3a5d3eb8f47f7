"""Logs and unrecognized output. A line is omitted only if a similar line is retained."""

import re

from loomwork.compress.formats.base import CONTEXT, KEY, NAME, NOISE, REPEAT
from loomwork.compress.formats.error_keywords import find_error_lines, map_offsets_to_lines
from loomwork.compress.formats.parsers.base import BoundedCounter, OutputParser, find_unranked_indexes
from loomwork.compress.formats.parsers.line_templates import extract_templates, find_repeated_lines
from loomwork.compress.formats.parsers.log_lines import is_log, is_log_line, strip_volatile_fields
from loomwork.compress.formats.result_lines import find_result_line

_ERROR_STATUS_PATTERNS = (
    re.compile(r'" [45]\d\d\b'),
    re.compile(r'status(?:_?[cC]ode)?"?[=:] ?"?[45]\d\d\b'),
    re.compile(r" /\S* [45]\d\d\b"),
    re.compile(r'"level":[456]0\b'),
)
_is_severe = re.compile(r"(?i)error|fatal|panic|exception|crit|fail|\b5\d\d\b|\"level\":[56]0").search
_MAX_SIMILAR_ERRORS = 100
_MAX_SIMILAR_WARNINGS = 3
_FAILURE_CONTEXT_LINES = 8


class LogOutputParser(OutputParser):
    def __init__(self) -> None:
        self._error_counts = BoundedCounter()
        self._template_counts = BoundedCounter()

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        is_log_output = is_log(lines)
        unranked_indexes = list(find_unranked_indexes(ranks))
        unranked_lines = [lines[index] for index in unranked_indexes]
        error_indexes = [
            unranked_indexes[position]
            for position in sorted(
                find_error_lines(unranked_lines)
                | (_find_error_status_lines(unranked_lines) if is_log_output else set())
            )
        ]
        self._rank_error_lines(error_indexes, lines, ranks, is_log_output)
        nonblank_indexes = [index for index in find_unranked_indexes(ranks) if lines[index].strip()]
        context_indexes = set() if is_log_output else _find_error_context_lines(ranks, error_indexes)
        for position in find_repeated_lines([lines[index] for index in nonblank_indexes]):
            if nonblank_indexes[position] not in context_indexes:
                ranks[nonblank_indexes[position]] = NOISE
        for index in find_unranked_indexes(ranks):
            ranks[index] = CONTEXT if lines[index].strip() else NOISE
        return is_log_output

    def _rank_error_lines(
        self, error_indexes: list[int], lines: list[str], ranks: bytearray, is_log_output: bool
    ) -> None:
        is_test_run = NAME in ranks
        templates = extract_templates([lines[index] for index in error_indexes]) if error_indexes else []
        saturated_templates: set[bytes] = set()
        for index, template in zip(error_indexes, templates, strict=True):
            line = lines[index]
            if is_log_output and find_result_line(line):  # similar ones name different tests or locations
                is_distinct_error = self._error_counts.increment_count(line) == 1
            elif template in saturated_templates:
                is_distinct_error = False
            elif is_log_line(line) or is_log_output:
                is_distinct_error = self._error_counts.increment_count(strip_volatile_fields(line)) == 1
                max_similar_count = (
                    _MAX_SIMILAR_ERRORS if is_distinct_error and _is_severe(line) else _MAX_SIMILAR_WARNINGS
                )
                if is_distinct_error and self._template_counts.increment_count(template) > max_similar_count:
                    is_distinct_error = False
                    if max_similar_count == _MAX_SIMILAR_ERRORS:
                        saturated_templates.add(template)
            else:
                # The same message under a different heading is a different error.
                is_distinct_error = self._error_counts.increment_count((line, lines[index - 1])) == 1 or (
                    is_test_run and line != lines[index - 1]
                )
            ranks[index] = KEY if is_distinct_error else REPEAT


def _find_error_status_lines(lines: list[str]) -> set[int]:
    text = "\n".join(lines)
    return map_offsets_to_lines(
        text, sorted(match.start() for pattern in _ERROR_STATUS_PATTERNS for match in pattern.finditer(text))
    )


def _find_error_context_lines(ranks: bytearray, error_indexes: list[int]) -> set[int]:
    """Return the indexes next to each error and after each failing test's name, which explain the failure."""
    adjacent_indexes = {
        index + offset for index in error_indexes if ranks[index] == KEY for offset in (-1, 1)
    }
    name_indexes = (match.start() for match in re.finditer(bytes([NAME]), ranks))
    return adjacent_indexes.union(*(range(index, index + _FAILURE_CONTEXT_LINES) for index in name_indexes))
