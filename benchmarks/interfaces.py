"""Measure the latency of each feature through each interface, at 1 and 10 times a typical project size."""

import argparse
import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import anyio
import psutil

from benchmarks.common import (
    BIN_DIRECTORY,
    build_fan_command,
    build_instant_goal,
    measure_median_ms,
    open_temporary_harness,
    time_command,
)
from benchmarks.sample_project import generate_lesson, generate_phrase, populate_lessons, populate_project
from loomwork.memory.facts import open_memory
from loomwork.memory.facts.embedding.model import download_model
from loomwork.memory.lessons import LessonStore
from loomwork.memory.project import Project
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.operations.finding import search
from loomwork.orchestrator.context import open_project_resources
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.hooks import get_hook_command
from loomwork.orchestrator.hosts.config.launch_commands import HOOK_MODULE
from loomwork.orchestrator.run.prompts.briefing import BriefingBuilder
from loomwork.orchestrator.supervisor.jobs import AttemptSpec
from loomwork.workers.agents.base import ToolEndpoint
from loomwork.workers.agents.hook_config import build_relay_argv
from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness, build_checklist, wait_until
from tests.support.mcp_client import connect_mcp_client
from tests.support.ui_drivers import PseudoTerminal, launch_browser, open_page, start_dashboard

_QUERY = "refund queue"
_REQUEST = "Fix the refund queue"


def print_timing(name: str, milliseconds: float) -> None:
    print(f"  {name:44}{milliseconds:8.1f} ms")


def benchmark_goal(harness: CliHarness, scale_factor: int) -> None:
    task_ids = [f"t{index}" for index in range(100 * scale_factor)]
    command = build_fan_command(harness, build_checklist(*task_ids, verify="true"), WRITE_FILE_SCRIPT)
    print_timing("fan, for each task", 1000 * time_command(harness, command).wall_seconds / len(task_ids))


def benchmark_cli(harness: CliHarness) -> None:
    for command in (
        "--help",
        "status",
        "show t1",
        "memory recall refunds",
        "memory save Something.",
        "memory search refunds",
        "memory lessons",
        "memory briefed",
        "wiki query refund",
        "code dependants app/m1.py",
        "code search refund",
        "skill search refund",
        "workflow classify fix",
        "workflow context refund",
        "output meter",
    ):
        print_timing(
            f"loomwork {command}",
            measure_median_ms(
                partial(time_command, harness, [str(BIN_DIRECTORY / "loomwork"), *command.split()]), 7
            ),
        )


def benchmark_mcp_startup(harness: CliHarness) -> None:
    def measure_startup() -> float:
        start_time = time.perf_counter()
        with connect_mcp_client(harness) as client:
            client.list_tools()
            return time.perf_counter() - start_time

    import_command = [sys.executable, "-c", "import mcp, os; os._exit(0)"]
    pairs = [(measure_startup(), time_command(harness, import_command).wall_seconds) for _ in range(15)]
    for name, seconds in zip(
        ("MCP: start to tools/list", "import mcp, alone"), zip(*pairs, strict=True), strict=True
    ):
        print_timing(name, 1000 * statistics.median(seconds))


def benchmark_mcp(harness: CliHarness) -> None:
    with connect_mcp_client(harness) as client:
        for name, arguments in {
            "memory_recall": {"query": _QUERY},
            "memory_search": {"query": _QUERY},
            "memory_lessons": {},
            "memory_briefed": {},
            "wiki_query": {"question": _QUERY},
            "skill_search": {"query": _QUERY},
            "code_outline": {"path": "app/m1.py"},
            "code_dependants": {"file": "app/m1.py"},
            "code_search": {"text": _QUERY},
            "list_team_worktrees": {},
            "load_session": {},
            "task_context": {"request": _REQUEST},
            "classify_task": {"request": _REQUEST},
            "workflow_phase": {"name": "plan"},
        }.items():
            print_timing(f"MCP: {name}", measure_median_ms(partial(client.call_tool, name, **arguments), 31))
        requests = (f"Fix the {generate_phrase(37 * index)}" for index in count())
        print_timing(
            "MCP: task_context, a new request each time",
            measure_median_ms(lambda: client.call_tool("task_context", request=next(requests)), 31),
        )

        def measure_after_write(path: Path, number: int) -> float:
            path.write_text(f"import app.m{number}\n")
            return measure_median_ms(partial(client.call_tool, "code_dependants", file="app/m1.py"), 1)

        for label, paths in {
            "an edit": [harness.root / "app/m2.py"] * 15,
            "a new file": [harness.root / f"app/new{index}.py" for index in range(15)],
        }.items():
            durations_ms = [measure_after_write(path, number) for number, path in enumerate(paths)]
            print_timing(f"MCP: code_dependants, after {label}", statistics.median(durations_ms))
    harness.run_git("restore", "app/m2.py")
    harness.run_git("clean", "-fq", "app")
    print_timing(
        "git status, alone",
        measure_median_ms(partial(harness.run_git, "--no-optional-locks", "status", "--porcelain"), 31),
    )


