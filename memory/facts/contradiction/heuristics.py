"""A heuristic for contradictions that are worded too differently for the rules in `relations`.

Semantic similarity alone cannot distinguish a new value from another aspect of the same subject, so each
feature below adjusts it. The weights are in units of similarity, and were tuned on
tests/memory/facts/data/tuning.txt.
"""

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.statements import FactStatement
from loomwork.memory.facts.contradiction.tokens import StatementTokenKind, get_token_keys

_CONFLICT_THRESHOLD, _NOTE_CONFLICT_THRESHOLD = 0.55, 0.8


def is_possible_contradiction(
    old_statements: tuple[FactStatement, ...], new_statements: tuple[FactStatement, ...], similarity: float
) -> bool:
    old, new = old_statements[0], new_statements[0]
    if (new.all_words - old.all_words) & (lexicon.HEDGES | lexicon.ADDITIVE_WORDS):
        return False
    if min(len(old_statements), len(new_statements)) > 1 or not (old.verb or new.verb):
        # A heading or a multi-sentence note is similar to others on its topic, regardless of its claims.
        return (
            similarity >= _NOTE_CONFLICT_THRESHOLD
            and get_token_keys(old.tokens[:2]) == get_token_keys(new.tokens[:2])
            and not old.is_past
        )
    old_change_words = _find_change_words(old_statements)
    new_change_words = _find_change_words(new_statements)
    old_numbers, new_numbers = (
        {token.key for token in statement.tokens if token.kind is StatementTokenKind.NUMBER}
        for statement in (old, new)
    )
    has_same_topic, has_same_verb = old.topic == new.topic, old.verb == new.verb != ""
    weighted_features = (
        (+0.3, new_change_words - old_change_words),
        (-0.3, new_change_words and old_change_words),  # two events
        (-0.25, old.is_past and not old.is_change),
        (-0.2, old_numbers - new_numbers and new_numbers - old_numbers),  # the rules found no conflict
        (-0.2, has_same_topic and not has_same_verb),  # another aspect of the same subject
        (-0.3, has_same_topic and has_same_verb),  # the rules are more accurate for this case
        (
            -0.35,
            has_same_topic
            and has_same_verb
            and old.main_verb != "be"
            and get_token_keys(old.complement[:1]) != get_token_keys(new.complement[:1]),
        ),
        (-0.2, has_same_verb and not has_same_topic),
        (-0.3, has_same_verb and new.main_verb in lexicon.MULTI_VALUED_VERBS),
        (
            -0.3,
            old.verb == new.verb
            and any(
                token.kind is StatementTokenKind.NAME and token.key not in new.content
                for token in old.subject
            ),
        ),
        (
            -0.3,
            not has_same_topic
            and old.subject
            and get_token_keys(old.subject[-1:]) == get_token_keys(new.subject[-1:]),
        ),
    )
    return (
        similarity + sum(weight for weight, is_present in weighted_features if is_present)
        >= _CONFLICT_THRESHOLD
    )


def _find_change_words(statements: tuple[FactStatement, ...]) -> set[str]:
    all_words = {word for statement in statements for word in statement.all_words}
    past_change_verbs = {
        word
        for word in all_words
        if word.endswith("ed")
        and lexicon.lemmatize_word(word) in lexicon.CHANGE_VERBS | lexicon.COMPLETION_VERBS
    }
    return (
        past_change_verbs
        | all_words & lexicon.CHANGE_ADVERBS
        | all_words & {"gone", "back", "left", "since", "favour", "favor"}
    )
