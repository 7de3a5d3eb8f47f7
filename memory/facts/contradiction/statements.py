"""A rule-based, approximate parser that splits a sentence into subject, verb and complement."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.lexicon import lemmatize_word
from loomwork.memory.facts.contradiction.tokens import (
    SENTENCE_TOKEN,
    StatementTokenKind,
    TokenSequence,
    classify_tokens,
    get_content_keys,
)
from loomwork.memory.facts.contradiction.verbs import find_verb, is_verb_continuation

_SENTENCE_END = re.compile(r"(?<=[\w)`\"]{3}[.!?])\s+(?=[A-Z`])|(?<=\d[.!?])\s+(?=[A-Z`])|\n+|; ")
_LEADING_LABEL_OR_BULLET = re.compile(
    r"(?i)^(?:(?:update|note|correction|decision|fyi|actually)[:,]|[-*•]) +"
)
_NORMALIZATION_RULES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in {
        r"\b(?:can't|cannot)": "can not",
        r"\bwon't": "will not",
        r"n't\b": " not",
        r"'s\b": "",
        r"\bno longer\b": "now not",
        r"\b(?:any more|these days|from now on|going forward|as of (?:today|now))\b": "now",
        r"\b(?:as well|in addition)\b": "also",
        r"\brather than\b|, not\b": " instead of",
        r"\breact native\b": "React-Native",
        r"\b(?:(?:plans?|going|intends?|needs?) to (?=mov|migrat|switch|replac|upgrad))": "would ",
        r"\bused to (?=be|use|run)": "would ",
        r"\b(?:is|are) set to\b": "is",
        r"(?<=not )(?:need|have) to\b": "must",
        r"^we (?:have )?(raised|lowered|(?:in|de)creased|reduced|bumped|changed|extended|moved|upgraded) "
        r"(?!from |to )(.{1,80}?) (?=from |to )": r"\2 was \1 ",
        rf"\b({'|'.join(lexicon.MONTHS)}) (\d\d?)(?:st|nd|rd|th)?\b": r"\2 \1",
        r"\bup to (?=\d)": "",
        r"\bevery (?=second|minute|hour|day|week|month|year)": "every 1 ",
        r"\bgit(hub|lab) (actions|ci)\b": r"Git\1-\2",
    }.items()
]


@dataclass(frozen=True)
class FactStatement:
    tokens: TokenSequence  # without articles, negations or filler words
    subject: TokenSequence
    verb: str  # the verb's key, preceded by any modals; empty if no verb was found
    complement: TokenSequence
    all_words: frozenset[str]  # every word, in lower case
    topic: frozenset[str]  # the subject's keys; empty for the project itself
    content: frozenset[str]  # the keys of all tokens except function words and project synonyms
    is_negated: bool
    is_past: bool  # describes a past event, which remains true

    @property
    def main_verb(self) -> str:
        return self.verb.rpartition(" ")[2]

    @property
    def is_hedged(self) -> bool:
        return bool(self.all_words & lexicon.HEDGES) or "?" in self.all_words

    @property
    def is_change(self) -> bool:
        return bool(self.all_words & lexicon.CHANGE_ADVERBS) or (
            self.main_verb in lexicon.CHANGE_VERBS and self.is_past
        )


@lru_cache(maxsize=4096)
def parse_statements(text: str) -> tuple[FactStatement, ...]:
    """Return one statement for each sentence. A heading before a colon is a separate statement."""
    text = _LEADING_LABEL_OR_BULLET.sub("", unicodedata.normalize("NFKC", text).replace("\u2019", "'"))
    for pattern, replacement in _NORMALIZATION_RULES:
        text = pattern.sub(replacement, text)
    statements = []
    for sentence in _SENTENCE_END.split(text):
        heading, _, body = sentence.partition(": ")
        if body and (statement := _parse_sentence(body)).verb and statement.complement:
            statements += [_parse_sentence(heading), statement]
        else:
            statements.append(_parse_sentence(sentence))
    return tuple(statement for statement in statements if statement.tokens) or (statements[0],)


def extract_subject(text: str) -> str:
    first_statement = parse_statements(text)[0]
    return " ".join(
        sorted(first_statement.topic)
        or [first_statement.main_verb, *sorted(get_content_keys(first_statement.complement[-1:]))]
    )


def has_no_subject(statement: FactStatement) -> bool:
    """Return whether the subject is missing or ambiguous, such as "it" or "this function"."""
    return any(
        token.lowercase in ("it", "they") or token.article in ("this", "these")
        for token in statement.tokens[:1]
    ) and bool(statement.topic or not statement.subject)


def _parse_sentence(sentence: str) -> FactStatement:
    texts = SENTENCE_TOKEN.findall(sentence)
    all_words = frozenset(text.lower() for text in texts)
    tokens = classify_tokens(texts)
    start = end = find_verb(
        tokens, is_imperative=bool(texts) and lemmatize_word(texts[0].lower()) in lexicon.IMPERATIVES
    )
    verb, is_past = "", False
    if start < len(tokens):
        while (
            end + 1 < len(tokens)
            and tokens[end].lowercase in lexicon.AUXILIARIES
            and is_verb_continuation(tokens[end:])
        ):
            end += 1
        verb_words = [token.lowercase for token in tokens[start : end + 1]]
        modals = [word for word in verb_words[:-1] if word in ("must", "should", "shall", "can", "may")]
        verb = " ".join((*modals, "be" if verb_words[-1] in (":", "=") else lemmatize_word(verb_words[-1])))
        is_perfect = verb_words[0] in ("has", "have") and len(verb_words) > 1
        is_past = (
            is_perfect or verb_words[0] in lexicon.PAST_FORMS or bool(re.search(r"[^e]ed$", verb_words[0]))
        )
    subject, complement = tokens[:start], tokens[end + 1 :]
    is_bare_name = subject and len(subject) <= 3 and not subject[0].article
    if (
        verb == "be"
        and is_bare_name
        and complement
        and complement[0].article in ("the", "our")
        and complement[0].kind is StatementTokenKind.WORD
    ):
        # Swap subject and complement: the topic of "Postgres is the main database" is the main database.
        subject, complement = (
            complement,
            tuple(
                token._replace(kind=StatementTokenKind.NAME)
                if token.kind is StatementTokenKind.WORD
                else token
                for token in subject
            ),
        )
    return FactStatement(
        tokens=tokens,
        subject=subject,
        verb=verb,
        complement=complement,
        all_words=all_words,
        topic=get_content_keys(subject),
        content=get_content_keys(tokens),
        is_negated=bool(all_words & lexicon.NEGATIONS),
        is_past=is_past,
    )
