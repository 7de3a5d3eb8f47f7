"""Measure `import`, `pr` and a `watch` poll through CLI and MCP, on the loopback forges of the tests.

Each scenario runs at its size and at ten times that. The CPU time includes git and excludes the forge. The
delay between writes to GitHub is disabled.
"""

import argparse
import json
import re
import tempfile
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from benchmarks.common import BIN_DIRECTORY, build_fan_command, open_temporary_harness, time_command
from loomwork.orchestrator.operations.publishing.markers import PullRequestMarker, format_marker
from loomwork.orchestrator.operations.watching.planning import get_issue_branch
from tests.support.forges.gitea import start_gitea
from tests.support.forges.github_server import start_github
from tests.support.forges.hosted_repository import HostedRepository
from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, CliHarness, build_checklist
from tests.support.mcp_client import McpClient, connect_mcp_client

_LABEL = "agent"
# Gitea itself needs about 0.5 s of CPU for each pull request, so it runs only on request: gitea:cli:2.
_DEFAULT_SCENARIOS = ("github:cli:5", "github:mcp:5")
# Each measured Python process imports this as `sitecustomize`, and appends JSON lines to $PROBE_LOG.
_PROBE_SOURCE = """
import atexit, json, os, sys
from loomwork.orchestrator.forge.rate_limits import RateLimiter

def write_record(**record):
    with open(os.environ["PROBE_LOG"], "a") as log:
        print(json.dumps(record), file=log)

def count_request(self, *, is_write, acquire=RateLimiter.acquire):
    write_record(request_count=1)
    acquire(self, is_write=False)

def count_git_process(event, arguments):
    if event == "subprocess.Popen" and arguments[1][0] == "git":
        write_record(git_count=1)

RateLimiter.acquire = count_request
sys.addaudithook(count_git_process)
atexit.register(lambda: write_record(cpu_seconds=sum(os.times()[:4])))
"""


@dataclass(frozen=True)
class OperationProfiler:
    """Runs an operation through one interface, and prints its cost."""

    harness: CliHarness
    label: str
    mcp_client: McpClient | None  # None selects the CLI

    def measure_operation(self, name: str, command: str, **parameters: str | bool) -> None:
        log_path = Path(self.harness.environment["PROBE_LOG"])
        log_path.write_text("")
        start_cpu_seconds = self._read_server_cpu_seconds()
        self._run_operation(command, parameters)
        records = list(map(json.loads, log_path.read_text().splitlines()))
        cpu_seconds, git_count, request_count = (
            sum(record.get(key, 0) for record in records)
            for key in ("cpu_seconds", "git_count", "request_count")
        )
        cpu_seconds += self._read_server_cpu_seconds() - start_cpu_seconds
        print(f"{self.label:12}{name:44}{cpu_seconds:7.2f}{git_count:6}{request_count:10}", flush=True)

    def _run_operation(self, command: str, parameters: dict[str, str | bool]) -> None:
        if not self.mcp_client:
            flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in parameters.items()]
            flags += ["--once"] * (command == "watch")
            time_command(self.harness, [str(BIN_DIRECTORY / "loomwork"), command, *flags])
        elif command == "watch":
            status = self.mcp_client.call_tool("run_issues", seconds=600, **parameters)
            assert status["result"]["exit_code"] == 0, status
        else:
            self.mcp_client.call_tool(f"run_{command}", **parameters)

    def _read_server_cpu_seconds(self) -> float:
        return sum(psutil.Process(self.mcp_client.process.pid).cpu_times()[:4]) if self.mcp_client else 0


