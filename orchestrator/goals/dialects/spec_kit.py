"""spec-kit's tasks.md: `- [ ] T012 [P] [US1] text (depends on T003)`, under phases."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from loomwork.orchestrator.goals.dialects.dependencies import (
    DependencyFrontier,
    TaskReferenceParser,
    assign_explicit_dependencies,
    group_parallel_tasks,
)
from loomwork.orchestrator.goals.dialects.fail_first import (
    has_fail_first_phrase,
    is_failing_test,
    is_test_task,
    merge_fail_first_tasks,
)
from loomwork.orchestrator.goals.dialects.filters import list_dominant_numbers, select_task_checkboxes
from loomwork.orchestrator.goals.dialects.task_nodes import build_task_nodes, list_tasks_postorder
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlockKind, join_raw_text
from loomwork.orchestrator.goals.parser.plan import PlanDocument, PlanSection, TaskNode

_TASK_ID = r"T\d{2,6}[A-Za-z]?(?:\.\d+)?\b"
_TASK_ID_PREFIX = re.compile(
    rf"(?P<open>[*_`]{{0,2}})\[?(?P<id>{_TASK_ID})\]?(?P<close>[*_`:.]*)(?: [\u2013\u2014-])?\s*"
)
_PHASE_HEADING = re.compile(r"\W*phase\b", re.IGNORECASE)
_USER_STORY_REFERENCE = re.compile(r"\b(?:US|User Stor(?:y|ies) )(\d+)", re.IGNORECASE)
_TESTS_HEADING = re.compile(r"\W*(?:\w+ )?tests\b(?! (?:and|&))", re.IGNORECASE)
_STORY_DEPENDENCY = re.compile(
    r"(?<!not )(?<!no )\b(?:depends? on|after|requires|builds on|extends)\b(.*?)"
    r"(?:[.;\u2014\u2013]| - |\b(?:no|independent\w*|parallel|may)\b|$)",
    re.IGNORECASE,
)


def is_spec_kit_plan(plan: PlanDocument) -> bool:
    return bool(list_dominant_numbers(plan, _TASK_ID_PREFIX))


def build_spec_kit_nodes(plan: PlanDocument) -> list[TaskNode]:
    phase_by_section = {section: _find_phase(section) for section in plan.sections}
    phases = {
        phase_by_section[checkbox.section]
        for checkbox in plan.checkboxes
        if _TASK_ID_PREFIX.match(checkbox.title)
    }
    for checkbox in select_task_checkboxes(
        plan, is_task=lambda checkbox: _TASK_ID_PREFIX.match(checkbox.title)
    ):
        if phase_by_section[checkbox.section] not in phases and not _PHASE_HEADING.match(
            phase_by_section[checkbox.section].title
        ):
            plan.ignore_reasons_by_line[checkbox.line] = "outside the phases, and without a task id"
    nodes = build_task_nodes(
        (checkbox for checkbox in plan.checkboxes if checkbox.line not in plan.ignore_reasons_by_line),
        _TASK_ID_PREFIX,
    )
    _add_phase_context(plan, nodes, phase_by_section)
    leaves = list_tasks_postorder(nodes)
    failing_test_sections = set(_find_failing_test_sections(leaves, phase_by_section))
    tasks = merge_fail_first_tasks(
        leaves,
        lambda node: phase_by_section[node.section],
        lambda node: node.section in failing_test_sections or is_failing_test(node),
    )
    prose_lines = [
        block.text
        for section in plan.sections
        if section not in plan.sections_excluded_from_brief
        for block in section.prose
        if block.kind is MarkdownBlockKind.TEXT
    ]
    out_of_order_tasks = assign_explicit_dependencies(
        tasks, _parse_explicit_dependencies(nodes, tasks, prose_lines)
    )
    tasks_by_phase = [
        (phase, list(group)) for phase, group in groupby(tasks, lambda task: phase_by_section[task.section])
    ]
    _order_phases(tasks_by_phase, _parse_story_dependencies(prose_lines), out_of_order_tasks)
    return nodes


def _find_phase(section: PlanSection) -> PlanSection:
    phase_sections = (
        ancestor
        for ancestor in section.path
        if _PHASE_HEADING.match(ancestor.title) or _USER_STORY_REFERENCE.search(ancestor.title)
    )
    return next(phase_sections, section)


def _add_phase_context(
    plan: PlanDocument, nodes: list[TaskNode], phase_by_section: dict[PlanSection, PlanSection]
) -> None:
    """Move each phase's prose (goal, test, checkpoint) from the brief to the context of its tasks."""
    phases_with_tasks = {phase_by_section[node.section] for node in nodes if node.section.heading}
    texts_by_phase: dict[PlanSection, list[str]] = defaultdict(list)
    for section in plan.sections:
        if phase_by_section[section] in phases_with_tasks:
            plan.sections_excluded_from_brief.add(section)
            texts_by_phase[phase_by_section[section]].append(
                join_raw_text(block for block in section.prose if block.kind is not MarkdownBlockKind.RULE)
            )
    descriptions_by_phase = {
        phase: "\n".join(filter(None, (phase.title, *texts))) for phase, texts in texts_by_phase.items()
    }
    for node in nodes:
        if (phase := phase_by_section[node.section]) in descriptions_by_phase:
            node.context = tuple(
                descriptions_by_phase[phase] if line == phase.title else line for line in node.context
            )


