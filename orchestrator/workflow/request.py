"""Splits a user's request into normalized prose and pasted text, such as code or a traceback."""

import re
from collections.abc import Collection
from dataclasses import dataclass

# The request precedes or follows any pasted text, so the middle of a long input is skipped.
_HEAD_TAIL_CHARACTERS = 2_000
_FENCED_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_PASTED_LINE = re.compile(
    r"""\s+(at|File|in)\s | \s*(Traceback|panic:|goroutine|FAIL|ERROR|npm\ ERR|Caused\ by|-->|\$\ |E\s{2})
    | \s*[\w.]*(Error|Exception)\b(:|\ at\b) | (\t|\ {4})[^-*\d\ ]
    | .*\b(error|warning|fatal)(\[\w+\]|\ [A-Z]+\d+)?:
    """,
    re.VERBOSE,
)
_QUOTED_TEXT_OR_URL = re.compile(r"""`[^`\n]*`|"[^"\n]*"|(?<!\w)'[^'\n]*'(?!\w)|https?://\S+""")
_LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+", re.MULTILINE)
_VOWEL_INSERTION_LENGTH_THRESHOLD = 5
QUOTE_PLACEHOLDER = "¤"  # replaces quoted text, which must not affect the classification


@dataclass(frozen=True)
class ParsedUserRequest:
    prose: str  # lowercase, without apostrophes, and with typos in vocabulary words corrected
    pasted_text: str
    list_item_count: int

    @classmethod
    def from_text(cls, text: str, vocabulary: Collection[str]) -> ParsedUserRequest:
        text = truncate_middle(text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        pasted_parts = _FENCED_CODE_BLOCK.findall(text)
        prose_lines: list[str] = []
        for line in _FENCED_CODE_BLOCK.sub("\n", text).splitlines():
            (pasted_parts if _PASTED_LINE.match(line) else prose_lines).append(line)
        normalized, item_count = _LIST_ITEM.subn("", "\n".join(prose_lines))
        normalized = (
            _QUOTED_TEXT_OR_URL.sub(QUOTE_PLACEHOLDER, normalized)
            .lower()
            .replace("'re ", " are ")
            .replace("'", "")
        )
        normalized = re.sub(r"[a-z]+", lambda word: _correct_typo(word[0], vocabulary), normalized)
        return cls(re.sub(r"[^\S\n]+", " ", normalized).strip(), "\n".join(pasted_parts).lower(), item_count)

    @property
    def sentences(self) -> list[str]:
        return [sentence for sentence in re.split(r"(?<=[.?!;:]) |\n+", self.prose) if sentence.strip()]


def truncate_middle(text: str) -> str:
    if len(text) <= 2 * _HEAD_TAIL_CHARACTERS:
        return text
    return f"{text[:_HEAD_TAIL_CHARACTERS]}\n{text[-_HEAD_TAIL_CHARACTERS:]}"


def _correct_typo(word: str, vocabulary: Collection[str]) -> str:
    """Correct two swapped letters, or a missing vowel in a long word. Other typos are too ambiguous."""
    if word in vocabulary or not 3 <= len(word) <= 20:
        return word
    candidates = [
        word[:index] + word[index + 1] + word[index] + word[index + 2 :] for index in range(1, len(word) - 1)
    ]
    if len(word) > _VOWEL_INSERTION_LENGTH_THRESHOLD:
        candidates += [
            word[:index] + vowel + word[index:] for index in range(1, len(word)) for vowel in "aeiou"
        ]
    return next((candidate for candidate in candidates if candidate in vocabulary), word)
