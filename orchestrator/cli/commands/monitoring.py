"""`logs` and `dashboard`."""

import signal
import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import (
    json_option,
    print_json,
    print_text,
    report_errors,
    task_goal_option,
)
from loomwork.orchestrator.cli.interrupts import run_async


@click.command("logs")
@click.argument("task")
@task_goal_option
@click.option("--attempt", type=int, metavar="N", help="Show only this attempt.")
@click.option(
    "-f",
    "--follow/--no-follow",
    "should_follow",
    default=True,
    help="Wait for more output while the task runs.  [follow]",
)
@click.option(
    "--transcript/--raw",
    "is_transcript",
    default=lambda: sys.stdout.isatty(),
    help="Print a preset's messages and tool calls, or its JSON events.  [transcript on a terminal]",
)
def logs_command(
    task: str, goal: str | None, attempt: int | None, should_follow: bool, is_transcript: bool
) -> None:
    """Follow the output of a task's agent.

    TASK is a task's handle, id or title, or a prefix of one.
    """
    with report_errors(as_json=False):
        from loomwork.orchestrator.operations.task_logs import TaskLogSink, follow_task_logs

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit silently when the reader, such as `head`, exits
        sink = TaskLogSink(
            print_text, lambda notice: print_text(notice, to_stderr=True), is_raw=not is_transcript
        )
        run_async(lambda: follow_task_logs(Path(), task, goal, attempt, sink, should_wait=should_follow))


@click.command("dashboard")
@click.option(
    "--listen",
    "listen_address",
    metavar="[HOST:]PORT",
    help="The listen address.  [a free port on 127.0.0.1]",
)
@json_option
def dashboard_command(listen_address: str | None, as_json: bool) -> None:
    """Serve a page on which to follow, review and apply this repository's goals."""
    with report_errors(as_json):
        from loomwork.orchestrator.servers.dashboard.app import serve_dashboard

        def print_url(url: str) -> None:
            print_json({"url": url}) if as_json else print_text(url)
            print_text(
                "Open the URL in a browser. The URL contains the token, and works until you press Ctrl-C.",
                to_stderr=True,
            )

        run_async(lambda: serve_dashboard(Path(), listen_address or "", print_url))
