"""The dashboard's API for goals and their runs."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from anyio.to_thread import run_sync

from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import LANDED_VERDICT, RunRecord, TaskRecord
from loomwork.orchestrator.operations.inbox import list_team_items
from loomwork.orchestrator.reports.formatting import format_startup_phase
from loomwork.orchestrator.reports.run_view import AttemptView, RunView, TaskView
from loomwork.orchestrator.servers.dashboard.goal_cache import CachedGoal, GoalCache, is_run_active
from loomwork.orchestrator.servers.dashboard.metric_chart import build_metric_chart
from loomwork.workers.agents.base import AgentUsage
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import get_field_values

_MAX_LISTED_TEST_COUNT = 20


class DashboardGoalApi:
    def __init__(self, goal_cache: GoalCache) -> None:
        self._goal_cache = goal_cache

    async def list_goals(self) -> dict[str, Any]:
        goals = await self._goal_cache.list_goals()
        resources = self._goal_cache.resources
        return {
            "project": resources.project.repository.root.name,
            "goals": [_summarize_goal(goal) | {"waiting_tasks": _list_waiting_tasks(goal)} for goal in goals],
            "team_requests": await run_sync(list_team_items, resources),
        }

    async def get_goal(self, name: str, client_version: str | None) -> dict[str, Any]:
        """Return the goal's state, or only its timing fields if `client_version` is current."""
        goal = await self._goal_cache.get_goal(name)
        report, run_views = goal.status.report, await self._goal_cache.get_run_views(goal)
        last_view, now = run_views[-1], time.time()
        remaining_seconds = last_view.estimate_remaining_seconds(now) if report.is_running else None
        timing = {"version": goal.status.version, "now": now, "remaining_seconds": remaining_seconds}
        if client_version == goal.status.version:
            return timing
        task_views_by_id, usage_by_role = defaultdict[str, list[TaskView]](list), dict[str, AgentUsage]()
        for run_view in run_views:
            for task_view in run_view.tasks.values():
                task_views_by_id[task_view.id].append(task_view)
            for role, usage in run_view.usage_by_role.items():
                usage_by_role[role] = usage_by_role.get(role, AgentUsage()) + usage
        rejected_attempts = _list_rejected_attempts(goal, run_views)
        return {
            **_summarize_goal(goal),
            **timing,
            "result_version": goal.result_version,
            "review": report.review,
            "metric": build_metric_chart(run_views) if last_view.start_event.has_metric else None,
            "tokens": sum(run_view.total_usage.tokens for run_view in run_views),
            "tasks": [_summarize_task(goal, task, task_views_by_id[task.id], now) for task in report.tasks],
            "runs": [_summarize_run(goal, *pair) for pair in zip(goal.runs, run_views, strict=True)],
            "attempt_count": sum(map(len, goal.status.history.attempts_by_task.values())),
            "rejected_attempt_count": len(rejected_attempts),
            "rejected_usage": sum(
                (AgentUsage(attempt.cost_usd, attempt.token_count) for attempt in rejected_attempts),
                AgentUsage(),
            ),
            "usage_by_role": usage_by_role,
            "startup_phase": format_startup_phase(last_view) if report.is_running else None,
            "running_attempts": list(map(_summarize_attempt, last_view.running_attempts.values())),
            "queued_task_ids": [task_id for task_id, _ in last_view.merge_train],
            "verifying_task_ids": [check.task for check in last_view.running_checks.values()],
            "resume_times_by_agent": last_view.resume_times_by_agent,
        }

    async def get_run(self, name: str, run_id: int) -> dict[str, Any]:
        """Return the attempts, checks and notices of one run, for its timeline."""
        goal = await self._goal_cache.get_goal(name)
        for run, run_view in zip(goal.runs, await self._goal_cache.get_run_views(goal), strict=True):
            if run.id == run_id:
                return _summarize_run(goal, run, run_view) | {
                    "worker_count": run_view.start_event.worker_count,
                    "lane_count": run_view.start_event.lane_count,
                    "attempts": list(map(_summarize_attempt, _list_attempts(run_view))),
                    "checks": [
                        get_field_values(check) | {"number": number}
                        for number, check in run_view.checks.items()
                    ],
                    "notices": run_view.notices,
                }
        raise InvalidRequestError(
            f"The goal {name} has no run {run_id}.", next_step="Select a run in the list."
        )


