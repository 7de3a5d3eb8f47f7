"""Storage of session notes: summaries, handoffs, tasks and checkpoints."""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from loomwork.memory.facts.models import convert_timestamp, format_local_time
from loomwork.memory.facts.storage.repository import WhereClause
from loomwork.memory.facts.terms import build_or_query, extract_terms
from loomwork.workers.base.serialization import alias


class NoteKind(StrEnum):
    SUMMARY = "summary"
    HANDOFF = "handoff"
    TASK = "task"
    CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class SessionNote:
    id: int
    kind: NoteKind
    title: str
    text: str
    tags: tuple[str, ...]
    branch: str | None
    session: str | None  # the session of the worker that wrote the note
    saved_at: datetime = field(metadata=alias("saved"))
    expires_at: datetime | None = field(metadata=alias("expires"))

    def __str__(self) -> str:
        labels = (f"{self.kind} {self.id}", format_local_time(self.saved_at), self.branch, *self.tags)
        heading = ", ".join(filter(None, (*labels, self.session and f"from worker {self.session}")))
        return "\n".join(filter(None, (f"[{heading}] {self.title}".rstrip(), self.text)))


@dataclass(frozen=True)
class SessionNoteList:
    notes: tuple[SessionNote, ...]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.notes)) or "Nothing found."


def insert_note(
    connection: sqlite3.Connection,
    kind: NoteKind,
    text: str,
    *,
    branch: str | None,
    session: str | None,
    title: str = "",
    tags: Sequence[str] = (),
    parent_id: int | None = None,
    expires_at: float | None = None,
) -> SessionNote:
    cursor = connection.execute(
        "INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (kind, title, text, json.dumps(tags), branch, session, parent_id, time.time(), expires_at),
    )
    terms = " ".join(extract_terms(" ".join((title, text, *tags))))
    connection.execute("INSERT INTO note_words (rowid, terms) VALUES (?, ?)", (cursor.lastrowid, terms))
    return select_notes(connection, WhereClause("id = ?", (cursor.lastrowid,)), 1)[0]


def select_notes(
    connection: sqlite3.Connection, where: WhereClause, limit: int, query: str | None = None
) -> list[SessionNote]:
    """Return up to `limit` notes: the best matches for `query`, or the latest if `query` is None."""
    source, order = "notes", "id DESC"
    if query is not None:
        if not (terms := extract_terms(query)):
            return []
        source, order = "note_words JOIN notes ON id = note_words.rowid", "bm25(note_words), id DESC"
        where = where.add_condition("note_words MATCH ?", build_or_query(dict.fromkeys(terms)))
    cursor = connection.execute(
        f"SELECT id, kind, title, text, tags, branch, session, created, expires FROM {source} "
        f"WHERE {where.sql} ORDER BY {order} LIMIT ?",
        (*where.values, limit),
    )
    return [
        SessionNote(
            id,
            NoteKind(kind),
            title,
            text,
            tuple(json.loads(tags)),
            branch,
            session,
            convert_timestamp(created_at),
            expires_at and convert_timestamp(expires_at),
        )
        for id, kind, title, text, tags, branch, session, created_at, expires_at in cursor
    ]


def delete_notes(connection: sqlite3.Connection, where: WhereClause) -> int:
    connection.execute(
        f"DELETE FROM note_words WHERE rowid IN (SELECT id FROM notes WHERE {where.sql})", where.values
    )
    return connection.execute(f"DELETE FROM notes WHERE {where.sql}", where.values).rowcount
