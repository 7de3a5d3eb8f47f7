"""The compression pipeline. Output is replaced only if it is provably shorter and the original is stored."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from functools import partial

from loomwork.compress.formats.base import KEY, VerbatimFormat
from loomwork.compress.formats.detection import detect_format
from loomwork.compress.pipeline.renderer import OutputRenderer
from loomwork.compress.pipeline.rows import OutputRow, trim_to_size
from loomwork.compress.pipeline.selector import RowSelector
from loomwork.compress.storage.recall_store import RecallStore
from loomwork.compress.text import markers
from loomwork.compress.text.lines import BLOCK_BYTES, count_utf16_units, decode_lossless, read_blocks
from loomwork.compress.text.named_tuple import NamedTuple
from loomwork.compress.text.tokens import MAX_TOKEN_BYTES, count_pretokens
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

MIN_LIMIT_CHARACTERS = 1_000

_MIN_INPUT_BYTES = 1_000
_MIN_REDUCTION_RATIO = 0.1
_SPOOL_BYTES = 4 * BLOCK_BYTES
_SECRET_OVERLAP_BYTES = 2**14  # a secret can span two blocks

type _BinaryFile = IO[bytes]


class CompressionSummary(NamedTuple):
    """If the input was returned unchanged, `handle` is None and `reason` gives the cause.

    The o200k token counts are underestimates. Their difference is a lower bound on the tokens saved.
    """

    handle: str | None
    format_name: str
    tokens_before: int
    tokens_after: int
    reason: str


class CompressionResult(NamedTuple):
    """The fields of `CompressionSummary`, and the output."""

    handle: str | None
    format_name: str
    tokens_before: int
    tokens_after: int
    reason: str
    output: bytes


class _CompressionInput(NamedTuple):
    file: _BinaryFile
    size_bytes: int
    character_count: int
    pretoken_count: int
    recall_handle: str

    def read_blocks(self) -> Iterator[bytes]:
        self.file.seek(0)
        return read_blocks(self.file)

    @property
    def token_count(self) -> int:
        return max(self.pretoken_count, self.size_bytes // MAX_TOKEN_BYTES)


def compress(
    data: bytes,
    *,
    command: str | None = None,
    limit: int | None = None,
    outline_files: bool = False,
    store: RecallStore | None = None,
    environment: Mapping[str, str] = os.environ,
) -> CompressionResult:
    """Compress `data`, the output of `command`, and store the original. The result is deterministic.

    `limit` is the maximum output length in characters; the least important lines are omitted first.
    Source code and printed files are unchanged if they fit in `limit`, because an agent's edits must quote
    them exactly. `outline_files` compresses them too.

    If `data` contains a secret it cannot be stored, so it is returned unchanged, even above `limit`.
    Secrets include the values of the secret variables in `environment`.
    """
    _validate_limit(limit)
    output_file = io.BytesIO()
    summary = _compress_file(
        io.BytesIO(data), output_file, command, limit, outline_files, store or RecallStore(), environment
    )
    return CompressionResult(*summary, output_file.getvalue() if summary.handle else data)


def compress_stream(
    source: IO[bytes],
    sink: IO[bytes],
    *,
    command: str | None = None,
    limit: int | None = None,
    outline_files: bool = False,
    store: RecallStore | None = None,
) -> CompressionSummary:
    """Like `compress`, in bounded memory. Nothing is written to `sink` until `source` reaches EOF."""
    import shutil
    import tempfile

    _validate_limit(limit)
    create_spool_file = partial(tempfile.SpooledTemporaryFile, _SPOOL_BYTES)
    with create_spool_file() as original, create_spool_file() as compressed:
        shutil.copyfileobj(source, original)
        summary = _compress_file(
            original, compressed, command, limit, outline_files, store or RecallStore(), os.environ
        )
        output_file = compressed if summary.handle else original
        output_file.seek(0)
        shutil.copyfileobj(output_file, sink)
    return summary


def _validate_limit(limit: int | None) -> None:
    if limit is not None and limit < MIN_LIMIT_CHARACTERS:
        raise InvalidRequestError(
            f"The limit of {limit} characters is too small for the omission markers.",
            next_step=f"Set the limit to at least {MIN_LIMIT_CHARACTERS} characters.",
        )


def _compress_file(
    file: IO[bytes],
    output_file: IO[bytes],
    command: str | None,
    limit: int | None,
    outline_files: bool,
    store: RecallStore,
    environment: Mapping[str, str],
) -> CompressionSummary:
    original = _measure_input(file)
    passthrough = CompressionSummary(
        None, "text", original.token_count, original.token_count, "the input is too short"
    )
    if original.size_bytes <= _MIN_INPUT_BYTES:
        return passthrough
    if limit is not None and original.character_count <= limit:
        limit = None
    try:
        # The last 300 bytes contain the footer, if the input is already compressed.
        file.seek(max(original.size_bytes - 300, 0))
        is_compressed = bool(markers.find_recall_handle(decode_lossless(file.read())))
        first_block, is_complete = (
            decode_lossless(next(original.read_blocks())),
            original.size_bytes < BLOCK_BYTES,
        )
        output_format = detect_format(
            first_block, command or "", is_complete=is_complete, outline_files=outline_files
        )
        output_format = VerbatimFormat("compressed", output_format) if is_compressed else output_format
        passthrough = passthrough._replace(format_name=output_format.name)
        if limit is None and isinstance(output_format, VerbatimFormat):
            return passthrough._replace(reason="the output must stay verbatim")
        if _has_secret(original, environment):
            return passthrough._replace(reason="the input contains a secret, which must not be stored")
        selector = RowSelector(output_format, limit)
        if limit is None:
            saved_token_count = _write_without_limit(original, selector, output_file)
        else:
            saved_token_count = _write_within_limit(limit, original, selector, output_file)
        passthrough = passthrough._replace(format_name=output_format.name)
        if saved_token_count < 0 or (
            limit is None and output_file.tell() > original.size_bytes * (1 - _MIN_REDUCTION_RATIO)
        ):
            return passthrough._replace(reason="the savings are too small")
    except Exception as error:  # An internal error must not deprive the agent of its output.
        return passthrough._replace(reason=f"the compressor failed: {error!r}")
    try:
        if not store.save_original(original.recall_handle, file):
            return passthrough._replace(reason="the recall store is full")
    except OSError as error:
        return passthrough._replace(reason=f"the recall store cannot be written: {error}")
    return CompressionSummary(
        original.recall_handle,
        output_format.name,
        original.token_count,
        original.token_count - saved_token_count,
        "",
    )


def _has_secret(original: _CompressionInput, environment: Mapping[str, str]) -> bool:
    redactor, overlap = SecretRedactor(environment), b""
    for block in original.read_blocks():
        if redactor.has_secret(overlap + block):
            return True
        overlap = block[-_SECRET_OVERLAP_BYTES:]
    return False


def _measure_input(file: IO[bytes]) -> _CompressionInput:
    digest, size_bytes, character_count, pretoken_count = hashlib.sha256(), 0, 0, 0
    file.seek(0)
    for block in read_blocks(file):
        digest.update(block)
        # A block that starts mid-line may split a pretoken, so avoid counting it twice.
        pretoken_count += max(count_pretokens(block) - (size_bytes > 0), 0)
        size_bytes += len(block)
        character_count += count_utf16_units(decode_lossless(block))
    return _CompressionInput(
        file, size_bytes, character_count, pretoken_count, digest.hexdigest()[: markers.RECALL_HANDLE_DIGITS]
    )


def _write_without_limit(original: _CompressionInput, selector: RowSelector, output_file: IO[bytes]) -> int:
    renderer = OutputRenderer(output_file)
    for rows in selector.select_rows(original.read_blocks()):
        renderer.write_rows(rows)
    footer = markers.build_footer(
        original.recall_handle, repeat_count=selector.repeat_count, overflow_count=selector.overflow_count
    )
    renderer.write_footer(selector.line_count, footer)
    return _count_saved_tokens(original, renderer)


def _write_within_limit(
    limit: int, original: _CompressionInput, selector: RowSelector, output_file: IO[bytes]
) -> int:
    retained_rows: list[OutputRow] = []
    key_line_count = 0
    for rows in selector.select_rows(original.read_blocks()):
        key_line_count += _count_key_lines(rows)
        retained_rows = trim_to_size(retained_rows + rows, limit, selector.line_count)
    key_line_count += selector.overflow_count
    largest_footer = markers.build_footer(
        original.recall_handle, repeat_count=selector.repeat_count, overflow_count=key_line_count
    )
    max_characters = limit - len(largest_footer.text) - 1
    while True:
        retained_rows = trim_to_size(retained_rows, max_characters, selector.line_count)
        output_file.seek(0)
        output_file.truncate()
        renderer = OutputRenderer(output_file)
        renderer.write_rows(retained_rows)
        omitted_count = key_line_count - _count_key_lines(retained_rows)
        footer = markers.build_footer(
            original.recall_handle, repeat_count=selector.repeat_count, overflow_count=omitted_count
        )
        renderer.write_footer(selector.line_count, footer)
        saved_token_count = _count_saved_tokens(original, renderer)
        # If the input barely exceeds the limit, omit more until the savings cover the markers' tokens.
        if saved_token_count >= 0 or max_characters < limit // 2:
            return saved_token_count
        max_characters -= max(max_characters // 16, 100)


def _count_key_lines(rows: list[OutputRow]) -> int:
    return sum(row.rank >= KEY for row in rows)


def _count_saved_tokens(original: _CompressionInput, renderer: OutputRenderer) -> int:
    estimate_from_bytes = (original.size_bytes - renderer.retained_bytes) // MAX_TOKEN_BYTES
    return (
        max(original.pretoken_count - renderer.retained_pretoken_count, estimate_from_bytes)
        - renderer.marker_token_count
    )