def _summarize_goal(goal: CachedGoal) -> dict[str, Any]:
    report, last_run = goal.status.report, goal.status.run
    return {
        "name": last_run.goal,
        "title": goal.title or report.goal,
        "path": report.goal,
        "branch": report.branch,
        "status": "running" if report.is_running else "met" if report.is_met else "not met",
        "result": report.result_state,
        "reason": report.reason,
        "notes": report.notes,
        "next_command": report.next_command,
        "run_command": last_run.command,
        "version": goal.status.version,
        "task_count": len(report.tasks),
        "done_count": sum(task.state is TaskStatus.DONE for task in report.tasks),
        "run_count": len(goal.runs),
        "last_run_time": last_run.start_time,
        "cost_usd": sum(run.cost_usd for run in goal.runs),
        "tokens": sum(run.token_count for run in goal.runs),
    }


def get_task_version(goal: CachedGoal, task: TaskRecord) -> str:
    """Return a value that changes when a decision about `task` would apply to other work."""
    item = goal.inbox_items_by_task.get(task.id)
    attempt_count = len(goal.status.history.attempts_by_task.get(task.id, ()))
    return f"{task.state} {task.commit} {attempt_count} {item and (item.wait_kind, item.snapshot)}"


def _list_waiting_tasks(goal: CachedGoal) -> list[dict[str, Any]]:
    tasks = (task for task in goal.status.report.tasks if task.id in goal.inbox_items_by_task)
    return [_summarize_task(goal, task, (), 0) for task in tasks]


def _list_rejected_attempts(goal: CachedGoal, run_views: Sequence[RunView]) -> list[AttemptView]:
    """The verdicts are the journal's, since an attempt may be approved, and land, in a later run."""
    rejected_keys = {
        (attempt.run, attempt.task, attempt.number)
        for attempts in goal.status.history.attempts_by_task.values()
        for attempt in attempts
        if attempt.verdict not in (None, LANDED_VERDICT)
    }
    return [
        attempt
        for run_view in run_views
        for attempt in _list_attempts(run_view)
        if (run_view.run_id, attempt.task, attempt.number) in rejected_keys
    ]


def _list_attempts(run_view: RunView) -> list[AttemptView]:
    return [attempt for task in run_view.tasks.values() for attempt in task.attempts_by_number.values()]


def _summarize_attempt(attempt: AttemptView) -> dict[str, Any]:
    """Serialize `attempt` without the long fields that only a task's page displays."""
    long_fields = ("evidence", "agent", "explanation", "reason")
    return {name: value for name, value in get_field_values(attempt).items() if name not in long_fields}


def _summarize_task(
    goal: CachedGoal, task: TaskRecord, task_views: Sequence[TaskView], now: float
) -> dict[str, Any]:
    return {
        "id": task.id,
        "handle": task.handle,
        "title": task.title,
        "state": task.state,
        "after": task.after,
        "commit": task.commit,
        "reason": task.reason,
        "proofs": task.proofs,
        "proof_level": task.proof_level,
        "proof_tests": task.proof_tests[:_MAX_LISTED_TEST_COUNT],
        "request": goal.inbox_items_by_task.get(task.id),
        "queued_commands": [command for command in goal.status.queued_commands if command.task == task.id],
        "version": get_task_version(goal, task),
        "attempt_count": sum(len(view.attempts_by_number) for view in task_views),
        "seconds": sum(view.get_duration_seconds(now) for view in task_views),
        "cost_usd": sum(view.cost_usd for view in task_views),
        "tokens": sum(view.token_count for view in task_views),
    }


def _summarize_run(goal: CachedGoal, run: RunRecord, run_view: RunView) -> dict[str, Any]:
    is_active = is_run_active(goal, run)
    ended_status = "met" if run.is_met else "not met"
    return {
        "id": run.id,
        "status": ended_status if run.end_time else "running" if is_active else "killed",
        "reason": run.reason,
        "has_workers": run_view.start_event.worker_count > 0,
        "started": run.start_time,
        "ended": None if is_active else run.end_time or run_view.last_event_time,
        "attempt_count": len(_list_attempts(run_view)),
        "cost_usd": run.cost_usd,
        "tokens": run_view.total_usage.tokens,  # includes the running attempts
        "base": run_view.base_event,
        "base_check": run_view.base_check_number,
    }
