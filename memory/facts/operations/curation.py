"""Maintenance of facts: evidence, status, links, history, export and import."""

import json
import os
from pathlib import Path
from typing import Annotated

from loomwork.memory.facts.embedding.model import check_runtime, download_model
from loomwork.memory.facts.evidence.citations import capture_evidence
from loomwork.memory.facts.freshness import FreshnessResult
from loomwork.memory.facts.models import (
    SUPERSEDES,
    EvidenceCheck,
    FactChangeResult,
    FactConflict,
    FactConflictList,
    FactDetails,
    FactHistoryEvent,
    FactLink,
    FactLinkKind,
    FactScope,
    FactStatus,
    FactTimeline,
    FactTransferResult,
    Freshness,
    convert_timestamp,
)
from loomwork.memory.facts.operations import transfer
from loomwork.memory.facts.operations.context import (
    FACT_ID_PATTERN,
    FactId,
    MemoryOperationGroup,
    TagsParameter,
    convert_rows_to_facts,
)
from loomwork.memory.facts.operations.validation import parse_choice
from loomwork.memory.facts.search.hybrid_search import HybridSearch
from loomwork.memory.facts.storage.repository import (
    ACTIVE_FACTS,
    ALL_FACTS,
    JSON_VALUES_SQL,
    FactRepository,
    FactRow,
    FactStore,
)
from loomwork.memory.facts.terms import extract_terms
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.text.formatting import sanitize_text
from loomwork.workers.base.errors import InvalidRequestError

StoreScope = Annotated[FactScope, "project or global"]
_MAX_ITEMS_SHOWN = 100
_MAX_HISTORY_FACTS = 10_000
_MIN_RELATIVE_SCORE = 0.8  # a timeline includes the hits that score at least this fraction of the best


