"""Shared benchmark helpers: temporary repositories, and timing of a command and its children."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.harness import CliHarness, build_checklist

BIN_DIRECTORY = Path(sys.executable).parent


@dataclass(frozen=True)
class Timing:
    wall_seconds: float
    cpu_seconds: float

    @classmethod
    def from_median(cls, timings: list[Timing]) -> Timing:
        return cls(
            statistics.median(timing.wall_seconds for timing in timings),
            statistics.median(timing.cpu_seconds for timing in timings),
        )

    def __str__(self) -> str:
        return f"{self.wall_seconds:6.2f} s wall {self.cpu_seconds:6.2f} s CPU"


def read_child_cpu_seconds() -> float:
    """Return the CPU time of all child processes that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_call(call: Callable[[], object]) -> Timing:
    """The CPU time is that of this process and its children."""
    start_cpu_seconds, start_time = time.process_time() + read_child_cpu_seconds(), time.perf_counter()
    call()
    wall_seconds = time.perf_counter() - start_time
    return Timing(wall_seconds, time.process_time() + read_child_cpu_seconds() - start_cpu_seconds)


def measure_median_ms(call: Callable[[], object], repeat_count: int = 200) -> float:
    durations_seconds = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        call()
        durations_seconds.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations_seconds)


@contextmanager
def open_temporary_harness(file_count: int = 50) -> Iterator[CliHarness]:
    with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as directory:
        harness = CliHarness(Path(directory))
        harness.write_files(
            {f"src/{index % 30}/{index % 900}/{index}.txt": f"{index}\n" * 40 for index in range(file_count)}
        )
        harness.run_git("add", "--all")
        harness.run_git("-c", "gc.auto=0", "commit", "-qm", "Start")
        harness.run_git("gc", "--quiet")
        yield harness


@contextmanager
def open_cloned_harness(repository: Path) -> Iterator[CliHarness]:
    """Yield a harness whose repository has the history and the files of the HEAD of `repository`."""
    with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as directory:
        harness = CliHarness(Path(directory))
        harness.run_git("fetch", "--quiet", "--update-shallow", str(repository.resolve()), "HEAD")
        harness.run_git("reset", "--quiet", "--hard", "FETCH_HEAD")
        yield harness


def time_command(harness: CliHarness, command: list[str] | str, **variables: str) -> Timing:
    start_cpu_seconds, start_time = read_child_cpu_seconds(), time.perf_counter()
    result = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=harness.root,
        env=harness.environment | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    timing = Timing(time.perf_counter() - start_time, read_child_cpu_seconds() - start_cpu_seconds)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout[-2000:]}\n{result.stderr[-2000:]}")
    return timing


def build_instant_goal(task_count: int) -> str:
    """Return a goal whose verify command is instant, and unique, so that the check cache answers no check."""
    task_ids = (f"t{number}" for number in range(task_count))
    return build_checklist(*task_ids, verify=f"true {os.urandom(4).hex()}")


def build_fan_command(
    harness: CliHarness, goal: str, agent_script: str, *flags: object, bin_directory: Path = BIN_DIRECTORY
) -> list[str]:
    """Write `goal` to a new file, so that no earlier run is resumed, and return its `fan` command."""
    name = f"goal-{os.urandom(3).hex()}.md"
    (harness.directory / name).write_text(goal)
    return [
        str(bin_directory / "fan"),
        str(harness.directory / name),
        "--agent",
        agent_script,
        *map(str, flags),
    ]
