"""Prepares text for titles, bodies, comments and commit messages that a forge interprets."""

import re

from loomwork.workers.base.text import strip_control_sequences

# GitHub's limits are 65,536 and 256 characters. Gitea's are 255 characters, which include a draft's prefix,
# and on some databases 65,535 bytes.
MAX_BODY_BYTES = 65_535
MAX_TITLE_LENGTH = 250

_ZERO_WIDTH_SPACE = "\u200b"
# A forge no longer recognizes a construct that has a zero-width space after the part that matches here.
_ACTIVE_SYNTAX = re.compile(
    rf"""(?:
        @(?=\S)                                 # a mention
      | [#!](?=[*_~`\\]*\d) | \bGH-(?=\d)       # a reference to an issue
      | \[(?=(?:skip|no)[ ]ci\]|(?:ci|actions)[ ]skip\]|skip[ ]actions\])  # it would disable CI
      | &(?=\#|\w+;)                            # an entity, which can spell any of these
      | <(?=[a-z/!?])                           # HTML, which can hide text or imitate a marker
      | (?<![a-z])(?:clo(?=s)|fi(?=x)|res(?=olv)|reo(?=pen))  # a keyword before a URL or a link
        (?=[a-z]{{1,6}}[\W_]{{0,40}}(?:\[|https?\W|www\.))
    )(?!{_ZERO_WIDTH_SPACE})""",
    re.IGNORECASE | re.VERBOSE,
)
_TRUNCATION_NOTICE = "\n\n[truncated]"


def neutralize_text(text: str) -> str:
    """Return `text` so that it looks the same, but mentions nobody, closes no issue and contains no HTML."""
    return _ACTIVE_SYNTAX.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", strip_control_sequences(text))


def truncate_body(body: str, max_bytes: int = MAX_BODY_BYTES) -> str:
    """Truncate `body` to `max_bytes`. Clients do so too, so put markers and `Closes` lines first."""
    data = body.encode(errors="replace")
    if len(data) <= max_bytes:
        return data.decode()
    return data[: max(0, max_bytes - len(_TRUNCATION_NOTICE))].decode(errors="ignore") + _TRUNCATION_NOTICE


def truncate_title(title: str) -> str:
    title = " ".join(title.split())
    return title if len(title) <= MAX_TITLE_LENGTH else title[: MAX_TITLE_LENGTH - 1] + "…"