def benchmark_library(harness: CliHarness) -> None:
    async def measure_facts() -> None:
        async with open_memory(harness.root) as memory:
            facts = memory.as_caller().facts
            print_timing("library: recall", measure_median_ms(partial(facts.recall, _QUERY), 31))
            texts = (
                f"The {generate_phrase(index)} report of group{index} is sent at noon." for index in count()
            )
            print_timing("library: save", measure_median_ms(lambda: facts.save_fact(next(texts)), 31))

    with patch.dict(os.environ, harness.environment, clear=True):
        anyio.run(measure_facts)
        project = Project.containing(harness.root)
        wiki, titles = project.wiki(), (f"Note {index}" for index in count())
        for name, call in {
            "wiki query": partial(wiki.query, _QUERY),
            "wiki ingest": lambda: wiki.ingest_page(next(titles), "See [[p1]]."),
            "wiki lint": wiki.lint_pages,
            "code dependants": partial(project.code_graph().list_dependants, "app/m1.py"),
            "skill search": partial(search, Library(harness.root), _QUERY),
        }.items():
            print_timing(f"library: {name}", measure_median_ms(call, 15))


def benchmark_lessons(harness: CliHarness) -> None:
    """Only a run records lessons and briefs tasks with them, so call the classes that it calls."""

    async def measure_lessons() -> None:
        async with open_project_resources(harness.root, is_for_run=True) as resources:
            lesson_store, numbers = LessonStore(await resources.get_store()), count(10**6)
            builder = BriefingBuilder(resources, 1500, "goal", "Fix the open bugs")
            head, durations = resources.project.repository.resolve_head(), []
            for index in range(31):
                task = Task(f"t{index}", f"Fix the {generate_phrase(index)} in app/m{index}.py")
                spec, start_time = AttemptSpec(task, 1, "agent", None, head, None, None), time.perf_counter()
                briefing = await builder.build_task_briefing(task, head.commit, None, spec)
                durations.append(time.perf_counter() - start_time)
                assert "fails when the input is empty" in briefing, "the briefing contains no lesson"
            print_timing("run: brief a task", 1000 * statistics.median(durations))
            print_timing(
                "run: record a lesson",
                measure_median_ms(lambda: lesson_store.record_lesson(generate_lesson(next(numbers))), 31),
            )

    with patch.dict(os.environ, harness.environment, clear=True):
        anyio.run(measure_lessons, backend="trio")


def benchmark_session_hooks(harness: CliHarness) -> None:
    prompt = {"prompt": "Fix the refund queue before the audit"}
    edit = {"tool_name": "Edit", "tool_input": {"file_path": "app/m1.py"}}
    durations_by_event: dict[str, list[float]] = {}
    for session in range(7):
        for event, fields in {"start": {}, "prompt": prompt, "edit": edit, "stop": {}}.items():
            message = json.dumps({"session_id": str(session), "cwd": str(harness.root), **fields})
            command = [sys.executable, "-EP", "-m", HOOK_MODULE, "claude", event]
            start_time = time.perf_counter()
            subprocess.run(
                command, input=message.encode(), env=harness.environment, capture_output=True, check=True
            )
            durations_by_event.setdefault(event, []).append(time.perf_counter() - start_time)
    assert not (harness.state_directory / "hosts" / "last-error.txt").exists()
    for event, durations in durations_by_event.items():
        print_timing(f"session hook: {event}", 1000 * statistics.median(durations))


def benchmark_team_worktrees(harness: CliHarness) -> None:
    harness.commit_files({"loomwork.toml": 'verify = "true"\n'})
    with connect_mcp_client(harness) as client:
        names, spawned_names = (f"team{index}" for index in count()), []

        def create_team_worktree() -> None:
            name = next(names)
            path = client.call_tool("spawn_team_worktree", team_name=name, task_description="Add a file")[
                "path"
            ]
            Path(path, name).touch()
            spawned_names.append(name)

        def merge_team() -> None:
            result = client.call_tool("finalize_team_worktree", team_name=spawned_names.pop(), action="merge")
            assert result["status"] == "merged"

        print_timing("MCP: spawn_team_worktree", measure_median_ms(create_team_worktree, 7))
        print_timing("MCP: finalize_team_worktree", measure_median_ms(merge_team, 7))


def benchmark_dashboard(harness: CliHarness) -> None:
    url = start_dashboard(harness)
    with launch_browser(shutil.which("chromium")) as browser, open_page(browser) as page:

        def open_goal_page() -> None:
            page.goto("about:blank")
            page.goto(url)
            page.wait_for_selector(".task-table")

        print_timing("dashboard: the goal, first time", measure_median_ms(open_goal_page, 1))
        print_timing("dashboard: the goal, again", measure_median_ms(open_goal_page, 5))


