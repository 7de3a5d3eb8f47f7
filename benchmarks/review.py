"""Measure each review operation through the CLI, MCP and the dashboard, on goals of several sizes.

In each goal, 3 of every 20 tasks wait for the user. For each task, the project has 5 modules and 10 facts,
and the first task's log has 5 tool calls. The figures are the median wall time, and the mean CPU time and
number of git processes of Loomwork and its children. The browser's CPU time is not included.
The rejection of an early task grades every later commit, so after the first size only the CLI runs it.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.common import BIN_DIRECTORY, open_temporary_harness, read_child_cpu_seconds, time_command
from benchmarks.sample_project import generate_modules, write_facts_file
from loomwork.memory.facts.embedding.model import download_model
from tests.support.harness import CliHarness, build_checklist
from tests.support.mcp_client import connect_mcp_client
from tests.support.review_scenario import EXPECTED_TEXT_CHECK
from tests.support.ui_drivers import launch_browser, open_page, read_dashboard_url

_READ_REPEAT_COUNT = 5
_SEARCH_TEXT = "refund queue"
_REBUILD = "reject, an early task"
_TASK_PREFIXES_BY_REMAINDER = {17: "greet", 18: "ask", 19: "ask"}
_AGENT_SCRIPT = """
    case $LOOMWORK_TASK_ID in
        greet*) echo hi > greeting; echo hi > tests/expected;;
        ask*) echo "LOOMWORK_QUESTION: Which port?";;
        *) seq -f "value_%g = 1" 30 > "app/$LOOMWORK_TASK_ID.py";;
    esac
    test $LOOMWORK_TASK_ID != add0 || cat "$ARTIFACTS/log"
