"""Reconciliation of a new fact with stored facts, which it may duplicate, supersede or conflict with."""

from dataclasses import dataclass, field

from loomwork.memory.facts.contradiction.relation_types import FactRelation
from loomwork.memory.facts.contradiction.relations import classify_relation
from loomwork.memory.facts.models import (
    COEXISTS,
    FALSE_POSITIVE,
    SUPERSEDES,
    FactLinkKind,
    FactStatus,
    FactType,
)
from loomwork.memory.facts.operations.authorship import is_user_fact, is_worker_fact
from loomwork.memory.facts.search.hybrid_search import HybridSearch
from loomwork.memory.facts.storage.repository import ACTIVE_FACTS, FactRepository, FactRow, WhereClause
from loomwork.memory.facts.terms import extract_terms

_CANDIDATE_COUNT = 10
_MAX_CONFLICTS = 5


@dataclass
class ReconciliationResult:
    superseded_rows: list[FactRow] = field(default_factory=list)
    conflicting_rows: list[FactRow] = field(default_factory=list)


def build_peer_filter(session: str | None) -> WhereClause:
    """Select the promoted facts and those of `session`. Facts of other sessions are not verified yet."""
    return ACTIVE_FACTS.add_condition("(+session IS NULL OR +session = ?)", session)


def find_duplicate(repository: FactRepository, row: FactRow, peer_filter: WhereClause) -> FactRow | None:
    candidates = repository.select_rows(
        peer_filter.add_condition("digest = ? AND id != ?", row.digest, row.number)
    )
    return next((candidate for candidate in candidates if not _has_disjoint_evidence(row, candidate)), None)


def merge_duplicate(repository: FactRepository, existing: FactRow, duplicate: FactRow) -> None:
    """Add the tags and evidence of `duplicate` to `existing`, and count the repetition."""
    evidence = {(item.kind, item.target): item for item in (*existing.evidence, *duplicate.evidence)}
    repository.update_metadata(existing, sorted({*existing.tags, *duplicate.tags}), list(evidence.values()))
    repository.update_row(
        existing,
        repeats=existing.repeat_count + 1,
        confidence=max(existing.confidence, duplicate.confidence),
        type=existing.type if duplicate.type == FactType.FACT else duplicate.type,
    )


def reconcile_fact(
    repository: FactRepository, row: FactRow, vector: bytes | None, peer_filter: WhereClause
) -> ReconciliationResult:
    """Compare `row` with similar facts in `peer_filter`, and store the supersessions and conflicts."""
    result = ReconciliationResult()
    if FALSE_POSITIVE in row.tags:
        return result
    peer_filter = peer_filter.exclude_ids([row.number, *list_coexisting_numbers(repository, row)])
    search = HybridSearch([repository], extract_terms(row.text), vector, peer_filter)
    similarity_by_row = {
        hit.row: hit.similarity for hit in search.find_top_hits(_CANDIDATE_COUNT)[:_CANDIDATE_COUNT]
    }
    # Always include the latest facts with an identical subject, which search may miss in a large store.
    same_subject_rows = [
        peer
        for peer in repository.select_rows(
            peer_filter.add_condition("subject = ?", row.subject), 2 * _CANDIDATE_COUNT
        )
        if peer not in similarity_by_row
    ]
    similarities = search.compute_similarities(repository, [peer.number for peer in same_subject_rows])
    similarity_by_row |= {peer: similarities.get(peer.number) for peer in same_subject_rows}
    similar_rows = []
    for peer, similarity in similarity_by_row.items():
        older, newer = (peer, row) if peer.creation_order < row.creation_order else (row, peer)
        relation = classify_relation(older.text, newer.text, similarity)
        if relation is FactRelation.COEXISTS or FALSE_POSITIVE in peer.tags:
            continue
        if relation is FactRelation.RESEMBLES:
            similar_rows.append(peer)
        elif relation is FactRelation.REPLACES and _can_supersede(repository, newer, older):
            supersede_row(repository, older, newer)
            result.superseded_rows.append(older)
            if older is row:
                break
        else:
            result.conflicting_rows.append(peer)
    if not result.superseded_rows and not result.conflicting_rows:
        result.conflicting_rows = similar_rows[:1]  # similarity is weak evidence: report only the best match
    result.conflicting_rows = (
        [] if row in result.superseded_rows else result.conflicting_rows[:_MAX_CONFLICTS]
    )
    for peer in result.conflicting_rows:
        record_conflict(repository, row, peer)
    return result


def record_conflict(repository: FactRepository, first: FactRow, second: FactRow) -> None:
    older, newer = sorted((first, second), key=lambda row: row.creation_order)
    repository.add_link(newer, FactLinkKind.CONTRADICTS, older)


def record_coexistence(repository: FactRepository, first: FactRow, second: FactRow) -> None:
    """Record that both facts are true, so that promotion does not reconcile them again."""
    for source, target in ((first, second), (second, first)):
        repository.remove_link(source, FactLinkKind.CONTRADICTS, target)
        repository.remove_link(source, SUPERSEDES, target)
    repository.add_link(first, COEXISTS, second)


def list_coexisting_numbers(repository: FactRepository, row: FactRow) -> list[int]:
    """Return the numbers of the facts that `record_coexistence` has linked to `row`."""
    return [
        target if source == row.number else source
        for source, kind, target in repository.list_links([row.number])
        if kind == COEXISTS
    ]


def supersede_row(repository: FactRepository, old: FactRow, new: FactRow) -> bool:
    """Supersede `old` with `new`. Return False if that is deferred until `new` is promoted.

    Until then, the two facts are in conflict.
    """
    repository.add_link(new, SUPERSEDES, old)
    if new.session and new.session != old.session:
        record_conflict(repository, new, old)
        return False
    repository.set_status(old, FactStatus.SUPERSEDED, f"superseded by {new.id}")
    return True


def _can_supersede(repository: FactRepository, new: FactRow, old: FactRow) -> bool:
    """Return False if session, evidence, tags, confidence, type or author is a reason to keep both facts."""
    new_tags, old_tags = set(new.tags), set(old.tags)
    return not (
        (new.session and new.session != old.session)
        or _has_disjoint_evidence(new, old)
        or (new_tags - old_tags and old_tags - new_tags)
        or new.confidence < old.confidence - 0.25
        or (new.type == FactType.GOAL) != (old.type == FactType.GOAL)
        or (old.type == FactType.CONSTRAINT and new.type == FactType.STATE)
        or (is_worker_fact(repository, new) and is_user_fact(repository, old))
    )


def _has_disjoint_evidence(first: FactRow, second: FactRow) -> bool:
    first_paths, second_paths = (
        {evidence.path for evidence in row.evidence if evidence.path} for row in (first, second)
    )
    first_symbols, second_symbols = (
        {evidence.symbol for evidence in row.evidence if evidence.symbol} for row in (first, second)
    )
    pairs = ((first_paths, second_paths), (first_symbols, second_symbols))
    return any(left and right and left.isdisjoint(right) for left, right in pairs)
