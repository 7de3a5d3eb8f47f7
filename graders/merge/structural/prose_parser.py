"""Parses line-oriented files: prose, docstrings, and lists such as `requirements.txt`.

Headings nest into sections, and a line contains the lines that are indented below it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

from loomwork.graders.merge.structural.nodes import (
    Gap,
    Node,
    NodeRank,
    NodeRole,
    create_root,
    require_bounded_siblings,
)

_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?([ \t]*)(\S(?:[^\n]*[^\r\n])?)", re.MULTILINE)
_PARAGRAPH = re.compile(rb"\S[^\r\n]*+(?:\r?\n[ \t]*+\S[^\r\n]*+)*+")
_FENCE = re.compile(rb"`{3,}(?=[^`]*$)|~{3,}(?=\w)")
_PREFIXED_HEADING = re.compile(rb"(#{1,6}|={1,6}) +\S")
_HEADING_RULE = re.compile(rb"([-=~^\"'*+#])\1{2,}\s*")
_LIST_ITEM = re.compile(rb"[-*+|](\s|$)|\xe2\x80\xa2")
_NUMBERED_ITEM = re.compile(rb"(\d+)[.)]\s")
_LINK_DEFINITION = re.compile(rb"\[[^\]]+\]:|\.\. [_|][^:]+:|[:@]param\s+\w+")
_VERSION = re.compile(rb"(?:version |release )?\W*v?(\d+(?:\.\w+)+(?:-[a-z][\w.]*)?)")
_CLOSING_DELIMITERS = (b"*/", b'"""', b"'''")

# Returns the role and the key of a line, given without its indentation.
type LineClassifier = Callable[[bytes], tuple[NodeRole, bytes | None]]


@dataclass(frozen=True)
class _Line:
    start: int  # after the indentation
    end: int
    indentation: int
    text: bytes


@dataclass(frozen=True)
class _Span:
    node: Node
    start: int
    end: int
    heading_level: int | None = None


def classify_markup_line(line: bytes) -> tuple[NodeRole, bytes | None]:
    if definition := _LINK_DEFINITION.match(line):
        return NodeRole.MEMBER, definition[0].lower()
    if number := _NUMBERED_ITEM.match(line):  # a list in which every item is `1.` is numbered when rendered
        return NodeRole.MEMBER if number[1] == b"1" else NodeRole.ORDERED, None
    return NodeRole.MEMBER if _LIST_ITEM.match(line) else NodeRole.TEXT, None


def parse_lines(source: bytes, classify_line: LineClassifier, *, has_headings: bool) -> Node:
    """Return the tree of a file."""
    parser = _LineParser(source, classify_line)
    spans = parser.parse_document() if has_headings else list(parser.parse_blocks(parser.lines))
    return _create_file_node(source, spans)


def parse_paragraphs(source: bytes) -> Node:
    """Return the tree of a file whose syntax is unknown, in which only blank lines separate the nodes."""
    require_bounded_siblings(source.count(b"\n"))
    spans = [
        _Span(Node("paragraph", match[0], NodeRole.TEXT, default_newline_count=2), *match.span())
        for match in _PARAGRAPH.finditer(source)
    ]
    return _create_file_node(source, spans)


def _create_file_node(source: bytes, spans: Sequence[_Span]) -> Node:
    return create_root(source, _attach_gaps(source, spans, 0), source[spans[-1].end if spans else 0 :])


def parse_embedded_prose(text: bytes) -> list[Node]:
    """Return the children of a docstring or block comment, including its delimiters."""
    parser = _LineParser(text, classify_markup_line)
    first_line, *other_lines = parser.lines  # the indentation of the first line is not part of `text`
    spans = [*parser.parse_blocks([first_line]), *parser.parse_blocks(other_lines)]
    return _attach_gaps(text, spans, 0) if other_lines and other_lines[-1].text in _CLOSING_DELIMITERS else []


