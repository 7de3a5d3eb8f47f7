"""Selection of the constraints, general rules and facts for a worker's briefing."""

from collections.abc import Collection, Sequence
from itertools import zip_longest

from loomwork.memory.facts.models import FALSE_POSITIVE, FactBriefing, FactType, Freshness
from loomwork.memory.facts.operations.authorship import IS_WORKER_FACT_SQL
from loomwork.memory.facts.operations.context import MemoryContext, convert_rows_to_facts
from loomwork.memory.facts.operations.validation import MAX_TEXT_LENGTH
from loomwork.memory.facts.search.hybrid_search import HybridSearch
from loomwork.memory.facts.search.ranking import compute_candidate_count, rank_hits
from loomwork.memory.facts.storage.repository import PROMOTED_FACTS, FactRepository, FactRow, WhereClause
from loomwork.memory.facts.terms import extract_terms

_MIN_RELEVANT_SIMILARITY = 0.25
_CONSTRAINTS = PROMOTED_FACTS.add_condition("type = ?", FactType.CONSTRAINT)
_OTHER_FACTS = PROMOTED_FACTS.add_condition("type != ?", FactType.CONSTRAINT)


def build_fact_briefing(context: MemoryContext, text: str, limit: int) -> FactBriefing:
    with context.begin_read() as repositories:
        if not any(repository.select_rows(PROMOTED_FACTS, 1) for repository in repositories):
            return FactBriefing()
    text = text[:MAX_TEXT_LENGTH]
    terms = extract_terms(text)
    vector = context.stores.embed_text(text)
    freshness_checker = context.create_freshness_checker()
    with context.begin_read() as repositories:
        # The two origins are selected separately, so that workers' rules never displace the user's.
        (constraint_rows, rule_rows), (session_constraint_rows, session_rule_rows) = (
            (
                _select_without_threshold(
                    HybridSearch(repositories, terms, vector, _CONSTRAINTS.add_condition(origin_sql)), limit
                ),
                _select_rules(repositories, terms, vector, _OTHER_FACTS.add_condition(origin_sql), limit),
            )
            for origin_sql in (f"NOT {IS_WORKER_FACT_SQL}", IS_WORKER_FACT_SQL)
        )
        session_rule_rows = session_constraint_rows[:limit] + session_rule_rows
        search = HybridSearch(repositories, terms, vector, _OTHER_FACTS)
        hits = [
            hit
            for hit in search.find_top_hits(compute_candidate_count(limit))
            if hit.similarity is None or hit.similarity + hit.coverage / 4 >= _MIN_RELEVANT_SIMILARITY
        ]
        weights = _get_outcome_weights(context, [hit.row for hit in hits])
        for hit in hits:
            hit.score *= weights[hit.row.id]
        fact_rows = rank_hits(search, hits, limit, freshness_checker, None)
        weights = _get_outcome_weights(context, rule_rows + session_rule_rows)
        for rows in (rule_rows, session_rule_rows):
            rows.sort(key=lambda row: -weights[row.id])
        fact_rows, rule_rows, session_rule_rows = (
            [row for row in rows[:limit] if freshness_checker.check_fact(row) != Freshness.MISSING]
            for rows in (fact_rows, rule_rows, session_rule_rows)
        )
        return FactBriefing(
            *(
                convert_rows_to_facts(repositories, rows, freshness_checker)
                for rows in (constraint_rows[:limit], fact_rows, rule_rows, session_rule_rows)
            )
        )


def _select_without_threshold(search: HybridSearch, limit: int) -> list[FactRow]:
    """Return the relevant rows, and then the latest. Relevance matters only if there are over `limit`."""
    latest_rows = [
        row for repository in search.repositories for row in repository.select_rows(search.where, 2 * limit)
    ]
    hits = search.find_top_hits(limit) if latest_rows else []
    return list(dict.fromkeys((*(hit.row for hit in hits), *latest_rows)))


def _select_rules(
    repositories: Sequence[FactRepository],
    terms: Collection[str],
    vector: bytes | None,
    candidates: WhereClause,
    limit: int,
) -> list[FactRow]:
    rows_by_store = []
    for repository in repositories:  # separately, since a number identifies a fact only within its store
        if numbers := repository.list_rule_numbers():
            where = candidates.require_ids(numbers)
            rows = _select_without_threshold(HybridSearch([repository], terms, vector, where), limit)
            rows_by_store.append([row for row in rows if FALSE_POSITIVE not in row.tags])
    return [row for rows in zip_longest(*rows_by_store) for row in rows if row]


def _get_outcome_weights(context: MemoryContext, rows: Collection[FactRow]) -> dict[str, float]:
    ids, briefing_log = [row.id for row in rows], context.stores.briefing_log
    return briefing_log.get_weights(ids) if briefing_log else dict.fromkeys(ids, 1.0)
