"""Lists without ids: Loomwork's own checklist, GitHub task lists, BMAD stories and Ralph's fix_plan.md."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby, pairwise

from loomwork.orchestrator.goals.dialects.design_documents import mark_design_criteria
from loomwork.orchestrator.goals.dialects.fail_first import is_failing_test, merge_fail_first_tasks
from loomwork.orchestrator.goals.dialects.filters import filter_checkboxes_by_mark, select_task_checkboxes
from loomwork.orchestrator.goals.dialects.phase_tasks import (
    build_phase_nodes,
    find_task_phases,
    report_phases_without_tasks,
)
from loomwork.orchestrator.goals.dialects.phases import PhaseOrder
from loomwork.orchestrator.goals.dialects.summaries import (
    attach_summaries,
    find_summaries,
    separate_summaries,
)
from loomwork.orchestrator.goals.dialects.task_nodes import build_task_nodes, list_tasks_postorder
from loomwork.orchestrator.goals.dialects.vocabulary import normalize_heading, parse_priority_rank
from loomwork.orchestrator.goals.parser.plan import PlanDocument, PlanSection, TaskNode

_BMAD_TASKS_HEADING = re.compile(r"tasks (?:and )?subtasks")


def build_plain_nodes(plan: PlanDocument) -> list[TaskNode]:
    """Make each checkbox a task. Only `after` settings order them."""
    return build_task_nodes(filter_checkboxes_by_mark(plan))


def build_checklist_nodes(plan: PlanDocument) -> list[TaskNode]:
    return _build_ordered_nodes(plan, lambda tasks: [tasks])


def is_bmad_story(plan: PlanDocument) -> bool:
    return any(_BMAD_TASKS_HEADING.fullmatch(normalize_heading(section.title)) for section in plan.sections)


def build_bmad_nodes(plan: PlanDocument) -> list[TaskNode]:
    """Order the checkboxes under `Tasks / Subtasks` sequentially. The other sections are records."""
    checkboxes = select_task_checkboxes(plan)
    if is_bmad_story(plan):
        plan.ignore_reasons_by_line |= {
            checkbox.line: "outside the story's tasks"
            for checkbox in checkboxes
            if not any(
                _BMAD_TASKS_HEADING.fullmatch(normalize_heading(section.title))
                for section in checkbox.section.path
            )
        }
    nodes = build_task_nodes(
        checkbox for checkbox in checkboxes if checkbox.line not in plan.ignore_reasons_by_line
    )
    PhaseOrder(plan, ()).order_groups([task] for task in _merge_failing_tests(nodes))
    return nodes


def is_ralph_plan(plan: PlanDocument) -> bool:
    is_ranked = (
        sum(bool(section.checkboxes and _get_priority_rank(section) is not None) for section in plan.sections)
        > 1
    )
    has_after_setting = any(checkbox.settings.after for checkbox in plan.checkboxes)
    return "fix_plan" in plan.source.path.name.lower() or (is_ranked and not has_after_setting)


def build_ralph_nodes(plan: PlanDocument) -> list[TaskNode]:
    return _build_ordered_nodes(plan, _group_by_priority)


def _build_ordered_nodes(
    plan: PlanDocument, group_tasks: Callable[[list[TaskNode]], Iterable[list[TaskNode]]]
) -> list[TaskNode]:
    """Build the nodes, and order the groups of `group_tasks` sequentially, each by its phases."""
    mark_design_criteria(plan)
    phases_by_section = find_task_phases(plan)
    checkboxes = select_task_checkboxes(
        plan,
        is_task=lambda checkbox: (
            checkbox.settings.id or checkbox.settings.verify or checkbox.section in phases_by_section
        ),
    )
    nodes = build_task_nodes(checkbox for checkbox in checkboxes if checkbox.section not in phases_by_section)
    nodes += build_phase_nodes(plan, phases_by_section, checkboxes)
    nodes, sections_by_summary = separate_summaries(plan, nodes, find_summaries(plan, checkboxes))
    phase_order = PhaseOrder(plan, nodes)
    phase_order.order_groups(group_tasks(_merge_failing_tests(nodes)))
    if phase_order.has_ordered_phases:
        plan.inferences.append("phases and numbered steps run in order")
    report_phases_without_tasks(plan, nodes)
    return attach_summaries(nodes, sections_by_summary)


def _group_by_priority(tasks: list[TaskNode]) -> list[list[TaskNode]]:
    tasks_by_rank: dict[int, list[TaskNode]] = defaultdict(list)
    rank = -1  # a section without a priority inherits that of the previous section
    for section, group in groupby(tasks, lambda task: task.section):
        rank = rank if (section_rank := _get_priority_rank(section)) is None else section_rank
        tasks_by_rank[rank] += group
    return [tasks_by_rank[rank] for rank in sorted(tasks_by_rank)]


def _get_priority_rank(section: PlanSection) -> int | None:
    ranks = (parse_priority_rank(ancestor.title) for ancestor in reversed(section.path))
    return next((rank for rank in ranks if rank is not None), None)


def _merge_failing_tests(nodes: list[TaskNode]) -> list[TaskNode]:
    """Merge failing tests with their implementation, unless any task has an `id`, `verify` or `after`."""
    tasks = list_tasks_postorder(nodes)
    if any(node.settings.is_structured for node in nodes):
        return tasks
    # Failing tests that end a section merge with the whole next section; others merge with the next task.
    implementation_sections = {
        task.section
        for previous_task, task in pairwise(tasks)
        if previous_task.section is not task.section and is_failing_test(previous_task)
    }
    return merge_fail_first_tasks(
        tasks, lambda task: task.section if task.section in implementation_sections else task
    )
