"""Decides whether a subject can have only one of two values that are not numbers."""

from loomwork.memory.facts.contradiction import lexicon, values
from loomwork.memory.facts.contradiction.relation_types import (
    HIGH_SIMILARITY,
    LOW_SIMILARITY,
    MEDIUM_SIMILARITY,
)
from loomwork.memory.facts.contradiction.statements import FactStatement
from loomwork.memory.facts.contradiction.tokens import (
    StatementTokenKind,
    TokenSequence,
    get_content_keys,
    get_token_keys,
    has_value,
)


def is_exclusive(
    old: FactStatement,
    new: FactStatement,
    prefix: TokenSequence,
    old_value: TokenSequence,
    new_value: TokenSequence,
    suffix: TokenSequence,
) -> bool:
    """Return whether the subject can have only one of `old_value` and `new_value`."""
    if not all(values.is_name(value) or values.is_phrase(value) for value in (old_value, new_value)):
        return False
    if old.topic & lexicon.MULTI_INSTANCE_NOUNS or (
        not suffix and any(map(values.is_descriptive, (old_value, new_value)))
    ):
        return False
    are_names = values.is_name(old_value) and values.is_name(new_value)
    are_alternatives, has_same_format = (
        values.is_alternative_pair(old_value, new_value),
        values.has_same_format(old_value, new_value),
    )
    if values.is_weekday_pair(old_value, new_value):
        return old.main_verb != lexicon.HAVE_STEM and not old.all_words & {"open", "closed", "off"}
    if (
        old.main_verb == "use"
        and not prefix
        and get_token_keys(suffix[:1]) == ("as",)
        and suffix[-1:] != suffix[:1]
    ):
        return suffix[1].article in ("the", "its", "our", "their")  # "uses a comma as the delimiter"
    has_purpose = any(token.lowercase in ("for", "as", "to", "with") for token in (*prefix[1:], *suffix))
    if old.main_verb == "be" and not any(token.kind is StatementTokenKind.FUNCTION_WORD for token in prefix):
        if prefix and not has_value(prefix):
            return False  # "is a plain wrapper", "is very fast"
        head_noun = next(
            (
                token
                for token, next_token in zip(old.subject, old.subject[1:], strict=False)
                if next_token.kind is StatementTokenKind.FUNCTION_WORD
            ),
            None,
        )
        head_noun = head_noun or (old.subject[-1] if old.subject else None)
        is_role = bool(head_noun and head_noun.key in lexicon.ATTRIBUTE_NOUNS)
        is_role |= bool(
            head_noun and head_noun.text.endswith(("er", "or")) and len(old.subject) > 1
        )  # "error tracker"
        is_setting = (
            bool(head_noun and len(old.subject) == 1 and "_" in head_noun.text) or "=" in old.all_words
        )
        is_unique = bool(old.topic & lexicon.UNIQUENESS_ADJECTIVES)
        # "The database is Postgres" and "the database is slow" are both true.
        is_same_category = are_names and old_value[0].text.isupper() == new_value[0].text.isupper()
        is_same_category |= not (has_value(old_value) or has_value(new_value)) and bool(
            head_noun and head_noun.key in lexicon.PROPERTY_NOUNS
        )
        is_same_category &= not {old_value[-1].key, new_value[-1].key} & lexicon.QUALITY_ADJECTIVES
        is_same_category &= values.is_known_tool(old_value) == values.is_known_tool(new_value)
        return (
            are_alternatives or has_same_format or is_setting or (is_same_category and (is_role or is_unique))
        )
    if old.main_verb == "be":
        return len(prefix) == 1 and "is" in old.all_words and (are_alternatives or has_same_format)
    if old.main_verb in lexicon.SINGLE_VALUED_VERBS:
        has_single_value_preposition = (
            bool(prefix)
            and prefix[0].lowercase in lexicon.SINGLE_VALUED_VERBS[old.main_verb]
            and len(prefix) <= 2
        )
        is_ambiguous = old.main_verb in lexicon.AMBIGUOUS_VERBS
        return has_single_value_preposition and (
            are_alternatives or has_same_format or bool(suffix) or not is_ambiguous
        )
    if old.main_verb in lexicon.SELECTION_VERBS:
        if values.is_alternative_pair(old_value, new_value, lexicon.PROJECT_EXCLUSIVE_TOOLS):
            return old.main_verb not in (
                lexicon.lemmatize_word("require"),
                lexicon.lemmatize_word("need"),
                lexicon.HAVE_STEM,
            )
        if values.is_region_pair(old_value, new_value):
            return old.main_verb == "run"
        is_method = bool(prefix) and prefix[-1].lowercase in ("with", "by", "from")
        if is_method and are_names and new.is_change:
            return True
        is_command = (
            has_same_format
            and is_method
            and (len(prefix) > 1 or bool(old.topic))
            and " " in old_value[0].text
        )
        return is_command or (are_alternatives and (has_purpose or is_method or new.is_change))
    return False


def is_possibly_exclusive(
    old: FactStatement,
    new: FactStatement,
    prefix: TokenSequence,
    old_value: TokenSequence,
    new_value: TokenSequence,
    similarity: float,
) -> bool:
    scopes = [
        get_content_keys(value[index:])
        for value in (old_value, new_value)
        for index, _ in enumerate(value)
        if index and _is_scope_start(value, index)
    ]
    if scopes and (
        values.find_dimensions(old_value) or values.find_dimensions(new_value) or len(scopes) == 2
    ):
        return (
            values.is_name(old_value[:1])
            and old_value[-1].kind is new_value[-1].kind is StatementTokenKind.NAME
            and bool(prefix)
        )
    if new.is_change:
        return not values.is_descriptive(new_value) and not old.is_change and similarity >= LOW_SIMILARITY
    if old.verb.startswith(("can ", "may ")) or (
        not prefix and old_value[0].kind is new_value[0].kind is StatementTokenKind.FUNCTION_WORD
    ):
        return False  # an alternative method, or another aspect: "stored in S3" and "stored for a year"
    if old.main_verb == "be" and not prefix:
        is_value = has_value(old_value) and has_value(new_value) and not values.is_descriptive(old_value)
        return is_value or bool(old.topic & lexicon.ATTRIBUTE_NOUNS) or similarity >= HIGH_SIMILARITY
    if (
        old.main_verb
        in (lexicon.lemmatize_word("need"), lexicon.lemmatize_word("require"), lexicon.HAVE_STEM)
        or not old.topic
    ):
        return values.has_alternative_pair(old_value, new_value) or similarity >= HIGH_SIMILARITY
    if old.main_verb == "use" and not prefix:
        return values.has_alternative_pair(old_value, new_value) or similarity >= 0.65
    return bool(prefix) or (has_value(old_value) and has_value(new_value)) or similarity >= MEDIUM_SIMILARITY


def _is_scope_start(value: TokenSequence, index: int) -> bool:
    return value[index].lowercase in ("in", "on", "for", "during", "when", "without", "per")
