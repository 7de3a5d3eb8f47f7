"""Detects an idle agent from its output and its process tree, since it may print nothing during a command."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio
import psutil

from loomwork.workers.sandbox import find_command_process

_MIN_ACTIVE_CORE_COUNT = 0.02  # above the timers of an idle server
_SAMPLES_PER_TIMEOUT = 4
_MAX_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class IdlePolicy:
    timeout_seconds: float
    is_writing_activity: bool = True  # if False, only CPU time counts as a command's activity


@dataclass(frozen=True)
class _ProcessCounters:
    """Both counters include the process's children that have exited."""

    cpu_seconds: float = 0.0
    written_bytes: int = 0


class IdleMonitor:
    def __init__(self, get_policy: Callable[[], IdlePolicy]) -> None:
        self._get_policy = get_policy
        self._activity_time = self._sample_time = anyio.current_time()
        self._counters_by_pid: dict[int, _ProcessCounters] = {}

    def record_activity(self) -> None:
        self._activity_time = anyio.current_time()

    async def wait_until_idle(self, pid: int) -> None:
        """Return once the agent `pid` and its commands have been inactive for the policy's timeout."""
        while True:
            interval_seconds = self._get_policy().timeout_seconds / _SAMPLES_PER_TIMEOUT
            await anyio.sleep(min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS))
            if anyio.current_time() - self._sample_time < interval_seconds:
                continue
            await self._sample_activity(pid)
            if anyio.current_time() - self._activity_time >= self._get_policy().timeout_seconds:
                return

    async def _sample_activity(self, pid: int) -> None:
        counters_by_pid = await anyio.to_thread.run_sync(_read_command_counters, pid)
        cpu_seconds, has_written = 0.0, False
        for command_pid, counters in counters_by_pid.items():
            previous_counters = self._counters_by_pid.get(command_pid, _ProcessCounters())
            cpu_seconds += counters.cpu_seconds - previous_counters.cpu_seconds
            has_written |= counters.written_bytes > previous_counters.written_bytes
        is_computing = cpu_seconds > (anyio.current_time() - self._sample_time) * _MIN_ACTIVE_CORE_COUNT
        if is_computing or (has_written and self._get_policy().is_writing_activity):
            self.record_activity()
        self._counters_by_pid, self._sample_time = counters_by_pid, anyio.current_time()


def _read_command_counters(agent_pid: int) -> dict[int, _ProcessCounters]:
    """Return the counters of the agent's commands, by pid.

    An agent starts each command in a new session. Its own session contains its launcher and its MCP servers,
    whose timers and logs continue during a stall.
    """
    counters_by_pid = {}
    with suppress(psutil.Error, OSError):
        agent = find_command_process(psutil.Process(agent_pid))  # a sandbox starts a new session too
        agent_session_id = os.getsid(agent.pid)
        for process in agent.children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) != agent_session_id:
                    counters_by_pid[process.pid] = _read_counters(process)
    return counters_by_pid


def _read_counters(process: psutil.Process) -> _ProcessCounters:
    times, written_bytes = process.cpu_times(), 0
    with suppress(AttributeError, psutil.AccessDenied):  # only Linux has this counter
        written_bytes = process.io_counters().write_chars
    return _ProcessCounters(
        times.user + times.system + times.children_user + times.children_system, written_bytes
    )
