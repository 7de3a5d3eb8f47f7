"""Checks compressed output against the guarantees, using only its bytes and the real tokenizer."""

import re
from functools import cache
from typing import Any

from loomwork.compress.formats.result_lines import find_result_line
from loomwork.compress.storage.recall_store import RecallStore
from loomwork.compress.storage.retrieval import recall
from loomwork.compress.text import markers
from loomwork.compress.text.lines import decode_lossless, split_lines, strip_color_codes
from loomwork.workers.base.errors import LoomworkError

_RESULT_LINE_PREFIX_LENGTH = 200  # a clipped result line must retain this many characters
_TOKENIZER_CHUNK_CHARACTERS = 100_000


def find_violations(original: bytes, output: bytes, *, store: RecallStore | None = None) -> list[str]:
    """Return a message for each guarantee that `output`, the compressed form of `original`, violates."""
    if output == original:
        return []
    text = decode_lossless(output)
    if not (recall_handle := markers.find_recall_handle(text)):
        return ["The output differs from the original, and has no recall handle."]
    lines, (*output_lines, footer) = (
        split_lines(strip_color_codes(decode_lossless(original))),
        split_lines(text),
    )
    if not lines or len(lines) < len(split_lines(decode_lossless(original))):
        lines.append("")  # The last line contained only color codes.
    violations = [_check_recall(recall_handle, original, store), _check_lines(lines, output_lines)]
    if (original_token_count := count_tokens(original)) < (output_token_count := count_tokens(output)):
        violations.append(
            f"The output has {output_token_count} tokens, and the original only {original_token_count}."
        )
    if markers.OVERFLOW_NOTICE not in footer:
        violations += [
            f"Result line omitted without notice: {result_line}"
            for result_line in _find_lost_result_lines(lines, output_lines)[:10]
        ]
    return [violation for violation in violations if violation]


@cache
def _load_encoding() -> Any:
    import bpe_openai  # type: ignore[import-untyped]

    return bpe_openai.get_encoding("o200k_base")


def count_tokens(data: bytes) -> int:
    """Count o200k tokens. The first call takes half a second to load the vocabulary."""
    encoding, text = _load_encoding(), data.decode(errors="replace")
    starts = range(0, len(text), _TOKENIZER_CHUNK_CHARACTERS)
    return sum(
        len(encoding.encode_ordinary(text[offset : offset + _TOKENIZER_CHUNK_CHARACTERS]))
        for offset in starts
    )


def _check_recall(recall_handle: str, original: bytes, store: RecallStore | None) -> str | None:
    try:
        return (
            None
            if recall(recall_handle, store=store) == original
            else "The recalled bytes differ from the original."
        )
    except LoomworkError as error:
        return f"Recall failed: {error.problem}"


def _find_lost_result_lines(original_lines: list[str], output_lines: list[str]) -> list[str]:
    """Return the result lines missing from `output_lines`, independently of the parsers' own patterns."""
    clipped_lines = (line for line in output_lines if re.search(markers.CLIP_PATTERN, line))
    expected, retained, clipped_result_lines = (
        set(filter(None, map(find_result_line, lines)))
        for lines in (original_lines, output_lines, clipped_lines)
    )
    clipped_prefixes = {result_line[:_RESULT_LINE_PREFIX_LENGTH] for result_line in clipped_result_lines}
    return sorted(
        result_line
        for result_line in expected - retained
        if result_line[:_RESULT_LINE_PREFIX_LENGTH] not in clipped_prefixes
    )


def _check_lines(original_lines: list[str], output_lines: list[str]) -> str | None:
    line_number = 1
    for line in output_lines:
        expected = original_lines[line_number - 1] if line_number <= len(original_lines) else None
        gap_match = re.fullmatch(markers.GAP_PATTERN, line)
        if line == expected or (expected and not gap_match and _is_clipped(line, expected, line_number)):
            line_number += 1
        elif not gap_match:
            return f"Line {line_number} was reworded, or a gap before it is not marked: {line[:100]!r}"
        # The groups of a gap marker are its line count, first line and optional last line.
        elif (int(gap_match[2]), int(gap_match[3] or gap_match[2])) != (
            line_number,
            line_number + int(gap_match[1]) - 1,
        ):
            return f"The gap marker at line {line_number} has an incorrect line range: {line}"
        else:
            line_number += int(gap_match[1])
    return (
        None
        if line_number == len(original_lines) + 1
        else f"The output accounts for {line_number - 1} of {len(original_lines)} lines."
    )


def _is_clipped(line: str, original_line: str, line_number: int) -> bool:
    position = start = 0
    for clip_match in re.finditer(markers.CLIP_PATTERN, line):
        retained_text = line[start : clip_match.start()]
        if int(clip_match[2]) == line_number and not original_line.startswith(
            retained_text + clip_match[0], position
        ):
            if not original_line.startswith(retained_text, position):
                return False
            position, start = position + len(retained_text) + int(clip_match[1]), clip_match.end()
    return start > 0 and position <= len(original_line) and original_line[position:] == line[start:]
