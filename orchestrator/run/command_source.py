"""Delivers the user's commands to a run, and removes each from the inbox once it is in the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from anyio.to_thread import run_sync

from loomwork.orchestrator.inbox.command_inbox import CommandInbox
from loomwork.orchestrator.journal.events import CommandApplied, JournalEntry
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.operator_commands import AddTaskCommand, OperatorCommand


@dataclass(frozen=True)
class GoalCommandSource:
    inbox: CommandInbox
    goal_tracker: GoalTracker
    config: RunConfig
    is_review: bool
    _delivered_ids: set[str] = field(default_factory=set)

    async def poll_commands(self, *, is_final_poll: bool = False) -> Sequence[OperatorCommand]:
        return await run_sync(partial(self._read_commands, is_final_poll=is_final_poll))

    def _read_commands(self, *, is_final_poll: bool) -> list[OperatorCommand]:
        has_workers = bool(self.config.worker_count)
        # The other commands stay in the inbox for a run that can start agents.
        task_commands = [
            command
            for command in self.inbox.list_commands()
            if command.id not in self._delivered_ids
            and (has_workers or (self.is_review and command.action.is_immediate))
        ]
        self._delivered_ids.update(command.id for command in task_commands)
        if not has_workers:
            return list(task_commands)
        new_tasks = self.goal_tracker.adopt_new_tasks(is_final_poll=is_final_poll)
        # `--only` excludes new tasks.
        return [*map(AddTaskCommand, () if self.config.selected_tasks else new_tasks), *task_commands]

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            if isinstance(entry.event, CommandApplied):
                self.inbox.remove_command(entry.event.command_id)
