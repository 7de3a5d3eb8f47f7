"""Parses JSON with comments and trailing commas (JSONC).

Non-JSON syntax is replaced with spaces, so offsets in the result equal those in the input.
"""

import json
import re

# The closing quote is optional, so that an unterminated string is scanned only once.
_STRING_LITERAL = r'"(?:[^"\\\n]++|\\.)*+"?'
# Group 1 is a string literal. Group 2 matches if a block comment is unterminated.
_STRING_OR_COMMENT = re.compile(rf"({_STRING_LITERAL})|//[^\r\n]*+|/\*.*?(?:\*/|(\Z))|\A\ufeff", re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(rf"({_STRING_LITERAL})|,(?=\s*+[]}}])")


def parse_jsonc(text: str) -> object:
    """Return the value of `text`. Raise ValueError if it is not valid JSONC."""
    return json.loads(blank_trailing_commas(blank_comments(text)))


def blank_comments(text: str) -> str:
    """Replace the comments and a leading byte order mark in `text` with spaces, keeping line breaks."""
    return _STRING_OR_COMMENT.sub(_blank_match, text)


def blank_trailing_commas(text: str) -> str:
    """Replace each comma before `]` or `}` with a space. `text` must not contain comments."""
    return _STRING_OR_TRAILING_COMMA.sub(_blank_match, text)


def _blank_match(match: re.Match[str]) -> str:
    """Keep a match that has a group: a string, or an unterminated comment, which `json` then rejects."""
    return match[0] if match.lastindex else re.sub(r"[^\r\n]", " ", match[0])
