"""Index terms for full-text search. They are stored, so a change to their extraction needs a migration."""

import re
import unicodedata
from collections.abc import Iterable

from loomwork.memory.text.stemming import STOP_WORDS, UNSPACED_SCRIPT_RANGES, stem_word

_COMBINING_ACCENT = re.compile("[\u0300-\u036f]")
# Groups: text in a script without spaces, any other word except a suffix after an apostrophe.
_UNSPACED_TEXT_OR_WORD = re.compile(
    rf"([{UNSPACED_SCRIPT_RANGES}]+)|(?<!\w['\u2019])([^\W_{UNSPACED_SCRIPT_RANGES}]+)"
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def extract_terms(text: str) -> list[str]:
    """Return the terms of `text`, including numbers.

    A camel-case word such as `PostgreSQL` yields itself and its parts. An unspaced script yields bigrams.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", _COMBINING_ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    terms: list[str] = []
    for unspaced_text, word in _UNSPACED_TEXT_OR_WORD.findall(text):
        if unspaced_text:
            terms += (unspaced_text[start : start + 2] for start in range(max(1, len(unspaced_text) - 1)))
        elif word.lower() not in STOP_WORDS:
            parts = () if word.islower() else _CAMEL_CASE_BOUNDARY.split(word)
            terms += (
                stem_word(part) if part.isalpha() else part.lower()
                for part in (word, *(parts if parts[1:] else ()))
            )
    return terms


def build_or_query(query_terms: Iterable[str]) -> str:
    """Return an FTS5 query. Terms contain no quotes, so quoting them prevents syntax injection."""
    return " OR ".join(f'"{term}"' for term in query_terms)


def build_and_query(query_terms: Iterable[str]) -> str:
    return " AND ".join(f'"{term}"' for term in query_terms)