def benchmark_single_task() -> None:
    with open_temporary_harness() as harness:
        print_timing(
            "a run of one task",
            measure_median_ms(
                lambda: time_command(
                    harness, build_fan_command(harness, build_instant_goal(1), WRITE_FILE_SCRIPT)
                ),
                9,
            ),
        )


def benchmark_hooks_and_live_view() -> None:
    with open_temporary_harness() as harness:
        harness.write_files(
            {"goal.md": build_checklist(*(f"t{index}" for index in range(200)), verify="true")}
        )
        agent_script = (
            'echo "$LOOMWORK_MCP_URL $LOOMWORK_MCP_TOKEN" > $ARTIFACTS/endpoint; while sleep 1; do date; done'
        )
        terminal = PseudoTerminal(harness, "fan", "goal.md", "--workers", "8", "--agent", agent_script)
        wait_until(lambda: " 8 t7" in terminal.text)
        supervisor = psutil.Process(terminal.process.pid)
        supervisor.cpu_percent()
        cpu_percent = supervisor.cpu_percent(20)
        print(f"  the live view, 8 workers and 200 tasks: {cpu_percent:.1f}% of a core")
        url, token = harness.read_artifact("endpoint").split()
        endpoint, numbers = ToolEndpoint(url.removesuffix("/mcp"), token), iter(range(10**6))

        def build_payload(line_count: int) -> bytes:
            output = "".join(
                f"tests/test_a.py::test_{next(numbers)} PASSED  [ 50%]\n" for _ in range(line_count)
            )
            response = {"stdout": output, "stderr": "", "interrupted": False}
            call = {
                "hook_event_name": "PostToolUse",
                "tool_name": "Bash",
                "tool_input": {"command": "pytest"},
            }
            return json.dumps(call | {"tool_response": response}).encode()

        def post_hook(line_count: int) -> None:
            connection = http.client.HTTPConnection(endpoint.url.removeprefix("http://"))
            connection.request(
                "POST", "/hooks/claude", build_payload(line_count), {"Authorization": f"Bearer {token}"}
            )
            connection.getresponse().read()

        def run_hook_command(argv: list[str], line_count: int) -> None:
            subprocess.run(
                argv,
                input=build_payload(line_count),
                env=harness.environment | endpoint.variables | {"LOOMWORK_MCP_URL": ""},
                capture_output=True,
                check=True,
            )

        harness.environment["LOOMWORK_HOME"] = ""  # as for most users, so that platformdirs is imported
        print_timing(
            "start Python and import json, alone",
            measure_median_ms(partial(run_hook_command, [sys.executable, "-Ic", "import json"], 5), 31),
        )
        for line_count, size_label in ((5, "short"), (450, "20 kB")):
            print_timing(
                f"hook in a run, over HTTP, {size_label}",
                measure_median_ms(partial(post_hook, line_count), 31),
            )
            print_timing(
                f"hook in a run, as a command, {size_label}",
                measure_median_ms(
                    partial(run_hook_command, build_relay_argv(endpoint, "claude"), line_count), 31
                ),
            )
            run_setup_hook = partial(run_hook_command, [*get_hook_command(), "claude"], line_count)
            with connect_mcp_client(harness):  # this process is the host of both the server and the hook
                print_timing(f"hook after setup, {size_label}", measure_median_ms(run_setup_hook, 31))
            print_timing(f"the same with no MCP server, {size_label}", measure_median_ms(run_setup_hook, 31))
        terminal.send_interrupt()
        terminal.wait()


UNSCALED_PARTS = {"run": benchmark_single_task, "hooks": benchmark_hooks_and_live_view}
SCALED_PARTS = {
    "cli": benchmark_cli,
    "mcp-startup": benchmark_mcp_startup,
    "mcp": benchmark_mcp,
    "dashboard": benchmark_dashboard,
    "lessons": benchmark_lessons,
    "library": benchmark_library,
    "session-hooks": benchmark_session_hooks,
    "teams": benchmark_team_worktrees,
}
PARTS_WITH_GOAL = ("cli", "dashboard")  # these first run a goal of 100 tasks per unit of scale


def main() -> None:
    all_parts = [*UNSCALED_PARTS, *SCALED_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=all_parts, help="by default, all")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10], help="multiples of a typical size")
    options = parser.parse_args()
    parts = options.parts or all_parts
    for part in filter(parts.__contains__, UNSCALED_PARTS):
        UNSCALED_PARTS[part]()
    scaled_parts = [part for part in SCALED_PARTS if part in parts]
    for scale_factor in options.scales if scaled_parts else ():
        print(f"Size {scale_factor}")
        with open_temporary_harness() as harness, closing(harness):
            harness.environment["LOOMWORK_MODEL_DIR"] = str(download_model())
            populate_project(harness, scale_factor)
            if any(part in parts for part in PARTS_WITH_GOAL):
                benchmark_goal(harness, scale_factor)
            populate_lessons(harness, scale_factor)
            for part in scaled_parts:
                SCALED_PARTS[part](harness)


if __name__ == "__main__":
    main()
