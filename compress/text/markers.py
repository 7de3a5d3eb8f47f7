"""The markers that compression inserts, each with an upper bound on its token count."""

import re

from loomwork.compress.text.named_tuple import NamedTuple

RECALL_HANDLE_DIGITS = 20
GAP_MARKER_COST_CHARACTERS = 45  # A gap marker has as many tokens as this many characters of code.
OVERFLOW_NOTICE = "important lines that did not fit"

GAP_PATTERN = r"\[([0-9]+) lines? cut: ([0-9]+)(?:-([0-9]+))?\]"
CLIP_PATTERN = r"\[([0-9]+) characters cut from line ([0-9]+)\]"
FOOTER_PATTERN = rf"\[Shortened[^\n]*\. Pass recall:([0-9a-f]{{{RECALL_HANDLE_DIGITS}}}) to [^\n]*\]\n?\Z"

# Text next to a marker may tokenize differently than before, especially a clipped word.
_BOUNDARY_TOKENS = 2
_CLIPPED_WORD_TOKENS = 16
# In the token bounds below, 7, 9 and 20 are the tokens of each marker's fixed text.


class OmissionMarker(NamedTuple):
    text: str
    max_tokens: int


def build_gap_marker(first_line: int, last_line: int) -> OmissionMarker:
    if first_line == last_line:
        return OmissionMarker(
            f"[1 line cut: {first_line}]", 7 + _count_number_tokens(first_line) + _BOUNDARY_TOKENS
        )
    count = last_line - first_line + 1
    return OmissionMarker(
        f"[{count} lines cut: {first_line}-{last_line}]",
        7 + _count_number_tokens(count, first_line, last_line) + _BOUNDARY_TOKENS,
    )


def build_clip_marker(character_count: int, line_number: int) -> OmissionMarker:
    max_tokens = 7 + _count_number_tokens(character_count, line_number) + _CLIPPED_WORD_TOKENS
    return OmissionMarker(f"[{character_count} characters cut from line {line_number}]", max_tokens)


def build_footer(recall_handle: str, *, repeat_count: int, overflow_count: int) -> OmissionMarker:
    """Report omitted lines that may matter, since a reader assumes that a gap contains only noise."""
    counts_by_description = {"repeats of errors or warnings": repeat_count, OVERFLOW_NOTICE: overflow_count}
    omission_text = " and ".join(
        f"{count} {description}" for description, count in counts_by_description.items() if count
    )
    summary = f"Shortened, cutting {omission_text}" if omission_text else "Shortened"
    max_tokens = (
        20
        + RECALL_HANDLE_DIGITS
        + sum(9 + _count_number_tokens(count) for count in counts_by_description.values() if count)
    )
    return OmissionMarker(
        f"[{summary}. Pass recall:{recall_handle} to `loomwork recall [--lines A-B]`]", max_tokens
    )


def find_recall_handle(output: str) -> str | None:
    """Return the recall handle in the footer of `output`, or None if it is not compressed."""
    last_line = output[-300:].removesuffix("\n").rpartition("\n")[2]
    match = re.match(FOOTER_PATTERN, last_line)
    return match[1] if match else None


def _count_number_tokens(*numbers: int) -> int:
    """Count the tokens of `numbers`. The tokenizer splits digits into groups of three."""
    return sum((len(str(number)) + 2) // 3 for number in numbers)
