"""Operations that save, recall, list, supersede and delete facts."""

from collections.abc import Sequence
from contextlib import suppress
from heapq import merge
from typing import Annotated, Literal

from loomwork.memory.database.fact_queries import GLOBAL_ID_PREFIX
from loomwork.memory.facts.embedding.model import explain_missing_model
from loomwork.memory.facts.evidence.citations import parse_citation
from loomwork.memory.facts.models import (
    FactChangeResult,
    FactList,
    FactScope,
    FactStatus,
    FactType,
    PromotionResult,
    RecallResult,
    SaveFactResult,
)
from loomwork.memory.facts.operations import promotion
from loomwork.memory.facts.operations.authorship import adopt_fact, is_user_fact
from loomwork.memory.facts.operations.context import (
    DEFAULT_SESSION,
    FACT_ID_PATTERN,
    FactId,
    MemoryOperationGroup,
    TagsParameter,
    convert_rows_to_facts,
    get_scope,
)
from loomwork.memory.facts.operations.reconciliation import (
    build_peer_filter,
    find_duplicate,
    merge_duplicate,
    reconcile_fact,
    record_coexistence,
    supersede_row,
)
from loomwork.memory.facts.operations.validation import (
    MAX_TEXT_LENGTH,
    parse_choice,
    parse_end_timestamp,
    validate_confidence,
    validate_item_count,
)
from loomwork.memory.facts.search.hybrid_search import HybridSearch
from loomwork.memory.facts.search.ranking import check_embeddings, compute_candidate_count, rank_hits
from loomwork.memory.facts.storage.repository import (
    ACTIVE_FACTS,
    ALL_FACTS,
    FactRepository,
    FactRow,
    WhereClause,
)
from loomwork.memory.facts.terms import extract_terms
from loomwork.memory.lessons import LessonStore
from loomwork.memory.lessons.models import LESSON_ID_PATTERN
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.text.formatting import truncate_text
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

TypeFilter = Annotated[FactType | None, "Only facts of this type"]
TagFilter = Annotated[Sequence[str], "Only facts that have all these tags"]

# Published values of `FactChangeResult.outcome`.
_DELETED_OUTCOME = "forgotten"
_SUPERSEDED_OUTCOME = "retired"
_DEFERRED_SUPERSESSION_OUTCOME = "to be retired on promotion"

_ACTIVE_AS_OF_SQL = (
    "status != 'rejected' AND 'active' = (SELECT h.status FROM fact_history h "
    "WHERE h.fact = facts.id AND h.time <= ? ORDER BY h.id DESC LIMIT 1)"
)


