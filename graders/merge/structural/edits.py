"""How one side changed the children of a node, and whether the two sides' changes are far enough apart."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile

from loomwork.graders.merge.structural.alignment import align_nodes
from loomwork.graders.merge.structural.nodes import MergeDeclinedError, Node, NodeRole

_ORDER_DEPENDENT_ROLES = (NodeRole.ORDERED, NodeRole.STATEMENT, NodeRole.TOKEN)


class SideEdits:
    """The indexes are those of `base_nodes`. An insertion at index `i` is just before the base's node `i`."""

    def __init__(self, base_nodes: Sequence[Node], nodes: Sequence[Node]) -> None:
        pairs = align_nodes(base_nodes, nodes)
        self.retained = {base_index: nodes[index] for base_index, index in pairs.items()}
        self.insertions: dict[int, Sequence[Node]] = {}
        self.replacements: dict[int, Sequence[Node]] = {}  # the insertion in place of each deleted node
        bounds = [(-1, -1), *pairs.items(), (len(base_nodes), len(nodes))]
        for (base_start, start), (base_end, end) in pairwise(bounds):
            inserted_nodes, deleted_indexes = nodes[start + 1 : end], range(base_start + 1, base_end)
            self.replacements |= dict.fromkeys(deleted_indexes, inserted_nodes)
            if inserted_nodes:
                self.insertions[base_start + 1 + bool(deleted_indexes)] = inserted_nodes

    def get_text(self, base_index: int) -> bytes:
        """Return this side's version of the base's node, which is empty if it deleted the node."""
        node = self.retained.get(base_index)
        return node.text if node else b""


def require_separate_edits(base_nodes: Sequence[Node], target: SideEdits, incoming: SideEdits) -> None:
    """Decline, as git does, if the sides change different nodes on adjacent lines of ordered code."""
    last_lines = list(accumulate(node.gap.newline_count + node.text.count(b"\n") for node in base_nodes))
    for side, other_side in ((target, incoming), (incoming, target)):
        other_boundaries = {
            last_lines[index - 1] + 1
            for index, nodes in other_side.insertions.items()
            if index and any(node.role in _ORDER_DEPENDENT_ROLES for node in nodes)
        }
        own_changes = []
        for index, node in enumerate(base_nodes):
            if node.role not in _ORDER_DEPENDENT_ROLES or node.is_placeholder:
                continue
            text, other_text = side.get_text(index), other_side.get_text(index)
            other_node = other_side.retained.get(index)
            if other_node and other_node.gap.newline_count and not node.gap.newline_count:
                other_boundaries.add(last_lines[index] - node.text.count(b"\n"))  # it wraps the line
            if other_text == node.text != text:
                own_changes.append((node, _find_changed_boundaries(node.text, text, last_lines[index])))
            elif other_text not in (node.text, text):
                other_boundaries.update(_find_changed_boundaries(node.text, other_text, last_lines[index]))
        for node, boundaries in own_changes:
            if not other_boundaries.isdisjoint(boundaries):
                raise MergeDeclinedError(f"both sides change the code at {node.label}")


def _find_changed_boundaries(old_text: bytes, new_text: bytes, last_line: int) -> range:
    """Return the line boundaries from the first to the last change. Boundary `i` is just before line `i`."""
    old_lines, new_lines = old_text.split(b"\n"), new_text.split(b"\n")
    prefix_length = _count_equal_lines(old_lines, new_lines)
    suffix_length = _count_equal_lines(old_lines[prefix_length:][::-1], new_lines[prefix_length:][::-1])
    end = last_line + 1
    return range(end - len(old_lines) + prefix_length, end - suffix_length + 1)


def _count_equal_lines(first_lines: Sequence[bytes], second_lines: Sequence[bytes]) -> int:
    pairs = zip(first_lines, second_lines, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
