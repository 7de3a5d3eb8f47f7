"""Predicates for whether two values are of the same category, so that one can replace the other."""

import re

from loomwork.memory.facts.contradiction import lexicon
from loomwork.memory.facts.contradiction.tokens import StatementToken, StatementTokenKind, TokenSequence

_ADJECTIVE_SUFFIX = re.compile(r"(?:[a-z]{3}(?:ed|ful|able|ible|ous|less|ive)|-[a-z]{4,})$")
# Such as `us-east-1` or `europe-west4`.
_CLOUD_REGION_NAME = re.compile(r"[a-z]+(?:-[a-z]+)+-?\d")


def get_dimension(value: TokenSequence) -> str | None:
    """Return the dimension of a number with a unit, "" for a bare number, or None for any other value."""
    match value:
        case (StatementToken(kind=StatementTokenKind.NUMBER),):
            return ""
        case (StatementToken(kind=StatementTokenKind.NUMBER), unit) if (
            unit.kind is not StatementTokenKind.FUNCTION_WORD
        ):
            return lexicon.UNITS[unit.lowercase][0] if unit.lowercase in lexicon.UNITS else unit.key
    return None


def find_dimensions(tokens: TokenSequence) -> set[str]:
    return {
        dimension for index in range(len(tokens)) if (dimension := get_dimension(tokens[index : index + 2]))
    }


def is_same_amount(first: TokenSequence, second: TokenSequence) -> bool:
    """Return whether both quantities are equal after unit conversion, such as 60 seconds and 1 minute."""
    try:
        first_amount, second_amount = (
            float(number.key) * lexicon.UNITS[unit.lowercase][1] for number, unit in (first, second)
        )
    except ValueError, KeyError:
        return False
    return first_amount == second_amount and get_dimension(first) not in ("clock", "date")


def is_new_version(first: TokenSequence, second: TokenSequence) -> bool:
    return (
        len(first) == len(second) == 2
        and first[0].key == second[0].key
        and first[1].kind is second[1].kind is StatementTokenKind.NUMBER
    )


def is_name(value: TokenSequence) -> bool:
    """Return whether `value` is a single name: not a list, and without a location or purpose."""
    return any(token.kind is StatementTokenKind.NAME for token in value) and all(
        token.kind in (StatementTokenKind.NAME, StatementTokenKind.NUMBER) for token in value
    )


def is_phrase(value: TokenSequence) -> bool:
    return len(value) <= 4 and all(token.kind is not StatementTokenKind.FUNCTION_WORD for token in value)


def is_descriptive(value: TokenSequence) -> bool:
    """Return whether `value` is a description, such as "versioned" or "a monolith". These can coexist."""
    last_token = value[-1]
    return value[0].article in ("a", "an") or bool(
        _ADJECTIVE_SUFFIX.search(last_token.text) and not _classify_format(last_token.text)
    )


def is_antonym_pair(first: TokenSequence, second: TokenSequence) -> bool:
    first_tokens, second_tokens = (
        value[1:] if len(value) == 2 and value[0].text == "in" else value for value in (first, second)
    )
    return len(first_tokens) == len(second_tokens) == 1 and any(
        {first_tokens[0].key, second_tokens[0].key} <= group for group in lexicon.ANTONYM_GROUPS
    )


def is_alternative_pair(
    first: TokenSequence, second: TokenSequence, groups: list[frozenset[str]] = lexicon.ALTERNATIVE_TOOLS
) -> bool:
    """Return whether both values are tools in the same group, ignoring version numbers."""
    first_names, second_names = (
        [token.lowercase.strip("`") for token in value if token.kind is not StatementTokenKind.NUMBER]
        for value in (first, second)
    )
    return len(first_names) == len(second_names) == 1 and any(
        {*first_names, *second_names} <= group for group in groups
    )


def is_weekday_pair(first: TokenSequence, second: TokenSequence) -> bool:
    return len({value[0].lowercase.removesuffix("s") for value in (first, second)} & lexicon.WEEKDAYS) == 2


def is_known_tool(value: TokenSequence) -> bool:
    return is_alternative_pair(value, value)


def has_alternative_pair(first: TokenSequence, second: TokenSequence) -> bool:
    first_words, second_words = ({token.lowercase for token in tokens} for tokens in (first, second))
    return any(
        group & (first_words - second_words) and group & (second_words - first_words)
        for group in lexicon.ALTERNATIVE_TOOLS
    )


def has_antonym_pair(first: TokenSequence, second: TokenSequence) -> bool:
    first_keys, second_keys = (
        {token.key for token in tokens if token.kind is StatementTokenKind.WORD} for tokens in (first, second)
    )
    return any(
        group & (first_keys - second_keys) and group & (second_keys - first_keys)
        for group in lexicon.ANTONYM_GROUPS
    )


def has_same_format(first: TokenSequence, second: TokenSequence) -> bool:
    """Return whether both values are URLs, images, paths, commands, regions, or versions of one name."""
    return (
        len(first) == len(second) == 1
        and _classify_format(first[0].text) == _classify_format(second[0].text) != ""
    )


def is_region_pair(first: TokenSequence, second: TokenSequence) -> bool:
    return has_same_format(first, second) and _classify_format(first[0].text) == "region"


def _classify_format(text: str) -> str:
    unquoted = text.strip("`")
    if re.match(r"\w+://|[\w-]+(?:\.[\w-]+){2,}$", unquoted):
        return "address"
    if re.fullmatch(r"[\w/-]+:[\w.-]+", unquoted):
        return "image"
    if " " in unquoted:
        return "command"
    if "/" in unquoted or re.search(r"\w\.[a-z]{2,4}$", unquoted):
        return "path"
    if _CLOUD_REGION_NAME.fullmatch(unquoted):
        return "region"
    return re.sub(r"[\d.]+", "0", unquoted) if re.search(r"\d", unquoted) else ""
