"""Approximates what a statement reads and writes, so that only independent statements are reordered."""

import re
from collections.abc import Iterator

import tree_sitter

from loomwork.graders.merge.structural.nodes import StatementEffects
from loomwork.graders.merge.structural.syntax_kinds import (
    ASSIGNMENT_KINDS,
    CALL_KINDS,
    FUNCTION_KIND,
    get_field,
    get_text,
    list_named_children,
)

_VARIABLE_KIND = re.compile(r"\w*identifier\w*|self|this|constant|\w+_variable|variable_name|name")
_ACCESS_KIND = re.compile(
    r"attribute|subscript|(member|selector|field|index|subscript|member_access)_expression|field_access"
)
_CONSTANT_ACCESS = re.compile(rb"""[\w$@]+(?:(?:\??\.|->)[\w$#]+|\[(?:"\w*"|'\w*')\])*""")
_UPDATE_KIND = re.compile(
    r"(augmented|operator|compound)_assignment\w*|update_expression|(inc|dec|delete)_statement"
)
_JUMP_KIND = re.compile(
    r"(return|break|continue|goto|yield|next|fallthrough)(_\w+)?|try_expression|jump_expression"
)
_RAISE_KIND = re.compile(r"(raise|throw|assert)_(statement|expression)")
_SIDE_EFFECT_KIND = re.compile(r"(await|defer|go|send|with|global|nonlocal)(_statement|_expression)?")
_POP_CALL = re.compile(rb"""([\w.]+)\.pop\(["'](\w+)["'][,)]""")
_ASSERTION = re.compile(rb"(self\.|t\.)?(assert|expect|require\.|Error|Fatal)")
_PURE_FUNCTION = re.compile(
    rb"len|isinstance|issubclass|callable|getattr|hasattr|bool|int|float|str|repr|min|max|abs|round|type"
    rb"|dict|list|set|frozenset|tuple|sorted|make|.+\.(get|startswith|endswith|lower|upper|strip)"
)

type _Variable = tuple[bytes, ...]


def analyze_statement(statement: tree_sitter.Node, *, is_constant: bool) -> StatementEffects:
    """`is_constant` marks a constant or field outside any function, whose initializer is assumed pure."""
    reads, writes = set(_find_variables(statement)), set[_Variable]()
    has_side_effect = can_raise = can_jump = False
    pending_nodes = [statement]
    while pending_nodes:
        node = pending_nodes.pop()
        if not node.is_named or FUNCTION_KIND.fullmatch(node.type):
            continue
        is_call = node.type in CALL_KINDS
        if is_call and (variable := _find_popped_entry(node)):
            writes.add(variable)
            pending_nodes += node.children
            continue
        if _RAISE_KIND.fullmatch(node.type) or (is_call and _ASSERTION.match(get_text(node))):
            can_raise = True
            continue
        can_jump |= bool(_JUMP_KIND.fullmatch(node.type))
        has_side_effect |= bool(_SIDE_EFFECT_KIND.fullmatch(node.type))
        if (
            is_call
            and not is_constant
            and not _PURE_FUNCTION.fullmatch(get_text(get_field(node, "function")))
        ):
            has_side_effect = True
            # A call may change its receiver and its arguments.
            callee = get_field(node, "function")
            writes.update(variable[:-1] or variable for variable in _find_variables(callee or node))
            writes.update(_find_variables(get_field(node, "arguments") or node))
        elif (
            node.type in ASSIGNMENT_KINDS or _UPDATE_KIND.fullmatch(node.type) or node.type.startswith("for_")
        ):
            writes.update(
                _find_variables(get_field(node, "left", "name", "pattern", "declarator", "property") or node)
            )
        pending_nodes += node.children
    return StatementEffects(frozenset(reads), frozenset(writes), has_side_effect, can_raise, can_jump)


def _find_popped_entry(call: tree_sitter.Node) -> _Variable | None:
    """Return the variable of `options.pop("key")`, which changes no other entry of `options`."""
    match = _POP_CALL.match(get_text(call))
    is_outermost = match and match[1] + b".pop" == get_text(get_field(call, "function"))
    return (*match[1].split(b"."), match[2]) if match and is_outermost else None


def _find_variables(root: tree_sitter.Node) -> Iterator[_Variable]:
    pending_nodes = [root]
    while pending_nodes:
        node = pending_nodes.pop()
        is_access = _ACCESS_KIND.fullmatch(node.type) and _CONSTANT_ACCESS.fullmatch(get_text(node))
        if is_access or _VARIABLE_KIND.fullmatch(node.type):
            yield tuple(re.findall(rb"[\w$@#\x80-\xff]+", get_text(node)))
        elif node.type in CALL_KINDS and (variable := _find_popped_entry(node)):
            yield variable
            pending_nodes += list_named_children(node)[1:]
        elif node.type == "keyword_argument":
            pending_nodes += list_named_children(node)[1:]
        else:
            pending_nodes += list_named_children(node)
