"""Finds and terminates processes by an inherited tag, and by their ancestry.

Process groups are not sufficient, since agents' child processes leave them. Nor is an environment variable:
a process can clear it, and macOS hides the environment of system programs. So a tag is also a resource limit
or, where that is unavailable, an open marker file. When run as a script, this module terminates all
processes of the run whose number is its argument.
"""

import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MARKER_DESCRIPTOR = 9  # the highest that every `sh` can open
_COMMANDS_PER_RUN = 2**24
_RLIMIT_LOCKS = 10  # Linux has not enforced it since 2.4; unlike a variable, it survives `env -i`
_GRACE_SECONDS = 1.5
_MAX_ITERATION_SECONDS = 1.0  # below the grace period, so that a suspension cannot skip the SIGKILL phase


def can_tag_with_limit() -> bool:
    """Return whether a resource limit can store a tag. Only Linux exposes the limits of other processes."""
    return sys.platform == "linux" and resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY


@dataclass(frozen=True)
class ProcessTag:
    """Identifies the processes of one command, or of the whole run if `command_number` is 0."""

    run_number: int
    command_number: int = 0

    @classmethod
    def from_random(cls) -> ProcessTag:
        return cls(random.SystemRandom().randrange(2**30, 2**38))

    @property
    def variables(self) -> dict[str, str]:
        return {self._variable_name: str(self.command_number)}

    @property
    def _variable_name(self) -> str:
        return f"_LOOMWORK_RUN_{self.run_number}"  # unique per run, so that runs can nest

    @property
    def _marker_pattern(self) -> str:
        return f"loomwork-tag-{self.run_number}-{self.command_number or '*'}"

    @contextmanager
    def create_marker(self) -> Iterator[str]:
        """Yield the file that the command must open as `MARKER_DESCRIPTOR`, or "" if none is needed."""
        if can_tag_with_limit():
            yield ""
            return
        path = Path(tempfile.gettempdir(), self._marker_pattern)
        path.touch(0o600, exist_ok=False)
        try:
            yield str(path)
        finally:
            path.unlink(missing_ok=True)

    def tag_process(self, pid: int) -> None:
        if can_tag_with_limit():
            with suppress(psutil.Error, OSError, ValueError):
                soft_limit = self.run_number * _COMMANDS_PER_RUN + self.command_number
                psutil.Process(pid).rlimit(_RLIMIT_LOCKS, (soft_limit, resource.RLIM_INFINITY))

    def has_process(self, pid: int) -> bool:
        return self.has_tag(psutil.Process(pid))

    def has_tag(self, process: psutil.Process) -> bool:
        if can_tag_with_limit():
            run_number, command_number = divmod(process.rlimit(_RLIMIT_LOCKS)[0], _COMMANDS_PER_RUN)
            if run_number == self.run_number:
                return self.command_number in (0, command_number)
        elif self._has_marker(process):
            return True
        value = process.environ().get(self._variable_name)
        return value is not None and (self.command_number == 0 or value == str(self.command_number))

    def _has_marker(self, process: psutil.Process) -> bool:
        with suppress(psutil.AccessDenied):
            files = process.open_files()
            return any(
                file.fd == MARKER_DESCRIPTOR and Path(file.path).match(self._marker_pattern) for file in files
            )
        return False

    def terminate_processes(self) -> None:
        """Terminate every process that has this tag, or descends from one that does."""
        ProcessTracker(self).terminate_processes()
        if not can_tag_with_limit():  # a killed run leaves its markers
            for path in Path(tempfile.gettempdir()).glob(self._marker_pattern):
                path.unlink(missing_ok=True)


class ProcessTracker:
    """The processes that a tag owns: those that have it, their children, and the members of their sessions.

    A process stays owned after its parent has exited, if a scan has seen it before. Not thread-safe.
    """

    def __init__(self, tag: ProcessTag) -> None:
        self._tag = tag
        self._processes_by_pid: dict[int, psutil.Process] = {}
        self._session_ids: set[int] = set()
        self._unowned_pids: set[int] = set()

    def exclude_existing_processes(self) -> None:
        """Make scans skip the processes that exist now. Call it before the command starts."""
        self._unowned_pids = set(psutil.pids())

    def add_session(self, session_id: int) -> None:
        self._session_ids.add(session_id)

    def scan_processes(self, *, should_exclude_unowned: bool = False) -> list[psutil.Process]:
        """Return the live owned processes. With `should_exclude_unowned`, later scans skip the others."""
        pids = set(psutil.pids()) - {os.getpid()}
        self._unowned_pids &= pids  # a pid can be reused once its process has exited
        owned_processes, candidates, session_ids = {}, [], set()
        for pid in pids - self._unowned_pids:
            with suppress(psutil.Error, OSError):
                process, session_id = psutil.Process(pid), os.getsid(pid)
                session_ids.add(session_id)
                if process.status() != psutil.STATUS_ZOMBIE:
                    candidates.append((process, process.ppid(), session_id))
                    # psutil compares start times too
                    if process == self._processes_by_pid.get(pid) or self._tag.has_tag(process):
                        owned_processes[pid] = process
        while descendants := {
            process.pid: process
            for process, parent_pid, session_id in candidates
            if process.pid not in owned_processes
            and (
                parent_pid in owned_processes
                or session_id in owned_processes
                or session_id in self._session_ids
            )
        }:
            owned_processes |= descendants
        # The id of a session is the pid of its leader, and is not reused while the session has members.
        self._session_ids = (self._session_ids | owned_processes.keys()) & session_ids
        self._processes_by_pid = owned_processes
        if should_exclude_unowned:
            self._unowned_pids = pids - owned_processes.keys()
        return list(owned_processes.values())

    def terminate_processes(self) -> None:
        """Send SIGTERM, then SIGKILL, to the owned processes."""
        elapsed_seconds, sampled_at = 0.0, time.monotonic()
        signalled: set[psutil.Process] = set()
        # Rescan until no process remains, to catch processes forked in the meantime.
        while (processes := self.scan_processes()) and elapsed_seconds < 2 * _GRACE_SECONDS:
            for process in processes:
                with suppress(psutil.Error):  # psutil compares start times, so PID reuse is safe
                    if elapsed_seconds > _GRACE_SECONDS:
                        process.kill()
                    elif process not in signalled:
                        process.terminate()
            signalled.update(processes)
            time.sleep(0.02)
            previous_sample, sampled_at = sampled_at, time.monotonic()
            elapsed_seconds += min(sampled_at - previous_sample, _MAX_ITERATION_SECONDS)


if __name__ == "__main__":
    ProcessTag(int(sys.argv[1])).terminate_processes()
