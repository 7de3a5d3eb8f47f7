"""Compares an instrumented run of the base with the plain command, to detect a broken test-runner hook."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

import anyio

from loomwork.graders.checks import CheckEvaluation, CheckResult
from loomwork.graders.results.report import CheckReport
from loomwork.workers.base.concurrency import open_task_group

HANG_FAULT = "hangs"
NO_RESULTS_FAULT = "reports no test"

# With a cold build cache, these can be silent for minutes before their first result.
_COMPILING_RUNNERS = frozenset({"go", "cargo", "nextest", "maven"})
_MAX_POLL_SECONDS = 30
_MIN_POLLS_PER_TIMEOUT = 60
# A run without a new test result is stalled after this time, or after this fraction of a short timeout.
_MAX_STALL_SECONDS = 300
_MAX_STALL_FRACTION = 1 / 3
# The timeout of the run that confirms a hang: this multiple of the plain run's duration, plus some polls.
_CONFIRMATION_DURATION_FACTOR = 3
_CONFIRMATION_POLL_COUNT = 4
# Summary lines of common runners. They only distinguish a project without tests from a hook that misses them.
_TESTS_PASSED = re.compile(
    r"\b[1-9]\d* pass(?:ed|ing)?\b|\bpass [1-9]|^ok\s(?!.*no tests to run)", re.MULTILINE
)
_TESTS_RAN = re.compile(
    rf"{_TESTS_PASSED.pattern}|\b[1-9]\d* (?:fail(?:ed|ing)?|examples?)\b|\bfail [1-9]|^Ran [1-9]|^--- FAIL",
    re.MULTILINE,
)
_NO_TESTS_RAN = re.compile(r"\b(?:no|0) (?:tests?|passing|examples)\b|\btests 0\b", re.IGNORECASE)


@dataclass(frozen=True)
class CheckProgress:
    distinct_line_count: int = 0  # in the output; a loop that repeats its lines makes no progress
    result_count: int = 0
    is_runner_active: bool = False  # a test runner that does not compile has started and not ended

    @classmethod
    def from_report(cls, report: CheckReport, distinct_line_count: int) -> CheckProgress:
        """While the command runs, an incomplete `report` means that a test runner is active."""
        is_runner_active = report.has_exited_early and _COMPILING_RUNNERS.isdisjoint(report.runners)
        return cls(distinct_line_count, len(report.outcomes), is_runner_active)


class BaselineCommand(Protocol):
    async def run_instrumented(self, timeout_seconds: float | None = None) -> CheckResult: ...
    async def run_plain(self) -> CheckResult: ...
    async def wait_for_start(self) -> None: ...
    async def measure_progress(self) -> CheckProgress: ...
    async def has_test_files(self) -> bool: ...


async def run_with_comparison(command: BaselineCommand, timeout_seconds: float) -> CheckResult:
    """Return the instrumented run or, if only that fails, the plain run with `instrumentation_fault` set."""
    watchdog = _HangWatchdog(command, timeout_seconds)
    result = await watchdog.run_instrumented()
    if result and not result.exit.termination_reason:
        if watchdog.has_started_plain and result.exit.code != 0:  # the runs may have shared a port or a lock
            result = await command.run_instrumented()
        return await _compare_finished_run(command, result)
    plain_result, plain_seconds = watchdog.plain_result, watchdog.plain_seconds
    if result and plain_result and plain_result.exit.termination_reason:
        return result
    if not (plain_result and plain_result.exit.code == 0):
        # Concurrently with the instrumented run, the plain command may have failed on a port or a lock.
        plain_result, plain_seconds = await _measure_duration(command.run_plain)
    if (
        plain_result.exit.termination_reason
        or plain_result.has_setup_failed
        or 2 * plain_seconds > timeout_seconds
    ):
        return result or await _compare_finished_run(command, await command.run_instrumented())
    # The first run may have filled a build cache, so only a second run is comparable with the plain one.
    confirmation_seconds = (
        _CONFIRMATION_DURATION_FACTOR * plain_seconds + _CONFIRMATION_POLL_COUNT * watchdog.poll_seconds
    )
    result = await command.run_instrumented(min(timeout_seconds, confirmation_seconds))
    if result.exit.termination_reason:
        return replace(plain_result, instrumentation_fault=HANG_FAULT)
    return await _compare_finished_run(command, result)


class _HangWatchdog:
    """Starts the plain command concurrently with an instrumented run that has stalled."""

    def __init__(self, command: BaselineCommand, timeout_seconds: float) -> None:
        self.plain_result: CheckResult | None = None
        self.plain_seconds = 0.0
        self.has_started_plain = False
        self.poll_seconds = min(_MAX_POLL_SECONDS, timeout_seconds / _MIN_POLLS_PER_TIMEOUT)
        self._stall_seconds = min(_MAX_STALL_SECONDS, timeout_seconds * _MAX_STALL_FRACTION)
        self._command = command

    async def run_instrumented(self) -> CheckResult | None:
        """Return None if the run was cancelled because it stayed stalled after the plain command ended."""
        result = None
        async with open_task_group() as task_group:
            task_group.start_soon(self._cancel_if_hung, task_group.cancel_scope)
            result = await self._command.run_instrumented()
            task_group.cancel_scope.cancel()
        return result

    async def _cancel_if_hung(self, scope: anyio.CancelScope) -> None:
        await self._command.wait_for_start()  # the duration of setup does not count
        await self._wait_for_stall(0)
        self.has_started_plain = True
        result, self.plain_seconds = await _measure_duration(self._command.run_plain)
        self.plain_result = result
        # A failure before any test is no evidence: the instrumented run may hold a lock that the build needs.
        has_reached_tests = result.exit.code == 0 or _TESTS_RAN.search(result.output)
        if has_reached_tests and not (result.exit.termination_reason or result.has_setup_failed):
            await self._wait_for_stall(2 * self.plain_seconds)
            scope.cancel()

    async def _wait_for_stall(self, min_seconds: float) -> None:
        """Wait until the instrumented run has stalled, with no new test result for at least `min_seconds`."""
        previous_progress, idle_seconds = await self._command.measure_progress(), 0.0
        while True:
            await anyio.sleep(self.poll_seconds)
            current_progress = await self._command.measure_progress()
            has_new_result = current_progress.result_count > previous_progress.result_count
            idle_seconds = 0 if has_new_result else idle_seconds + self.poll_seconds
            # A build step or a slow test may be silent for long; a runner's startup may not.
            is_stuck_at_startup = (
                current_progress == previous_progress
                and current_progress.is_runner_active
                and not current_progress.result_count
            )
            if idle_seconds >= max(min_seconds, 0 if is_stuck_at_startup else self._stall_seconds):
                return
            previous_progress = current_progress


async def _compare_finished_run(command: BaselineCommand, result: CheckResult) -> CheckResult:
    if not _has_no_results(result):
        return result
    has_summary = bool(_TESTS_RAN.search(result.output))
    if result.exit.code == 0 and not has_summary:
        # The plain command would pass too, but a project without tests must remain a failing base.
        has_exited_early = result.report and result.report.has_exited_early
        if has_exited_early or _NO_TESTS_RAN.search(result.output) or not await command.has_test_files():
            return result
    # A hook that breaks a program leaves a message, and here there is no test for it to miss.
    if result.report is None and not result.output.strip() and not await command.has_test_files():
        return result
    if has_summary and result.report is None:  # failing tests of a runner that has no hook
        return result
    plain_result = await command.run_plain()
    # Runners count a file that does not load as a failure, so then only a passed test shows a missed result.
    missed_result_pattern = _TESTS_PASSED if result.report and result.report.load_errors else _TESTS_RAN
    if (
        plain_result.exit.termination_reason
        or plain_result.has_setup_failed
        or (plain_result.exit.code and not missed_result_pattern.search(plain_result.output))
    ):
        return result
    # A flaky command also differs between two runs.
    if result.exit.code != plain_result.exit.code and not _has_no_results(
        rerun := await command.run_instrumented()
    ):
        return rerun
    return replace(plain_result, instrumentation_fault=NO_RESULTS_FAULT)


def _has_no_results(result: CheckResult) -> bool:
    evaluation = CheckEvaluation(result, ())
    return not (
        evaluation.is_passing
        or evaluation.report.outcomes
        or result.has_setup_failed
        or result.exit.termination_reason
    )


async def _measure_duration[T](function: Callable[[], Awaitable[T]]) -> tuple[T, float]:
    """Return the result of `function` and its duration in seconds."""
    start_time = anyio.current_time()
    return await function(), anyio.current_time() - start_time
