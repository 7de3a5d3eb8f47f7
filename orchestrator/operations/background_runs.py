"""Starts and stops detached runs, which outlive the process that started them."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.executors.pools import find_supervisor_process
from loomwork.orchestrator.journal.queries import RunRecord
from loomwork.orchestrator.operations.goal_registry import load_goal_registry
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.inline_goals import resolve_goal_file
from loomwork.orchestrator.run.preparation import RunRequest, prepare_run
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.processes.log import read_tail

# The shell exits immediately, so the run survives an MCP host that terminates its servers' descendants.
_DETACH_SCRIPT = '"$@" >"$0" 2>&1 </dev/null & echo $!'
_ENTRY_POINT_CODE = "from loomwork.orchestrator.cli.main import loomwork; loomwork(prog_name='loomwork')"
_STOP_TIMEOUT_SECONDS = 10


async def start_run(
    resources: ProjectResources, goal: str, mode: RunMode, flags: Mapping[str, object]
) -> RunRecord:
    """Start a detached run and return its journal record. Raise if its process exits before writing one."""
    root, directory = resources.project.repository.root, resources.directory
    goal_argument = str(root / goal) if goal == "-" or (root / goal[:200]).exists() else goal
    request = RunRequest(root / resolve_goal_file(goal_argument, directory), mode, flags, directory)
    prepared_run = await anyio.to_thread.run_sync(prepare_run, request)
    start_time = time.time()
    pid, log_path = await start_detached_command(resources, [*request.arguments, "--log-format", "text"])
    while True:
        was_alive = is_alive(pid)
        for run in (await load_goal_registry(resources)).last_runs_by_goal.values():
            if run.path == prepared_run.goal_path and run.start_time >= start_time:
                return run
        if not was_alive:
            raise InvalidRequestError(
                "The run did not start.",
                evidence=read_tail(log_path, 2000),
                next_step="Fix that error, then start the run again.",
            )
        await anyio.sleep(0.1)


async def start_detached_command(resources: ProjectResources, arguments: Sequence[str]) -> tuple[int, Path]:
    """Start `loomwork` with `arguments`. Return its process id, and the file that gets its output."""
    log_path = resources.project.state_directory / "background" / f"{time.time_ns()}.log"
    log_path.parent.mkdir(exist_ok=True)
    argv = [
        "/bin/sh",
        "-c",
        _DETACH_SCRIPT,
        str(log_path),
        sys.executable,
        "-P",
        "-c",
        _ENTRY_POINT_CODE,
        *arguments,
    ]
    launcher = await anyio.run_process(
        argv, cwd=resources.directory, stdin=subprocess.DEVNULL, start_new_session=True
    )
    return int(launcher.stdout), log_path


async def stop_run(project: Project, run: RunRecord) -> None:
    """Interrupt `run` as Ctrl-C does: the agents' work is saved, and the next run resumes from it."""
    if not (process := find_supervisor_process(project, run.goal)):
        raise InvalidRequestError(f"{run.path} is not running.", next_step="There is nothing to cancel.")
    with suppress(psutil.NoSuchProcess):
        process.terminate()
    with anyio.move_on_after(_STOP_TIMEOUT_SECONDS):
        while is_alive(process.pid):
            await anyio.sleep(0.05)


def is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
