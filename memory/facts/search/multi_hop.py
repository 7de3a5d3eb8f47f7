"""Beam search over the entities in facts, for questions that no single fact answers.

"Who leads the team that owns billing?" matches "Billing is owned by Atlas", whose entity Atlas leads to
"Atlas is led by Mei".
"""

from dataclasses import dataclass

from loomwork.memory.facts.contradiction.entities import extract_entities
from loomwork.memory.facts.search.hybrid_search import FactHit, HybridSearch
from loomwork.memory.facts.storage.repository import FactRepository, FactRow
from loomwork.memory.facts.terms import extract_terms

_MAX_HOPS = 3
_BEAM_WIDTH = 3
_MAX_ENTITIES = 4
_MAX_NEIGHBORS = 24


@dataclass(frozen=True)
class _HopPath:
    row: FactRow
    score: float
    unmatched_terms: frozenset[str]  # query terms that no fact on the path contains
    visited_terms: frozenset[str]


def expand_hits(search: HybridSearch, hits: list[FactHit]) -> list[FactHit]:
    """Return the facts reachable from the best `hits`, best first."""
    repositories_by_prefix = {
        repository.fact_store.id_prefix: repository for repository in search.repositories
    }
    hop_paths = [
        _HopPath(hit.row, hit.score, search.terms.difference(hit.row.terms.split()), search.terms)
        for hit in hits[:_BEAM_WIDTH]
        if hit.coverage and hit.score >= 0.8 * hits[0].score and _has_queried_entity(hit.row, search)
    ]
    if not all(path.unmatched_terms for path in hop_paths):
        return []
    paths_by_fact_id = {path.row.id: path for path in hop_paths}
    start_ids = set(paths_by_fact_id)
    for _ in range(_MAX_HOPS):
        extended_paths = [
            extended_path
            for path in hop_paths
            if path.unmatched_terms
            for extended_path in _extend_path(search, repositories_by_prefix[path.row.id_prefix], path)
        ]
        extended_paths.sort(
            key=lambda extended_path: (extended_path.score, extended_path.row.creation_order), reverse=True
        )
        hop_paths = [
            extended_path
            for extended_path in extended_paths
            if paths_by_fact_id.setdefault(extended_path.row.id, extended_path) is extended_path
        ][:_BEAM_WIDTH]
    expanded_hits = [
        FactHit(path.row, path.score) for id, path in paths_by_fact_id.items() if id not in start_ids
    ]
    return sorted(expanded_hits, key=lambda hit: hit.score, reverse=True)


def _has_queried_entity(row: FactRow, search: HybridSearch) -> bool:
    subject_entities, mentioned_entities = extract_entities(row.text)
    return any(
        search.terms.issuperset(extract_terms(name)) for name in (*subject_entities, *mentioned_entities)
    )


def _extend_path(search: HybridSearch, repository: FactRepository, hop_path: _HopPath) -> list[_HopPath]:
    subject_entities, mentioned_entities = extract_entities(hop_path.row.text)
    unvisited_entities = [
        entity_terms
        for name in (*mentioned_entities, *subject_entities)
        if not hop_path.visited_terms.issuperset(entity_terms := extract_terms(name))
    ]
    entity_terms_by_number: dict[int, list[str]] = {}
    for entity_terms in unvisited_entities[:_MAX_ENTITIES]:
        phrase = f'"{" ".join(entity_terms)}"'
        # Search first for facts that start with the entity, so that other mentions cannot displace them.
        for query in (f"^{phrase}", phrase):
            for number in repository.search_full_text(query, search.where, _MAX_NEIGHBORS, is_ranked=False):
                entity_terms_by_number.setdefault(number, entity_terms)
    entity_terms_by_number.pop(hop_path.row.number, None)
    rows = [
        row
        for row in repository.get_rows(entity_terms_by_number)
        if _has_subject(row, entity_terms_by_number[row.number])
    ]
    rows = _exclude_contradicted_rows(repository, search, rows)
    similarities = search.compute_similarities(repository, [row.number for row in rows])
    extended_paths = []
    for row in rows:
        matched_terms = hop_path.unmatched_terms.intersection(row.terms.split())
        # A hop keeps 70% of the score, more if it matches a new query term or is similar to the query.
        score_factor = 0.7 + 0.15 * bool(matched_terms) + 0.4 * min(0.4, similarities.get(row.number, 0.2))
        extended_paths.append(
            _HopPath(
                row,
                hop_path.score * score_factor,
                hop_path.unmatched_terms - matched_terms,
                hop_path.visited_terms.union(entity_terms_by_number[row.number]),
            )
        )
    return extended_paths


def _has_subject(row: FactRow, entity_terms: list[str]) -> bool:
    return any(extract_terms(subject) == entity_terms for subject in extract_entities(row.text)[0])


def _exclude_contradicted_rows(
    repository: FactRepository, search: HybridSearch, rows: list[FactRow]
) -> list[FactRow]:
    """Return the `rows` that do not conflict with a newer promoted fact."""
    conflicts_by_id = repository.find_conflicting_rows(rows, search.where) if rows else {}
    return [
        row
        for row in rows
        if not any(
            conflict.creation_order > row.creation_order and not conflict.session
            for conflict in conflicts_by_id.get(row.id, ())
        )
    ]
