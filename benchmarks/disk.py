"""Measure the disk space of a pool, and count the verify runs of a second run and of `apply`.

The temporary directory (TMPDIR) decides the file system, and so whether files can be cloned.
"""

import argparse
import os
import random
import shutil
from pathlib import Path

from benchmarks.common import BIN_DIRECTORY, build_fan_command, open_temporary_harness, time_command
from loomwork.workers.pool.usage import measure_directory_bytes
from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness, build_checklist

TASK_IDS, WORKER_COUNT = [f"t{number}" for number in range(8)], 8
_FILE_BYTES = 100_000


def build_command(harness: CliHarness, bin_directory: Path, verify: str) -> list[str]:
    goal = build_checklist(*TASK_IDS, verify=verify)
    return build_fan_command(
        harness, goal, WRITE_FILE_SCRIPT, "--workers", WORKER_COUNT, bin_directory=bin_directory
    )


def benchmark_cache(bin_directory: Path) -> None:
    with open_temporary_harness() as harness:
        fan_command = build_command(harness, bin_directory, 'echo >> "$ARTIFACTS/verified"')
        # With a new HEAD, `apply` grades the merge.
        apply_command = f"git commit -q --allow-empty -m Later && {bin_directory}/loomwork apply"
        steps = {"first run": fan_command, "second run": fan_command, "apply": apply_command}
        for name, command in (steps | {"run after apply": fan_command}).items():
            previous_count = len(harness.read_artifact("verified"))
            timing = time_command(harness, command)
            print(
                f"  {name:16}{len(harness.read_artifact('verified')) - previous_count:3} verify runs {timing}"
            )


def measure_used_bytes(directory: Path) -> int:
    os.sync()
    return shutil.disk_usage(directory).used


def benchmark_disk(bin_directory: Path, project_megabytes: int, verify: str) -> None:
    with open_temporary_harness() as harness, open_temporary_harness() as other_harness:
        generator = random.Random(0)
        for number in range(project_megabytes * 10**6 // _FILE_BYTES):
            (harness.root / f"src/{number % 30}/{number}.bin").write_bytes(generator.randbytes(_FILE_BYTES))
        harness.run_git("-c", "core.compression=0", "add", "--all")
        harness.run_git("-c", "gc.auto=0", "commit", "-qm", "Add data")
        used_bytes = measure_used_bytes(harness.directory)
        timing = time_command(harness, build_command(harness, bin_directory, verify))
        print(
            f"  {len(harness.list_worktrees('slot'))} slots and {len(harness.list_worktrees('lane'))} lanes: "
            f"{measure_directory_bytes(harness.state_directory) / 10**6:,.0f} MB of files, "
            f"{(measure_used_bytes(harness.directory) - used_bytes) / 10**6:,.0f} MB of disk, {timing}"
        )
        shutil.rmtree(harness.root)
        other_command = build_command(other_harness, bin_directory, "true")
        time_command(other_harness, other_command, LOOMWORK_HOME=str(harness.state_directory))
        print(
            "  after the repository is deleted and another project runs: "
            f"{measure_directory_bytes(harness.state_directory) / 10**6:,.0f} MB of files"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cache", "disk"])
    parser.add_argument("--released", type=Path, help="The bin directory of a released version.")
    parser.add_argument("--megabytes", type=int, default=250, help="The size of the project.")
    parser.add_argument("--verify", default="sleep 1", help="The verify command of the disk part.")
    options = parser.parse_args()
    for name, directory in (("Loomwork", BIN_DIRECTORY), ("released", options.released)):
        if directory:
            print(f"{name}: {len(TASK_IDS)} tasks on {WORKER_COUNT} workers", flush=True)
            if "cache" in options.parts:
                benchmark_cache(directory)
            if "disk" in options.parts:
                benchmark_disk(directory, options.megabytes, options.verify)
