"""Measures how many cores a command needs, and how many this process may use."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import anyio
import psutil

from loomwork.workers.base.concurrency import open_task_group

_MIN_SAMPLE_INTERVAL_SECONDS = 0.1
_MAX_SAMPLE_INTERVAL_SECONDS = 2
_SAMPLE_INTERVAL_FRACTION = 0.2  # of the elapsed time


@dataclass(frozen=True)
class CpuUsage:
    wall_seconds: float
    core_count: float  # the mean number of cores that the command used or waited for


class CpuSampler:
    """Samples a process and its descendants. Work that a daemon or a container does is not included."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._start_time = anyio.current_time()
        self._sampled_seconds = 0.0
        self._cpu_seconds = 0.0
        self._runnable_seconds = 0.0

    @asynccontextmanager
    async def run_sampling(self) -> AsyncIterator[None]:
        async with open_task_group() as task_group:
            task_group.start_soon(self._sample_forever)
            yield
            task_group.cancel_scope.cancel()

    async def _sample_forever(self) -> None:
        while True:
            interval_seconds = self._sampled_seconds * _SAMPLE_INTERVAL_FRACTION
            await anyio.sleep(
                min(max(interval_seconds, _MIN_SAMPLE_INTERVAL_SECONDS), _MAX_SAMPLE_INTERVAL_SECONDS)
            )
            cpu_seconds, runnable_count = await anyio.to_thread.run_sync(_sample_process_tree, self._pid)
            elapsed_seconds = anyio.current_time() - self._start_time
            self._cpu_seconds = max(self._cpu_seconds, cpu_seconds)
            self._runnable_seconds += runnable_count * (elapsed_seconds - self._sampled_seconds)
            self._sampled_seconds = elapsed_seconds

    def get_usage(self) -> CpuUsage | None:
        """Return None if the command ended before the first sample."""
        if not self._sampled_seconds:
            return None
        # CPU time alone understates the demand on a busy machine, where a process also waits for a core.
        # The runnable processes alone understate it for a process with several threads.
        core_count = max(self._cpu_seconds, self._runnable_seconds) / self._sampled_seconds
        return CpuUsage(anyio.current_time() - self._start_time, core_count)


def _sample_process_tree(pid: int) -> tuple[float, int]:
    """Return the CPU seconds of `pid` and its descendants, and the number of them that are runnable."""
    cpu_seconds, runnable_count = 0.0, 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                cpu_seconds += times.user + times.system + times.children_user + times.children_system
                runnable_count += process.status() == psutil.STATUS_RUNNING
    return cpu_seconds, runnable_count


def count_available_cores(root_directory: Path = Path("/")) -> float:
    """Return the cores in this process's affinity mask, or the CPU quota of its cgroups if that is lower."""
    return min([os.process_cpu_count() or 1, *_iterate_cgroup_quotas(root_directory)])


def _iterate_cgroup_quotas(root_directory: Path) -> Iterator[float]:
    """Yield the quota, in cores, of this process's cgroup and of each ancestor that has one."""
    try:
        memberships = (root_directory / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # v1 or v2
        cgroup = PurePosixPath(path.lstrip("/"))
        # A container may have its own cgroup mounted as the root, so some of these directories do not exist.
        for ancestor in (cgroup, *cgroup.parents):
            directory = root_directory / "sys/fs/cgroup" / controllers / ancestor
            with suppress(OSError):
                quota, period = " ".join((directory / name).read_text() for name in file_names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)
