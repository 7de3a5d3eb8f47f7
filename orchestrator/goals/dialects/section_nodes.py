"""Converts a section to a task node: the heading is the task, and its checkboxes are steps or criteria."""

import re
from collections.abc import Callable

from loomwork.orchestrator.goals.dialects.filters import is_criterion
from loomwork.orchestrator.goals.dialects.vocabulary import is_criteria_heading
from loomwork.orchestrator.goals.parser import task_settings
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlock, MarkdownBlockKind, join_raw_text
from loomwork.orchestrator.goals.parser.labels import is_explicit_label, parse_label
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection, TaskNode
from loomwork.orchestrator.goals.path_extraction import find_paths

_MARKED_DONE = re.compile(r"^\W*\[[xX]\]|\u2705|\b(?:DONE|COMPLETED?)\W*$|\((?i:done|completed?)\)\W*$")
_FILES_BLOCK = re.compile(r"^\W*Files?[*_]*:.*(?:\n+(?:[ \t]*[-*] (?!\[.\]).*\n?)+)?", re.MULTILINE)


def is_marked_done(section: PlanSection) -> bool:
    return bool(_MARKED_DONE.search(section.title))


def build_section_node(
    plan: PlanDocument,
    task_section: PlanSection,
    sections: list[PlanSection],
    checkboxes: list[Checkbox],
    is_task_criterion: Callable[[Checkbox], bool] = is_criterion,
) -> TaskNode:
    """Build the node of `task_section`. `sections` and `checkboxes` are all those that belong to the task."""
    line = task_section.heading.line if task_section.heading else 1
    node = TaskNode(
        task_section.title or plan.title or plan.source.path.stem,
        line,
        task_section,
        task_settings.TaskSettings(),
        checkboxes,
    )
    node.context = tuple(ancestor.title for ancestor in task_section.ancestors)
    criteria_by_line = {
        checkbox.line: checkbox
        for checkbox in checkboxes
        if not checkbox.parent and not checkbox.children and is_task_criterion(checkbox)
    }
    node.criteria = tuple(checkbox.text for checkbox in criteria_by_line.values())
    blocks: list[MarkdownBlock] = []
    for section in sections:
        blocks += [section.heading] if section.heading and section is not task_section else []
        blocks += _consume_settings(plan, section, node)
    if task_section.heading:  # otherwise the whole file is the task, and the brief contains its text
        plan.sections_excluded_from_brief.update(sections)
        node.details = join_raw_text(_drop_criteria_blocks(blocks, criteria_by_line))
    for checkbox in checkboxes:
        node.settings = node.settings.merge_with(checkbox.settings)
    if node.settings.files is None and (files_match := _FILES_BLOCK.search(node.details)):
        node.settings.files = tuple(find_paths(files_match[0]))
    return node


def _consume_settings(plan: PlanDocument, section: PlanSection, node: TaskNode) -> list[MarkdownBlock]:
    """Apply the settings between the task's heading and its first checkbox. Return the other blocks."""
    blocks, other_blocks, index = section.blocks, [], 0
    while section is node.section and index < len(blocks) and not blocks[index].checkbox_item:
        block = blocks[index]
        label = is_explicit_label(block) and parse_label(
            plan.source, blocks, index, task_settings.TASK_SETTING_KEYS
        )
        if label:
            node.settings.apply_label(plan.source, label)
        else:
            other_blocks.append(block)
        index += label.block_count if label else 1
    return other_blocks + blocks[index:]


def _drop_criteria_blocks(
    blocks: list[MarkdownBlock], criteria_by_line: dict[int, Checkbox]
) -> list[MarkdownBlock]:
    criteria_items = {block.item for block in blocks if block.line in criteria_by_line}
    retained_blocks: list[MarkdownBlock] = []
    for block in blocks:
        if (
            block.line in criteria_by_line
            and retained_blocks
            and is_criteria_heading(retained_blocks[-1].text)
        ):
            retained_blocks.pop()
        if block.kind is not MarkdownBlockKind.RULE and block.item not in criteria_items:
            retained_blocks.append(block)
    return retained_blocks
