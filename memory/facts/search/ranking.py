"""Ranking of search hits by relevance, feedback, freshness and conflicts."""

import sqlite3
from collections.abc import Iterable

from loomwork.memory.facts.contradiction.statements import parse_statements
from loomwork.memory.facts.embedding.model import REINDEX_STEP
from loomwork.memory.facts.freshness import FreshnessChecker
from loomwork.memory.facts.models import Freshness, KeywordFallback
from loomwork.memory.facts.search.hybrid_search import FactHit, HybridSearch, sort_hits
from loomwork.memory.facts.search.multi_hop import expand_hits
from loomwork.memory.facts.storage.repository import FactRow

_MIN_CANDIDATES = 30
_FRESHNESS_WEIGHTS = {Freshness.VERIFIED: 1.08, None: 1.0, Freshness.MODIFIED: 0.9, Freshness.MISSING: 0.8}
_UNVERIFIED_WEIGHT = 0.9


def rank_hits(
    search: HybridSearch,
    hits: list[FactHit],
    limit: int,
    freshness_checker: FreshnessChecker,
    session: str | None,
) -> list[FactRow]:
    """Return the `limit` best rows. A trusted, relevant newer fact ranks above one that it conflicts with."""

    def is_trusted(row: FactRow) -> bool:
        return row.session in (None, session)

    for hit in hits:
        hit.score *= _compute_feedback_weight(hit.row) * (1 if is_trusted(hit.row) else _UNVERIFIED_WEIGHT)
    hits = sort_hits(hits)[: 2 * limit + 5]
    conflicts_by_id = _find_conflicting_rows(search, hits)

    def list_newer_conflicts(row: FactRow) -> list[FactRow]:
        newer_rows = (
            conflict
            for conflict in conflicts_by_id.get(row.id, ())
            if conflict.creation_order > row.creation_order
            and is_trusted(conflict)
            and _is_credible(conflict)
        )
        return [conflict for conflict in newer_rows if _is_relevant_replacement(conflict, row, search)]

    for hit in hits:
        hit.score *= _FRESHNESS_WEIGHTS[freshness_checker.check_fact(hit.row)]
    hits = sort_hits(hits)
    hits_by_id = {hit.row.id: hit for hit in hits}
    ordered_hits: dict[str, FactHit] = {}
    for hit in hits:
        for row in (*list_newer_conflicts(hit.row), hit.row):
            ordered_hits.setdefault(
                row.id, FactHit(row, hit.score, coverage=hits_by_id.get(row.id, hit).coverage)
            )
    direct_hits = list(ordered_hits.values())
    # Multi-hop hits rank below the best direct hit, and never fill the entire result.
    min_direct_count = max(1, limit * 2 // 5)
    expanded_hits = (
        expand_hits(search, [hit for hit in direct_hits if not list_newer_conflicts(hit.row)])
        if limit > 1
        else []
    )
    remaining_hits = sorted(
        [*expanded_hits[: limit - min_direct_count], *direct_hits[1:]],
        key=lambda hit: hit.score,
        reverse=True,
    )
    unique_rows = {hit.row.id: hit.row for hit in (*direct_hits[:1], *remaining_hits)}
    selected_rows = list(unique_rows.values())[:limit]
    return _order_newer_first(
        selected_rows,
        {row.id: [conflict.id for conflict in list_newer_conflicts(row)] for row in selected_rows},
    )


def compute_candidate_count(limit: int) -> int:
    return max(_MIN_CANDIDATES, 2 * limit)


def check_embeddings(connections: Iterable[sqlite3.Connection]) -> KeywordFallback | None:
    """Return a notice if some facts have no embedding, and so match only by keywords."""
    query = "SELECT count(*) FROM fact_vectors INDEXED BY ix_fact_vectors_missing WHERE vector IS NULL"
    if missing_count := sum(connection.execute(query).fetchone()[0] for connection in connections):
        return KeywordFallback(f"{missing_count:,} of the facts have no embedding yet", REINDEX_STEP)
    return None


def _find_conflicting_rows(search: HybridSearch, hits: list[FactHit]) -> dict[str, list[FactRow]]:
    rows = [hit.row for hit in hits]
    return {
        id: conflicts
        for repository in search.repositories
        for id, conflicts in repository.find_conflicting_rows(rows, search.where).items()
    }


def _order_newer_first(rows: list[FactRow], newer_ids_by_id: dict[str, list[str]]) -> list[FactRow]:
    rows_by_id = {row.id: row for row in rows}
    return [
        rows_by_id[id]
        for id in dict.fromkeys(fact_id for row in rows for fact_id in (*newer_ids_by_id[row.id], row.id))
        if id in rows_by_id
    ]


def _is_relevant_replacement(newer: FactRow, older: FactRow, search: HybridSearch) -> bool:
    """Return whether `newer` describes a change or contains every query term in the subject of `older`."""
    queried_subject_terms = search.terms.intersection(older.subject.split())
    return queried_subject_terms.issubset(newer.terms.split()) or any(
        statement.is_change for statement in parse_statements(newer.text)
    )


def _is_credible(row: FactRow) -> bool:
    return row.misleading_count <= row.helpful_count


def _compute_feedback_weight(row: FactRow) -> float:
    """Return a score factor, bounded so that feedback cannot promote an irrelevant fact."""
    feedback_score = (0.25 * row.helpful_count - 0.6 * row.misleading_count) / (
        row.helpful_count + row.misleading_count + 1
    )
    return (1 + feedback_score) * (0.84 + 0.2 * row.confidence)
