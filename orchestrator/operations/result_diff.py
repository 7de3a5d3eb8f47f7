"""The diff of a goal's whole result, or of one task."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.operations.diff_ranges import (
    DiffRange,
    DiffRangeFinder,
    DiffSource,
    find_result_range,
)
from loomwork.orchestrator.operations.goal_registry import ProjectSource, open_read_only_registry
from loomwork.orchestrator.operations.status import GoalStatus, load_goal_status
from loomwork.orchestrator.run.goal_report import ResultState
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.diffs import ChangedFile, format_patch, list_changed_files
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class ResultDiff:
    goal: str
    branch: str
    task: str | None  # None for the whole result
    result_state: ResultState | None = field(metadata=alias("result"))
    source: DiffSource
    base: str
    commit: str | None  # None for a running attempt
    files: list[ChangedFile]
    patch: str = field(metadata=alias("diff"))
    note: str | None  # set if `apply` would not merge this diff


async def get_result_diff(
    source: ProjectSource, task: str | None, goal: str | None, paths: Sequence[str] = ()
) -> ResultDiff:
    """Return the diff of `task` or, if it is None, of the whole result. `paths` are relative to the root."""
    async with open_read_only_registry(source) as registry:
        if task is None:
            run, task_id = registry.find_last_run(goal), None
        else:
            run, _, record = await registry.find_task(task, goal)
            task_id = record.id
        status = await load_goal_status(registry, run)

    def build_diff() -> ResultDiff:
        with closing(DiffRangeFinder(registry.project)) as finder:
            task_record = status.get_task(task_id or "")
            diff_range = (
                finder.find_task_range(status, task_record) if task_record else find_result_range(status)
            )
            if not diff_range:
                raise _build_missing_diff_error(status, task_id)
            return ResultDiff(
                goal=status.report.goal,
                branch=run.branch,
                task=task_id,
                result_state=status.report.result_state,
                source=diff_range.source,
                base=diff_range.base,
                commit=None if diff_range.source is DiffSource.WORKTREE else diff_range.target,
                files=list_changed_files(finder.repository, diff_range.base, diff_range.target, *paths),
                patch=format_redacted_patch(finder.repository, diff_range, *paths),
                note=describe_diff(status, task_id, diff_range.source),
            )

    return await run_sync(build_diff)


def format_redacted_patch(
    repository: Repository, diff_range: DiffRange, *paths: str, context_line_count: int = 3
) -> str:
    patch = format_patch(
        repository, diff_range.base, diff_range.target, *paths, context_line_count=context_line_count
    )
    return SecretRedactor(os.environ).redact_text(patch)


def describe_diff(status: GoalStatus, task_id: str | None, source: DiffSource) -> str | None:
    """Return why `apply` would not merge the diff, or None if it would."""
    if source is DiffSource.WORKTREE:
        return "These are the current files of a running attempt. They have not landed."
    if source is DiffSource.SNAPSHOT:
        return "This is an attempt's saved work, not a commit on the result branch."
    if (task := status.get_task(task_id or "")) and not task.state.has_landed:
        return f"This commit landed, but the task is now {task.state}: {task.reason}."
    if status.report.result_state is ResultState.LOST:
        return f"This work cannot be merged until it is restored: {status.report.reason}."
    return "This work is in HEAD already." if status.report.result_state is ResultState.MERGED else None


def _build_missing_diff_error(status: GoalStatus, task_id: str | None) -> InvalidRequestError:
    report = status.report
    if any(task.commit for task in report.tasks if task_id in (None, task.id)):
        return InvalidRequestError(
            f"The commits of {get_task_handle(task_id) if task_id else report.goal} no longer exist.",
            next_step="Git prunes them after a squash merge and `loomwork clean`. See `git log -p`.",
        )
    return InvalidRequestError(
        f"The task {get_task_handle(task_id)} has no saved work."
        if task_id
        else f"Nothing has landed on {report.branch}.",
        next_step="Wait for an agent's work." if report.is_running else f"Run the goal: {status.run.command}",
    )