"""
# The command's arguments, and the MCP tool with its arguments, by operation.
_READS = {
    "status": ("status", "run_watch", {}),
    "show": ("show add1", None, {}),
    "diff, a task": ("diff add1", "run_diff", {"task": "add1"}),
    "diff, the goal": ("diff", "run_diff", {}),
    "inbox": ("inbox", "run_inbox", {}),
    "logs --transcript": ("logs add0 --transcript", None, {}),
    "memory search": ("memory search refunds", "memory_search", {"query": _SEARCH_TEXT}),
    "code search": ("code search refund", "code_search", {"text": _SEARCH_TEXT}),
}
_WRITES = {
    "approve": ("approve greet17", "run_approve", {"task": "greet17"}),
    "reject, a waiting task": ("reject ask18", "run_reject", {"task": "ask18"}),
    _REBUILD: ("reject add1", "run_reject", {"task": "add1"}),
    "answer": ("answer ask19 8080", "run_answer", {"task": "ask19", "text": "8080"}),
    "retry --note": ("retry add2 --note Shorten", "run_retry", {"task": "add2", "note": "Shorten"}),
    "apply": ("apply", None, {}),
}
# The URL, and a selector that matches once the content is shown.
_PAGE_READS = {
    "status": ("goals?goal=goal", ".task-table"),
    "show": ("goals?goal=goal&task=add1", ".evidence .check"),
    "diff, a task": ("goals?goal=goal&task=add1&attempt=1&part=Diff", "td.code"),
    "diff, the goal": ("goals?goal=goal&view=Changes", "td.code"),
    "inbox": ("goals", ".inbox-item"),
    "logs --transcript": ("goals?goal=goal&task=add0&attempt=1", ".transcript"),
    "memory search": (f"memory?q={_SEARCH_TEXT}", ".fact-table"),
    "code search": (f"code?q={_SEARCH_TEXT}", ".columns li"),
}
# The task, the button's label, and the text to enter.
_PAGE_WRITES = {
    "approve": ("greet17", "Approve", ""),
    "reject, a waiting task": ("ask18", "Reject", ""),
    _REBUILD: ("add1", "Reject", ""),
    "answer": ("ask19", "Answer", "8080"),
    "retry --note": ("add2", "Request changes", "Shorten"),
    "apply": ("", "Apply", ""),
}


@dataclass(frozen=True)
class OperationTimer:
    harness: CliHarness
    interface: str
    server_pid: int | None = None  # None if each operation is a child process

    def measure_read(self, name: str, operation: Callable[[], object]) -> None:
        operation()
        self.measure_operation(name, operation, _READ_REPEAT_COUNT)

    def measure_operation(self, name: str, operation: Callable[[], object], repeat_count: int = 1) -> None:
        trace_path = Path(self.harness.environment["GIT_TRACE"])
        trace_path.write_text("")
        start_cpu_seconds, durations_seconds = self._read_cpu_seconds(), []
        for _ in range(repeat_count):
            start_time = time.perf_counter()
            operation()
            durations_seconds.append(time.perf_counter() - start_time)
        cpu_seconds = (self._read_cpu_seconds() - start_cpu_seconds) / repeat_count
        git_count = trace_path.read_bytes().count(b"trace: built-in: git ") / repeat_count
        print(
            f"  {self.interface:9}{name:24}{1000 * statistics.median(durations_seconds):8,.0f} ms wall"
            f"{1000 * cpu_seconds:8,.0f} ms CPU{git_count:6,.0f} git",
            flush=True,
        )

    def _read_cpu_seconds(self) -> float:
        if self.server_pid:
            return sum(psutil.Process(self.server_pid).cpu_times()[:4])
        return read_child_cpu_seconds()


def run_goal(harness: CliHarness, task_count: int, bin_directory: Path) -> None:
    modules = generate_modules(5 * task_count)
    task_ids = (f"{_TASK_PREFIXES_BY_REMAINDER.get(index % 20, 'add')}{index}" for index in range(task_count))
    files = {"greeting": "hello\n", "tests/expected": "hello\n", "check.sh": EXPECTED_TEXT_CHECK, **modules}
    harness.create_project(build_checklist(*task_ids, verify="sh check.sh"), files)
    with (harness.artifact_directory / "log").open("w") as log:
        for call_id in map(str, range(5 * task_count)):
            for role, block in {
                "assistant": {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "ls"}},
                "user": {"type": "tool_result", "tool_use_id": call_id, "content": "app/m1.py\n" * 100},
            }.items():
                print(json.dumps({"type": role, "message": {"content": [block]}}), file=log)
    command = [bin_directory / "fan", "goal.md", "--agent", harness.create_script(_AGENT_SCRIPT)]
    result = subprocess.run(
        [*command, "--workers", "2", "--attempts", "1", "--json"],
        cwd=harness.root,
        env=harness.environment,
        capture_output=True,
    )
    done_count = sum(task["state"] == "done" for task in json.loads(result.stdout)["tasks"])
    assert done_count == task_count * 17 // 20, result.stderr[-2000:]
    facts_path = write_facts_file(harness, 10 * task_count)
    time_command(harness, [str(bin_directory / "loomwork"), "memory", "import", str(facts_path)])
    harness.environment["GIT_TRACE"] = str(harness.directory / "git-trace")


def create_command(harness: CliHarness, bin_directory: Path, arguments: str) -> Callable[[], object]:
    return partial(time_command, harness, [str(bin_directory / "loomwork"), *arguments.split()])


def benchmark_cli(harness: CliHarness) -> None:
    timer = OperationTimer(harness, "CLI")
    for name, (arguments, *_) in _READS.items():
        timer.measure_read(name, create_command(harness, BIN_DIRECTORY, arguments))
    for name, (arguments, *_) in _WRITES.items():
        timer.measure_operation(name, create_command(harness, BIN_DIRECTORY, arguments))


def benchmark_mcp(harness: CliHarness, skipped_name: str | None = None) -> None:
    with connect_mcp_client(harness) as client:
        timer = OperationTimer(harness, "MCP", client.process.pid)
        for operations, measure in ((_READS, timer.measure_read), (_WRITES, timer.measure_operation)):
            for name, (_, tool, arguments) in operations.items():
                if tool and name != skipped_name:
                    measure(name, partial(client.call_tool, tool, **arguments))


def benchmark_page(harness: CliHarness, skipped_name: str | None = None) -> None:
    """A read loads the whole page. A decision is timed from its confirmation to its result."""
    server = harness.start_cli("dashboard", "--json")
    url, timer = read_dashboard_url(server), OperationTimer(harness, "page", server.process.pid)
    with closing(harness), launch_browser(shutil.which("chromium")) as browser, open_page(browser) as page:
        page.set_default_timeout(600_000)

        def wait_for_element(selector: str) -> None:
            """Poll on each frame. `wait_for_selector` backs off, which would add to the time."""
            page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)

        def load_page(path: str, selector: str) -> None:
            page.goto("about:blank")
            page.goto(f"{url}#/{path}")
            wait_for_element(selector)

        def confirm_decision(label: str) -> None:
            page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()
            wait_for_element(".toast.success, .toast.danger")
            assert page.locator(".toast.success").count(), page.inner_text(".toast")

        for name, (path, selector) in _PAGE_READS.items():
            timer.measure_read(name, partial(load_page, path, selector))
        for name, (task, label, text) in _PAGE_WRITES.items():
            if name == skipped_name:
                continue
            load_page(f"goals?goal=goal&task={task}", ".page-heading button")
            page.locator(".page-heading").get_by_role("button", name=label, exact=True).click()
            if text:
                page.get_by_role("dialog").get_by_role("textbox").fill(text)
            page.wait_for_selector("dialog form > .actions > button:last-child:enabled")
            timer.measure_operation(name, partial(confirm_decision, label))


def compare_with_released(
    harness: CliHarness, released_harness: CliHarness, released_directory: Path
) -> None:
    for name in ("status", "show"):
        for interface, project, bin_directory in (
            ("CLI", harness, BIN_DIRECTORY),
            ("released", released_harness, released_directory),
        ):
            command = create_command(project, bin_directory, _READS[name][0])
            OperationTimer(project, interface).measure_operation(name, command, 3 * _READ_REPEAT_COUNT)


@contextmanager
def restore_project_on_exit(harness: CliHarness) -> Iterator[None]:
    backup_directory = harness.directory / "backup"
    for directory in (harness.root, harness.state_directory):
        shutil.copytree(directory, backup_directory / directory.name, symlinks=True)
    yield
    for directory in (harness.root, harness.state_directory):
        shutil.rmtree(directory)
        (backup_directory / directory.name).rename(directory)
    harness.run_git("update-index", "--refresh")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[20, 200], help="multiples of 20")
    parser.add_argument(
        "--released",
        type=Path,
        help="the bin directory of a released version; only compare `status` and `show`",
    )
    options = parser.parse_args()
    for task_count in options.tasks:
        print(f"{task_count} tasks", flush=True)
        with open_temporary_harness() as harness:
            harness.environment["LOOMWORK_MODEL_DIR"] = str(download_model())
            run_goal(harness, task_count, BIN_DIRECTORY)
            if options.released:
                with open_temporary_harness() as released_harness:
                    run_goal(released_harness, task_count, options.released)
                    compare_with_released(harness, released_harness, options.released)
                continue
            skipped_name = None if task_count == options.tasks[0] else _REBUILD
            with restore_project_on_exit(harness):
                benchmark_cli(harness)
            with restore_project_on_exit(harness):
                benchmark_mcp(harness, skipped_name)
            benchmark_page(harness, skipped_name)


if __name__ == "__main__":
    main()
