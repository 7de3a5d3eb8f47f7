"""Runs the user's own commands for notifications: `--on-wait`, and `--on-end`."""

import json
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from loomwork.orchestrator.journal.events import InputRequested, JournalEntry, TaskAdded
from loomwork.orchestrator.run.inbox_items import InboxItem, create_inbox_item
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import serialize
from loomwork.workers.base.text import collapse_whitespace
from loomwork.workers.processes.log import read_tail
from loomwork.workers.processes.runner import ProcessRunner, ProcessSpec, ProcessTimeouts, build_shell_argv
from loomwork.workers.processes.tags import ProcessTag

_TIMEOUT_SECONDS = 60
_MAX_CONCURRENT_COMMANDS = 4
_MAX_SUMMARY_LENGTH = 1000


async def run_user_command(
    flag: str, command: str, input_json: str, variables: Mapping[str, str]
) -> str | None:
    """Run `command`, the value of the option `flag`, and return a warning if it fails.

    Data is passed only through stdin and environment variables, never interpolated into `command`.
    """
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor(os.environ))
    with tempfile.TemporaryDirectory(prefix="loomwork-") as directory, runner.start_watchdog():
        stdin_path, log_path = Path(directory, "input.json"), Path(directory, "output.log")
        stdin_path.write_text(f"{input_json}\n")
        process_exit = await runner.run(
            ProcessSpec(
                build_shell_argv(command),
                Path(),
                {**os.environ, **variables},
                log_path,
                ProcessTimeouts(_TIMEOUT_SECONDS),
                stdin_path,
            )
        )
        if process_exit.code == 0:
            return None
        return f"The {flag} command {process_exit}. {read_tail(log_path, 1000)}".strip()


@dataclass
class WaitNotifier:
    """Runs the `--on-wait` command in the background whenever a task starts to wait for the user."""

    command: str | None
    goal: str
    task_group: TaskGroup
    on_warning: Callable[[str], None]
    _titles_by_task: dict[str, str] = field(default_factory=dict)
    _limiter: anyio.CapacityLimiter = field(
        default_factory=lambda: anyio.CapacityLimiter(_MAX_CONCURRENT_COMMANDS)
    )

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        if not self.command:
            return
        for entry in entries:
            match event := entry.event:
                case TaskAdded():
                    self._titles_by_task[event.task] = event.title
                case InputRequested():
                    item = create_inbox_item(self.goal, self._titles_by_task[event.task], event)
                    self.task_group.start_soon(self._notify_user, self.command, item)

    async def _notify_user(self, command: str, item: InboxItem) -> None:
        summary = collapse_whitespace(f"{item.title} ({item.wait_kind}): {item.text}")
        variables = {
            "LOOMWORK_SUMMARY": summary[:_MAX_SUMMARY_LENGTH],
            "LOOMWORK_GOAL": item.goal,
            "LOOMWORK_TASK_ID": item.task,
        }
        async with self._limiter:
            if warning := await run_user_command(
                "--on-wait", command, json.dumps(serialize(item)), variables
            ):
                self.on_warning(warning)


@asynccontextmanager
async def open_wait_notifier(
    command: str | None, goal: str, stop_event: anyio.Event, on_warning: Callable[[str], None]
) -> AsyncIterator[WaitNotifier]:
    """Yield a notifier. On exit, wait for its commands until the timeout expires or `stop_event` is set."""

    async def cancel_on_stop() -> None:
        with anyio.move_on_after(_TIMEOUT_SECONDS + 1) as timeout_scope:
            await stop_event.wait()
        if timeout_scope.cancelled_caught:
            on_warning("Some --on-wait commands were cancelled, since they had not ended by the timeout.")
        command_group.cancel_scope.cancel()

    async with open_task_group() as watchdog_group:
        async with open_task_group() as command_group:
            yield WaitNotifier(command, goal, command_group, on_warning)
            watchdog_group.start_soon(cancel_on_stop)
        watchdog_group.cancel_scope.cancel()
