"""SQL access to facts. A `FactStore` is one database, and a `FactRepository` one transaction on it."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from loomwork.memory.facts.contradiction.duplicates import hash_fact_text
from loomwork.memory.facts.contradiction.statements import extract_subject
from loomwork.memory.facts.evidence.citations import FactEvidence
from loomwork.memory.facts.models import FactLinkKind, FactStatus
from loomwork.memory.facts.terms import extract_terms
from loomwork.memory.text.rules import is_general_rule

if TYPE_CHECKING:
    from loomwork.memory.database.store import SqliteStore
    from loomwork.memory.facts.embedding.model import EmbeddingModel
    from loomwork.memory.facts.embedding.vector_index import VectorIndex

TOTAL_COUNT_TERM = ""  # pseudo-term that every fact has, so its frequency is the number of facts
JSON_VALUES_SQL = "(SELECT value FROM json_each(?))"


class FactRow(NamedTuple):
    """A row of the `facts` table, in column order, preceded by the id prefix of its store."""

    id_prefix: str
    number: int
    text: str
    type: str
    status: str
    confidence: float
    session: str | None
    learned_commit: str | None  # HEAD when the fact was saved
    created_at: float
    tags_json: str
    evidence_json: str
    helpful_count: int
    misleading_count: int
    repeat_count: int
    terms: str
    subject: str
    digest: str

    @classmethod
    def create_draft(
        cls,
        text: str,
        type: str,
        confidence: float,
        tags: list[str],
        evidence: list[FactEvidence],
        session: str | None = None,
        learned_commit: str | None = None,
    ) -> FactRow:
        """Create an active row. `insert_row` assigns its id and creation time."""
        row = cls(
            id_prefix="",
            number=0,
            text=text,
            type=type,
            status=FactStatus.ACTIVE,
            confidence=confidence,
            session=session,
            learned_commit=learned_commit,
            created_at=0.0,
            tags_json="[]",
            evidence_json="[]",
            helpful_count=0,
            misleading_count=0,
            repeat_count=0,
            terms="",
            subject=extract_subject(text),
            digest=hash_fact_text(text),
        )
        return row.replace_metadata(tags, evidence)

    def replace_metadata(self, tags: list[str], evidence: list[FactEvidence]) -> FactRow:
        indexed_text = " ".join(
            (self.text, *tags, *(f"{item.path or ''} {item.symbol or ''}" for item in evidence))
        )
        return self._replace(
            tags_json=json.dumps(tags),
            evidence_json=json.dumps(evidence),
            terms=" ".join(extract_terms(indexed_text)),
        )

    @property
    def id(self) -> str:
        return f"{self.id_prefix}{self.number}"

    @property
    def creation_order(self) -> tuple[float, int]:
        """A sort key that puts older facts first."""
        return self.created_at, self.number

    @property
    def tags(self) -> list[str]:
        return list(json.loads(self.tags_json))

    @property
    def evidence(self) -> list[FactEvidence]:
        return (
            []
            if self.evidence_json == "[]"
            else [FactEvidence(*item) for item in json.loads(self.evidence_json)]
        )


@dataclass(frozen=True)
class WhereClause:
    """An SQL condition and its parameter values."""

    sql: str
    values: tuple[Any, ...] = ()

    def add_condition(self, sql: str, *values: object) -> WhereClause:
        return WhereClause(f"{self.sql} AND {sql}", (*self.values, *values))

    def require_ids(self, numbers: Iterable[int]) -> WhereClause:
        return self.add_condition(f"facts.id IN {JSON_VALUES_SQL}", json.dumps(list(numbers)))

    def exclude_ids(self, numbers: Iterable[int]) -> WhereClause:
        return self.add_condition(f"facts.id NOT IN {JSON_VALUES_SQL}", json.dumps(list(numbers)))

    def require_tags(self, tags: Iterable[str]) -> WhereClause:
        for tag in tags:
            self = self.add_condition("EXISTS (SELECT 1 FROM json_each(tags) WHERE value = ?)", tag)
        return self


ALL_FACTS = WhereClause("1")
ACTIVE_FACTS = WhereClause("status = 'active'")
# The unary plus stops SQLite from using the session index, in which nearly every value is NULL.
PROMOTED_FACTS = ACTIVE_FACTS.add_condition("+session IS NULL")


class FactStore:
    def __init__(self, id_prefix: str, store: SqliteStore) -> None:
        self.id_prefix = id_prefix
        self.store = store
        # The last fact that was classified, and the general rules up to it. A fact's text never changes.
        self.rule_cache: tuple[int, tuple[int, ...]] = (0, ())

    @cached_property
    def vector_index(self) -> VectorIndex:
        from loomwork.memory.facts.embedding.vector_index import VectorIndex

        return VectorIndex()

    @contextmanager
    def begin_read(self) -> Iterator[FactRepository]:
        with self.store.begin_read() as connection:
            yield FactRepository(self, connection)

    @contextmanager
    def begin_write(self) -> Iterator[FactRepository]:
        with self.store.begin_write() as connection:
            yield FactRepository(self, connection)

    def backfill_embeddings(self, model: EmbeddingModel, max_count: int) -> int:
        """Embed up to `max_count` facts that have no vector, newest first. Return the number embedded."""
        with self.store.begin_read() as connection:
            unembedded_rows = connection.execute(
                "SELECT fact, text FROM fact_vectors INDEXED BY ix_fact_vectors_missing "
                "JOIN facts ON facts.id = fact WHERE vector IS NULL ORDER BY fact DESC LIMIT ?",
                (max_count,),
            ).fetchall()
        if vectors := [(model.embed_text(text), number) for number, text in unembedded_rows]:
            with self.store.begin_write() as connection:
                connection.executemany(
                    "REPLACE INTO fact_vectors (fact, vector) SELECT id, ? FROM facts WHERE id = ?", vectors
                )
        return len(vectors)


class FactRepository:
    def __init__(self, fact_store: FactStore, connection: sqlite3.Connection) -> None:
        self.fact_store = fact_store
        self.connection = connection
        self.execute = connection.execute

    def format_id(self, number: int) -> str:
        return f"{self.fact_store.id_prefix}{number}"

    def select_rows(self, where: WhereClause, limit: int = -1) -> list[FactRow]:
        """Return the rows that match `where`, most recently inserted first."""
        cursor = self.execute(
            f"SELECT ?, * FROM facts WHERE {where.sql} ORDER BY id DESC LIMIT ?",
            (self.fact_store.id_prefix, *where.values, limit),
        )
        return list(map(FactRow._make, cursor))

    def get_rows(self, numbers: Collection[int], where: WhereClause = ALL_FACTS) -> list[FactRow]:
        return self.select_rows(where.require_ids(numbers)) if numbers else []

    def list_rule_numbers(self) -> tuple[int, ...]:
        """Return the numbers of the facts of any status whose text is a general rule."""
        last_number, rule_numbers = self.fact_store.rule_cache
        query = "SELECT id, text FROM facts WHERE id > ? ORDER BY id"
        if new_rows := self.execute(query, (last_number,)).fetchall():
            rule_numbers += tuple(number for number, text in new_rows if is_general_rule(text))
            self.fact_store.rule_cache = new_rows[-1][0], rule_numbers
        return rule_numbers

    def count_rows(self, where: WhereClause) -> int:
        return int(self.execute(f"SELECT count(*) FROM facts WHERE {where.sql}", where.values).fetchone()[0])

    def insert_row(self, draft: FactRow, vector: bytes | None, event: str = "saved") -> FactRow:
        row = draft._replace(id_prefix=self.fact_store.id_prefix, created_at=draft.created_at or time.time())
        # `row[2:]` omits `id_prefix`, which is not stored, and `number`, which SQLite assigns.
        cursor = self.execute(f"INSERT INTO facts VALUES (NULL{', ?' * len(row[2:])})", row[2:])
        row = row._replace(number=cursor.lastrowid or 0)
        self._update_term_index(row, 1)
        self.execute("INSERT INTO fact_vectors (fact, vector) VALUES (?, ?)", (row.number, vector))
        self.record_event(row, event, row.created_at)
        return row

    def update_row(self, row: FactRow, **columns: object) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.execute(f"UPDATE facts SET {assignments} WHERE id = ?", (*columns.values(), row.number))

    def update_metadata(self, row: FactRow, tags: list[str], evidence: list[FactEvidence]) -> FactRow:
        if (updated_row := row.replace_metadata(tags, evidence)).terms != row.terms:
            self._update_term_index(row, -1)
            self._update_term_index(updated_row, 1)
        self.update_row(
            row, tags=updated_row.tags_json, evidence=updated_row.evidence_json, terms=updated_row.terms
        )
        return updated_row

    def set_status(self, row: FactRow, status: FactStatus, event: str = "") -> None:
        self.update_row(row, status=status)
        self.record_event(row._replace(status=status), event or status)

    def record_event(self, row: FactRow, event: str, timestamp: float | None = None) -> None:
        self.execute(
            "INSERT INTO fact_history (fact, time, status, event) VALUES (?, ?, ?, ?)",
            (row.number, timestamp or time.time(), row.status, event),
        )

    def delete_row(self, row: FactRow) -> None:
        self._update_term_index(row, -1)
        # FTS5 retains the terms of a deleted row until its segments are merged.
        self.execute("INSERT INTO fact_words (fact_words) VALUES ('optimize')")
        self.execute(
            f"DELETE FROM fact_terms WHERE facts = 0 AND term IN {JSON_VALUES_SQL}",
            (_serialize_counted_terms(row),),
        )
        self.execute("DELETE FROM fact_links WHERE source = ?1 OR target = ?1", (row.number,))
        for table, column in (("fact_history", "fact"), ("fact_vectors", "fact"), ("facts", "id")):
            self.execute(f"DELETE FROM {table} WHERE {column} = ?", (row.number,))

    def add_link(self, source: FactRow, kind: str, target: FactRow) -> None:
        self.execute(
            "INSERT OR IGNORE INTO fact_links VALUES (?, ?, ?)", (source.number, kind, target.number)
        )

    def remove_link(self, source: FactRow, kind: str, target: FactRow) -> None:
        self.execute(
            "DELETE FROM fact_links WHERE (source, kind, target) = (?, ?, ?)",
            (source.number, kind, target.number),
        )

    def list_links(self, numbers: Collection[int]) -> list[tuple[int, str, int]]:
        """Return (source, kind, target) for each link from or to a fact in `numbers`."""
        numbers_json = json.dumps(list(numbers))
        return self.execute(
            f"SELECT * FROM fact_links WHERE source IN {JSON_VALUES_SQL} "
            f"UNION SELECT * FROM fact_links WHERE target IN {JSON_VALUES_SQL}",
            (numbers_json, numbers_json),
        ).fetchall()

    def find_conflicting_rows(
        self, rows: Collection[FactRow], where: WhereClause = ACTIVE_FACTS
    ) -> dict[str, list[FactRow]]:
        """Map the id of each of `rows` to its conflicting facts that match `where`, newest first."""
        numbers = {row.number for row in rows if row.id_prefix == self.fact_store.id_prefix}
        pairs = [
            (source, target)
            for source, kind, target in self.list_links(numbers)
            if kind == FactLinkKind.CONTRADICTS
        ]
        pairs = sorted({pair for link in pairs for pair in (link, link[::-1]) if pair[0] in numbers})
        target_rows_by_number = {
            row.number: row for row in self.get_rows({target for _, target in pairs}, where)
        }
        conflicts_by_id: dict[str, list[FactRow]] = {}
        for source, target in reversed(pairs):
            if target in target_rows_by_number:
                conflicts_by_id.setdefault(self.format_id(source), []).append(target_rows_by_number[target])
        return conflicts_by_id

    def list_conflict_pairs(self) -> list[tuple[int, int]]:
        """Return the numbers of each pair of conflicting active facts, latest first."""
        return self.execute(
            "SELECT DISTINCT max(source, target), min(source, target) FROM fact_links "
            "JOIN facts a ON a.id = source JOIN facts b ON b.id = target "
            "WHERE kind = ? AND a.status = 'active' AND b.status = 'active' ORDER BY 1 DESC, 2 DESC",
            (FactLinkKind.CONTRADICTS,),
        ).fetchall()

    def get_term_frequencies(self, query_terms: Iterable[str]) -> dict[str, int]:
        terms_json = json.dumps([TOTAL_COUNT_TERM, *query_terms])
        return dict(
            self.execute(f"SELECT * FROM fact_terms WHERE facts AND term IN {JSON_VALUES_SQL}", (terms_json,))
        )

    def get_vectors(self, numbers: Collection[int], where: WhereClause = ALL_FACTS) -> dict[int, bytes]:
        cursor = self.execute(
            "SELECT fact, vector FROM fact_vectors CROSS JOIN facts ON facts.id = fact "
            f"WHERE fact IN {JSON_VALUES_SQL} AND vector IS NOT NULL AND {where.sql}",
            (json.dumps(list(numbers)), *where.values),
        )
        return dict(cursor)

    def search_full_text(self, query: str, where: WhereClause, limit: int, *, is_ranked: bool) -> list[int]:
        """Return the numbers of matching facts: the best by BM25 if `is_ranked`, or else the newest."""
        cursor = self.execute(
            "SELECT facts.id FROM fact_words CROSS JOIN facts ON facts.id = fact_words.rowid "
            f"WHERE fact_words MATCH ? AND {where.sql} "
            f"ORDER BY {'bm25(fact_words), ' * is_ranked}fact_words.rowid DESC LIMIT ?",
            (query, *where.values, limit),
        )
        return [number for (number,) in cursor]

    def _update_term_index(self, row: FactRow, delta: int) -> None:
        self.execute(
            "INSERT INTO fact_words (fact_words, rowid, terms) VALUES (?, ?, ?)",
            ("delete" if delta < 0 else None, row.number, row.terms),
        )
        self.execute(
            "INSERT INTO fact_terms SELECT value, ?1 FROM json_each(?2) WHERE 1 "
            "ON CONFLICT DO UPDATE SET facts = facts + ?1",
            (delta, _serialize_counted_terms(row)),
        )


def _serialize_counted_terms(row: FactRow) -> str:
    return json.dumps([TOTAL_COUNT_TERM, *set(row.terms.split())])
