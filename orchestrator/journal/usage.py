"""Usage totals from the journal. Unlike `queries`, this module imports nothing slow."""

from loomwork.memory.database.store import SqliteStore


def sum_run_tokens(store: SqliteStore) -> int:
    """Return the number of tokens that all runs of the project have spent."""
    with store.begin_read() as connection:
        token_count: int = connection.execute("SELECT coalesce(sum(tokens), 0) FROM runs").fetchone()[0]
    return token_count
