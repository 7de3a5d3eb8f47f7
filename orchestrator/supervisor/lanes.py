"""Decides how many checks run at once, and detects when verify is the bottleneck of a run."""

from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import fmean

from loomwork.graders.checks import Check, CheckResult
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.workers.processes.cpu import CpuUsage

_RETAINED_USAGE_COUNT = 5  # for each command
_MIN_MEASURED_SECONDS = 0.5  # a shorter check has too few samples, and is not worth a batch
_MIN_BOTTLENECK_SECONDS = 3
_MIN_BOTTLENECK_FRACTION = 1 / 3
_MIN_SUGGESTED_BATCH_SIZE = 8


def is_exclusive(check: Check) -> bool:
    """Return whether `check` is a pair of noisy measurements, which any other check would disturb."""
    return bool(check.measurement and check.measurement.reference)


def is_waiting_for_agents(required_jobs: Sequence[object]) -> bool:
    """Return whether the most urgent check needs a machine on which no agent runs."""
    check = next((job for job in required_jobs if isinstance(job, Check)), None)
    return bool(check and check.measurement and check.measurement.needs_idle_agents)


class LaneLimiter:
    """Starts checks while their measured CPU demand fits in `RunConfig.core_count`."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._usages_by_command: defaultdict[str, deque[CpuUsage]] = defaultdict(
            lambda: deque(maxlen=_RETAINED_USAGE_COUNT)
        )

    @property
    def verify_seconds(self) -> float:
        """The recent duration of the goal's verify, or 0 if it is too short to measure."""
        return fmean([usage.wall_seconds for usage in self._usages_by_command[self._config.verify]] or [0])

    def record_result(self, check: Check, result: CheckResult) -> None:
        usage = result.exit.cpu_usage
        if usage and usage.wall_seconds >= _MIN_MEASURED_SECONDS and not check.selection:
            self._usages_by_command[check.command].append(usage)

    def can_start_check(self, check: Check, running_checks: Sequence[Check], *, is_most_urgent: bool) -> bool:
        """The most urgent check, which the head of the train waits for, never waits for a core."""
        core_count = self._config.core_count
        if len(running_checks) >= self._config.lane_count:
            return False
        if core_count is None or is_most_urgent or not running_checks:
            return True
        # Half of the demand must fit, which rounds the number of lanes to the nearest integer.
        used_cores = sum(self._estimate_demand(running_check) for running_check in running_checks)
        demand = self._estimate_demand(check)
        return not demand or used_cores + demand / 2 <= core_count

    def _estimate_demand(self, check: Check) -> float:
        return fmean([usage.core_count for usage in self._usages_by_command[check.command]] or [0])


class BottleneckMonitor:
    """Measures for how much of a run more candidates waited for a lane than one batch can take."""

    def __init__(self, config: RunConfig, start_time: float) -> None:
        self._batch_size = config.batch_size
        self._start_time = self._last_time = start_time
        self._is_congested = False
        self._congested_seconds = 0.0

    def record_queue(self, now: float, item_count: int, *, is_waiting_for_lane: bool) -> None:
        self._congested_seconds += self._is_congested * (now - self._last_time)
        self._last_time = now
        self._is_congested = is_waiting_for_lane and item_count > 2 * self._batch_size

    def describe_bottleneck(self, now: float) -> str | None:
        self.record_queue(now, 0, is_waiting_for_lane=False)
        if self._congested_seconds < _MIN_BOTTLENECK_SECONDS:
            return None
        if (fraction := self._congested_seconds / (now - self._start_time)) < _MIN_BOTTLENECK_FRACTION:
            return None
        size = max(_MIN_SUGGESTED_BATCH_SIZE, 2 * self._batch_size)
        return (
            f"Verify was the bottleneck: candidates waited for a lane during {fraction:.0%} of the run. "
            f"With --batch {size}, one verify run grades up to {size} of them."
        )
