"""Makes a task of each phase that is described in prose, and whose only checkboxes are criteria."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from loomwork.orchestrator.goals.dialects.filters import is_goal_criterion, is_optional_section
from loomwork.orchestrator.goals.dialects.manual_checks import is_under_manual_heading
from loomwork.orchestrator.goals.dialects.phases import find_phase_sections, find_work_phases
from loomwork.orchestrator.goals.dialects.section_nodes import build_section_node, is_marked_done
from loomwork.orchestrator.goals.dialects.summaries import find_summaries
from loomwork.orchestrator.goals.dialects.vocabulary import is_evaluation_heading, is_phase_label
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection, TaskNode
from loomwork.workers.base.text import format_list

_REASON_MANUAL_CRITERION = "a manual criterion, which is left for you to tick"


def find_task_phases(plan: PlanDocument) -> dict[PlanSection, PlanSection]:
    """Map each section that belongs to a phase that is one task to the section of that phase."""
    if not any(map(is_goal_criterion, plan.checkboxes)):
        return {}
    phases_by_section, labels_by_phase = _map_sections_to_phases(plan)
    top_level_checkboxes = [
        checkbox
        for checkbox in plan.checkboxes
        if not checkbox.parent and not is_optional_section(checkbox.section)
    ]
    task_checkboxes = [
        checkbox
        for checkbox in top_level_checkboxes
        if not is_goal_criterion(checkbox) or checkbox.settings.is_structured
    ]
    sections_with_tasks = {
        *(checkbox.section for checkbox in task_checkboxes),
        *find_summaries(plan, task_checkboxes).values(),
    }
    phases_with_tasks = {phases_by_section.get(section) for section in sections_with_tasks}
    phases_with_checkboxes = {phases_by_section.get(checkbox.section) for checkbox in top_level_checkboxes}
    task_phases = (phases_with_checkboxes - phases_with_tasks) & labels_by_phase.keys()
    if not phases_with_tasks & labels_by_phase.keys() and (task_phases or not task_checkboxes):
        # No phase lists tasks, so the phases with no checkbox are tasks too.
        labels = {labels_by_phase[phase] for phase in task_phases if phase}
        task_phases |= {
            phase
            for phase, label in labels_by_phase.items()
            if (label in labels if labels else is_phase_label(label))
            and not (is_marked_done(phase) or is_optional_section(phase))
        }
    return {section: phase for section, phase in phases_by_section.items() if phase in task_phases}


def _map_sections_to_phases(
    plan: PlanDocument,
) -> tuple[dict[PlanSection, PlanSection], dict[PlanSection, str]]:
    """Return each section's outermost labelled phase, and each phase's label.

    A heading that repeats a phase's ordinal under a criteria heading belongs to that phase.
    """
    ordinals_by_section = {
        section: ordinal for section, ordinal in find_phase_sections(plan).items() if ordinal.label
    }
    phases_by_section, labels_by_phase = {}, {}
    criteria_ordinals_by_section = {}
    for section in plan.sections:
        if phase := next((ancestor for ancestor in section.path if ancestor in ordinals_by_section), None):
            ordinal = ordinals_by_section[phase]
            if any(is_evaluation_heading(ancestor.title) for ancestor in phase.path):
                criteria_ordinals_by_section[section] = ordinal.label, ordinal.number
            else:
                phases_by_section[section], labels_by_phase[phase] = phase, ordinal.label
    phases_by_ordinal = {
        (label, ordinals_by_section[phase].number): phase for phase, label in labels_by_phase.items()
    }
    phases_by_section |= {
        section: phases_by_ordinal[key]
        for section, key in criteria_ordinals_by_section.items()
        if key in phases_by_ordinal
    }
    return phases_by_section, labels_by_phase


def report_phases_without_tasks(plan: PlanDocument, nodes: Sequence[TaskNode]) -> None:
    """Add an inference for the open phases that contain no task, since the goal is met without them."""
    sections = [node.section for node in nodes] + [checkbox.section for checkbox in plan.checkboxes]
    covered_sections = {ancestor for section in sections for ancestor in section.path}
    task_sections = {node.section for node in nodes if node.line == node.section.line}
    lines = sorted(
        phase.line
        for phase in find_work_phases(plan) - covered_sections
        if task_sections.isdisjoint(phase.path) and not (is_marked_done(phase) or is_optional_section(phase))
    )
    if nodes and lines:
        plan.inferences.append(
            f"phases with no checkbox are not run (line {format_list(list(map(str, lines)))})"
        )


def build_phase_nodes(
    plan: PlanDocument, phases_by_section: Mapping[PlanSection, PlanSection], checkboxes: Sequence[Checkbox]
) -> list[TaskNode]:
    sections_by_phase: dict[PlanSection, list[PlanSection]] = defaultdict(list)
    for section, phase in phases_by_section.items():
        sections_by_phase[phase].append(section)
    criteria_by_phase: dict[PlanSection | None, list[Checkbox]] = defaultdict(list)
    for checkbox in checkboxes:
        criteria_by_phase[phases_by_section.get(checkbox.section)].append(checkbox)
    nodes = []
    for phase, sections in sections_by_phase.items():
        node = build_section_node(plan, phase, sections, criteria_by_phase[phase], lambda checkbox: True)
        # Verify does not show that a person has checked these, so a tick would be false.
        manual_lines = {checkbox.line for checkbox in node.checkboxes if is_under_manual_heading(checkbox)}
        plan.ignore_reasons_by_line |= dict.fromkeys(manual_lines, _REASON_MANUAL_CRITERION)
        node.checkboxes = [checkbox for checkbox in node.checkboxes if checkbox.line not in manual_lines]
        nodes.append(node)
    if nodes:
        plan.inferences.append("a phase that lists only criteria is one task")
    return nodes
