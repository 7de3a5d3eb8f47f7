"""Describes errors from an agent's provider, quoting the provider's own message."""

import textwrap
from collections.abc import Sequence

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.text import collapse_whitespace

_MAX_QUOTE_LENGTH = 400
_MAX_EVIDENCE_LENGTH = 1000


def append_quote(statement: str, message: str) -> str:
    """Return `statement`, followed by `message` on one line if `message` is not empty."""
    # Truncate between words, since the journal cannot redact part of a secret.
    quote = textwrap.shorten(message, _MAX_QUOTE_LENGTH, break_on_hyphens=False)
    return f'{statement}: "{quote}"' if quote else statement


def build_unavailable_error(role: str, agents: Sequence[str], messages: Sequence[str]) -> InfrastructureError:
    """Return the error for a call whose `agents` are all unavailable, with one of `messages` for each."""
    subjects = [f"The {role} `{agents[0]}`", *(f"the fallback `{agent}`" for agent in agents[1:])]
    statements = (f"{subject} cannot run" for subject in subjects)
    return InfrastructureError(
        "; ".join(map(append_quote, statements, messages, strict=True)) + ".",
        evidence="\n".join(
            message[-_MAX_EVIDENCE_LENGTH:]
            for message in messages
            if len(collapse_whitespace(message)) > _MAX_QUOTE_LENGTH
        ),
        next_step=f"Check that `{agents[0]}` is installed, logged in and works in your terminal, "
        "then run the same command again.",
    )
