"""Opens a goal for a run, whatever its format."""

from collections.abc import Set
from pathlib import Path

from loomwork.orchestrator.goals.checkbox_file import CheckboxFile
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.reader import ParsedGoal, load_goal
from loomwork.orchestrator.goals.record_file import RecordFile


class GoalFile:
    """The goal as parsed at the start of a run, and the file's current ticks. Not thread-safe."""

    def __init__(self, path: Path) -> None:
        parsed_goal = load_goal(path)
        self.goal = parsed_goal.goal
        self._file = (
            CheckboxFile(path, parsed_goal)
            if isinstance(parsed_goal, ParsedGoal)
            else RecordFile(path, parsed_goal)
        )

    @property
    def deferred_tasks(self) -> list[Task]:
        """The tasks that were added to the file during the run, but not adopted."""
        return self._file.deferred_tasks

    def adopt_new_tasks(self, *, debounce_seconds: float = 0) -> list[Task]:
        """Return the open tasks that the user has added to the file, and start tracking their ticks.

        An editor may save a partial line, so return [] until the last edit is `debounce_seconds` old.
        """
        return self._file.adopt_new_tasks(debounce_seconds)

    def sync_checkboxes(self, done_ids: Set[str]) -> set[str]:
        """Tick the tasks in `done_ids`, untick the other tasks, and update their parents.

        Return the ids in `done_ids` that are not ticked, because a task is missing or the file
        cannot be read or written. A later call retries them.
        """
        return self._file.sync_ticks(done_ids)
