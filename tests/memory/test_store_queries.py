from contextlib import closing

import anyio

from loomwork.memory.database.store import SqliteStore


def test_query_sees_the_latest_commit_while_a_writer_has_the_lock(tmp_path):
    def count_rows():
        return anyio.run(
            store.run_query, lambda connection: connection.execute("SELECT count(*) FROM t").fetchone()[0]
        )

    with closing(SqliteStore(tmp_path / "store.db")) as store:
        with store.begin_write() as writer:
            writer.execute("CREATE TABLE t (value)")
        with store.begin_write() as writer:
            writer.execute("INSERT INTO t VALUES (1)")
            assert count_rows() == 0
        assert count_rows() == 1
