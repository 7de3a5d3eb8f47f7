"""Finds which children of a node correspond to which children of another version of that node."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, product

from loomwork.graders.merge.hunks import WORD_PATTERN
from loomwork.graders.merge.structural.nodes import MergeDeclinedError, Node, NodeRole

# Bounds the comparisons between siblings, whose number is quadratic if many are equal or many changed.
_MAX_EQUAL_PAIRS = 1_000_000
_MAX_SIMILARITY_PAIRS = 2_500
_MIN_SIMILARITY = 0.5

type IndexPairs = list[tuple[int, int]]


def align_nodes(old_nodes: Sequence[Node], new_nodes: Sequence[Node]) -> dict[int, int]:
    """Return the index in `new_nodes` by index in `old_nodes`, in ascending order of both.

    Comments and tokens repeat, so they are matched only within the ranges that the other nodes leave.
    """
    pairs = match_identities(old_nodes, new_nodes, _is_distinctive)
    for match_range in (_match_from_end, _match_similar):
        bounds = [(-1, -1), *pairs, (len(old_nodes), len(new_nodes))]
        for (old_start, new_start), (old_end, new_end) in pairwise(bounds):
            old_range, new_range = old_nodes[old_start + 1 : old_end], new_nodes[new_start + 1 : new_end]
            if old_range and new_range:
                pairs += (
                    (old_start + 1 + old_index, new_start + 1 + new_index)
                    for old_index, new_index in match_range(old_range, new_range)
                )
        pairs.sort()
    return dict(pairs)


def match_identities(
    old_nodes: Sequence[Node], new_nodes: Sequence[Node], is_eligible: Callable[[Node], bool]
) -> IndexPairs:
    """Match the eligible nodes by key, or by text if their key is missing or not unique."""
    repeated_keys = {
        key
        for nodes in (old_nodes, new_nodes)
        for key, count in Counter(node.key for node in nodes).items()
        if count > 1
    }
    old_identities, new_identities = (
        {
            index: ("text", node.text) if node.key is None or node.key in repeated_keys else ("key", node.key)
            for index, node in enumerate(nodes)
            if is_eligible(node)
        }
        for nodes in (old_nodes, new_nodes)
    )
    old_indexes, new_indexes = list(old_identities), list(new_identities)
    return [
        (old_indexes[old_index], new_indexes[new_index])
        for old_index, new_index in _match_sequences([*old_identities.values()], [*new_identities.values()])
    ]


def _is_distinctive(node: Node) -> bool:
    return node.role not in (NodeRole.COMMENT, NodeRole.TOKEN)


def _match_sequences(old_items: Sequence[Hashable], new_items: Sequence[Hashable]) -> IndexPairs:
    start, old_end, new_end = 0, len(old_items), len(new_items)
    while start < min(old_end, new_end) and old_items[start] == new_items[start]:
        start += 1
    while start < min(old_end, new_end) and old_items[old_end - 1] == new_items[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    old_middle, new_middle = old_items[start:old_end], new_items[start:new_end]
    new_counts = Counter(new_middle)
    if sum(new_counts[item] for item in old_middle) > _MAX_EQUAL_PAIRS:
        raise MergeDeclinedError("it has too many equal entries to compare")
    middle_blocks = SequenceMatcher(None, old_middle, new_middle, autojunk=False).get_matching_blocks()
    blocks = [
        (0, 0, start),
        *((start + block.a, start + block.b, block.size) for block in middle_blocks),
        (old_end, new_end, len(old_items) - old_end),
    ]
    return [
        (old_index + offset, new_index + offset)
        for old_index, new_index, size in blocks
        for offset in range(size)
    ]


def _match_from_end(old_nodes: Sequence[Node], new_nodes: Sequence[Node]) -> IndexPairs:
    """Match equal nodes, preferring the last, since a comment belongs to the node that follows it."""
    old_items, new_items = (
        [(node.kind, node.text) for node in reversed(nodes)] for nodes in (old_nodes, new_nodes)
    )
    return [
        (len(old_nodes) - 1 - old_index, len(new_nodes) - 1 - new_index)
        for old_index, new_index in _match_sequences(old_items, new_items)
    ]


def _match_similar(old_nodes: Sequence[Node], new_nodes: Sequence[Node]) -> IndexPairs:
    """Match the nodes that were edited and have no key to identify them, the most similar first."""
    if len(old_nodes) * len(new_nodes) > _MAX_SIMILARITY_PAIRS:
        return []
    old_words, new_words = (
        [set(WORD_PATTERN.findall(node.text)) for node in nodes] for nodes in (old_nodes, new_nodes)
    )
    kind_counts = Counter(node.kind for node in (*old_nodes, *new_nodes))
    scored_pairs = []
    for (old_index, old), (new_index, new) in product(enumerate(old_nodes), enumerate(new_nodes)):
        if old.kind != new.kind or old.role is NodeRole.TOKEN:
            continue
        retained_share = len(old_words[old_index] & new_words[new_index]) / (len(old_words[old_index]) or 1)
        if old.key != new.key:  # Go's `import "a"` has another key than `import ("a"; "b")`
            is_match = old.role is NodeRole.IMPORT and retained_share == 1
        else:
            is_match = kind_counts[old.kind] == 2 or retained_share > _MIN_SIMILARITY
        if is_match:
            scored_pairs.append((-retained_share, len(new_words[new_index]), old_index, new_index))
    pairs: IndexPairs = []
    for *_, old_index, new_index in sorted(scored_pairs):
        if all((old_index - other_old) * (new_index - other_new) > 0 for other_old, other_new in pairs):
            pairs.append((old_index, new_index))
    return pairs
