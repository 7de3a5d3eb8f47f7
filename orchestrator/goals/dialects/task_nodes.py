"""Converts checkboxes to task nodes."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from loomwork.orchestrator.goals.dialects.filters import is_criterion
from loomwork.orchestrator.goals.parser.plan import Checkbox, TaskNode

# The markers that follow a task id, such as `[P] [US1] [backend]`. A Markdown link is not a marker.
_LEADING_BRACKETED_MARKERS = re.compile(r"(?:(?:\[[\w +,-]{1,20}\](?!\()|\(P\))[*_:]*\s*)*")
# `[P]` or `(P)` (parallel), or `[US1]` (user story). Only these markers are removed from the title.
_PARALLEL_OR_STORY_MARKER = re.compile(r"(?:\[(?:P|US\d+(?:[ +,-]+(?:US)?\d+)*)\]|\(P\))(?:[*_:]+(?=\s))?\s*")


def build_task_nodes(
    checkboxes: Iterable[Checkbox], number_pattern: re.Pattern[str] | None = None
) -> list[TaskNode]:
    """Build a node for each checkbox, except criteria and steps, which become part of their parent's node.

    A step is an unnumbered checkbox whose parent is a numbered task without numbered children, a criterion
    or another step. A checkbox is numbered if its title matches `number_pattern`.
    """
    checkboxes = list(checkboxes)
    number_matches = {
        checkbox: match
        for checkbox in checkboxes
        if number_pattern and (match := number_pattern.match(checkbox.title))
    }
    checkboxes_with_numbered_children = {checkbox.parent for checkbox in number_matches}
    node_by_checkbox: dict[Checkbox | None, TaskNode] = {}
    nodes = []
    steps_by_node: dict[TaskNode, list[str]] = {}
    for checkbox in checkboxes:
        parent_node = node_by_checkbox.get(checkbox.parent)
        if parent_node and checkbox not in number_matches:
            is_nested_in_step = checkbox.parent is not parent_node.checkboxes[0]
            accepts_steps = parent_node.number and checkbox.parent not in checkboxes_with_numbered_children
            if is_nested_in_step or accepts_steps or is_criterion(checkbox):
                node_by_checkbox[checkbox] = parent_node
                parent_node.checkboxes.append(checkbox)
                parent_node.settings = parent_node.settings.merge_with(checkbox.settings)
                if is_criterion(checkbox):
                    parent_node.criteria += (checkbox.text,)
                else:
                    steps_by_node.setdefault(parent_node, []).append(
                        format_list_item(checkbox.mark, checkbox.title, checkbox.details)
                    )
                continue
        node = TaskNode(
            checkbox.title,
            checkbox.line,
            checkbox.section,
            checkbox.settings,
            [checkbox],
            None,
            checkbox.details,
            checkbox.context,
            caption=checkbox.caption,
            list_number=checkbox.list_number,
        )
        if checkbox in number_matches:
            apply_task_number(node, number_matches[checkbox])
        if parent_node:
            node.parent = parent_node
            parent_node.children.append(node)
        node_by_checkbox[checkbox] = node
        nodes.append(node)
    for node, items in steps_by_node.items():
        node.details = "\n".join([node.details, *items]).strip("\n")
    return nodes


def apply_task_number(node: TaskNode, number_match: re.Match[str]) -> None:
    """Move the id and markers from the title to `node`.

    `number_match` has the groups `id`, `open` (the Markdown emphasis before the id, such as `**`) and `close`
    (the emphasis and punctuation after the id). Emphasis that is still open stays in the title.
    """
    rest = node.title[number_match.end() :]
    markers_match = _LEADING_BRACKETED_MARKERS.match(rest)
    assert markers_match
    title = _PARALLEL_OR_STORY_MARKER.sub("", markers_match[0]) + rest[markers_match.end() :]
    if number_match["open"] and number_match["open"] not in number_match["close"] + markers_match[0]:
        title = number_match["open"] + title
    node.number, node.title = number_match["id"], title if title.strip("*_ ") else node.title
    node.is_parallel = "[P]" in markers_match[0] or "(P)" in markers_match[0]


def format_list_item(mark: str, title: str, details: str) -> str:
    return f"- [{mark}] {title}\n{textwrap.indent(details, '  ')}".rstrip()


def list_tasks_postorder(nodes: Iterable[TaskNode]) -> list[TaskNode]:
    """Return the tasks in sequential execution order: each parent after its descendants."""

    def iterate_tasks(node: TaskNode) -> Iterator[TaskNode]:
        for child in node.children:
            yield from iterate_tasks(child)
        if node.is_task:
            yield node

    return [task for node in nodes if not node.parent for task in iterate_tasks(node)]
