"""Writes the compressed output. As the only writer, it marks every gap regardless of the format."""

from loomwork.compress.pipeline.rows import OutputRow
from loomwork.compress.text import markers
from loomwork.compress.text.lines import encode_lossless
from loomwork.compress.text.tokens import count_pretokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO


class OutputRenderer:
    """Writes rows and markers, and counts their size for the lower bound on saved tokens."""

    def __init__(self, sink: IO[bytes]) -> None:
        self._sink = sink
        self._next_line_number = 1
        self.retained_bytes = 0
        self.retained_pretoken_count = 0
        self.marker_token_count = 0

    def write_rows(self, rows: list[OutputRow]) -> None:
        lines, retained_lines = [], []
        for line_number, _, text, clip_markers in rows:
            if line_number > self._next_line_number:
                lines.append(
                    self._count_marker(markers.build_gap_marker(self._next_line_number, line_number - 1))
                )
            self._next_line_number = line_number + 1
            lines.append(text)
            retained_lines.append(text)
            for clip_marker in clip_markers:
                self._count_marker(clip_marker)
        retained_data = encode_lossless("\n".join([*retained_lines, ""]))
        self.retained_bytes += len(retained_data)
        self.retained_pretoken_count += count_pretokens(retained_data)
        self._write_lines(lines)

    def write_footer(self, line_count: int, footer: markers.OmissionMarker) -> None:
        last_gap = (
            [markers.build_gap_marker(self._next_line_number, line_count)]
            if self._next_line_number <= line_count
            else []
        )
        self._write_lines([self._count_marker(marker) for marker in (*last_gap, footer)])

    def _count_marker(self, marker: markers.OmissionMarker) -> str:
        self.marker_token_count += marker.max_tokens
        return marker.text

    def _write_lines(self, lines: list[str]) -> None:
        if lines:
            self._sink.write(encode_lossless("\n".join(lines) + "\n"))