class _LineParser:
    def __init__(self, source: bytes, classify_line: LineClassifier) -> None:
        require_bounded_siblings(source.count(b"\n"))
        self._source = source
        self._classify_line = classify_line
        self.lines = [
            _Line(match.start(2), match.end(2), len(match[1].expandtabs()), match[2])
            for match in _LINE.finditer(source)
        ]

    @cached_property
    def _loose_bullets(self) -> set[bytes]:
        """The indented bullets whose consecutive items mostly have a blank line between them."""
        scores: Counter[bytes] = Counter()
        bullets_by_indentation: dict[int, bytes] = {}
        previous_end = 0
        for line in self.lines:
            bullet = _get_indented_bullet(line)
            if bullet and bullets_by_indentation.get(line.indentation) == bullet:
                scores[bullet] += 1 if self._source.count(b"\n", previous_end, line.start) > 1 else -1
            bullets_by_indentation = {
                indentation: outer_bullet
                for indentation, outer_bullet in bullets_by_indentation.items()
                if indentation < line.indentation
            } | {line.indentation: bullet}
            previous_end = line.end
        return set(+scores)

    def parse_document(self) -> list[_Span]:
        spans = self._nest_sections(list(self.parse_blocks(self.lines, heading_styles=[])))
        if len(spans) == 1 and spans[0].heading_level == 1:  # two new files with different titles conflict
            return [replace(spans[0], node=replace(spans[0].node, names=frozenset([b"the title"])))]
        return spans

    def parse_blocks(
        self, lines: Sequence[_Line], heading_styles: list[bytes] | None = None
    ) -> Iterator[_Span]:
        """Yield the top-level blocks of `lines`. There are no headings if `heading_styles` is None."""
        index = 0
        while index < len(lines):
            if heading_styles is not None and (heading := self._match_heading(lines, index, heading_styles)):
                span, line_count = heading
            else:
                line_count = _count_block_lines(lines, index)
                span = self._create_block(lines[index : index + line_count])
            yield span
            index += line_count

    def _match_heading(
        self, lines: Sequence[_Line], index: int, styles: list[bytes]
    ) -> tuple[_Span, int] | None:
        """Return the heading at `index` and its line count. `styles` collects the rules in order of use."""
        first_line = lines[index]
        if first_line.indentation:
            return None
        texts = [first_line.text]
        for line, next_line in pairwise(lines[index : index + 3]):
            if self._source.count(b"\n", line.end, next_line.start) > 1:
                break
            texts.append(next_line.text)
        if prefix := _PREFIXED_HEADING.match(first_line.text):
            title, level, line_count = first_line.text[prefix.end(1) :], len(prefix[1]), 1
        else:
            has_overline = bool(_HEADING_RULE.fullmatch(texts[0])) and texts[2:] == texts[:1]
            line_count = 2 + has_overline
            if len(texts) < line_count or not _HEADING_RULE.fullmatch(rule := texts[line_count - 1]):
                return None
            if (style := rule[:1] * line_count) not in styles:
                styles.append(style)
            title, level = texts[line_count - 2], styles.index(style) + 1
        title = title.strip().lower()
        version = _VERSION.match(title)
        end = lines[index + line_count - 1].end
        text = self._source[first_line.start : end]
        heading = Node("heading", text, NodeRole.ORDERED, key=b"#" + (version[1] if version else title))
        return _Span(heading, first_line.start, end, level), line_count

    def _nest_sections(self, spans: Sequence[_Span]) -> list[_Span]:
        nested_spans, index = [], 0
        while index < len(spans):
            first_span, end_index = spans[index], index + 1
            if level := first_span.heading_level:
                while end_index < len(spans) and (spans[end_index].heading_level or level + 1) > level:
                    end_index += 1
                children = [first_span, *self._nest_sections(spans[index + 1 : end_index])]
                start, end = first_span.start, children[-1].end
                section = Node(
                    "section",
                    self._source[start:end],
                    NodeRole.MEMBER,
                    key=first_span.node.key,
                    is_open=True,
                    rank=NodeRank.SECTION,
                    default_newline_count=2,
                    parse_children=partial(_attach_gaps, self._source, children, start),
                )
                first_span = _Span(section, start, end, level)
            nested_spans.append(first_span)
            index = end_index
        return nested_spans

    def _create_block(self, lines: Sequence[_Line]) -> _Span:
        first_line, start, end = lines[0], lines[0].start, lines[-1].end
        role, key = self._classify_line(first_line.text)
        if len(lines) == 1 and first_line.text in _CLOSING_DELIMITERS:
            node = Node(
                first_line.text.decode(), first_line.text, NodeRole.TOKEN, rank=NodeRank.CLOSING_BRACKET
            )
            return _Span(node, start, end)

        def parse_children() -> list[Node]:
            if len(lines) == 1:
                return []
            header = _Span(Node("header", first_line.text, NodeRole.ORDERED), start, first_line.end)
            return _attach_gaps(self._source, [header, *self.parse_blocks(lines[1:])], start)

        node = Node(
            role.name.lower(),
            self._source[start:end],
            role,
            key=key,
            names=frozenset([key] if key and role is NodeRole.MEMBER else []),
            is_loose_item=_get_indented_bullet(first_line) in self._loose_bullets,
            parse_children=parse_children,
        )
        return _Span(node, start, end)


def _get_indented_bullet(line: _Line) -> bytes:
    """Return the indentation and the bullet of a list item, or nothing for any other line."""
    return b" " * line.indentation + line.text[:1] if _LIST_ITEM.match(line.text) else b""


def _count_block_lines(lines: Sequence[_Line], index: int) -> int:
    """Return the line count of the fenced code, or of the line and those indented below it, at `index`."""
    first_line, end = lines[index], index + 1
    if fence := _FENCE.match(first_line.text):
        while end < len(lines) and not lines[end].text.startswith(fence[0]):
            end += 1
        return min(end + 1, len(lines)) - index
    while end < len(lines) and lines[end].indentation > first_line.indentation:
        end += 1
    return end - index


def _attach_gaps(source: bytes, spans: Sequence[_Span], start: int) -> list[Node]:
    nodes = []
    for span in spans:
        nodes.append(replace(span.node, gap=Gap(whitespace=source[start : span.start])))
        start = span.end
    return nodes