class FactOperations(MemoryOperationGroup):
    def save_fact(
        self,
        text: Annotated[str, "One self-contained statement"],
        *,
        type: Annotated[FactType, "The fact's type"] = FactType.FACT,
        tags: TagsParameter = (),
        paths: Annotated[Sequence[str], "Related files or directories"] = (),
        evidence: Annotated[Sequence[str], "path#symbol, URL, or commit:, test: or command:..."] = (),
        confidence: Annotated[float, "0 to 1"] = 0.8,
        scope: Annotated[FactScope | None, "By default, project"] = None,
    ) -> SaveFactResult:
        """Save a fact. Facts that it replaces are superseded; uncertain cases are returned as conflicts.

        A worker's facts stay in its session until its task is done.
        """
        context = self._context
        scope = parse_choice(FactScope, scope or FactScope.PROJECT, "scope")
        if scope == FactScope.GLOBAL:
            context.require_user("save a global fact")
        text, type = self._validator.validate_text(text), parse_choice(FactType, type, "type")
        fact_store = self._stores.global_store if scope == FactScope.GLOBAL else self._stores.project_store
        worktree = None if scope == FactScope.GLOBAL else context.worktree
        citations = (
            *(f"file:{path}" for path in validate_item_count(paths, "paths")),
            *validate_item_count(evidence, "citations"),
        )
        parsed_evidence = (
            parse_citation(
                self._validator.validate_text(citation, "evidence", 1000), worktree, context.directory
            )
            for citation in citations
        )
        draft = FactRow.create_draft(
            text=text,
            type=type,
            confidence=validate_confidence(confidence),
            tags=self._validator.validate_tags(tags),
            evidence=list({(item.kind, item.target): item for item in parsed_evidence}.values()),
            session=context.session or (DEFAULT_SESSION if scope == FactScope.SESSION else None),
            learned_commit=worktree.git_state.get_head_commit() if worktree else None,
        )
        vector = self._stores.embed_text(text)
        with fact_store.begin_write() as repository:
            return _store_fact(repository, draft, vector)

    def recall(
        self,
        query: Annotated[str, "A question or keywords"],
        *,
        limit: Limit = 10,
        type: TypeFilter = None,
        tags: TagFilter = (),
        as_of: Annotated[str | None, "Facts that were active on this ISO date"] = None,
    ) -> RecallResult:
        """Search facts, best match first, each checked against your files."""
        where = WhereClause(_ACTIVE_AS_OF_SQL, (parse_end_timestamp(as_of),)) if as_of else ACTIVE_FACTS
        return self._search_rows(query, self._apply_filters(where, type, tags), limit)

    def search_facts(
        self,
        query: Annotated[str, "A fact's id, a question or keywords"],
        *,
        status: Annotated[FactStatus | None, "Only facts with this status"] = None,
        limit: Limit = 10,
    ) -> RecallResult:
        """Search facts of every status, including superseded ones, or find a fact by its id."""
        if (id_match := FACT_ID_PATTERN.fullmatch(query.strip().lower())) and id_match[1]:
            # A word such as "f16" is searched as text if no fact has that id.
            with (
                suppress(InvalidRequestError),
                self._context.open_facts(id_match[0], is_writable=False) as (repository, rows),
            ):
                freshness_checker = self._context.create_freshness_checker()
                return RecallResult(convert_rows_to_facts([repository], rows, freshness_checker), None)
        where = ALL_FACTS
        if status:
            where = where.add_condition("status = ?", parse_choice(FactStatus, status, "status"))
        return self._search_rows(query, where, limit)

    def _search_rows(self, query: str, where: WhereClause, limit: int) -> RecallResult:
        validate_limit(limit)
        if not (query := self._validator.redact_text(query[:MAX_TEXT_LENGTH])):
            raise InvalidRequestError(
                "The query is empty.", next_step="Pass a question or keywords, or list the facts instead."
            )
        vector, freshness_checker = self._stores.embed_text(query), self._context.create_freshness_checker()
        with self._context.begin_read() as repositories:
            search = HybridSearch(repositories, extract_terms(query), vector, where)
            hits = search.find_top_hits(compute_candidate_count(limit))
            rows = rank_hits(search, hits, limit, freshness_checker, self._context.session or DEFAULT_SESSION)
            if vector:
                fallback = check_embeddings(repository.connection for repository in repositories)
            else:  # with no fact to search, the model cannot change the result
                has_facts = any(repository.select_rows(where, 1) for repository in repositories)
                fallback = explain_missing_model() if has_facts else None
            return RecallResult(convert_rows_to_facts(repositories, rows, freshness_checker), fallback)

    def resolve_conflicts(
        self,
        id: FactId,
        keep: Annotated[Literal["this", "other", "both"], "Which fact is true"],
        *,
        other_id: Annotated[str | None, "Resolve only the conflict with this fact", alias("other")] = None,
    ) -> FactChangeResult:
        """Resolve a fact's conflicts."""
        if keep not in ("this", "other", "both"):
            raise InvalidRequestError(
                f"Invalid value {keep!r} for keep.", next_step="Pass one of: this, other, both."
            )
        with self._context.open_facts(id, *filter(None, [other_id])) as (repository, (row, *requested_rows)):
            self._context.require_ownership(row)
            conflicts = (
                repository.find_conflicting_rows([row]).get(row.id, [])
                if row.status == FactStatus.ACTIVE
                else []
            )
            if not (
                conflicts := [
                    conflict for conflict in conflicts if conflict in requested_rows or not requested_rows
                ]
            ):
                raise InvalidRequestError(
                    f"{row.id} has no open conflict{f' with {other_id}' if other_id else ''}.",
                    next_step="List the open conflicts.",
                )
            if keep == "other":
                winner = min(conflicts, key=lambda conflict: conflict.session not in (None, row.session))
                return self._supersede_rows(repository, [row], winner)
            if keep == "this":
                return self._supersede_rows(repository, conflicts, row)
            for conflict in conflicts:
                record_coexistence(repository, row, conflict)
            return FactChangeResult((row.id, *(conflict.id for conflict in conflicts)), "kept")

    def supersede_fact(
        self,
        old_id: Annotated[str, "The outdated fact's id", alias("old")],
        new_id: Annotated[str, "The replacement fact's id", alias("new")],
    ) -> FactChangeResult:
        """Supersede a fact with another."""
        with self._context.open_facts(old_id, new_id) as (repository, (old_row, new_row)):
            if not self._context.can_modify(old_row) or new_row.session:
                self._context.require_ownership(new_row)
            if new_row.status != FactStatus.ACTIVE:
                raise InvalidRequestError(
                    f"The replacement {new_row.id} is {new_row.status}.",
                    next_step="Pass an active fact as new.",
                )
            return self._supersede_rows(repository, [old_row], new_row)

    def record_feedback(
        self, id: FactId, verdict: Annotated[Literal["helpful", "misleading"], "Your rating of the fact"]
    ) -> FactChangeResult:
        """Rate a fact as helpful or misleading, which raises or lowers its rank in recall."""
        if verdict not in ("helpful", "misleading"):
            raise InvalidRequestError(
                f"Invalid value {verdict!r} for verdict.", next_step="Pass one of: helpful, misleading."
            )
        with self._context.open_facts(id) as (repository, (row,)):
            counts_by_column = {"helpful": row.helpful_count, "misleading": row.misleading_count}
            repository.update_row(row, **{verdict: counts_by_column[verdict] + 1})
        return FactChangeResult((row.id,), f"noted as {verdict}")

    def delete_fact(self, id: Annotated[str, "A fact's or a lesson's id"]) -> FactChangeResult:
        """Delete a fact or a lesson permanently."""
        if LESSON_ID_PATTERN.fullmatch(lesson_id := str(id).strip().lower()):
            self._context.require_user("delete a lesson")
            LessonStore(store := self._stores.project_store.store).delete_lesson(lesson_id)
            store.truncate_wal()
            return FactChangeResult((lesson_id,), _DELETED_OUTCOME)
        with self._context.open_facts(id) as (repository, (row,)):
            self._context.require_ownership(row)
            repository.delete_row(row)
        repository.fact_store.store.truncate_wal()
        return FactChangeResult((row.id,), _DELETED_OUTCOME)

    def list_facts(
        self,
        *,
        type: TypeFilter = None,
        tags: TagFilter = (),
        status: Annotated[FactStatus, "Only facts with this status"] = FactStatus.ACTIVE,
        scope: Annotated[FactScope | None, "Only facts in this scope"] = None,
        path: Annotated[str | None, "Only facts citing this path, relative to the repository root"] = None,
        limit: Limit = 50,
        offset: Annotated[int, "Number of items to skip"] = 0,
    ) -> FactList:
        """List facts, newest first."""
        validate_limit(limit)
        if not 0 <= offset < 2**31:
            raise InvalidRequestError(
                f"offset must be between 0 and {2**31 - 1:,}, got {offset}.",
                next_step="Pass an offset from 0 to the number of facts.",
            )
        where = self._apply_filters(
            ALL_FACTS.add_condition("status = ?", parse_choice(FactStatus, status, "status")), type, tags
        )
        if scope and parse_choice(FactScope, scope, "scope") != FactScope.GLOBAL:
            where = where.add_condition("(session IS NULL) = ?", scope == FactScope.PROJECT)
        if path:
            # Index 2 of a stored `FactEvidence` is its path. A directory matches the files inside it.
            where = where.add_condition(
                "EXISTS (SELECT 1 FROM json_each(evidence) "
                "WHERE instr(json_extract(value, '$[2]') || '/', ?) = 1)",
                self._validator.redact_text(path).removeprefix("./").rstrip("/") + "/",
            )
        with self._context.begin_read() as all_repositories:
            repositories = [
                repository
                for repository in all_repositories
                if not scope or (repository.fact_store.id_prefix == GLOBAL_ID_PREFIX) == (scope == "global")
            ]
            # Merge instead of sorting: imported facts are not in creation order, and pages must not overlap.
            rows_by_store = (repository.select_rows(where, offset + limit) for repository in repositories)
            merged_rows = list(merge(*rows_by_store, key=lambda row: row.creation_order, reverse=True))
            rows = merged_rows[offset : offset + limit]
            total = sum(repository.count_rows(where) for repository in repositories)
            return FactList(
                convert_rows_to_facts(repositories, rows, self._context.create_freshness_checker()), total
            )

    def promote_session(
        self, session: Annotated[str, "The session's name"] = DEFAULT_SESSION
    ) -> PromotionResult:
        """Promote a session's facts to project scope, and list the stale facts that were refused."""
        self._context.require_user("promote facts")
        return promotion.promote_session(
            self._stores.project_store,
            self._validator.validate_text(session, "session"),
            self._context.create_freshness_checker(),
            is_by_user=True,
        )

    def _supersede_rows(
        self, repository: FactRepository, outdated_rows: Sequence[FactRow], replacement: FactRow
    ) -> FactChangeResult:
        for row in outdated_rows:
            if self._context.session and is_user_fact(repository, row):
                raise InvalidRequestError(
                    f"A worker cannot retire {row.id}, because the user saved that fact.",
                    next_step="Save a corrected fact instead. The user resolves the conflict.",
                )
        superseded_flags = [supersede_row(repository, row, replacement) for row in outdated_rows]
        return FactChangeResult(
            tuple(row.id for row in outdated_rows),
            _SUPERSEDED_OUTCOME if all(superseded_flags) else _DEFERRED_SUPERSESSION_OUTCOME,
        )

    def _apply_filters(self, where: WhereClause, type: FactType | None, tags: Sequence[str]) -> WhereClause:
        where = where.add_condition("type = ?", parse_choice(FactType, type, "type")) if type else where
        return where.require_tags(self._validator.validate_tags(tags))


