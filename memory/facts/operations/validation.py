"""Input validation: stored text must be short, and contain no secrets or chat transcripts."""

import os
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from enum import StrEnum

from loomwork.memory.text.redaction import redact_secrets
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor

MAX_TEXT_LENGTH = 4000
_MAX_ITEMS = 50
_MAX_TAG_LENGTH = 100
_ROLE_TEMPLATE = r"""(?im)(?:^[#*>\s]{0,8}(?:%s)\**:|["']role["']: ?["'](?:%s)["'])"""
_TRANSCRIPT_TURN_PATTERNS = [
    re.compile(_ROLE_TEMPLATE % (names, names)) for names in ("user|human", "assistant")
]


class InputValidator:
    def __init__(self) -> None:
        self._redactor = SecretRedactor(os.environ)

    def redact_text(self, text: str) -> str:
        return redact_secrets(text, self._redactor)

    def validate_text(
        self, text: str, parameter_name: str = "text", max_length: int = MAX_TEXT_LENGTH
    ) -> str:
        """Return `text` with secrets redacted. `max_length` applies both before and after redaction."""
        if len(text) > max_length or len(text := self.redact_text(text)) > max_length:
            raise InvalidRequestError(
                f"The {parameter_name} has {len(text):,} characters, and the limit is {max_length:,}.",
                next_step=f"Shorten the {parameter_name}, or save the full text as a wiki page.",
            )
        if not text:
            raise InvalidRequestError(f"The {parameter_name} is empty.", next_step="Pass non-empty text.")
        if all(pattern.search(text) for pattern in _TRANSCRIPT_TURN_PATTERNS):
            raise InvalidRequestError(
                f"The {parameter_name} looks like a chat transcript, which cannot be stored.",
                next_step="Save the conversation's conclusion in one or two sentences instead.",
            )
        return text

    def validate_tags(self, tags: Iterable[str]) -> list[str]:
        parts = (
            part.strip().lstrip("#") for tag in validate_item_count(tags, "tags") for part in tag.split(",")
        )
        return sorted({self.validate_text(part, "tag", _MAX_TAG_LENGTH).lower() for part in parts if part})


def validate_item_count(items: Iterable[str], parameter_name: str) -> list[str]:
    item_list = [items] if isinstance(items, str) else list(items)
    if len(item_list) > _MAX_ITEMS:
        raise InvalidRequestError(
            f"Too many {parameter_name}: {len(item_list):,}.", next_step=f"Pass at most {_MAX_ITEMS}."
        )
    return item_list


def parse_choice[Choice: StrEnum](choices: type[Choice], value: str, parameter_name: str) -> Choice:
    try:
        return choices(value)
    except ValueError:
        raise InvalidRequestError(
            f"Invalid value {value!r} for {parameter_name}.", next_step=f"Pass one of: {', '.join(choices)}."
        ) from None


def validate_confidence(confidence: float) -> float:
    if not 0 <= confidence <= 1:
        raise InvalidRequestError(
            f"confidence must be between 0 and 1, got {confidence}.", next_step="Pass a value in that range."
        )
    return confidence


def parse_end_timestamp(iso_time: str) -> float:
    """Return the timestamp of the end of the day or second in `iso_time`. The default time zone is local."""
    iso_time = str(iso_time).strip()
    try:
        is_date_only = len(iso_time) <= len("2026-01-31")
        end_time = (
            datetime.combine(date.fromisoformat(iso_time), time.max)
            if is_date_only
            else datetime.fromisoformat(iso_time)
        )
        # Times are displayed in whole seconds, and `as_of` must match a fact at its displayed time.
        return (end_time if "." in iso_time else end_time.replace(microsecond=999_999)).timestamp()
    except ValueError, OverflowError:
        raise InvalidRequestError(
            f"Invalid date {iso_time[:80]!r}.", next_step="Use ISO format: 2026-01-31 or 2026-01-31T14:00."
        ) from None
