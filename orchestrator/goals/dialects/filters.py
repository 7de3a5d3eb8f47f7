"""Filters out checkboxes that are not tasks: optional items, placeholders, and criteria of the whole goal."""

import re
from collections.abc import Callable

from loomwork.orchestrator.goals.dialects.vocabulary import (
    is_criteria_heading,
    is_evaluation_heading,
    is_optional_heading,
    is_optional_title,
    is_rubric_equivalent_heading,
    normalize_heading,
)
from loomwork.orchestrator.goals.models import RubricItem
from loomwork.orchestrator.goals.parser.checklist import REASON_IN_RUBRIC
from loomwork.orchestrator.goals.parser.labels import unwrap_code_span
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection

REASON_OPTIONAL = "optional, or struck out"
REASON_PLACEHOLDER = "a placeholder"
_STRIKETHROUGH = re.compile(r"~~(?:(?!~~).)+~~(?: *\([^()]*\))?")
_PUNCTUATION_ONLY = re.compile(r"[ *_.?\u2026\u2013\u2014-]*")
_EMPTY_WORD = re.compile(r"none|nothing|\bn[ /]a\b|tbd", re.IGNORECASE)
_ASIDE = re.compile(r"_[^_]+_|\*[^*]+\*|[*_]*(?:\([^()]+\)|\uff08[^\uff09]+\uff09|\[[^\[\]]+\])[*_]*")


def is_criterion(checkbox: Checkbox) -> bool:
    return is_criteria_heading(checkbox.caption) or (
        not checkbox.parent and is_criteria_heading(checkbox.section.title)
    )


def is_goal_criterion(checkbox: Checkbox) -> bool:
    return not checkbox.parent and (
        checkbox.is_design_criterion or any(map(is_evaluation_heading, checkbox.headings))
    )


def list_dominant_numbers(plan: PlanDocument, number_pattern: re.Pattern[str]) -> list[str]:
    """Return the group `id` of each top-level task's title, or [] if fewer than half of the titles match."""
    matches = [
        number_pattern.match(checkbox.title)
        for checkbox in plan.checkboxes
        if not checkbox.parent and not is_goal_criterion(checkbox)
    ]
    numbers = [match["id"] for match in matches if match]
    return numbers if 2 * len(numbers) >= len(matches) else []


def is_optional_section(section: PlanSection) -> bool:
    return any(is_optional_heading(ancestor.title) for ancestor in section.path)


def _is_placeholder(checkbox: Checkbox) -> bool:
    """Return whether `checkbox` says nothing, or is an aside in italics or brackets that fills a section."""
    if checkbox.details or checkbox.children or checkbox.settings.id or checkbox.settings.verify:
        return False
    is_only_checkbox = checkbox.section.heading and len(checkbox.section.checkboxes) == 1
    return bool(
        _PUNCTUATION_ONLY.fullmatch(checkbox.title)
        or (is_only_checkbox and _ASIDE.fullmatch(checkbox.title))
        or (_EMPTY_WORD.search(checkbox.title) and _EMPTY_WORD.fullmatch(normalize_heading(checkbox.title)))
    )


def _build_rubric_item(checkbox: Checkbox) -> RubricItem:
    """A code span under a heading such as `Final checklist` stays text: it may be `npm publish`."""
    code = unwrap_code_span(checkbox.title) or ""
    is_command = " " in code and any(map(is_rubric_equivalent_heading, checkbox.headings))
    return RubricItem(checkbox.text, code if is_command else None)


def select_task_checkboxes(
    plan: PlanDocument,
    *,
    is_task: Callable[[Checkbox], object] = lambda checkbox: False,
    task_marks: str = " xX",
) -> list[Checkbox]:
    """Return the task checkboxes, and add the others to `plan.ignore_reasons_by_line` and `plan.rubric`.

    A checkbox under an acceptance or validation heading is still a task if `is_task` returns a true value.
    """
    reasons_by_line = plan.ignore_reasons_by_line
    for checkbox in plan.checkboxes:
        parent_reason = reasons_by_line.get(checkbox.parent.line) if checkbox.parent else None
        if (
            parent_reason == REASON_OPTIONAL
            or is_optional_section(checkbox.section)
            or is_optional_title(checkbox.title)
            or _STRIKETHROUGH.fullmatch(checkbox.title)
        ):
            reasons_by_line[checkbox.line] = REASON_OPTIONAL
        elif _is_placeholder(checkbox):
            reasons_by_line[checkbox.line] = REASON_PLACEHOLDER
        elif parent_reason == REASON_IN_RUBRIC or (is_goal_criterion(checkbox) and not is_task(checkbox)):
            reasons_by_line[checkbox.line] = REASON_IN_RUBRIC
            plan.rubric.append(_build_rubric_item(checkbox))
    if REASON_PLACEHOLDER in reasons_by_line.values():
        plan.inferences.append("placeholders are skipped")
    if any(reasons_by_line.get(checkbox.line) == REASON_IN_RUBRIC for checkbox in plan.checkboxes):
        plan.inferences.append("criteria are not tasks")
    return filter_checkboxes_by_mark(plan, task_marks)


def filter_checkboxes_by_mark(plan: PlanDocument, task_marks: str = " xX") -> list[Checkbox]:
    """Ignore starred checkboxes and those whose mark is not in `task_marks`. Return the others."""
    reasons_by_line = plan.ignore_reasons_by_line
    for checkbox in plan.checkboxes:
        if checkbox.is_starred or (
            checkbox.parent and reasons_by_line.get(checkbox.parent.line) == REASON_OPTIONAL
        ):
            reasons_by_line[checkbox.line] = REASON_OPTIONAL
        elif checkbox.mark not in task_marks:
            reasons_by_line.setdefault(
                checkbox.line, f"marked [{checkbox.mark}], which is neither open nor done"
            )
    return [checkbox for checkbox in plan.checkboxes if checkbox.line not in reasons_by_line]
