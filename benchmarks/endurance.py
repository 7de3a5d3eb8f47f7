"""Measure runs with many tasks (scale), large output (output), Ctrl-C (interrupt) and `kill -9` (chaos)."""

import argparse
import itertools
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common import build_fan_command, build_instant_goal, open_temporary_harness
from tests.support.chaos import run_with_random_kills
from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness, wait_until

WORKER_COUNT = 32


@dataclass
class RunResourceUsage:
    seconds: float = 0
    peak_megabytes: float = 0  # both peaks are of the supervisor process only
    peak_open_file_count: int = 0


def start_run(harness: CliHarness, task_count: int, agent_script: str) -> psutil.Popen:
    goal = build_instant_goal(task_count)
    command, null_device = (
        build_fan_command(harness, goal, agent_script, "--workers", WORKER_COUNT),
        subprocess.DEVNULL,
    )
    return psutil.Popen(
        command, cwd=harness.root, env=harness.environment, stdout=null_device, stderr=null_device
    )


def measure_run(harness: CliHarness, task_count: int, agent_script: str) -> RunResourceUsage:
    usage, start_time, run = (
        RunResourceUsage(),
        time.perf_counter(),
        start_run(harness, task_count, agent_script),
    )
    while run.poll() is None:
        with suppress(psutil.Error):
            usage.peak_megabytes = max(usage.peak_megabytes, run.memory_info().rss / 10**6)
            usage.peak_open_file_count = max(usage.peak_open_file_count, run.num_fds())
        time.sleep(0.05)
    assert run.returncode == 0
    usage.seconds = time.perf_counter() - start_time
    return usage


def benchmark_task_scaling() -> None:
    ms_per_task = {}
    with open_temporary_harness() as harness:
        measure_run(harness, 100, WRITE_FILE_SCRIPT)  # warms the pool
        for task_count, round_count in ((100, 3), (1000, 1)):
            runs = sorted(
                (measure_run(harness, task_count, WRITE_FILE_SCRIPT) for _ in range(round_count)),
                key=lambda usage: usage.seconds,
            )
            run = runs[round_count // 2]
            ms_per_task[task_count] = 1000 * run.seconds / task_count
            print(
                f"{task_count}: {ms_per_task[task_count]:.0f} ms each, "
                f"{run.peak_megabytes:.0f} MB, {run.peak_open_file_count} files open"
            )
    print(f"Overhead for each task, 1,000 over 100: {ms_per_task[1000] / ms_per_task[100]:.2f}")


def benchmark_large_output() -> None:
    with open_temporary_harness() as harness:
        run = measure_run(
            harness, WORKER_COUNT, f"yes 'a line of output' | head -c 100000000; {WRITE_FILE_SCRIPT}"
        )
    print(f"{WORKER_COUNT} workers print 100 MB each: {run.peak_megabytes:.0f} MB, {run.seconds:.1f} s")


def benchmark_interrupt() -> None:
    agent_script = f'{WRITE_FILE_SCRIPT}; trap "" TERM; echo >> "$ARTIFACTS/started"; sleep 300'
    durations_seconds = []
    for _ in range(3):
        with open_temporary_harness() as harness:
            run = start_run(harness, WORKER_COUNT, agent_script)
            wait_until(lambda harness=harness: len(harness.read_artifact("started")) == WORKER_COUNT)
            run.send_signal(signal.SIGINT)
            start_time = time.perf_counter()
            assert run.wait() == 130
            durations_seconds.append(time.perf_counter() - start_time)
            assert len(harness.list_snapshot_refs()) == WORKER_COUNT
    print(
        f"Ctrl-C with {WORKER_COUNT} agents that ignore SIGTERM, "
        f"all saved: {statistics.median(durations_seconds):.1f} s"
    )


def benchmark_random_kills() -> None:
    kill_count = 0
    for seed in itertools.count(100):
        with tempfile.TemporaryDirectory() as directory:
            kill_count += run_with_random_kills(CliHarness(Path(directory)), seed, max_kills=20)
        if kill_count > 200:
            print(f"{kill_count} kills in {seed - 99} goals, and every check passed")
            return


if __name__ == "__main__":
    parts = {
        "scale": benchmark_task_scaling,
        "output": benchmark_large_output,
        "interrupt": benchmark_interrupt,
        "chaos": benchmark_random_kills,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()
