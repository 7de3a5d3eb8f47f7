"""An inverted index of source files' contents. It is stored by blob hash, so all worktrees share it."""

import json
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path

from loomwork.memory.code_graph.blob_cache import BlobCache, decode_source
from loomwork.memory.code_graph.relevance.terms import PAIR_SEPARATOR, QueryTerms, count_source_terms
from loomwork.memory.code_graph.scans import EXACT_MATCH_PREFIX
from loomwork.memory.database.cache import CacheDatabase

# SQLite returns only which rows have a token, so a term is stored once for each frequency that it reaches.
_FREQUENCY_STEPS = (1, 3, 9)
_BATCH_SIZE = 256
_EXTRA_ROWS = 20_000
_MAX_POSTINGS = 40_000  # per query; the most common terms are skipped first
# A row's id is the start of its blob hash, so it stays valid if another process rebuilds the cache.
_ROW_ID_DIGITS = 15
_SCHEMA = f"""
CREATE TABLE blobs (id INTEGER UNIQUE, term_count INTEGER);
CREATE VIRTUAL TABLE words USING fts5(
    tokens, detail=none, columnsize=0, tokenize="ascii tokenchars '{PAIR_SEPARATOR}#'"
)"""
_SELECT_BLOBS_SQL = "SELECT blobs.id, term_count FROM json_each(?) JOIN blobs ON blobs.id = value"
_SELECT_POSTINGS_SQL = "SELECT json_group_array(rowid) FROM words WHERE words MATCH ?"


class ContentIndex:
    def __init__(self, cache_directory: Path, blob_cache: BlobCache) -> None:
        self._cache = CacheDatabase(cache_directory, _SCHEMA, source_directory=Path(__file__).parent)
        self._blob_cache = blob_cache
        self._pending_hashes: dict[str, str] = {}  # by path
        self._row_ids_by_path: dict[str, int] = {}
        self._paths_by_row_id: dict[int, set[str]] = {}
        self.term_counts_by_path: dict[str, int] = {}
        self._last_result: tuple[QueryTerms, Mapping[str, float]] | None = None

    def set_file(self, path: str, content_hash: str | None) -> None:
        """Replace the content of `path` at the next `index_pending_files`. None removes the file."""
        self._last_result = None
        self._pending_hashes.pop(path, None)
        if (row_id := self._row_ids_by_path.pop(path, None)) is not None:
            del self.term_counts_by_path[path]
            self._paths_by_row_id[row_id].remove(path)
        if content_hash:
            self._pending_hashes[path] = content_hash

    def index_pending_files(self, timeout_seconds: float) -> None:
        """Index files until `timeout_seconds` expires. The next call continues with the rest."""
        if not self._pending_hashes:
            return
        self._last_result = None
        hashes_by_id = {_get_row_id(blob): blob for blob in self._pending_hashes.values()}
        term_counts: dict[int, int] = self._cache.run_transaction(
            lambda database: dict(database.execute(_SELECT_BLOBS_SQL, [json.dumps(list(hashes_by_id))]))
        )
        deadline = time.monotonic() + timeout_seconds
        missing_hashes = [blob for row_id, blob in hashes_by_id.items() if row_id not in term_counts]
        for batch in batched(missing_hashes, _BATCH_SIZE, strict=False):
            term_counts |= self._index_blobs(batch)
            if time.monotonic() > deadline:
                break
        for path, blob in list(self._pending_hashes.items()):
            if (row_id := _get_row_id(blob)) in term_counts:
                del self._pending_hashes[path]
                self._row_ids_by_path[path], self.term_counts_by_path[path] = row_id, term_counts[row_id]
                self._paths_by_row_id.setdefault(row_id, set()).add(path)

    def score_files(self, query: QueryTerms) -> Mapping[str, float]:
        """Sum the inverse document frequency of each term of `query` at each frequency step it reaches."""
        # A search without a goal scores the same query twice: to rank files, and to find those that match.
        if not self._last_result or self._last_result[0] != query:
            self._last_result = query, self._compute_scores(query)
        return self._last_result[1]

    def _compute_scores(self, query: QueryTerms) -> dict[str, float]:
        weights_by_token = {
            f'"{term}#{step}"': weight
            for term, weight in query.items()
            if not term.startswith(EXACT_MATCH_PREFIX)
            for step in _FREQUENCY_STEPS
        }
        if not (weights_by_token and self._row_ids_by_path):
            return {}
        postings = self._cache.run_transaction(
            lambda database: [
                (database.execute(_SELECT_POSTINGS_SQL, [token]).fetchone()[0], weight)
                for token, weight in weights_by_token.items()
            ]
        )
        scores_by_id: dict[int, float] = {}
        posting_count, file_count = 0, len(self._row_ids_by_path)
        for listing, weight in sorted(postings, key=lambda posting: len(posting[0])):
            row_ids = list(filter(self._paths_by_row_id.get, json.loads(listing)))
            if (posting_count := posting_count + len(row_ids)) > _MAX_POSTINGS:
                break
            increment = weight * math.log((file_count + 1) / (len(row_ids) + 0.5))
            for row_id in row_ids:
                scores_by_id[row_id] = scores_by_id.get(row_id, 0) + increment
        return {
            path: score for row_id, score in scores_by_id.items() for path in self._paths_by_row_id[row_id]
        }

    def _index_blobs(self, hashes: Iterable[str]) -> dict[int, int]:
        counts_by_id = {
            _get_row_id(blob): count_source_terms(decode_source(content) or "")
            for blob, content in self._blob_cache.read_blobs(hashes)
        }
        max_rows = 3 * (len(self._row_ids_by_path) + len(self._pending_hashes)) + _EXTRA_ROWS
        self._cache.run_transaction(lambda database: _save_blobs(database, counts_by_id, max_rows))
        return {row_id: counts.total() for row_id, counts in counts_by_id.items()}


def _get_row_id(content_hash: str) -> int:
    return int(content_hash[:_ROW_ID_DIGITS], 16)


def _save_blobs(
    database: sqlite3.Connection, counts_by_id: Mapping[int, Counter[str]], max_rows: int
) -> None:
    for row_id, counts in sorted(counts_by_id.items()):  # FTS5 flushes whenever row ids descend
        if database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [row_id, counts.total()]).rowcount:
            tokens = (
                f"{term}#{step}"
                for step in _FREQUENCY_STEPS
                for term, count in counts.items()
                if count >= step
            )
            database.execute("INSERT INTO words (rowid, tokens) VALUES (?, ?)", [row_id, " ".join(tokens)])
    # Evict the oldest rows. A file that is still in use is indexed again by the next process.
    oldest_rows = "FROM blobs WHERE rowid <= (SELECT max(rowid) FROM blobs) - ?"
    database.execute(f"DELETE FROM words WHERE rowid IN (SELECT id {oldest_rows})", [max_rows])
    database.execute(f"DELETE {oldest_rows}", [max_rows])
