"""Finds the verb of a sentence."""

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.tokens import StatementToken, StatementTokenKind, TokenSequence


def find_verb(tokens: TokenSequence, *, is_imperative: bool) -> int:
    """Return the index of the verb, or `len(tokens)` if there is none.

    Many nouns are also verbs, so the most reliable indicators are tried first.
    """
    auxiliary_index = next((index for index, token in enumerate(tokens) if _is_auxiliary(token)), len(tokens))
    clause_index = next(
        (
            index
            for index, token in enumerate(tokens)
            if token.lowercase in lexicon.CONNECTIVES and token.text not in ",()"
        ),
        None,
    )
    if auxiliary_index < len(tokens) and (clause_index is None or auxiliary_index < clause_index):
        return auxiliary_index
    is_relative = (
        clause_index is not None
        and 0 < clause_index <= 4
        and tokens[clause_index].lowercase in ("that", "which", "who", "where")
    )
    if (
        is_relative
        and tokens[0].article
        and not any(token.key in lexicon.ASSIGNMENT_VERBS for token in tokens[1:clause_index])
    ):
        # "The job that sends mail is slow"
        return next(
            (index for index in range((clause_index or 0) + 2, len(tokens)) if tokens[index].key == "be"),
            len(tokens),
        )
    if is_imperative and tokens and tokens[0].kind is StatementTokenKind.WORD:
        return 0
    candidate_indexes = [
        index
        for index in range(1, len(tokens))
        if tokens[index].text in ":=" or _is_finite_verb(tokens[index - 1], tokens[index])
    ]
    lexicon_indexes = [
        index
        for index in candidate_indexes
        if tokens[index].key in lexicon.VERBS or tokens[index].text in ":="
    ]
    lexicon_indexes = [
        index
        for index in lexicon_indexes
        if not (index + 1 in lexicon_indexes and _is_noun_before_verb(tokens[index:]))
    ]
    inflected_indexes = [
        index
        for index in candidate_indexes
        if index + 1 < len(tokens) and tokens[index].text.endswith(("s", "ed"))
    ]
    if (
        tokens
        and not lexicon_indexes
        and auxiliary_index == len(tokens)
        and not tokens[0].article
        and _is_imperative(tokens[0])
    ):
        return 0
    if lexicon_indexes:
        return lexicon_indexes[0]
    return inflected_indexes[0] if inflected_indexes and auxiliary_index == len(tokens) else auxiliary_index


def _is_auxiliary(token: StatementToken) -> bool:
    # The kind excludes the month May.
    return token.kind is StatementTokenKind.FUNCTION_WORD and token.lowercase in lexicon.AUXILIARIES


def _is_noun_before_verb(tokens: TokenSequence) -> bool:
    """Return whether `tokens` start with a noun and a verb: "logs go to S3", not "builds packages"."""
    first, second, *remaining_tokens = tokens
    if first.key not in lexicon.NOUN_VERB_HOMOGRAPHS or not remaining_tokens:
        return False
    return (
        second.key not in lexicon.NOUN_VERB_HOMOGRAPHS
        or remaining_tokens[0].lowercase in lexicon.PREPOSITIONS
    )


def _is_imperative(token: StatementToken) -> bool:
    return (
        token.kind is StatementTokenKind.WORD
        and token.key in lexicon.VERBS
        and not token.text.endswith(("s", "ed", "ing"))
    )


def _is_finite_verb(previous_token: StatementToken, token: StatementToken) -> bool:
    if (
        token.kind is not StatementTokenKind.WORD
        or token.article
        or previous_token.lowercase in lexicon.PREPOSITIONS
    ):
        return False
    is_plural = previous_token.text.endswith("s") or previous_token.lowercase in ("we", "they", "i", "you")
    return is_plural or token.text.endswith(("s", "ed")) or token.text in lexicon.PAST_FORMS


def is_verb_continuation(tokens: TokenSequence) -> bool:
    """Return whether the word after the auxiliary `tokens[0]` is part of the verb."""
    auxiliary, word, *remaining_tokens = tokens
    if word.lowercase in lexicon.AUXILIARIES:
        return True
    if word.kind is not StatementTokenKind.WORD or word.article:
        return False
    is_participle = word.text.endswith("ed") or (word.key in lexicon.VERBS and not word.text.endswith("s"))
    if auxiliary.lowercase in lexicon.COPULAS:
        # True for "is stored in S3" and "is valid for an hour". In "is enabled", the participle is the value.
        is_value = any(word.key in group for group in lexicon.ANTONYM_GROUPS)
        return (
            bool(remaining_tokens)
            and not is_value
            and (is_participle or remaining_tokens[0].lowercase in lexicon.PREPOSITIONS)
        )
    return is_participle or auxiliary.lowercase not in ("has", "have", "had")
