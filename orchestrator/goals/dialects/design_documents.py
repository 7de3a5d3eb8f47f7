"""Recognizes a design document: a plan that describes its work in prose, unlike a plain checklist."""

from loomwork.orchestrator.goals.dialects.manual_checks import is_under_manual_heading
from loomwork.orchestrator.goals.dialects.vocabulary import (
    is_check_heading,
    is_evaluation_heading,
    is_work_heading,
)
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument

_MIN_PROSE_SECTION_COUNT = 3


def is_design_document(plan: PlanDocument) -> bool:
    """Return whether several sections of `plan` have prose and no checkbox, even in a subsection."""
    sections_with_checkboxes = {
        ancestor for section in plan.sections if section.checkboxes for ancestor in section.path
    }
    prose_section_count = sum(
        bool(section.heading and section.prose) and section not in sections_with_checkboxes
        for section in plan.sections
    )
    return prose_section_count >= _MIN_PROSE_SECTION_COUNT


def mark_design_criteria(plan: PlanDocument) -> None:
    """Set `is_design_criterion` on every checkbox, if all are manual checks or a design document's checks.

    If they were tasks, the goal could be met while the work in the prose was assigned to no agent.
    """
    if any(checkbox.settings.is_structured or checkbox.settings.agent for checkbox in plan.checkboxes):
        return
    if all(map(_is_check if is_design_document(plan) else is_under_manual_heading, plan.checkboxes)):
        for checkbox in plan.checkboxes:
            checkbox.is_design_criterion = True


def _is_check(checkbox: Checkbox) -> bool:
    if (
        checkbox.parent
        or is_under_manual_heading(checkbox)
        or any(map(is_evaluation_heading, checkbox.headings))
    ):
        return True
    return any(map(is_check_heading, checkbox.headings)) and not any(map(is_work_heading, checkbox.headings))
