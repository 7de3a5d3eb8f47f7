"""Measure the CPU time of `fan --dry-run` and of one tick, in each plan format, at 100 and 1,000 tasks.

The dry run is called in this process, so its time excludes the imports. Also read 5,000 tasks in each
Markdown dialect.
"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import open_temporary_harness
from benchmarks.plans import FORMAT_NAMES, MARKDOWN_GENERATORS, write_plan
from loomwork.orchestrator.cli.commands.run import fan
from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.reader import read_goal

TASK_COUNTS = (100, 1_000)
TICK_COUNT = 10
MAX_GROWTH = 15  # for ten times the tasks
LARGE_TASK_COUNT = 5_000
MAX_LARGE_READ_SECONDS = 1.0


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def execute_dry_run(goal_path: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            fan([str(goal_path), "--agent", "true", "--verify", "true", "--dry-run"])
        except SystemExit as exit_request:
            assert not exit_request.code


def measure_tick_seconds(goal_path: Path, task_count: int) -> float:
    """Return the mean time of a tick when half of the tasks are done."""
    goal_file = GoalFile(goal_path)
    task_ids = [task.id for task in goal_file.goal.tasks]
    assert len(task_ids) == task_count
    done_ids = set(task_ids[: task_count // 2])
    goal_file.sync_checkboxes(done_ids)

    def tick_tasks() -> None:
        for task_id in task_ids[task_count // 2 :][:TICK_COUNT]:
            done_ids.add(task_id)
            assert not goal_file.sync_checkboxes(done_ids)

    return measure_cpu_seconds(tick_tasks) / TICK_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", choices=FORMAT_NAMES, metavar="FORMAT", help="by default, all")
    has_missed_target = False
    format_names = parser.parse_args().formats or FORMAT_NAMES
    print(f"{'CPU ms':16}{'dry run: 100':>13}{'1,000':>8}{'tick: 100':>12}{'1,000':>8}{'read: 5,000':>14}")
    with open_temporary_harness() as harness, contextlib.chdir(harness.root):
        os.environ.update(harness.environment)

        def create_plan(format_name: str, task_count: int) -> Path:
            return write_plan(Path(tempfile.mkdtemp(dir=harness.directory)), format_name, task_count)

        for name in format_names:
            execute_dry_run(create_plan(name, 10))  # imports the format's modules
            paths = [create_plan(name, task_count) for task_count in TASK_COUNTS]
            dry_runs = [measure_cpu_seconds(partial(execute_dry_run, path)) for path in paths]
            ticks = list(map(measure_tick_seconds, paths, TASK_COUNTS, strict=True))
            has_missed_target |= any(large > MAX_GROWTH * small for small, large in (dry_runs, ticks))
            row = f"{name:16}{1000 * dry_runs[0]:13.0f}{1000 * dry_runs[1]:8.0f}"
            row += f"{1000 * ticks[0]:12.1f}{1000 * ticks[1]:8.1f}"
            if name in MARKDOWN_GENERATORS:
                read_seconds = measure_cpu_seconds(partial(read_goal, create_plan(name, LARGE_TASK_COUNT)))
                has_missed_target |= read_seconds > MAX_LARGE_READ_SECONDS
                row += f"{1000 * read_seconds:14.0f}"
            print(row, flush=True)
    sys.exit(has_missed_target)


if __name__ == "__main__":
    main()
