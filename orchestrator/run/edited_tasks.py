"""Reopens the tasks that the user edited while a run was in progress."""

from pathlib import Path

from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.landing.commits import (
    Landing,
    hash_verify_command,
)
from loomwork.orchestrator.run.tick_audit import CHANGED_REASON, find_changed_tasks, read_current_tasks
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin


def reopen_changed_tasks(run_state: RunState, goal_path: Path) -> dict[str, str]:
    """Reopen the landed tasks that were edited during the run, and return the reason by task id.

    The next run redoes them. This run must not adopt the edit, since an agent may have made it.
    """
    titles_by_task = {task_id: task_state.task.title for task_id, task_state in run_state.tasks.items()}
    landings = {
        task_id: Landing(
            task_id, 0, (), text_hash=task_state.text_hash, verify_hash=hash_verify_command(task_state.task)
        )
        for task_id, task_state in run_state.tasks.items()
        if task_state.origin is TaskOrigin.CHECKLIST and task_state.status.has_landed
    }
    tasks = read_current_tasks(goal_path)
    changes = find_changed_tasks(titles_by_task, landings, tasks)
    for old_id, _ in changes:
        run_state.revoke_landing(old_id, CHANGED_REASON)
    # The run cannot match a checkbox that has a new id, so untick it here.
    if stale_task_ids := {task.id for _, task in changes if task.is_ticked}:
        GoalFile(goal_path).sync_checkboxes({task.id for task in tasks if task.is_ticked} - stale_task_ids)
    return {old_id: CHANGED_REASON for old_id, _ in changes}
