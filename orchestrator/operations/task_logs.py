"""Streams a task's agent output across attempts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import read_task_attempts, read_task_status
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, open_read_only_registry
from loomwork.workers.agents.base import OUTPUT_FILE
from loomwork.workers.agents.transcript import TranscriptEntryKind, TranscriptParser, format_transcript
from loomwork.workers.base.errors import InvalidRequestError

_POLL_INTERVAL_SECONDS = 0.3


@dataclass(frozen=True)
class TaskLogSink:
    write_output: Callable[[str], None]  # receives complete lines of agent output
    write_status: Callable[[str], None]
    is_raw: bool = True  # if False, a preset's events are written as a transcript


async def follow_task_logs(
    directory: Path, task: str, goal: str | None, attempt: int | None, sink: TaskLogSink, *, should_wait: bool
) -> None:
    """Stream the output of `attempt` (default: the latest) to `sink`.

    With `should_wait` and no `attempt`, continue until the task is no longer open or its run ends.
    """
    async with open_read_only_registry(directory) as registry:
        run, history, record = await registry.find_task(task, goal)
        attempt_numbers = [entry.number for entry in history.attempts_by_task.get(record.id, [])]
        if attempt is not None and attempt not in attempt_numbers:
            raise InvalidRequestError(
                f"{record.handle} has no attempt {attempt}.",
                next_step=f"The latest attempt is {max(attempt_numbers)}."
                if attempt_numbers
                else "The task has not been started.",
            )
        follower = _TaskLogFollower(registry, run.goal, record.id, sink, should_wait)
        number = attempt or max(attempt_numbers, default=1)
        if not attempt_numbers:
            sink.write_status(f"{record.handle} has not been started.")
        while await follower.follow_attempt(number) and attempt is None and should_wait:
            number += 1
        if attempt is None and (status := await follower.read_status()) is not TaskStatus.OPEN:
            sink.write_status(f"{record.handle}: {status}")


@dataclass(frozen=True)
class _TaskLogFollower:
    registry: GoalRegistry
    goal: str
    task: str
    sink: TaskLogSink
    should_wait: bool

    async def read_status(self) -> TaskStatus:
        status = await self.registry.store.run_query(
            lambda connection: read_task_status(connection, self.goal, self.task)
        )
        return status or TaskStatus.SKIPPED

    async def follow_attempt(self, number: int) -> bool:
        """Stream the output of attempt `number`, and return whether that attempt exists."""
        output_reader: _AttemptOutputReader | None = None
        while True:
            # Check before reading, so that the final read includes all output.
            is_active = self.should_wait and self.registry.project.is_running(self.goal)
            is_active = is_active and await self.read_status() is TaskStatus.OPEN
            attempts = await self.registry.store.run_query(
                partial(read_task_attempts, goal=self.goal, task_id=self.task)
            )
            if attempt := next((entry for entry in reversed(attempts) if entry.number == number), None):
                if not output_reader:
                    self.sink.write_status(f"=== {get_task_handle(self.task)}, attempt {number}")
                    output_reader = _AttemptOutputReader(Path(attempt.directory, OUTPUT_FILE), self.sink)
                output_reader.forward_output(is_last=bool(attempt.end_time) or not is_active)
                if attempt.verdict or (attempt is not attempts[-1] and attempt.end_time) or not is_active:
                    if outcome := list(filter(None, (attempt.exit_status, attempt.verdict, attempt.reason))):
                        self.sink.write_status(f"=== {'; '.join(outcome)}")
                    return True
            elif not is_active:
                return False
            await anyio.sleep(_POLL_INTERVAL_SECONDS)


class _AttemptOutputReader:
    def __init__(self, log_path: Path, sink: TaskLogSink) -> None:
        self._log_path = log_path
        self._sink = sink
        self._offset = 0
        self._parser = TranscriptParser()
        self._written_entry_count = 0

    def forward_output(self, *, is_last: bool) -> None:
        text, parser = self._read_new_text(is_last=is_last), self._parser
        if not self._sink.is_raw:
            parser.feed_lines(text)
        entries = parser.entries[self._written_entry_count :]
        if parser.has_events:
            if entries and not is_last and entries[-1].kind is TranscriptEntryKind.MESSAGE:
                entries.pop()  # a later event may continue the message
            text = format_transcript(entries)
        self._written_entry_count += len(entries)
        if text:
            self._sink.write_output(text.removesuffix("\n"))

    def _read_new_text(self, *, is_last: bool) -> str:
        try:
            with self._log_path.open("rb") as file:
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:  # the attempt's slot is still being set up, or `clean` removed the file
            return ""
        # A partial line could end inside a UTF-8 character or an escape sequence.
        data = data if is_last else data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        return data.decode(errors="replace")
