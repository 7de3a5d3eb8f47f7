"""Finds the task that a check grades, and whether the check runs on a tree for comparison."""

from dataclasses import dataclass

from loomwork.graders.checks import Check
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.state import RunState


@dataclass(frozen=True)
class CheckAttribution:
    task_id: str | None = None
    is_control: bool = False  # the tree lacks part of the change, so a failure may be the expected result


def attribute_check(
    check: Check, run_state: RunState, config: RunConfig, job_results: JobResults
) -> CheckAttribution:
    """A tree can be one task's candidate and the next task's parent, so the command decides between them."""
    task_ids_by_snapshot = {item.snapshot: item.task_id for item in reversed(run_state.queue_items)}
    is_goal_command = check.command in (config.verify, *config.rubric_commands)
    attribution = CheckAttribution()
    for spec, candidate in job_results.candidates.items():
        # A candidate with no task is an entire batch, or the entire result.
        task_id = task_ids_by_snapshot.get(spec.snapshot)
        is_task_command = task_id is not None and check.command == run_state.tasks[task_id].task.verify
        if check.revision == candidate.revision:
            if task_id and (is_goal_command or is_task_command):
                return CheckAttribution(task_id)
            if not attribution.task_id:
                attribution = CheckAttribution(task_id)
        elif check.revision == candidate.parent:
            if is_task_command and not is_goal_command:
                attribution = CheckAttribution(task_id, is_control=True)
        elif check.revision in candidate.graded_revisions and not attribution.task_id:
            attribution = CheckAttribution(task_id, is_control=True)
    return attribution
