"""Time how long 1 and 4 workers need to bring a repository's ruff findings to zero.

    python -m benchmarks.metric_search REPOSITORY --verify COMMAND --select RULES [--paths PATH...]

Each attempt of the scripted agent takes 5 s and fixes one file, so ruff must be able to fix all of RULES.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import BIN_DIRECTORY, Timing, time_command
from tests.support.harness import RESULT_BRANCH, CliHarness

WORKER_COUNTS = (1, 4)
# It knows only its prompt: it takes the first file of its share, or else the file with its rank.
AGENT_SCRIPT = r"""
    prompt=$(cat)
    echo attempt >> "$ARTIFACTS/attempts"
    sleep "$AGENT_SECONDS"
    file=$(echo "$prompt" | sed -n '/^Your share of the files/,/^#/s/^- //p' | head -1)
    rank=$(echo "$prompt" | sed -n 's/^You are agent \([0-9]*\) of.*/\1/p')
    [ -n "$file" ] || file=$($LINT | sed -n 's/:[0-9]*:[0-9]*: .*//p' | uniq | sed -n "${rank:-1}p")
    [ -z "$file" ] || ruff check --quiet --no-cache --isolated --select "$RULES" --fix --unsafe-fixes "$file"
"""


def measure_search(options: argparse.Namespace, worker_count: int) -> Timing:
    lint_command = shlex.join(
        [
            "ruff",
            "check",
            "--no-cache",
            "--isolated",
            "--output-format=concise",
            f"--select={options.select}",
            *options.paths,
        ]
    )
    with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as directory:
        harness = CliHarness(Path(directory))
        harness.run_git("fetch", "--quiet", str(options.repository.resolve()), options.revision)
        harness.run_git("checkout", "--quiet", "-B", "main", "FETCH_HEAD")
        harness.write_files({"goal.md": f"# Fix ruff's findings\n\nMINIMIZE: {lint_command}\nTARGET: 0\n"})
        timing = time_command(
            harness,
            [
                *(str(BIN_DIRECTORY / "orchestrate"), "goal.md", "--workers", str(worker_count)),
                *(
                    "--verify",
                    options.verify,
                    "--setup",
                    options.setup,
                    "--agent",
                    harness.create_script(AGENT_SCRIPT),
                ),
            ],
            LINT=lint_command,
            RULES=options.select,
            AGENT_SECONDS=str(options.agent_seconds),
        )
        subjects = harness.list_landed_subjects()
        harness.run_git("checkout", "--quiet", RESULT_BRANCH)
        if not subjects or subprocess.call(
            lint_command, shell=True, cwd=harness.root, env=harness.environment, stdout=subprocess.DEVNULL
        ):
            sys.exit("The base has no findings, or the result branch still has some.")
        attempt_count = len(harness.read_artifact("attempts").split())
        print(
            f"{worker_count} workers: {timing}, {attempt_count} attempts, {len(subjects)} commits; "
            f"first: {subjects[0]}"
        )
        return timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=Path, help="it is only read")
    parser.add_argument("--verify", required=True)
    parser.add_argument("--select", required=True, help="ruff's rules")
    parser.add_argument("--paths", nargs="+", default=["."], help="the files and directories to lint")
    parser.add_argument("--setup", default="none")
    parser.add_argument("--revision", default="HEAD")
    parser.add_argument("--agent-seconds", type=float, default=5)
    options = parser.parse_args()
    serial, parallel = (measure_search(options, worker_count) for worker_count in WORKER_COUNTS)
    print(f"Speedup: {serial.wall_seconds / parallel.wall_seconds:.2f}")


if __name__ == "__main__":
    main()
