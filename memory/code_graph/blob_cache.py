"""Read file contents and cache their scans, keyed by git blob hash."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from loomwork.memory.code_graph.languages import load_language_module
from loomwork.memory.code_graph.scans import FileScan
from loomwork.memory.database.cache import CacheDatabase
from loomwork.workers.git.client import Git

MAX_FILE_BYTES = 2 * 2**20
_BATCH_SIZE = 256
_EXTRA_CACHE_ROWS = 20_000
_SCHEMA = "CREATE TABLE scans (key TEXT PRIMARY KEY, scan TEXT)"
_SELECT_SCANS_SQL = "SELECT scans.key, scan FROM json_each(?) JOIN scans ON scans.key = value"

type ScanKey = str  # "<blob hash> <language family>"


class BlobCache:
    def __init__(self, cache_directory: Path, git: Git) -> None:
        self._cache = CacheDatabase(cache_directory, _SCHEMA, source_directory=Path(__file__).parent)
        self._git = git
        self.uncommitted_blobs: dict[str, bytes] = {}

    def read_blobs(self, hashes: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each hash with its content. A blob that git does not have yields empty content."""
        committed_hashes = []
        for content_hash in hashes:
            if content_hash in self.uncommitted_blobs:
                yield content_hash, self.uncommitted_blobs[content_hash]
            else:
                committed_hashes.append(content_hash)
        if not committed_hashes:
            return
        output = self._git.run(
            "cat-file", "--batch", "--buffer", stdin="\n".join(committed_hashes).encode()
        ).stdout
        # Each blob is a line `HASH blob SIZE`, the content and a newline. An absent one is `HASH missing`.
        end = -1
        for content_hash in committed_hashes:
            start = output.index(b"\n", end + 1) + 1
            size = output[end + 1 : start].split()[-1]
            end = start + int(size) if size.isdigit() else start - 1
            yield content_hash, output[start:end]

    def load_scans(
        self, keys: list[ScanKey], *, active_file_count: int, timeout_seconds: float
    ) -> dict[ScanKey, FileScan]:
        """Return the cached scans for `keys`, and scan the missing ones until `timeout_seconds` expires."""
        cached_scans = self._cache.run_transaction(lambda database: _select_scans(database, keys))
        missing_keys = [key for key in keys if key not in cached_scans]
        new_scans: dict[ScanKey, FileScan] = {}
        deadline = time.monotonic() + timeout_seconds
        for start in range(0, len(missing_keys), _BATCH_SIZE):
            batch = [key.split() for key in missing_keys[start : start + _BATCH_SIZE]]
            contents = dict(self.read_blobs(content_hash for content_hash, _ in batch))
            for content_hash, language in batch:
                text = decode_source(contents[content_hash])
                scan = (
                    FileScan(is_readable=False)
                    if text is None
                    else load_language_module(language).scan_source(text)
                )
                new_scans[f"{content_hash} {language}"] = scan
            if time.monotonic() > deadline:
                break
        if new_scans:
            self._cache.run_transaction(
                lambda database: _save_scans(database, new_scans, 3 * active_file_count + _EXTRA_CACHE_ROWS)
            )
        return cached_scans | new_scans


def decode_source(content: bytes) -> str | None:
    """Decode `content` and normalize its line endings. Return None if it is binary or too large."""
    if len(content) > MAX_FILE_BYTES or b"\0" in content[:200]:
        return None
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def _select_scans(database: sqlite3.Connection, keys: list[ScanKey]) -> dict[ScanKey, FileScan]:
    return {
        key: FileScan(*json.loads(scan))
        for key, scan in database.execute(_SELECT_SCANS_SQL, [json.dumps(keys)])
    }


def _save_scans(database: sqlite3.Connection, scans: Mapping[ScanKey, FileScan], max_rows: int) -> None:
    rows = ((key, json.dumps(scan, separators=(",", ":"))) for key, scan in scans.items())
    database.executemany("INSERT OR REPLACE INTO scans VALUES (?, ?)", rows)
    # Evict the oldest rows. A file that is still in use is scanned again and gets a new row.
    database.execute("DELETE FROM scans WHERE rowid <= (SELECT max(rowid) FROM scans) - ?", [max_rows])
