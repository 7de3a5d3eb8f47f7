"""SQLite caches of derived data. A corrupt or outdated cache is deleted and rebuilt."""

import json
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from loomwork.memory.text import stemming
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import is_read_only, remove_path

_LOCK_TIMEOUT_SECONDS = 30
_DATABASE_NAME = "cache.db"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` across threads and processes. The timeout guards against a suspended lock owner."""
    if is_read_only(directory):  # in a sandbox, the caller can only read
        yield
        return
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".lock").acquire(_LOCK_TIMEOUT_SECONDS, poll_interval=0.002):
            yield
    except Timeout:
        raise InfrastructureError(
            f"Timed out after {_LOCK_TIMEOUT_SECONDS} s: another process keeps {directory} locked.",
            next_step="Resume or terminate that process.",
        ) from None


class CacheDatabase:
    def __init__(self, directory: Path, schema: str, *, source_directory: Path) -> None:
        """A change to any module in `source_directory`, or to `stemming`, invalidates the cache."""
        if is_read_only(directory):  # in a sandbox, the cache lasts only as long as this object
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="loomwork-")
            directory = Path(self._temporary_directory.name)
        self._path = directory / _DATABASE_NAME
        self._schema = schema
        self._source_directory = source_directory

    def run_transaction[T](self, transaction: Callable[[sqlite3.Connection], T]) -> T:
        """Run `transaction`. If the cache is corrupt or outdated, delete it and run `transaction` again."""
        with lock_directory(self._path.parent):
            try:
                return self._execute_transaction(transaction)
            except sqlite3.DatabaseError, json.JSONDecodeError:
                _delete_database(self._path)
                return self._execute_transaction(transaction)

    def _execute_transaction[T](self, transaction: Callable[[sqlite3.Connection], T]) -> T:
        version = _hash_source_files(self._source_directory)
        is_new_database = not self._path.exists()
        with closing(sqlite3.connect(self._path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            if is_new_database:
                connection.executescript(f"{self._schema}; PRAGMA user_version = {version}")
            elif connection.execute("PRAGMA user_version").fetchone() != (version,):
                raise sqlite3.DatabaseError(f"the cache's user_version is not {version}")
            return transaction(connection)


def clear_cache(directory: Path) -> None:
    """Delete the `CacheDatabase` in `directory`, unless that is read-only."""
    if not is_read_only(directory):
        with lock_directory(directory):
            _delete_database(directory / _DATABASE_NAME)


def _delete_database(path: Path) -> None:
    remove_path(path)
    remove_path(f"{path}-journal")


@cache
def _hash_source_files(package_directory: Path) -> int:
    modules = [*sorted(package_directory.rglob("*.py")), Path(stemming.__file__)]
    checksum = zlib.crc32(b"".join(module.read_bytes() for module in modules))
    return checksum >> 1  # SQLite's user_version is a signed 32-bit integer
