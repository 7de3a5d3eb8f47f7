"""Reports the status of goals and of the project, from the journal reconciled with git.

`status`, `show`, `diff` and the dashboard all get their state from `load_goal_status`.
"""

import hashlib
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync

from loomwork.memory.briefing_log import BriefingLog
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.files.stat_signatures import format_stat_signature
from loomwork.orchestrator.goals.naming import list_input_paths
from loomwork.orchestrator.goals.task_lookup import format_task_handles
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord, TaskRecord, read_last_event_id
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.operations.goal_registry import (
    GoalRegistry,
    NoRunsError,
    find_project,
    list_goal_refs,
    open_read_only_registry,
)
from loomwork.orchestrator.run.goal_report import GoalReport, ResultState, build_goal_report
from loomwork.orchestrator.run.inbox_items import is_goal_settled
from loomwork.orchestrator.run.metric_audit import describe_metric_edit
from loomwork.orchestrator.run.start_point import LostWorkError, RunStartPoint, locate_work
from loomwork.orchestrator.run.tick_audit import (
    audit_ticks,
    describe_reopened,
    read_current_goal,
    read_current_tasks,
)
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.git.caching import CachingRepository

if TYPE_CHECKING:
    from loomwork.orchestrator.workflow.overview import ProjectOverview

_DROPPED_REASON = "you dropped the task's commit by a rebase"


@dataclass(frozen=True)
class GoalStatus:
    version: str  # changes with every input of the status
    run: RunRecord  # the goal's last run
    branch: ResultBranch  # read-only, as of `version`
    history: GoalHistory  # as journaled; `report` has each task's current state
    report: GoalReport
    queued_commands: list[TaskCommand]  # sent by the user, and not yet applied by a run
    start_point: RunStartPoint | None = None  # None if the goal is running, or has no work to resume from

    def get_task(self, task_id: str) -> TaskRecord | None:
        return next((task for task in self.report.tasks if task.id == task_id), None)


async def get_goal_reports(directory: Path, goal: str | None) -> list[GoalReport]:
    """Return the report of `goal` or, if `goal` is None, of all goals, most recently run first."""
    try:
        async with open_read_only_registry(directory) as registry:
            return [
                await get_goal_report(registry, run)
                for run in ([registry.find_last_run(goal)] if goal else registry.last_runs_by_goal.values())
            ]
    except NoRunsError:
        if goal:
            raise
        return []


async def get_goal_report(registry: GoalRegistry, run: RunRecord) -> GoalReport:
    report = (await load_goal_status(registry, run)).report
    task_ids = [task.id for task in report.tasks]
    return replace(
        report, briefed_items=await run_sync(BriefingLog(registry.store).list_items, run.goal, task_ids)
    )


async def load_goal_status(
    registry: GoalRegistry, run: RunRecord, repository: CachingRepository | None = None
) -> GoalStatus:
    """Return the status of the goal whose last run is `run`. It is cached until one of its inputs changes."""
    repository = repository or registry.create_caching_repository()
    is_running = not run.end_time and registry.project.is_running(run.goal)
    commands = registry.get_command_inbox(run).list_commands()
    # The inputs are read first, so a status is never older than its version.
    inputs = (
        run,
        is_running,
        commands,
        await registry.store.run_query(partial(read_last_event_id, run_id=run.id)),
        await run_sync(_read_checkout_state, repository, run),
    )
    version = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    status: GoalStatus | None = registry.status_cache.get(run.goal)
    if not status or status.version != version:
        history = await registry.load_history(run)
        report = build_goal_report(
            history, registry.get_goal_path(run), is_running=is_running, queued_commands=commands
        )
        status = GoalStatus(
            version, run, registry.read_result_branch(run, repository), history, report, commands
        )
        status = await run_sync(_reconcile_with_git, status)
        status = registry.status_cache[run.goal] = await run_sync(_reconcile_with_metric, status)
    return status


def _read_checkout_state(repository: CachingRepository, run: RunRecord) -> list[object]:
    """Return the goal's refs, the current branch, and the signatures of the goal's files."""
    state: list[object] = [repository.resolve_revisions(list_goal_refs(run)), repository.get_head_ref()]
    for path in list_input_paths(repository.root / run.path):
        with suppress(OSError):
            state.append(format_stat_signature(path.stat()))
    return state


def _reconcile_with_metric(status: GoalStatus) -> GoalStatus:
    report = status.report
    if report.is_met and report.metric_details:
        current_goal = read_current_goal(status.branch.repository.root / status.run.path)
        if reason := describe_metric_edit(report.metric_details, current_goal):
            report = replace(report, is_met=False, reason=reason, next_command=status.run.command)
    return replace(status, report=report)


def _reconcile_with_git(status: GoalStatus) -> GoalStatus:
    run, history, branch, repository = status.run, status.history, status.branch, status.branch.repository
    if not any(task.commit for task in status.report.tasks):
        return replace(status, report=replace(status.report, result_state=ResultState.EMPTY))
    report, head = replace(status.report, result_state=ResultState.UNMERGED), repository.resolve_head()
    if report.is_running:  # the run reconciled its state when it started
        is_merged = bool(branch.tip and branch.base and branch.tip.commit == branch.base.commit)
        return replace(
            status, report=replace(report, result_state=ResultState.MERGED) if is_merged else report
        )
    try:
        start_point = locate_work(branch, head, history, history.landed_task_ids)
    except LostWorkError as error:
        report = replace(
            report,
            is_met=False,
            result_state=ResultState.LOST,
            reason=error.reason,
            next_command=f"{run.command} --restore",
        )
        return replace(status, report=report)
    audit = audit_ticks(branch, head, start_point, history, read_current_tasks(repository.root / run.path))
    if start_point.is_merged:
        report = replace(report, result_state=ResultState.MERGED)
    if rejected_task_ids := {landing.task for landing in start_point.rejected_landings}:
        tasks = [
            replace(_reopen_task(task, _DROPPED_REASON), state=TaskStatus.REJECTED, commit=None)
            if task.id in rejected_task_ids
            else task
            for task in report.tasks
        ]
        reason = f"you dropped the commit of {format_task_handles(rejected_task_ids)} by a rebase"
        report = replace(report, is_met=False, tasks=tasks, reason=reason)
    if reasons_by_task := {
        task: reason for task, reason in audit.reasons_by_task.items() if task in history.landed_task_ids
    }:
        tasks = [
            _reopen_task(task, reasons_by_task[task.id]) if task.id in reasons_by_task else task
            for task in report.tasks
        ]
        report = replace(
            report,
            is_met=False,
            tasks=tasks,
            reason=describe_reopened(reasons_by_task),
            next_command=run.command,
        )
    elif start_point.is_merged:
        clean_command = "loomwork clean" if branch.tip else None
        report = replace(
            report,
            notes=["The goal's work is in HEAD."],
            next_command=clean_command
            if is_goal_settled(history, status.queued_commands)
            else report.next_command,
        )
    return replace(status, report=report, start_point=start_point)


def _reopen_task(task: TaskRecord, reason: str) -> TaskRecord:
    return replace(task, state=TaskStatus.OPEN, reason=reason, proofs=(), proof_level=None, proof_tests=())


def get_project_overview(directory: Path) -> ProjectOverview | None:
    from loomwork.orchestrator.workflow.overview import build_overview

    if not (project := find_project(directory)) or not project.database_path.exists():
        return None
    with closing(SqliteStore(project.database_path)) as store:
        return build_overview(project, store)
