"""The three-way merge of two versions of a tree. It knows no language."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from loomwork.graders.merge.structural.alignment import IndexPairs, align_nodes, match_identities
from loomwork.graders.merge.structural.edits import SideEdits, require_separate_edits
from loomwork.graders.merge.structural.entries import MergedEntry, SiblingList, merge_values
from loomwork.graders.merge.structural.layout import EntryRenderer
from loomwork.graders.merge.structural.nodes import (
    DuplicateNameError,
    MergeDeclinedError,
    Node,
    NodeRole,
    ParameterPosition,
)
from loomwork.graders.merge.structural.ordering import interleave_insertions, require_independence


@dataclass(frozen=True)
class TreeMerger:
    newline: bytes
    # Merges the base, the target and the incoming text as git does. Returns None for a conflict.
    merge_lines: Callable[[bytes, bytes, bytes], bytes | None]
    is_passed_by_position: Callable[[ParameterPosition], bool]
    should_join_imports: Callable[[], bool]  # whether two new imports of one module become one statement

    def merge_children(self, base: Node | None, target: Node, incoming: Node) -> bytes:
        """Return the merged text. `base` is None if both sides added the node."""
        versions = (SiblingList(node.children if node else ()) for node in (base, target, incoming))
        return _ChildrenMerge(self, *versions).merge_siblings()

    def merge_node(self, base: Node | None, target: Node, incoming: Node) -> bytes:
        if (text := merge_values(base.text if base else None, target.text, incoming.text)) is not None:
            return text
        if not base and target.key is not None and not (target.is_open and incoming.is_open):
            raise DuplicateNameError(f"both sides define {target.label}")
        try:
            if not (target.children and incoming.children) or target.kind != incoming.kind:
                raise MergeDeclinedError(f"both sides {'change' if base else 'add'} {(base or target).label}")
            return self.merge_children(base, target, incoming)
        except DuplicateNameError:
            raise
        except MergeDeclinedError:
            # The file's conflict may be in another node. In this one, whatever git accepts is accepted.
            if (
                base
                and b"\n" in base.text
                and (text := self.merge_lines(base.text, target.text, incoming.text))
            ):
                return text
            raise


class _ChildrenMerge:
    def __init__(
        self, merger: TreeMerger, base: SiblingList, target: SiblingList, incoming: SiblingList
    ) -> None:
        self._merger = merger
        self._base, self._target, self._incoming = base, target, incoming
        self._target_edits, self._incoming_edits = (
            SideEdits(base.nodes, target.nodes),
            SideEdits(base.nodes, incoming.nodes),
        )

    def merge_siblings(self) -> bytes:
        require_separate_edits(self._base.nodes, self._target_edits, self._incoming_edits)
        entries: list[MergedEntry] = []
        for position in range(len(self._base.nodes) + 1):
            entries += self._merge_insertions(position)
            if position < len(self._base.nodes) and (entry := self._merge_base_child(position)):
                entries.append(entry)
        entries = self._remove_duplicates(entries)
        self._require_unique_names(entries)
        renderer = EntryRenderer(self._base, self._target, self._incoming, self._merger.newline)
        return renderer.render_entries(entries)

    def _create_entry(self, base: Node | None, target: Node, incoming: Node) -> MergedEntry:
        comment = merge_values(
            base.trailing_comment if base else b"", target.trailing_comment, incoming.trailing_comment
        )
        if comment is None:
            raise MergeDeclinedError(f"both sides change the comment after {target.label}")
        return MergedEntry(self._merger.merge_node(base, target, incoming), comment, base, target, incoming)

    # The children of the base

    def _merge_base_child(self, index: int) -> MergedEntry | None:
        base, sides = self._base.nodes[index], (self._target_edits, self._incoming_edits)
        target, incoming = (side.retained.get(index) for side in sides)
        if target and incoming:
            return self._create_entry(base, target, incoming)
        if retained := target or incoming:
            if (retained.text, retained.trailing_comment) != (base.text, base.trailing_comment):
                raise MergeDeclinedError(f"one side changes {base.label}, and the other removes or moves it")
        elif not base.is_placeholder:
            target_texts, incoming_texts = (
                [node.text for node in side.replacements[index]] for side in sides
            )
            moves = {
                any(_is_same_entry(node, base) for nodes in side.insertions.values() for node in nodes)
                for side in sides
            }
            if target_texts != incoming_texts or len(moves) > 1:
                raise MergeDeclinedError(f"both sides change {base.label}")
        return None

    # Insertions

    def _merge_insertions(self, position: int) -> list[MergedEntry]:
        target_nodes = self._target_edits.insertions.get(position, [])
        incoming_nodes = self._incoming_edits.insertions.get(position, [])
        entries, target_start, incoming_start = [], 0, 0
        for target_index, incoming_index in self._match_insertions(target_nodes, incoming_nodes):
            entries += self._interleave(
                target_nodes[target_start:target_index], incoming_nodes[incoming_start:incoming_index]
            )
            entries.append(
                self._create_entry(None, target_nodes[target_index], incoming_nodes[incoming_index])
            )
            target_start, incoming_start = target_index + 1, incoming_index + 1
        return entries + self._interleave(target_nodes[target_start:], incoming_nodes[incoming_start:])

    def _match_insertions(self, target_nodes: Sequence[Node], incoming_nodes: Sequence[Node]) -> IndexPairs:
        """Return the nodes that both sides insert. Equal lines within different passages are not the same."""
        if not (target_nodes and incoming_nodes):
            return []
        node_pairs = zip(target_nodes, incoming_nodes, strict=False)
        prefix_length = len(list(takewhile(lambda pair: pair[0].text == pair[1].text, node_pairs)))
        if prefix_length < min(len(target_nodes), len(incoming_nodes)) and self._base.nodes:
            while prefix_length and target_nodes[prefix_length - 1].role is NodeRole.COMMENT:
                prefix_length -= 1  # equal comments on different nodes
        target_rest, incoming_rest = target_nodes[prefix_length:], incoming_nodes[prefix_length:]
        has_prose = any(_is_prose(node) for node in (*target_rest, *incoming_rest))

        def is_eligible(node: Node) -> bool:
            if node.key is not None or node.role is NodeRole.TOKEN:
                return True
            return (
                not has_prose
                and node.role is not NodeRole.COMMENT
                and (node.is_unordered or not self._base.nodes)
            )

        if self._base.nodes or has_prose:
            pairs = match_identities(target_rest, incoming_rest, is_eligible)
        else:  # also pair the parts of a node that both sides added, such as the values of one key
            pairs = [
                (target_index, incoming_index)
                for target_index, incoming_index in align_nodes(target_rest, incoming_rest).items()
                if _is_same_entry(target_rest[target_index], incoming_rest[incoming_index])
                or target_rest[target_index].role is NodeRole.ORDERED
            ]
        pairs = [pair for pair in pairs if self._can_join(target_rest[pair[0]], incoming_rest[pair[1]])]
        pairs = _add_shared_comments(pairs, target_rest, incoming_rest)
        return [(index, index) for index in range(prefix_length)] + [
            (prefix_length + target_index, prefix_length + incoming_index)
            for target_index, incoming_index in pairs
        ]

    def _can_join(self, target: Node, incoming: Node) -> bool:
        """Whether to treat two inserted nodes with one key as one. Imports can also stay separate lines."""
        if target.role is not NodeRole.IMPORT or target.text == incoming.text:
            return True
        if b"\n" in target.text + incoming.text or not target.names.isdisjoint(incoming.names):
            return True
        # A linter that allowed the file's other imports of this module also allows these. isort keeps an
        # import with an alias on its own line.
        is_separate_style = any(node.key == target.key for node in self._base.nodes) or any(
            b" as " in node.text for node in (target, incoming)
        )
        return not is_separate_style and self._merger.should_join_imports()

    def _interleave(self, target_nodes: Sequence[Node], incoming_nodes: Sequence[Node]) -> list[MergedEntry]:
        require_independence(target_nodes, incoming_nodes, self._merger.is_passed_by_position)
        if not self._base.nodes and all(
            any(node.role is NodeRole.TEXT for node in nodes) for nodes in (target_nodes, incoming_nodes)
        ):
            raise MergeDeclinedError(
                f"the sides add different text: {target_nodes[0].label}, {incoming_nodes[0].label}"
            )
        return [
            MergedEntry(node.text, node.trailing_comment, target=node)
            if node in self._target
            else MergedEntry(node.text, node.trailing_comment, incoming=node)
            for node in interleave_insertions(target_nodes, incoming_nodes, self._target, self._incoming)
        ]

    def _remove_duplicates(self, entries: Sequence[MergedEntry]) -> list[MergedEntry]:
        """Combine the entries that both sides inserted at different positions, at the first position."""
        if any(_is_prose(entry.node) and not entry.base for entry in entries):
            return list(entries)  # equal list items under different paragraphs are not duplicates
        merged_entries: list[MergedEntry] = []
        first_indexes: dict[tuple[bytes, bool], int] = {}  # by identity, and whether the target inserted it
        for entry in entries:
            node, is_target = entry.node, bool(entry.target)
            if not (entry.target and entry.incoming) and (node.is_unordered or node.is_constant):
                first_index = first_indexes.pop((node.key or node.text, not is_target), None)
                if first_index is not None and self._can_join(
                    (first := merged_entries[first_index]).node, node
                ):
                    comments = _list_final_comments(merged_entries)
                    if comments and comments != _list_final_comments(merged_entries[:first_index]):
                        raise MergeDeclinedError(f"both sides add {node.label}, with different comments")
                    del merged_entries[len(merged_entries) - len(comments) :]
                    joined = self._create_entry(
                        None, *((node, first.node) if is_target else (first.node, node))
                    )
                    first.text, first.trailing_comment = joined.text, joined.trailing_comment
                    continue
                first_indexes[node.key or node.text, is_target] = len(merged_entries)
            merged_entries.append(entry)
        return merged_entries

    def _require_unique_names(self, entries: Sequence[MergedEntry]) -> None:
        """Decline if a name is defined more often than in either side."""
        merged_counts = Counter(name for entry in entries for name in _merge_names(entry))
        target_counts, incoming_counts = (
            Counter(name for node in side.nodes for name in node.names)
            for side in (self._target, self._incoming)
        )
        if duplicates := merged_counts - (target_counts | incoming_counts):
            raise DuplicateNameError(f"both sides define `{min(duplicates).decode(errors='replace')}`")


def _merge_names(entry: MergedEntry) -> frozenset[bytes]:
    base, target, incoming = (
        node.names if node else frozenset() for node in (entry.base, entry.target, entry.incoming)
    )
    return (target & incoming) | ((target | incoming) - base)


def _list_final_comments(entries: Sequence[MergedEntry]) -> list[bytes]:
    """Return the inserted comments at the end of `entries`, last first."""
    comments = takewhile(
        lambda entry: entry.node.role is NodeRole.COMMENT and not entry.base, reversed(entries)
    )
    return [entry.text for entry in comments]


def _is_same_entry(first: Node, second: Node) -> bool:
    return first.text == second.text or (first.key is not None and first.key == second.key)


def _is_prose(node: Node) -> bool:
    return node.role is NodeRole.TEXT and node.key is None


def _add_shared_comments(
    pairs: IndexPairs, target_nodes: Sequence[Node], incoming_nodes: Sequence[Node]
) -> IndexPairs:
    """Return `pairs` and the equal comments that directly precede them."""
    all_pairs = set(pairs)
    for target_index, incoming_index in pairs:
        while min(target_index := target_index - 1, incoming_index := incoming_index - 1) >= 0:
            target, incoming = target_nodes[target_index], incoming_nodes[incoming_index]
            if target.role is not NodeRole.COMMENT or target.text != incoming.text:
                break
            all_pairs.add((target_index, incoming_index))
    return sorted(all_pairs)
