"""Finds the code that a test starts without waiting for it, whose assertions may run after the test ends."""

from bisect import bisect_right
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text
from loomwork.graders.protection.identity.sources import (
    CALL_TYPES,
    FUNCTION_TYPES,
    ParsedSource,
    list_chain_names,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_TIMER_NAMES = frozenset(
    {"AfterFunc", "Timer", "call_later", "call_soon", "nextTick", "queueMicrotask", "requestAnimationFrame"}
    | {"setImmediate", "setInterval", "setTimeout"}
)
_PROMISE_MEMBERS = frozenset({"catch", "finally", "rejects", "resolves", "then"})
_DECLARATION_TYPES = FUNCTION_TYPES | {"method_definition", "variable_declarator"}
_STATEMENT_PARENT_TYPES = frozenset({"block", "expression_statement"})


class DeferredCodeIndex:
    def __init__(self, source: ParsedSource) -> None:
        self._async_functions = {
            get_text(name): node
            for node in source.nodes
            if node.type in _DECLARATION_TYPES
            and _is_async(node.child_by_field_name("value") or node)
            and (name := node.child_by_field_name("name"))
        }
        nodes = filter(None, map(self._find_deferred_node, source.nodes))
        self._ranges: list[tuple[int, int]] = []  # sorted, and without nested ranges
        for start_byte, end_byte in sorted(
            (node.byte_range for node in nodes), key=lambda pair: (pair[0], -pair[1])
        ):
            if not self._ranges or self._ranges[-1][1] < end_byte:
                self._ranges.append((start_byte, end_byte))

    def is_deferred(self, offset: int) -> bool:
        index = bisect_right(self._ranges, offset, key=lambda byte_range: byte_range[0])
        return index > 0 and offset < self._ranges[index - 1][1]

    def _find_deferred_node(self, node: Node) -> Node | None:
        """Return the code that `node` starts without waiting for it, or None."""
        if node.type == "go_statement":
            return node
        if node.type not in CALL_TYPES or not (callee := node.child_by_field_name("function")):
            return None
        names = [get_text(name) for name in list_chain_names(callee)]
        arguments = node.child_by_field_name("arguments")
        if names and (
            names[-1] in _TIMER_NAMES
            or (names[-1] == "forEach" and arguments and any(map(_is_async, arguments.named_children)))
        ):
            return arguments
        if not _is_result_discarded(node):
            return None
        if not _PROMISE_MEMBERS.isdisjoint(names[1:]) or any(map(_is_async, callee.named_children)):
            return node
        own_names = [name for name in names if name not in ("self", "this")]
        return self._async_functions.get(own_names[0]) if len(own_names) == 1 else None


def _is_async(node: Node) -> bool:
    return any(child.type == "async" for child in node.children)


def _is_result_discarded(call: Node) -> bool:
    parent = call.parent
    if parent and parent.type == "unary_expression":  # the `void` operator
        parent = parent.parent
    return parent is not None and parent.type in _STATEMENT_PARENT_TYPES
