"""Reads and traverses the nodes of a syntax tree, in any grammar."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node


def get_text(node: Node | None) -> str:
    """Bytes that are not UTF-8 become escapes, so that different texts stay different and printable."""
    return (node.text or b"").decode(errors="backslashreplace") if node else ""


def get_line(node: Node) -> int:
    return node.start_point[0] + 1


def walk_nodes(root: Node, *, skipped_types: frozenset[str] = frozenset()) -> Iterator[Node]:
    """Yield `root` and its named descendants in source order, without the subtrees of `skipped_types`."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += (child for child in reversed(node.named_children) if child.type not in skipped_types)


def iterate_ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)
