"""Queries on the fact tables that avoid the slow import of `loomwork.memory.facts`."""

import json
from collections.abc import Iterable
from pathlib import Path

from loomwork.memory.database.store import SqliteStore
from loomwork.workers.base.state_directory import get_state_directory

PROJECT_ID_PREFIX, GLOBAL_ID_PREFIX = "f", "g"


def get_global_store_path() -> Path:
    return get_state_directory() / "global" / "facts.db"


def has_facts(store: SqliteStore) -> bool:
    with store.begin_read() as connection:
        return bool(connection.execute("SELECT 1 FROM facts").fetchone()) or get_global_store_path().exists()


def list_pending_sessions(store: SqliteStore) -> list[str]:
    """Return the sessions with facts that have been neither promoted nor rejected."""
    with store.begin_read() as connection:
        query = "SELECT DISTINCT session FROM facts WHERE session IS NOT NULL AND +status = 'active'"
        return [session for (session,) in connection.execute(query)]


def count_facts_and_summaries(store: SqliteStore) -> tuple[int, int]:
    with store.begin_read() as connection:
        fact_count, summary_count = connection.execute(
            "SELECT (SELECT count(*) FROM facts WHERE status = 'active'), "
            "(SELECT count(*) FROM notes WHERE kind = 'summary')"
        ).fetchone()
    return fact_count, summary_count


def read_fact_texts(store: SqliteStore, ids: Iterable[str], *, is_global: bool) -> dict[str, str]:
    """Return the text of each fact among `ids` that belongs to `store`."""
    prefix = GLOBAL_ID_PREFIX if is_global else PROJECT_ID_PREFIX
    numbers = [int(id.removeprefix(prefix)) for id in ids if id.startswith(prefix)]
    with store.begin_read() as connection:
        query = "SELECT ? || id, text FROM facts WHERE id IN (SELECT value FROM json_each(?))"
        return dict(connection.execute(query, (prefix, json.dumps(numbers))))
