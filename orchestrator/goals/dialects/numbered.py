"""Kiro's and OpenSpec's tasks.md: `- [ ] 2. title` and `- [ ] 2.1 title`, executed in order."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from loomwork.orchestrator.goals.checkpoints import CHECKPOINT_LABEL
from loomwork.orchestrator.goals.dialects.dependencies import (
    DependencyFrontier,
    TaskReferenceParser,
    assign_explicit_dependencies,
    group_parallel_tasks,
)
from loomwork.orchestrator.goals.dialects.fail_first import is_test_task, merge_fail_first_tasks
from loomwork.orchestrator.goals.dialects.filters import (
    REASON_OPTIONAL,
    list_dominant_numbers,
    select_task_checkboxes,
)
from loomwork.orchestrator.goals.dialects.task_nodes import build_task_nodes, list_tasks_postorder
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlockKind
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, TaskNode

_TASK_NUMBER_PREFIX = re.compile(
    r"(?P<open>[*_]{0,2})(?P<id>\d{1,4}[a-z]?(?:(?:\.\d{1,4}[a-z]?)+|(?=\.)))(?P<close>[.:]?[*_]*:?)\s+"
)
_REQUIREMENTS_LINE = re.compile(r"^\W*(?:Requirements?|Validates)\b.*$", re.MULTILINE)


def is_kiro_plan(plan: PlanDocument) -> bool:
    numbers = list_dominant_numbers(plan, _TASK_NUMBER_PREFIX)
    has_kiro_markers = ".kiro" in plan.source.path.absolute().parts or any(
        checkbox.is_starred or "_Requirements:" in checkbox.details for checkbox in plan.checkboxes
    )
    return (
        bool(numbers)
        and not _is_in_openspec_directory(plan)
        and (has_kiro_markers or any("." not in number for number in numbers))
    )


def is_openspec_plan(plan: PlanDocument) -> bool:
    return bool(list_dominant_numbers(plan, _TASK_NUMBER_PREFIX)) or _is_in_openspec_directory(plan)


def _is_in_openspec_directory(plan: PlanDocument) -> bool:
    return "/openspec/changes/" in plan.source.path.absolute().as_posix()


def nest_by_number(plan: PlanDocument) -> None:
    """Make checkbox 2.1 a child of checkbox 2, even if it is not indented."""
    checkbox_by_number: dict[str, Checkbox] = {}
    for checkbox in plan.checkboxes:
        if match := _TASK_NUMBER_PREFIX.match(checkbox.title):
            parent = checkbox_by_number.get(match["id"].rpartition(".")[0])
            if parent and not checkbox.parent and parent.section is checkbox.section:
                checkbox.parent = parent
                checkbox.context = (*parent.context, parent.text)
                parent.children.append(checkbox)
            checkbox_by_number[match["id"]] = checkbox


def build_openspec_nodes(plan: PlanDocument) -> list[TaskNode]:
    nodes = build_task_nodes(
        select_task_checkboxes(plan, is_task=lambda checkbox: _TASK_NUMBER_PREFIX.match(checkbox.title)),
        _TASK_NUMBER_PREFIX,
    )
    tasks = merge_fail_first_tasks(list_tasks_postorder(nodes), lambda node: (node.section, node.parent))
    DependencyFrontier().append_groups(group_parallel_tasks(tasks))
    return nodes


def build_kiro_nodes(plan: PlanDocument) -> list[TaskNode]:
    checkboxes = select_task_checkboxes(
        plan, is_task=lambda checkbox: _TASK_NUMBER_PREFIX.match(checkbox.title), task_marks=" xX-~/"
    )
    for checkbox in reversed(checkboxes):
        has_only_optional_children = checkbox.children and all(
            plan.ignore_reasons_by_line.get(child.line) == REASON_OPTIONAL for child in checkbox.children
        )
        if has_only_optional_children and not _has_implementation_details(checkbox):
            plan.ignore_reasons_by_line[checkbox.line] = REASON_OPTIONAL
    nodes = build_task_nodes(
        (checkbox for checkbox in checkboxes if checkbox.line not in plan.ignore_reasons_by_line),
        _TASK_NUMBER_PREFIX,
    )
    for node in nodes:
        if (
            not node.parent
            and node.children
            and _has_implementation_details(node.checkboxes[0])
            and all(map(is_test_task, node.children))
        ):
            _detach_test_children(node)
    tasks = merge_fail_first_tasks(list_tasks_postorder(nodes), lambda node: node.parent or node)
    groups = list(_group_by_wave(tasks, _parse_waves(plan)))
    reference_parser = TaskReferenceParser(nodes, r"\d+\.\d+(?:\.\d+)*")
    explicit_dependencies = {
        task: reference_parser.find_dependencies("\n".join(re.findall(r"(?m)^\W*Depend.*", task.details)))
        for task in tasks
    }
    DependencyFrontier().append_groups(
        groups,
        assign_explicit_dependencies([task for group in groups for task in group], explicit_dependencies),
    )
    return nodes


def _has_implementation_details(checkbox: Checkbox) -> bool:
    """Return whether `checkbox.details` has any text besides references to requirements."""
    return bool(_REQUIREMENTS_LINE.sub("", checkbox.details).strip())


def _detach_test_children(node: TaskNode) -> None:
    """Make the children of `node` top-level tasks: they are only tests, and `node` is the implementation."""
    for child in node.children:
        child.parent = None
    node.children = []


def _parse_waves(plan: PlanDocument) -> dict[str, int]:
    """Map each task number in Kiro's JSON dependency graph to its wave index."""
    for section in plan.sections:
        for block in section.prose:
            if block.kind is MarkdownBlockKind.CODE and '"waves"' in block.text:
                try:
                    waves = [
                        wave["tasks"] if isinstance(wave, dict) else wave
                        for wave in json.loads(block.text)["waves"]
                    ]
                    wave_by_number = {
                        str(number): wave_index for wave_index, wave in enumerate(waves) for number in wave
                    }
                except ValueError, TypeError, KeyError, RecursionError:
                    return {}  # malformed graph: without waves, the tasks run in file order
                if not section.checkboxes:
                    plan.sections_excluded_from_brief.add(section)
                return wave_by_number
    return {}


def _group_by_wave(tasks: Sequence[TaskNode], wave_by_number: dict[str, int]) -> Iterator[list[TaskNode]]:
    """Yield groups of tasks that can run in parallel, in execution order.

    A wave is a set of parallel tasks in Kiro's dependency graph. Checkpoints, parents, merge targets and
    tasks without a wave keep their position in the file: no task is reordered across them.
    """

    def get_wave_index(task: TaskNode) -> int | None:
        if CHECKPOINT_LABEL.match(task.title) or task.children or task.is_merge_target:
            return None
        return next(
            (wave_by_number[node.number] for node in task.iterate_lineage() if node.number in wave_by_number),
            None,
        )

    for is_listed, consecutive_tasks in groupby(tasks, lambda task: get_wave_index(task) is not None):
        if not is_listed:
            yield from group_parallel_tasks(consecutive_tasks)
            continue
        # If a wave lists a parent, its children still run sequentially.
        tasks_by_wave_and_step: dict[tuple[int, int], list[TaskNode]] = defaultdict(list)
        for _, siblings in groupby(
            consecutive_tasks, lambda task: task if task.number in wave_by_number else task.parent
        ):
            for step_index, task in enumerate(siblings):
                tasks_by_wave_and_step[get_wave_index(task) or 0, step_index].append(task)
        yield from (tasks_by_wave_and_step[key] for key in sorted(tasks_by_wave_and_step))
