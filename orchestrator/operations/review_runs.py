"""Grades a goal that is not running, in a run without agents: for `approve`, `reject` and `apply`."""

from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from loomwork.orchestrator.journal.queries import RunRecord
from loomwork.orchestrator.operations.goal_registry import GoalRegistry
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.inbox_items import has_unfinished_review
from loomwork.orchestrator.run.preparation import RunRequest, prepare_run
from loomwork.orchestrator.run.start_point import locate_work
from loomwork.orchestrator.settings import deserialize_grading_settings
from loomwork.workers.base.errors import LoomworkError

if TYPE_CHECKING:
    from loomwork.orchestrator.run.lifecycle import GoalRunResult, JournalEntryCallback


class GradingInterruptedError(LoomworkError):
    exit_code = 130


async def execute_grading_run(
    registry: GoalRegistry,
    run: RunRecord,
    mode: RunMode,
    on_entry: JournalEntryCallback,
    stop_event: anyio.Event,
) -> GoalRunResult:
    """Run the goal with the grading settings of `run`. Raise unless that ends with a final evaluation."""
    from loomwork.orchestrator.run.lifecycle import run_goal

    flags = {**deserialize_grading_settings(run.settings), "branch": run.branch, "dirty": "ignore"}
    request = RunRequest(Path(registry.get_goal_path(run)), mode, flags, registry.project.repository.root)
    result = await run_goal(await run_sync(prepare_run, request), on_entry, stop_event)
    if result.error:
        raise result.error
    if not result.outcome.final_evaluation:
        error_type = GradingInterruptedError if stop_event.is_set() else LoomworkError
        problem = "Nothing was merged" if mode is RunMode.APPLY else "The result branch is not yet complete"
        raise error_type(
            f"{problem}: {result.outcome.reason}.", next_step="No work is lost. Run the same command again."
        )
    return result


async def finish_review(
    registry: GoalRegistry, run: RunRecord, on_entry: JournalEntryCallback, stop_event: anyio.Event
) -> RunRecord:
    """Complete an interrupted `approve` or `reject`, or one that the user made by a rebase.

    Return the goal's last run.
    """
    history = await registry.load_history(run)
    with registry.project.lock_goal(run.goal):
        branch = registry.read_result_branch(run)
        start_point = locate_work(branch, branch.repository.resolve_head(), history, history.landed_task_ids)
    if not (
        start_point.rejected_landings
        or has_unfinished_review(history, registry.get_command_inbox(run).list_commands())
    ):
        return run
    await execute_grading_run(registry, run, RunMode.REVIEW, on_entry, stop_event)
    return (await registry.load_history(run)).last_run or run
