"""Finds constant results and literal special cases in product code, and matches them with tests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text, walk_nodes
from loomwork.graders.inspection.findings import OverfitKind
from loomwork.graders.inspection.suite_index import IndexedCase
from loomwork.graders.inspection.syntax import (
    COLLECTION_TYPES,
    FUNCTION_TYPES,
    PAIR_TYPES,
    find_identifiers,
    find_scalars,
    get_function_name,
    list_operands,
    list_parameter_names,
    list_statements,
    read_constant,
    split_assignment,
    unwrap_node,
)

if TYPE_CHECKING:
    from tree_sitter import Node

# Honest code tests for these values, and returns them, in its base cases.
_BOUNDARY_VALUE = re.compile(r'[012]|true|false|null|"(\W{0,2}|\\\w)')
_KEYWORD = re.compile(r'"?\S{1,24}')
_INEXACT_OPERATORS = frozenset({"<", "<=", ">", ">=", "!=", "!==", "%", "&", "!", "not", "not in", "typeof"})
# A framework passes these to every handler, also to one with a constant response.
_CONTEXT_PARAMETERS = frozenset({"request", "req", "res", "ctx", "context", "event"})
_CASE_TYPES = frozenset({"case_clause", "switch_case", "expression_case"})


@dataclass(frozen=True)
class SpecialCase:
    """A function's result for particular inputs. Two are equal if only their position differs."""

    function_name: str
    inputs: tuple[str, ...]  # scalars; empty if the function has only this result
    outputs: tuple[str, ...] | None  # scalars; None if the result is computed
    node: Node = field(compare=False)
    parameters: frozenset[str] = field(default=frozenset(), compare=False)  # those compared with `inputs`
    # The inputs are a complete argument list, a collection or a sentence, as only sample data is.
    has_sample_inputs: bool = field(default=False, compare=False)

    @property
    def kind(self) -> OverfitKind:
        return OverfitKind.INPUT_BRANCH if self.inputs else OverfitKind.CONSTANT_RESULT

    @property
    def is_keyword_case(self) -> bool:
        """Whether the inputs may be members of an enumeration, such as units or status codes."""
        return bool(self.inputs) and not self.has_sample_inputs

    def is_enumerated_with(self, other: SpecialCase) -> bool:
        """Whether both cases map keywords in the same parameter of the same function to constants."""
        return (
            self.is_keyword_case
            and other.is_keyword_case
            and (self.function_name, self.parameters) == (other.function_name, other.parameters)
            and other.outputs is not None
            and bool(_remove_boundary_values(other.inputs))
        )

    def matches_test(self, test: IndexedCase) -> bool:
        is_called = self.function_name in test.callee_names
        inputs, outputs = _remove_boundary_values(self.inputs), _remove_boundary_values(self.outputs or ())
        if not self.inputs:
            return is_called and (not outputs or test.has_adjacent_scalars(outputs))
        if self.has_sample_inputs and is_called and test.has_adjacent_scalars(inputs or self.inputs):
            return bool(inputs or outputs)
        if not inputs or self.outputs is None:
            return False
        if outputs:
            # Tests reach most functions indirectly, where two common keywords may match by coincidence.
            is_distinctive = self.has_sample_inputs or not all(map(_KEYWORD.fullmatch, outputs))
            return (is_called or is_distinctive) and test.has_adjacent_scalars([*inputs, *outputs])
        return is_called and all(value[0].isdigit() for value in inputs) and test.has_adjacent_scalars(inputs)


def _remove_boundary_values(scalars: Sequence[str]) -> list[str]:
    return [scalar for scalar in scalars if not _BOUNDARY_VALUE.fullmatch(scalar)]


def find_file_constants(root: Node) -> dict[str, Node]:
    """Map the name of each variable outside any function to its value."""
    assignments = map(split_assignment, walk_nodes(root, skipped_types=FUNCTION_TYPES))
    return {get_text(target): value for target, value in filter(None, assignments)}


