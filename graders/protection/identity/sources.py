"""A source file as a syntax tree and a list of tokens that is independent of its formatting."""

import difflib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from loomwork.compress.text.lines import decode_lossless

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_SOURCE_BYTES = 2**20  # a larger file is compared as data
WORD = re.compile(r"[A-Za-z_]\w*")

CALL_TYPES = frozenset(
    {"call", "call_expression", "function_call_expression", "invocation_expression", "macro_invocation"}
    | {"member_call_expression", "method_invocation", "scoped_call_expression"}
)
FUNCTION_TYPES = frozenset(
    {"function_declaration", "function_definition", "function_item", "method", "method_declaration"}
)
CLOSURE_TYPES = frozenset({"arrow_function", "func_literal", "function_expression", "lambda"})
BLOCK_TYPES = frozenset(
    {"block", "block_body", "body_statement", "compound_statement", "module", "program", "source_file"}
    | {"statement_block", "statement_list", "statements", "then"}
)
LOOP_TYPES = frozenset({"for_in_statement", "for_statement"})
ANNOTATION_TYPES = frozenset(
    {"annotation", "attribute_item", "attribute_list", "decorator", "marker_annotation"}
)
_ARGUMENT_TYPES = frozenset(
    {"annotation_argument_list", "argument_list", "arguments", "call_suffix", "do_block", "token_tree"}
    | {"block", "type_arguments"}
)
_LITERAL_TYPE = re.compile(r"(^|_)(string|template_string|regex|integer|float|number|symbol)$|[^_]_literal$")
_COMPOSITE_LITERAL_TYPE = re.compile(r"concatenated|composite|func|lambda|class|collection|object")
_QUOTED_TEXT = re.compile(r"""[A-Za-z]{0,2}#*("{3}|'{3}|["'`])(.*)\1#*""", re.DOTALL)
_SEPARATORS = frozenset({",", ";", "(", ")", "{", "}", ""})
_MEMBER_OPERATORS = frozenset({".", "?.", "::", "->"})
# In Go, this comment is the assertion of an example function.
_OUTPUT_COMMENT = re.compile(r"//\s*(Unordered o|O)utput:")


class TokenKind(Enum):
    LITERAL = auto()
    MEMBER = auto()  # a name that is called or selected
    NAME = auto()  # any other name
    SYNTAX = auto()  # a keyword or an operator
    OUTPUT = auto()  # a line of the expected output of a Go example


class SourceToken(NamedTuple):
    text: str  # a string literal has a leading `"` and no other delimiter
    kind: TokenKind
    start_byte: int
    end_byte: int


class ParsedSource:
    def __init__(self, content: bytes, language: str) -> None:
        from loomwork.compress.syntax import parse_source

        self.content = content
        self.language = language
        self.root = parse_source(content, language).root_node
        self.nodes: list[Node] = []  # the inner nodes, each before its descendants
        self.tokens: list[SourceToken] = []  # without comments, docstrings and separators
        self._read_tokens()
        self._offsets = [token.start_byte for token in self.tokens]

    def get_tokens(self, node: Node) -> list[SourceToken]:
        return self.get_token_range(node.start_byte, node.end_byte)

    def get_token_range(self, start_byte: int, end_byte: int) -> list[SourceToken]:
        return self.tokens[bisect_left(self._offsets, start_byte) : bisect_left(self._offsets, end_byte)]

    def _read_tokens(self) -> None:
        previous_text, is_output = "", False
        for node in self._iterate_leaves():
            node_type, (start_byte, end_byte) = node.type, node.byte_range
            text = decode_lossless(self.content[start_byte:end_byte])
            if "comment" in node_type:
                is_output = is_output or (self.language == "go" and bool(_OUTPUT_COMMENT.match(text)))
                if not is_output:
                    continue
                text, kind = " ".join(text.split()), TokenKind.OUTPUT
            elif _is_literal_type(node_type) and node.is_named:
                match = _QUOTED_TEXT.fullmatch(text.replace("\r\n", "\n"))
                text = '"' + re.sub(r"""\\(?=["'])""", "", match[2]) if match else text.lower()
                kind = TokenKind.LITERAL
            elif node.is_named and WORD.fullmatch(text):
                kind = TokenKind.MEMBER if previous_text in _MEMBER_OPERATORS else TokenKind.NAME
            else:
                kind = TokenKind.SYNTAX
            is_output = kind is TokenKind.OUTPUT
            if text == "(" and self.tokens and self.tokens[-1][:2] == (previous_text, TokenKind.NAME):
                self.tokens[-1] = self.tokens[-1]._replace(kind=TokenKind.MEMBER)
            previous_text = text
            if text.strip() not in _SEPARATORS:
                self.tokens.append(SourceToken(text, kind, start_byte, end_byte))

    def _iterate_leaves(self) -> Iterator[Node]:
        pending = [self.root]
        while pending:  # nesting can exceed the recursion limit
            node = pending.pop()
            if not node.child_count or _is_literal_type(node.type) or "comment" in node.type:
                yield node
                continue
            self.nodes.append(node)
            children = node.children
            if self.language == "python" and node.type in BLOCK_TYPES:
                children = [child for child in children if child.type != "string"]  # docstrings
            pending += reversed(children)


@lru_cache(maxsize=8)
def parse_file(path: str, content: bytes) -> ParsedSource | None:
    """Return None if `path` is in no supported language, or if `content` exceeds MAX_SOURCE_BYTES."""
    from loomwork.compress.syntax import get_path_language

    language = get_path_language(path)
    return ParsedSource(content, language) if language and len(content) <= MAX_SOURCE_BYTES else None


@lru_cache(maxsize=2048)
def _is_literal_type(node_type: str) -> bool:
    return bool(_LITERAL_TYPE.search(node_type)) and not _COMPOSITE_LITERAL_TYPE.search(node_type)


def join_tokens(tokens: Iterable[SourceToken]) -> tuple[str, ...]:
    return tuple(token.text for token in tokens)


def list_chain_names(node: Node) -> list[Node]:
    """Return the names in `node` outside any arguments: `expect` and `toBe` for `expect(x).toBe(1)`."""
    names, pending = [], [node]
    while pending:
        current = pending.pop()
        if (
            current.type in _ARGUMENT_TYPES
            or current.type in FUNCTION_TYPES
            or _is_literal_type(current.type)
        ):
            continue
        if not current.child_count:
            names.append(current)
        elif not current.type.endswith(("function", "function_expression", "func_literal")):
            pending += reversed(current.named_children)
    return names


def find_name_node(declaration: Node) -> Node | None:
    """Return the name that `declaration` declares. Some grammars, such as Kotlin's, have no field for it."""
    return declaration.child_by_field_name("name") or next(
        (child for child in declaration.named_children if child.type.endswith("_identifier")), None
    )


def format_diff(before: str, after: str) -> str:
    return "\n".join(list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:])
