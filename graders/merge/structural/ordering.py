"""Orders the nodes that the two sides insert at one position, or declines if their order has meaning."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from loomwork.graders.merge.structural.entries import SiblingList
from loomwork.graders.merge.structural.nodes import (
    MergeDeclinedError,
    Node,
    NodeRank,
    NodeRole,
    ParameterPosition,
    SortKey,
    StatementEffects,
)

_BRACKET_RANKS = (NodeRank.OPENING_BRACKET, NodeRank.CLOSING_BRACKET)


@dataclass(frozen=True)
class _InsertedUnit:
    """A node and the comments before it."""

    nodes: Sequence[Node]
    rank: NodeRank
    # 0 if no blank line separates it from the node before the insertion, 2 for the node after, or else 1.
    attachment: int
    siblings: SiblingList

    @property
    def node(self) -> Node:
        return self.nodes[-1]


def require_independence(
    target_nodes: Sequence[Node],
    incoming_nodes: Sequence[Node],
    is_passed_by_position: Callable[[ParameterPosition], bool],
) -> None:
    """Raise `MergeDeclinedError` unless the two insertions have the same meaning in either order."""
    sides = [
        [node for node in nodes if node.role is not NodeRole.COMMENT and node.rank not in _BRACKET_RANKS]
        for nodes in (target_nodes, incoming_nodes)
    ]
    if not all(sides):
        return
    target_effects, incoming_effects = (
        [
            node.analyze_effects()
            for node in nodes
            if node.role is NodeRole.STATEMENT and node.rank is not NodeRank.FOOTER
        ]
        for nodes in sides
    )
    if any(
        node.role in (NodeRole.ORDERED, NodeRole.TOKEN)
        or (node.parameter_position and is_passed_by_position(node.parameter_position))
        for nodes in sides
        for node in nodes
    ) or any(
        _can_affect(first, second) or _can_affect(second, first)
        for first, second in product(target_effects, incoming_effects)
    ):
        raise MergeDeclinedError(f"the order of {sides[0][0].label} and {sides[1][0].label} may matter")


def _can_affect(first: StatementEffects, second: StatementEffects) -> bool:
    if first.can_jump or (first.has_side_effect and (second.has_side_effect or second.can_raise)):
        return True
    return any(
        written[: len(used)] == used[: len(written)]
        for written, used in product(first.writes, second.reads | second.writes)
    )


def interleave_insertions(
    target_nodes: Sequence[Node], incoming_nodes: Sequence[Node], target: SiblingList, incoming: SiblingList
) -> list[Node]:
    """Return all the nodes. Each side keeps its own order, and the target's come first by default."""
    target_units, incoming_units = _split_units(target_nodes, target), _split_units(incoming_nodes, incoming)
    nodes: list[Node] = []
    while target_units and incoming_units:
        units = incoming_units if _must_precede(incoming_units[0], target_units[0]) else target_units
        nodes += units.pop(0).nodes
    return nodes + [node for unit in target_units + incoming_units for node in unit.nodes]


def _split_units(nodes: Sequence[Node], siblings: SiblingList) -> list[_InsertedUnit]:
    if not nodes:
        return []
    following_node = siblings.get_neighbor(nodes[-1], 1)
    blank_line_indexes = [
        index for index, node in enumerate([*nodes, following_node]) if node and node.gap.newline_count > 1
    ]
    units, start = [], 0
    for index, node in enumerate(nodes):
        if node.role is NodeRole.COMMENT and index + 1 < len(nodes):
            continue
        if not blank_line_indexes or index < blank_line_indexes[0]:
            attachment = 0
        else:
            attachment = 2 if index >= blank_line_indexes[-1] and _is_content(following_node) else 1
        rank = NodeRank.FOOTER if node.role is NodeRole.COMMENT and _is_content(following_node) else node.rank
        units.append(_InsertedUnit(nodes[start : index + 1], rank, attachment, siblings))
        start = index + 1
    return units


def _is_content(node: Node | None) -> bool:
    return bool(node and node.role is not NodeRole.TOKEN)


def _must_precede(unit: _InsertedUnit, other: _InsertedUnit) -> bool:
    if unit.rank != other.rank:
        return unit.rank < other.rank
    # Blank lines group imports and prose. Between definitions they only separate.
    if (
        unit.attachment != other.attachment
        and max(unit.node.default_newline_count, other.node.default_newline_count) == 1
    ):
        return unit.attachment < other.attachment
    blocks = [_list_sortable_block(unit), _list_sortable_block(other)]
    for order_index, (key, other_key) in enumerate(
        zip(unit.node.sort_keys, other.node.sort_keys, strict=False)
    ):
        if all(_is_sorted(node.sort_keys[order_index] for node in block) for block in blocks):
            return key < other_key
    return False


def _list_sortable_block(unit: _InsertedUnit) -> list[Node]:
    """Return the sortable siblings that no blank line separates from `unit`."""
    block: list[Node] = []
    for node in unit.siblings.nodes:
        if node.gap.newline_count > 1:
            if unit.node in block:
                break
            block = []
        if node.sort_keys and len(node.sort_keys) == len(unit.node.sort_keys):
            block.append(node)
    return block


def _is_sorted(keys: Iterable[SortKey]) -> bool:
    return all(first <= second for first, second in pairwise(keys))
