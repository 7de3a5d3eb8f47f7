"""Sanitization and truncation of untrusted text for storage and display."""

import re

from loomwork.workers.base.text import ANSI_CSI_PATTERN

_CONTROL_SEQUENCE = re.compile(ANSI_CSI_PATTERN + r"|[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]")


def sanitize_text(text: str) -> str:
    """Normalize line endings, and remove terminal escape sequences and control characters."""
    return _CONTROL_SEQUENCE.sub("", "\n".join(text.splitlines()))


def truncate_text(text: str, max_length: int) -> str:
    """Collapse `text` to one line of at most `max_length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1].rstrip() + "…"
