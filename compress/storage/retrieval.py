"""Retrieves a stored original: in full, by line range or by pattern."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from loomwork.compress.storage.recall_store import RETENTION_DAYS, RecallStore
from loomwork.compress.storage.savings_log import record_recall
from loomwork.compress.text.lines import decode_lossless, read_blocks, strip_color_codes
from loomwork.compress.text.markers import RECALL_HANDLE_DIGITS
from loomwork.compress.text.tokens import count_pretokens
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError

type LineRange = tuple[int, int | None]

_MAX_RECALL_CHARACTERS = 40_000


def recall(
    handle: str,
    *,
    lines: LineRange | None = None,
    pattern: str | None = None,
    store: RecallStore | None = None,
) -> bytes:
    """Return the original bytes for `handle`, which may start with `recall:`.

    `lines` is an inclusive, 1-based range; an end of None means the last line. `pattern` is a regular
    expression that ignores color codes; each matching line is returned as `NUMBER:LINE`.
    """
    return b"".join(recall_stream(handle, lines=lines, pattern=pattern, store=store))


def track_recalled_tokens(recall_handle: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks`, and record their tokens as recalled, which reduces the reported savings."""
    token_count = 0
    try:
        for chunk in chunks:
            token_count += count_pretokens(chunk)
            yield chunk
    finally:
        if token_count:
            record_recall(_normalize_handle(recall_handle), token_count)


def recall_stream(
    handle: str,
    *,
    lines: LineRange | None = None,
    pattern: str | None = None,
    store: RecallStore | None = None,
) -> Iterator[bytes]:
    """Like `recall`, but yield chunks of 1 to 2 MB."""
    blocks = _read_original_blocks(handle, store or RecallStore())
    if lines is None and pattern is None:
        yield from blocks
        return
    first_line, last_line = _validate_line_range(lines or (1, None))
    search = _compile_pattern(pattern).search if pattern is not None else None
    block_start_line, line_count = 1, 0
    for block in blocks:
        if last_line is not None and block_start_line > last_line:
            return
        newline_count = block.count(b"\n")
        line_count = block_start_line + newline_count - block.endswith(b"\n")
        if line_count >= first_line:
            start = max(first_line - block_start_line, 0)
            selected_lines = re.findall(rb"[^\n]*\n|[^\n]+", block)[
                start : last_line and last_line - block_start_line + 1
            ]
            if search:
                selected_lines = [
                    b"%d:%s\n" % (line_number, line.removesuffix(b"\n"))
                    for line_number, line in enumerate(selected_lines, block_start_line + start)
                    if search(strip_color_codes(decode_lossless(line)).rstrip("\r\n"))
                ]
            yield b"".join(selected_lines)
        block_start_line += newline_count
    if first_line > line_count:
        raise InvalidRequestError(
            f"The original has {line_count} lines, so there is no line {first_line}.",
            next_step="Use the range from a marker such as [12 lines cut: 5-16].",
        )


@dataclass(frozen=True, slots=True)
class RecalledOutput:
    text: str
    is_complete: bool

    def __str__(self) -> str:
        return self.text if self.is_complete else f"{self.text}\n[More follows: give a range or a pattern]"


def read_original(handle: str, *, lines: str | None = None, pattern: str | None = None) -> RecalledOutput:
    """Recall as text for an agent, without color codes and limited to `_MAX_RECALL_CHARACTERS`."""
    text = ""
    for chunk in recall_stream(
        handle, lines=parse_line_range(lines) if lines else None, pattern=pattern or None
    ):
        text += strip_color_codes(chunk.decode(errors="replace"))
        if len(text) > _MAX_RECALL_CHARACTERS:
            break
    prefix, is_complete = text[:_MAX_RECALL_CHARACTERS], len(text) <= _MAX_RECALL_CHARACTERS
    text = text if is_complete else prefix.rpartition("\n")[0] or prefix
    record_recall(_normalize_handle(handle), count_pretokens(text.encode()))
    return RecalledOutput(text, is_complete)


def parse_line_range(text: str) -> LineRange:
    """Parse `5-16`, `5` or `5-`."""
    match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:([-:,])\s*([0-9]{1,18})?)?\s*", text)
    if not match:
        raise InvalidRequestError(
            f"{text!r} is not a range of lines.", next_step="Write the range as 5-16, 5 or 5-."
        )
    last_line = match[3] if match[2] else match[1]
    return _validate_line_range((int(match[1]), int(last_line) if last_line else None))


def _validate_line_range(line_range: LineRange) -> LineRange:
    first_line, last_line = line_range
    if first_line < 1 or (last_line is not None and last_line < first_line):
        raise InvalidRequestError(
            f"There are no lines from {first_line} to {'the end' if last_line is None else last_line}.",
            next_step="Count lines from 1, and put the lower number first.",
        )
    return line_range


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidRequestError(
            f"{pattern!r} is not a regular expression: {error}.",
            next_step="Put a backslash before each of ( ) [ ] . * + ? that is meant as text.",
        ) from None


def _normalize_handle(raw_handle: str) -> str:
    return raw_handle.strip().lower().removeprefix("recall:")


def _read_original_blocks(raw_handle: str, store: RecallStore) -> Iterator[bytes]:
    recall_handle = _normalize_handle(raw_handle)
    if not re.fullmatch(f"[0-9a-f]{{{RECALL_HANDLE_DIGITS}}}", recall_handle):
        raise InvalidRequestError(
            f"{raw_handle!r} is not a recall handle.",
            next_step=f"Copy the {RECALL_HANDLE_DIGITS} characters after `recall:` in the output's footer.",
        )
    path, digest = store.get_path(recall_handle), hashlib.sha256()
    try:
        with gzip.open(path) as file:
            for block in read_blocks(file):  # type: ignore[arg-type]  # GzipFile is not declared an IO[bytes].
                digest.update(block)
                yield block
        if digest.hexdigest().startswith(recall_handle):
            return
    except FileNotFoundError:
        raise InvalidRequestError(
            f"There is no original for recall:{recall_handle} in {path.parent}.",
            next_step=f"Originals are kept for {RETENTION_DAYS} days. Rerun the command to get its output.",
        ) from None
    except EOFError, gzip.BadGzipFile, zlib.error:
        pass
    raise InfrastructureError(
        f"{path} is corrupt.", next_step="Delete the file, and rerun the command to get its output."
    )
