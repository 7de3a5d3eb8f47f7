"""Parses Markdown into a flat list of blocks, each linked to its list item, without interpreting them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import accumulate

from markdown_it.token import Token

from loomwork.orchestrator.goals.parser.markdown import CHECKBOX_PATTERN, parse_block_tokens
from loomwork.orchestrator.goals.parser.source import GoalSource

# Groups: backtick delimiter, content.
CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_LIST_MARKER = re.compile(r"[-+*]|\d+[.)]")
_CHECKBOX_LIKE_LINE = re.compile(r"^(?:[^\S\n]|>)*(?:[-+*]|\d+[.)])[^\S\n]+\[[\sxX]\]\s+\S", re.MULTILINE)
# Code spans are matched so that a comment delimiter inside a code span is skipped.
_CODE_SPAN_OR_HTML_COMMENT = re.compile(rf"{CODE_SPAN.pattern}|(?<!['\"\\])<!--(?s:(?:(?!<!--).)*?-->)?|-->")


class MarkdownBlockKind(Enum):
    TEXT = auto()  # one line of a paragraph
    HEADING = auto()
    CODE = auto()
    RULE = auto()


@dataclass(slots=True, eq=False)
class MarkdownListItem:
    column: int  # of its marker
    parent: MarkdownListItem | None
    number: int | None = None  # in an ordered list
    title: str = ""  # its first line, without marker or checkbox
    mark_offset: int | None = None  # file offset of the byte between the brackets, if it has a checkbox
    mark: str = ""
    is_starred: bool = False  # written as `[ ]*`, Kiro's notation for an optional task


@dataclass(slots=True, eq=False)
class MarkdownBlock:
    kind: MarkdownBlockKind
    line: int
    raw_text: str  # its full lines, with markers and indentation, without inline comments
    text: str  # the content only
    column: int
    item: MarkdownListItem | None
    group_index: int  # differs between two blocks if a blank line separates them
    is_item_start: bool = False
    is_continuation: bool = False  # a paragraph's second or later line
    level: int = 0  # of a heading
    language: str = ""  # of a fence
    text_with_comments: str = ""  # `text` with mid-line comments, which may be part of a command

    @property
    def checkbox_item(self) -> MarkdownListItem | None:
        """The list item whose checkbox is on this line, or None."""
        return self.item if self.is_item_start and self.item and self.item.mark else None


def find_enclosing_item(
    item: MarkdownListItem | None, column: int, indent: int = 2
) -> MarkdownListItem | None:
    """Return the innermost of `item` and its ancestors under which text at `column` is indented.

    Markdown requires three columns under `1.`, but users often type two.
    """
    while item and column < item.column + indent:
        item = item.parent
    return item


def join_raw_text(blocks: Iterable[MarkdownBlock]) -> str:
    """Join the raw text of `blocks`, collapsing the blank lines between them to one."""
    lines: list[str] = []
    previous_group_index = 0
    for block in blocks:
        if lines and block.group_index != previous_group_index:
            lines.append("")
        lines.append(block.raw_text)
        previous_group_index = block.group_index
    return "\n".join(lines).rstrip()


def parse_blocks(source: GoalSource) -> list[MarkdownBlock]:
    return list(_MarkdownTokenWalker(source).iterate_blocks())


@cache
def _compile_margin_pattern(quote_depth: int) -> re.Pattern[str]:
    return re.compile(rf"(?:[ \t]*>){{0,{quote_depth}}}[ \t]*")


def _compute_column(line: str, index: int) -> int:
    return len(line[:index].expandtabs(4))


class _MarkdownTokenWalker:
    def __init__(self, source: GoalSource) -> None:
        self.source = source
        original_lines = list(source.lines)
        self.tokens = parse_block_tokens(source)
        self.group_indexes = list(accumulate(not line.strip(" \t>") for line in original_lines))
        self.current_item: MarkdownListItem | None = None
        # For each open block quote, the list item that contains it.
        self.quote_stack: list[MarkdownListItem | None] = []
        self.marker_line = -1  # the last line with a list marker; marker_end is that marker's end index
        self.marker_end = 0
        self.open_comment_line = 0

    def iterate_blocks(self) -> Iterator[MarkdownBlock]:
        for index, token in enumerate(self.tokens):
            if token.type == "blockquote_close":
                self.current_item = self.quote_stack.pop()
            if not token.map:
                continue
            start_index, end_index = token.map
            match token.type:
                case "list_item_open":
                    self._start_item(start_index)
                case "paragraph_open" | "line":
                    yield from self._build_paragraph_blocks(start_index, end_index)
                case "blockquote_open":
                    line = self.source.lines[start_index]
                    position = len(">".join(line.split(">")[: len(self.quote_stack) + 1]))
                    self.current_item = find_enclosing_item(
                        self.current_item, _compute_column(line, position)
                    )
                    self.quote_stack.append(self.current_item)
                # A multi-line paragraph followed by `---`.
                case "heading_open" if end_index - start_index > 2:
                    yield from self._build_paragraph_blocks(start_index, end_index - 1)
                case "heading_open":
                    heading = self._build_block(
                        MarkdownBlockKind.HEADING, start_index, end_index, self.tokens[index + 1].content
                    )
                    heading.level = int(token.tag[1])
                    heading.raw_text = self._strip_comments(heading.raw_text, start_index).rstrip()
                    heading.text = heading.text_with_comments = self._strip_comments(
                        heading.text, start_index
                    ).strip()
                    yield heading
                case "hr":
                    yield self._build_block(MarkdownBlockKind.RULE, start_index, end_index, "")
                case "fence" | "code_block" | "html_block":
                    yield self._build_code_block(token, start_index, end_index)

    def _find_text_start(self, index: int) -> int:
        after_marker = self.marker_end if index == self.marker_line else 0
        margin_match = _compile_margin_pattern(len(self.quote_stack)).match(
            self.source.lines[index], after_marker
        )
        assert margin_match
        return margin_match.end()

    def _start_item(self, index: int) -> None:
        line = self.source.lines[index]
        marker_match = _LIST_MARKER.search(line, self.marker_end if index == self.marker_line else 0)
        assert marker_match
        self.marker_line, self.marker_end = index, marker_match.end()
        column = _compute_column(line, marker_match.start())
        # One extra space must not turn the previous task into a parent.
        indent = 2 if CHECKBOX_PATTERN.match(line[marker_match.end() :].lstrip()) else 1
        self.current_item = MarkdownListItem(
            column,
            find_enclosing_item(self.current_item, column, indent),
            int(marker_match[0][:-1]) if marker_match[0][0].isdigit() else None,
        )

    def _build_block(
        self, kind: MarkdownBlockKind, start_index: int, end_index: int, text: str
    ) -> MarkdownBlock:
        lines = self.source.lines
        column = _compute_column(lines[start_index], self._find_text_start(start_index))
        self.current_item = find_enclosing_item(self.current_item, column)
        return MarkdownBlock(
            kind,
            start_index + 1,
            "\n".join(lines[start_index:end_index]),
            text,
            column,
            self.current_item,
            self.group_indexes[start_index],
        )

    def _build_code_block(self, token: Token, start_index: int, end_index: int) -> MarkdownBlock:
        block = self._build_block(MarkdownBlockKind.CODE, start_index, end_index, token.content.strip("\n"))
        block.language = "html" if token.type == "html_block" else token.info.strip().lower()
        is_unclosed = token.type == "fence" and token.content.count("\n") == end_index - start_index - 1
        if is_unclosed and _CHECKBOX_LIKE_LINE.search(token.content):
            self.source.add_error(
                start_index + 1,
                "this code fence is never closed, and hides checkboxes",
                f"End the fence with {token.markup}.",
            )
        return block

    def _build_paragraph_blocks(self, start_index: int, end_index: int) -> Iterator[MarkdownBlock]:
        lines = self.source.lines
        visible_lines = self._strip_comments("\n".join(lines[start_index:end_index]), start_index).split("\n")
        for index, raw_line in enumerate(visible_lines, start_index):
            line, start = lines[index], self._find_text_start(index)
            if not raw_line.startswith(line[:start]):  # the margin was inside a comment
                raw_line = line[:start] + raw_line.lstrip()
            column = _compute_column(line, start)
            if index == start_index:
                self.current_item = find_enclosing_item(self.current_item, column)
            text, unstripped_text = raw_line[start:].strip(), line[start:].strip()
            block = MarkdownBlock(
                MarkdownBlockKind.TEXT,
                index + 1,
                raw_line,
                text,
                column,
                self.current_item,
                self.group_indexes[index],
            )
            block.is_continuation = index > start_index
            block.text_with_comments = text if unstripped_text.startswith(text) else unstripped_text
            if index == self.marker_line and self.current_item:
                self._set_item_title(self.current_item, block, line[start:])
            if not (block.is_item_start and CHECKBOX_PATTERN.match(text)) and _CHECKBOX_LIKE_LINE.match(
                raw_line
            ):
                self.source.add_error(
                    index + 1,
                    "this line looks like a checkbox, but Markdown parses it as text",
                    "Indent the line at most 4 spaces more than the item above, and use plain spaces.",
                )
            if text:
                yield block

    def _set_item_title(self, item: MarkdownListItem, block: MarkdownBlock, rest_of_line: str) -> None:
        block.is_item_start = True
        item.title = block.text
        if checkbox_match := CHECKBOX_PATTERN.match(block.text):
            item.title = block.text[checkbox_match.end() :].strip()
            item.mark = checkbox_match[0][1]
            item.is_starred = "*" in checkbox_match[0]
            # Measured from the end of the line, because a removed comment may precede the checkbox.
            item.mark_offset = self.source.get_byte_offset(block.line, rest_of_line) + 1

    def _strip_comments(self, text: str, start_index: int) -> str:
        """Remove inline comments from `text`, preserving its line count."""

        def replace_comment(match: re.Match[str]) -> str:
            if match[0] == "<!--":
                self.open_comment_line = start_index + 1
            elif match[0] == "-->" and self.open_comment_line:
                self.source.add_error(
                    self.open_comment_line,
                    "a comment that starts mid-line must end in the same paragraph",
                    "Start the comment on a line of its own.",
                )
            elif match[0].startswith("<"):
                return "\n" * match[0].count("\n")
            return match[0]

        return _CODE_SPAN_OR_HTML_COMMENT.sub(replace_comment, text) if "--" in text else text
