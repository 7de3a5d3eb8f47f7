"""Truncates a command's output for a prompt or a message."""

from loomwork.workers.base.text import strip_control_sequences

MAX_EXCERPT_CHARACTERS = 12_000


def format_excerpt(text: str, limit: int = MAX_EXCERPT_CHARACTERS) -> str:
    """Return the first third and last two thirds of `limit`, since tools summarize at the end."""
    text = text.strip("\n")
    if len(text) <= limit:
        return strip_control_sequences(text)
    head, tail = text[: limit // 3], text[-(limit - limit // 3) :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return strip_control_sequences(
        f"{head}\n[{len(text) - len(head) - len(tail):,} characters omitted]\n{tail}"
    )
