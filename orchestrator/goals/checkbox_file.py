"""Keeps a goal file's checkboxes in sync with task state while the user edits the file."""

import os
import time
from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from loomwork.orchestrator.goals.checkbox_matching import (
    find_duplicate_titles,
    has_same_request,
    match_checkboxes,
)
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.parser.plan import Checkbox
from loomwork.orchestrator.goals.parser.source import read_goal_bytes
from loomwork.orchestrator.goals.reader import ParsedGoal, find_checkboxes, parse_goal_file
from loomwork.workers.base.errors import InvalidRequestError

_MAX_WRITE_ATTEMPTS = 3
_WINDOW_BYTES = 512  # compared on each side of a mark just before it is written


class CheckboxFile:
    """Implements `GoalFile` for the dialects whose tasks are checkboxes."""

    def __init__(self, path: Path, parsed_goal: ParsedGoal) -> None:
        self._path = path.absolute()
        self._cached_content = bytearray(parsed_goal.data)
        self._dialect = parsed_goal.goal.dialect
        self._bindings_by_checkbox = parsed_goal.bindings_by_checkbox
        self._optional_checkboxes = parsed_goal.optional_checkboxes
        self._task_ids = {task.id for task in parsed_goal.goal.tasks}
        self._original_checkboxes = parsed_goal.checkboxes
        self._current_checkboxes = parsed_goal.checkboxes  # parsed from _cached_content
        self._original_by_current = {checkbox: checkbox for checkbox in self._current_checkboxes}
        self._duplicate_titles = find_duplicate_titles(self._current_checkboxes)
        self._was_edited, self._edited_at = False, 0.0
        self._adopted_checkboxes: set[Checkbox] = set()
        self.deferred_tasks: list[Task] = []  # added to the file during the run, but not adopted

    def adopt_new_tasks(self, debounce_seconds: float) -> list[Task]:
        try:
            self._reload_file()
            if not self._was_edited or time.monotonic() - self._edited_at < debounce_seconds:
                return []
            self._was_edited = False
            parsed_goal = parse_goal_file(bytes(self._cached_content), self._path)
        except InvalidRequestError, OSError:
            return []
        if not isinstance(parsed_goal, ParsedGoal):
            return []
        original_by_current = match_checkboxes(
            self._original_checkboxes, parsed_goal.checkboxes, self._duplicate_titles
        )
        unmatched_originals = list(set(self._original_checkboxes).difference(original_by_current.values()))
        matched_ids = {
            binding.task_ids[0]
            for checkbox, binding in parsed_goal.bindings_by_checkbox.items()
            if checkbox in original_by_current and not binding.is_parent
        }
        new_tasks = [
            task for task in parsed_goal.goal.tasks if not (task.is_ticked or task.id in matched_ids)
        ]
        # A reworded task would run twice, and a reused id would inherit the other task's history.
        self.deferred_tasks = [
            task
            for task in new_tasks
            if task.id in self._task_ids or _is_reworded_task(task, unmatched_originals)
        ]
        adopted_tasks = [task for task in new_tasks if task not in self.deferred_tasks]
        for checkbox, original in original_by_current.items():
            if (
                original in self._bindings_by_checkbox
                and checkbox.children
                and checkbox in parsed_goal.bindings_by_checkbox
                and parsed_goal.bindings_by_checkbox[checkbox].is_parent
            ):
                self._bindings_by_checkbox[original] = replace(
                    self._bindings_by_checkbox[original], is_parent=True
                )
        self._task_ids |= (adopted_ids := {task.id for task in adopted_tasks})
        new_bindings = {
            checkbox: binding
            for checkbox, binding in parsed_goal.bindings_by_checkbox.items()
            if checkbox not in original_by_current and adopted_ids >= set(binding.task_ids)
        }
        self._bindings_by_checkbox |= new_bindings
        self._adopted_checkboxes.update(new_bindings)
        self._current_checkboxes = parsed_goal.checkboxes
        self._original_by_current = original_by_current | {checkbox: checkbox for checkbox in new_bindings}
        self._original_checkboxes = [
            self._original_by_current[checkbox]
            for checkbox in parsed_goal.checkboxes
            if checkbox in self._original_by_current
        ] + unmatched_originals
        return [
            replace(task, after=tuple(filter(self._task_ids.__contains__, task.after)))
            for task in adopted_tasks
        ]

    def sync_ticks(self, done_ids: Set[str]) -> set[str]:
        for _ in range(_MAX_WRITE_ATTEMPTS):
            try:
                self._reload_file()
            except InvalidRequestError, OSError:
                break
            with suppress(OSError):
                if not self._write_marks(self._compute_mark_updates(done_ids)):
                    continue
            checked_originals = {
                original
                for checkbox, original in self._original_by_current.items()
                if self._is_checked(checkbox)
            }
            return self._find_unchecked_ids(done_ids, checked_originals)
        return self._find_unchecked_ids(done_ids, set())

    def _find_unchecked_ids(self, done_ids: Set[str], checked_originals: Set[Checkbox]) -> set[str]:
        unchecked_ids = {
            binding.task_ids[0]
            for checkbox, binding in self._bindings_by_checkbox.items()
            if not binding.is_parent and checkbox not in checked_originals
        }
        return {task_id for task_id in done_ids if task_id in unchecked_ids or task_id not in self._task_ids}

    def _is_checked(self, checkbox: Checkbox) -> bool:
        return self._cached_content[checkbox.mark_offset] in b"xX"

    def _reload_file(self) -> None:
        if not self._path.is_file():  # reopening a pipe would block forever
            raise FileNotFoundError(self._path)
        data = read_goal_bytes(self._path)
        if data != self._cached_content:
            self._current_checkboxes = find_checkboxes(data, self._path, self._dialect)
            self._duplicate_titles |= find_duplicate_titles(self._current_checkboxes)
            self._original_by_current = match_checkboxes(
                self._original_checkboxes, self._current_checkboxes, self._duplicate_titles
            )
            self._cached_content, self._was_edited, self._edited_at = bytearray(data), True, time.monotonic()

    def _compute_mark_updates(self, done_ids: Set[str]) -> dict[Checkbox, str]:
        mark_updates = {}
        incomplete_parents: set[Checkbox] = set()  # checkboxes with an unticked descendant
        for checkbox in reversed(self._current_checkboxes):  # children before their parent
            should_be_checked = is_checked = self._is_checked(checkbox)
            original = self._original_by_current.get(checkbox)
            if original and (binding := self._bindings_by_checkbox.get(original)):
                should_be_checked = all(task_id in done_ids for task_id in binding.task_ids) and not (
                    binding.is_parent and checkbox in incomplete_parents
                )
                if (
                    original in self._adopted_checkboxes
                    and checkbox.settings.signature != original.settings.signature
                ):
                    should_be_checked = False  # the task was adopted before its `verify` was typed
                if not (binding.is_parent or has_same_request(original, checkbox)):
                    should_be_checked = False
                should_be_checked = should_be_checked or (is_checked and binding.is_manually_checked)
                if should_be_checked != is_checked:
                    mark_updates[checkbox] = (
                        "x" if should_be_checked else " " if original.is_checked else original.mark
                    )
            is_optional = checkbox.is_starred or original in self._optional_checkboxes
            if (
                checkbox.parent
                and not is_optional
                and (not should_be_checked or checkbox in incomplete_parents)
            ):
                incomplete_parents.add(checkbox.parent)
        return mark_updates

    def _write_marks(self, mark_updates: dict[Checkbox, str]) -> bool:
        """Write `mark_updates` in place. Return False if the file changed concurrently."""
        if not mark_updates:
            return True
        has_unticks = any(map(self._is_checked, mark_updates))
        with self._path.open("r+b", buffering=0) as file:
            descriptor = file.fileno()
            if os.pread(descriptor, len(self._cached_content) + 1, 0) != self._cached_content:
                return False
            for checkbox, mark in mark_updates.items():
                if not self._is_unchanged(descriptor, checkbox.mark_offset):
                    return False
                os.pwrite(descriptor, mark.encode(), checkbox.mark_offset)
                self._cached_content[checkbox.mark_offset] = ord(mark)
            # After a power failure the next run restores a lost tick, but a lost untick leaves a false tick.
            if has_unticks:
                os.fsync(descriptor)
        # Reread by path, because most editors save by renaming a new file over the old one.
        with suppress(InvalidRequestError):
            return read_goal_bytes(self._path) == self._cached_content
        return False

    def _is_unchanged(self, descriptor: int, offset: int) -> bool:
        start = max(0, offset - _WINDOW_BYTES)
        return (
            os.fstat(descriptor).st_size == len(self._cached_content)
            and os.pread(descriptor, 2 * _WINDOW_BYTES, start)
            == self._cached_content[start : start + 2 * _WINDOW_BYTES]
        )


def _is_reworded_task(task: Task, unmatched_checkboxes: list[Checkbox]) -> bool:
    return bool(get_close_matches(task.title, [checkbox.title for checkbox in unmatched_checkboxes], 1, 0.9))