def _find_failing_test_sections(
    tasks: Sequence[TaskNode], phase_by_section: dict[PlanSection, PlanSection]
) -> Iterator[PlanSection]:
    """Yield the test sections that must fail: marked as failing, or preceding a story's implementation."""
    for phase, phase_tasks in groupby(tasks, lambda task: phase_by_section[task.section]):
        sections = [
            (section, list(group)) for section, group in groupby(phase_tasks, lambda task: task.section)
        ]
        for index, (section, group) in enumerate(sections):
            next_title = sections[index + 1][0].title if index + 1 < len(sections) else ""
            test_count = sum(map(is_test_task, group))
            is_test_section = _TESTS_HEADING.match(section.title) or 2 * test_count > len(group)
            precedes_implementation = (
                next_title
                and not index
                and (_USER_STORY_REFERENCE.search(phase.title) or "implement" in next_title.lower())
            )
            is_marked_failing = has_fail_first_phrase(
                f"{phase.title}\n{section.title}\n{join_raw_text(section.prose)}"
            )
            if is_test_section and (
                precedes_implementation
                or (
                    is_marked_failing
                    and (next_title or has_fail_first_phrase(phase.title) or section is phase)
                )
            ):
                yield section


def _parse_explicit_dependencies(
    nodes: list[TaskNode], tasks: list[TaskNode], prose_lines: list[str]
) -> dict[TaskNode, list[TaskNode]]:
    reference_parser = TaskReferenceParser(nodes, _TASK_ID)
    dependencies_by_task = {task: reference_parser.find_dependencies(task.text) for task in tasks}
    list_pattern = reference_parser.list_pattern
    sentence_pattern = re.compile(
        rf"({list_pattern})\W{{1,4}}(?:\([^()]*\) )?"
        rf"(?:(depends? on|after|requires)|blocks|before) ({list_pattern})"
    )
    for left, is_left_dependent, right in (
        match for prose_line in prose_lines for match in sentence_pattern.findall(prose_line)
    ):
        dependencies = list(reference_parser.resolve_references(right if is_left_dependent else left))
        for node in reference_parser.resolve_references(left if is_left_dependent else right):
            # Prose is less reliable than a task's own text, so it cannot contradict the file order.
            if (task := node.merged_into or node) in dependencies_by_task:
                dependencies_by_task[task] += [
                    dependency for dependency in dependencies if dependency.line < task.line
                ]
    return dependencies_by_task


def _parse_story_dependencies(prose_lines: list[str]) -> dict[str, set[str]]:
    """Map story numbers to their dependencies, from lines such as `**User Story 4 (P2)**: Depends on US1`."""
    dependencies_by_story: dict[str, set[str]] = defaultdict(set)
    for prose_line in prose_lines:
        subject, colon, rest = prose_line.partition(":")
        clauses = " ".join(_STORY_DEPENDENCY.findall(rest if colon else prose_line))
        for story in _USER_STORY_REFERENCE.findall(subject)[: None if colon else 1]:
            dependencies_by_story[story].update(_USER_STORY_REFERENCE.findall(clauses))
    return dependencies_by_story


def _order_phases(
    phases: list[tuple[PlanSection, list[TaskNode]]],
    dependencies_by_story: dict[str, set[str]],
    out_of_order_tasks: frozenset[TaskNode],
) -> None:
    """Run adjacent stories in parallel. Any other phase depends on all earlier phases."""
    frontier = DependencyFrontier()
    for are_stories, adjacent_phases in groupby(
        phases, lambda phase: bool(_USER_STORY_REFERENCE.search(phase[0].title))
    ):
        if not are_stories:
            frontier = frontier.append_groups(
                (group for _, tasks in adjacent_phases for group in group_parallel_tasks(tasks)),
                out_of_order_tasks,
            )
            continue
        frontier_by_story: dict[str, DependencyFrontier] = {}
        for phase, tasks in adjacent_phases:
            stories = _USER_STORY_REFERENCE.findall(phase.title)
            required_stories = {
                *stories,
                *(dependency for story in stories for dependency in dependencies_by_story.get(story, ())),
            }
            required_frontiers = [
                frontier_by_story[story] for story in sorted(required_stories) if story in frontier_by_story
            ]
            story_frontier = (
                DependencyFrontier.from_frontiers(required_frontiers) if required_frontiers else frontier
            ).append_groups(group_parallel_tasks(tasks), out_of_order_tasks)
            frontier_by_story |= dict.fromkeys(stories, story_frontier)
        frontier = DependencyFrontier.from_frontiers(list(frontier_by_story.values()))
