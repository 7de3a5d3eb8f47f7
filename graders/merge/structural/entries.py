"""The children of a merged node, each with the versions that it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loomwork.graders.merge.structural.nodes import Node


@dataclass(frozen=True, eq=False)
class SiblingList:
    """The children of one version of a node."""

    nodes: Sequence[Node]

    @cached_property
    def _indexes(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def is_wrapped(self) -> bool:
        return any(node.gap.newline_count for node in self.nodes)

    def __contains__(self, node: Node) -> bool:
        return node in self._indexes

    def get_neighbor(self, node: Node, offset: int) -> Node | None:
        index = self._indexes[node] + offset
        return self.nodes[index] if 0 <= index < len(self.nodes) else None


@dataclass
class MergedEntry:
    text: bytes
    trailing_comment: bytes
    base: Node | None = None
    target: Node | None = None  # from the side that has landed
    incoming: Node | None = None

    @property
    def node(self) -> Node:
        node = self.target or self.incoming
        assert node
        return node


def merge_values[Value](base: Value | None, target: Value, incoming: Value) -> Value | None:
    """Return the three-way merge of an atomic value, or None if the sides changed it differently."""
    if incoming in (base, target):
        return target
    return incoming if target == base else None
