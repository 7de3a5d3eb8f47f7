"""Restore Rust unit tests item by item, because they are in the same file as the code that they test."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loomwork.graders.protection.shared_files import UnparseableFileError

if TYPE_CHECKING:
    from tree_sitter import Node

_MACRO_START, _MACRO_END = b"file!{", b"\n}"
# Valid Rust that the grammar rejects in a token tree: `~`, and underscores in a Unicode escape.
_UNSUPPORTED_TOKEN = re.compile(rb"~|(?<=\\u\{)\w+")
# Item keyword -> the attribute that marks such an item as a test.
_TEST_ATTRIBUTE_BY_KEYWORD = {
    "mod": re.compile(rb"cfg\s*\(\s*(?:all\s*\((?:[^()]|\([^()]*\))*?)?\btest\b"),
    "fn": re.compile(rb"\#\[(?:\w+::)*test\b"),
}

# The names of the enclosing modules and functions, followed by the item's name.
type _ItemPath = tuple[bytes, ...]


@dataclass(frozen=True)
class _RustItem:
    """A module or function. `span` includes its attributes."""

    path: _ItemPath
    span: slice
    is_test: bool


def has_inline_tests(source: bytes) -> bool:
    has_test_attribute = any(pattern.search(source) for pattern in _TEST_ATTRIBUTE_BY_KEYWORD.values())
    return has_test_attribute and any(item.is_test for item in _parse_items(source).values())


def restore_inline_tests(parent: bytes, candidate: bytes) -> bytes | None:
    """Return `candidate` with the test items of `parent` restored, or None if they are unchanged."""
    candidate_items = _parse_items(candidate)
    edits: list[tuple[slice, bytes]] = []
    restored_end = 0
    for key, item in _parse_items(parent).items():
        if item.is_test and item.span.start >= restored_end:
            restored_end, text = item.span.stop, parent[item.span]
            if key in candidate_items:
                edits.append((candidate_items[key].span, text))
            else:
                edits.append((slice(len(candidate), len(candidate)), b"\n" + text + b"\n"))
    parts, position = [], 0
    for span, text in sorted(edits, key=lambda edit: edit[0].start):
        parts += [candidate[position : span.start], text]
        position = span.stop
    restored = b"".join([*parts, candidate[position:]])
    return None if restored == candidate else restored


def _parse_items(source: bytes) -> dict[tuple[_ItemPath, int], _RustItem]:
    """Return the modules and functions in source order, keyed by path and occurrence number."""
    items = {}
    occurrence_counts: Counter[_ItemPath] = Counter()
    for item in _find_items(_parse_token_tree(source), scope=()):
        occurrence_counts[item.path] += 1
        items[item.path, occurrence_counts[item.path]] = item
    return items


def _parse_token_tree(source: bytes) -> Node:
    """Parse `source` as the body of a macro invocation, which requires only balanced delimiters.

    Parsing it as Rust items would miss the tests inside macros such as `proptest!`, and would reject
    syntax that is newer than the grammar.
    """
    from loomwork.compress.syntax import parse_source

    # Both replacements preserve the byte offsets.
    body = source.removeprefix(codecs.BOM_UTF8).rjust(len(source))
    body = _UNSUPPORTED_TOKEN.sub(lambda match: b"0" * len(match[0]), body)
    root = parse_source(_MACRO_START + body + _MACRO_END, "rust").root_node
    if root.has_error or root.child_count != 1:
        raise UnparseableFileError
    return root.children[0].children[-1]


def _find_items(token_tree: Node, scope: _ItemPath) -> Iterator[_RustItem]:
    """Yield the modules and functions at any depth of `token_tree`, each before those that it contains."""
    tokens = [token for token in token_tree.children if not token.is_extra]  # Comments are extras.
    kinds = [token.children[0].type if token.type == "token_tree" else token.type for token in tokens]
    item_path, header_start, keyword_index = None, 0, 0
    for index, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        if kind in _TEST_ATTRIBUTE_BY_KEYWORD and kinds[index + 1] == "identifier":
            item_path = (*scope, _join_tokens(tokens[index + 1]))
            header_start, keyword_index = _find_header_start(kinds, index), index
        elif item_path and kind in ("{", ";"):
            header = b"".join(map(_join_tokens, tokens[header_start:keyword_index]))
            offset = len(_MACRO_START)
            span = slice(tokens[header_start].start_byte - offset, token.end_byte - offset)
            yield _RustItem(
                item_path, span, bool(_TEST_ATTRIBUTE_BY_KEYWORD[kinds[keyword_index]].search(header))
            )
            yield from _find_items(token, item_path)
            item_path = None
        elif token.type == "token_tree":
            yield from _find_items(token, scope)


def _find_header_start(kinds: list[str], keyword_index: int) -> int:
    """Return the index of the first attribute or modifier of the item at `keyword_index`."""
    index = keyword_index
    while True:
        if kinds[index - 2 : index] in (["#", "["], ["pub", "("]):
            index -= 2
        elif kinds[index - 1] in ("pub", "async"):
            index -= 1
        else:
            return index


def _join_tokens(node: Node) -> bytes:
    """Return the text of `node` without whitespace, comments and literals."""
    if node.type == "token_tree":
        return b"".join(map(_join_tokens, node.children))
    return b"" if node.is_extra or node.type.endswith("_literal") else node.text or b""
