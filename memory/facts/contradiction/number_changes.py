"""Rules for statements that differ in a number."""

from loomwork.memory.facts.contradiction import lexicon, values
from loomwork.memory.facts.contradiction.relation_types import FactRelation
from loomwork.memory.facts.contradiction.statements import FactStatement, has_no_subject
from loomwork.memory.facts.contradiction.tokens import (
    StatementTokenKind,
    TokenSequence,
    diff_tokens,
    get_token_keys,
)


def has_new_bound(old: FactStatement, new: FactStatement) -> bool:
    """Return whether the statements differ only in a limit or a rate. This tolerates a misparsed verb."""
    prefix, old_value, new_value, suffix = diff_tokens(old.tokens, new.tokens)
    unit = values.get_dimension(old_value)
    if (
        unit is None
        or unit != values.get_dimension(new_value)
        or len(prefix) < 3
        or values.is_same_amount(old_value, new_value)
    ):
        return False
    if (
        len(prefix) < len(old.subject) < len(old.tokens)
        and prefix[-1].kind is StatementTokenKind.FUNCTION_WORD
    ):
        return False  # the number restricts the subject: "files over 5 MB are sent in parts"
    is_bound = (
        prefix[-1].key in lexicon.LIMIT_WORDS
        or (
            prefix[-1].key in lexicon.UNIT_LIMIT_WORDS
            and bool(values.get_dimension(old_value + suffix[:1]) or unit)
        )
        or (
            prefix[-1].text in ("of", "to", "at")
            and prefix[-2].key in lexicon.LIMIT_WORDS | lexicon.PROPERTY_NOUNS
        )
        or "per" in get_token_keys(suffix[:3])
    )
    has_same_modality = (
        old.is_negated == new.is_negated and not (old.all_words ^ new.all_words) & lexicon.HEDGES
    )
    is_event = old.all_words & lexicon.PAST_FORMS or (
        old.is_past and old.main_verb not in lexicon.LIMIT_WORDS
    )
    is_multi_valued = (
        old.main_verb in lexicon.MULTI_VALUED_VERBS
        or new.all_words & lexicon.ADDITIVE_WORDS
        or old.topic & lexicon.MULTI_INSTANCE_NOUNS
    )
    return is_bound and has_same_modality and not (is_event or is_multi_valued or has_no_subject(old))


def classify_number_change(
    old: FactStatement,
    new: FactStatement,
    prefix: TokenSequence,
    old_value: TokenSequence,
    new_value: TokenSequence,
    suffix: TokenSequence,
) -> FactRelation:
    if values.get_dimension(old_value) != values.get_dimension(new_value) or values.is_same_amount(
        old_value, new_value
    ):
        return FactRelation.COEXISTS
    if (old.is_past and not old.is_change) or (new.is_past and not (new.is_change or old.is_past)):
        return FactRelation.COEXISTS
    unit = values.get_dimension(old_value) or values.get_dimension(old_value + suffix[:1])
    label = prefix[-1] if prefix and prefix[-1].kind is not StatementTokenKind.FUNCTION_WORD else None
    if label and not unit:
        # Unless it is a version, a number after a noun identifies one of many: "port 80", "RFC 7231".
        is_version = label.kind is StatementTokenKind.NAME and not label.text.isupper() and len(prefix) <= 3
        is_version |= (
            label.lowercase == "version"
            or "." in old_value[0].text
            or (prefix == old.complement[:1] == (label,) and old.main_verb == "be")
        )
        # A server often listens on several well-known ports, but rarely on several high ports.
        is_address = (
            label.lowercase == "port"
            and old.main_verb in lexicon.SERVING_VERBS
            and max(len(old_value[0].key), len(new_value[0].key)) > 3
        )
        is_matrix = old.topic & {"ci", "test", "matrix"} and old.main_verb in ("run", "build")
        if is_matrix or not (is_version or is_address):
            return FactRelation.CONFLICTS
    if not unit and not prefix and old.main_verb not in ("be", "default"):
        return FactRelation.CONFLICTS
    is_setting = old.main_verb in (
        lexicon.SCHEDULING_VERBS if unit == "date" else lexicon.ASSIGNMENT_VERBS | lexicon.SERVING_VERBS
    )
    is_bound = unit in ("time", "size", "share") or new.is_change
    has_other_value = any(token.kind is StatementTokenKind.NUMBER for token in prefix)
    is_certain = (
        (is_setting or is_bound) and not has_other_value and not old.topic & lexicon.MULTI_INSTANCE_NOUNS
    )
    return FactRelation.REPLACES if is_certain else FactRelation.CONFLICTS
