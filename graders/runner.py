"""Runs a check in a lane, and collects its result without evaluating it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from loomwork.compress.text.excerpt import MAX_EXCERPT_CHARACTERS, format_excerpt
from loomwork.graders.checks import Check, CheckResult, Instrumentation
from loomwork.graders.instrumentation import CheckProgress, run_with_comparison
from loomwork.graders.measurement import run_measurement
from loomwork.graders.proof.coverage import CoverageRecorder
from loomwork.graders.results.collection import build_reporting_environment, preserve_python_hook, read_report
from loomwork.graders.results.events import FailureReader
from loomwork.graders.results.report import CheckReport
from loomwork.graders.results.selection import write_selection
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.files import remove_path
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.pool.pool import WorktreePool, WorktreeRole
from loomwork.workers.pool.worktree import Worktree
from loomwork.workers.processes.runner import ProcessExit, ProcessSpec, ProcessTimeouts, build_shell_argv
from loomwork.workers.processes.scripts import make_continue_on_error, make_fail_fast

MAX_VERIFY_LOG_BYTES = 64 * 2**20  # some runners' results are read from the log
_MAX_UNCOMPRESSED_OUTPUT_BYTES = 4_000
_REPORT_DIRECTORY = "reports"
_FAILURE_POLL_SECONDS = 0.25

type FailureCallback = Callable[[str], None]


@dataclass(frozen=True)
class CheckRequest:
    check: Check
    timeouts: ProcessTimeouts
    log: Path
    has_known_failures: bool = False


async def run_check(
    pool: WorktreePool, request: CheckRequest, on_failure: FailureCallback | None = None
) -> CheckResult:
    """Run the check. While it runs, call `on_failure` with the name of each failed test or load error.

    The calls are hints: some runners report only at their end, and only the result is evidence.
    """
    if request.check.measurement:
        return await run_measurement(pool, request.check, request.timeouts, request.log)
    if request.check.instrumentation is not Instrumentation.COMPARE:
        return await _run_in_lane(pool, request, on_failure=on_failure)
    result = await run_with_comparison(_LaneBaselineCommand(pool, request), request.timeouts.wall_seconds)
    return await flag_unreported_tests(pool, request.check, result)


async def flag_unreported_tests(pool: WorktreePool, check: Check, result: CheckResult) -> CheckResult:
    is_baseline = check.instrumentation is Instrumentation.COMPARE
    if not is_baseline or result.report is not None:
        return result
    paths = await anyio.to_thread.run_sync(pool.repository.list_paths, check.revision.tree)
    return replace(result, has_unreported_tests=any(map(is_test_path, paths)))


class _LaneBaselineCommand:
    def __init__(self, pool: WorktreePool, request: CheckRequest) -> None:
        self._pool = pool
        self._request = request
        self._lane: Worktree | None = None
        self._start_event = anyio.Event()

    async def run_instrumented(self, timeout_seconds: float | None = None) -> CheckResult:
        request = self._request
        if timeout_seconds:
            request = replace(request, timeouts=replace(request.timeouts, wall_seconds=timeout_seconds))
        return await _run_in_lane(self._pool, request, self._record_start)

    async def run_plain(self) -> CheckResult:
        request = self._request
        check = replace(request.check, instrumentation=Instrumentation.OFF)
        log = request.log.with_suffix(".plain.log")
        return await _run_in_lane(self._pool, replace(request, check=check, log=log))

    async def wait_for_start(self) -> None:
        await self._start_event.wait()

    async def measure_progress(self) -> CheckProgress:
        return await anyio.to_thread.run_sync(self._read_progress)

    async def has_test_files(self) -> bool:
        paths = await anyio.to_thread.run_sync(
            self._pool.repository.list_paths, self._request.check.revision.tree
        )
        return any(is_test_path(path) and is_source_path(path) for path in paths)

    def _record_start(self, lane: Worktree) -> None:
        self._lane = lane
        self._start_event.set()

    def _read_progress(self) -> CheckProgress:
        assert self._lane
        log = self._request.log
        try:
            report = (
                read_report(self._lane.base_directory / _REPORT_DIRECTORY, log, self._lane.path, ())
                or CheckReport()
            )
            with log.open("rb") as lines:
                return CheckProgress.from_report(report, len(set(map(hash, lines))))
        except FileNotFoundError:  # the command has not opened its log yet, or is replacing a report
            return CheckProgress()


async def _run_in_lane(
    pool: WorktreePool,
    request: CheckRequest,
    on_start: Callable[[Worktree], None] = lambda _: None,
    on_failure: FailureCallback | None = None,
) -> CheckResult:
    async with pool.lease_worktree(WorktreeRole.LANE) as lane:
        result, was_modified = await _execute_check(pool, lane, request, on_start, on_failure)
        if was_modified:
            result, _ = await _execute_check(pool, lane, request, on_start, on_failure)
    return _restore_redacted_words(result, pool.runner.secrets)


def _restore_redacted_words(result: CheckResult, secrets: SecretRedactor) -> CheckResult:
    """Restore the file and test names in `result`, whose output and TAP results come from a redacted log."""
    restore_words = secrets.restore_words
    report = result.report and replace(
        result.report,
        outcomes={restore_words(name): outcome for name, outcome in result.report.outcomes.items()},
        files_by_test={
            restore_words(name): restore_words(path) for name, path in result.report.files_by_test.items()
        },
        load_errors=frozenset(map(restore_words, result.report.load_errors)),
        expected_failures=frozenset(map(restore_words, result.report.expected_failures)),
    )
    return replace(result, output=restore_words(result.output), report=report)


async def _execute_check(
    pool: WorktreePool,
    lane: Worktree,
    request: CheckRequest,
    on_start: Callable[[Worktree], None],
    on_failure: FailureCallback | None,
) -> tuple[CheckResult, bool]:
    """Return the result, and whether another process had modified `lane` before the command started."""
    revision, command = request.check.revision, make_fail_fast(request.check.command)
    if failed_setup_exit := await pool.prepare_worktree(
        lane, revision.commit, revision.tree, request.log, should_run_setup=request.check.should_run_setup
    ):
        return CheckResult(failed_setup_exit, _summarize_log(request.log, None), has_setup_failed=True), False
    report_directory = lane.base_directory / _REPORT_DIRECTORY

    def prepare_environment() -> tuple[dict[str, str], CoverageRecorder, int]:
        remove_path(report_directory)
        report_directory.mkdir()
        environment = lane.build_environment(has_port=request.check.has_port)
        if request.check.instrumentation is not Instrumentation.OFF:
            environment |= build_reporting_environment(report_directory, environment)
            if request.check.selection:
                write_selection(request.check.selection, report_directory, lane.path)
        traced_lines = (
            () if request.check.instrumentation is Instrumentation.OFF else request.check.traced_lines
        )
        coverage = CoverageRecorder(traced_lines, report_directory, lane.path)
        return environment, coverage, report_directory.stat().st_ctime_ns

    environment, coverage, started_ns = await anyio.to_thread.run_sync(prepare_environment)
    if request.check.instrumentation is not Instrumentation.OFF:
        command = preserve_python_hook(command)
    # With a selection, a step that fails on a subset of the tests must not hide the selected tests.
    runs_every_step = request.has_known_failures or request.check.selection is not None
    argv = build_shell_argv(make_continue_on_error(command) if runs_every_step else command)
    process_spec = ProcessSpec(
        argv,
        lane.path,
        environment,
        request.log,
        request.timeouts,
        log_head_bytes=MAX_VERIFY_LOG_BYTES,
        is_cpu_sampled=True,
    )
    on_start(lane)
    async with open_task_group() as task_group:
        if on_failure:
            task_group.start_soon(_poll_failures, FailureReader(report_directory, lane.path), on_failure)
        process_exit = await pool.run_command(lane, process_spec, report_directory)
        task_group.cancel_scope.cancel()
    result, was_modified = await anyio.to_thread.run_sync(
        _collect_result, lane, request, process_exit, report_directory, started_ns
    )
    unexecuted_lines = await anyio.to_thread.run_sync(
        coverage.read_unexecuted_lines, result.report, result.rewritten_paths
    )
    return replace(result, unexecuted_lines=unexecuted_lines), was_modified


async def _poll_failures(reader: FailureReader, on_failure: FailureCallback) -> None:
    while True:
        await anyio.sleep(_FAILURE_POLL_SECONDS)
        for name in await anyio.to_thread.run_sync(reader.read_new_failures):
            on_failure(name)


def _collect_result(
    lane: Worktree, request: CheckRequest, process_exit: ProcessExit, report_directory: Path, started_ns: int
) -> tuple[CheckResult, bool]:
    scan = lane.index.remove_replaced_entries(lane.index.scan_worktree(), lane.submodules)
    was_modified = lane.index.has_changes_before(scan, started_ns, lane.is_expected)
    untracked_paths = [
        f"{path}/" if (lane.path / path).is_dir() else path
        for path in scan.untracked_paths
        if not lane.is_provided(path)
    ]
    # `! pytest` expects a failure, so only its exit code counts.
    is_negated = request.check.command.lstrip().startswith("! ")
    is_plain = request.check.instrumentation is Instrumentation.OFF
    report = (
        None
        if is_negated or is_plain
        else read_report(report_directory, request.log, lane.path, untracked_paths)
    )
    tree = lane.index.write_tree(scan.modified_paths)
    lane.remove_untracked(scan.untracked_paths)
    rewritten_tree = None if tree == request.check.revision.tree else tree
    output = (
        format_excerpt(request.log.read_text("utf-8", "replace"))
        if process_exit.code == 0
        else _summarize_log(request.log, request.check.command)
    )
    return CheckResult(process_exit, output, report, rewritten_tree, tuple(scan.modified_paths)), was_modified


def _summarize_log(log_path: Path, command: str | None) -> str:
    """Return an excerpt of `log_path` for the next prompt, with each failure and a recall handle."""
    output = log_path.read_bytes()
    if len(output) > _MAX_UNCOMPRESSED_OUTPUT_BYTES:
        from loomwork.compress.pipeline.compressor import compress

        output = compress(output, command=command, limit=MAX_EXCERPT_CHARACTERS).output
    return format_excerpt(output.decode(errors="replace"))
