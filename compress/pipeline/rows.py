"""Retained lines, and functions that trim them to a size."""

from collections.abc import Sequence

from loomwork.compress.formats.base import DETAIL, SUMMARY
from loomwork.compress.text import markers
from loomwork.compress.text.lines import count_utf16_units
from loomwork.compress.text.named_tuple import NamedTuple


class OutputRow(NamedTuple):
    """A line without color codes. If clipped, `text` contains the markers listed in `clip_markers`."""

    line_number: int
    rank: int
    text: str
    clip_markers: tuple[markers.OmissionMarker, ...] = ()


def trim_to_budget(rows: list[OutputRow], budget: int) -> tuple[list[OutputRow], int]:
    """Drop the DETAIL rows that exceed `budget`. Return the remaining rows and the remaining budget."""
    detail_indexes = [index for index, row in enumerate(rows) if row.rank == DETAIL]
    dropped_indexes = set(detail_indexes)
    for index in _sort_by_importance(rows, detail_indexes):
        line_number, _, text, _ = rows[index]
        is_after_gap = not index or rows[index - 1].line_number < line_number - 1
        budget -= len(text) + 1 + is_after_gap * markers.GAP_MARKER_COST_CHARACTERS
        if budget < 0:
            break
        dropped_indexes.remove(index)
    return [row for index, row in enumerate(rows) if index not in dropped_indexes], max(budget, 0)


def trim_to_size(rows: list[OutputRow], max_characters: int, line_count: int) -> list[OutputRow]:
    """Return the most important rows that fit in `max_characters`, including their gap markers."""
    marker_length = len(markers.build_gap_marker(line_count, 2 * line_count).text) + 1
    remaining_characters = max_characters - marker_length
    retained_line_numbers = {0, line_count + 1}
    for index in _sort_by_importance(rows, range(len(rows))):
        line_number, rank, text, _ = rows[index]
        added_gap_count = (
            1 - (line_number - 1 in retained_line_numbers) - (line_number + 1 in retained_line_numbers)
        )
        cost = count_utf16_units(text) + 1 + added_gap_count * marker_length
        if cost <= remaining_characters:
            remaining_characters -= cost
            retained_line_numbers.add(line_number)
        elif rank < SUMMARY and remaining_characters < max_characters // 20:
            break  # Only isolated short lines would still fit.
    return [row for row in rows if row.line_number in retained_line_numbers]


def _sort_by_importance(rows: list[OutputRow], indexes: Sequence[int]) -> list[int]:
    """Sort by descending rank. Within a rank, favor early rows 4:1 over late ones; summaries, last first."""
    indexes_by_rank: dict[int, list[int]] = {}
    for index in indexes:
        indexes_by_rank.setdefault(rows[index].rank, []).append(index)
    ordered_indexes: list[int] = []
    for rank, group in sorted(indexes_by_rank.items(), reverse=True):
        last_position = len(group) - 1
        if rank == SUMMARY:
            ordered_indexes += reversed(group)
        else:
            ordered_indexes += [
                group[position]
                for position in sorted(
                    range(last_position + 1),
                    key=lambda position: min(position, 4 * (last_position - position)),
                )
            ]
    return ordered_indexes
