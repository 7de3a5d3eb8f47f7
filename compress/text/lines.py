"""Reads arbitrary bytes as lines of text, block by block and losslessly."""

import re
from collections.abc import Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

BLOCK_BYTES = 1 << 20

# Narrower than `strip_control_sequences`: compressed lines must retain all other control characters.
_COLOR_CODE = re.compile(r"\x1b(?:\[[0-9;?]{0,64}[A-Za-z]|\(B|\]8;;[^\s\x07\x1b]{0,500}(?:\x07|\x1b\\))")


def decode_lossless(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode_lossless(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def strip_color_codes(text: str) -> str:
    return _COLOR_CODE.sub("", text) if "\x1b" in text else text


def split_lines(text: str) -> list[str]:
    """Split on line feeds only, as `sed` and `wc` do."""
    return text.removesuffix("\n").split("\n") if text else []


def count_utf16_units(text: str) -> int:
    """Return the length as JavaScript agents measure it, which is never less than `len(text)`."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def read_blocks(source: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of complete lines. A line longer than BLOCK_BYTES is split across several blocks."""
    remainder = b""
    while chunk := source.read(BLOCK_BYTES):
        data = remainder + chunk
        if len(chunk) < BLOCK_BYTES and len(data) < BLOCK_BYTES:
            remainder = data  # Probably EOF, so an unterminated last line stays in this block.
            continue
        end = data.rfind(b"\n") + 1 or (_find_split_offset(data) if len(data) >= BLOCK_BYTES else 0)
        if end:
            yield data[:end]
        remainder = data[end:]
    if remainder:
        yield remainder


def _find_split_offset(data: bytes) -> int:
    """Return an offset near the end that splits no character, color code or, if possible, word."""
    min_offset = len(data) - 4096
    end = max(data.rfind(separator, min_offset) for separator in (b" ", b",", b"\x1b"))
    if end < 0:
        end = next(
            (offset for offset in range(len(data) - 1, min_offset, -1) if data[offset] & 0xC0 != 0x80),
            len(data),
        )
    return end
