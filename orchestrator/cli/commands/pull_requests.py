"""`pr` and `watch`."""

import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import (
    complete_file,
    json_option,
    print_progress,
    print_result,
    report_errors,
)
from loomwork.orchestrator.cli.interrupts import run_async, run_async_with_stop_event
from loomwork.workers.base.durations import parse_duration

_draft_option = click.option("--draft", "is_draft", is_flag=True, help="Open new pull requests as drafts.")


async def _print_progress(message: str) -> None:
    print_progress(message)


def _parse_interval(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("the interval must be longer than 0s")
    return seconds


@click.command("pr")
@click.argument("goal", required=False, shell_complete=complete_file)
@click.option(
    "--stack", "is_stack", is_flag=True, help="Open one pull request for each task, each on the last."
)
@_draft_option
@click.option(
    "--base",
    "base_branch",
    metavar="BRANCH",
    help="The remote's branch to merge into.  [your branch's upstream, or the default branch]",
)
@json_option
def pr_command(
    goal: str | None, is_stack: bool, is_draft: bool, base_branch: str | None, as_json: bool
) -> None:
    """Push a goal's result, and open or update its pull request."""
    with report_errors(as_json, pull_requests=[]):
        from loomwork.orchestrator.operations.publishing.publisher import PublishOptions
        from loomwork.orchestrator.operations.pull_requests import publish_goal

        options = PublishOptions(is_stack, is_draft, base_branch)
        result = run_async(lambda: publish_goal(Path(), goal, options, _print_progress))
        print_result(result, as_json)


@click.command("watch")
@click.option("--label", required=True, metavar="LABEL", help="Work on the open issues that have this label.")
@click.option("--once", "is_once", is_flag=True, help="Do one pass, wait for its work, and exit.")
@click.option(
    "--interval",
    "interval_seconds",
    type=_parse_interval,
    default="60s",
    metavar="DURATION",
    help="The time between polls.  [60s]",
)
@click.option(
    "--max-rounds",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    help="Maximum revisions of each pull request.  [5]",
)
@_draft_option
@click.option(
    "--base", "base_branch", metavar="BRANCH", help="The remote's branch to start from.  [its default]"
)
@click.option("--workers", metavar="N", help="Maximum concurrent agents, for all issues together.  [4]")
@click.option("--budget", metavar="USD", help="Maximum cost, for all issues together.")
@click.option("--max-tokens", metavar="N", help="Maximum tokens, for all issues together.")
@click.option("--agent", metavar="AGENT", help="The agent, as for `fan`.  [an installed preset]")
@click.option("--reviewer", metavar="AGENT", help="The reviewer, as for `fan`.")
@click.option("--verify", metavar="CMD", help="The command that verifies the work.  [a detected command]")
@click.option("--setup", metavar="CMD", help="A command to run once in each worktree, or `none`.")
@click.option("--sandbox/--no-sandbox", default=None, help="As for `fan`.")
@click.option(
    "--temporal", metavar="ADDRESS", help="Run on this Temporal server's worker nodes, as for `fan`."
)
@click.option("--transport", metavar="URL", help="The git remote for the worker nodes, as for `fan`.")
@json_option
def watch_command(
    label: str,
    is_once: bool,
    interval_seconds: float,
    max_rounds: int,
    is_draft: bool,
    base_branch: str | None,
    as_json: bool,
    **flags: object,
) -> None:
    """Turn labelled issues into pull requests, and failed checks and reviews into fixes."""
    if not label.strip():
        raise click.UsageError("--label must not be empty.")
    with report_errors(as_json, issues=[], pull_requests=[]):
        from loomwork.orchestrator.operations.watching.job_runs import RunCollaborators
        from loomwork.orchestrator.operations.watching.results import WatchOptions
        from loomwork.orchestrator.operations.watching.watcher import watch_issues
        from loomwork.orchestrator.reports.progress_log import TextProgressLog
        from loomwork.orchestrator.servers.tool_server import open_tool_server

        options = WatchOptions(label, interval_seconds, max_rounds, is_once, is_draft, base_branch, flags)
        result, _ = run_async_with_stop_event(
            lambda stop_event: watch_issues(
                Path(),
                options,
                RunCollaborators(TextProgressLog, open_tool_server, stop_event),
                _print_progress,
            )
        )
        print_result(result, as_json)
        sys.exit(result.exit_code)
