"""Redacts and truncates text from users and agents before it is stored or displayed."""

import os
from functools import cache

from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.text.redaction import redact_secrets
from loomwork.workers.base.secrets import SecretRedactor


def sanitize_line(text: str, max_length: int) -> str:
    """Return `text` as one line of at most `max_length`. Redact first: truncation could split a secret."""
    return truncate_text(redact_environment_secrets(text[: max_length + 10_000]), max_length)


def redact_environment_secrets(text: str) -> str:
    return redact_secrets(text, _load_secrets())


@cache
def _load_secrets() -> SecretRedactor:
    return SecretRedactor(os.environ)
