"""Runs the user's decisions from the page. Each runs as a job, which outlives its request."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import anyio
from anyio.abc import TaskGroup
from pydantic import BaseModel, ConfigDict

from loomwork.orchestrator.journal.events import JournalEntry
from loomwork.orchestrator.reports.formatting import format_notable_event
from loomwork.orchestrator.servers.dashboard.goal_api import get_task_version
from loomwork.orchestrator.servers.dashboard.goal_cache import CachedGoal, GoalCache
from loomwork.orchestrator.servers.dashboard.task_api import find_task
from loomwork.workers.base.errors import InvalidRequestError, convert_to_user_error
from loomwork.workers.base.secrets import SecretRedactor

_MAX_RETAINED_JOBS = 200


class DashboardAction(StrEnum):
    APPROVE = "approve"
    ANSWER = "answer"
    REJECT = "reject"
    RETRY = "retry"
    CANCEL = "cancel"
    APPLY = "apply"
    STOP = "stop"  # the whole run


class ActionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str  # chosen by the page; a repeated request returns the same job
    action: DashboardAction
    goal: str
    task: str = ""
    text: str = ""  # the note or the answer
    version: str  # of the task, or of the result for `apply`, as the user saw it


class ActionJobState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@dataclass
class ActionJob:
    id: str
    action: DashboardAction
    goal: str
    task: str
    state: ActionJobState = ActionJobState.RUNNING
    message: str = ""  # the latest progress, and then the result or the error


class DashboardActionRunner:
    def __init__(self, goal_cache: GoalCache, task_group: TaskGroup) -> None:
        self._goal_cache = goal_cache
        self._task_group = task_group
        self._jobs_by_id: dict[str, ActionJob] = {}

    def list_jobs(self) -> list[ActionJob]:
        return list(self._jobs_by_id.values())

    async def start_job(self, request: ActionRequest) -> ActionJob:
        goal = await self._goal_cache.get_goal(request.goal)
        # There is no checkpoint from here on, so two concurrent requests cannot both start a job.
        if job := self._jobs_by_id.get(request.id):
            return job
        for job in self._jobs_by_id.values():
            if job.goal == request.goal and job.state is ActionJobState.RUNNING:
                raise InvalidRequestError(
                    f"`{f'{job.action} {job.task}'.strip()}` is still in progress for this goal.",
                    next_step="Wait for its result, then try again.",
                )
        _require_current_version(goal, request)
        job = self._jobs_by_id[request.id] = ActionJob(request.id, request.action, request.goal, request.task)
        if len(self._jobs_by_id) > _MAX_RETAINED_JOBS:
            del self._jobs_by_id[next(iter(self._jobs_by_id))]
        self._task_group.start_soon(self._run_job, job, goal, request)
        return job

    async def _run_job(self, job: ActionJob, goal: CachedGoal, request: ActionRequest) -> None:
        def record_progress(entry: JournalEntry) -> None:
            job.message = format_notable_event(entry.event) or job.message

        try:
            is_successful, job.message = await self._call_operation(goal, request, record_progress)
        except Exception as exception:
            if not (error := convert_to_user_error(exception)):
                logging.getLogger(__name__).exception("The action %s failed", job.action)
            message = str(error) if error else "Internal error. See the server's terminal for the cause."
            is_successful, job.message = False, SecretRedactor(os.environ).redact_text(message)
        job.state = ActionJobState.SUCCEEDED if is_successful else ActionJobState.FAILED

    async def _call_operation(
        self, goal: CachedGoal, request: ActionRequest, on_entry: Callable[[JournalEntry], None]
    ) -> tuple[bool, str]:
        """Return whether the operation had its effect, and its message."""
        from loomwork.orchestrator.operations import apply, background_runs, task_control
        from loomwork.orchestrator.operations.command_sender import ReviewOptions

        resources, run, task = self._goal_cache.resources, goal.status.run, request.task
        options = ReviewOptions(on_entry)
        match request.action:
            case DashboardAction.APPLY:
                return True, str(
                    await apply.apply_result_branch(resources, run.goal, on_entry, anyio.Event())
                )
            case DashboardAction.STOP:
                await background_runs.stop_run(resources.project, run)
                return True, f"The run's work is saved. To resume it: `{run.command}`"
            case DashboardAction.APPROVE:
                item = goal.inbox_items_by_task.get(task)
                snapshot = item.snapshot if item else None
                result = await task_control.approve_task(
                    resources, task, run.goal, snapshot=snapshot, options=options
                )
            case DashboardAction.ANSWER:
                result = await task_control.answer_task(resources, task, run.goal, request.text)
            case DashboardAction.REJECT:
                result = await task_control.reject_task(
                    resources, task, run.goal, request.text, options=options
                )
            case DashboardAction.RETRY:
                result = await task_control.retry_task(resources, task, run.goal, request.text)
            case DashboardAction.CANCEL:
                result = await task_control.cancel_task(resources, task, run.goal)
        return not result.exit_code, str(replace(result, diff=""))  # the dialog has shown the diff


def _require_current_version(goal: CachedGoal, request: ActionRequest) -> None:
    """Refuse a decision about work that the user has not seen. Stopping work is always safe."""
    match request.action:
        case DashboardAction.STOP | DashboardAction.CANCEL:
            return
        case DashboardAction.APPLY:
            subject, current_version = "The result", goal.result_version
        case _:
            subject = f"The task {request.task}"
            current_version = get_task_version(goal, find_task(goal, request.task))
    if request.version != current_version:
        raise InvalidRequestError(
            f"{subject} has changed since the page showed it, so nothing was done.",
            next_step="Review its current state, then try again.",
        )
