"""`status`, `show`, `apply` and `clean`: the commands that act on a run's results."""

import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import (
    complete_file,
    json_option,
    print_json,
    print_result,
    print_text,
    report_errors,
    task_goal_option,
)
from loomwork.orchestrator.cli.interrupts import run_async, run_async_with_stop_event

_goal_argument = click.argument("goal", required=False, shell_complete=complete_file)


@click.command("status")
@_goal_argument
@click.option(
    "--recheck",
    "should_recheck",
    is_flag=True,
    help="Grade the result branch again from a fresh checkout; exit 1 if the goal is not met.",
)
@json_option
def status_command(goal: str | None, should_recheck: bool, as_json: bool) -> None:
    """Show the status of a goal, or of all goals."""
    with report_errors(as_json):
        from loomwork.orchestrator.operations.status import get_goal_reports, get_project_overview
        from loomwork.orchestrator.reports.summary import format_goal_summary

        if should_recheck:
            from loomwork.orchestrator.operations.recheck import recheck_result_branch

            reports = [run_async(lambda: recheck_result_branch(Path(), goal))]
        else:
            reports = run_async(lambda: get_goal_reports(Path(), goal))
        overview = None if goal or should_recheck else get_project_overview(Path())
        if as_json:
            latest_report: object = reports[0] if reports else {"met": False, "branch": None, "tasks": []}
            print_json(latest_report, other_goals=reports[1:], project=overview)
        else:
            summaries = list(map(format_goal_summary, reports)) or [
                "No goal has been run here. Start one with: fan goal.md"
            ]
            print_text("\n\n".join(map(str, filter(None, [overview, *summaries]))))
        sys.exit(should_recheck and not reports[0].is_met)


@click.command("show")
@click.argument("goal_and_task", nargs=-1, required=True, metavar="[GOAL] TASK")
@click.option("--attempt", type=int, metavar="N", help="Show only this attempt.")
@task_goal_option
@json_option
def show_command(
    goal_and_task: tuple[str, ...], goal: str | None, attempt: int | None, as_json: bool
) -> None:
    """Show a task's proof, attempts, prompts, output and diffs.

    TASK is a task's handle, id or title, or a prefix of one.
    """
    if len(goal_and_task) > 2:
        raise click.UsageError(
            f"Expected [GOAL] TASK, got {len(goal_and_task)} arguments. Quote a title that contains spaces."
        )
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_details import get_task_details
        from loomwork.orchestrator.reports.task_summary import format_task_details

        goal, task = goal_and_task if len(goal_and_task) == 2 else (goal, goal_and_task[0])
        details = run_async(lambda: get_task_details(Path(), task, goal, attempt))
        print_json(details) if as_json else print_text(format_task_details(details))


@click.command("apply")
@_goal_argument
@json_option
def apply_command(goal: str | None, as_json: bool) -> None:
    """Merge a goal's result branch into your current branch.

    If your branch has moved, the merge is graded first. GOAL defaults to the goal that ran last.
    """
    with report_errors(as_json, applied=False):
        from loomwork.orchestrator.operations.apply import apply_result_branch
        from loomwork.orchestrator.reports.progress_log import TextProgressLog

        result, _ = run_async_with_stop_event(
            lambda stop_event: apply_result_branch(Path(), goal, TextProgressLog(), stop_event)
        )
        print_result(result, as_json)


@click.command("clean")
@click.option(
    "--discard",
    "goals_to_discard",
    multiple=True,
    metavar="GOAL",
    help="Also delete this goal's unmerged work, and untick its tasks.",
)
@json_option
def clean_command(goals_to_discard: tuple[str, ...], as_json: bool) -> None:
    """Remove idle worktrees, and the refs and branches of merged work."""
    with report_errors(as_json):
        from loomwork.orchestrator.executors.disk_usage import format_size
        from loomwork.orchestrator.operations.clean import clean_project

        result = run_async(lambda: clean_project(Path(), goals_to_discard))
        if as_json:
            print_json(result)
            return
        print_text(f"Removed {result.worktree_count} worktrees and {result.ref_count} refs.")
        print_text(
            f"Freed {format_size(result.freed_bytes)}. "
            f"The worktrees of all projects now use {format_size(result.remaining_bytes)}."
        )
        for branch in result.deleted_branches:
            print_text(f"Removed the branch {branch}.")
        for description in result.retained_items:
            print_text(f"Kept {description}.")
