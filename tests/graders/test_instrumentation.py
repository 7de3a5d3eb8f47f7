"""Hang detection on a virtual clock, with a simulated verify command."""

import math

import anyio
import pytest
import trio
from trio.testing import MockClock

from loomwork.graders.checks import CheckResult
from loomwork.graders.instrumentation import HANG_FAULT, CheckProgress, run_with_comparison
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.workers.processes.runner import ProcessExit, TerminationReason

TIMEOUT_SECONDS = 1800
REPORT = CheckReport({"test_a": CaseOutcome.PASSED})


class IncrementalBuild:
    """A silent build that keeps its progress between runs, followed by a test runner."""

    def __init__(self, build_seconds, *, has_lock=True, is_runner_active=False, hook_seconds=0):
        self.started_runs = []
        self._remaining_seconds = build_seconds
        self._has_lock = has_lock
        self._is_locked = False
        self._is_runner_active = is_runner_active
        self._hook_seconds = hook_seconds

    async def run_instrumented(self, timeout_seconds=None):
        self.started_runs.append("instrumented")
        with anyio.move_on_after(timeout_seconds or TIMEOUT_SECONDS):
            await self._run_build()
            await anyio.sleep(self._hook_seconds)
            return CheckResult(ProcessExit(0), "1 passed", REPORT)
        return CheckResult(ProcessExit(-15, TerminationReason.TIMED_OUT))

    async def run_plain(self):
        self.started_runs.append("plain")
        if self._is_locked:
            return CheckResult(ProcessExit(1), "another build has the lock")
        # Without a lock, a concurrent run finds a prebuilt artifact.
        await (self._run_build() if self._has_lock else anyio.sleep(1))
        return CheckResult(ProcessExit(0), "1 passed")

    async def wait_for_start(self):
        pass

    async def measure_progress(self):
        return CheckProgress(is_runner_active=self._is_runner_active)

    async def has_test_files(self):
        return True

    async def _run_build(self):
        self._is_locked = self._has_lock
        try:
            while self._remaining_seconds > 0:
                await anyio.sleep(1)
                self._remaining_seconds -= 1
        finally:
            self._is_locked = False


def run_comparison(command):
    """Return the result and the elapsed virtual seconds."""

    async def run_checks():
        return await run_with_comparison(command, TIMEOUT_SECONDS), trio.current_time()

    return trio.run(run_checks, clock=MockClock(autojump_threshold=0))


@pytest.mark.parametrize("build_seconds", [65, 70, 290])
def test_silent_build_step_starts_no_second_run(build_seconds):
    command = IncrementalBuild(build_seconds)
    result, _ = run_comparison(command)
    assert (result.report, command.started_runs) == (REPORT, ["instrumented"])


@pytest.mark.parametrize(("build_seconds", "is_runner_active"), [(70, True), (900, False)])
def test_plain_run_that_fails_on_lock_does_not_cancel_build(build_seconds, is_runner_active):
    command = IncrementalBuild(build_seconds, is_runner_active=is_runner_active)
    result, _ = run_comparison(command)
    assert (result.report, command.started_runs) == (REPORT, ["instrumented", "plain"])


@pytest.mark.parametrize(("runner", "expected_runs"), [("go", 1), ("pytest", 3)])
def test_only_a_runner_that_compiles_may_start_silently(runner, expected_runs):
    progress = CheckProgress.from_report(CheckReport(has_exited_early=True, runners=frozenset({runner})), 0)
    command = IncrementalBuild(70, has_lock=False, is_runner_active=progress.is_runner_active)
    run_comparison(command)
    assert len(command.started_runs) == expected_runs


def test_cold_instrumented_run_is_repeated_before_comparison_with_warm_plain_run():
    command = IncrementalBuild(70, has_lock=False, is_runner_active=True)
    result, _ = run_comparison(command)
    assert (result.report, result.instrumentation_fault) == (REPORT, None)
    assert command.started_runs == ["instrumented", "plain", "instrumented"]


@pytest.mark.parametrize(("is_runner_active", "max_seconds"), [(True, 200), (False, 750)])
def test_hanging_hook_is_confirmed_before_verify_timeout(is_runner_active, max_seconds):
    command = IncrementalBuild(0, has_lock=False, is_runner_active=is_runner_active, hook_seconds=math.inf)
    result, elapsed_seconds = run_comparison(command)
    assert result.instrumentation_fault == HANG_FAULT
    assert command.started_runs == ["instrumented", "plain", "instrumented"]
    assert elapsed_seconds < max_seconds