def benchmark_issues(profiler: OperationProfiler, hosted: HostedRepository, count: int) -> None:
    """Create `count` issues that have a pull request, and then `count` issues that are blocked."""
    numbers = [hosted.create_issue(f"Issue {index}", "Details", labels=[_LABEL]) for index in range(count)]
    refspecs = (f"{RESULT_BRANCH}:refs/heads/{get_issue_branch(number)}" for number in numbers)
    hosted.run_git("push", "-q", "origin", *refspecs, cwd=profiler.harness.root)
    for number in numbers:
        branch = get_issue_branch(number)
        hosted.create_pull_request(branch, format_marker(PullRequestMarker(branch, issue_number=number)))
    profiler.measure_operation(f"watch, {count} idle pull requests", "watch", label=_LABEL)
    for number in numbers:
        hosted.add_dependency(hosted.create_issue("Blocked", "Details", labels=[_LABEL]), number)
    profiler.measure_operation(f"watch, also {count} waiting issues", "watch", label=_LABEL)
    profiler.measure_operation(f"import, {2 * count} issues", "import", label=_LABEL, output="issues.md")
    (profiler.harness.root / "issues.md").unlink()


def benchmark_publishing(profiler: OperationProfiler, hosted: HostedRepository, task_count: int) -> None:
    for suffix in ("", ", unchanged"):
        profiler.measure_operation(f"pr, {task_count} tasks{suffix}", "pr")
    with hosted.open_client() as forge:
        forge.update_pull_request(forge.find_pull_request(RESULT_BRANCH), is_open=False)
    for suffix in ("", ", unchanged"):
        profiler.measure_operation(f"pr --stack, {task_count} tasks{suffix}", "pr", stack=True)


def run_scenario(harness: CliHarness, hosted: HostedRepository, interface: str, size: int) -> None:
    harness.run_git("remote", "remove", "origin", check=False)
    hosted.connect_harness(harness)
    with connect_mcp_client(harness) if interface == "mcp" else nullcontext() as client:
        profiler = OperationProfiler(harness, f"{hosted.kind} {interface}", client)
        benchmark_issues(profiler, hosted, size)
        benchmark_publishing(profiler, hosted, size)


def prepare_harness(harness: CliHarness, task_count: int) -> CliHarness:
    """Run a goal of `task_count` tasks, and enable the probe for later commands."""
    goal = build_checklist(*(f"t{index}" for index in range(task_count)), verify="true")
    time_command(harness, build_fan_command(harness, goal, WRITE_FILE_SCRIPT, "--branch", RESULT_BRANCH))
    (probe_directory := harness.directory / "probe").mkdir()
    (probe_directory / "sitecustomize.py").write_text(_PROBE_SOURCE)
    harness.environment |= {
        "PYTHONPATH": str(probe_directory),
        "PROBE_LOG": str(probe_directory / "log"),
        "LOOMWORK_AGENT": "false",
        "LOOMWORK_VERIFY": "true",
    }
    return harness


def parse_scenario(text: str) -> tuple[str, str, int]:
    if not (match := re.fullmatch(r"(github|gitea):(cli|mcp):([1-9][0-9]*)", text)):
        raise argparse.ArgumentTypeError(f"expected FORGE:INTERFACE:SIZE, such as gitea:cli:5, got {text!r}")
    return match[1], match[2], int(match[3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", type=parse_scenario, help=f"by default: {' '.join(_DEFAULT_SCENARIOS)}"
    )
    scenarios = parser.parse_args().scenarios or map(parse_scenario, _DEFAULT_SCENARIOS)
    with ExitStack() as stack:
        get_gitea = cache(lambda: stack.enter_context(start_gitea()))
        get_harness = cache(lambda size: prepare_harness(stack.enter_context(open_temporary_harness()), size))
        print(f"{'CPU s':>63}{'git':>6}{'requests':>10}")
        for kind, interface, base_size in scenarios:
            for size in (base_size, 10 * base_size):
                directory = Path(tempfile.mkdtemp(dir=get_harness(size).directory))
                if kind == "gitea":
                    hosted = get_gitea().create_repository(directory)
                else:
                    hosted = stack.enter_context(start_github(directory)).repository
                run_scenario(get_harness(size), hosted, interface, size)


if __name__ == "__main__":
    main()
