"""`diff`."""

import os
import signal
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import complete_file, json_option, print_json, print_text, report_errors
from loomwork.orchestrator.cli.interrupts import run_async
from loomwork.orchestrator.reports.escaping import escape_output

_COLORS_BY_PREFIX = {"diff ": "yellow", "+++ ": None, "--- ": None, "@@": "cyan", "+": "green", "-": "red"}


@click.command("diff")
@click.argument("task", required=False)
@click.option(
    "--goal", metavar="GOAL", shell_complete=complete_file, help="The goal.  [TASK's, or the last one run]"
)
@click.option(
    "--path", "paths", multiple=True, metavar="PATH", help="Only this path, relative to the repository root."
)
@click.option("--stat", "is_summary", is_flag=True, help="List the changed files instead of the patch.")
@json_option
def diff_command(
    task: str | None, goal: str | None, paths: tuple[str, ...], is_summary: bool, as_json: bool
) -> None:
    """Show what `apply` will merge: the whole result, or one task's commit.

    TASK is a task's handle, id or title, or a prefix of one. For a task that has not landed, the diff is its
    latest work.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.result_diff import get_result_diff
        from loomwork.orchestrator.reports.task_summary import format_changed_files
        from loomwork.workers.git.diffs import escape_invisible_characters

        diff = run_async(lambda: get_result_diff(Path(), task, goal, paths))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit silently when the reader, such as `head`, exits
        if as_json:
            print_json(diff)
            return
        if note := diff.note or (not diff.files and "No file has changed."):
            print_text(note, to_stderr=True)
        if is_summary:
            print_text(format_changed_files(diff.files))
        else:
            # `click.echo` removes the colors unless stdout is a terminal.
            lines = escape_output(escape_invisible_characters(diff.patch)).split("\n")
            click.echo(
                "\n".join(map(_colorize_line, lines)),
                nl=False,
                color=False if os.environ.get("NO_COLOR") else None,
            )


def _colorize_line(line: str) -> str:
    color = next((color for prefix, color in _COLORS_BY_PREFIX.items() if line.startswith(prefix)), None)
    return click.style(line, fg=color) if color else line
