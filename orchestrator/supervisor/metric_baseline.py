"""Measures the metric before any agent is called, and learns whether it is deterministic."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from statistics import median

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.metric_evaluation import create_metric_check
from loomwork.graders.metrics.readings import MetricReading, create_profile
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.metric_state import MetricPoint, MetricProgress
from loomwork.orchestrator.supervisor.metric_transitions import require_value
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision

BASE_RUN_COUNT = 5


@dataclass(frozen=True)
class MetricCalibrator:
    run_state: RunState
    progress: MetricProgress
    job_results: JobResults
    run_check: Callable[[Check], Awaitable[CheckResult]]  # also journals the check

    async def measure_start(self) -> None:
        """Measure the base and the tip. Raise `InvalidRequestError` if either has no usable value."""
        run_state, progress, previous = self.run_state, self.progress, self.progress.previous_event
        reading = await self._get_reading(run_state.base, 0)
        progress.profile = create_profile(progress.definition.command, reading)
        if previous:
            # A program may choose another unit for another value, but a target without a unit must not move.
            has_same_dimension = reading.quantity and reading.quantity.convert_to(previous.unit) is not None
            unit = (
                previous.unit
                if has_same_dimension and previous.unit and progress.profile.unit
                else progress.profile.unit
            )
            progress.profile = replace(progress.profile, unit=unit, is_noisy=previous.is_noisy)
        progress.base = await self._measure_point(run_state.base)
        progress.tip = (
            progress.base if run_state.tip == run_state.base else await self._measure_point(run_state.tip)
        )
        if (target := progress.definition.target) and progress.target is None:
            raise InvalidRequestError(
                f"TARGET is in {target.unit}, but the metric is in {progress.profile.unit}.",
                evidence=reading.line,
                next_step="Write the target in the metric's unit.",
            )
        gain = progress.definition.direction.compute_gain(progress.base.value, progress.tip.value)
        progress.has_gain = gain > 0 or bool(previous and previous.has_gain)
        if previous and previous.tree == run_state.tip.tree:
            progress.attempts_without_gain = previous.attempts_without_gain
            progress.interval = previous.interval if previous.base_tree == run_state.base.tree else None
        self._report_start(reading)

    async def _measure_point(self, revision: Revision) -> MetricPoint:
        progress, previous = self.progress, self.progress.previous_event
        reading = await self._get_reading(revision, 0)
        values = [require_value(progress, reading, revision)]
        known_values = {previous.base_tree: previous.base} if previous else {}
        # A projected value overstates the gains, and no final measurement corrects the base's.
        if previous and not (previous.is_noisy and not previous.interval and revision == self.run_state.base):
            known_values[previous.tree] = previous.best
        known_value = known_values.get(revision.tree)
        if known_value is not None and (progress.profile.is_noisy or known_value == values[0]):
            return MetricPoint(revision.tree, known_value, reading)
        for repetition in range(1, BASE_RUN_COUNT):
            values.append(require_value(progress, await self._get_reading(revision, repetition), revision))
        if len(set(values)) > 1:
            progress.profile = replace(progress.profile, is_noisy=True)
        return MetricPoint(revision.tree, median(values), reading)

    async def _get_reading(self, revision: Revision, repetition: int) -> MetricReading:
        check, results = (
            create_metric_check(self.progress.definition.command, revision, repetition),
            self.job_results.check_results,
        )
        if check not in results:
            results[check] = await self.run_check(check)
        reading = results[check].reading
        assert reading
        return reading

    def _report_start(self, base_reading: MetricReading) -> None:
        run_state, progress = self.run_state, self.progress
        source = f", from the line {base_reading.line!r}" if base_reading.line else ""
        kind = (
            "noisy, so changes are compared in pairs of runs"
            if progress.profile.is_noisy
            else "deterministic"
        )
        run_state.add_events(progress.create_event())
        base_value = progress.format_value(progress.base.value)
        run_state.add_notice(
            f"On {run_state.base.commit[:7]}, the metric is {base_value}{source}. It is {kind}."
        )
        if progress.is_at_target:
            run_state.add_notice(
                f"At {progress.format_value(progress.tip.value)}, the metric is already at its target."
            )
