"""Appends events and updates the derived tables in the same transaction."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from loomwork.memory.database.schema import attempts, events, runs, tasks
from loomwork.memory.database.store import SqliteStore
from loomwork.orchestrator.journal.events import (
    AttemptEnded,
    AttemptStarted,
    CandidateLanded,
    CandidateRejected,
    JournalEntry,
    JournalEvent,
    RunEnded,
    TaskAdded,
    TaskChanged,
    TaskStatus,
    UsageRecorded,
)
from loomwork.orchestrator.journal.queries import LANDED_VERDICT
from loomwork.workers.base.serialization import deserialize, get_field_values

_FREE_TEXT_FIELDS = (  # by serialized name; these fields are redacted
    "text",
    "title",
    "agent",
    "action",
    "command",
    "summary",
    "reason",
    "evidence",
    "remarks",
    "explanation",
    "output",
)

# The parameter names have a prefix, since SQLAlchemy reserves column names for the SET clause.
_UPDATE_TASK = update(tasks).where(tasks.c.goal == bindparam("key_goal"), tasks.c.id == bindparam("key_task"))
_UPDATE_ATTEMPT = update(attempts).where(
    attempts.c.id
    == select(attempts.c.id)
    .where(attempts.c.goal == bindparam("key_goal"), attempts.c.task == bindparam("key_task"))
    .where(attempts.c.number == bindparam("key_number"))
    .order_by(attempts.c.id.desc())
    .limit(1)
    .scalar_subquery()
)


def delete_goal_records(connection: Connection, goal: str) -> None:
    connection.execute(delete(events).where(events.c.run.in_(select(runs.c.id).where(runs.c.goal == goal))))
    for table in (attempts, tasks, runs):
        connection.execute(delete(table).where(table.c.goal == goal))


@dataclass(frozen=True)
class JournalWriter:
    """Writes the events of one run."""

    store: SqliteStore
    run_id: int
    goal: str
    redact_text: Callable[[str], str]

    @classmethod
    async def begin_run(
        cls,
        store: SqliteStore,
        goal: str,
        redact_text: Callable[[str], str],
        first_events: Sequence[JournalEvent],
        **run_columns: str | Mapping[str, Any],
    ) -> tuple[JournalWriter, list[JournalEntry]]:
        """Record a new run, replacing the goal's tasks with those added by its initial events."""

        def insert_run(connection: Connection) -> tuple[JournalWriter, list[JournalEntry]]:
            row = {
                "goal": goal,
                "started": time.time(),
                "met": False,
                "cost_usd": 0,
                "tokens": 0,
                **run_columns,
            }
            journal = cls(store, connection.execute(insert(runs).values(row)).lastrowid, goal, redact_text)
            connection.execute(delete(tasks).where(tasks.c.goal == goal))
            return journal, journal._insert_events(connection, first_events)

        return await store.run_transaction(insert_run)

    async def append_events(self, new_events: Sequence[JournalEvent]) -> list[JournalEntry]:
        return await self.store.run_transaction(
            lambda connection: self._insert_events(connection, new_events)
        )

    def _insert_events(
        self, connection: Connection, new_events: Sequence[JournalEvent]
    ) -> list[JournalEntry]:
        now, new_events = time.time(), list(map(self._redact_event, new_events))
        rows = [
            {"run": self.run_id, "time": now, "kind": event.kind, "fields": get_field_values(event)}
            for event in new_events
        ]
        connection.execute(insert(events), rows)
        self._insert_tasks(connection, [event for event in new_events if isinstance(event, TaskAdded)])
        self._update_tasks(connection, [event for event in new_events if isinstance(event, TaskChanged)])
        for event in new_events:
            self._update_projections(connection, event, now)
        return [JournalEntry(self.run_id, now, event) for event in new_events]

    def _insert_tasks(self, connection: Connection, additions: Sequence[TaskAdded]) -> None:
        defaults = {
            "goal": self.goal,
            "run": self.run_id,
            "state": TaskStatus.OPEN,
            "proofs": (),
            "allow": (),
        }
        rows = [
            defaults
            | {"id": event.task, "position": event.position, "title": event.title, "after": event.after}
            for event in additions
        ]
        if rows:
            connection.execute(insert(tasks), rows)

    def _update_tasks(self, connection: Connection, changes: Sequence[TaskChanged]) -> None:
        columns = ("state", "commit", "reason", "proofs", "allow", "proof_level", "proof_tests")
        rows = [
            {"key_goal": self.goal, "key_task": values["task"]}
            | {column: values[column] for column in columns}
            for values in map(get_field_values, changes)
        ]
        if rows:
            connection.execute(_UPDATE_TASK, rows)

    def _redact_event(self, event: JournalEvent) -> JournalEvent:
        values = get_field_values(event)
        redacted_values = {
            key: self.redact_text(text)
            for key in _FREE_TEXT_FIELDS
            if (text := values.get(key)) and not isinstance(text, Enum)
        }
        return deserialize(type(event), values | redacted_values) if redacted_values else event

    def _update_projections(self, connection: Connection, event: JournalEvent, now: float) -> None:
        def update_attempt(task: str, number: int, **values: object) -> None:
            connection.execute(
                _UPDATE_ATTEMPT, {"key_goal": self.goal, "key_task": task, "key_number": number} | values
            )

        def update_run(**values: object) -> None:
            connection.execute(update(runs).where(runs.c.id == self.run_id).values(values))

        match event:
            case AttemptStarted(task, number, agent, ref, directory, conflicts=conflicts):
                row = {"goal": self.goal, "run": self.run_id, "task": task, "number": number, "agent": agent}
                # The keys are column names: "folder" is the log directory, and "ending" the exit status.
                row |= {"ref": ref, "folder": directory, "conflicted": conflicts, "started": now}
                connection.execute(insert(attempts), row)
            case AttemptEnded(task, number, exit_status, explanation=explanation):
                update_attempt(task, number, ended=now, ending=exit_status, explanation=explanation)
            case CandidateRejected(task, number, rejection_kind, reason, evidence):
                update_attempt(task, number, verdict=rejection_kind, reason=reason, evidence=evidence)
            case CandidateLanded(task, number):
                update_attempt(task, number, verdict=LANDED_VERDICT, reason=None, evidence=None)
            case UsageRecorded(cost_usd=cost_usd, token_count=token_count):
                update_run(cost_usd=runs.c.cost_usd + cost_usd, tokens=runs.c.tokens + token_count)
            case RunEnded(is_met, reason):
                update_run(ended=now, met=is_met, reason=reason)
