"""`inbox`, and the commands for one task: `approve`, `answer`, `reject`, `retry` and `cancel`."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loomwork.orchestrator.cli.common import (
    json_option,
    print_result,
    report_errors,
    task_goal_option,
)
from loomwork.orchestrator.cli.interrupts import run_async, run_async_with_stop_event

if TYPE_CHECKING:
    from loomwork.orchestrator.operations.command_sender import ReviewOptions
    from loomwork.orchestrator.operations.task_control_result import TaskControlResult


def _run_review(operation: Callable[[ReviewOptions], Awaitable[TaskControlResult]], as_json: bool) -> None:
    """Run an operation that may grade, with a progress log, and exit with its exit code."""
    from loomwork.orchestrator.operations.command_sender import ReviewOptions
    from loomwork.orchestrator.reports.progress_log import TextProgressLog

    result, _ = run_async_with_stop_event(
        lambda stop_event: operation(ReviewOptions(TextProgressLog(), stop_event))
    )
    print_result(result, as_json)
    sys.exit(result.exit_code)


@click.command("inbox")
@click.option("--goal", metavar="GOAL", help="List only this goal's items.")
@json_option
def inbox_command(goal: str | None, as_json: bool) -> None:
    """List the approvals, questions and manual tasks that wait for you."""
    with report_errors(as_json):
        from loomwork.orchestrator.operations.inbox import list_inbox

        print_result(run_async(lambda: list_inbox(Path(), goal)), as_json)


@click.command("approve")
@click.argument("task")
@click.option("--dry-run", "is_dry_run", is_flag=True, help="Only show the change.")
@click.option("--snapshot", metavar="COMMIT", help="Refuse unless the change is this snapshot.")
@task_goal_option
@json_option
def approve_command(
    task: str, is_dry_run: bool, snapshot: str | None, goal: str | None, as_json: bool
) -> None:
    """Permit a task's saved change and land it, or confirm a manual task.

    TASK is a task's handle, id or title, or a prefix of one.
    It can also be the name of a team whose merge needs your approval.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_control import approve_task

        _run_review(
            lambda options: approve_task(
                Path(),
                task,
                goal,
                snapshot=snapshot,
                is_dry_run=is_dry_run,
                can_approve_team=True,
                options=options,
            ),
            as_json,
        )


@click.command("answer")
@click.argument("task")
@click.argument("text")
@task_goal_option
@json_option
def answer_command(task: str, text: str, goal: str | None, as_json: bool) -> None:
    """Answer the question of a task's agent.

    TASK is a task's handle, id or title, or a prefix of one.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_control import answer_task

        print_result(run_async(lambda: answer_task(Path(), task, goal, text)), as_json)


@click.command("reject")
@click.argument("task")
@click.option("--note", default="", metavar="TEXT", help="Why. A later retry gets this text.")
@task_goal_option
@json_option
def reject_command(task: str, note: str, goal: str | None, as_json: bool) -> None:
    """Take a task out of the result branch, and keep its work.

    TASK is a task's handle, id or title, or a prefix of one.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_control import reject_task

        _run_review(lambda options: reject_task(Path(), task, goal, note, options=options), as_json)


@click.command("cancel")
@click.argument("task")
@task_goal_option
@json_option
def cancel_command(task: str, goal: str | None, as_json: bool) -> None:
    """Stop one task of a running goal, and keep its work.

    TASK is a task's handle, id or title, or a prefix of one.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_control import cancel_task

        print_result(run_async(lambda: cancel_task(Path(), task, goal)), as_json)


@click.command("retry")
@click.argument("task")
@click.option("--note", default="", metavar="TEXT", help="Text to add to the prompt of each later attempt.")
@task_goal_option
@json_option
def retry_command(task: str, note: str, goal: str | None, as_json: bool) -> None:
    """Give one task a new set of attempts, starting from its saved work.

    TASK is a task's handle, id or title, or a prefix of one.
    With --note, this also revises a task that has landed.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.task_control import retry_task

        print_result(run_async(lambda: retry_task(Path(), task, goal, note)), as_json)
