"""Parsing of a page's title, summary, links and paragraphs."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.wiki.models import WikiPageKind
from loomwork.memory.wiki.names import PAGE_SUFFIX, WikiPageNames, normalize_page_name

FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(?:.*\n){1,200}?---[ \t]*(?:\n|\Z)")
STUB_TEXT = "Nobody has written this page yet."
_WIKI_LINK = re.compile(r"\[\[(?! )([^][|\n]{1,300})(?:\|([^][\n]{0,300}))?\]\]")
_LINK_FRAGMENT = re.compile(r"#(?!$).*")
_ATTACHMENT_EXTENSION = re.compile(r"\.(png|jpe?g|gif|svg|webp|pdf)$", re.IGNORECASE)
_ABSOLUTE_URL = re.compile(r"[a-z][a-z\d+.-]*:|/", re.IGNORECASE)
_MAX_SUMMARY_LENGTH = 160


@dataclass(frozen=True)
class WikiLink:
    target: str
    is_path: bool  # True for a Markdown link, which must match a file exactly; a wiki link is normalized

    def resolve_page(self, names: WikiPageNames) -> str | None:
        return (
            None if self.is_path and self.target not in names.exact_names else names.resolve_name(self.target)
        )


class ParsedWikiPage:
    def __init__(self, name: str, text: str) -> None:
        """`name` is the file's path relative to the pages directory, without the suffix."""
        self._name = name
        front_matter_match = FRONT_MATTER.match(text)
        self._front_matter = front_matter_match[0] if front_matter_match else ""
        self.body = text.removeprefix(self._front_matter)
        self._definitions: dict[str, Any] = {}
        tokens = _get_parser().parse(self.body, self._definitions)
        self._blocks = [
            (tokens[index - 1], token) for index, token in enumerate(tokens) if token.type == "inline"
        ]

    @cached_property
    def heading(self) -> str:
        """The text of the `#` heading at the start of the page, or "" if there is none."""
        return next(
            (
                self._render_plain_text(block)
                for opening_token, block in self._blocks[:1]
                if opening_token.tag == "h1"
            ),
            "",
        )

    @property
    def title(self) -> str:
        return truncate_text(
            self.heading or self._get_front_matter_field("title") or posixpath.basename(self._name), 200
        )

    @property
    def kind(self) -> WikiPageKind:
        if self.body.strip().partition("\n")[2].strip() == STUB_TEXT:
            return WikiPageKind.STUB
        return (
            WikiPageKind.RECORD
            if self._get_front_matter_field("kind") == WikiPageKind.RECORD
            else WikiPageKind.NOTE
        )

    @property
    def summary(self) -> str:
        first_paragraph = next(
            (
                self._render_plain_text(block)
                for opening_token, block in self._blocks
                if opening_token.tag == "p"
            ),
            "",
        )
        return truncate_text(first_paragraph, _MAX_SUMMARY_LENGTH)

    @cached_property
    def links(self) -> list[WikiLink]:
        tokens = (
            token for _, block in self._blocks if "[" in block.content for token in self._parse_inline(block)
        )
        return list(dict.fromkeys(filter(None, map(self._parse_link, tokens))))

    def iterate_paragraphs(self) -> Iterator[str]:
        """Yield the plain text of each paragraph outside block quotes, with code spans in backticks."""
        lines = self.body.split("\n")
        for opening_token, block in self._blocks:
            if (
                opening_token.tag == "p"
                and opening_token.map
                and not lines[opening_token.map[0]].lstrip().startswith(">")
            ):
                yield self._render_plain_text(block, code_delimiter="`")

    def _parse_link(self, token: Token) -> WikiLink | None:
        if token.type == "wiki_link":
            target = _LINK_FRAGMENT.sub("", token.info).strip()
            return (
                WikiLink(target, is_path=False)
                if normalize_page_name(target) and not _ATTACHMENT_EXTENSION.search(target)
                else None
            )
        url = unquote(re.split("[#?]", str(token.attrs.get("href", "")))[0])
        if not url.endswith(PAGE_SUFFIX) or _ABSOLUTE_URL.match(url):
            return None
        path = posixpath.normpath(posixpath.join("wiki/pages", posixpath.dirname(self._name), url))
        if not path.startswith("wiki/pages/"):
            return None
        return WikiLink(path.removeprefix("wiki/pages/").removesuffix(PAGE_SUFFIX), is_path=True)

    def _get_front_matter_field(self, name: str) -> str:
        match = re.search(rf"^{name}:(.*)", self._front_matter, re.MULTILINE)
        return match[1].strip(" \t'\"") if match else ""

    def _parse_inline(self, block: Token) -> list[Token]:
        if not block.children:
            block.children = _get_parser().inline.parse(block.content, _get_parser(), self._definitions, [])
        return block.children

    def _render_plain_text(self, block: Token, code_delimiter: str = "") -> str:
        prefixes = {"code_inline": code_delimiter, "softbreak": "\n", "hardbreak": "\n"}
        return "".join(
            prefixes.get(token.type, "")
            + token.content
            + (code_delimiter if token.type == "code_inline" else "")
            for token in self._parse_inline(block)
            if not (token.type == "html_inline" and token.content.startswith("<!--"))
        )


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally."""
    return re.sub(r"[][\\`*<&]|(?<![^\W_])_|_(?![^\W_])|(?<= )#(?=#*$)", r"\\\g<0>", text)


@cache
def _get_parser() -> MarkdownIt:
    # Inline parsing is most of the cost, so `_parse_inline` does it on demand for each block.
    parser = MarkdownIt("commonmark").enable("table")
    parser.core.ruler.enableOnly(["normalize", "block"])
    parser.inline.ruler.before("link", "wiki_link", _parse_wiki_link)
    return parser


def _parse_wiki_link(state: StateInline, silent: bool) -> bool:
    if not (match := _WIKI_LINK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("wiki_link", "", 0)
        token.info, token.content = match[1], match[2] or match[1]
    state.pos = match.end()
    return True
