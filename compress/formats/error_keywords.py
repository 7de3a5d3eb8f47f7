"""Finds error keywords in the output of any tool."""

import re
from collections.abc import Iterator
from functools import cache

# One `str.find` per stem is many times faster than a single regular expression.
_ERROR_STEMS = """err fail fatal panic exception traceback abort crash denied refused reject cannot can't
    couldn't unable invalid illegal unexpected missing corrupt conflict mismatch violat assert warn crit
    severe emerg alert fault killed timeout timed deadlock overflow unhandled uncaught undefined unreachable
    unavailable unauthori forbidden broken vulnerab exceed exhaust ✗ ✘ ✖ ✕ ❌ ●""".split()  # noqa: SIM905
_ERROR_PHRASES = ("not found", "no such", "could not", "out of memory", "no space", "not ok", "core dump")
_WORD_START_STEMS = frozenset({"crit", "fault", "severe", "alert", "unable", "assert"})
_FALSE_POSITIVE_PATTERN = r"""(?x)
    err(?!ors?\b|ored|no|\b) | (?<=std)err | crit(?!ical|\b) | timed(?![ _-]?out) | emerg(?!ency|\b)
  | (?:(?<=\b0\ )|(?<=\bno\ ))(?:err|fail|warn|vuln|conflict)
  | \w+"?\ ?[=:]\ ?(?:0|null|nil|none|false|""|\[\])(?=[\s,;})]|$)
  | timeout\w*"?[=:]\ ?\d
"""
_CONTEXT_CHARACTERS = 200


def find_error_offsets(lowercase_text: str, *, is_first_per_line_only: bool) -> list[int]:
    offsets = []
    for stem in (*_ERROR_STEMS, *_ERROR_PHRASES):
        offset = lowercase_text.find(stem)
        while offset >= 0:
            is_inside_word = stem in _WORD_START_STEMS and lowercase_text[offset - 1 : offset].isalpha()
            next_offset = offset + 1
            if not is_inside_word and not _compile_false_positive_pattern().match(
                lowercase_text, offset, offset + 60
            ):
                offsets.append(offset)
                next_offset = (
                    (lowercase_text.find("\n", offset) + 1 or len(lowercase_text))
                    if is_first_per_line_only
                    else offset + _CONTEXT_CHARACTERS
                )
            offset = lowercase_text.find(stem, next_offset)
    return sorted(offsets)


def find_error_lines(lines: list[str]) -> set[int]:
    """Return the indexes of the lines that contain an error keyword."""
    lowercase_text = "\n".join(lines).lower()
    return map_offsets_to_lines(
        lowercase_text, find_error_offsets(lowercase_text, is_first_per_line_only=True)
    )


def map_offsets_to_lines(text: str, offsets: list[int]) -> set[int]:
    """Return the indexes of the lines that contain `offsets`, which must be sorted."""
    indexes, index, position = set(), 0, 0
    for offset in offsets:
        index += text.count("\n", position, offset)
        indexes.add(index)
        position = offset
    return indexes


def find_error_spans(chunk: str) -> Iterator[tuple[int, int]]:
    # Lowercasing "İ" produces two code points, which would shift all later offsets.
    for offset in find_error_offsets(chunk.replace("İ", "I").lower(), is_first_per_line_only=False):
        yield max(offset - _CONTEXT_CHARACTERS // 2, 0), offset + 2 * _CONTEXT_CHARACTERS


@cache
def _compile_false_positive_pattern() -> re.Pattern[str]:
    return re.compile(_FALSE_POSITIVE_PATTERN)
