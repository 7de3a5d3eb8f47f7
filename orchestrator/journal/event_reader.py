"""Reads entries back from the journal."""

from loomwork.memory.database.store import SqliteStore
from loomwork.orchestrator.journal.event_parser import parse_event
from loomwork.orchestrator.journal.events import JournalEntry


async def read_entries(
    store: SqliteStore, run_id: int, after_event_id: int = 0
) -> tuple[list[JournalEntry], int]:
    """Return the entries after `after_event_id`, and the id to pass next. Unknown kinds become notices."""
    query = "SELECT id, time, kind, fields FROM events WHERE run = ? AND id > ? ORDER BY id"
    rows = await store.run_query(
        lambda connection: connection.execute(query, (run_id, after_event_id)).fetchall()
    )
    entries = [JournalEntry(run_id, time, parse_event(kind, fields)) for _, time, kind, fields in rows]
    return entries, rows[-1][0] if rows else after_event_id
