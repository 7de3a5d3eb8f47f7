"""Formats untrusted text so that it cannot mention a user, close an issue, add markup or leak a secret."""

import os
import re
import textwrap
from collections.abc import Sequence

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.review.responses import format_code_block
from loomwork.orchestrator.forge.text import neutralize_text
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.text import collapse_whitespace

_MAX_INLINE_LENGTH = 300
_MAX_BLOCK_LENGTH = 3000
_WRAP_WIDTH = 100
# A span must start a word: an autolink could consume its opening backtick, and so activate its content.
_INLINE_MARKUP = re.compile(r"(?P<span>(?<!\S)\(?`[^`]+`(?!`))|[][\\`*_~|$]")


def format_plain_text(text: str) -> str:
    """Return `text` on one line, for a title."""
    text = collapse_whitespace(_redact_secrets(text))
    return neutralize_text(text if len(text) <= _MAX_INLINE_LENGTH else f"{text[:_MAX_INLINE_LENGTH]}…")


def format_inline_text(text: str) -> str:
    """Return `text` on one line, with all markup escaped except for its code spans."""
    return _INLINE_MARKUP.sub(lambda match: match["span"] or f"\\{match[0]}", format_plain_text(text))


def format_code_span(text: str) -> str:
    return f"`{format_plain_text(text.replace('`', "'"))}`"


def format_text_block(text: str, *, is_prose: bool = False) -> str:
    """Return an excerpt of `text` in a code fence. If `is_prose` is true, long lines are wrapped."""
    text = format_excerpt(_redact_secrets(text), _MAX_BLOCK_LENGTH)
    if is_prose:
        text = "\n".join(
            textwrap.fill(line, _WRAP_WIDTH, break_long_words=False, break_on_hyphens=False)
            for line in text.split("\n")
        )
    # A squash merge can copy the body into a commit message, in which a fence does not disable `Fixes #1`.
    return format_code_block(neutralize_text(text), "text")


def join_paragraphs(*paragraphs: str | None) -> str:
    """Join the `paragraphs` that are not empty."""
    return "\n\n".join(filter(None, paragraphs))


def join_blocks(blocks: Sequence[str], max_bytes: int, separator: str = "\n\n") -> str:
    """Join the leading `blocks` that fit in `max_bytes`, and state how many are omitted."""
    blocks = list(filter(None, blocks))
    for index, block in enumerate(blocks):
        if (max_bytes := max_bytes - len(block.encode()) - len(separator)) < 0:
            return f"{separator.join(blocks[:index])}\n\n{len(blocks) - index:,} more are omitted."
    return separator.join(blocks)


def _redact_secrets(text: str) -> str:
    return SecretRedactor(os.environ).redact_prose(text)
