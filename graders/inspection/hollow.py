"""Decides whether a change consists only of comments, formatting and stubs, by comparing syntax trees."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import zip_longest
from posixpath import basename
from typing import TYPE_CHECKING

from loomwork.compress.syntax import get_path_language
from loomwork.compress.syntax.nodes import get_text, walk_nodes
from loomwork.graders.inspection.stubs import find_new_stubs
from loomwork.graders.inspection.syntax import SourceChange, is_comment, read_scalar
from loomwork.graders.protection.suppressions import disable_added_suppressions

if TYPE_CHECKING:
    from tree_sitter import Node

# Comments that a compiler, a test runner or a linter acts on.
_DIRECTIVE = re.compile(
    r"""^\#! | ^\s*>>>\s | \bgo:[a-z]+ | \+build\b | \bcoding[:=] | __PURE__ | __NO_SIDE_EFFECTS__
    | <reference\s | \bOutput:
    | @(ts-[a-z]+|deprecated|type|typedef|jsx\w*|flow)\b | \bDeprecated: | frozen_string_literal
    | \b(noqa|nolint|nosec|shellcheck)\b | \b(type|pragma|pylint|pyright|mypy|ruff|ty|lint|rubocop):\s*\w
    | \b(eslint|oxlint|biome|prettier)-(disable|enable|ignore) | \b(istanbul|[cv]8)\signore""",
    re.VERBOSE,
)
_CGO_IMPORT = re.compile(rb'(?m)^import "C"')  # the comment before it is C code
_COMMENT_LINE = re.compile(r"""(?m)^[ \t]*>>> .*(?:\n[ \t]*(?!>>>|["']{3})\S.*)*|^.*$""")
_OPTIONAL_TOKEN_TYPES = frozenset(
    {",", ";", "(", ")", "\n", "line_continuation", "empty_statement", "pass_statement"}
)
# Whitespace is significant inside these nodes.
_VERBATIM_TYPE = re.compile(r"string|heredoc|regex|char|jsx_text")


class HollowKind(StrEnum):
    COMMENTS = "comments"  # including docstrings
    FORMATTING = "formatting"
    STUBS = "stubs"
    SUPPRESSIONS = "suppressions"  # directives that silence a linter, a type checker or a coverage tool


@dataclass(frozen=True)
class HollowChange:
    kinds: frozenset[HollowKind]
    paths: tuple[str, ...]
    revises_comments: bool = False  # it changes or removes an existing comment line
    added_words: frozenset[str] = frozenset()  # in comments
    removed_words: frozenset[str] = frozenset()  # in comments
    code_words: frozenset[str] = frozenset()  # the words of the identifiers in `paths` on the parent


def find_hollow_change(changes: Sequence[SourceChange]) -> HollowChange | None:
    """Return a description of `changes` if none of them alters what its file does."""
    kinds: set[HollowKind] = set()
    for change in changes:
        if change.after is None or (change.before is None and basename(change.path) == "__init__.py"):
            return None
        stubs = find_new_stubs(change)
        new_file_nodes = change.after_root.children if change.before is None else []
        excluded_nodes = [
            *stubs,
            *(
                node
                for node in new_file_nodes
                if node.type == "package_clause" or (stubs and node.type.startswith("import_"))
            ),
        ]
        tokens = zip_longest(
            _iterate_tokens(change.before_root, (), change.path),
            _iterate_tokens(change.after_root, excluded_nodes, change.path),
        )
        if any(before_token != after_token for before_token, after_token in tokens):
            return None
        if stubs or (change.before is None and not _list_comment_lines(change.after_root)):
            kinds.add(HollowKind.STUBS)
    before_lines = Counter(line for change in changes for line in _list_comment_lines(change.before_root))
    after_lines = Counter(line for change in changes for line in _list_comment_lines(change.after_root))
    if before_lines != after_lines and any(_CGO_IMPORT.search(change.after or b"") for change in changes):
        return None
    if any(map(_DIRECTIVE.search, (before_lines - after_lines) + (after_lines - before_lines))):
        return None
    before_words, after_words = (
        Counter(split_words(" ".join(lines.elements()))) for lines in (before_lines, after_lines)
    )
    if not kinds:
        kinds.add(HollowKind.FORMATTING if before_lines == after_lines else HollowKind.COMMENTS)
        if before_words == after_words:
            kinds.add(HollowKind.FORMATTING)
    identifiers = (
        get_text(node)
        for change in changes
        for node in walk_nodes(change.before_root)
        if node.type.endswith("identifier")
    )
    return HollowChange(
        frozenset(kinds),
        tuple(change.path for change in changes),
        revises_comments=bool(before_lines - after_lines),
        added_words=frozenset(after_words - before_words),
        removed_words=frozenset(before_words - after_words),
        code_words=frozenset(split_words(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", " ".join(identifiers)))),
    )


def find_suppression_change(changes: Sequence[SourceChange]) -> HollowChange | None:
    """Return a description of `changes` if they add suppressions, and are hollow without them."""
    contents_by_path = disable_added_suppressions(
        [(change.path, change.before or b"", change.after or b"") for change in changes]
    )
    if contents_by_path and find_hollow_change(
        [replace(change, after=contents_by_path.get(change.path, change.after)) for change in changes]
    ):
        return HollowChange(frozenset({HollowKind.SUPPRESSIONS}), tuple(contents_by_path))
    return None


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _iterate_tokens(root: Node, excluded_nodes: Sequence[Node], path: str) -> Iterator[str]:
    """Yield the structure and the tokens of `root`, without comments and what a formatter may change."""
    excluded_ids = {node.id for node in excluded_nodes}
    is_quote_neutral = get_path_language(path) in ("python", "javascript", "typescript", "tsx")
    stack: list[Node | None] = list(reversed(root.children))
    while stack:
        if (node := stack.pop()) is None:
            yield ")"
        elif node.type in _OPTIONAL_TOKEN_TYPES and _is_significant_punctuation(node):
            yield node.type
        elif node.id in excluded_ids or node.type in _OPTIONAL_TOKEN_TYPES or is_comment(node):
            continue
        elif node.type == "parenthesized_expression":
            stack += reversed(node.children)
        elif node.child_count and not _VERBATIM_TYPE.search(node.type):
            yield f"({node.type}"
            stack += [None, *reversed(node.children)]
        elif (text := get_text(node)).startswith(("'", '"')):
            # In Ruby, PHP and the shell, the kind of quote decides whether an escape sequence is one.
            has_escape = re.search(r"""\\[^"']""", text) and not is_quote_neutral
            yield text if has_escape else read_scalar(node) or text
        else:
            yield text


def _is_significant_punctuation(node: Node) -> bool:
    parent = node.parent
    if not parent or node.type == ",":
        return _is_significant_comma(node)
    if parent.type == "parenthesized_expression":  # `(a?.b).c` ends the optional chain
        is_receiver = parent.next_sibling is not None and parent.next_sibling.type in (".", "[", "arguments")
        return is_receiver and "?." in get_text(parent)
    return parent.type in ("for_statement", "for_clause") and node.type in (";", "empty_statement")


def _is_significant_comma(comma: Node) -> bool:
    """Whether `comma` skips an element, as in `[, second]`, or makes a tuple, as in `table[key,]`."""
    previous = comma.prev_sibling
    if previous and previous.type in ("[", ","):
        return True
    parent = comma.parent
    return bool(
        parent and parent.type == "subscript" and len(parent.children_by_field_name("subscript")) == 1
    )


def _list_comment_lines(root: Node) -> list[str]:
    """A doctest's output is joined to its prompt's line, so that a change to it matches _DIRECTIVE."""
    comments = (get_text(node) for node in walk_nodes(root) if is_comment(node))
    return [" ".join(line.split()) for comment in comments for line in _COMMENT_LINE.findall(comment)]
