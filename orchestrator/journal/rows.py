"""Reads the journal's tables with `sqlite3`, since importing SQLAlchemy would slow down `status`."""

import json
import typing
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

from loomwork.orchestrator.journal.event_parser import parse_event
from loomwork.orchestrator.journal.events import TaskStatus, get_event_kind
from loomwork.workers.base.serialization import get_serialized_names

IS_IN_GOAL = "run IN (SELECT id FROM runs WHERE goal = :goal)"  # a condition on `events`
_PARSERS_BY_COLUMN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("settings", "after", "proofs", "allow", "proof_tests", "conflicted"), json.loads),
    "met": bool,
    "state": TaskStatus,
}


def select_records[Record](
    connection: Connection, record_type: type[Record], query: str, **parameters: object
) -> list[Record]:
    """Return a record for each row of `query`. A column that is not a field of `record_type` is ignored."""
    dataclass_type: type = record_type
    names_by_column = {column: name for name, column in get_serialized_names(dataclass_type).items()}
    cursor = connection.execute(query, parameters)
    columns = [
        (index, names_by_column[column], _PARSERS_BY_COLUMN.get(column))
        for index, (column, *_) in enumerate(cursor.description)
        if column in names_by_column
    ]
    return [
        record_type(**{name: parse(row[index]) if parse else row[index] for index, name, parse in columns})
        for row in cursor
    ]


def select_events[Event](
    connection: Connection, event_type: type[Event], clauses: str, **parameters: object
) -> list[tuple[int, float, Event]]:
    """Return the run id, the time and the event of each row of `event_type` that the SQL `clauses` select."""
    query = f"SELECT run, time, kind, fields FROM events WHERE {match_kinds(event_type)} AND {clauses}"
    rows = connection.execute(query, parameters)
    return [(run, time, typing.cast(Event, parse_event(kind, fields))) for run, time, kind, fields in rows]


def match_kinds(event_types: Any) -> str:
    """Return the SQL condition for `event_types`, which is an event class or a union of them."""
    kinds = map(get_event_kind, typing.get_args(event_types) or [event_types])
    return f"kind IN ({', '.join(map(repr, kinds))})"
