"""Adds a planner's steps as tasks, for a prose goal or for a task that keeps failing."""

from collections.abc import Sequence
from dataclasses import replace

from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState


def add_plan_steps(run_state: RunState, goal_task: Task, steps: Sequence[Task]) -> None:
    """Add `steps` as tasks, or `goal_task` itself if `steps` is empty."""
    for step in steps:
        run_state.add_task(TaskState(step, TaskOrigin.PLANNED))
    if not steps:
        run_state.add_notice("The planner returned no usable plan, so the goal is one task.")
        run_state.add_task(TaskState(goal_task, TaskOrigin.WHOLE_GOAL))


def find_splittable_tasks(run_state: RunState, config: RunConfig) -> list[TaskState]:
    """Return the failed tasks that the planner may split for the next cycle, sorted by id."""
    if not config.planner or not config.max_cycles or run_state.cycle >= config.max_cycles:
        return []
    splittable_tasks = (
        task_state
        for task_state in run_state.list_tasks(TaskStatus.FAILED)
        if task_state.can_split and task_state.last_rejection
    )
    return sorted(splittable_tasks, key=lambda task_state: task_state.task.id)


def apply_task_split(run_state: RunState, task_state: TaskState, steps: Sequence[Task]) -> None:
    """Split the task into `steps`. The planner is asked once per task, even if `steps` is empty."""
    run_state.disable_splitting(task_state)
    if steps:
        run_state.add_notice(
            f"Split a repeatedly failing task into {len(steps)} steps: {task_state.task.title}"
        )
        subtasks, final_step = expand_task_steps(task_state.task, steps)
        run_state.split_task(task_state, subtasks, final_step)


def expand_task_steps(task: Task, steps: Sequence[Task]) -> tuple[list[TaskState], Task]:
    """Return a subtask for each of `steps` except the last, and `task` rewritten as the last step.

    The last step keeps the id and verify command of `task`, so the same check still ticks its box.
    """
    *earlier_steps, last_step = steps
    subtasks = [
        TaskState(
            replace(
                step, after=task.after + step.after, allow=task.allow, agent=task.agent, context=(task.title,)
            ),
            TaskOrigin.PLANNED,
            can_split=False,
        )
        for step in earlier_steps
    ]
    step_list = "".join(f"\n- {step.title}" for step in earlier_steps)
    details = (
        f"{task.details}\n\nThese steps have landed:{step_list}\n\n"
        f"What is left: {last_step.title}\n{last_step.details}"
    )
    prerequisite_ids = (*task.after, *(step.id for step in earlier_steps))
    return subtasks, replace(task, details=details.strip(), after=prerequisite_ids)
