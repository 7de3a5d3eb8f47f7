"""Describes in one line how a goal file was read, so that a wrong guess is seen before any agent starts."""

from collections.abc import Sequence

from loomwork.orchestrator.goals.models import Goal
from loomwork.workers.base.text import format_list


def describe_interpretation(goal: Goal, inferences: Sequence[str]) -> str:
    open_tasks = [task for task in goal.tasks if not task.is_ticked]
    open_ids = {task.id for task in open_tasks}
    # Parallel tasks share their dependency tuple, so each tuple is checked once.
    dependencies_by_identity = {id(task.after): task.after for task in open_tasks}
    ready_identities = {key for key, after in dependencies_by_identity.items() if open_ids.isdisjoint(after)}
    ready_count = sum(id(task.after) in ready_identities for task in open_tasks)
    manual_count = sum(task.is_manual for task in open_tasks)
    parts = [
        f"{len(open_tasks)} of {len(goal.tasks)} tasks open, {ready_count} ready to start"
        if goal.tasks
        else "a goal in prose",
        manual_count and f"{manual_count} manual, for your inbox",
        *inferences,
        goal.rubric and f"{len(goal.rubric)} in the rubric",
        goal.ignored_items and f"{len(goal.ignored_items)} not counted as tasks",
        goal.ignored_keys and f"front matter keys ignored: {len(goal.ignored_keys)}",
        goal.ignored_keys and goal.settings and f"settings from the file: {format_list(goal.settings)}",
    ]
    return f"Read as {goal.dialect}: {'; '.join(str(part) for part in parts if part)}"
