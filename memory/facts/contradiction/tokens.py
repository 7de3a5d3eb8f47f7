"""Splits a sentence into classified tokens, and compares token sequences."""

import re
from enum import Enum, auto
from typing import NamedTuple

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.lexicon import lemmatize_word

# A code span, URL, number with thousands separators, time, word or path, or punctuation character.
SENTENCE_TOKEN = re.compile(
    r"`[^`]+`|\w+://[^\s,;)]*[^\s,;.)]|\d{1,3}(?:,\d{3})+(?!\d)|\d+(?::\d\d)+"
    r"|[-~/.$#@]{0,2}\w+(?:(?:[-./@']|:(?=\w)|::)[._]?\w+)*(?:\+\+|#|/)?|[^\w\s.!\"'*“”]"
)
# Groups: the `v` of a version, number, unit suffix.
_NUMBER_WITH_AFFIXES = re.compile(r"(v(?=\d))?([-$]?\d+(?:[.:,-]\d+)*(?:\.x)?)([a-zA-Z]*)")
_FUNCTION_WORDS = lexicon.PREPOSITIONS | lexicon.CONNECTIVES | lexicon.AUXILIARIES


class StatementTokenKind(Enum):
    WORD = auto()
    NAME = auto()
    NUMBER = auto()
    FUNCTION_WORD = auto()  # a preposition, a conjunction or an auxiliary verb


class StatementToken(NamedTuple):
    text: str
    key: str  # the lemma, shared by all forms of a word
    kind: StatementTokenKind
    article: str = ""  # the preceding article, if any

    @property
    def lowercase(self) -> str:
        return self.text.lower()


type TokenSequence = tuple[StatementToken, ...]


def get_token_keys(tokens: TokenSequence) -> tuple[str, ...]:
    return tuple(token.key for token in tokens)


def get_content_keys(tokens: TokenSequence) -> frozenset[str]:
    return (
        frozenset(token.key for token in tokens if token.kind is not StatementTokenKind.FUNCTION_WORD)
        - lexicon.PROJECT_SYNONYMS
    )


def has_value(tokens: TokenSequence) -> bool:
    return any(token.kind in (StatementTokenKind.NAME, StatementTokenKind.NUMBER) for token in tokens)


def diff_tokens(
    old: TokenSequence, new: TokenSequence
) -> tuple[TokenSequence, TokenSequence, TokenSequence, TokenSequence]:
    """Return the common prefix, the differing tokens of `old`, those of `new`, and the common suffix."""
    start = _count_common_prefix(old, new)
    end = _count_common_prefix(old[start:][::-1], new[start:][::-1])
    return old[:start], old[start : len(old) - end], new[start : len(new) - end], old[len(old) - end :]


def _count_common_prefix(first: TokenSequence, second: TokenSequence) -> int:
    pairs = enumerate(zip(get_token_keys(first), get_token_keys(second), strict=False))
    mismatches = (index for index, (first_key, second_key) in pairs if first_key != second_key)
    return next(mismatches, min(len(first), len(second)))


def classify_tokens(texts: list[str]) -> TokenSequence:
    tokens: list[StatementToken] = []
    article = ""
    for index, text in enumerate(texts):
        lowercase = text.lower()
        is_capitalized = index > 0 and text[0].isupper()
        if not is_capitalized and (
            lowercase in lexicon.ARTICLES or (index == 0 and lowercase in lexicon.INDEFINITE_DETERMINERS)
        ):
            article = lowercase
            continue
        if lowercase in lexicon.NEGATIONS or (
            not is_capitalized and (lowercase in lexicon.FILLER_WORDS or lowercase == "anymore")
        ):
            continue
        number_match = _NUMBER_WITH_AFFIXES.fullmatch(text)
        if number_match and (not number_match[3] or number_match[3].lower() in lexicon.UNITS):
            number, unit = number_match[2], number_match[3]
            tokens.append(StatementToken(number, number.replace(",", ""), StatementTokenKind.NUMBER, article))
            if unit:
                tokens.append(StatementToken(unit, unit.lower(), StatementTokenKind.WORD))
        elif lowercase in lexicon.NUMBER_WORDS and not is_capitalized:
            tokens.append(
                StatementToken(text, lexicon.NUMBER_WORDS[lowercase], StatementTokenKind.NUMBER, article)
            )
        elif tokens and tokens[-1].kind is StatementTokenKind.NUMBER and lowercase in lexicon.UNITS:
            tokens.append(StatementToken(lowercase, lemmatize_word(lowercase), StatementTokenKind.WORD))
        elif not is_capitalized and (lowercase in _FUNCTION_WORDS or text in ":="):
            tokens.append(
                StatementToken(
                    text,
                    "be" if lowercase in lexicon.COPULAS else lowercase,
                    StatementTokenKind.FUNCTION_WORD,
                    article,
                )
            )
        else:
            is_plain = text.replace("-", "").isalpha() and (text[1:].islower() or len(text) == 1)
            starts_name = index == 0 and text[0].isupper() and texts[1:2] and texts[1][0].isupper()
            is_name = (
                is_capitalized
                or not is_plain
                or (starts_name and lemmatize_word(lowercase) not in lexicon.VERBS)
            )
            key = lemmatize_word(lowercase) if text.isalpha() else lowercase.strip("`")
            tokens.append(
                StatementToken(
                    text,
                    key,
                    StatementTokenKind.NAME if is_name and text != "%" else StatementTokenKind.WORD,
                    article,
                )
            )
        article = ""
    return tuple(tokens)
