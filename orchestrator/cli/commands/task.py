"""`loomwork task`: the `task` toolset, and `task run`, which is not available over MCP."""

import sys
import time
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import print_text, report_errors
from loomwork.orchestrator.cli.interrupts import run_async
from loomwork.orchestrator.cli.toolsets import create_toolset_group

task_command_group = create_toolset_group("task")


@task_command_group.command(
    "run", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.option("--title", help="The task's title.  [the program's name]")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def task_run_command(title: str | None, command: tuple[str, ...]) -> None:
    """Run a command as a task, and record its exit code."""
    from loomwork.memory.facts import open_memory
    from loomwork.workers.base.durations import format_duration
    from loomwork.workers.processes.foreground import run_in_foreground

    async def run_as_task() -> int:
        async with open_memory(Path()) as memory:
            sessions = memory.as_caller().sessions
            # The title omits the arguments: they may be a prompt, and memory stores no prompts.
            task = sessions.start_task(title or f"Run {Path(command[0]).name}")
            start_time = time.monotonic()
            print_text(str(task), to_stderr=True)
            exit_code, summary = None, "The command could not be started."
            try:
                exit_code = await run_in_foreground(command)
                duration = format_duration(time.monotonic() - start_time)
                summary = f"The command exited with {exit_code} after {duration}."
                return exit_code
            finally:
                sessions.finish_task(summary, task_id=task.id, has_failed=exit_code != 0)

    with report_errors(as_json=False):
        sys.exit(run_async(run_as_task))
