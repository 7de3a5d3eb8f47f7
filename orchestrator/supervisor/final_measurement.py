"""Measures the tip against the base once no task is in flight, and decides whether the metric is met."""

from dataclasses import replace

from loomwork.graders.checks import Check, Measurement
from loomwork.graders.gate.metric_evaluation import create_metric_check
from loomwork.graders.metrics.comparison import round_estimate
from loomwork.graders.metrics.estimates import estimate_change
from loomwork.graders.metrics.sequential import MAX_PAIR_COUNT
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.metric_state import MetricProgress
from loomwork.orchestrator.supervisor.metric_transitions import require_value
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin

FINAL_PAIR_COUNT = 20


def needs_final_measurement(run_state: RunState) -> bool:
    """The landed gains were selected for looking good, so their sum overstates a noisy metric's gain."""
    progress = run_state.metric
    return bool(
        progress and progress.profile.is_noisy and not progress.interval and run_state.tip != run_state.base
    )


def advance_final_measurement(run_state: RunState, job_results: JobResults) -> list[Check]:
    """Return the next pair to measure, or else record the result and return an empty list."""
    progress, pairs = run_state.metric, []
    assert progress
    # These indexes follow the gate's, so that no pair that selected a candidate is used again.
    for index in range(MAX_PAIR_COUNT, MAX_PAIR_COUNT + FINAL_PAIR_COUNT):
        check = create_metric_check(
            progress.definition.command, run_state.tip, index, Measurement(run_state.base)
        )
        if not (result := job_results.check_results.get(check)):
            return [check]
        assert result.reading and result.reference_reading
        before = require_value(progress, result.reference_reading, run_state.base)
        pairs.append((before, require_value(progress, result.reading, run_state.tip)))
    estimate = estimate_change(pairs)
    progress.base = replace(progress.base, value=round_estimate(estimate.before))
    progress.tip = replace(progress.tip, value=round_estimate(estimate.after))
    progress.interval = round_estimate(estimate.interval[0]), round_estimate(estimate.interval[1])
    run_state.add_events(progress.create_event())
    return []


def describe_metric_shortfall(run_state: RunState, config: RunConfig) -> str | None:
    """Return why the metric keeps the goal from being met, or None."""
    if not (progress := run_state.metric) or not (problem := _find_problem(run_state, config, progress)):
        return None
    return f"{problem}; {progress.end_reason}" if progress.end_reason else problem


def _find_problem(run_state: RunState, config: RunConfig, progress: MetricProgress) -> str | None:
    base, value = progress.base.value, progress.format_value(progress.tip.value)
    if progress.target is not None:
        return (
            None
            if progress.is_at_target
            else f"the metric is {value}, and its target is {progress.format_value(progress.target)}"
        )
    gains = [
        progress.definition.direction.compute_gain(base, bound)
        for bound in progress.interval or [progress.tip.value]
    ]
    if config.goal.tasks:
        # Losses that are each within the noise can add up.
        is_worse = progress.interval and max(gains) < 0
        return (
            f"the metric is {value}, which is worse than the base's {progress.format_value(base)}"
            if is_worse
            else None
        )
    if run_state.tip == run_state.base:  # the user may have merged the gains
        task_states = run_state.list_tasks(TaskStatus.DONE, TaskStatus.LANDED)
        has_gain = progress.has_gain and any(
            task_state.origin is TaskOrigin.SEARCH for task_state in task_states
        )
        return None if has_gain else f"the metric has not improved from {value}"
    return (
        None
        if min(gains) > 0
        else f"the metric is {value}, which is no measurable gain over {progress.format_value(base)}"
    )
