"""Reads and updates the files that list a run's tasks: the user's goal file and its plan files."""

import json
import os
import threading
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.goals.writer import render_plan
from loomwork.orchestrator.supervisor.state import TaskState
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.text import compute_short_hash, slugify

_DEBOUNCE_SECONDS = 5
_TEXT_HASHES_FILE = "wordings.json"


def create_goal_task(goal: Goal) -> Task:
    """Return the single task of a prose goal. Its id, and therefore its plan, depends on the goal's text."""
    return Task(f"goal-{compute_short_hash(goal.title + goal.brief)}", goal.title)


class GoalTracker:
    def __init__(self, goal_file: GoalFile | None, goal_directory: Path | None) -> None:
        self._goal_file = goal_file
        self._directory = goal_directory
        self._plans_by_task: dict[str, GoalFile] = {}
        self._redactor = SecretRedactor(os.environ)
        self._lock = threading.Lock()  # `GoalFile` is not thread-safe

    def get_plan_path(self, task: Task) -> Path:
        assert self._directory
        return (
            self._directory
            / "plans"
            / f"{slugify(task.id, 40)}-{compute_short_hash(task.id + task.title)}.md"
        )

    def get_plan_steps(self, task: Task) -> Sequence[Task]:
        """Return the steps in `task`'s plan file, including the user's edits, or () if there is no plan."""
        if task.id not in self._plans_by_task and self._directory and self.get_plan_path(task).exists():
            self._plans_by_task[task.id] = GoalFile(self.get_plan_path(task))
        steps = self._plans_by_task[task.id].goal.tasks if task.id in self._plans_by_task else ()
        return tuple(map(self._resolve_secrets, steps))

    def _resolve_secrets(self, step: Task) -> Task:
        resolve_references = self._redactor.resolve_references
        return replace(
            step,
            title=resolve_references(step.title),
            details=resolve_references(step.details),
            criteria=tuple(map(resolve_references, step.criteria)),
            verify=step.verify and resolve_references(step.verify),
        )

    def save_plan(self, task: Task, steps: Sequence[Task], verify: str, brief: str) -> Path:
        path = self.get_plan_path(task)
        path.parent.mkdir(exist_ok=True)
        plan = render_plan(task.title, brief, verify, steps)
        write_atomically(path, self._redactor.mask_credentials(plan, keep_url_passwords=True))
        return path

    def is_attempt_current(self, task_state: TaskState, attempt: int) -> bool:
        """Return whether `attempt` was given the task's current text."""
        saved_hash, first_attempt = self._text_hashes.get(task_state.task.id, (task_state.text_hash, 0))
        return saved_hash == task_state.text_hash and attempt >= first_attempt

    def save_text_hashes(self, tasks: Iterable[TaskState]) -> None:
        """Record each task's text hash, with the number of the first attempt that is given that text."""
        assert self._directory
        for task_state in tasks:
            saved_hash, first_attempt = self._text_hashes.get(task_state.task.id, (task_state.text_hash, 0))
            if saved_hash != task_state.text_hash:
                first_attempt = task_state.last_attempt_number + 1
            self._text_hashes[task_state.task.id] = task_state.text_hash, first_attempt
        self._directory.mkdir(parents=True, exist_ok=True)
        write_atomically(self._directory / _TEXT_HASHES_FILE, json.dumps(self._text_hashes))

    @cached_property
    def _text_hashes(self) -> dict[str, tuple[str, int]]:
        """The text hash, and the number of the first attempt that was given that text, by task id."""
        path = self._directory and self._directory / _TEXT_HASHES_FILE
        return dict(json.loads(path.read_bytes())) if path and path.exists() else {}

    def sync_checkboxes(self, done_task_ids: Set[str]) -> set[str]:
        """Update the checkboxes. Return the `done_task_ids` that have no ticked box in the goal file."""
        with self._lock:
            for plan in list(self._plans_by_task.values()):
                plan.sync_checkboxes(done_task_ids)
            return self._goal_file.sync_checkboxes(done_task_ids) if self._goal_file else set()

    def adopt_new_tasks(self, *, is_final_poll: bool) -> Sequence[Task]:
        """Return the tasks that were added to the goal file since the last call."""
        assert self._goal_file
        with self._lock:
            return self._goal_file.adopt_new_tasks(debounce_seconds=0 if is_final_poll else _DEBOUNCE_SECONDS)
