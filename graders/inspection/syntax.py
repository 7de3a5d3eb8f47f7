"""Reads functions, statements and literals from syntax trees, by node types that grammars share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from loomwork.compress.syntax import get_path_language, parse_source
from loomwork.compress.syntax.nodes import get_text, walk_nodes
from loomwork.graders.protection.identity import sources

if TYPE_CHECKING:
    from tree_sitter import Node

FUNCTION_TYPES = sources.FUNCTION_TYPES | sources.CLOSURE_TYPES | {"method_definition"}
CALL_TYPES = frozenset({"call", "call_expression", "new_expression", "method_invocation"})
STRING_TYPES = frozenset(
    {"string", "template_string", "interpreted_string_literal", "raw_string_literal", "string_literal"}
)
COLLECTION_TYPES = frozenset(
    """list tuple set dictionary array object literal_value expression_list tuple_pattern
    list_pattern""".split()  # noqa: SIM905
)
PAIR_TYPES = frozenset({"pair", "keyed_element"})
_NUMBER_TYPES = frozenset(
    "integer float number int_literal float_literal integer_literal decimal_integer_literal".split()  # noqa: SIM905
)
_KEYWORD_VALUES = {"true": "true", "false": "false"} | dict.fromkeys(
    ("none", "null", "nil", "undefined"), "null"
)
_BLOCK_TYPES = frozenset({"block", "statement_block", "statement_list", "body_statement"})
# The first named child of each of these nodes is the value.
_WRAPPER_TYPES = frozenset(
    """parenthesized_expression expression_statement as_expression satisfies_expression literal_element
    case_pattern""".split()  # noqa: SIM905
)
_ASSIGNMENT_FIELDS = {
    "assignment": ("left", "right"),
    "assignment_expression": ("left", "right"),
    "short_var_declaration": ("left", "right"),
    "variable_declarator": ("name", "value"),
    "var_spec": ("name", "value"),
    "const_spec": ("name", "value"),
}
_QUOTED_TEXT = re.compile(r"""[A-Za-z]*("{3}|'{3}|["'`])(.*)\1""", re.DOTALL)


@dataclass(frozen=True)
class SourceChange:
    """The content of a file on the parent and on the candidate. Content is None if there is no file."""

    path: str
    before: bytes | None
    after: bytes | None

    @cached_property
    def before_root(self) -> Node:
        return parse_root_node(self.path, self.before or b"")

    @cached_property
    def after_root(self) -> Node:
        return parse_root_node(self.path, self.after or b"")


def parse_root_node(path: str, content: bytes) -> Node:
    language = get_path_language(path)
    assert language, f"{path} has no grammar"
    return parse_source(content, language).root_node


def is_comment(node: Node) -> bool:
    """Whether `node` is a comment or a Python docstring."""
    if node.type == "string":
        is_statement = node.parent is not None and node.parent.type in ("module", "block")
        return is_statement and node.child_count > 0 and node.children[0].type == "string_start"
    return node.type.endswith("comment")


def list_operands(node: Node) -> list[Node]:
    return [child for child in node.named_children if not is_comment(child)]


def unwrap_node(node: Node) -> Node:
    """Return the expression inside any parentheses, casts and single-element wrappers around `node`."""
    while (
        node.type in _WRAPPER_TYPES or (node.type == "expression_list" and node.named_child_count == 1)
    ) and (operands := list_operands(node)):
        node = operands[0]
    return node


def list_statements(body: Node) -> list[Node]:
    """Return the statements of `body` without comments, or `body` itself if it is not a block."""
    statements, pending_nodes = [], [body]
    while pending_nodes:
        if (node := pending_nodes.pop()).type in _BLOCK_TYPES:
            pending_nodes += reversed(list_operands(node))
        else:
            statements.append(unwrap_node(node))
    return statements


def split_assignment(node: Node) -> tuple[Node, Node] | None:
    """Return the target and the value if `node` is an assignment or an initialized declaration."""
    if not (field_names := _ASSIGNMENT_FIELDS.get(node.type)):
        return None
    target, value = map(node.child_by_field_name, field_names)
    return (unwrap_node(target), unwrap_node(value)) if target and value else None


def get_last_name(node: Node | None) -> str:
    """Return the last component of a dotted name: `add` for `calc.add`."""
    return get_text(node).rpartition(".")[2].strip()


def get_function_name(function: Node) -> str:
    """Return the name of `function`, or of the variable or property that it is assigned to."""
    if name := function.child_by_field_name("name"):
        return get_text(name)
    parent = function.parent
    if parent and parent.type in PAIR_TYPES:
        return get_text(parent.child_by_field_name("key"))
    assignment = split_assignment(parent) if parent else None
    return get_last_name(assignment[0]) if assignment else ""


def get_callee_name(call: Node) -> str:
    callees = map(call.child_by_field_name, ("function", "constructor", "name", "method"))
    return get_last_name(next(filter(None, callees), None))


def list_parameter_names(function: Node) -> list[str]:
    """Return the names of the parameters of `function`, without `self` and `cls`."""
    parameters = function.child_by_field_name("parameters") or function.child_by_field_name("parameter")
    nodes = walk_nodes(parameters, skipped_types=frozenset({"type", "type_annotation"})) if parameters else ()
    names = (get_text(node) for node in nodes if node.type == "identifier" or "identifier_" in node.type)
    return [name for name in names if name not in ("self", "cls")]


def find_identifiers(node: Node) -> set[str]:
    return {get_text(child) for child in walk_nodes(node) if child.type.endswith("identifier")}


def read_scalar(node: Node) -> str | None:
    """Return the value of a number, string, boolean or null literal, spelled alike in every language.

    A number has no sign, and a string has a leading `"`, which distinguishes it from the other values.
    """
    if node.type in _NUMBER_TYPES:
        return get_text(node).replace("_", "").removesuffix(".0")
    if node.type not in STRING_TYPES:
        return _KEYWORD_VALUES.get(node.type)
    if any(child.type in ("interpolation", "template_substitution") for child in node.named_children):
        return None
    match = _QUOTED_TEXT.fullmatch(get_text(node))
    return '"' + re.sub(r"""\\(["'])""", r"\1", match[2]) if match else None


def read_constant(node: Node) -> tuple[str, ...] | None:
    """Return the scalars in `node` if it consists only of literals, collections and constructor calls."""
    scalars: list[str] = []
    pending_nodes = [node]
    while pending_nodes:
        node = unwrap_node(pending_nodes.pop())
        if (scalar := read_scalar(node)) is not None:
            scalars.append(scalar)
        elif node.type in COLLECTION_TYPES or node.type in ("unary_operator", "unary_expression"):
            pending_nodes += reversed(list_operands(node))
        elif node.type in PAIR_TYPES or node.type in ("keyword_argument", "composite_literal"):
            pending_nodes.append(list_operands(node)[-1])
        elif _is_constructor_call(node) and (arguments := node.child_by_field_name("arguments")):
            pending_nodes += reversed(list_operands(arguments))
        else:
            return None
    return tuple(scalars)


def _is_constructor_call(node: Node) -> bool:
    """Whether `node` is a call such as `Decimal("1.5")`, `new Date(0)` or `Promise.resolve(1)`."""
    arguments = node.child_by_field_name("arguments") if node.type in CALL_TYPES else None
    return bool(arguments and arguments.named_child_count) and bool(
        re.match(r"(new )?([A-Z]\w*(\.resolve)?|(\w+\.)?(date|time|datetime|timedelta))\(", get_text(node))
    )


def find_scalars(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield each scalar literal in `node`, with its node."""
    return ((scalar, child) for child in walk_nodes(node) if (scalar := read_scalar(child)) is not None)
