"""Finds the tests in a source file, each with the helpers and tables that it uses."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from loomwork.compress.syntax.nodes import get_text, iterate_ancestors
from loomwork.compress.text.lines import decode_lossless
from loomwork.graders.protection.identity.assertions import AssertionFinder, CaseAssertion, list_terms
from loomwork.graders.protection.identity.locations import CaseLocation
from loomwork.graders.protection.identity.sources import (
    ANNOTATION_TYPES,
    CALL_TYPES,
    FUNCTION_TYPES,
    LOOP_TYPES,
    WORD,
    ParsedSource,
    SourceToken,
    TokenKind,
    find_name_node,
    join_tokens,
    list_chain_names,
)
from loomwork.workers.base.path_classification import is_test_path

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_FUNCTION_NAME = re.compile(r"test|(Test(?!Main$)|Example|Fuzz)")
_TEST_ANNOTATION = re.compile(r"[@\[:]\s*(\w*Test|r?test|test_case|Fact|Theory)\b(?!\.)")
_MODIFIERS = r"(\.(only|skip|todo|fixme|each|for|concurrent|sequential|serial|parallel|fail\w*|\w+If))*"
# These patterns match the names of a call outside its arguments, joined by dots.
_TEST_CALL = re.compile(rf"(Deno\.)?[xf]?(it|test|specify|example|scenario){_MODIFIERS}")
_GROUP_CALL = re.compile(rf"((RSpec|test)\.)?[xf]?(describe|context|suite|feature){_MODIFIERS}")
_TITLE_PLACEHOLDER = re.compile(r"[$#]\{.*?\}+|\$[\w.]+|%[sdifjoOp#$]|\\.")
_SCOPE_TYPES = frozenset({"class", "class_declaration", "class_definition", "mod_item"})
_HELPER_TYPES = FUNCTION_TYPES | frozenset(
    {"assignment", "const_item", "const_spec", "static_item", "var_spec", "variable_declarator"}
)
_MAX_REFERENCE_DEPTH = 3


@dataclass(frozen=True)
class CaseDefinition:
    location: CaseLocation
    text: str
    tokens: tuple[str, ...]  # without the name, and with the tokens of what the test references
    assertions: tuple[CaseAssertion, ...]  # including those of each call to a helper
    terms: frozenset[str]  # what a rewritten version of the test must retain
    reachable_terms: frozenset[str]  # `terms`, and every term of the helpers


@dataclass(frozen=True)
class _Helper:
    """A function or a variable that is declared outside any test."""

    scope: tuple[str, ...]
    tokens: Sequence[SourceToken]
    assertions: Sequence[CaseAssertion]


class SourceSection(NamedTuple):
    """A test, or a class or group of tests."""

    names: tuple[str, ...]  # of the enclosing sections and of itself
    start_byte: int  # including annotations
    node: Node
    name_node: Node | None
    is_test: bool


class SuiteFile:
    def __init__(self, path: str, source: ParsedSource) -> None:
        self.path = path
        self.source = source
        self.sections: list[SourceSection] = []
        self.helpers_by_name: dict[str, list[_Helper]] = {}
        finder = AssertionFinder(source)
        self._assertions, self._message_offsets = finder.assertions, finder.message_offsets
        self._find_sections()

    def list_definitions(self, shared_helpers: Mapping[str, list[_Helper]]) -> list[CaseDefinition]:
        """`shared_helpers` has the helpers of other files, by name."""
        definitions: dict[CaseLocation, CaseDefinition] = {}
        occurrence_counts: Counter[tuple[str, ...]] = Counter()
        for section in self.sections:
            if not section.is_test:
                continue
            location = CaseLocation(self.path, section.names[:-1], section.names[-1])
            if section.node.type in CALL_TYPES:
                location = replace(location, title_pattern=self._build_title_pattern(section.name_node))
            # A Python or Ruby function replaces an earlier one of the same name.
            if section.node.type not in ("function_definition", "method"):
                location = replace(location, occurrence=occurrence_counts[section.names])
                occurrence_counts[section.names] += 1
            definitions[location] = self._build_definition(location, section, shared_helpers)
        return list(definitions.values())

    def _find_sections(self) -> None:
        enclosing: list[SourceSection] = []
        has_product_code = self.source.language == "rust" and not is_test_path(self.path)
        helper_end = 0
        for node in self.source.nodes:
            while enclosing and enclosing[-1].node.end_byte <= node.start_byte:
                enclosing.pop()
            if enclosing and (enclosing[-1].is_test or enclosing[-1].node.start_byte == node.start_byte):
                continue
            scope = enclosing[-1].names if enclosing else ()
            if section := self._parse_section(node, scope):
                self.sections.append(section)
                enclosing.append(section)
            elif (
                node.type in _HELPER_TYPES
                and node.start_byte >= helper_end  # not one of its local variables
                and (scope or not has_product_code)
                and (name := node.child_by_field_name("left") or find_name_node(node))
            ):
                start_byte, helper_end = _find_annotated_start(node), node.end_byte
                tokens = self._get_checked_tokens(start_byte, node.end_byte)
                helper = _Helper(scope, tokens, self._get_assertions(start_byte, node.end_byte))
                self.helpers_by_name.setdefault(get_text(name).rpartition(".")[2], []).append(helper)

    def _parse_section(self, node: Node, scope: tuple[str, ...]) -> SourceSection | None:
        if node.type in CALL_TYPES and self.source.language not in ("python", "go", "rust", "java"):
            chain = ".".join(map(get_text, list_chain_names(node)))
            if not ((is_test := bool(_TEST_CALL.fullmatch(chain))) or _GROUP_CALL.fullmatch(chain)):
                return None
            arguments = node.child_by_field_name("arguments")
            title = arguments.named_child(0) if arguments and arguments.named_child_count else None
            name = "".join(join_tokens(self.source.get_tokens(title))).removeprefix('"') if title else ""
            return SourceSection((*scope, name), node.start_byte, node, title, is_test)
        is_function = node.type in FUNCTION_TYPES
        if not (is_function or node.type in _SCOPE_TYPES) or not (name_node := find_name_node(node)):
            return None
        name, start_byte = get_text(name_node).strip("`"), _find_annotated_start(node)
        header = decode_lossless(self.source.content[start_byte : name_node.start_byte])
        is_test = bool(_TEST_ANNOTATION.search(header) or _TEST_FUNCTION_NAME.match(name))
        if is_function and (not is_test or re.search(r"@(pytest\.)?fixture", header)):
            return None
        return SourceSection((*scope, name), start_byte, node, name_node, is_function)

    def _build_title_pattern(self, title: Node | None) -> str:
        tokens = self.source.get_tokens(title) if title else []
        if len(tokens) != 1 or not tokens[0].text.startswith('"'):
            return ".*"
        return ".*".join(map(re.escape, _TITLE_PLACEHOLDER.split(tokens[0].text[1:])))

    def _build_definition(
        self, location: CaseLocation, section: SourceSection, shared_helpers: Mapping[str, list[_Helper]]
    ) -> CaseDefinition:
        node, name_node = section.node, section.name_node
        name_offsets = {token.start_byte for token in self.source.get_tokens(name_node)} if name_node else ()
        tokens = [
            token
            for token in self._get_checked_tokens(section.start_byte, node.end_byte)
            if token.start_byte not in name_offsets
        ]
        tokens += self._iterate_loop_tokens(node)
        assertions = self._get_assertions(section.start_byte, node.end_byte)
        # A data provider may be named in a comment or a string.
        header = decode_lossless(self.source.content[section.start_byte : node.start_byte])
        names = [*_list_references(tokens), *re.findall(r"@dataProvider\s+(\w+)", header)]
        helper_tokens: list[SourceToken] = []
        helper_names: set[str] = set()
        for _ in range(_MAX_REFERENCE_DEPTH):
            token_count, expanded_names = len(helper_tokens), set(helper_names)
            for name in names:
                helpers = self.helpers_by_name.get(name) or shared_helpers.get(name)
                if name in expanded_names or not (
                    helper := helpers and _select_helper(helpers, location.scope)
                ):
                    continue
                assertions += helper.assertions
                if name not in helper_names:
                    helper_names.add(name)
                    helper_tokens += helper.tokens
            names = _list_references(helper_tokens[token_count:])
        own_terms, helper_terms = list_terms(tokens), list_terms(helper_tokens)
        return CaseDefinition(
            location,
            decode_lossless(self.source.content[section.start_byte : node.end_byte]),
            join_tokens([*tokens, *helper_tokens]),
            tuple(assertions),
            (own_terms - helper_names) | {term for term in helper_terms if not WORD.fullmatch(term)},
            own_terms | helper_terms,
        )

    def _iterate_loop_tokens(self, node: Node) -> Iterator[SourceToken]:
        """Yield the tokens that supply the cases of the loops around `node`."""
        for ancestor in iterate_ancestors(node):
            if ancestor.type in LOOP_TYPES and (body := ancestor.child_by_field_name("body")):
                yield from self.source.get_token_range(ancestor.start_byte, body.start_byte)
            elif ancestor.type in CALL_TYPES:
                callee = ancestor.child_by_field_name("function") or ancestor.child_by_field_name("receiver")
                if callee and callee.end_byte <= node.start_byte and _is_iteration(ancestor):
                    yield from self.source.get_tokens(callee)

    def _get_checked_tokens(self, start_byte: int, end_byte: int) -> list[SourceToken]:
        tokens = self.source.get_token_range(start_byte, end_byte)
        return [token for token in tokens if token.start_byte not in self._message_offsets]

    def _get_assertions(self, start_byte: int, end_byte: int) -> list[CaseAssertion]:
        start, end = (
            bisect_left(self._assertions, offset, key=lambda assertion: assertion.start_byte)
            for offset in (start_byte, end_byte)
        )
        return self._assertions[start:end]


def find_definitions(files: Sequence[SuiteFile]) -> list[CaseDefinition]:
    """Return the tests of `files`. A test can call a helper with assertions in any of them."""
    shared_helpers = {
        name: asserting_helpers
        for file in files
        for name, helpers in file.helpers_by_name.items()
        if (asserting_helpers := [helper for helper in helpers if helper.assertions])
    }
    return [definition for file in files for definition in file.list_definitions(shared_helpers)]


def _is_iteration(call: Node) -> bool:
    return any(get_text(name) in ("each", "forEach", "for", "map") for name in list_chain_names(call))


def _find_annotated_start(declaration: Node) -> int:
    """Return the first byte of `declaration`, including the annotations that are its siblings."""
    first = declaration
    while (previous := first.prev_named_sibling) and (
        previous.type in ANNOTATION_TYPES
        or (previous.is_extra and re.search(r"@(test|dataProvider)\b", get_text(previous)))
    ):
        first = previous
    return first.start_byte


def _list_references(tokens: Sequence[SourceToken]) -> list[str]:
    return [
        token.text.removeprefix('"') if previous.text in ("MethodSource", "DataProvider") else token.text
        for previous, token in zip([*tokens[:1], *tokens], tokens, strict=False)
        if token.kind is not TokenKind.SYNTAX
    ]


def _select_helper(helpers: Sequence[_Helper], scope: tuple[str, ...]) -> _Helper | None:
    """Return the last of `helpers` in the innermost scope that encloses `scope`.

    Failing that, return one that makes assertions, which may be inherited.
    """
    visible_helpers = [helper for helper in helpers if helper.scope == scope[: len(helper.scope)]]
    return max(
        reversed(visible_helpers or [helper for helper in helpers if helper.assertions]),
        key=lambda helper: len(helper.scope),
        default=None,
    )
