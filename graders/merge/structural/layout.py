"""Renders merged entries, with commas and whitespace taken from the two sides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from loomwork.graders.merge.structural.entries import MergedEntry, SiblingList, merge_values
from loomwork.graders.merge.structural.nodes import Gap, MergeDeclinedError, Node, NodeRole


@dataclass(frozen=True)
class EntryRenderer:
    base: SiblingList
    target: SiblingList
    incoming: SiblingList
    newline: bytes

    def render_entries(self, entries: Sequence[MergedEntry]) -> bytes:
        gaps = [self._choose_gap(previous, entry) for previous, entry in pairwise(entries)]
        comma_flags = self._list_comma_flags(entries, gaps)
        parts = []
        for entry, has_comma, gap in zip(entries, comma_flags, [*gaps, None], strict=True):
            ends_in_comment = entry.trailing_comment or entry.node.role is NodeRole.COMMENT
            is_line_comment = ends_in_comment and not (entry.trailing_comment or entry.text).endswith(b"*/")
            if is_line_comment and gap and not gap.newline_count and entries[-1].text:
                raise MergeDeclinedError(f"the comment after {entry.node.label} would hide the next entry")
            parts += [entry.text, b"," * has_comma, entry.trailing_comment, gap.whitespace if gap else b""]
        return b"".join(parts)

    def _list_comma_flags(self, entries: Sequence[MergedEntry], gaps: Sequence[Gap]) -> list[bool]:
        """Return whether a comma follows each entry. Any but the last of a list needs one."""
        comma_flags = [gap.has_comma for gap in gaps] + [False]
        code_indexes = [
            index for index, entry in enumerate(entries) if entry.node.role is not NodeRole.COMMENT
        ]
        for index, next_index in pairwise(code_indexes):
            entry, next_entry = entries[index], entries[next_index]
            if entry.node.is_comma_separated and next_entry.node.is_comma_separated:
                comma_flags[index] = True
        return [
            has_comma and entry.node.role is not NodeRole.COMMENT
            for entry, has_comma in zip(entries, comma_flags, strict=True)
        ]

    def _choose_gap(self, previous: MergedEntry, entry: MergedEntry) -> Gap:
        base_gap = _get_gap_between(self.base, previous.base, entry.base)
        target_gap = _get_gap_between(self.target, previous.target, entry.target)
        incoming_gap = _get_gap_between(self.incoming, previous.incoming, entry.incoming)
        if target_gap and incoming_gap:
            return merge_values(base_gap, target_gap, incoming_gap) or target_gap
        own_gap = target_gap or incoming_gap
        if own_gap and not (
            self.target.is_wrapped != self.incoming.is_wrapped and previous.node.is_comma_separated
        ):
            return own_gap
        return self._infer_gap(previous, entry)

    def _infer_gap(self, previous: MergedEntry, entry: MergedEntry) -> Gap:
        """Return the gap between two entries that are adjacent in neither side."""
        sides = [side for side in (self.incoming, self.target) if side.is_wrapped] or [
            self.incoming,
            self.target,
        ]
        own_pairs = [*_list_pairs(sides, entry, -1), *_list_pairs(sides, previous, 1)]
        first, second = previous.node, entry.node
        if first.role is second.role is NodeRole.IMPORT and _is_same_group(own_pairs, first, second):
            return self._create_gap(own_pairs, second, 1)
        for pairs in (own_pairs, [pair for side in sides for pair in pairwise(side.nodes)]):
            for before, after in pairs:
                if _is_alike(before, first) and _is_alike(after, second):
                    return after.gap
        if NodeRole.TOKEN in (first.role, second.role):
            token_index = int(second.role is NodeRole.TOKEN)
            token = (first, second)[token_index]
            token_pairs = (pair for pair in own_pairs if pair[token_index].kind == token.kind)
            if pair := next(token_pairs, None):
                return pair[1].gap
        newline_count = max(first.default_newline_count, second.default_newline_count)
        if first.is_loose_item and second.is_loose_item:
            newline_count = 2
        elif not _is_alike(first, second):
            gap_sizes = [
                after.gap.newline_count
                for before, after in own_pairs
                if NodeRole.TOKEN not in (before.role, after.role)
            ]
            newline_count = max([newline_count, *gap_sizes])
        return self._create_gap(own_pairs, second, newline_count)

    def _create_gap(self, pairs: Sequence[tuple[Node, Node]], node: Node, newline_count: int) -> Gap:
        """Return a gap that puts `node` on a new line with its own indentation, unless its list is inline."""
        gaps = [after.gap for _, after in pairs if after.role is not NodeRole.TOKEN]
        line_gap = next((gap for gap in gaps if gap.newline_count), None)
        if not line_gap and node.is_comma_separated:
            return Gap(whitespace=b" ")
        if not line_gap and node.has_significant_indentation and any(gap.whitespace for gap in gaps):
            raise MergeDeclinedError(f"the indentation of {node.label} is ambiguous")
        indentation = line_gap.whitespace.rpartition(b"\n")[2] if line_gap else b""
        if node.gap.newline_count:
            indentation = node.gap.whitespace.rpartition(b"\n")[2]
        return Gap(whitespace=self.newline * newline_count + indentation)


def _get_gap_between(siblings: SiblingList, previous: Node | None, node: Node | None) -> Gap | None:
    return node.gap if previous and node and siblings.get_neighbor(node, -1) is previous else None


def _list_pairs(sides: Sequence[SiblingList], entry: MergedEntry, offset: int) -> Iterator[tuple[Node, Node]]:
    """Yield the node of `entry` with its neighbor at `offset` in each of `sides`, in file order."""
    for side in sides:
        for node in (entry.target, entry.incoming):
            if node and node in side and (neighbor := side.get_neighbor(node, offset)):
                yield (neighbor, node) if offset < 0 else (node, neighbor)


def _is_alike(first: Node, second: Node) -> bool:
    if NodeRole.TOKEN in (first.role, second.role):
        return first.kind == second.kind
    return (first.role, first.default_newline_count, first.is_comma_separated) == (
        second.role,
        second.default_newline_count,
        second.is_comma_separated,
    )


def _is_same_group(pairs: Sequence[tuple[Node, Node]], first: Node, second: Node) -> bool:
    """Whether two imports belong together: no blank line separates one from an import on that side only."""
    if first.is_comma_separated:
        return False
    has_blank_line = [after.gap.newline_count > 1 and before.role is after.role for before, after in pairs]
    return not any(has_blank_line) or (first.gap.newline_count > 1 and second.gap.newline_count > 1)
