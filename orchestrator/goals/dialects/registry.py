"""The supported goal dialects, and dialect detection."""

from collections.abc import Callable
from dataclasses import dataclass

from loomwork.orchestrator.goals.dialects import headings, lists, numbered, spec_kit
from loomwork.orchestrator.goals.parser.checklist import LabelPolicy
from loomwork.orchestrator.goals.parser.plan import PlanDocument, TaskNode


@dataclass(frozen=True)
class GoalDialect:
    name: str
    matches_plan: Callable[[PlanDocument], bool]
    build_nodes: Callable[[PlanDocument], list[TaskNode]]  # parents and tasks, in file order
    label_policy: LabelPolicy = LabelPolicy.EXPLICIT
    # Sets the parent links that indentation does not express.
    nest_checkboxes: Callable[[PlanDocument], None] = lambda plan: None

    @property
    def is_literal(self) -> bool:
        """Whether nothing is inferred from the titles of checkboxes and headings."""
        return self.name == "plain"

    @property
    def is_foreign(self) -> bool:
        """Whether this is another tool's plan format."""
        return self.label_policy is not LabelPolicy.ANY


# `detect_dialect` returns the first match.
GOAL_DIALECTS = {
    dialect.name: dialect
    for dialect in (
        GoalDialect("spec-kit", spec_kit.is_spec_kit_plan, spec_kit.build_spec_kit_nodes),
        GoalDialect(
            "stories",
            headings.is_stories_plan,
            headings.build_heading_nodes,
            LabelPolicy.EXPLICIT_UNDER_HEADINGS,
        ),
        GoalDialect(
            "task-headings",
            headings.is_task_headings_plan,
            headings.build_heading_nodes,
            LabelPolicy.EXPLICIT_UNDER_HEADINGS,
        ),
        GoalDialect("ralph", lists.is_ralph_plan, lists.build_ralph_nodes),
        GoalDialect(
            "kiro", numbered.is_kiro_plan, numbered.build_kiro_nodes, nest_checkboxes=numbered.nest_by_number
        ),
        GoalDialect(
            "openspec",
            numbered.is_openspec_plan,
            numbered.build_openspec_nodes,
            nest_checkboxes=numbered.nest_by_number,
        ),
        GoalDialect("bmad", lists.is_bmad_story, lists.build_bmad_nodes),
        GoalDialect("checklist", lambda plan: True, lists.build_checklist_nodes, LabelPolicy.ANY),
        GoalDialect("plain", lambda plan: False, lists.build_plain_nodes, LabelPolicy.ANY),
    )
}


def detect_dialect(plan: PlanDocument) -> GoalDialect:
    """Return Loomwork's checklist if at least half of the checkboxes set `id:`, or else the first match."""
    if 2 * sum(checkbox.settings.id is not None for checkbox in plan.checkboxes) >= len(plan.checkboxes):
        return GOAL_DIALECTS["checklist"]
    return next(dialect for dialect in GOAL_DIALECTS.values() if dialect.matches_plan(plan))
