"""Three-way merge that preserves manual edits when a page is ingested again.

`git merge-file --union` is not equivalent: it restores a line that one side replaced or deleted
if the other side changed an adjacent line.
"""

from difflib import SequenceMatcher


def merge_page_edits(original: str, edited: str, revised: str) -> str:
    """Apply the changes of `edited` and `revised` to `original`. On conflict, keep both, `edited` first."""
    if edited == original:
        return revised
    lines = original.splitlines()
    retained_by_edit, added_by_edit = _diff_lines(lines, edited.splitlines())
    retained_by_revision, added_by_revision = _diff_lines(lines, revised.splitlines())
    merged_lines = []
    for index in range(len(lines) + 1):
        merged_lines += _merge_insertions(added_by_edit.get(index, []), added_by_revision.get(index, []))
        if index in retained_by_edit and index in retained_by_revision:
            merged_lines.append(lines[index])
    return "".join(f"{line}\n" for line in merged_lines)


def _diff_lines(before: list[str], after: list[str]) -> tuple[set[int], dict[int, list[str]]]:
    """Return the indexes of the retained lines of `before`, and the inserted lines by insertion index."""
    retained_indexes: set[int] = set()
    added_lines_by_index = {}
    for opcode, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if opcode == "equal":
            retained_indexes.update(range(start, end))
        else:
            added_lines_by_index[start] = after[new_start:new_end]
    return retained_indexes, added_lines_by_index


def _merge_insertions(first: list[str], second: list[str]) -> list[str]:
    if not first or not second:
        return first or second
    lines = []
    for opcode, start, end, new_start, new_end in SequenceMatcher(None, first, second).get_opcodes():
        lines += first[start:end] + ([] if opcode == "equal" else second[new_start:new_end])
    return lines
