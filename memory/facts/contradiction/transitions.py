"""Transitions, which name what was abandoned: "moved from A to B", "B instead of A", "A was renamed to B"."""

from itertools import pairwise

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.lexicon import lemmatize_word
from loomwork.memory.facts.contradiction.relation_types import FactRelation
from loomwork.memory.facts.contradiction.statements import FactStatement
from loomwork.memory.facts.contradiction.tokens import (
    StatementTokenKind,
    TokenSequence,
    get_content_keys,
    get_token_keys,
)

_REPLACE_STEM, _RENAME_STEM = lemmatize_word("replace"), lemmatize_word("rename")
_REMOVAL_VERBS = frozenset(map(lemmatize_word, ("drop", "remove", "abandon", "retire")))


def classify_transition(old: FactStatement, new: FactStatement) -> FactRelation | None:
    """Return the relation if `new` abandons something that `old` mentions, otherwise None."""
    if not (transition := _parse_transition(new)):
        return None
    abandoned, adopted = map(get_content_keys, transition)
    if not abandoned or not abandoned <= old.content or old.is_negated or (adopted - abandoned) & old.content:
        return None
    incidental_words = lexicon.ASSIGNMENT_VERBS | {"instead", "go", lexicon.lemmatize_word("handle")}
    old_topic = (
        {
            token.key
            for token in old.tokens
            if token.kind not in (StatementTokenKind.FUNCTION_WORD, StatementTokenKind.NUMBER)
        }
        - lexicon.PROJECT_SYNONYMS
        - abandoned
    )
    new_topic = new.content - abandoned - adopted
    # Ignore the verbs that describe how the abandoned item was used, and its details after "with".
    abandoned_index = next(index for index, token in enumerate(old.tokens) if token.key in abandoned)
    suffix = old.tokens[abandoned_index + len(abandoned) :]
    details = get_content_keys(suffix) if get_token_keys(suffix[:1]) == ("with",) else frozenset()
    verbs = {old.main_verb, *(token.key for previous, token in pairwise(old.tokens) if previous.text == "to")}
    old_only_terms = old_topic - new_topic - details - (verbs & incidental_words)
    new_only_terms = new_topic - old_topic - ({new.main_verb, "instead"} & incidental_words)
    is_project_wide = (
        not new_only_terms
        and not new_topic - incidental_words
        and bool(adopted)
        and abandoned_index > len(old.subject)
    )
    is_project_wide &= old.main_verb in incidental_words - {"be", lexicon.HAVE_STEM} and not suffix
    is_same_subject = bool(old.topic) and new.topic == old.topic and not new_only_terms and bool(adopted)
    if (is_project_wide or is_same_subject or not (old_only_terms or new_only_terms)) and not old.is_past:
        return FactRelation.REPLACES
    is_different_context = (
        old_only_terms and new_only_terms and not (old_topic & new_topic) - incidental_words
    )
    return FactRelation.COEXISTS if is_different_context or old.is_past else FactRelation.CONFLICTS


def _parse_transition(statement: FactStatement) -> tuple[TokenSequence, TokenSequence] | None:
    """Return the abandoned and the adopted phrase, or None if `statement` is not a transition."""
    complement, subject, verb = statement.complement, statement.subject, statement.main_verb
    if statement.is_negated:
        return None
    if abandoned := _find_phrase_after(complement, "instead", "of"):
        return abandoned, _take_phrase(
            complement[1:] if complement[0].kind is StatementTokenKind.FUNCTION_WORD else complement,
            "instead",
        )
    if verb not in lexicon.CHANGE_VERBS or not (statement.is_past or verb == _REPLACE_STEM):
        return None
    if (abandoned := _find_phrase_after(complement, "from")) and (
        adopted := _find_phrase_after(complement, "to")
    ):
        return abandoned, adopted
    if verb in (_REPLACE_STEM, _RENAME_STEM):
        adopted = (
            _find_phrase_after(complement, "to")
            if verb == _RENAME_STEM
            else _find_phrase_after(complement, "with") or _find_phrase_after(complement, "by")
        )
        return _take_phrase(complement) or subject, adopted or subject
    return (_take_phrase(complement) or subject, ()) if verb in _REMOVAL_VERBS else None


def _find_phrase_after(tokens: TokenSequence, *marker: str) -> TokenSequence:
    for index in range(len(tokens)):
        if tuple(token.text for token in tokens[index : index + len(marker)]) == marker:
            return _take_phrase(tokens[index + len(marker) :])
    return ()


def _take_phrase(tokens: TokenSequence, stop_word: str = "") -> TokenSequence:
    end_indexes = (
        index
        for index, token in enumerate(tokens)
        if token.kind is StatementTokenKind.FUNCTION_WORD or token.text == stop_word
    )
    return tokens[: next(end_indexes, len(tokens))]
