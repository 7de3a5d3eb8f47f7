"""Recognizes the checks that a plan reserves for a person."""

from collections.abc import Iterable

from loomwork.orchestrator.goals.dialects.vocabulary import is_manual_check_title
from loomwork.orchestrator.goals.parser.plan import Checkbox, TaskNode


def is_under_manual_heading(item: Checkbox | TaskNode) -> bool:
    return is_manual_check_title(item.caption) or any(
        is_manual_check_title(section.title) for section in item.section.path
    )


def mark_manual_checks(nodes: Iterable[TaskNode]) -> None:
    """Set `is_manual_check` on `nodes`, except where a setting says who or what checks the task."""
    for node in nodes:
        lineage = list(node.iterate_lineage())
        if not node.is_merge_target and not any(
            ancestor.settings.agent or ancestor.settings.verify for ancestor in lineage
        ):
            node.is_manual_check |= any(
                is_manual_check_title(ancestor.title) or is_under_manual_heading(ancestor)
                for ancestor in lineage
            )
