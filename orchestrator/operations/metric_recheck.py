"""Measures a result's metric again, with the same steps as a run."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from loomwork.graders.checks import Check, CheckResult
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.metric_events import MetricChanged
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.run.metric_restoration import create_search_tasks, restore_metric_progress
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.final_measurement import (
    advance_final_measurement,
    describe_metric_shortfall,
    needs_final_measurement,
)
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.metric_baseline import MetricCalibrator
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision


async def recheck_metric(
    config: RunConfig,
    history: GoalHistory,
    base: Revision,
    tip: Revision,
    run_check: Callable[[Check], Awaitable[CheckResult]],
) -> tuple[MetricChanged | None, str | None]:
    """Return the metric's state, or None without a value, and the reason why the goal is unmet, or None."""
    if not (progress := restore_metric_progress(config, history)):
        return None, None
    if (previous := progress.previous_event) and previous.is_noisy:
        # A run reuses a noisy value of the same tree.
        progress.previous_event = replace(previous, base_tree="", tree="")
    run_state, job_results = RunState(base, tip, config.max_attempts, metric=progress), JobResults()
    for task_state in create_search_tasks(config.goal, history, ()):
        if task_state.task.id in history.landed_task_ids:
            run_state.add_task(replace(task_state, status=TaskStatus.DONE))
    try:
        await MetricCalibrator(run_state, progress, job_results, run_check).measure_start()
        while needs_final_measurement(run_state):
            for check in advance_final_measurement(run_state, job_results):
                job_results.check_results[check] = await run_check(check)
    except InvalidRequestError as error:
        return None, error.problem.removesuffix(".")
    return progress.create_event(), describe_metric_shortfall(run_state, config)
