"""Enables, in a parent's test file, the skipped tests that the candidate enables."""

import re
from collections.abc import Iterator

from loomwork.compress.syntax.nodes import get_text, iterate_ancestors
from loomwork.graders.protection.identity.definitions import SuiteFile
from loomwork.graders.protection.identity.imports import ByteEdit
from loomwork.graders.protection.identity.sources import (
    ANNOTATION_TYPES,
    BLOCK_TYPES,
    TokenKind,
    list_chain_names,
)

SKIP_NAME = re.compile(
    r"(?i:skip(if|unless|test|f|now)?)|ignore|Ignore|Disabled|fixme|pending|markTest(Skipped|Incomplete)"
    r"|x(it|test|describe|context|specify)"
)
_SKIP_STATEMENT = re.compile(
    r"(pytestmark = |raise )?((self|\$?this|t|ctx|pytest|unittest)(\.|->))?(mark\.)?"
    r"(?i:skip|pending|markTest)"
)


def list_enabling_edits(parent: SuiteFile, candidate: SuiteFile) -> Iterator[ByteEdit]:
    """Yield an edit for each skip marker of `parent` whose test or group has none in `candidate`."""
    unmarked_owners = {(), *(section.names for section in candidate.sections)} - {
        owner for owner, _ in _find_markers(candidate)
    }
    return (edit for owner, edit in _find_markers(parent) if owner in unmarked_owners)


def _find_markers(file: SuiteFile) -> Iterator[tuple[tuple[str, ...], ByteEdit]]:
    """Yield the names of the section that each marker belongs to, and the edit that removes the marker."""
    source = file.source
    for token in source.tokens:
        if token.kind is TokenKind.LITERAL or not SKIP_NAME.fullmatch(token.text):
            continue
        name = source.root.descendant_for_byte_range(token.start_byte, token.end_byte)
        sections = [
            section
            for section in file.sections
            if section.start_byte <= token.start_byte < section.node.end_byte
        ]
        owner = sections[-1].names if sections else ()
        if not name or (sections and name == sections[-1].name_node):
            continue
        if (
            sections
            and sections[-1].node.type in ("call", "call_expression")
            and name in list_chain_names(sections[-1].node)
        ):
            if token.text.startswith("x"):
                yield owner, (token.start_byte, token.start_byte + 1, b"")
            elif (
                token.text in ("skip", "fixme")
                and source.content[token.start_byte - 1 : token.start_byte] == b"."
            ):
                yield owner, (token.start_byte - 1, token.end_byte, b"")
            continue
        for node in (name, *iterate_ancestors(name)):
            if node.type in ANNOTATION_TYPES:
                yield owner, (*node.byte_range, b"")
            elif (
                node.type == "pair" and token.text == "skip" and (value := node.child_by_field_name("value"))
            ):
                yield owner, (*value.byte_range, b"false")
            elif not (node.parent and node.parent.type in BLOCK_TYPES):
                continue
            elif _SKIP_STATEMENT.match(get_text(node)):
                yield owner, (*node.byte_range, b"pass" if source.language == "python" else b"")
            break
