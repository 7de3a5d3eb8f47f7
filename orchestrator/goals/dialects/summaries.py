"""Finds the checkboxes that summarize a section, such as an overview's `- [ ] Phase 2: Loans`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from loomwork.orchestrator.goals.dialects.ordinals import parse_ordinal
from loomwork.orchestrator.goals.dialects.vocabulary import (
    is_evaluation_heading,
    normalize_heading,
    normalize_words,
)
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection, TaskNode

_STEM_LENGTH = 4


def find_summaries(plan: PlanDocument, checkboxes: Iterable[Checkbox]) -> dict[Checkbox, PlanSection]:
    """Map each of `checkboxes` that repeats the title or the ordinal of a numbered heading to its section.

    A summary is ticked with no agent, so the whole list must be an overview: at least two of its checkboxes
    match, each a different section. A title alone is not enough: `API` under `Docs` is not the section `API`.
    """
    sections_by_key: dict[Hashable, list[PlanSection]] = defaultdict(list)
    for section in plan.sections[1:]:
        ordinal = parse_ordinal(section.title)
        if ordinal and not any(is_evaluation_heading(ancestor.title) for ancestor in section.path):
            sections_by_key[normalize_words(section.title)].append(section)
            if ordinal.label:
                sections_by_key[ordinal.label, ordinal.number].append(section)
    sections_by_checkbox = {}
    for checkbox in checkboxes if sections_by_key else ():
        if _can_be_summary(checkbox):
            sections = sections_by_key.get(normalize_words(checkbox.title) or None) or sections_by_key.get(
                _get_ordinal_key(checkbox), []
            )
            if (
                len(sections) == 1
                and sections[0] not in checkbox.section.path
                and _has_same_subject(checkbox, sections[0])
            ):
                sections_by_checkbox[checkbox] = sections[0]
    targets_by_list: dict[PlanSection, list[PlanSection]] = defaultdict(list)
    for checkbox, section in sections_by_checkbox.items():
        targets_by_list[checkbox.section].append(section)
    overviews = {
        overview for overview, targets in targets_by_list.items() if len(set(targets)) == len(targets) > 1
    }
    return {
        checkbox: section
        for checkbox, section in sections_by_checkbox.items()
        if checkbox.section in overviews
    }


def _can_be_summary(checkbox: Checkbox) -> bool:
    """A checkbox with children, with settings or in a phase of its own describes work."""
    ordinal = parse_ordinal(checkbox.section.title)
    return not (
        checkbox.parent or checkbox.children or checkbox.settings.is_structured or (ordinal and ordinal.label)
    )


def _has_same_subject(checkbox: Checkbox, section: PlanSection) -> bool:
    """Return False for `Phase 1: Deploy to staging` and the heading `Phase 1: Backend`."""
    ordinal = parse_ordinal(checkbox.title)
    if not (ordinal and ordinal.is_delimited):
        return True
    name = normalize_words(ordinal.rest)
    return not name or any(word[:_STEM_LENGTH] in name for word in normalize_heading(section.title).split())


def _get_ordinal_key(checkbox: Checkbox) -> Hashable:
    """Return None for a title such as `Phase 2 design review`, which only mentions a phase."""
    ordinal = parse_ordinal(checkbox.title)
    if not ordinal or not (ordinal.is_delimited or " " not in normalize_words(ordinal.rest)):
        return None
    return ordinal.label, ordinal.number


def separate_summaries(
    plan: PlanDocument, nodes: Sequence[TaskNode], sections_by_checkbox: Mapping[Checkbox, PlanSection]
) -> tuple[list[TaskNode], dict[TaskNode, PlanSection]]:
    """Return the other `nodes` in section order, and the summary nodes of the sections that have tasks.

    The summary of a section with no task is that section's task, and takes its position.
    """
    sections_by_node = {
        node: sections_by_checkbox[node.checkboxes[0]]
        for node in nodes
        if node.checkboxes and node.checkboxes[0] in sections_by_checkbox
    }
    sections_with_tasks = {
        section for node in nodes if node not in sections_by_node for section in node.section.path
    }
    sections_by_summary = {}
    for node, section in sections_by_node.items():
        node.section, node.caption = section, ""
        if section in sections_with_tasks:
            sections_by_summary[node] = section
        sections_with_tasks.update(section.path)
    if sections_by_summary:
        plan.inferences.append("an overview's boxes are ticked with their sections")
    other_nodes = (node for node in nodes if node not in sections_by_summary)
    return sorted(other_nodes, key=lambda node: node.section.line), sections_by_summary


def attach_summaries(
    nodes: Sequence[TaskNode], sections_by_summary: Mapping[TaskNode, PlanSection]
) -> list[TaskNode]:
    """Make each summary node the parent of the top-level `nodes` in its section. Return all nodes."""
    summaries_by_section: dict[PlanSection, TaskNode] = {}
    for summary, section in sections_by_summary.items():
        summary.section = section
        if (first_summary := summaries_by_section.setdefault(section, summary)) is not summary:
            first_summary.checkboxes += summary.checkboxes
    attached_nodes = []
    for node in nodes:
        child = node
        for section in () if node.parent else reversed(node.section.path):
            if parent := summaries_by_section.get(section):
                child.parent = parent
                parent.children.append(child)
                if len(parent.children) > 1:
                    break
                attached_nodes.append(child := parent)
        attached_nodes.append(node)
    return attached_nodes
