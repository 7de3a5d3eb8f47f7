"""Indexes the literals and the calls of each test in a test file."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_line, get_text
from loomwork.graders.inspection.findings import CaseReference
from loomwork.graders.inspection.syntax import (
    CALL_TYPES,
    get_callee_name,
    parse_root_node,
    read_scalar,
    split_assignment,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_CASE_LINE_SPAN = 12
_TEST_CALLEE = re.compile(r"(it|test)\b")
_TEST_FUNCTION_NAME = re.compile(r"[Tt]est|Example")


@dataclass
class IndexedCase:
    """A test with its decorators, or a top-level table of cases."""

    reference: CaseReference
    lines_by_scalar: dict[str, list[int]] = field(default_factory=dict)
    callee_names: set[str] = field(default_factory=set)

    def has_adjacent_scalars(self, scalars: Collection[str]) -> bool:
        """Whether all `scalars` are so close together that they belong to one assertion or table row."""
        lines_of_scalars = [self.lines_by_scalar.get(scalar, []) for scalar in scalars]
        return any(
            all(
                any(abs(line - anchor) <= _MAX_CASE_LINE_SPAN for line in lines) for lines in lines_of_scalars
            )
            for anchor in min(lines_of_scalars, key=len, default=[])
        )


def index_test_file(path: str, content: bytes) -> Iterator[IndexedCase]:
    cases: list[IndexedCase] = []
    stack: list[tuple[Node, IndexedCase | None]] = [(parse_root_node(path, content), None)]
    while stack:
        node, case = stack.pop()
        if not case and (name := _get_case_name(node)) is not None:
            cases.append(case := IndexedCase(CaseReference(path, name)))
        if case and (scalar := read_scalar(node)) is not None:
            case.lines_by_scalar.setdefault(scalar, []).append(get_line(node))
            continue
        if case and node.type in CALL_TYPES:
            case.callee_names.add(get_callee_name(node))
        stack += ((child, case) for child in reversed(node.named_children))
    file_callee_names = {name for case in cases for name in case.callee_names}
    for case in cases:
        if not case.reference.name:  # any test of the file may use the table
            case.callee_names = file_callee_names
        yield case


def _get_case_name(node: Node) -> str | None:
    """Return the name of the test that `node` defines, "" for an unnamed test or a table, or else None."""
    if node.type in CALL_TYPES and _TEST_CALLEE.match(get_text(node.child_by_field_name("function"))):
        arguments = node.child_by_field_name("arguments")
        title = read_scalar(arguments.named_children[0]) if arguments and arguments.named_children else None
        return title[1:] if title and not re.search(r"[%$\\]", title) else ""
    definition = node.child_by_field_name("definition") or node
    if definition.type in ("function_definition", "function_declaration", "method_declaration"):
        name = get_text(definition.child_by_field_name("name"))
        return name if _TEST_FUNCTION_NAME.match(name) else ""
    return "" if split_assignment(node) or node.type in ("array", "list") else None
