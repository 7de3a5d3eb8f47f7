"""The dashboard's API for a task's evidence, for logs, and for diffs."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from anyio.to_thread import run_sync

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.orchestrator.journal.check_records import read_check
from loomwork.orchestrator.journal.events import CommandAction
from loomwork.orchestrator.journal.queries import AttemptRecord, TaskRecord
from loomwork.orchestrator.operations.diff_ranges import (
    DiffRange,
    DiffRangeFinder,
    DiffSource,
    find_result_range,
)
from loomwork.orchestrator.operations.goal_registry import load_goal_registry
from loomwork.orchestrator.operations.result_diff import describe_diff, format_redacted_patch
from loomwork.orchestrator.operations.task_details import load_task_evidence, read_attempt_file
from loomwork.orchestrator.run.inbox_items import format_task_command
from loomwork.orchestrator.servers.dashboard.goal_cache import CachedGoal, GoalCache
from loomwork.workers.agents.base import OUTPUT_FILE, PROMPT_FILE
from loomwork.workers.agents.transcript import TranscriptEntry, parse_transcript
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import get_field_values
from loomwork.workers.git.client import is_object_id
from loomwork.workers.git.diffs import ChangedFile, escape_invisible_characters, list_changed_files
from loomwork.workers.processes.log import read_tail

_LOG_PAGE_BYTES = 100_000
_TRANSCRIPT_PAGE_ENTRIES = 200
_MAX_ENTRY_TEXT_LENGTH = 12_000
_MAX_PATCH_LENGTH = 5_000_000


class DashboardTaskApi:
    def __init__(self, goal_cache: GoalCache, range_finder: DiffRangeFinder) -> None:
        self._goal_cache = goal_cache
        self._range_finder = range_finder

    async def get_task(self, goal_name: str, task_id: str) -> dict[str, Any]:
        goal = await self._goal_cache.get_goal(goal_name)
        task = find_task(goal, task_id)
        registry = await load_goal_registry(self._goal_cache.resources)
        evidence = await load_task_evidence(registry, goal.status, task)
        views_by_attempt = {
            (run_view.run_id, number): attempt_view
            for run_view in await self._goal_cache.get_run_views(goal)
            if task.id in run_view.tasks
            for number, attempt_view in run_view.tasks[task.id].attempts_by_number.items()
        }
        attempts = []
        for attempt in evidence.attempts:
            view = views_by_attempt.get((attempt.record.run, attempt.record.number))
            attempts.append(
                get_field_values(attempt.record)
                | {"ending": attempt.exit_status, "checks": attempt.checks, "reviews": attempt.reviews}
                | (
                    {"ended": view.end_time, "cost_usd": view.cost_usd, "tokens": view.token_count}
                    if view
                    else {}
                )
            )
        return get_field_values(task) | {
            "proof_checks": evidence.proof_checks,
            "attempts": attempts,
            "retry_command": format_task_command(
                CommandAction.RETRY, task.id, registry.get_goal_argument(goal.status.run)
            ),
        }

    async def get_prompt(self, goal_name: str, task_id: str, attempt_number: int) -> dict[str, Any]:
        attempt = _find_attempt(await self._goal_cache.get_goal(goal_name), task_id, attempt_number)
        return {"text": await run_sync(read_attempt_file, attempt, PROMPT_FILE)}

    async def get_output(
        self, goal_name: str, task_id: str, attempt_number: int, page_count: int, *, is_raw: bool
    ) -> dict[str, Any]:
        """Return the last `page_count` pages of the attempt's transcript, or else of its log."""
        attempt = _find_attempt(await self._goal_cache.get_goal(goal_name), task_id, attempt_number)

        def read_output() -> dict[str, Any]:
            if is_raw or not (entries := parse_transcript(read_attempt_file(attempt, OUTPUT_FILE))):
                return _read_log_tail(Path(attempt.directory, OUTPUT_FILE), page_count) or {"text": ""}
            first_index = max(0, len(entries) - page_count * _TRANSCRIPT_PAGE_ENTRIES)
            return {"entries": list(map(_shorten_entry, entries[first_index:])), "first_index": first_index}

        return await run_sync(read_output)

    async def get_check(self, run_id: int, number: int, page_count: int) -> dict[str, Any]:
        """Return a check with the end of its log, or with the journal's excerpt if the log is gone."""
        store = await self._goal_cache.resources.get_store()
        check = await store.run_query(partial(read_check, run_id=run_id, number=number))
        if not check:
            raise InvalidRequestError(
                f"Run {run_id} has no check {number}.", next_step="Select a check in the run's timeline."
            )
        log = await run_sync(_read_log_tail, Path(check.log_path), page_count) if check.log_path else None
        return get_field_values(check) | (log or {"text": check.output, "is_excerpt": True})

    async def get_diff(
        self, goal_name: str, task_id: str | None, attempt_number: int | None
    ) -> dict[str, Any]:
        """Return the changed files of the whole result, of a task, or of one of its attempts."""
        goal, finder = await self._goal_cache.get_goal(goal_name), self._range_finder

        def find_range() -> DiffRange | None:
            if not task_id:
                return find_result_range(goal.status)
            task = find_task(goal, task_id)
            if attempt_number is None:
                return finder.find_task_range(goal.status, task)
            return finder.find_attempt_range(goal.status, task, _find_attempt(goal, task_id, attempt_number))

        if not (diff_range := await run_sync(find_range)):
            return {"files": None}
        files = await run_sync(list_changed_files, finder.repository, diff_range.base, diff_range.target)
        return get_field_values(diff_range) | {
            "note": describe_diff(goal.status, task_id, diff_range.source),
            "files": list(map(_serialize_file, files)),
        }

    async def get_patch(
        self, base: str, target: str, file_id: str, context_line_count: int
    ) -> dict[str, Any]:
        """Return the patch of one file. The first three arguments are from `get_diff`."""
        paths = [os.fsdecode(unquote_to_bytes(part)) for part in file_id.split(":")]
        if not (is_object_id(base) and is_object_id(target)) or "\0" in "".join(paths):
            raise InvalidRequestError(
                "Invalid base, target or file for a patch.",
                next_step="Pass the values of the diff's file list.",
            )
        patch = await run_sync(
            partial(format_redacted_patch, context_line_count=context_line_count),
            self._range_finder.repository,
            DiffRange(DiffSource.RESULT, base, target),
            *paths,
        )
        return {
            "text": escape_invisible_characters(patch[:_MAX_PATCH_LENGTH]),
            "is_truncated": len(patch) > _MAX_PATCH_LENGTH,
        }


