"""Dialects in which a heading is the task, and its checkboxes are steps or acceptance criteria."""

import re
from collections import defaultdict

from loomwork.orchestrator.goals.dialects.dependencies import (
    DependencyFrontier,
    TaskReferenceParser,
    assign_explicit_dependencies,
)
from loomwork.orchestrator.goals.dialects.fail_first import is_failing_test, merge_fail_first_tasks
from loomwork.orchestrator.goals.dialects.filters import (
    is_criterion,
    is_goal_criterion,
    is_optional_section,
    select_task_checkboxes,
)
from loomwork.orchestrator.goals.dialects.section_nodes import build_section_node, is_marked_done
from loomwork.orchestrator.goals.dialects.summaries import attach_summaries, find_summaries
from loomwork.orchestrator.goals.dialects.task_nodes import apply_task_number, build_task_nodes
from loomwork.orchestrator.goals.dialects.vocabulary import is_criteria_heading
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection, TaskNode

_TASK_ID = r"(?:[A-Z]{1,8}-?)?\d+(?:[.-]\d+)*[a-z]?\b"
_TASK_HEADING_PREFIX = re.compile(
    r"(?:[^\w*]|\[[ xX]\])*(?P<open>\*{0,2})(?:(?i:(?P<task>task|iteration)|(?:user )?story)[ -]#?"
    r"|(?=(?:US|STORY|TASK)-?\d|T-?\d\d))"
    rf"(?P<id>{_TASK_ID}|[A-Z](?=:))(?P<close>[*:.)]*)(?: [\u2013\u2014-])?\s*"
)
_STEP_TITLE = re.compile(r"\W*Step \d")
_DEPENDENCIES_LINE = re.compile(
    r"^\W*(?:depends on|dependencies|blocked by)[*_]*:.*", re.IGNORECASE | re.MULTILINE
)
_NO_DEPENDENCIES = re.compile(r":\W*(?:none|nothing|n/a)\b", re.IGNORECASE)


def is_stories_plan(plan: PlanDocument) -> bool:
    task_headings = _find_dominant_task_headings(plan)
    matches = (_TASK_HEADING_PREFIX.match(section.title) for section in task_headings)
    return bool(task_headings) and not any(match and match["task"] for match in matches)


def is_task_headings_plan(plan: PlanDocument) -> bool:
    return bool(_find_dominant_task_headings(plan))


def _find_dominant_task_headings(plan: PlanDocument) -> set[PlanSection]:
    """Return the task headings if they contain at least half of the candidate checkboxes, else nothing."""
    task_section_by_section = _map_sections_to_task_headings(plan)
    inside_count = sum(len(section.checkboxes) for section in task_section_by_section)
    outside_count = sum(
        not is_goal_criterion(checkbox) and not checkbox.parent
        for checkbox in plan.checkboxes
        if checkbox.section not in task_section_by_section
    )
    return set(task_section_by_section.values()) if inside_count and inside_count >= outside_count else set()


def _map_sections_to_task_headings(plan: PlanDocument) -> dict[PlanSection, PlanSection]:
    """Map each section that is part of a task to the section of that task's heading."""
    task_sections = {
        section for section in plan.sections if _TASK_HEADING_PREFIX.match(section.title)
    } or _find_unnumbered_task_headings(plan)
    task_section_by_section: dict[PlanSection, PlanSection] = {}
    previous_task_section = None
    unassigned_sections: list[PlanSection] = []
    for section in plan.sections if task_sections else ():
        if task_section := next(
            (ancestor for ancestor in reversed(section.path) if ancestor in task_sections), None
        ):
            task_section_by_section[section] = previous_task_section = task_section
            unassigned_sections = []
        elif not section.ancestors and plan.sections[0] in task_sections:
            task_section_by_section[section] = plan.sections[0]
        elif previous_task_section:
            # A nested fence closes the outer one early, so an example's headings appear between the steps.
            unassigned_sections.append(section)
            if section.checkboxes and _STEP_TITLE.match(section.checkboxes[0].title):
                task_section_by_section |= dict.fromkeys(unassigned_sections, previous_task_section)
                unassigned_sections = []
    return task_section_by_section


def _find_unnumbered_task_headings(plan: PlanDocument) -> set[PlanSection]:
    """Return the sections that have only acceptance criteria or have a file list, and their siblings."""
    checkboxes_by_section: dict[PlanSection, list[Checkbox]] = defaultdict(list)
    for section in plan.sections:
        if section.checkboxes:
            task_section = (
                (section.ancestors or plan.sections[:1])[-1]
                if is_criteria_heading(section.title)
                else section
            )
            checkboxes_by_section[task_section] += (
                checkbox for checkbox in section.checkboxes if not checkbox.parent
            )
    if len(checkboxes_by_section) == 1 and all(
        "accept" in f"{checkbox.caption}{checkbox.section.title}".lower() and is_criterion(checkbox)
        for checkbox in plan.checkboxes
        if not checkbox.parent
    ):
        return set(checkboxes_by_section)  # an issue whose only checkboxes are its criteria
    task_sections = {
        task_section
        for task_section, checkboxes in checkboxes_by_section.items()
        if task_section.heading
        and (
            all(map(is_criterion, checkboxes))
            or any(block.text.startswith("**Files") for block in task_section.prose)
        )
    }
    # Criteria in a section that has subsections with checkboxes apply to the whole goal.
    task_sections -= {
        ancestor for task_section in checkboxes_by_section for ancestor in task_section.ancestors
    }
    if len(task_sections) < 2 or 2 * len(task_sections) < len(checkboxes_by_section):
        return set()
    ancestor_paths = {task_section.ancestors for task_section in task_sections}
    return task_sections | {
        task_section
        for task_section, checkboxes in checkboxes_by_section.items()
        if task_section.heading
        and task_section.ancestors in ancestor_paths
        and not all(map(is_goal_criterion, checkboxes))
    }


