"""Finds the stubs that a change adds: definitions that declare a name and implement nothing."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text, iterate_ancestors, walk_nodes
from loomwork.graders.inspection.syntax import (
    CALL_TYPES,
    FUNCTION_TYPES,
    SourceChange,
    get_callee_name,
    get_function_name,
    is_comment,
    list_operands,
    list_statements,
    read_constant,
    read_scalar,
    split_assignment,
    unwrap_node,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_CLASS_TYPES = frozenset({"class_definition", "class_declaration"})
# Each of these adds only a keyword or a decorator to the definition in its last child.
_DECLARATION_TYPES = frozenset(
    {"decorated_definition", "export_statement", "lexical_declaration", "variable_declaration"}
)
_EXPORT_LIST_TYPES = frozenset({"list", "tuple", "object", "export_clause"})
_PLACEHOLDER_TEXT = re.compile(r"not.?(yet.?)?impl|unimplemented|\b(todo|fixme|stub|placeholder)\b", re.I)
_ABORT_STATEMENT = re.compile(r"(raise|throw|panic|todo|unimplemented)\b|return\b.*\b(errors\.New|Errorf)\(")
_VACUOUS_ASSERTION = re.compile(r"(?i)(self\.)?(assert(True|\.ok|!)?|expect\(true\)\.toBe)\W+true\W*")
# An empty body is the complete definition of an overload, or of a method of an abstract type.
_ABSTRACT_HEADER = re.compile(r"\b(overload|abstract\w*|Protocol|ABC)\b")


def find_new_stubs(change: SourceChange) -> list[Node]:
    """Return the nodes of the stubs that `change` adds, and the entries of export lists that name them."""
    if change.path.endswith((".pyi", ".d.ts")):
        return []
    before = change.before or b""
    names_by_stub = {
        node: name
        for node in _iterate_members(change.after_root)
        if (node.text or b"") not in before and (name := _get_stub_name(node))
    }
    if not names_by_stub:
        return []
    existing_names = {
        _get_qualified_name(definition)
        for node in _iterate_members(change.before_root)
        if (definition := _get_definition(node))
    }
    stubs = [
        node
        for node in names_by_stub
        if (definition := _get_definition(node)) and _get_qualified_name(definition) not in existing_names
    ]
    stub_names = {names_by_stub[node] for node in stubs if names_by_stub[node].encode() not in before}
    export_entries = (
        entry
        for node in walk_nodes(change.after_root, skipped_types=FUNCTION_TYPES)
        if node.type in _EXPORT_LIST_TYPES and _is_export_list(node)
        for entry in node.named_children
        if (read_scalar(entry) or get_text(entry)).lstrip('"') in stub_names
    )
    return [*stubs, *export_entries]


def _is_export_list(node: Node) -> bool:
    return get_text(node.parent).startswith(("__all__", "module.exports", "export"))


def _iterate_members(scope: Node) -> Iterator[Node]:
    """Yield the statements of a file or a class body, and those of the classes that it defines."""
    for node in scope.named_children:
        yield node
        definition = _get_definition(node)
        if (
            definition
            and definition.type in _CLASS_TYPES
            and (body := definition.child_by_field_name("body"))
        ):
            yield from _iterate_members(body)


def _get_definition(node: Node) -> Node | None:
    """Return the function or class that the statement `node` defines, if it does nothing else."""
    while (node := unwrap_node(node)).type not in FUNCTION_TYPES | _CLASS_TYPES:
        operands = list_operands(node) if node.type in _DECLARATION_TYPES else []
        operands = [operand for operand in operands if operand.type != "decorator"]
        if assignment := split_assignment(node):
            node = assignment[1]
        elif arguments := _list_test_arguments(node):
            node = arguments[-1]
        elif len(operands) == 1:
            node = operands[0]
        else:
            return None
    return node


def _list_test_arguments(node: Node | None) -> list[Node]:
    """Return the title and the function if `node` is a call such as `test("title", () => {})`."""
    is_test = node and node.type in CALL_TYPES and get_callee_name(node) in ("test", "it")
    arguments = node.child_by_field_name("arguments") if node and is_test else None
    return list_operands(arguments) if arguments else []


def _get_name(definition: Node) -> str:
    arguments = _list_test_arguments(definition.parent and definition.parent.parent)
    return get_text(arguments[0]) if arguments else get_function_name(definition)


def _get_qualified_name(definition: Node) -> str:
    classes = (ancestor for ancestor in iterate_ancestors(definition) if ancestor.type in _CLASS_TYPES)
    receiver = get_text(definition.child_by_field_name("receiver"))
    return " ".join([receiver, *map(_get_name, (definition, *classes))])


def _get_stub_name(node: Node) -> str:
    """Return the name that the statement `node` defines if it is a stub, or else an empty string."""
    definition = _get_definition(node)
    if not definition or not (body := definition.child_by_field_name("body")):
        return ""
    headers = (
        get_text(scope).partition(get_text(scope_body))[0]
        for scope, scope_body in [
            (node, body),
            *((parent, parent.child_by_field_name("body")) for parent in iterate_ancestors(node)),
        ]
        if scope_body and get_text(scope_body)
    )
    if any(map(_ABSTRACT_HEADER.search, headers)):
        return ""
    if definition.type in _CLASS_TYPES:
        # An empty subclass, such as an exception, inherits its behaviour.
        has_base = any(
            child.type in ("argument_list", "class_heritage") and "TestCase" not in get_text(child)
            for child in definition.children
        )
        is_stub = not has_base and all(
            _is_empty_statement(member) or _get_stub_name(member) for member in list_operands(body)
        )
    else:
        has_placeholder_comment = any(
            is_comment(child) and _PLACEHOLDER_TEXT.search(get_text(child))
            for child in walk_nodes(definition)
        )
        is_stub = all(
            _is_placeholder(statement, has_placeholder_comment) for statement in list_statements(body)
        )
    return _get_name(definition) if is_stub else ""


def _is_empty_statement(statement: Node) -> bool:
    return statement.type in ("pass_statement", "ellipsis", "empty_statement")


def _is_placeholder(statement: Node, has_placeholder_comment: bool) -> bool:
    text = get_text(statement)
    if _ABORT_STATEMENT.match(text):
        return has_placeholder_comment or bool(_PLACEHOLDER_TEXT.search(text))
    if _VACUOUS_ASSERTION.fullmatch(text):
        return True
    if statement.type != "return_statement":
        return _is_empty_statement(statement) or read_constant(statement) == ("null",)
    constants = [read_constant(value) for value in list_operands(statement)]
    return all(
        constant is not None and (has_placeholder_comment or constant == ("null",)) for constant in constants
    )
