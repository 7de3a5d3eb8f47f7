"""Orders tasks by their phases: the headings, captions and checkboxes that count upward."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from loomwork.orchestrator.goals.dialects.dependencies import DependencyFrontier
from loomwork.orchestrator.goals.dialects.design_documents import is_design_document
from loomwork.orchestrator.goals.dialects.ordinals import Ordinal, parse_ordinal, select_counting
from loomwork.orchestrator.goals.dialects.vocabulary import (
    is_closing_heading,
    is_criteria_heading,
    is_phase_label,
    is_steps_heading,
)
from loomwork.orchestrator.goals.parser.plan import PlanDocument, PlanSection, TaskNode


@dataclass(frozen=True, slots=True)
class _PhaseMembership:
    task: TaskNode
    phases: tuple[Hashable, ...]  # the numbered headings, caption and checkboxes, outermost first


def find_phase_sections(plan: PlanDocument) -> dict[PlanSection, Ordinal]:
    """Return the sections that count. A bare number, as in `2. Build`, counts only among siblings."""
    return select_counting(
        (section, None if ordinal.label else section.ancestors, ordinal)
        for section in plan.sections
        if (ordinal := parse_ordinal(section.title))
    )


def find_work_phases(plan: PlanDocument) -> set[PlanSection]:
    """Return the sections that count stages of work, such as `Phase 2`, unlike `Option 2`."""
    return {
        section for section, ordinal in find_phase_sections(plan).items() if is_phase_label(ordinal.label)
    }


class PhaseOrder:
    """Assigns the implicit dependencies of `nodes`. A task with an `after` setting waits for no phase."""

    def __init__(self, plan: PlanDocument, nodes: Sequence[TaskNode]) -> None:
        self._ordinals_by_phase: dict[Hashable, Ordinal] = {}
        self._ordinals_by_phase.update(find_phase_sections(plan).items())
        self._ordinals_by_phase.update(
            select_counting(
                (key, None if ordinal.label else node.section, ordinal)
                for node in nodes
                if (key := _get_caption_key(node)) and (ordinal := parse_ordinal(key[1]))
            ).items()
        )
        self._phases = set(self._ordinals_by_phase)
        if not any(node.settings.is_structured for node in nodes):
            self._phases.update(_find_implied_phases(plan, nodes))
        self.has_ordered_phases = False

    def order_groups(self, groups: Iterable[Sequence[TaskNode]]) -> None:
        """Order `groups` sequentially, and the tasks of each group by their phases."""
        frontier, is_phase = DependencyFrontier(), self._phases.__contains__
        for tasks in groups:
            memberships = [
                _PhaseMembership(task, tuple(filter(is_phase, _iterate_outline(task)))) for task in tasks
            ]
            frontier = self._order_level(memberships, 0, frontier)

    def _order_level(
        self, memberships: list[_PhaseMembership], depth: int, frontier: DependencyFrontier
    ) -> DependencyFrontier:
        # Consecutive tasks outside the phases are one step, which keeps its position in the file.
        steps = [
            (phase, list(group))
            for phase, group in groupby(
                memberships, lambda member: member.phases[depth] if depth < len(member.phases) else None
            )
        ]
        self.has_ordered_phases |= len(steps) > 1
        for index in self._sort_steps([phase for phase, _ in steps]):
            phase, group = steps[index]
            if phase is None:
                frontier = _append_parallel_tasks(frontier, [member.task for member in group])
            else:
                frontier = self._order_level(group, depth + 1, frontier)
        return frontier

    def _sort_steps(self, phases: list[Hashable]) -> list[int]:
        """Return the indexes of `phases` in execution order: by number, unless the numbering restarts."""
        numbers_by_label: dict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
        for index, phase in enumerate(phases):
            if ordinal := self._ordinals_by_phase.get(phase):
                numbers_by_label[ordinal.label][index] = ordinal.number
        sorted_index_by_index: dict[int, int] = {}
        for numbers_by_index in numbers_by_label.values():
            if len(set(numbers_by_index.values())) == len(numbers_by_index):
                sorted_indexes = sorted(numbers_by_index, key=numbers_by_index.__getitem__)
                sorted_index_by_index.update(zip(numbers_by_index, sorted_indexes, strict=True))
        return [sorted_index_by_index.get(index, index) for index in range(len(phases))]


def _find_implied_phases(plan: PlanDocument, nodes: Sequence[TaskNode]) -> Iterator[Hashable]:
    """Yield the sections and nodes that run in file order in a plan that declares no dependencies."""
    is_design = is_design_document(plan)
    # A checklist with a verify command was written for parallel agents. Other plans are read top to bottom.
    is_parallel_checklist = plan.has_verify_command and not is_design
    yield from _find_sequential_nodes(nodes, should_count_list_markers=not is_parallel_checklist)
    if is_parallel_checklist:
        return
    if is_design or any(is_closing_heading(section.title) for section in plan.sections):
        yield from plan.sections
    phases = find_work_phases(plan)
    if phases and all(phases.isdisjoint(node.section.path) for node in nodes):
        yield from nodes  # a separate list of the work that the phases describe


def _find_sequential_nodes(
    nodes: Sequence[TaskNode], *, should_count_list_markers: bool
) -> Iterator[TaskNode]:
    """Yield the nodes that count in their titles or list markers, and steps and criteria."""
    candidates = []
    for node in nodes:
        if is_steps_heading(node.caption) or (not node.parent and is_steps_heading(node.section.title)):
            yield node
        elif is_criteria_heading(node.title.partition(":")[0]):
            yield node  # `Done when: ...` follows the work that it checks
        elif (ordinal := parse_ordinal(node.title)) and ordinal.is_delimited:
            candidates.append((node, node.parent or node.section, ordinal))
        elif should_count_list_markers and node.list_number is not None:
            candidates.append((node, node.parent or node.section, Ordinal("", (node.list_number,), "")))
    yield from select_counting(candidates)


def _get_caption_key(node: TaskNode) -> tuple[Hashable, str] | None:
    return (node.parent or node.section, node.caption) if node.caption else None


def _iterate_outline(task: TaskNode) -> Iterator[Hashable]:
    yield from task.section.path
    for node in reversed(list(task.iterate_lineage())):
        yield _get_caption_key(node)
        yield node


def _append_parallel_tasks(frontier: DependencyFrontier, tasks: list[TaskNode]) -> DependencyFrontier:
    explicit_tasks = dict.fromkeys(
        task for task in tasks if any(node.settings.after for node in task.iterate_lineage())
    )
    next_frontier = frontier.append_group([task for task in tasks if task not in explicit_tasks])
    if not explicit_tasks:
        return next_frontier
    return DependencyFrontier.from_frontiers(
        [next_frontier, DependencyFrontier().append_group(list(explicit_tasks))]
    )
