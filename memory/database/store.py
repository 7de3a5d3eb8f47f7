"""Connections and transactions for a project database or the global fact database."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import anyio

from loomwork.memory.database.migrations import HEAD_REVISION
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import is_read_only

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncEngine

_BUSY_TIMEOUT_SECONDS = 30
_BEGIN_READ_SQL = "BEGIN"
# A deferred transaction fails immediately on its first write if another process wrote after its BEGIN.
_BEGIN_WRITE_SQL = "BEGIN IMMEDIATE"


class SqliteStore:
    """A database with an async SQLAlchemy interface and a blocking `sqlite3` interface.

    `run_transaction` uses SQLAlchemy, which is imported on first use, because that is slow. The fact memory
    uses `begin_read` and `begin_write`, because a search is a dozen small statements and aiosqlite would add
    several thread switches to each.
    """

    def __init__(self, path: Path) -> None:
        from filelock import FileLock

        self._path = path
        self._idle_connections: list[sqlite3.Connection] = []
        self._resources = ExitStack()
        self._engine_lock = Lock()
        self._portal_and_engine: tuple[BlockingPortal, AsyncEngine] | None = None
        # Switching a new file to WAL mode ignores the busy timeout, so it needs an external lock.
        lock = nullcontext() if is_read_only(path) else FileLock(path.with_suffix(".lock"))
        with lock, self._translate_database_errors():
            _ensure_current_schema(path)

    async def run_transaction[T](self, transaction: Callable[[Connection], T]) -> T:
        """Run `transaction`. Once started, it completes even if the caller is cancelled."""
        return await anyio.to_thread.run_sync(self._run_on_portal, transaction)

    async def run_query[T](self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run `query` in a thread, within `begin_read`."""

        def execute_query() -> T:
            with self.begin_read() as connection:
                return query(connection)

        return await anyio.to_thread.run_sync(execute_query)

    def begin_read(self) -> AbstractContextManager[sqlite3.Connection]:
        """Begin a read transaction, which sees one snapshot and does not wait for writers."""
        return self._begin_transaction(_BEGIN_READ_SQL)

    def begin_write(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._begin_transaction(_BEGIN_WRITE_SQL)

    def truncate_wal(self) -> None:
        """Truncate the write-ahead log, which may still contain deleted rows. Waits for readers."""
        with self._acquire_connection() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._resources.close()
        while self._idle_connections:
            self._idle_connections.pop().close()

    @contextmanager
    def _begin_transaction(self, begin_sql: str) -> Iterator[sqlite3.Connection]:
        with self._acquire_connection() as connection, connection:
            connection.execute(begin_sql)
            yield connection

    @contextmanager
    def _acquire_connection(self) -> Iterator[sqlite3.Connection]:
        with self._translate_database_errors():
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                connection = sqlite3.connect(
                    self._path, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False
                )
                _configure_connection(connection)
            try:
                yield connection
            finally:
                self._idle_connections.append(connection)

    def _run_on_portal[T](self, transaction: Callable[[Connection], T]) -> T:
        """Run `transaction` on the portal thread: SQLAlchemy and aiosqlite need asyncio, not trio."""
        with self._engine_lock:
            portal, engine = self._portal_and_engine = self._portal_and_engine or self._start_engine()

        async def execute_transaction() -> T:
            async with engine.begin() as connection:
                return await connection.run_sync(transaction)

        with self._translate_database_errors():
            return portal.call(execute_transaction)

    def _start_engine(self) -> tuple[BlockingPortal, AsyncEngine]:
        from anyio.from_thread import start_blocking_portal
        from sqlalchemy.ext.asyncio import create_async_engine

        engine = _build_engine(create_async_engine, "sqlite+aiosqlite", self._path)
        portal = self._resources.enter_context(start_blocking_portal())
        self._resources.callback(lambda: portal.call(engine.dispose))
        return portal, engine

    @contextmanager
    def _translate_database_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = getattr(error, "orig", error)  # SQLAlchemy wraps SQLite's exceptions
            if not isinstance(cause, sqlite3.DatabaseError):
                raise
            raise InfrastructureError(
                f"The store at {self._path} cannot be used: {cause}.",
                next_step="If the disk is full, free some space. If the file is locked, try again later. "
                "If the file is corrupt, move it to another path: landed work and snapshots are in git, "
                "but facts can be restored only from an export.",
            ) from error


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[SqliteStore]:
    with closing(await anyio.to_thread.run_sync(SqliteStore, path)) as store:
        yield store


def _configure_connection(connection: Any, _: object = None) -> None:
    connection.isolation_level = None
    cursor = connection.cursor()
    cursor.execute("PRAGMA journal_mode=WAL")
    cursor.execute("PRAGMA synchronous=NORMAL")
    cursor.execute("PRAGMA secure_delete=ON")  # otherwise a deleted fact leaves copies in free pages
    cursor.close()


def _build_engine[EngineT](engine_factory: Callable[..., EngineT], driver: str, path: Path) -> EngineT:
    from sqlalchemy import URL, event

    engine = engine_factory(
        URL.create(driver, database=str(path)), connect_args={"timeout": _BUSY_TIMEOUT_SECONDS}
    )
    sync_engine = getattr(engine, "sync_engine", engine)
    event.listen(sync_engine, "connect", _configure_connection)
    event.listen(sync_engine, "begin", lambda connection: connection.exec_driver_sql(_BEGIN_WRITE_SQL))
    return engine


def _ensure_current_schema(path: Path) -> None:
    """Create or migrate the schema, after checking the stored revision. Only a migration imports Alembic."""
    with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)) as sqlite_connection:
        is_empty_database = not sqlite_connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        revision = (
            None
            if is_empty_database
            else sqlite_connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
        )
    if revision == HEAD_REVISION:
        return
    if not is_empty_database and not revision:
        raise sqlite3.DatabaseError("its alembic_version table contains no schema revision")
    if revision and revision > HEAD_REVISION:
        raise InfrastructureError(
            f"The store at {path} is from a newer Loomwork "
            f"(schema revision {revision}; this version supports {HEAD_REVISION}).",
            next_step="Upgrade Loomwork. The file has not been changed.",
        )
    from sqlalchemy import create_engine

    engine = _build_engine(create_engine, "sqlite", path)
    try:
        with engine.begin() as connection:
            (_create_schema if is_empty_database else run_migrations)(connection)
    finally:
        engine.dispose()


def _create_schema(connection: Connection) -> None:
    from loomwork.memory.database.schema import EXTRA_DDL_STATEMENTS, metadata

    metadata.create_all(connection, checkfirst=False)
    for statement in EXTRA_DDL_STATEMENTS:
        connection.exec_driver_sql(statement)
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (HEAD_REVISION,))


def run_migrations(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    configuration = Config(attributes={"connection": connection})
    configuration.set_main_option("script_location", "loomwork.memory.database:migrations")
    command.upgrade(configuration, revision)
