"""Measure a run of 32 tasks on 4 workers, beside bare git, a released version and a peer orchestrator."""

import argparse
import random
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.common import (
    BIN_DIRECTORY,
    Timing,
    build_fan_command,
    build_instant_goal,
    open_cloned_harness,
    open_temporary_harness,
    time_command,
)
from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness, build_checklist

TASK_IDS, WORKER_COUNT = [f"t{number}" for number in range(32)], 4
FILE_COUNTS_BY_PART = {"small": 50, "large": 30_000}
PARTS = (*FILE_COUNTS_BY_PART, "makespan")

# The minimum git commands needed to grade each merged tree, run sequentially on existing worktrees.
BARE_GIT_SCRIPT = """
    set -e
    reset_worktree() { git -C ../$1 checkout -qf --detach $2; git -C ../$1 clean -qffdx; }
    tip=$(git rev-parse HEAD); parent=$tip
    for task in $TASKS; do
        reset_worktree slot $parent
        (cd ../slot; echo $task > $task.txt; git add -A)
        snapshot=$(git commit-tree -p $parent -m $task $(git -C ../slot write-tree))
        git update-ref refs/bare/$task $snapshot
        parent=$tip
        tip=$(git commit-tree -p $tip -m $task $(git merge-tree --write-tree $tip $snapshot))
        reset_worktree lane $tip
        git update-ref refs/bare/tip $tip
    done
"""
# A peer orchestrator calls `claude`, and expects it to commit.
FAKE_CLAUDE_SCRIPT = """#!/bin/sh
task=$({ echo "$*"; cat; } | grep -oE 'write-t[0-9]+-[0-9.]+s' | head -1)
seconds=${task##*-}; sleep ${seconds%s}
echo $task > $task.txt; git add -A; git commit -qm $task; echo $task >> "$ARTIFACTS/peer"
echo '{"type": "result", "result": "done", "usage": {"input_tokens": 1, "output_tokens": 1}}'
"""


def run_peer(harness: CliHarness, peer: str, durations_seconds: list[float]) -> Timing:
    (harness.artifact_directory / "claude").write_text(FAKE_CLAUDE_SCRIPT)
    (harness.artifact_directory / "claude").chmod(0o755)
    titles = [f"write-{task}-{duration}s" for task, duration in zip(TASK_IDS, durations_seconds, strict=True)]
    tasks_path = harness.artifact_directory / "tasks.yaml"
    tasks_path.write_text(
        "tasks:\n" + "".join(f"  - title: {title}\n    parallel_group: 1\n" for title in titles)
    )
    start_commit = harness.run_git("rev-parse", "HEAD")
    timing = time_command(
        harness,
        peer,
        TASKS_YAML=str(tasks_path),
        PATH=f"{harness.artifact_directory}:{harness.environment['PATH']}",
    )
    assert set(harness.read_artifact("peer").split()) == set(titles), "the peer did not run every task"
    (harness.artifact_directory / "peer").unlink()
    harness.run_git("reset", "--hard", start_commit)
    harness.run_git("clean", "-ffdx")
    return timing


def run_version(harness: CliHarness, bin_directory: Path, goal: str, agent_script: str) -> Timing:
    command = build_fan_command(harness, goal, agent_script, "--setup", "none", bin_directory=bin_directory)
    # Each version has its own state directory, since an older one cannot read a newer journal.
    state_name = "state" if bin_directory == BIN_DIRECTORY else "released-state"
    return time_command(harness, command, LOOMWORK_HOME=str(harness.directory / state_name))


def benchmark_overhead(
    harness: CliHarness, bin_directories_by_name: dict[str, Path], peer: str | None, round_count: int
) -> None:
    def run_instant_tasks(bin_directory: Path) -> Timing:
        return run_version(harness, bin_directory, build_instant_goal(len(TASK_IDS)), WRITE_FILE_SCRIPT)

    print(f"{len(harness.list_files('HEAD')):,} files, instant agent and verify")
    for worktree in ("slot", "lane"):
        harness.run_git("worktree", "add", "--detach", f"../{worktree}")
    runners_by_name = {
        **{name: partial(run_instant_tasks, path) for name, path in bin_directories_by_name.items()},
        "bare git": partial(time_command, harness, BARE_GIT_SCRIPT, TASKS=" ".join(TASK_IDS)),
    }
    for name, run in runners_by_name.items():
        print(f"  {name:9} {run()}, the first time")
    if peer:
        runners_by_name["peer"] = partial(run_peer, harness, peer, [0] * len(TASK_IDS))
    results = [{name: run() for name, run in runners_by_name.items()} for _ in range(round_count)]
    timings_by_name = {
        name: Timing.from_median([result[name] for result in results]) for name in runners_by_name
    }
    for name, timing in timings_by_name.items():
        print(f"  {name:9} {timing}")
    cpu_ratio = timings_by_name["Loomwork"].cpu_seconds / timings_by_name["bare git"].cpu_seconds
    print(f"  CPU over bare git: {cpu_ratio:.2f}")
    if peer:
        print(
            "  faster than the peer: "
            f"{timings_by_name['peer'].wall_seconds / timings_by_name['Loomwork'].wall_seconds:.1f} times"
        )


def benchmark_makespan(bin_directories_by_name: dict[str, Path], peer: str | None, round_count: int) -> None:
    print("Agents sleep 1 to 6 s, verify 1 s")
    agent_script = f"sleep ${{LOOMWORK_TASK#*-}}; {WRITE_FILE_SCRIPT}"
    ratios_by_name = defaultdict(list)
    for seed in range(round_count):
        generator = random.Random(seed)
        durations_seconds = [round(generator.uniform(1, 6), 1) for _ in TASK_IDS]
        goal = build_checklist(
            *(f"{task}-{duration}" for task, duration in zip(TASK_IDS, durations_seconds, strict=True)),
            verify="sleep 1",
        )
        # At best, no worker is ever idle, and then the last task is verified.
        lower_bound = sum(durations_seconds) / WORKER_COUNT + 1
        with open_temporary_harness() as harness:
            timings_by_name = {
                name: run_version(harness, path, goal, agent_script)
                for name, path in bin_directories_by_name.items()
            }
            if peer:
                timings_by_name["peer"] = run_peer(harness, peer, durations_seconds)
        for name, timing in timings_by_name.items():
            ratios_by_name[name].append(timing.wall_seconds / lower_bound)
            print(f"  seed {seed}, {name}: {timing.wall_seconds:.1f} s, lower bound {lower_bound:.1f} s")
    for name, ratios in ratios_by_name.items():
        print(f"  {name}: makespan over its lower bound: {statistics.median(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="the default is all, or only --repository")
    parser.add_argument("--repository", type=Path, help="a git repository, whose clone is measured too")
    parser.add_argument("--released", type=Path, help="the bin directory of a released version")
    parser.add_argument("--peer", help="a shell command that runs the tasks in $TASKS_YAML with `claude`")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    parts = options.parts or (() if options.repository else PARTS)
    versions = {"Loomwork": BIN_DIRECTORY} | ({"released": options.released} if options.released else {})
    fixtures = [open_temporary_harness(count) for part, count in FILE_COUNTS_BY_PART.items() if part in parts]
    if options.repository:
        fixtures.append(open_cloned_harness(options.repository))
    for fixture in fixtures:
        with fixture as harness:
            benchmark_overhead(harness, versions, options.peer, options.rounds)
    if "makespan" in parts:
        benchmark_makespan(versions, options.peer, options.rounds)


if __name__ == "__main__":
    main()
