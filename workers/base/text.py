"""Text helpers for ref names, file names and messages."""

import hashlib
import re
from collections.abc import Collection
from itertools import accumulate

_MAX_TEST_LIST_LENGTH = 200
ANSI_CSI_PATTERN = r"\x1b\[[0-?]*[ -/]*[@-~]"  # colors and cursor movement
_CONTROL_SEQUENCES = re.compile(
    ANSI_CSI_PATTERN + r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def strip_control_sequences(text: str) -> str:
    """Remove ANSI escape sequences and the control characters that a terminal would interpret."""
    return _CONTROL_SEQUENCES.sub("", text)


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, without control sequences."""
    return " ".join(strip_control_sequences(text).split())


def slugify(text: str, max_length: int = 60) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:max_length].strip("-")


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def format_test_names(names: Collection[str]) -> str:
    """List at most five `names`, or fewer if they exceed `_MAX_TEST_LIST_LENGTH`, but at least one."""
    lengths = accumulate(len(name) for name in sorted(names)[:5])
    return format_list(names, max(1, sum(length <= _MAX_TEST_LIST_LENGTH for length in lengths)))


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which must have a regular plural."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_list(names: Collection[str], max_count: int = 5) -> str:
    joined_names = ", ".join(sorted(names)[:max_count])
    return f"{joined_names} and {len(names) - max_count} more" if len(names) > max_count else joined_names
