"""A file-based queue of commands for a goal. A command enqueued between runs waits for the next run."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loomwork.orchestrator.journal.events import CommandAction
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.serialization import deserialize, serialize


class CommandInbox:
    """Each command is a file named `ID.ACTION`. Ids increase with time."""

    def __init__(self, goal_directory: Path) -> None:
        self._directory = goal_directory / "inbox"

    def enqueue_command(self, command: TaskCommand) -> TaskCommand:
        """Store `command`, and return it with its id."""
        command = replace(command, id=str(time.time_ns()))
        self._directory.mkdir(parents=True, exist_ok=True)
        write_atomically(self._directory / f"{command.id}.{command.action}", json.dumps(serialize(command)))
        return command

    def list_commands(self) -> list[TaskCommand]:
        """Return the queued commands, oldest first."""
        commands = []
        for path in sorted(self._directory.glob("*")):
            if path.suffix[1:] in CommandAction:
                with suppress(FileNotFoundError):  # a run has just applied it
                    name_fields = {"id": path.stem, "action": CommandAction(path.suffix[1:])}
                    commands.append(deserialize(TaskCommand, json.loads(path.read_bytes()) | name_fields))
        return commands

    def has_command(self, command_id: str) -> bool:
        return any(path.exists() for path in self._list_paths(command_id))

    def remove_command(self, command_id: str) -> None:
        for path in self._list_paths(command_id):
            path.unlink(missing_ok=True)

    def _list_paths(self, command_id: str) -> list[Path]:
        return [self._directory / f"{command_id}.{action}" for action in CommandAction]
