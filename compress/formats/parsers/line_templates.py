"""Finds lines that differ from earlier lines only in numbers, ids or, in a log, names."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator

from loomwork.compress.formats.parsers.log_lines import is_log_line
from loomwork.compress.text.lines import decode_lossless, encode_lossless

_DIGITS_AS_ZERO = bytes.maketrans(string.digits.encode(), b"0" * 10)
_DIGIT_FILTER_TABLE = bytes(byte if chr(byte) in string.digits else 32 for byte in range(256))
_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode() + bytes(range(128, 256))
_WORD_FILTER_TABLE = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
# A hash or UUID, matched after each run of digits has been replaced by `0`.
_HEXADECIMAL_ID = re.compile(rb"\b(?=[a-f]{0,12}0)[0a-f-]{5,}\b")
_COLUMN_SEPARATOR = re.compile(rb"[|,;\t]|  +")
_has_word = re.compile(rb"[A-Za-z\x80-\xff]{2}").search

_MIN_LOG_REPEATS = 4
_MIN_NON_LOG_REPEATS = 40
_MAX_CATEGORICAL_VALUES = 6
_MAX_UNMASKED_NAMES = 12


def extract_templates(lines: list[str]) -> list[bytes]:
    data = encode_lossless("\n".join(lines)).translate(_DIGITS_AS_ZERO)
    while b"00" in data:
        data = data.replace(b"0000", b"0").replace(b"00", b"0")
    templates = data.split(b"\n")
    unique_templates = list(dict.fromkeys(templates))
    masked_by_template = dict(
        zip(
            unique_templates,
            _HEXADECIMAL_ID.sub(b"0", b"\n".join(unique_templates)).split(b"\n"),
            strict=True,
        )
    )
    return [masked_by_template[template] for template in templates]


def find_repeated_lines(lines: list[str]) -> Iterator[int]:
    """Yield the indexes of repeats, excluding each template's first line and lines with unusual values."""
    indexes_by_template: dict[bytes, list[int]] = defaultdict(list)
    for index, template in enumerate(extract_templates(lines) if lines else ()):
        indexes_by_template[template].append(index)
    indexes_by_log_template = {
        template: group for template, group in indexes_by_template.items() if _is_log_template(template)
    }
    for template, group in indexes_by_template.items():
        if len(group) >= _MIN_NON_LOG_REPEATS and template not in indexes_by_log_template:
            are_identical = len({lines[index] for index in group}) == 1
            # A line with only a bracket is structural, unless it repeats consecutively.
            if not _is_data(template) or (are_identical and group[-1] - group[0] < len(group)):
                yield from _find_typical_lines(group, lines) - {*group[:3], group[-1]}
    for group in _merge_similar_templates(indexes_by_log_template):
        if len(group) >= _MIN_LOG_REPEATS:
            yield from _find_typical_lines(group, lines, timestamp_column_count=6)


def _is_log_template(template: bytes) -> bool:
    return bool(_has_word(template) and is_log_line(decode_lossless(template[:100])))


def _is_data(template: bytes) -> bool:
    """Return whether `template` is only numbers or a table row, where the numbers are the content."""
    return not _has_word(template) or len(_COLUMN_SEPARATOR.findall(template.strip())) >= 2


def _merge_similar_templates(indexes_by_template: dict[bytes, list[int]]) -> Iterator[list[int]]:
    """Merge templates that differ only in a few high-cardinality words, such as a user name."""
    templates_by_skeleton: dict[tuple[bytes, int], list[tuple[list[bytes], list[int]]]] = defaultdict(list)
    for template, group in indexes_by_template.items():
        words = template.translate(_WORD_FILTER_TABLE).split()
        templates_by_skeleton[template.translate(None, _WORD_BYTES), len(words)].append((words, group))
    for similar_templates in templates_by_skeleton.values():
        if len(similar_templates) <= _MAX_UNMASKED_NAMES:
            yield from (group for _, group in similar_templates)
            continue
        columns = [set(column) for column in zip(*(words for words, _ in similar_templates), strict=True)]
        fixed_columns = [
            column_index for column_index, values in enumerate(columns) if len(values) <= _MAX_UNMASKED_NAMES
        ]
        # If the variable words outnumber half of the fixed ones, the templates are different messages.
        if 2 * (len(columns) - len(fixed_columns)) > sum(
            columns[column_index] != {b"0"} for column_index in fixed_columns
        ):
            fixed_columns = list(range(len(columns)))
        merged_groups: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
        for words, group in similar_templates:
            merged_groups[tuple([words[column_index] for column_index in fixed_columns])] += group
        yield from map(sorted, merged_groups.values())


def _find_typical_lines(group: list[int], lines: list[str], *, timestamp_column_count: int = 0) -> set[int]:
    typical_indexes = set(group[1:])
    numbers = (
        encode_lossless(" ".join([lines[index] for index in group])).translate(_DIGIT_FILTER_TABLE).split()
    )
    column_count, remainder = divmod(len(numbers), len(group))
    for column_index in () if remainder else range(column_count):
        column = numbers[column_index::column_count]
        # A status or exit code has few distinct values. So does a timestamp field, but that is sorted.
        if 1 < len(set(column)) <= _MAX_CATEGORICAL_VALUES and (
            column_index >= timestamp_column_count or column != sorted(column)
        ):
            rare_values = [value for value, count in Counter(column).items() if count * 5 < len(group)]
            typical_indexes -= {group[column.index(value)] for value in rare_values}
        longest_value = max(column, key=len)
        # Retain an outlier: a value with at least two more digits than any in an evenly spaced sample.
        if len(longest_value) >= len(max(column[:: len(group) // 8 + 1], key=len)) + 2:
            typical_indexes.discard(group[column.index(longest_value)])
    return typical_indexes