def build_heading_nodes(plan: PlanDocument) -> list[TaskNode]:
    task_section_by_section = _map_sections_to_task_headings(plan)
    checkboxes = select_task_checkboxes(
        plan, is_task=lambda checkbox: checkbox.section in task_section_by_section, task_marks=" xX-~/"
    )
    steps_by_task: dict[PlanSection, list[Checkbox]] = defaultdict(list)
    for checkbox in checkboxes:
        if checkbox.section in task_section_by_section:
            steps_by_task[task_section_by_section[checkbox.section]].append(checkbox)
    outside_checkboxes = [
        checkbox for checkbox in checkboxes if checkbox.section not in task_section_by_section
    ]
    sections_by_summary = find_summaries(plan, outside_checkboxes)
    for checkbox, section in list(sections_by_summary.items()):
        if task_section_by_section.get(section) is section and not steps_by_task[section]:
            steps_by_task[sections_by_summary.pop(checkbox)].append(checkbox)  # the task's only tick
    sections_by_task: dict[PlanSection, list[PlanSection]] = defaultdict(list)
    for section, task_section in task_section_by_section.items():
        sections_by_task[task_section].append(section)
    container_sections = {
        ancestor for task_section in sections_by_task for ancestor in task_section.ancestors
    }
    nodes = [
        build_section_node(plan, task_section, sections, steps_by_task[task_section])
        for task_section, sections in sections_by_task.items()
        if steps_by_task[task_section]
        or not (task_section in container_sections or _is_skippable_heading(task_section, sections))
    ]
    for node in nodes:
        if number_match := _TASK_HEADING_PREFIX.match(node.section.title):
            apply_task_number(node, number_match)
    # A story's own criteria are met by the tasks nested in it, so it is sorted after them.
    last_line_by_ancestor = {ancestor: node.line for node in nodes for ancestor in node.section.ancestors}
    nodes.sort(key=lambda node: (last_line_by_ancestor.get(node.section, node.line), -node.line))
    _assign_dependencies(nodes, merge_fail_first_tasks(nodes, lambda node: node, _is_failing_test_only))
    summary_nodes = build_task_nodes(sections_by_summary)
    nodes = attach_summaries(nodes, dict(zip(summary_nodes, sections_by_summary.values(), strict=True)))
    bound_checkboxes = {checkbox for node in nodes for checkbox in node.checkboxes}
    plan.ignore_reasons_by_line |= {
        checkbox.line: "outside the tasks' sections"
        for checkbox in outside_checkboxes
        if checkbox not in bound_checkboxes
    }
    return nodes


def _is_skippable_heading(task_section: PlanSection, sections: list[PlanSection]) -> bool:
    """Return True if a heading without steps is optional, marked done, or has only ignored checkboxes."""
    return bool(
        is_optional_section(task_section)
        or is_marked_done(task_section)
        or any(section.checkboxes for section in sections)
    )


def _is_failing_test_only(node: TaskNode) -> bool:
    """Return True if `node` only adds failing tests. In these dialects most tasks also make them pass."""
    return is_failing_test(node) and not any(
        re.search(r"(?i)\bpass|\bimplement", checkbox.title) for checkbox in node.checkboxes
    )


def _assign_dependencies(nodes: list[TaskNode], tasks: list[TaskNode]) -> None:
    """Make each task depend on all earlier tasks, unless it declares its dependencies."""
    reference_parser = TaskReferenceParser(nodes, _TASK_ID)
    dependency_text_by_task = {task: "\n".join(_DEPENDENCIES_LINE.findall(task.details)) for task in tasks}
    explicit_dependencies = {
        task: reference_parser.find_dependencies(line)
        for task, line in dependency_text_by_task.items()
        if line
    }
    out_of_order_tasks = assign_explicit_dependencies(tasks, explicit_dependencies)
    frontiers = [DependencyFrontier()]
    for task in tasks:
        if task in out_of_order_tasks:
            continue
        if explicit_dependencies.get(task) or _NO_DEPENDENCIES.search(dependency_text_by_task[task]):
            frontiers.append(DependencyFrontier().append_group([task]))
        else:
            frontiers = [DependencyFrontier.from_frontiers(frontiers).append_group([task])]
