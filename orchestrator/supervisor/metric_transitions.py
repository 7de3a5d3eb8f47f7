"""The transitions of `RunState` that follow a measurement of the goal's metric."""

from dataclasses import replace

from loomwork.graders.checks import Check
from loomwork.graders.gate.metric_evaluation import create_metric_check
from loomwork.graders.gate.verdicts import RejectedVerdict
from loomwork.graders.metrics.comparison import MetricComparison, MetricOutcome
from loomwork.graders.metrics.readings import MetricReading, UnreadableValueError, find_value, read_value
from loomwork.orchestrator.journal.metric_events import MetricMeasured
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.jobs import JobResults, SupervisorJob
from loomwork.orchestrator.supervisor.metric_state import MetricPoint, MetricProgress
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.orchestrator.supervisor.train_actions import AcceptedItem
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision


def require_value(progress: MetricProgress, reading: MetricReading, revision: Revision) -> float:
    """Return the value of `revision`, which is the base or the tip. No candidate can be graded without it."""
    try:
        return read_value(reading, progress.profile)
    except UnreadableValueError as error:
        raise InvalidRequestError(
            f"The metric has no value on {revision.commit[:7]}: `{progress.definition.command}` {error}.",
            evidence=reading.output,
            next_step=f"Change {progress.definition.direction.upper()} to a command that prints the "
            "value as the last number on stdout. It runs at the root of a fresh worktree, so commit the "
            "files that it needs.",
        ) from None


def refresh_metric_points(run_state: RunState, job_results: JobResults) -> list[SupervisorJob]:
    """Update the values after a rebuild has moved the base or the tip. Return the checks that this needs."""
    progress = run_state.metric
    if not progress or (progress.base.tree, progress.tip.tree) == (run_state.base.tree, run_state.tip.tree):
        return []
    points_by_tree = {point.tree: point for point in (progress.tip, progress.base)}
    for revision in (run_state.base, run_state.tip):
        if revision.tree not in points_by_tree:
            check = create_metric_check(progress.definition.command, revision)
            if not ((result := job_results.check_results.get(check)) and result.reading):
                return [check]
            value = require_value(progress, result.reading, revision)
            points_by_tree[revision.tree] = MetricPoint(revision.tree, value, result.reading)
    progress.base, progress.tip = points_by_tree[run_state.base.tree], points_by_tree[run_state.tip.tree]
    progress.interval, progress.attempts_without_gain = None, 0
    run_state.add_events(progress.create_event())
    return []


def detect_noise(run_state: RunState, check: Check, job_results: JobResults) -> None:
    """Treat the metric as noisy from now on if `check`, which has just ended, contradicts its first run."""
    progress = run_state.metric
    if (
        not (progress and check.measurement and check.repetition)
        or progress.profile.is_noisy
        or check.measurement.reference
    ):
        return
    results = map(job_results.check_results.get, (replace(check, repetition=0), check))
    values = {find_value(result.reading, progress.profile) for result in results if result and result.reading}
    if len(values - {None}) > 1:
        progress.profile = replace(progress.profile, is_noisy=True)
        run_state.add_events(progress.create_event())
        run_state.add_notice(
            "Two runs of the metric on one tree differ, so changes are now compared in pairs of runs."
        )


def record_metric_landing(run_state: RunState, accepted: AcceptedItem) -> None:
    progress, comparison = run_state.metric, accepted.verdict.metric_comparison
    if not (progress and comparison):
        return
    candidate, item = accepted.candidate, accepted.queue_item
    before = progress.tip.value if progress.tip.tree == candidate.parent.tree else comparison.before
    value = before if comparison.outcome is MetricOutcome.NO_CHANGE else comparison.project_value(before)
    progress.tip, progress.interval = MetricPoint(candidate.revision.tree, value, comparison.reading), None
    if comparison.outcome is MetricOutcome.GAIN:
        progress.attempts_without_gain, progress.has_gain = 0, True
    run_state.add_events(
        _create_measurement_event(item, comparison, before, value, is_kept=True), progress.create_event()
    )


def record_metric_rejection(run_state: RunState, item: QueueItem, rejection: RejectedVerdict) -> None:
    if (progress := run_state.metric) and (comparison := rejection.metric_comparison):
        before = progress.tip.value if comparison.pair_count else comparison.before
        value = comparison.project_value(before)
        run_state.add_events(_create_measurement_event(item, comparison, before, value, is_kept=False))


def _create_measurement_event(
    item: QueueItem, comparison: MetricComparison, before: float, value: float, *, is_kept: bool
) -> MetricMeasured:
    return MetricMeasured(
        item.task_id,
        item.attempt,
        before,
        value,
        comparison.unit,
        is_kept=is_kept,
        pair_count=comparison.pair_count,
    )
