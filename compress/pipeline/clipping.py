"""Clips a long line to its head, its tail and the spans that its format selects."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import takewhile

from loomwork.compress.formats.base import OutputFormat
from loomwork.compress.pipeline.rows import OutputRow
from loomwork.compress.text import markers

_MIN_CUT_CHARACTERS = 80
_MAX_HEAD_CHARACTERS = 2_000
_MAX_TAIL_CHARACTERS = 600
_CLIP_MARKER_COST_CHARACTERS = 40


class LineClipper:
    """Consumes a line in chunks, and buffers little more than `2 * width` characters of it."""

    def __init__(self, line_number: int, width: int, output_format: OutputFormat) -> None:
        self._line_number = line_number
        self._width = width
        self._output_format = output_format
        self._remaining_characters = width
        self._length = 0
        self._tail = ""
        self._retained_segments: list[tuple[int, str]] = []
        self.has_dropped_highlight = False

    def add_chunk(self, chunk: str) -> None:
        if not self._length:
            self._retained_segments.append((0, chunk[: min(self._width * 2 // 3, _MAX_HEAD_CHARACTERS)]))
        for start, end in self._select_spans(chunk):
            retained_end = self._retained_segments[-1][0] + len(self._retained_segments[-1][1]) - self._length
            if start - retained_end < _MIN_CUT_CHARACTERS:
                start = max(retained_end, 0)
            if excerpt := chunk[start : min(end, start + self._remaining_characters)]:
                self._retained_segments.append((self._length + start, excerpt))
                self._remaining_characters -= len(excerpt)
                if start > retained_end:
                    self._remaining_characters -= _CLIP_MARKER_COST_CHARACTERS
        self._length += len(chunk)
        self._tail = (self._tail + chunk[-self._width :])[-min(self._width // 3, _MAX_TAIL_CHARACTERS) :]

    def _select_spans(self, chunk: str) -> Iterator[tuple[int, int]]:
        if self.has_dropped_highlight:
            return
        # Labels must leave a third of the width for highlights, such as an error at the end of the line.
        labels = takewhile(
            lambda _: self._remaining_characters > self._width // 3,
            self._output_format.find_label_spans(chunk),
        )
        for span in merge(labels, self._output_format.find_highlight_spans(chunk)):
            if self._remaining_characters <= 0:
                self.has_dropped_highlight = True
                return
            yield span

    def build_row(self, rank: int) -> OutputRow:
        parts, clip_markers, position = [], [], 0
        for start, text in (*self._retained_segments, (self._length - len(self._tail), self._tail)):
            if start > position:
                clip_markers.append(markers.build_clip_marker(start - position, self._line_number))
                parts.append(clip_markers[-1].text)
            parts.append(text[max(position - start, 0) :])
            position = max(position, start + len(text))
        return OutputRow(self._line_number, rank, "".join(parts), tuple(clip_markers))


def remove_spans(row: OutputRow, spans: Iterable[tuple[int, int]]) -> OutputRow:
    parts, clip_markers, position = [], [], 0
    for start, end in spans:
        clip_markers.append(markers.build_clip_marker(end - start, row.line_number))
        parts += [row.text[position:start], clip_markers[-1].text]
        position = end
    return OutputRow(row.line_number, row.rank, "".join(parts) + row.text[position:], tuple(clip_markers))