class CurationOperations(MemoryOperationGroup):
    def check_fact(
        self,
        id: FactId,
        *,
        confirm: Annotated[bool, "The fact is still true: accept the current content of its files"] = False,
    ) -> FactDetails:
        """Show a fact's details, with its evidence checked against your files."""
        if confirm:
            self._confirm_evidence(id)
        freshness_checker = self._context.create_freshness_checker()
        with self._context.open_facts(id, is_writable=False) as (repository, (row,)):
            evidence_checks = []
            for evidence in row.evidence:
                result = freshness_checker.check_evidence(evidence, row)
                has_moved = result.path and (result.path, result.symbol) != (evidence.path, evidence.symbol)
                evidence_checks.append(
                    EvidenceCheck(
                        str(evidence), result.freshness, _format_location(result) if has_moved else None
                    )
                )
            links = [
                FactLink(repository.format_id(source), kind, repository.format_id(target))
                for source, kind, target in repository.list_links([row.number])
            ]
            return FactDetails(
                convert_rows_to_facts([repository], [row], freshness_checker)[0],
                commit=row.learned_commit,
                paths=tuple(dict.fromkeys(evidence.path for evidence in row.evidence if evidence.path)),
                session=row.session,
                evidence_checks=tuple(evidence_checks),
                links=tuple(links[:_MAX_ITEMS_SHOWN]),
                helpful_count=row.helpful_count,
                misleading_count=row.misleading_count,
            )

    def archive_missing_facts(
        self, *, dry_run: Annotated[bool, "List the facts without archiving them"] = False
    ) -> FactChangeResult:
        """Archive the facts that cite only deleted files."""
        self._context.require_user("archive facts with missing evidence")
        fact_store, worktree = self._stores.project_store, self._context.worktree
        freshness_checker = self._context.create_freshness_checker()
        assert worktree
        with fact_store.begin_read() as repository:
            rows_with_evidence = repository.select_rows(
                ACTIVE_FACTS.add_condition("+session IS NULL AND evidence != '[]'")
            )

        def cites_only_deleted_files(row: FactRow) -> bool:
            return all(
                evidence.path
                and worktree.read_file(evidence.path) is None
                and freshness_checker.check_evidence(evidence, row).freshness == Freshness.MISSING
                for evidence in row.evidence
            )

        missing_rows = [row for row in rows_with_evidence if cites_only_deleted_files(row)]
        if not dry_run:
            with fact_store.begin_write() as repository:
                for row in repository.get_rows([row.number for row in missing_rows], ACTIVE_FACTS):
                    repository.set_status(
                        row, FactStatus.ARCHIVED, "archived, because its files were deleted"
                    )
        outcome = "would be archived" if dry_run else "archived"
        overflow_notice = (
            f", with {len(missing_rows) - _MAX_ITEMS_SHOWN} more" if missing_rows[_MAX_ITEMS_SHOWN:] else ""
        )
        return FactChangeResult(
            tuple(row.id for row in missing_rows[:_MAX_ITEMS_SHOWN]), outcome + overflow_notice
        )

    def set_status(
        self, id: FactId, status: Annotated[FactStatus, "The new status; active restores the fact"]
    ) -> FactChangeResult:
        """Deprecate, reject, archive or restore a fact."""
        status = parse_choice(FactStatus, status, "status")
        with self._context.open_facts(id) as (repository, (row,)):
            self._context.require_ownership(row)
            if status == FactStatus.ACTIVE and row.status != status:
                repository.execute(
                    "DELETE FROM fact_links WHERE kind = ? AND target = ?", (SUPERSEDES, row.number)
                )
            repository.set_status(row, status, "restored" if status == FactStatus.ACTIVE else status)
        return FactChangeResult((row.id,), status)

    def update_tags(
        self, id: FactId, tags: TagsParameter, *, remove: Annotated[bool, "Remove the tags instead"] = False
    ) -> FactChangeResult:
        """Add tags to a fact."""
        requested_tags = set(self._validator.validate_tags(tags))
        with self._context.open_facts(id) as (repository, (row,)):
            self._context.require_ownership(row)
            updated_tags = (
                sorted(set(row.tags) - requested_tags)
                if remove
                else self._validator.validate_tags(requested_tags.union(row.tags))
            )
            repository.update_metadata(row, updated_tags, row.evidence)
        return FactChangeResult((row.id,), f"tagged {', '.join(updated_tags) or 'with nothing'}")

    def link_facts(
        self,
        source: FactId,
        kind: Annotated[FactLinkKind, "The relation of source to target"],
        target: FactId,
        *,
        remove: Annotated[bool, "Remove the link instead"] = False,
    ) -> FactChangeResult:
        """Link one fact to another."""
        with self._context.open_facts(source, target) as (repository, (source_row, target_row)):
            self._context.require_ownership(source_row)
            (repository.remove_link if remove else repository.add_link)(
                source_row, parse_choice(FactLinkKind, kind, "kind"), target_row
            )
        return FactChangeResult((source_row.id, target_row.id), "unlinked" if remove else "linked")

    def list_conflicts(self, *, limit: Limit = 20) -> FactConflictList:
        """List the pairs of active facts that may contradict each other, latest first."""
        validate_limit(limit)
        conflicts: list[FactConflict] = []
        total, freshness_checker = 0, self._context.create_freshness_checker()
        with self._context.begin_read() as repositories:
            for repository in repositories:
                total += len(pairs := repository.list_conflict_pairs())
                for pair in pairs[: limit - len(conflicts)]:
                    rows = sorted(repository.get_rows(pair), key=lambda row: row.creation_order, reverse=True)
                    conflicts.append(
                        FactConflict(*convert_rows_to_facts([repository], rows, freshness_checker))
                    )
        return FactConflictList(tuple(conflicts), total)

    def get_timeline(
        self, subject: Annotated[str, "A fact's id, or keywords"], *, limit: Limit = 30
    ) -> FactTimeline:
        """Show the history of the facts about a subject, oldest first."""
        validate_limit(limit)
        subject = self._validator.validate_text(subject, "subject")
        if (id_match := FACT_ID_PATTERN.fullmatch(subject)) and id_match[1]:
            with self._context.open_facts(subject, is_writable=False) as (repository, rows):
                events = _load_history(repository, rows)
        else:
            vector = self._stores.embed_text(subject)
            with self._context.begin_read() as repositories:
                hits = HybridSearch(repositories, extract_terms(subject), vector, ALL_FACTS).find_top_hits(
                    limit
                )
                rows = [hit.row for hit in hits[:limit] if hit.score >= _MIN_RELATIVE_SCORE * hits[0].score]
                events = [event for repository in repositories for event in _load_history(repository, rows)]
        return FactTimeline(tuple(sorted(events, key=lambda event: event.time)[-limit:]))

    def export_facts(
        self, path: Annotated[str, "The file to write"], *, scope: StoreScope = FactScope.PROJECT
    ) -> FactTransferResult:
        """Write all facts, with their links and history, to a JSON Lines file."""
        self._context.require_user("export facts")
        return transfer.export_facts(self._get_fact_store(scope), self._resolve_path(path))

    def import_facts(
        self, path: Annotated[str, "An exported file"], *, scope: StoreScope = FactScope.PROJECT
    ) -> FactTransferResult:
        """Import the facts in an exported file. Existing facts are not modified."""
        self._context.require_user("import facts")
        return transfer.import_facts(
            self._get_fact_store(scope),
            self._resolve_path(path),
            self._validator,
            self._stores.get_embedding_model(),
        )

    def reindex_facts(self) -> FactChangeResult:
        """Download the embedding model now, and embed the facts that were saved without it."""
        self._context.require_user("download the embedding model")
        if not check_runtime():
            download_model()
        if fallback := check_runtime():
            raise InvalidRequestError(str(fallback), next_step=fallback.next_step)
        model, embedded_count = self._stores.get_embedding_model(), 0
        assert model
        for fact_store in self._stores.list_fact_stores():
            while batch_count := fact_store.backfill_embeddings(model, 256):
                embedded_count += batch_count
        return FactChangeResult(("model",), f"ready; {embedded_count} facts newly embedded")

    def _confirm_evidence(self, id: str) -> None:
        freshness_checker, worktree = self._context.create_freshness_checker(), self._context.worktree
        with self._context.open_facts(id) as (repository, (row,)):
            self._context.require_ownership(row)
            updated_evidence = [evidence for evidence in row.evidence if not evidence.path]
            for evidence in row.evidence:
                if worktree and (result := freshness_checker.check_evidence(evidence, row)).path:
                    updated_evidence.append(
                        capture_evidence(evidence.kind, result.path, result.symbol, worktree)
                    )
            repository.record_event(repository.update_metadata(row, row.tags, updated_evidence), "confirmed")

    def _get_fact_store(self, scope: FactScope) -> FactStore:
        if parse_choice(FactScope, scope, "scope") == FactScope.SESSION:
            raise InvalidRequestError(
                "Invalid scope 'session': session facts are exported and imported with their project.",
                next_step="Set scope to project or global.",
            )
        return self._stores.global_store if scope == FactScope.GLOBAL else self._stores.project_store

    def _resolve_path(self, path: str) -> Path:
        return Path(os.path.realpath(self._context.directory / os.path.expanduser(sanitize_text(path))))


def _format_location(result: FreshnessResult) -> str:
    return "#".join(filter(None, (result.path, result.symbol)))


def _load_history(repository: FactRepository, rows: list[FactRow]) -> list[FactHistoryEvent]:
    """Return the history of `rows` and of all facts transitively linked by supersession or conflict."""
    numbers = frontier = {row.number for row in rows if row.id_prefix == repository.fact_store.id_prefix}
    while frontier and len(numbers) < _MAX_HISTORY_FACTS:
        linked_numbers = [
            number
            for source, kind, target in repository.list_links(frontier)
            if kind in (SUPERSEDES, FactLinkKind.CONTRADICTS)
            for number in (source, target)
        ]
        frontier = set(linked_numbers) - numbers
        numbers = numbers | frontier
    cursor = repository.execute(
        "SELECT time, fact, event, text FROM fact_history JOIN facts ON facts.id = fact "
        f"WHERE fact IN {JSON_VALUES_SQL} ORDER BY time, fact_history.id",
        (json.dumps(list(numbers)),),
    )
    return [
        FactHistoryEvent(convert_timestamp(time), repository.format_id(number), event, text)
        for time, number, event, text in cursor
    ]