def _store_fact(repository: FactRepository, draft: FactRow, vector: bytes | None) -> SaveFactResult:
    peer_filter = build_peer_filter(draft.session)
    duplicate = find_duplicate(repository, draft, peer_filter)
    has_newer_conflict = duplicate and any(
        conflict.creation_order > duplicate.creation_order
        for conflict in repository.find_conflicting_rows([duplicate], peer_filter).get(duplicate.id, ())
    )
    if duplicate and duplicate.session == draft.session and not has_newer_conflict:
        merge_duplicate(repository, duplicate, draft)
        adopt_fact(repository, duplicate)  # only the user saves a fact outside a session
        return SaveFactResult(duplicate.id, (), (), get_scope(duplicate), is_duplicate=True)
    if (
        duplicate
        and not has_newer_conflict
        and not (draft.evidence or draft.tags)
        and draft.type == duplicate.type
    ):
        return SaveFactResult(duplicate.id, (), (), get_scope(duplicate), is_duplicate=True)
    # A fact restated after a conflicting fact must become the newer of the two, so it gets a new row.
    row = repository.insert_row(draft, vector)
    result = reconcile_fact(repository, row, vector, peer_filter)
    if duplicate and duplicate.session == row.session:
        merge_duplicate(repository, row, duplicate)
        supersede_row(repository, duplicate, row)
        result.superseded_rows.append(duplicate)
    return SaveFactResult(
        row.id,
        tuple(old.id for old in result.superseded_rows),
        tuple(conflict.id for conflict in result.conflicting_rows),
        get_scope(row),
        conflicting_texts=tuple(truncate_text(conflict.text, 200) for conflict in result.conflicting_rows),
    )
