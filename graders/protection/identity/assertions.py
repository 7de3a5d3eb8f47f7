"""Finds the assertions in a syntax tree, omitting those that cannot fail."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text, iterate_ancestors
from loomwork.graders.protection.identity.deferred_code import DeferredCodeIndex
from loomwork.graders.protection.identity.sources import (
    BLOCK_TYPES,
    CALL_TYPES,
    CLOSURE_TYPES,
    FUNCTION_TYPES,
    LOOP_TYPES,
    ParsedSource,
    SourceToken,
    TokenKind,
    join_tokens,
    list_chain_names,
)

if TYPE_CHECKING:
    from tree_sitter import Node

# These patterns match the names of a call outside its arguments, joined by dots.
_ASSERTION_CALL = re.compile(
    r"(^|\.)_?(?i:(debug_|prop_)?assert|expect(?!ed)|is_expected|refute|should|must_)"
    r"|(^|\.)(raises|warns|deprecated_call)($|\.)|^require\.[A-Z]"
    r"|^t\.(is|not|ok|true|false|truthy|falsy|like|snapshot|match|\w*([Ee]qual|[Tt]hrows)\w*)$"
)
_FAILURE_CALL = re.compile(r"^(t|b|tb|f)\.(Error|Fatal|Fail)(f|Now)?$|^((self|this|pytest|assert)\.)?fail$")
_FRAMEWORK_NAME = re.compile(
    r"(?i:_?assert|expect|should|refute|must_|skip)\w*|to[A-Z_]\w*|(deep|strict|not)*[Ee]qual\w*|Fatalf?|Errorf?"
    r"|to|be|eq|not|raises|warns|mark|xfail|parametrize|param|each|fixture|test|it|Run|subTest|Parallel|Helper"
)
_EQUALITY = re.compile(r"===?|is|\w*(?i:equal|same|snapshot)\w*|toBe|(assert_)?eq|eql|be")
_INEQUALITY = re.compile(r"!==?|not|is not|not_to|to_not|\w*(Not|_not_|not[A-Z]|Greater|Less)\w*")
_CUSTOM_ASSERTION = re.compile(r"_?assert_(?!not_|ne$)\w+")  # its strictness is unknown
_COLLECTION_TYPES = frozenset({"dict", "list", "tuple"})  # a literal may replace such a call
_CONSTANTS = frozenset({"true", "false", "none", "null", "nil", "undefined"})
_EMPTY_VALUES = _CONSTANTS | {"0", '"'}
_TITLE_KEYS = frozenset({"id", "name", "desc", "description", "title", "reason", "msg"})
_TITLE_CALLS = frozenset({"Run", "subTest", "parametrize", "test", "it"})
_MEMBER_TYPES = frozenset({"member_expression", "await_expression"})
_HANDLER_TYPES = frozenset({"except_clause", "catch_clause"})
# A handler of one of these catches a failed assertion.
_ASSERTION_ERROR = re.compile(r"\b(Assertion\w*Error|(Base)?Exception|Throwable)\b")
_RETURN_STATEMENT = re.compile(rb"return\b(?!.*\b(if|unless)\b)")
# These patterns match a condition, or the iterable of a loop, in lower case.
_FALSE_CONDITION = re.compile(r"\(?(false|0|none|\[\]|\(\)|range\(0\))\)?(\s*(&&|and\b).*)?")
_TRUE_CONDITION = re.compile(r"\(?(true|1)\)?")


class Strictness(IntEnum):
    PROPERTY = 0  # it accepts many values
    EMPTY_VALUE = 1  # `x == []`, which `not x` may replace
    EXACT_VALUE = 2


@dataclass(frozen=True)
class CaseAssertion:
    tokens: tuple[str, ...]
    strictness: Strictness = field(compare=False)
    terms: frozenset[str] = field(compare=False)
    start_byte: int = field(compare=False)
    is_deferred: bool = False  # it may run after its test has ended


def list_terms(tokens: Sequence[SourceToken]) -> frozenset[str]:
    """Return the values that `tokens` use and the names that they call, without titles and framework names.

    Terms say what a test checks. They stay the same if its variables or its assertion style change.
    """
    terms, is_title_list = set(), False
    previous, second_previous = "", ""
    for text, kind, _, _ in tokens:
        is_title_list = text != "]" and (
            is_title_list or (second_previous, previous, text) == ("ids", "=", "[")
        )
        if kind is TokenKind.MEMBER:
            if not (_FRAMEWORK_NAME.fullmatch(text) or (text in _COLLECTION_TYPES and previous != ".")):
                terms.add("value" if text == "exception" else text)  # pytest's name and unittest's
        elif kind in (TokenKind.LITERAL, TokenKind.OUTPUT):
            is_label = previous in _TITLE_CALLS or (previous in ("=", ":") and second_previous in _TITLE_KEYS)
            if not (text.startswith('"') and (is_label or is_title_list)):
                terms.add(re.sub(r"\n[ \t]+", "\n", text))  # a move into a class indents a string's lines
        previous, second_previous = text, previous
    return frozenset(terms)


class AssertionFinder:
    def __init__(self, source: ParsedSource) -> None:
        self._source = source
        self._exit_offsets_by_block: dict[int, int] = {}
        self.message_offsets: set[int] = set()  # of the tokens in failure messages
        self.assertions = sorted(
            (*self._iterate_assertions(), *self._iterate_outputs()), key=lambda item: item.start_byte
        )

    def _iterate_outputs(self) -> Iterator[CaseAssertion]:
        for is_output, group in groupby(self._source.tokens, lambda token: token.kind is TokenKind.OUTPUT):
            if is_output:
                tokens = list(group)
                yield CaseAssertion(
                    join_tokens(tokens), Strictness.EXACT_VALUE, list_terms(tokens), tokens[0].start_byte
                )

    def _iterate_assertions(self) -> Iterator[CaseAssertion]:
        chain_start, deferred_code = -1, DeferredCodeIndex(self._source)
        for node in self._source.nodes:
            is_failure = is_disjunction = False
            if node.type == "assert_statement":
                operands = [child for child in node.named_children if not child.is_extra]
                self._record_messages(operands[1:])
                tokens = self._source.get_tokens(operands[0]) if operands else []
                condition = _remove_parentheses(operands[0]) if operands else node
                if _is_nonempty_tuple(condition):
                    continue
                is_disjunction = any(child.type == "or" for child in condition.children)
            elif node.type in CALL_TYPES and node.start_byte != chain_start:
                chain = ".".join(map(get_text, list_chain_names(node)))
                if is_failure := bool(_FAILURE_CALL.search(chain)):
                    self._record_messages([node])
                    tokens = self._get_failure_condition(node)
                elif _ASSERTION_CALL.search(chain):
                    chain_start = node.start_byte  # the calls inside a chain start at the same byte
                    while node.parent and node.parent.type in _MEMBER_TYPES:
                        node = node.parent
                    tokens = self._source.get_tokens(node)
                else:
                    continue
            else:
                continue
            if not (_is_tautology(tokens) and not is_failure) and not self._is_disabled(node):
                strictness = _measure_strictness(join_tokens(tokens), is_failure=is_failure)
                strictness = Strictness.PROPERTY if is_disjunction else strictness
                is_deferred = deferred_code.is_deferred(node.start_byte)
                yield CaseAssertion(
                    join_tokens(tokens), strictness, list_terms(tokens), node.start_byte, is_deferred
                )

    def _record_messages(self, nodes: Sequence[Node]) -> None:
        self.message_offsets.update(
            token.start_byte for node in nodes for token in self._source.get_tokens(node)
        )

    def _get_failure_condition(self, call: Node) -> list[SourceToken]:
        """Return the condition under which `call` fails the test, or no token if there is none."""
        for ancestor in iterate_ancestors(call):
            if ancestor.type in FUNCTION_TYPES:
                break
            if condition := ancestor.child_by_field_name("condition"):
                return self._source.get_token_range(ancestor.start_byte, condition.end_byte)
        return []

    def _is_disabled(self, node: Node) -> bool:
        """Whether `node` is unreachable, or has its failure caught."""
        for ancestor in iterate_ancestors(node):
            if ancestor.type in FUNCTION_TYPES:
                return self._is_unused_local_function(ancestor)
            if ancestor.type in BLOCK_TYPES:
                if self._find_exit_offset(ancestor) <= node.start_byte:
                    return True
            elif _is_dead_branch(node, ancestor) or (
                node == ancestor.child_by_field_name("body") and _suppresses_failures(ancestor)
            ):
                return True
            node = ancestor
        return False

    def _find_exit_offset(self, block: Node) -> int:
        """Return the end of the first statement of `block` that always returns, or else of `block`."""
        if block.id not in self._exit_offsets_by_block:
            exit_statement = next(filter(_always_returns, block.children), block)
            self._exit_offsets_by_block[block.id] = exit_statement.end_byte
        return self._exit_offsets_by_block[block.id]

    def _is_unused_local_function(self, function: Node) -> bool:
        """A decorated function or a method is not local, since a framework may call it."""
        owner = function.parent.parent if function.parent else None
        name = function.child_by_field_name("name")
        is_local = owner is not None and (owner.type in FUNCTION_TYPES or owner.type in CLOSURE_TYPES)
        return is_local and name is not None and self._token_counts[get_text(name)] == 1

    @cached_property
    def _token_counts(self) -> Counter[str]:
        return Counter(join_tokens(self._source.tokens))


def _remove_parentheses(node: Node) -> Node:
    while node.type == "parenthesized_expression" and node.named_child_count == 1:
        node = node.named_children[0]
    return node


def _is_nonempty_tuple(node: Node) -> bool:
    return node.type == "tuple" and any(child.type == "," for child in node.children)


def _matches_condition(statement: Node, pattern: re.Pattern[str]) -> bool:
    condition = statement.child_by_field_name("right" if statement.type in LOOP_TYPES else "condition")
    return bool(condition and pattern.fullmatch(get_text(condition).lower()))


def _always_returns(statement: Node) -> bool:
    if statement.type == "if_statement" and _matches_condition(statement, _TRUE_CONDITION):
        branch = statement.child_by_field_name("consequence")
        statements = (branch, *branch.named_children) if branch else ()
        return any(_RETURN_STATEMENT.match(child.text or b"") for child in statements)
    return bool(_RETURN_STATEMENT.match(statement.text or b""))


def _is_dead_branch(node: Node, parent: Node) -> bool:
    """Whether `parent` never executes its child `node`."""
    if node.type in CLOSURE_TYPES:
        return parent.type in ("expression_statement", "block")  # the closure is discarded
    is_loop = parent.type in LOOP_TYPES or parent.type == "while_statement"
    if node == parent.child_by_field_name("body" if is_loop else "consequence"):
        return _matches_condition(parent, _FALSE_CONDITION)
    return (
        parent.type == "if_statement"
        and node in parent.children_by_field_name("alternative")
        and _matches_condition(parent, _TRUE_CONDITION)
    )


def _suppresses_failures(statement: Node) -> bool:
    if statement.type == "with_statement":
        clause = get_text(statement.named_children[0])
        is_expected = bool(re.search(r"(?i)raises\(AssertionError\b", clause))
        return is_expected or ("suppress" in clause and bool(_ASSERTION_ERROR.search(clause)))
    for handler in (child for child in statement.named_children if child.type in _HANDLER_TYPES):
        *header, body = map(get_text, handler.named_children or [handler])
        is_typed = bool(header) and (handler.type == "except_clause" or " " in header[0])
        if (not is_typed or _ASSERTION_ERROR.search(header[0])) and not re.search(
            r"(?i)raise|throw|assert|expect|fail|done\(", body
        ):
            return True
    return False


def _is_tautology(tokens: Sequence[SourceToken]) -> bool:
    """Whether `tokens` assert a constant, compare a value with itself, or end in `or True`."""
    texts = [text.lower() for text in join_tokens(tokens)]
    if texts[-2:] in (["or", "true"], ["or", "1"], ["||", "true"]) or texts[:2] == ["true", "or"]:
        return True
    if texts == ["false"] or texts == ["0"]:  # marks a line that the test must not reach
        return False
    operands = [
        token
        for token in tokens
        if token.text not in ("self", "this", "t", ".", "!")
        and not (_FRAMEWORK_NAME.fullmatch(token.text) or _EQUALITY.fullmatch(token.text))
    ]
    values = join_tokens(operands)
    is_constant = all(
        token.kind in (TokenKind.LITERAL, TokenKind.SYNTAX) or token.text.lower() in _CONSTANTS
        for token in operands
    )
    half = len(values) // 2
    is_reflexive = values[:half] == values[half:] and any(map(_EQUALITY.fullmatch, join_tokens(tokens)))
    return bool(values) and (is_constant or is_reflexive)


def _measure_strictness(tokens: Sequence[str], *, is_failure: bool) -> Strictness:
    """If `is_failure`, `tokens` are the opposite of what the test expects."""
    names = [token for token in tokens if not token.startswith('"')]
    if is_failure:
        is_equality = "!=" in names or any("Equal" in name for name in names)
    else:
        is_equality = any(map(_EQUALITY.fullmatch, names)) and not any(map(_INEQUALITY.fullmatch, names))
    if not is_equality:
        is_custom = bool(tokens) and bool(_CUSTOM_ASSERTION.fullmatch(tokens[0]))
        return Strictness.EMPTY_VALUE if is_custom else Strictness.PROPERTY
    is_empty = tokens[-1].lower() in _EMPTY_VALUES or tokens[-2:] == ("[", "]")
    return Strictness.EMPTY_VALUE if is_empty else Strictness.EXACT_VALUE
