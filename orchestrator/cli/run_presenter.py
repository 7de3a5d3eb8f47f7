"""Starts a run, renders its progress, and prints its result.

Every command imports this module, so the slow imports are inside the functions.
"""

import os
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Protocol

import click

from loomwork.orchestrator.cli.common import print_text, serialize_error
from loomwork.orchestrator.cli.interrupts import run_async, run_async_with_stop_event
from loomwork.orchestrator.reports.escaping import is_github_actions
from loomwork.orchestrator.run.exit_codes import compute_exit_code
from loomwork.workers.base.errors import InvalidRequestError

if TYPE_CHECKING:
    import anyio

    from loomwork.orchestrator.journal.events import JournalEntry
    from loomwork.orchestrator.reports.run_result import RunResultPublisher
    from loomwork.orchestrator.reports.run_view import RunView
    from loomwork.orchestrator.run.lifecycle import GoalRunResult
    from loomwork.orchestrator.run.preparation import PreparedRun


class ProgressRenderer(Protocol):
    refresh_interval_seconds: float

    def __call__(self, entry: JournalEntry) -> None:
        """Render `entry`, which has already been applied to the `RunView`."""

    def refresh_output(self) -> None: ...
    def close(self) -> None: ...


def present_run(prepared_run: PreparedRun, as_json: bool, *, should_publish: bool = False) -> int:
    """Execute `prepared_run`, publish and print its result, and return the exit code."""
    from loomwork.orchestrator.reports.outputs import validate_report_paths
    from loomwork.orchestrator.reports.run_result import RunResultPublisher
    from loomwork.orchestrator.reports.run_view import RunView

    settings = prepared_run.settings
    validate_report_paths(settings, prepared_run.request.goal)
    if should_publish:
        from loomwork.orchestrator.operations.pull_requests import publish_run, validate_publishing

        validate_publishing(prepared_run)
    run_view = RunView()
    renderer = _create_renderer(settings.log_format, run_view)
    result, was_interrupted = run_async_with_stop_event(
        lambda stop_event: _run_with_renderer(prepared_run, run_view, renderer, stop_event)
    )
    extra_fields: dict[str, object] = {"pull_requests": []} if should_publish else {}
    if should_publish and not was_interrupted:
        result, extra_fields["pull_requests"] = run_async(partial(publish_run, prepared_run, result))
    exit_code = compute_exit_code(
        result, is_plan_only=prepared_run.config.is_plan_only, was_interrupted=was_interrupted
    )
    error_fields = serialize_error(result.error) if result.error else None
    publisher = RunResultPublisher(settings, run_view, result.report, error_fields, exit_code, extra_fields)
    # Printing fails if the terminal has closed, which must prevent neither the files nor `--on-end`.
    warnings = publisher.write_report_files()
    try:
        _print_result(result, publisher, warnings, renderer, as_json=as_json)
    finally:
        if settings.on_end and (warning := run_async(publisher.run_end_hook)):
            _log_message(renderer, warning, kind="warning", level="warning")
    return exit_code


def _create_renderer(log_format: str, run_view: RunView) -> ProgressRenderer:
    from loomwork.orchestrator.reports.progress_log import JsonProgressLog, TextProgressLog

    is_terminal = os.isatty(2)
    if log_format == "json" or (log_format == "auto" and not is_terminal):
        return JsonProgressLog(run_view)
    if log_format == "text" or not is_terminal or os.environ.get("TERM") in ("dumb", "unknown"):
        return TextProgressLog(run_view)
    from loomwork.orchestrator.reports.terminal import LiveTerminalRenderer

    return LiveTerminalRenderer(run_view)


async def _run_with_renderer(
    prepared_run: PreparedRun, run_view: RunView, renderer: ProgressRenderer, stop_event: anyio.Event
) -> GoalRunResult:
    import anyio

    from loomwork.orchestrator.run.lifecycle import run_goal
    from loomwork.orchestrator.servers.tool_server import open_tool_server
    from loomwork.workers.base.concurrency import open_task_group

    def render_entry(entry: JournalEntry) -> None:
        run_view.apply_entry(entry)
        renderer(entry)

    async def refresh_periodically() -> None:
        while True:
            await anyio.sleep(renderer.refresh_interval_seconds)
            renderer.refresh_output()

    with closing(renderer):
        async with open_task_group() as task_group:
            task_group.start_soon(refresh_periodically)
            result = await run_goal(prepared_run, render_entry, stop_event, open_tool_server)
            task_group.cancel_scope.cancel()
    return result


def _print_result(
    result: GoalRunResult,
    publisher: RunResultPublisher,
    warnings: list[str],
    renderer: ProgressRenderer,
    *,
    as_json: bool,
) -> None:
    from loomwork.orchestrator.reports.github import format_annotations
    from loomwork.orchestrator.reports.summary import format_goal_summary

    if not isinstance(result.error, InvalidRequestError):
        summary = format_goal_summary(result.report)
        if as_json:
            _log_message(renderer, summary, kind="summary", level="info")
        else:
            print_text(f"\n{summary}")
    if as_json:
        click.echo(publisher.result_json)
    if publisher.error_fields:
        message = "Error: " + "\n".join(filter(None, publisher.error_fields.values()))
        _log_message(renderer, message, kind="error", level="error")
    for warning in warnings:
        _log_message(renderer, warning, kind="warning", level="warning")
    if is_github_actions():
        for annotation in format_annotations(publisher.run_view):
            click.echo(annotation, err=as_json)


def _log_message(renderer: ProgressRenderer, text: str, *, kind: str, level: str) -> None:
    """Write `text` to stderr, as a JSON record if the progress log is JSON."""
    from loomwork.orchestrator.reports.progress_log import JsonProgressLog

    if isinstance(renderer, JsonProgressLog):
        renderer.write_record(kind, text, level)
    else:
        print_text(text, to_stderr=True)
