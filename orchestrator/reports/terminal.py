"""The live terminal view: notable events scroll above a frame that shows the run's current state."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import JournalEntry, TaskStatus
from loomwork.orchestrator.reports.formatting import (
    ProgressFormatter,
    format_compact_number,
    format_cost,
    format_startup_phase,
    format_status_counts,
    format_usage,
    get_log_level,
)
from loomwork.orchestrator.reports.metric_formatting import format_metric
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES, AttemptView, RunView
from loomwork.orchestrator.run.inbox_items import format_task_command
from loomwork.workers.base.durations import format_duration
from loomwork.workers.base.text import collapse_whitespace

_IDLE_WARNING_SECONDS = 120
_MAX_DISPLAYED_FAILURES = 2
_MAX_WIDTH = 140
_STYLES_BY_LEVEL = {"info": "", "warning": "yellow", "error": "red"}


class LiveTerminalRenderer:
    refresh_interval_seconds = 0.5

    def __init__(self, run_view: RunView) -> None:
        self._run_view = run_view
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._formatter = ProgressFormatter()
        self._pending_lines: list[Text] = []
        self._rendered_lines: list[Text] = []

    def __call__(self, entry: JournalEntry) -> None:
        event = entry.event
        if (
            self._run_view.notices
            and not isinstance(event, events.AttemptStarted)
            and (message := self._formatter.format_event(event))
        ):
            task = getattr(event, "task", None)
            is_done = isinstance(event, events.TaskChanged) and event.state is TaskStatus.DONE
            self._pending_lines.append(
                Text.assemble(
                    (time.strftime("%H:%M:%S ", time.localtime(entry.time)), "dim"),
                    (f"{collapse_whitespace(get_task_handle(task))}: " if task else "", "bold"),
                    (
                        collapse_whitespace(message),
                        "green" if is_done else _STYLES_BY_LEVEL[get_log_level(event)],
                    ),
                )
            )

    def refresh_output(self) -> None:
        width, height = self._console.size
        is_frame_visible = (
            self._run_view.notices and not self._run_view.end_event and _is_foreground_process()
        )
        lines = (
            render_frame(self._run_view, time.time(), min(width, _MAX_WIDTH), height)
            if is_frame_visible
            else []
        )
        event_lines, self._pending_lines = self._pending_lines, []
        with suppress(OSError):  # a closed terminal must not abort the run
            if lines and not self._live.is_started:
                self._live.start()
                self._console.show_cursor()  # a killed or suspended process could not restore a hidden cursor
            if event_lines:
                self._console.print(Text("\n").join(event_lines))
            if lines != self._rendered_lines:
                self._rendered_lines = lines
                self._live.update(Text("\n", no_wrap=True).join(lines), refresh=True)

    def close(self) -> None:
        self.refresh_output()
        with suppress(OSError):
            self._live.stop()


def render_frame(run_view: RunView, now: float, width: int, height: int) -> list[Text]:
    """Return at most `height` lines of `width` cells. Worker rows that do not fit are omitted."""
    header = [Text(), _render_heading(run_view, now, width)]
    footer = [*_render_pauses(run_view, now), *_render_failures(run_view, width)]
    if phase := format_startup_phase(run_view):
        header.append(Text(phase))
    else:
        header.append(_render_progress_bar(run_view, now, width))
        if run_view.metric:
            header.append(Text.assemble(("Metric ", "bold"), format_metric(run_view.metric)))
        footer = [*_render_merge_train(run_view, now, width), *footer]
    max_rows = height - len(header) - len(footer) - 2
    lines = [*header, *_render_workers(run_view, now, width, max_rows), *footer][: max(1, height - 1)]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _render_heading(run_view: RunView, now: float, width: int) -> Text:
    usage = run_view.total_usage
    statistics = ", ".join(
        filter(
            None, [_format_clock_time(now - run_view.start_time), format_usage(usage.cost_usd, usage.tokens)]
        )
    )
    return Text.assemble(
        (_fit_to_width(run_view.start_event.title, width - len(statistics) - 2), "bold"), "  ", statistics
    )


def _render_progress_bar(run_view: RunView, now: float, width: int) -> Text:
    label, counts = ", ".join(format_status_counts(run_view, now)), run_view.status_counts
    length, bar, cumulative_count = max(10, min(width // 2, width - len(label) - 2)), Text(), 0
    for count, character, style in (
        (counts[TaskStatus.DONE], "█", "green"),
        (counts[TaskStatus.LANDED], "▓", "cyan"),
        (counts[TaskStatus.FAILED] + counts[TaskStatus.BLOCKED] + counts[TaskStatus.SKIPPED], "▒", "red"),
        (counts[TaskStatus.OPEN], "░", "dim"),
    ):
        cumulative_count += count
        bar.append(
            character * (round(length * cumulative_count / max(1, len(run_view.tasks))) - len(bar)), style
        )
    return bar.append(f"  {label}")


def _render_workers(run_view: RunView, now: float, width: int, max_rows: int) -> Iterator[Text]:
    attempts = sorted(run_view.running_attempts.values(), key=lambda attempt: attempt.slot)
    if not attempts:
        return
    visible_attempts = attempts if len(attempts) < max_rows else attempts[: max(0, max_rows - 2)]
    task_width = max(8, (width - 36) * 2 // 5)

    def render_row(
        slot: str, task: str, attempt_number: str, action: tuple[str, str], *statistics: str
    ) -> Text:
        return Text.assemble(
            (f"{slot:>3} ", "dim"),
            (_fit_to_width(task, task_width), "cyan" if slot.strip() else ""),
            (
                f" {attempt_number:>7} ",
                "yellow" if attempt_number.isdecimal() and attempt_number != "1" else "",
            ),
            (_fit_to_width(action[0], width - task_width - 36), action[1]),
            " {:>7} {:>6} {:>7}".format(*statistics),
        )

    yield Text(render_row("", "task", "attempt", ("last action", ""), "time", "tokens", "cost").plain, "dim")
    for attempt in visible_attempts:
        task = run_view.tasks[attempt.task]
        token_count = task.token_count + attempt.token_count
        statistics = (
            _format_clock_time(attempt.get_duration_seconds(now)),
            format_compact_number(token_count) if token_count else "",
            format_cost(task.cost_usd),
        )
        yield render_row(
            str(attempt.slot),
            get_task_handle(attempt.task),
            str(attempt.number),
            _describe_action(attempt, task.title, now),
            *statistics,
        )
    if len(visible_attempts) < len(attempts):
        yield Text(f"    and {len(attempts) - len(visible_attempts)} more running", "dim")


def _describe_action(attempt: AttemptView, title: str, now: float) -> tuple[str, str]:
    if not attempt.action_time:
        return title, "dim"
    if (idle_seconds := now - attempt.action_time) >= _IDLE_WARNING_SECONDS:
        return f"idle {format_duration(idle_seconds // 60 * 60)}: {attempt.action}", "yellow"
    return attempt.action, ""


def _render_merge_train(run_view: RunView, now: float, width: int) -> Iterator[Text]:
    check_start_times = {check.task: check.start_time for check in reversed(run_view.running_checks.values())}
    task_ids = list(dict.fromkeys([*(task for task, _ in run_view.merge_train), *check_start_times]))
    if not task_ids:
        return
    line = Text.assemble(("Merge train", "bold"))
    for index, task_id in enumerate(task_ids):
        label = _fit_to_width(get_task_handle(task_id), 24).rstrip() if task_id else "(the branch)"
        check_status = (
            f" verify {_format_clock_time(now - check_start_times[task_id])}"
            if task_id in check_start_times
            else ""
        )
        item = Text.assemble((" ← " if index else " ", "dim"), (label, "cyan"), check_status)
        if index and line.cell_len + item.cell_len > width - 10:
            line.append(f" +{len(task_ids) - index} more", "dim")
            break
        line.append_text(item)
    yield line


def _render_pauses(run_view: RunView, now: float) -> Iterator[Text]:
    for agent, resume_time in run_view.resume_times_by_agent.items():
        if resume_time > now:
            remaining_time = _format_clock_time(resume_time - now)
            message = f"rate limited for another {remaining_time}: {collapse_whitespace(agent)}"
            yield Text.assemble(("Paused ", "bold yellow"), message)


def _render_failures(run_view: RunView, width: int) -> Iterator[Text]:
    failure_count = sum(run_view.status_counts[status] for status in FAILURE_STATUSES)
    failed_tasks = (task for task in run_view.tasks.values() if task.state in FAILURE_STATUSES)
    visible_tasks = list(islice(failed_tasks, min(failure_count, _MAX_DISPLAYED_FAILURES)))
    for task in visible_tasks:
        yield Text.assemble(
            (f"{task.state.title():8}", "bold red"),
            (_fit_to_width(get_task_handle(task.id), width // 3).rstrip(), "cyan"),
            f" {collapse_whitespace(task.reason or '')}",
        )
    if visible_tasks:
        hidden_count = failure_count - len(visible_tasks)
        prefix = f"{hidden_count} more. " if hidden_count else ""
        command = collapse_whitespace(
            format_task_command("show", visible_tasks[0].id, run_view.start_event.branch)
        )
        yield Text(f"{'':8}{prefix}See why: {command}", "dim")


def _fit_to_width(text: str, width: int) -> str:
    text, width = collapse_whitespace(text[:1000]), max(1, width)
    return set_cell_size(text, width) if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"


def _format_clock_time(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    return f"{minutes}:{second:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def _is_foreground_process() -> bool:
    """A background process must not draw over the shell's prompt."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # stderr is not this process's controlling terminal
        return True
