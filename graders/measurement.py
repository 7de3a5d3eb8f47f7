"""Runs a metric command in a lane: once, or as a pair with a reference tree."""

import os
import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.metrics.readings import MetricReading, parse_reading
from loomwork.graders.metrics.sequential import is_reference_first
from loomwork.workers.base.files import remove_path
from loomwork.workers.base.text import strip_control_sequences
from loomwork.workers.git.models import Revision
from loomwork.workers.pool.pool import WorktreePool, WorktreeRole
from loomwork.workers.pool.worktree import Worktree
from loomwork.workers.processes.log import read_tail
from loomwork.workers.processes.runner import ProcessExit, ProcessSpec, ProcessTimeouts, build_shell_argv
from loomwork.workers.processes.scripts import make_fail_fast

_OUTPUT_DIRECTORY = "metric"
_MAX_STDERR_BYTES = 2**20
_MAX_OUTPUT_CHARACTERS = 6000
_MAX_PATH_CANDIDATES = 5000
_MAX_NAMED_PATHS = 500
_PATH_TOKEN = re.compile(r"(?<![\w./@+-])[\w./@+-]+\.[A-Za-z]\w*")


async def run_measurement(
    pool: WorktreePool, check: Check, timeouts: ProcessTimeouts, log_path: Path
) -> CheckResult:
    """Both runs of a pair use one lane, so that they differ only in the tree, also on a worker node."""
    assert check.measurement
    reference, reference_reading = check.measurement.reference, None
    async with pool.lease_worktree(WorktreeRole.LANE) as lane:

        async def measure_reference(revision: Revision) -> MetricReading:
            reference_log_path = log_path.with_suffix(".reference.log")
            return (
                await _measure_revision(
                    pool, lane, replace(check, revision=revision), timeouts, reference_log_path
                )
            )[1]

        if reference and is_reference_first(check.revision.tree, reference.tree, check.repetition):
            reference_reading = await measure_reference(reference)
        process_exit, reading = await _measure_revision(pool, lane, check, timeouts, log_path)
        if reference and not reference_reading:
            reference_reading = await measure_reference(reference)
    return CheckResult(process_exit, reading.output, reading=reading, reference_reading=reference_reading)


async def _measure_revision(
    pool: WorktreePool,
    lane: Worktree,
    check: Check,
    timeouts: ProcessTimeouts,
    log_path: Path,
) -> tuple[ProcessExit, MetricReading]:
    revision, command = check.revision, check.command
    if setup_exit := await pool.prepare_worktree(lane, revision.commit, revision.tree, log_path):
        problem = f"could not run, since setup {setup_exit}"
        return setup_exit, MetricReading(None, problem=problem, output=format_excerpt(read_tail(log_path)))
    output_directory = lane.base_directory / _OUTPUT_DIRECTORY
    stderr_path = output_directory / "stderr"

    def prepare_environment() -> dict[str, str]:
        remove_path(output_directory)
        output_directory.mkdir()
        stderr_path.touch()
        return lane.build_environment(has_port=check.has_port)

    script = f"exec 2>>{shlex.quote(str(stderr_path))}\n{make_fail_fast(command)}"
    process_spec = ProcessSpec(
        build_shell_argv(script),
        lane.path,
        await run_sync(prepare_environment),
        log_path,
        timeouts,
        is_cpu_sampled=True,
    )
    process_exit = await pool.run_command(lane, process_spec, output_directory)

    def collect_reading() -> MetricReading:
        secrets = pool.runner.secrets
        stdout = log_path.read_text("utf-8", "replace")
        stderr = secrets.redact_text(read_tail(stderr_path, _MAX_STDERR_BYTES))
        remove_path(output_directory)
        with log_path.open("a", encoding="utf-8") as log:
            log.write(stderr)
        stdout, stderr = secrets.restore_words(stdout), secrets.restore_words(stderr)
        reading = parse_reading(command, process_exit.code, stdout, stderr)
        lane.remove_untracked(lane.index.scan_worktree().untracked_paths)
        return replace(
            reading,
            problem=process_exit.termination_reason or reading.problem,
            output=format_excerpt(f"{stderr}\n{stdout}", _MAX_OUTPUT_CHARACTERS),
            named_paths=_list_named_paths(f"{stdout}\n{stderr}", lane.path),
        )

    return process_exit, await run_sync(collect_reading)


def _list_named_paths(output: str, root: Path) -> tuple[str, ...]:
    tokens = _PATH_TOKEN.findall(strip_control_sequences(output).replace(f"{root}/", ""))
    paths = (path for path, _ in Counter(map(os.path.normpath, tokens)).most_common(_MAX_PATH_CANDIDATES))
    return tuple(path for path in paths if not path.startswith(("/", "..")) and os.path.isfile(root / path))[
        :_MAX_NAMED_PATHS
    ]
