"""Rules for two statements about the same subject."""

from loomwork.memory.facts.contradiction import lexicon, values
from loomwork.memory.facts.contradiction.exclusivity import is_exclusive, is_possibly_exclusive
from loomwork.memory.facts.contradiction.number_changes import classify_number_change
from loomwork.memory.facts.contradiction.relation_types import (
    HIGH_SIMILARITY,
    LOW_SIMILARITY,
    MEDIUM_SIMILARITY,
    FactRelation,
    classify_conflict,
    classify_replacement,
)
from loomwork.memory.facts.contradiction.statements import FactStatement
from loomwork.memory.facts.contradiction.tokens import (
    StatementTokenKind,
    diff_tokens,
    get_content_keys,
    get_token_keys,
    has_value,
)


def classify_same_verb(old: FactStatement, new: FactStatement, similarity: float) -> FactRelation:
    if _is_order_significant(old, new):
        return FactRelation.COEXISTS
    if get_token_keys(old.complement) == get_token_keys(new.complement):
        is_negation = old.is_negated != new.is_negated
        return classify_replacement(old, new) if is_negation else FactRelation.COEXISTS
    if old.is_negated or new.is_negated:
        old_keys, new_keys = get_content_keys(old.complement), get_content_keys(new.complement)
        has_overlapping_negation = old.is_negated != new.is_negated and (
            old_keys <= new_keys or new_keys <= old_keys
        )
        is_limit = old.is_negated == new.is_negated and values.find_dimensions(
            old.complement
        ) & values.find_dimensions(new.complement)
        return classify_conflict(is_limit or (has_overlapping_negation and new.is_change))
    prefix, old_value, new_value, suffix = diff_tokens(old.complement, new.complement)
    if not old_value or not new_value:  # one statement only adds detail
        return classify_conflict(not prefix and not suffix and old.main_verb in lexicon.SINGLE_VALUED_VERBS)
    is_qualified_value = has_value(prefix) and any(
        token.lowercase in lexicon.PREPOSITIONS - {"of"} for token in prefix[-2:]
    )
    if is_qualified_value and not values.is_alternative_pair(
        old_value, new_value, lexicon.PROJECT_EXCLUSIVE_TOOLS
    ):
        return FactRelation.COEXISTS  # the same value in a different context
    if values.is_antonym_pair(old_value, new_value):
        is_schedule_or_state = old.main_verb not in lexicon.MULTI_VALUED_VERBS and not has_value(prefix)
        is_condition = any(token.lowercase in lexicon.CONNECTIVES or token.text == "for" for token in prefix)
        return (
            classify_replacement(old, new)
            if is_schedule_or_state and not is_condition
            else FactRelation.CONFLICTS
        )
    is_naming = (
        old.main_verb in lexicon.NAMING_VERBS
        and bool(old.all_words & lexicon.COPULAS)
        and not prefix
        and not suffix
    )
    if (
        is_naming
        and len(old_value) == len(new_value) == 1
        and not (old_value[0].text.isalpha() or new_value[0].text.isalpha())
    ):
        return classify_replacement(old, new)
    # For example, "is owned by".
    is_single_valued = bool(prefix) and prefix[0].lowercase in lexicon.SINGLE_VALUED_VERBS.get(
        old.main_verb, ()
    )
    if old.main_verb in lexicon.MULTI_VALUED_VERBS and not is_single_valued and "only" not in new.all_words:
        return classify_conflict(
            values.get_dimension(old_value)
            and values.get_dimension(old_value) == values.get_dimension(new_value)
        )
    if any(token.lowercase in lexicon.CONNECTIVES for token in prefix):
        return classify_conflict(similarity >= HIGH_SIMILARITY)
    if values.get_dimension(old_value) is not None and values.get_dimension(new_value) is not None:
        return classify_number_change(old, new, prefix, old_value, new_value, suffix)
    if is_exclusive(old, new, prefix, old_value, new_value, suffix):
        return classify_replacement(old, new)
    return classify_conflict(is_possibly_exclusive(old, new, prefix, old_value, new_value, similarity))


def _is_order_significant(old: FactStatement, new: FactStatement) -> bool:
    """Return whether the subjects differ in a significant order: "from A to B" and "from B to A"."""
    is_directed = any(
        token.lowercase in lexicon.PREPOSITIONS - {"of", "for"} for token in old.subject + new.subject
    )
    function_words = [
        {token.key for token in statement.subject if token.kind is StatementTokenKind.FUNCTION_WORD}
        - {"of", "for", ","}
        for statement in (old, new)
    ]
    has_two_names = (
        sum(token.kind in (StatementTokenKind.NAME, StatementTokenKind.NUMBER) for token in old.subject) > 1
    )
    return get_token_keys(old.subject) != get_token_keys(new.subject) and (
        is_directed or has_two_names or function_words[0] != function_words[1]
    )


def classify_different_verb(old: FactStatement, new: FactStatement, similarity: float) -> FactRelation:
    if not old.topic:
        return FactRelation.COEXISTS
    common_dimensions = values.find_dimensions(old.complement) & values.find_dimensions(new.complement)
    if new.main_verb in lexicon.CHANGE_VERBS and new.is_past and not new.is_negated and not old.is_negated:
        target = new.complement[1:] if get_token_keys(new.complement[:1]) == ("to",) else ()
        value = (
            old.complement[1:]
            if old.complement and old.complement[0].kind is StatementTokenKind.FUNCTION_WORD
            else old.complement
        )
        is_setting = old.main_verb in lexicon.SELECTION_VERBS or old.main_verb in lexicon.SINGLE_VALUED_VERBS
        if (
            target
            and value
            and is_setting
            and not old.is_past
            and get_token_keys(target) != get_token_keys(value)
        ):
            unit = values.get_dimension(value)
            is_number = unit == values.get_dimension(target) is not None and bool(
                unit or old.main_verb == "be"
            )
            is_location = old.complement[0].text in ("in", "at", "under") and values.has_same_format(
                value, target
            )
            if (
                is_number
                or is_location
                or values.is_alternative_pair(value, target)
                or values.is_new_version(value, target)
            ):
                return FactRelation.REPLACES
        return classify_conflict(similarity >= MEDIUM_SIMILARITY)
    if (old.is_past and not old.is_change) or {old.main_verb, new.main_verb} & lexicon.MULTI_VALUED_VERBS:
        return FactRelation.COEXISTS
    if common_dimensions or (
        new.is_change and not (new.complement and values.is_descriptive(new.complement))
    ):
        return classify_conflict(similarity >= LOW_SIMILARITY)
    has_exclusive_pair = values.has_alternative_pair(
        old.complement, new.complement
    ) or values.has_antonym_pair(old.tokens, new.tokens)
    return classify_conflict(has_exclusive_pair and similarity >= MEDIUM_SIMILARITY)
