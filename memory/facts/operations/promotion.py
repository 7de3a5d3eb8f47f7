"""Promotion and rejection of a session's facts."""

from loomwork.memory.facts.freshness import FreshnessChecker
from loomwork.memory.facts.models import SUPERSEDES, FactStatus, Freshness, PromotionResult
from loomwork.memory.facts.operations.authorship import PROMOTED_EVENT, adopt_fact, is_user_fact
from loomwork.memory.facts.operations.context import convert_rows_to_facts
from loomwork.memory.facts.operations.reconciliation import (
    find_duplicate,
    merge_duplicate,
    reconcile_fact,
    supersede_row,
)
from loomwork.memory.facts.storage.repository import (
    ACTIVE_FACTS,
    ALL_FACTS,
    PROMOTED_FACTS,
    FactRepository,
    FactRow,
    FactStore,
)

_STALE_STATES = (Freshness.MODIFIED, Freshness.MISSING)


def promote_session(
    fact_store: FactStore, session: str, freshness_checker: FreshnessChecker, *, is_by_user: bool = False
) -> PromotionResult:
    """Promote the facts of `session` that are not stale, atomically and idempotently.

    If `is_by_user`, the facts become the user's own.
    Evidence is checked before the write transaction, so that file reads do not block other writers.
    """
    session_filter = ACTIVE_FACTS.add_condition("session = ?", session)
    with fact_store.begin_read() as repository:
        rows = repository.select_rows(session_filter)[::-1]
        stale_facts = convert_rows_to_facts(
            [repository],
            [row for row in rows if freshness_checker.check_fact(row) in _STALE_STATES],
            freshness_checker,
        )
    promoted_ids: list[str] = []
    superseded_ids: list[str] = []
    conflicting_ids: list[str] = []
    if fresh_numbers := {
        row.number for row in rows if freshness_checker.check_fact(row) not in _STALE_STATES
    }:
        with fact_store.begin_write() as repository:
            for row in repository.get_rows(fresh_numbers, session_filter)[::-1]:
                repository.update_row(row, session=None)
                repository.record_event(row := row._replace(session=None), PROMOTED_EVENT)
                if is_by_user:
                    adopt_fact(repository, row)
                superseded_ids += _apply_deferred_supersessions(repository, row)
                if duplicate := find_duplicate(repository, row, PROMOTED_FACTS):
                    if is_by_user:
                        adopt_fact(repository, duplicate)
                    elif is_user_fact(repository, duplicate):
                        row = row._replace(type=duplicate.type)
                    merge_duplicate(repository, duplicate, row)
                    supersede_row(repository, row, duplicate)
                    promoted_ids.append(duplicate.id)
                    continue
                # The session's facts were already reconciled with each other when they were saved.
                peer_filter = PROMOTED_FACTS.exclude_ids(fresh_numbers)
                result = reconcile_fact(
                    repository, row, repository.get_vectors([row.number]).get(row.number), peer_filter
                )
                promoted_ids.append(row.id)
                superseded_ids += (old_row.id for old_row in result.superseded_rows)
                conflicting_ids += (conflict.id for conflict in result.conflicting_rows)
    unresolved_ids = dict.fromkeys(id for id in conflicting_ids if id not in superseded_ids)
    return PromotionResult(tuple(promoted_ids), stale_facts, tuple(superseded_ids), tuple(unresolved_ids))


def reject_session(fact_store: FactStore, session: str) -> tuple[str, ...]:
    with fact_store.begin_write() as repository:
        rows = repository.select_rows(
            ALL_FACTS.add_condition("session = ? AND status != ?", session, FactStatus.REJECTED)
        )[::-1]
        for row in rows:
            repository.set_status(row, FactStatus.REJECTED)
    return tuple(row.id for row in rows)


def _apply_deferred_supersessions(repository: FactRepository, row: FactRow) -> list[str]:
    links = repository.list_links([row.number])
    target_numbers = [target for source, kind, target in links if source == row.number and kind == SUPERSEDES]
    return [
        old_row.id
        for old_row in repository.get_rows(target_numbers, PROMOTED_FACTS)
        if supersede_row(repository, old_row, row)
    ]
