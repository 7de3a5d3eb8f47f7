"""Count the agent calls of 8 tasks that each add a changelog line, an import and a test to the same files."""

import argparse
from pathlib import Path

from benchmarks.common import BIN_DIRECTORY, build_fan_command, open_temporary_harness, time_command
from tests.support.harness import build_checklist
from tests.support.merge_projects import MERGE_PROJECTS, SHARED_CACHE_VARIABLES, MergeProject

TASK_IDS = [f"task{number}" for number in range(1, 9)]


def measure_run(project: MergeProject, bin_directory: Path, worker_count: int) -> str:
    with open_temporary_harness(1) as harness:
        harness.commit_files(project.files)
        goal = build_checklist(*TASK_IDS, verify=project.verify)
        agent = harness.create_script(project.agent_script)
        command = build_fan_command(
            harness, goal, agent, "--workers", worker_count, bin_directory=bin_directory
        )
        timing = time_command(harness, command, **SHARED_CACHE_VARIABLES)
        branch = harness.run_git("for-each-ref", "--format=%(refname)", "refs/heads/loomwork")
        for path in project.shared_paths:
            assert all(task_id in harness.read_file(path, branch) for task_id in TASK_IDS), path
        return f"{len(harness.read_artifact('calls').split()):2} agent calls {timing}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--released", type=Path, help="the directory of another version's `fan` command")
    parser.add_argument("--workers", type=int, default=8)
    options = parser.parse_args()
    for language, project in MERGE_PROJECTS.items():
        for name, bin_directory in (("this version", BIN_DIRECTORY), ("released", options.released)):
            if bin_directory:
                print(
                    f"{language:10} {name:12} {measure_run(project, bin_directory, options.workers)}",
                    flush=True,
                )
