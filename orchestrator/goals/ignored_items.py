"""Reports every checkbox that is not a task, with the reason, so that none is skipped silently."""

import re

from loomwork.orchestrator.goals.models import Goal, IgnoredItem, Task
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlockKind
from loomwork.orchestrator.goals.parser.checklist import REASON_EMPTY, REASON_IN_RUBRIC
from loomwork.orchestrator.goals.parser.plan import PlanDocument, TaskNode
from loomwork.orchestrator.goals.task_lookup import get_task_handle

REASON_PARENT = "a parent, ticked with the tasks under it"
_REASON_HIDDEN = "inside a code block or a comment"
REASON_OPEN_PARENT = "an open parent with no open task under it"
_REASON_MALFORMED = "not written as `- [ ] text`"
_CHECKBOX_LIKE = re.compile(
    r"(?P<lead>(?:[\s>#]|<!--|[-+*\u2022\u2013]|\d{1,9}[.)])*+)"
    r"(?:\[(?:\s*[xX~/\u2713\u2714-]\s*|\s*)\](?![(\[:])|\[[>!?]\]|[\u2610-\u2612])(?:\\?\*(?=\s))?(?P<text>.*)"
)


def ignore_open_parents(
    plan: PlanDocument, nodes: list[TaskNode], tasks_by_node: dict[TaskNode, Task]
) -> None:
    """Ignore each unticked parent whose tasks are all ticked: it may describe work that no task covers."""
    for node in nodes:
        if (
            node.children
            and node not in tasks_by_node
            and all(tasks_by_node[descendant].is_ticked for descendant in node.iterate_descendant_tasks())
        ):
            plan.ignore_reasons_by_line |= {
                checkbox.line: REASON_OPEN_PARENT for checkbox in node.checkboxes if not checkbox.is_checked
            }


def list_ignored_items(
    plan: PlanDocument, raw_lines: list[str], nodes: list[TaskNode], tasks_by_node: dict[TaskNode, Task]
) -> tuple[IgnoredItem, ...]:
    """List the checkboxes that are not tasks. `raw_lines` contains the file's lines, including comments."""
    # None marks a task's own checkbox, which is not an ignored item.
    reasons_by_line: dict[int, str | None] = {}
    for node in nodes:
        task = tasks_by_node.get(node)
        for checkbox in node.checkboxes:
            if not task:
                reasons_by_line[checkbox.line] = REASON_PARENT
            else:
                reasons_by_line[checkbox.line] = (
                    None
                    if checkbox.line == task.line
                    else f"part of {get_task_handle(task.id)}, ticked with it"
                )
    reasons_by_line |= plan.ignore_reasons_by_line
    visible_lines = {
        block.line
        for section in plan.sections
        for block in (section.heading, *section.blocks)
        if block and block.kind is not MarkdownBlockKind.CODE
    }
    undone_lines = {
        checkbox.line
        for checkbox in plan.checkboxes
        if not checkbox.is_checked and checkbox.line in plan.ignore_reasons_by_line
    }
    ignored_items = []
    for line_number, line in enumerate(raw_lines, 1):
        reason = reasons_by_line.get(line_number, "")
        if reason is not None and (match := _CHECKBOX_LIKE.match(line)):
            # A bare `[]` in a code block is not a checkbox.
            if reason or line_number in visible_lines or match["lead"].strip():
                reason = reason or (_REASON_MALFORMED if line_number in visible_lines else _REASON_HIDDEN)
                is_undone = (
                    line_number in undone_lines or reason == _REASON_MALFORMED
                ) and reason != REASON_IN_RUBRIC
                ignored_items.append(
                    IgnoredItem(line_number, match["text"].removesuffix("-->").strip(), reason, is_undone)
                )
        elif reason:
            ignored_items.append(IgnoredItem(line_number, line.strip(), reason))
    return tuple(ignored_items)


def reject_checkboxes_without_tasks(plan: PlanDocument, goal: Goal) -> None:
    """Raise if a goal without tasks has checkboxes. A prose goal may have them in its rubric or in code."""
    has_prose = any(
        block.kind is MarkdownBlockKind.TEXT for section in plan.sections for block in section.prose
    )
    allowed_reasons = (REASON_IN_RUBRIC, _REASON_HIDDEN) if has_prose else ()
    items = [item for item in goal.ignored_items if item.reason not in allowed_reasons]
    if items:
        evidence_lines = [
            f"  line {item.line}: {item.reason}" + f": {item.text[:80]}" * (item.reason != REASON_EMPTY)
            for item in items[:10]
        ]
        raise plan.source.build_error(
            items[0].line,
            "the file has checkboxes, but none of them is a task",
            "Write each task as `- [ ] what to do`, outside code, comments, rubric and optional sections.",
            "\n".join(evidence_lines),
        )
