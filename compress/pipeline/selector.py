"""Ranks the input's lines block by block with an `OutputFormat`, and selects the rows to retain."""

import itertools
from collections.abc import Iterable, Iterator

from loomwork.compress.formats.base import (
    CONTEXT,
    DETAIL,
    KEY,
    NOISE,
    OVERFLOW,
    REPEAT,
    SUMMARY,
    OutputFormat,
)
from loomwork.compress.formats.result_lines import find_result_line
from loomwork.compress.pipeline.clipping import LineClipper, remove_spans
from loomwork.compress.pipeline.rows import OutputRow, trim_to_budget
from loomwork.compress.text.lines import (
    BLOCK_BYTES,
    decode_lossless,
    encode_lossless,
    split_lines,
    strip_color_codes,
)
from loomwork.compress.text.tokens import count_pretokens

_MARKER_PRETOKENS = 7
_LONG_LINE_CHARACTERS = 140
_RETAINED_RANK_TABLE = bytes(rank >= DETAIL for rank in range(256))
_UNREPORTED_RANK_TABLE = bytes(rank in (NOISE, DETAIL, CONTEXT) for rank in range(256))


class RowSelector:
    def __init__(self, output_format: OutputFormat, limit: int | None) -> None:
        self._output_format = output_format
        self._remaining_detail_budget = output_format.detail_budget
        # A clipped line can occupy twice its width, and must not consume the entire limit.
        self._width = (
            output_format.max_line_width if limit is None else min(output_format.max_line_width, limit // 3)
        )
        self.line_count = 0
        self.repeat_count = 0
        self.overflow_count = 0

    def select_rows(self, blocks: Iterable[bytes]) -> Iterator[list[OutputRow]]:
        clipper: LineClipper | None = None
        for block in blocks:
            text = strip_color_codes(decode_lossless(block))
            if clipper or (len(block) >= BLOCK_BYTES // 2 and "\n" not in text):
                clipper = clipper or LineClipper(self.line_count + 1, self._width, self._output_format)
                chunk, newline, text = text.partition("\n")
                clipper.add_chunk(chunk)
                if not newline:
                    continue
                yield self._build_long_line_rows(clipper)
                clipper = None
            if not block.endswith(b"\n") and text[-1:] in ("", "\n"):
                text += "\n"  # A final line with only color codes still counts as a line.
            if text:
                yield self._select_block_rows(text)
        if clipper:
            yield self._build_long_line_rows(clipper)

    def _build_long_line_rows(self, clipper: LineClipper) -> list[OutputRow]:
        self.line_count += 1
        self.overflow_count += clipper.has_dropped_highlight
        return [clipper.build_row(KEY)]

    def _select_block_rows(self, text: str) -> list[OutputRow]:
        lines = split_lines(text)
        ranks = self._output_format.rank_lines(
            split_lines(text.replace("\r\n", "\n")) if "\r\n" in text else lines
        )
        if len(ranks) != len(lines):
            raise ValueError(
                f"format {self._output_format.name} returned {len(ranks)} ranks for {len(lines)} lines"
            )
        if not self._output_format.ranks_result_lines:
            _promote_result_lines(lines, ranks)
        first_line_number = self.line_count + 1
        self.line_count += len(lines)
        rows = [
            OutputRow(first_line_number + index, ranks[index], lines[index])
            for index in itertools.compress(range(len(lines)), ranks.translate(_RETAINED_RANK_TABLE))
        ]
        if max(map(len, lines)) > min(self._width, self._output_format.max_progress_line_width):
            rows = [self._clip_row(row) for row in rows]
        rows = [
            self._remove_omittable_spans(row) if len(row.text) > _LONG_LINE_CHARACTERS else row
            for row in rows
        ]
        if self._remaining_detail_budget is not None:
            rows, self._remaining_detail_budget = trim_to_budget(rows, self._remaining_detail_budget)
        rows = _fill_small_gaps(rows, lines, first_line_number)
        # Clear the ranks of the retained rows, so that the counts below include only omitted lines.
        for row in rows:
            ranks[row.line_number - first_line_number] = NOISE
        self.repeat_count += ranks.count(REPEAT)
        self.overflow_count += ranks.count(OVERFLOW)
        return rows

    def _remove_omittable_spans(self, row: OutputRow) -> OutputRow:
        spans = () if row.clip_markers else self._output_format.find_omittable_spans(row.text)
        return remove_spans(row, spans) if spans else row

    def _clip_row(self, row: OutputRow) -> OutputRow:
        is_progress_bar = row.rank < SUMMARY and row.text.count("\r") > 3
        width = (
            min(self._width, self._output_format.max_progress_line_width) if is_progress_bar else self._width
        )
        if len(row.text) <= width * 5 // 4:
            return row
        clipper = LineClipper(row.line_number, width, self._output_format)
        clipper.add_chunk(row.text)
        self.overflow_count += clipper.has_dropped_highlight
        return clipper.build_row(row.rank)


def _promote_result_lines(lines: list[str], ranks: bytearray) -> None:
    for index in itertools.compress(range(len(lines)), ranks.translate(_UNREPORTED_RANK_TABLE)):
        if find_result_line(lines[index]):
            ranks[index] = KEY


def _fill_small_gaps(rows: list[OutputRow], lines: list[str], first_line_number: int) -> list[OutputRow]:
    filled_rows: list[OutputRow] = []
    start = 0
    for row in (*rows, OutputRow(first_line_number + len(lines), NOISE, "")):
        end = row.line_number - first_line_number
        if 0 < end - start < 6 and _is_cheaper_than_marker("\n".join(gap_lines := lines[start:end])):
            filled_rows += [
                OutputRow(first_line_number + start + index, DETAIL, line)
                for index, line in enumerate(gap_lines)
            ]
        filled_rows.append(row)
        start = end + 1
    return filled_rows[:-1]


def _is_cheaper_than_marker(text: str) -> bool:
    data = encode_lossless(text)
    return len(data) < 8 or (len(data) < 80 and count_pretokens(data) + len(data) // 16 <= _MARKER_PRETOKENS)