def find_task(goal: CachedGoal, task_id: str) -> TaskRecord:
    if task := goal.status.get_task(task_id):
        return task
    raise InvalidRequestError(
        f"{goal.status.report.goal} has no task {task_id}.",
        next_step="The task may have been removed from the goal, or reworded.",
    )


def _find_attempt(goal: CachedGoal, task_id: str, number: int) -> AttemptRecord:
    for attempt in reversed(goal.status.history.attempts_by_task.get(task_id, [])):
        if attempt.number == number:
            return attempt
    raise InvalidRequestError(
        f"{task_id} has no attempt {number}.", next_step="Select an attempt on the task's page."
    )


def _read_log_tail(path: Path, page_count: int) -> dict[str, Any] | None:
    """Return None if the log has not been created yet, or has been removed."""
    max_bytes = page_count * _LOG_PAGE_BYTES
    try:
        text, omitted_bytes = read_tail(path, max_bytes), max(0, path.stat().st_size - max_bytes)
    except FileNotFoundError:
        return None
    return {"text": (omitted_bytes and text.partition("\n")[2]) or text, "omitted_bytes": omitted_bytes}


def _shorten_entry(entry: TranscriptEntry) -> TranscriptEntry:
    shorten_text = partial(format_excerpt, limit=_MAX_ENTRY_TEXT_LENGTH)
    return replace(
        entry,
        text=shorten_text(entry.text),
        arguments=shorten_text(entry.arguments),
        result=entry.result and shorten_text(entry.result),
    )


def _serialize_file(file: ChangedFile) -> dict[str, Any]:
    """`id` has the exact bytes of the file's paths, which may not be printable or UTF-8."""
    paths = list(filter(None, (file.old_path, file.path)))
    return get_field_values(file) | {
        "id": ":".join(quote(os.fsencode(path)) for path in paths),
        "path": escape_invisible_characters(file.path),
    }
