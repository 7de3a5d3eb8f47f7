"""Operations on session notes: summaries, handoffs, tasks and checkpoints."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from loomwork.memory.facts.models import Fact
from loomwork.memory.facts.operations.briefing import build_fact_briefing
from loomwork.memory.facts.operations.context import MemoryOperationGroup, TagsParameter
from loomwork.memory.facts.storage import notes
from loomwork.memory.facts.storage.notes import NoteKind, SessionNote, SessionNoteList
from loomwork.memory.facts.storage.repository import WhereClause
from loomwork.memory.limits import Limit, validate_limit
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

BranchFilter = Annotated[str | None, "Only notes from this branch"]
SessionTaskId = Annotated[int | None, "The task's id; required when several tasks are open", alias("task")]

_SECONDS_PER_DAY = 86_400
_MAX_HANDOFF_HOURS = 24 * 366
_MAX_TITLE_LENGTH, _MAX_PROGRESS_LENGTH = 500, 1000
_SUMMARY_FILTER = WhereClause("kind = 'summary'")
_HANDOFF_FILTER = WhereClause("kind = 'handoff'")
_OPEN_TASKS = WhereClause("kind = 'task'")


@dataclass(frozen=True)
class PruneSummariesResult:
    removed_count: int = field(metadata=alias("removed"))


@dataclass(frozen=True)
class StartedSessionTask:
    id: int
    constraints: tuple[Fact, ...]
    facts: tuple[Fact, ...]
    handoffs: tuple[SessionNote, ...]

    def __str__(self) -> str:
        return "\n".join(
            map(str, (f"Started task {self.id}.", *self.constraints, *self.facts, *self.handoffs))
        )


@dataclass(frozen=True)
class OpenSessionTask:
    task: SessionNote
    checkpoints: tuple[SessionNote, ...]


@dataclass(frozen=True)
class OpenSessionTaskList:
    tasks: tuple[OpenSessionTask, ...]


class SessionOperations(MemoryOperationGroup):
    def save_summary(
        self, text: Annotated[str, "What was done and learned"], *, tags: TagsParameter = ()
    ) -> SessionNote:
        """Save a short summary of this session."""
        insert_note = self._prepare_insert(
            NoteKind.SUMMARY, self._validator.validate_text(text, "summary"), tags
        )
        with self._begin_write() as connection:
            return insert_note(connection)

    def search_summaries(
        self,
        query: Annotated[str | None, "Keywords"] = None,
        *,
        tags: Annotated[Sequence[str], "Only summaries that have all these tags"] = (),
        branch: BranchFilter = None,
        limit: Limit = 10,
    ) -> SessionNoteList:
        """Search the summaries of earlier sessions, or list the latest."""
        query = self._validator.validate_text(query, "query") if query else None
        return self._find_notes(
            _SUMMARY_FILTER.require_tags(self._validator.validate_tags(tags)), branch, limit, query
        )

    def prune_summaries(
        self,
        *,
        max_age_days: Annotated[
            float | None, "Remove summaries older than this many days", alias("days")
        ] = None,
        max_count: Annotated[int | None, "Keep only this many of the latest summaries", alias("keep")] = None,
    ) -> PruneSummariesResult:
        """Remove old session summaries."""
        self._context.require_user("prune summaries")
        if max_age_days is None and max_count is None:
            raise InvalidRequestError("Neither days nor keep is set.", next_step="Set days, keep or both.")
        for parameter_name, value in (("days", max_age_days), ("keep", max_count)):
            if not 0 <= (value or 0) < 10**9:
                raise InvalidRequestError(
                    f"{parameter_name} must be between 0 and 999,999,999, got {value}.",
                    next_step="Pass a value in that range.",
                )
        where = _SUMMARY_FILTER.add_condition(
            "(created < ? OR id NOT IN "
            f"(SELECT id FROM notes WHERE {_SUMMARY_FILTER.sql} ORDER BY id DESC LIMIT ?))",
            0 if max_age_days is None else time.time() - max_age_days * _SECONDS_PER_DAY,
            -1 if max_count is None else max_count,  # LIMIT -1 is unlimited
        )
        with self._begin_write() as connection:
            return PruneSummariesResult(notes.delete_notes(connection, where))

    def save_handoff(
        self,
        text: Annotated[str, "The state of the work, and the next steps"],
        *,
        ttl_hours: Annotated[float, "Hours until the handoff expires", alias("hours")] = 72,
        tags: TagsParameter = (),
    ) -> SessionNote:
        """Save an expiring note for the session that continues the work."""
        if not 0 < ttl_hours <= _MAX_HANDOFF_HOURS:
            raise InvalidRequestError(
                f"hours must be greater than 0 and at most {_MAX_HANDOFF_HOURS:,}, got {ttl_hours}.",
                next_step="Pass a duration of up to one year.",
            )
        insert_note = self._prepare_insert(
            NoteKind.HANDOFF, self._validator.validate_text(text, "handoff"), tags
        )
        with self._begin_write() as connection:
            notes.delete_notes(connection, _HANDOFF_FILTER.add_condition("expires <= ?", time.time()))
            return insert_note(connection, expires_at=time.time() + ttl_hours * 3600)

    def list_handoffs(self, *, branch: BranchFilter = None, limit: Limit = 5) -> SessionNoteList:
        """Read the handoffs that have not expired, latest first."""
        return self._find_notes(_HANDOFF_FILTER.add_condition("expires > ?", time.time()), branch, limit)

    def start_task(
        self, title: Annotated[str, "The task's title"], *, tags: TagsParameter = ()
    ) -> StartedSessionTask:
        """Start a task, and return the relevant constraints, facts and handoffs."""
        title = self._validator.validate_text(title, "title", _MAX_TITLE_LENGTH)
        insert_note = self._prepare_insert(NoteKind.TASK, "", tags)
        briefing = build_fact_briefing(self._context, title, limit=5)
        with self._begin_write() as connection:
            task = insert_note(connection, title=title)
        return StartedSessionTask(
            task.id,
            briefing.constraints,
            briefing.facts,
            self.list_handoffs(branch=task.branch, limit=2).notes,
        )

    def save_checkpoint(
        self, progress: Annotated[str, "A sentence or two"], *, task_id: SessionTaskId = None
    ) -> SessionNote:
        """Record a task's progress."""
        insert_note = self._prepare_insert(
            NoteKind.CHECKPOINT, self._validator.validate_text(progress, "progress", _MAX_PROGRESS_LENGTH)
        )
        with self._begin_write() as connection:
            open_task = self._get_open_task(connection, task_id)
            return insert_note(connection, title=open_task.title, parent_id=open_task.id)

    def finish_task(
        self,
        summary: Annotated[str, "The task's outcome"],
        *,
        task_id: SessionTaskId = None,
        has_failed: Annotated[bool, "Mark the task as failed", alias("failed")] = False,
    ) -> SessionNote:
        """Finish a task, and save it as a session summary with its last checkpoints."""
        summary = self._validator.validate_text(summary, "summary")
        with self._begin_write() as connection:
            open_task = self._get_open_task(connection, task_id)
            checkpoint_lines = [f"- {note.text}" for note in _list_checkpoints(connection, open_task)]
            notes.delete_notes(connection, WhereClause("id = ? OR parent = ?", (open_task.id, open_task.id)))
            return notes.insert_note(
                connection,
                NoteKind.SUMMARY,
                "\n".join((summary, *checkpoint_lines)),
                title=open_task.title,
                tags=sorted({*open_task.tags, "failed" if has_failed else "finished"}),
                branch=open_task.branch,
                session=open_task.session,
            )

    def list_open_tasks(self, *, limit: Limit = 10) -> OpenSessionTaskList:
        """List the tasks that were started and not finished, with their last checkpoints."""
        validate_limit(limit)
        with self._stores.project_store.store.begin_read() as connection:
            open_tasks = notes.select_notes(connection, _OPEN_TASKS, limit)
            return OpenSessionTaskList(
                tuple(OpenSessionTask(task, _list_checkpoints(connection, task)) for task in open_tasks)
            )

    def _begin_write(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._stores.project_store.store.begin_write()

    def _prepare_insert(self, kind: NoteKind, text: str, tags: Sequence[str] = ()) -> partial[SessionNote]:
        """Bind the arguments of `insert_note`, so that git runs before the transaction begins."""
        worktree, session = self._context.worktree, self._context.session
        branch = worktree.get_branch() if worktree else None
        return partial(
            notes.insert_note,
            kind=kind,
            text=text,
            tags=self._validator.validate_tags(tags),
            branch=branch,
            session=session,
        )

    def _find_notes(
        self, where: WhereClause, branch: str | None, limit: int, query: str | None = None
    ) -> SessionNoteList:
        validate_limit(limit)
        where = where.add_condition("branch = ?", self._validator.redact_text(branch)) if branch else where
        with self._stores.project_store.store.begin_read() as connection:
            return SessionNoteList(tuple(notes.select_notes(connection, where, limit, query)))

    def _get_open_task(self, connection: sqlite3.Connection, id: int | None) -> SessionNote:
        where = _OPEN_TASKS.add_condition("session IS ?", self._context.session)
        open_tasks = notes.select_notes(
            connection, where if id is None else where.add_condition("id = ?", str(id)), 10
        )
        if len(open_tasks) > 1:
            raise InvalidRequestError(
                "Several tasks are open.",
                evidence="\n".join(f"{task.id} {task.title}" for task in open_tasks),
                next_step="Pass one of these ids as task.",
            )
        if not open_tasks:
            raise InvalidRequestError(
                "No task is open." if id is None else f"Task {id} is not open.",
                next_step="Start a task first.",
            )
        return open_tasks[0]


def _list_checkpoints(connection: sqlite3.Connection, task: SessionNote) -> tuple[SessionNote, ...]:
    return tuple(reversed(notes.select_notes(connection, WhereClause("parent = ?", (task.id,)), 5)))
