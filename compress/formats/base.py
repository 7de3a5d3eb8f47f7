"""The `OutputFormat` base class and the line ranks, from least to most important."""

import sys
from collections.abc import Iterable, Sequence

from loomwork.compress.formats.error_keywords import find_error_spans

NOISE = 0  # Omitted.
REPEAT = 1  # A repeated error or warning. Omitted, and counted in the footer.
OVERFLOW = 2  # Requested, but beyond MAX_REQUESTED_CHARACTERS. Omitted, and counted in the footer.
DETAIL = 3  # Retained within the format's `detail_budget`.
CONTEXT = 4  # This rank and higher ones are omitted only to meet a `limit`.
KEY = 5  # Actionable, such as an error message or its location.
NAME = 6  # Identifies an item, such as a failing test.
SUMMARY = 7
UNKNOWN = 255  # Not ranked by any parser yet.

MAX_REQUESTED_CHARACTERS = 100_000
"""The maximum retained size of search matches, and of the changed lines of a diff."""


class OutputFormat:
    name: str
    detail_budget: int | None = None
    """The maximum number of characters retained from DETAIL lines, or None for no maximum."""
    max_line_width = 4_000
    """A line much longer than this is clipped."""
    max_progress_line_width = 200
    """Like `max_line_width`, for a line that carriage returns redraw, such as a progress bar."""
    ranks_result_lines = False
    """If False, `RowSelector` promotes test results and located errors to KEY."""

    def rank_lines(self, lines: list[str]) -> bytearray:
        """Return one rank per line. Called once per input block, in order."""
        raise NotImplementedError

    def find_highlight_spans(self, chunk: str) -> Iterable[tuple[int, int]]:
        """Return the ordered spans to retain from `chunk`. Called for each chunk of a long line."""
        return find_error_spans(chunk)

    def find_label_spans(self, chunk: str) -> Iterable[tuple[int, int]]:
        """Like `find_highlight_spans`, for lower-priority spans."""
        return ()

    def find_omittable_spans(self, line: str) -> Sequence[tuple[int, int]]:
        """Return the ordered spans to omit from a retained line that is long but not clipped."""
        return ()


class VerbatimFormat(OutputFormat):
    """Output that is reduced only to meet a `limit`. `inner_format` then determines the priority of lines."""

    max_line_width = max_progress_line_width = sys.maxsize
    ranks_result_lines = True

    def __init__(self, name: str, inner_format: OutputFormat | None = None) -> None:
        self.name = name
        self._inner_format = inner_format

    def rank_lines(self, lines: list[str]) -> bytearray:
        if self._inner_format is None:
            return bytearray([KEY]) * len(lines)
        return bytearray(max(rank, DETAIL) for rank in self._inner_format.rank_lines(lines))
