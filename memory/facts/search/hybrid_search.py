"""Fact search that combines BM25 keyword scores with embedding similarity."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from heapq import nlargest

from loomwork.memory.facts.storage.repository import TOTAL_COUNT_TERM, FactRepository, FactRow, WhereClause
from loomwork.memory.facts.terms import build_and_query, build_or_query

_MAX_TERMS = 48
_MIN_SIMILARITY = 0.12  # the approximate maximum for unrelated texts
_BM25_K1, _BM25_B = 1.2, 0.6


@dataclass(slots=True)
class FactHit:
    row: FactRow
    score: float = 0.0
    similarity: float | None = None
    coverage: float = 0.0  # the fraction of the query's term weight that the fact matches


def sort_hits(hits: Iterable[FactHit]) -> list[FactHit]:
    """Sort by descending score, and newest first among equal scores."""
    return sorted(hits, key=lambda hit: (hit.score, hit.row.creation_order), reverse=True)


class HybridSearch:
    def __init__(
        self,
        repositories: Sequence[FactRepository],
        terms: Collection[str],
        vector: bytes | None,
        where: WhereClause,
    ) -> None:
        self.repositories = repositories
        self.vector = vector
        self.where = where
        self.terms = frozenset(terms)
        self._term_counts_by_store = [
            repository.get_term_frequencies(self.terms) for repository in repositories
        ]
        term_counts = sum(map(Counter, self._term_counts_by_store), Counter[str]())
        fact_count = term_counts.pop(TOTAL_COUNT_TERM, 0)
        self.term_weights = {
            term: math.log(1 + (fact_count - term_counts[term] + 0.5) / (term_counts[term] + 0.5))
            for term in sorted(term_counts, key=lambda term: (term_counts[term], term))[:_MAX_TERMS]
        }

    def find_top_hits(self, max_count: int) -> list[FactHit]:
        """Return the keyword matches and the `max_count` nearest vectors of each store, best first."""
        hits: list[FactHit] = []
        for repository, term_counts in zip(self.repositories, self._term_counts_by_store, strict=True):
            if term_counts:
                numbers = set(self._search_keywords(repository, term_counts, max_count))
                similarities = self._search_vectors(repository, numbers, max_count)
                numbers.update(nlargest(max_count, similarities, key=similarities.__getitem__))
                hits += (
                    FactHit(row, similarity=similarities.get(row.number))
                    for row in repository.get_rows(numbers)
                )
        self._score_hits(hits)
        hits = [hit for hit in hits if hit.coverage or (hit.similarity or 0) >= _MIN_SIMILARITY]
        return sort_hits(hits)

    def compute_similarities(self, repository: FactRepository, numbers: Collection[int]) -> dict[int, float]:
        if not self.vector or not numbers:
            return {}
        from loomwork.memory.facts.embedding.vector_index import compute_cosine_similarities

        vectors = repository.get_vectors(numbers, self.where)
        return dict(
            zip(vectors, compute_cosine_similarities(self.vector, list(vectors.values())), strict=True)
        )

    def _search_keywords(
        self, repository: FactRepository, term_counts: dict[str, int], max_count: int
    ) -> list[int]:
        """Return the numbers of matching facts. Ranking uses only the rarest terms, to bound its cost."""
        indexed_terms = [term for term in self.term_weights if term in term_counts]
        match_budget = 1000 + term_counts[TOTAL_COUNT_TERM] // 40
        rare_terms = [
            term for term in indexed_terms if (match_budget := match_budget - term_counts[term]) >= 0
        ]
        numbers = (
            repository.search_full_text(build_or_query(rare_terms), self.where, max_count, is_ranked=True)
            if rare_terms
            else []
        )
        if len(rare_terms) < len(indexed_terms):
            # A combination of common terms may still be selective.
            for term_count in sorted(
                {len(indexed_terms), *(length for length in (4, 3, 2, 1) if length < len(indexed_terms))},
                reverse=True,
            ):
                query = build_and_query(indexed_terms[:term_count])
                conjunction_matches = repository.search_full_text(
                    query, self.where, max_count, is_ranked=False
                )
                numbers += conjunction_matches
                if len(conjunction_matches) == max_count or (
                    conjunction_matches and term_count <= len(rare_terms)
                ):
                    break
            if len(numbers) < max_count:
                numbers += repository.search_full_text(
                    build_or_query(indexed_terms), self.where, max_count, is_ranked=False
                )
        return numbers

    def _search_vectors(
        self, repository: FactRepository, keyword_matches: set[int], max_count: int
    ) -> dict[int, float]:
        if not self.vector:
            return {}
        candidates = repository.fact_store.vector_index.find_candidates(
            repository.connection, self.vector, 3 * max_count
        )
        return self.compute_similarities(repository, keyword_matches.union(candidates))

    def _score_hits(self, hits: list[FactHit]) -> None:
        """Set each score to the mean of the normalized keyword score and the normalized similarity."""
        if not hits:
            return
        terms_by_hit = [hit.row.terms.split() for hit in hits]
        average_length = sum(map(len, terms_by_hit)) / len(terms_by_hit) or 1
        total_weight = sum(self.term_weights.values())
        for hit, fact_terms in zip(hits, terms_by_hit, strict=True):
            saturation = _BM25_K1 * (1 - _BM25_B + _BM25_B * len(fact_terms) / average_length)
            for term in sorted(self.term_weights.keys() & fact_terms):
                frequency = fact_terms.count(term)
                hit.score += self.term_weights[term] * frequency / (frequency + saturation)
                hit.coverage += self.term_weights[term] / total_weight
        max_keyword_score = max(hit.score for hit in hits) or 1
        max_similarity = max(_MIN_SIMILARITY, *(hit.similarity or 0 for hit in hits))
        for hit in hits:
            keyword_score = hit.score / max_keyword_score
            semantic_score = (
                keyword_score if hit.similarity is None else max(0, hit.similarity) / max_similarity
            )
            hit.score = (keyword_score + semantic_score) / 2
