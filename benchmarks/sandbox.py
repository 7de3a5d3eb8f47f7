"""Measure the time that each sandbox mode adds to a command in a slot, including building its policy."""

import argparse
import os
import statistics
import time
from contextlib import ExitStack

import trio

from benchmarks.common import open_temporary_harness
from loomwork.memory.project import Project
from loomwork.orchestrator.executors.pools import open_pool
from loomwork.orchestrator.settings import Settings
from loomwork.workers.pool.pool import WorktreePool, WorktreeRole
from loomwork.workers.processes.runner import ProcessSpec, ProcessTimeouts, build_shell_argv
from loomwork.workers.sandbox import require_sandbox

_SETTINGS_BY_LABEL = {"--no-sandbox": False, "default": None, "--sandbox": True}


async def time_empty_command(pool: WorktreePool, project: Project) -> float:
    head, log_path = pool.repository.resolve_head(), project.state_directory / "benchmark.log"
    async with pool.lease_worktree(WorktreeRole.SLOT) as slot:
        if not slot.path.exists():
            await pool.prepare_worktree(slot, head.commit, head.tree, log_path)
        process_spec = ProcessSpec(
            build_shell_argv("true"), slot.path, slot.build_environment(), log_path, ProcessTimeouts(60)
        )
        start_time = time.perf_counter()
        process_exit = await pool.run_command(slot, process_spec)
        assert process_exit.code == 0, log_path.read_text()
        return 1000 * (time.perf_counter() - start_time)


async def compare_modes(project: Project, goal_path: str, repeat_count: int) -> None:
    with ExitStack() as stack:
        pools_by_label = {
            label: stack.enter_context(
                open_pool(project, Settings(sandbox=setting), project.pool_directory, goal_path=goal_path)
            )
            for label, setting in _SETTINGS_BY_LABEL.items()
        }
        durations_by_label: dict[str, list[float]] = {label: [] for label in pools_by_label}
        for _ in range(repeat_count):  # interleaved, so that the machine's load affects each mode equally
            for label, pool in pools_by_label.items():
                durations_by_label[label].append(await time_empty_command(pool, project))
    baseline_ms = statistics.median(durations_by_label["--no-sandbox"])
    for label, durations_ms in durations_by_label.items():
        median_ms = statistics.median(durations_ms)
        print(f"{label:13}{median_ms:6.1f} ms median, {median_ms - baseline_ms:+6.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--worktrees", type=int, default=5, help="the number of the user's linked worktrees")
    options = parser.parse_args()
    require_sandbox()
    with open_temporary_harness() as harness:
        for index in range(options.worktrees):
            harness.run_git("worktree", "add", "--detach", f"../linked-{index}")
        (goal_path := harness.directory / "goal.md").touch()
        os.environ.clear()
        os.environ.update(harness.environment)
        trio.run(compare_modes, Project.containing(harness.root), str(goal_path), options.repeats)


if __name__ == "__main__":
    main()
