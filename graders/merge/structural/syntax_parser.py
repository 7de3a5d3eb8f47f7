"""Converts a tree-sitter tree into `Node`s, without losing a byte of the source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import tree_sitter

from loomwork.compress.syntax.languages import parse_source
from loomwork.graders.merge.structural.classification import classify_node
from loomwork.graders.merge.structural.nodes import (
    Gap,
    Node,
    NodeRank,
    NodeRole,
    create_root,
    require_bounded_siblings,
)
from loomwork.graders.merge.structural.prose_parser import parse_embedded_prose
from loomwork.graders.merge.structural.scopes import SyntaxScope
from loomwork.graders.merge.structural.syntax_kinds import (
    ATTRIBUTE_KINDS,
    BLOCK_KINDS,
    COMMA_LIST_KINDS,
    TRANSPARENT_KINDS_BY_LANGUAGE,
    is_atomic,
    is_comment,
)
from loomwork.workers.base.jsonc import blank_comments, blank_trailing_commas

_COMMENT = rb"/\*(?s:.*?)\*/|(?://|#|--)[^\r\n]*"
# What follows a node on its last line: a comma, and a comment.
_NODE_SUFFIX = re.compile(
    rb"(,)?((?:[ \t]*(?:%b))(?=[ \t]*(?:\r?\n|\Z)))?" % _COMMENT.replace(b"(?s:.*?)", b".*?")
)
# Between nodes: whitespace, and then a comment or any text that the grammar does not expose.
_GAP_ITEM = re.compile(rb"(\s*)(?:(%b)|(\S+))" % _COMMENT)
_TRAILING_HASH_COMMENT = re.compile(rb"[ \t]*#[^\r\n]*")
_BRACKET_RANKS = dict.fromkeys("([{", NodeRank.OPENING_BRACKET) | dict.fromkeys(
    ")]}", NodeRank.CLOSING_BRACKET
)
# In these languages a block has no closing token.
_OPEN_ENDED_LANGUAGES = ("python", "toml", "yaml")


@dataclass(frozen=True)
class _ChildSpan:
    syntax: tree_sitter.Node
    parent: tree_sitter.Node
    start: int  # includes any attributes
    end: int


class SyntaxParser:
    def __init__(self, source: bytes, language: str) -> None:
        self._source = source
        self._language = language
        self._root = parse_source(
            _blank_json_extensions(source) if language == "json" else source, language
        ).root_node

    def count_errors(self) -> int:
        error_count, pending_nodes = 0, [self._root]
        while pending_nodes:
            syntax = pending_nodes.pop()
            error_count += syntax.is_error or syntax.is_missing
            pending_nodes += (child for child in syntax.children if child.has_error)
        return error_count

    def parse_file(self, scope: SyntaxScope) -> Node:
        source = self._source
        end = len(source.rstrip())
        children = self._parse_children(self._root, 0, end, scope)
        return create_root(source, children, source[end:])

    def _parse_children(
        self, syntax: tree_sitter.Node, start: int, end: int, scope: SyntaxScope
    ) -> list[Node]:
        """Return the nodes that cover the range from `start` to `end`, which contains `syntax`."""
        source = self._source
        nodes: list[Node] = []
        spans = self._list_child_spans(syntax)
        if start < self._find_start(syntax) and syntax != self._root:  # it has attributes
            spans = [*self._list_attribute_spans(syntax, start), *spans]
        position, has_comma = start, False
        for span, next_span in pairwise([*spans, None, None]):
            gap_end = span.start if span else end
            while item := _GAP_ITEM.match(source, position, gap_end):
                nodes.append(_create_gap_node(item, Gap(has_comma, item[1])))
                position, has_comma = item.end(), False
            if span:
                node = self._create_node(span, Gap(has_comma, source[position : span.start]), scope)
                # The limit keeps an operator such as `//` or `--` from being read as a comment.
                suffix = _NODE_SUFFIX.match(source, span.end, next_span.start if next_span else end)
                assert suffix
                has_comma = bool(suffix[1]) and suffix.end() < end
                position = suffix.end() if has_comma or not suffix[1] else span.end
                comment = source[span.end + has_comma : position]
                nodes.append(replace(node, trailing_comment=comment) if comment else node)
        return nodes

    def _create_node(self, span: _ChildSpan, gap: Gap, scope: SyntaxScope) -> Node:
        syntax, text = span.syntax, self._source[span.start : span.end]
        if not syntax.is_named:
            return Node(
                syntax.type, text, NodeRole.TOKEN, gap, rank=_BRACKET_RANKS.get(syntax.type, NodeRank.BODY)
            )
        node = Node(
            syntax.type,
            text,
            NodeRole.ORDERED,
            gap,
            has_significant_indentation=self._language in ("python", "yaml"),
        )
        if not is_atomic(syntax) and syntax.child_count:
            node = replace(
                node,
                parse_children=lambda: self._parse_children(
                    syntax, span.start, span.end, scope.enter_node(syntax)
                ),
            )
        elif syntax.type == "string" and span.parent.type in BLOCK_KINDS:
            node = replace(node, parse_children=partial(parse_embedded_prose, text))
        return classify_node(node, syntax, span.parent, scope)

    def _list_child_spans(self, syntax: tree_sitter.Node) -> list[_ChildSpan]:
        """Return the children. Each includes the attributes before it and the semicolon after it."""
        spans: list[_ChildSpan] = []
        attribute_start = None
        for child, parent in self._iterate_children(syntax):
            start, end = self._find_start(child), self._find_end(child, parent)
            if start >= end:
                continue
            if child.type in ATTRIBUTE_KINDS and _has_sibling_attributes(parent):
                attribute_start = start if attribute_start is None else attribute_start
            elif child.type == ";" and spans and spans[-1].end == start and _has_sibling_attributes(parent):
                spans[-1] = replace(spans[-1], end=end)
            else:
                spans.append(
                    _ChildSpan(child, parent, start if attribute_start is None else attribute_start, end)
                )
                attribute_start = None
        return spans

    def _list_attribute_spans(self, syntax: tree_sitter.Node, start: int) -> Sequence[_ChildSpan]:
        spans, sibling = [], syntax.prev_sibling
        while sibling and sibling.start_byte >= start:
            if not is_comment(sibling):
                spans.append(_ChildSpan(sibling, syntax, sibling.start_byte, sibling.end_byte))
            sibling = sibling.prev_sibling
        return spans[::-1]

    def _iterate_children(
        self, parent: tree_sitter.Node
    ) -> Iterator[tuple[tree_sitter.Node, tree_sitter.Node]]:
        """Yield each child that is neither a comment nor a comma, with its parent in tree-sitter's tree."""
        require_bounded_siblings(parent.named_child_count)
        for child in parent.children:
            if child.type in TRANSPARENT_KINDS_BY_LANGUAGE.get(self._language, ()):
                yield from self._iterate_children(child)
            elif not is_comment(child) and child.type != ",":
                yield child, parent

    def _find_start(self, syntax: tree_sitter.Node) -> int:
        start = syntax.start_byte
        while start < syntax.end_byte and self._source[start : start + 1].isspace():
            start += 1
        return start

    def _find_end(self, syntax: tree_sitter.Node, parent: tree_sitter.Node) -> int:
        """Return the end of `syntax`, without the whitespace and comments that some grammars include."""
        source, end = self._source, syntax.end_byte
        while end > syntax.start_byte:
            if source[end - 1 : end].isspace():
                end -= 1
            elif (last := syntax.descendant_for_byte_range(end - 1, end)) and is_comment(last):
                end = last.start_byte
            else:
                break
        # A comment on the last line of a block belongs to the block's last child, not to the block.
        is_block = self._language in _OPEN_ENDED_LANGUAGES and parent.type not in COMMA_LIST_KINDS
        if (
            is_block
            and source.find(b"\n", syntax.start_byte, end) >= 0
            and (comment := _TRAILING_HASH_COMMENT.match(source, end))
        ):
            return comment.end()
        return end


def _has_sibling_attributes(parent: tree_sitter.Node) -> bool:
    return parent.type in BLOCK_KINDS or parent.type.endswith(("_list", "_body", "_type"))


def _create_gap_node(item: re.Match[bytes], gap: Gap) -> Node:
    if comment := item[2]:
        return Node(
            "comment", comment, NodeRole.COMMENT, gap, parse_children=partial(parse_embedded_prose, comment)
        )
    return Node("unparsed", item[3], NodeRole.TOKEN, gap)


def _blank_json_extensions(source: bytes) -> bytes:
    """Replace comments and trailing commas with spaces. Latin-1 keeps every offset."""
    return blank_trailing_commas(blank_comments(source.decode("latin-1"))).encode("latin-1")