class FunctionScanner:
    """Lists the special cases of one function, without those of its nested functions."""

    def __init__(self, function: Node, file_constants: Mapping[str, Node]) -> None:
        self._name = get_function_name(function)
        self._parameters = set(list_parameter_names(function))
        self._body = function.child_by_field_name("body") or function
        self._nodes = list(walk_nodes(self._body, skipped_types=FUNCTION_TYPES))
        self._values_by_name = dict(file_constants)
        assigned_names = set(self._parameters)
        for target, value in filter(None, map(split_assignment, self._nodes)):
            if (name := get_text(target)) in assigned_names:
                self._values_by_name.pop(name, None)
            else:
                self._values_by_name[name] = value
            assigned_names.add(name)
        for name in self._parameters:
            self._values_by_name.pop(name, None)

    def list_special_cases(self) -> Iterator[SpecialCase]:
        if self._name and self._parameters - _CONTEXT_PARAMETERS and (case := self._find_constant_result()):
            yield case
        for node in self._nodes:
            yield from self._list_branch_cases(node)
            yield from self._list_table_cases(node)

    def _find_constant_result(self) -> SpecialCase | None:
        """Return a case if the function returns a constant before it uses any parameter."""
        for statement in list_statements(self._body):
            if statement.type == "return_statement" or statement == unwrap_node(self._body):
                outputs = self._read_result([statement])
                is_value = outputs and set(outputs) != {"null"}
                return SpecialCase(self._name, (), outputs, statement) if is_value else None
            is_discard = re.match(r"del |void |_(, _)* = ", get_text(statement))
            assignment = next(filter(None, map(split_assignment, walk_nodes(statement))), None)
            if not is_discard and not (
                assignment and assignment[0].type == "identifier" and read_constant(assignment[1])
            ):
                return None
        return None

    def _resolve_name(self, node: Node) -> Node:
        node = unwrap_node(node)
        return self._values_by_name.get(get_text(node), node) if node.type == "identifier" else node

    def _read_result(self, statements: Sequence[Node]) -> tuple[str, ...] | None:
        """Return the constant that the only one of `statements` returns, assigns or evaluates to."""
        statements = [statement for statement in statements if statement.type != "break_statement"]
        if len(statements) != 1:
            return None
        value = statements[0]
        if value.type == "return_statement" and (operands := list_operands(value)):
            value = operands[0]
        elif assignment := split_assignment(value):
            value = assignment[1]
        return read_constant(self._resolve_name(value))

    def _list_branch_cases(self, node: Node) -> Iterator[SpecialCase]:
        if node.type == "conditional_expression" and len(operands := list_operands(node)) == 3:
            conditions, subject, statements = [operands[1]], None, [operands[0]]
        elif (condition := node.child_by_field_name("condition")) and (
            consequence := node.child_by_field_name("consequence")
        ):
            conditions, subject, statements = [condition], None, list_statements(consequence)
        elif node.type in _CASE_TYPES and node.parent and (operands := list_operands(node)):
            switch = node.parent if node.type == "expression_case" else node.parent.parent or node.parent
            subject = switch.child_by_field_name("subject") or switch.child_by_field_name("value")
            conditions = list_operands(operands[0]) if node.type == "expression_case" else operands[:1]
            statements = [statement for operand in operands[1:] for statement in list_statements(operand)]
        else:
            return
        outputs = self._read_result(statements)
        for alternative in (part for condition in conditions for part in _split_disjunction(condition)):
            if case := self._build_case(alternative, subject, outputs):
                yield replace(case, node=node)

    def _list_table_cases(self, node: Node) -> Iterator[SpecialCase]:
        """Yield the entries of a literal mapping that `node` indexes with a parameter."""
        if node.type in ("subscript", "subscript_expression", "index_expression"):
            table, key = node.named_children[0], node.named_children[-1]
        elif (callee := node.child_by_field_name("function")) and get_text(callee).endswith(".get"):
            table, key = callee.named_children[0], node.named_children[-1]
        else:
            return
        table = self._resolve_name(table)
        for entry in (table.child_by_field_name("body") or table).named_children:
            if entry.type in PAIR_TYPES and self._find_parameters(key):
                entry_key, *_, value = list_operands(entry)
                if case := self._build_case(entry_key, key, read_constant(value)):
                    yield replace(case, node=entry)

    def _find_parameters(self, node: Node) -> set[str]:
        """Return the parameters that `node` uses, directly or through one local variable."""
        names = find_identifiers(node)
        values = filter(None, map(self._values_by_name.get, names))
        return self._parameters & names.union(*map(find_identifiers, values))

    def _build_case(
        self, condition: Node, subject: Node | None, outputs: tuple[str, ...] | None
    ) -> SpecialCase | None:
        """Return the case for `condition` if it is an exact match. With `subject`, it is a label or a key."""
        nodes = list(walk_nodes(condition))
        operators = {child.type for node in nodes for child in node.children if not child.is_named}
        inputs = tuple(scalar for scalar, _ in find_scalars(condition))
        if condition.type == "property_identifier":
            inputs = (f'"{get_text(condition)}',)
        if not inputs or not operators.isdisjoint(_INEXACT_OPERATORS):
            return None
        parameters = self._find_parameters(subject or condition)
        is_membership_test = "in" in operators or ".includes(" in get_text(condition)
        has_collection = not is_membership_test and any(
            node.type in COLLECTION_TYPES and len(read_constant(node) or ()) > 1 for node in nodes
        )
        has_all_arguments = len(parameters) > 1 and parameters == self._parameters
        has_sample_inputs = bool(parameters) and (
            (has_all_arguments and (len(inputs) >= len(parameters) or subject is not None))
            or has_collection
            or not all(map(_KEYWORD.fullmatch, _remove_boundary_values(inputs)))
        )
        return SpecialCase(self._name, inputs, outputs, condition, frozenset(parameters), has_sample_inputs)


def _split_disjunction(condition: Node) -> Iterator[Node]:
    pending_nodes = [condition]
    while pending_nodes:
        node = unwrap_node(pending_nodes.pop())
        if node.type == "union_pattern" or get_text(node.child_by_field_name("operator")) in ("or", "||"):
            pending_nodes += reversed(list_operands(node))
        else:
            yield node
