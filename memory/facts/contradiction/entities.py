"""Extracts the names and noun phrases that link one fact to another."""

from functools import lru_cache
from itertools import groupby

from loomwork.memory.facts.contradiction.statements import parse_statements
from loomwork.memory.facts.contradiction.tokens import StatementTokenKind, TokenSequence


@lru_cache(maxsize=4096)
def extract_entities(text: str) -> tuple[list[str], list[str]]:
    """Return the entities in the subject of `text`, and the other entities that it mentions."""
    first_statement, *other_statements = parse_statements(text)
    subject_entities = [*_extract_names(first_statement.subject), *_extract_phrases(first_statement.subject)]
    mentioned_entities = [
        *_extract_names(first_statement.complement),
        *_extract_phrases(first_statement.complement)[-1:],
    ]
    mentioned_entities += (
        name for statement in other_statements for name in _extract_names(statement.tokens)
    )
    return list(dict.fromkeys(subject_entities)), list(dict.fromkeys(mentioned_entities))


def _extract_names(tokens: TokenSequence) -> list[str]:
    """Return each sequence of name tokens, including inner function words: `Ruby on Rails`."""
    groups = (
        list(group)
        for is_word, group in groupby(tokens, lambda token: token.kind is StatementTokenKind.WORD)
        if not is_word
    )
    names = []
    for group in groups:
        if name_indexes := [
            index for index, token in enumerate(group) if token.kind is StatementTokenKind.NAME
        ]:
            end = name_indexes[-1] + 1
            end += end < len(group) and group[end].kind is StatementTokenKind.NUMBER
            names.append(" ".join(token.text for token in group[name_indexes[0] : end]))
    return names


def _extract_phrases(tokens: TokenSequence) -> list[str]:
    groups = (
        list(group)
        for is_function_word, group in groupby(
            tokens, lambda token: token.kind is StatementTokenKind.FUNCTION_WORD
        )
        if not is_function_word
    )
    return [
        " ".join(token.text for token in group)
        for group in groups
        if len(group) <= 4 and group[0].kind is not StatementTokenKind.NUMBER
    ]
