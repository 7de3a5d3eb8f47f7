"""Runs agent, verify and setup commands, and terminates all their descendant processes afterwards."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.forge_variables import remove_forge_variables
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias
from loomwork.workers.processes import tags
from loomwork.workers.processes.cpu import CpuSampler, CpuUsage
from loomwork.workers.processes.log import MAX_HEAD_BYTES, BoundedLog
from loomwork.workers.processes.tags import ProcessTag, ProcessTracker

# Delays the command until its process is tagged, so that every child inherits the tag. The line that it reads
# is the path of the tag's marker file, or empty.
_WAIT_FOR_TAG_SCRIPT = (
    'read -r _marker && exec <"$0" && '
    f'{{ [ -z "$_marker" ] || exec {tags.MARKER_DESCRIPTOR}<"$_marker"; }} && exec "$@"'
)
_SCAN_INTERVAL_SECONDS = 0.2
_DRAIN_TIMEOUT_SECONDS = 1


@dataclass(frozen=True)
class ProcessTimeouts:
    wall_seconds: float
    idle_seconds: float | None = None  # the maximum time without output


@dataclass(frozen=True)
class ProcessSpec:
    argv: Sequence[str]
    directory: Path
    environment: Mapping[str, str]
    log_path: Path
    timeouts: ProcessTimeouts
    stdin: Path | bytes = field(default=Path(os.devnull), repr=False)
    log_head_bytes: int = MAX_HEAD_BYTES
    is_cpu_sampled: bool = False


def build_shell_argv(command: str) -> tuple[str, ...]:
    return ("/bin/sh", "-c", command)


class TerminationReason(StrEnum):
    """The reason that Loomwork terminated a command."""

    TIMED_OUT = "timed out"
    STALLED = "stalled"
    ABORTED = "dismissed"  # the `on_output` callback returned True


# Receives the pid of a running command, and returns when that command must be terminated.
type ProcessMonitor = Callable[[int], Awaitable[TerminationReason]]


@dataclass(frozen=True)
class ProcessExit:
    code: int | None
    termination_reason: TerminationReason | None = field(default=None, metadata=alias("cut"))
    cpu_usage: CpuUsage | None = field(default=None, compare=False)  # see `ProcessSpec.is_cpu_sampled`

    def __str__(self) -> str:
        return self.termination_reason or f"exited with {self.code}"


class ProcessRunner:
    def __init__(self, tag: ProcessTag, secrets: SecretRedactor) -> None:
        self.tag = tag
        self.secrets = secrets
        self._command_counter = itertools.count(1)

    @contextmanager
    def start_watchdog(self) -> Iterator[None]:
        """Start a watchdog that terminates the run's processes if this process dies, even from SIGKILL."""
        watchdog = subprocess.Popen(
            [
                *build_shell_argv('read -r _ || exec "$0" -P "$@"'),
                sys.executable,
                tags.__file__,
                str(self.tag.run_number),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=remove_forge_variables(os.environ),
            start_new_session=True,
        )
        try:
            yield
        finally:
            self.tag.terminate_processes()
            watchdog.communicate(b"\n")

    async def run(
        self,
        process_spec: ProcessSpec,
        on_output: Callable[[bytes], bool] | None = None,
        monitor_process: ProcessMonitor | None = None,
    ) -> ProcessExit:
        """Run the command. `on_output` receives each output chunk, and returns True to terminate it."""
        command_tag = ProcessTag(self.tag.run_number, next(self._command_counter))
        tracker = ProcessTracker(command_tag)
        tracker.exclude_existing_processes()
        deadline = _ProcessDeadline(process_spec.timeouts)
        with (
            closing(BoundedLog(process_spec.log_path, self.secrets, process_spec.log_head_bytes)) as log,
            _open_stdin(process_spec.stdin) as (stdin_path, descriptors),
            command_tag.create_marker() as marker_path,
        ):
            process = await anyio.open_process(
                [*build_shell_argv(_WAIT_FOR_TAG_SCRIPT), stdin_path, *process_spec.argv],
                pass_fds=descriptors,
                cwd=process_spec.directory,
                env={**process_spec.environment, **command_tag.variables},
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            assert process.stdin and process.stdout
            command_tag.tag_process(process.pid)
            tracker.add_session(process.pid)
            read_scope = anyio.CancelScope(shield=True)
            cpu_sampler = CpuSampler(process.pid)

            async def read_output(stream: ByteReceiveStream) -> None:
                with read_scope:
                    async for chunk in stream:
                        log.write(chunk)
                        deadline.reset_idle_deadline()
                        if on_output and on_output(chunk):
                            deadline.abort()

            async with process, anyio.create_task_group() as task_group:
                task_group.start_soon(read_output, process.stdout)
                try:
                    with deadline.scope:
                        await process.stdin.send(os.fsencode(f"{marker_path}\n"))
                        async with (
                            cpu_sampler.run_sampling() if process_spec.is_cpu_sampled else nullcontext(),
                            deadline.run_monitor(monitor_process, process.pid),
                        ):
                            await (_scan_until_exit(process, tracker) if marker_path else process.wait())
                finally:
                    with anyio.CancelScope(shield=True):
                        await anyio.to_thread.run_sync(tracker.terminate_processes)
                    read_scope.deadline = anyio.current_time() + _DRAIN_TIMEOUT_SECONDS
        return (
            ProcessExit(None, deadline.termination_reason)
            if deadline.scope.cancelled_caught
            else ProcessExit(process.returncode, cpu_usage=cpu_sampler.get_usage())
        )


async def _scan_until_exit(process: Process, tracker: ProcessTracker) -> None:
    """Record descendants while their parents are alive, since a process can close its marker file."""
    while True:
        with anyio.move_on_after(_SCAN_INTERVAL_SECONDS):
            await process.wait()
            return
        await anyio.to_thread.run_sync(lambda: tracker.scan_processes(should_exclude_unowned=True))


@contextmanager
def _open_stdin(stdin: Path | bytes) -> Iterator[tuple[Path, tuple[int, ...]]]:
    """Yield the path to read and the descriptors to inherit. Bytes get a file that has no name on disk."""
    if isinstance(stdin, Path):
        yield stdin, ()
        return
    with tempfile.TemporaryFile() as file:
        file.write(stdin)
        file.seek(0)
        yield Path(f"/dev/fd/{file.fileno()}"), (file.fileno(),)


class _ProcessDeadline:
    """A cancel scope that combines the wall timeout, the idle timeout and an abort."""

    def __init__(self, timeouts: ProcessTimeouts) -> None:
        self._idle_seconds = timeouts.idle_seconds or math.inf
        self._wall_deadline = anyio.current_time() + timeouts.wall_seconds
        self.scope = anyio.CancelScope()
        self.termination_reason = TerminationReason.TIMED_OUT
        self.reset_idle_deadline()

    def reset_idle_deadline(self) -> None:
        if not self.scope.cancel_called:
            idle_deadline = anyio.current_time() + self._idle_seconds
            self.termination_reason = (
                TerminationReason.STALLED
                if idle_deadline < self._wall_deadline
                else TerminationReason.TIMED_OUT
            )
            self.scope.deadline = min(idle_deadline, self._wall_deadline)

    def abort(self, reason: TerminationReason = TerminationReason.ABORTED) -> None:
        if not self.scope.cancel_called:  # the first reason applies
            self.termination_reason = reason
            self.scope.cancel()

    @asynccontextmanager
    async def run_monitor(self, monitor_process: ProcessMonitor | None, pid: int) -> AsyncIterator[None]:
        async def abort_on_return() -> None:
            if monitor_process:
                self.abort(await monitor_process(pid))

        async with open_task_group() as task_group:
            task_group.start_soon(abort_on_return)
            yield
            task_group.cancel_scope.cancel()
