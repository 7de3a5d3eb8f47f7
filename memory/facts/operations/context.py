"""The caller identity and the state shared by fact operations."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loomwork.memory.database.fact_queries import GLOBAL_ID_PREFIX, PROJECT_ID_PREFIX
from loomwork.memory.facts.evidence.file_trees import WorktreeFiles
from loomwork.memory.facts.freshness import FreshnessChecker
from loomwork.memory.facts.models import Fact, FactScope, FactStatus, FactType, convert_timestamp
from loomwork.memory.facts.operations.validation import InputValidator
from loomwork.memory.facts.storage.repository import (
    FactRepository,
    FactRow,
    FactStore,
)
from loomwork.memory.facts.storage.stores import FactStores
from loomwork.workers.base.errors import InvalidRequestError

FactId = Annotated[str, "A fact's id"]
TagsParameter = Annotated[Sequence[str], "Tags"]

DEFAULT_SESSION = "default"  # used when a caller who is not a worker specifies no session
FACT_ID_PATTERN = re.compile(rf"([{PROJECT_ID_PREFIX}{GLOBAL_ID_PREFIX}]?)(\d{{1,18}})")
_MAX_CONFLICTS_SHOWN = 10


@dataclass(frozen=True)
class MemoryCaller:
    """The caller of an operation. A worker has a `session`, and can modify only that session's facts."""

    worktree: Path | None = None  # worktree root; defaults to the worktree in which the memory was opened
    session: str | None = None


@dataclass(frozen=True)
class MemoryContext:
    stores: FactStores
    get_validator: Callable[[], InputValidator]  # lazy: briefings need no validator
    worktree: WorktreeFiles | None
    directory: Path  # relative paths are tried here first
    session: str | None

    def create_freshness_checker(self) -> FreshnessChecker:
        return FreshnessChecker(self.worktree)

    @contextmanager
    def begin_read(self) -> Iterator[list[FactRepository]]:
        with ExitStack() as stack:
            yield [
                stack.enter_context(fact_store.begin_read()) for fact_store in self.stores.list_fact_stores()
            ]

    @contextmanager
    def open_facts(
        self, *ids: str, is_writable: bool = True
    ) -> Iterator[tuple[FactRepository, list[FactRow]]]:
        """Open a transaction on the store containing `ids`, and yield its repository and their rows."""
        locations = [self._locate_fact(id) for id in ids]
        fact_store = locations[0][0]
        if any(store is not fact_store for store, _ in locations):
            raise InvalidRequestError(
                f"The ids {', '.join(ids)} mix global and project facts, which are stored separately.",
                next_step="Pass only global facts or only project facts.",
            )
        if len(set(locations)) < len(locations):
            raise InvalidRequestError(
                f"Fact {ids[0]} was passed twice.", next_step="Pass two different fact ids."
            )
        with fact_store.begin_write() if is_writable else fact_store.begin_read() as repository:
            rows_by_number = {
                row.number: row for row in repository.get_rows([number for _, number in locations])
            }
            for id, (_, number) in zip(ids, locations, strict=True):
                if number not in rows_by_number:
                    raise _build_unknown_fact_error(id)
            yield repository, [rows_by_number[number] for _, number in locations]

    def can_modify(self, row: FactRow) -> bool:
        return self.session in (None, row.session)

    def require_ownership(self, row: FactRow) -> None:
        if not self.can_modify(row):
            raise InvalidRequestError(
                f"A worker cannot change {row.id}, because that fact is not in the worker's session.",
                next_step="Save a corrected fact instead, which takes effect when your task is done.",
            )

    def require_user(self, action: str) -> None:
        if self.session:
            raise InvalidRequestError(
                f"A worker cannot {action}.",
                next_step="Save facts instead. Saved facts are promoted when your task is done.",
            )

    def _locate_fact(self, id: str) -> tuple[FactStore, int]:
        if match := FACT_ID_PATTERN.fullmatch(str(id).strip().lower()):
            for fact_store in self.stores.list_fact_stores():
                if fact_store.id_prefix == (match[1] or PROJECT_ID_PREFIX):
                    return fact_store, int(match[2])
        raise _build_unknown_fact_error(id)


class MemoryOperationGroup:
    def __init__(self, context: MemoryContext) -> None:
        self._context = context
        self._stores = context.stores
        self._validator = context.get_validator()


def get_scope(row: FactRow) -> FactScope:
    if row.id_prefix == GLOBAL_ID_PREFIX:
        return FactScope.GLOBAL
    return FactScope.SESSION if row.session else FactScope.PROJECT


def convert_rows_to_facts(
    repositories: Sequence[FactRepository], rows: Collection[FactRow], freshness_checker: FreshnessChecker
) -> tuple[Fact, ...]:
    active_rows = [row for row in rows if row.status == FactStatus.ACTIVE]
    conflicts_by_id = {
        id: conflicting_rows
        for repository in repositories
        for id, conflicting_rows in repository.find_conflicting_rows(active_rows).items()
    }
    return tuple(
        Fact(
            id=row.id,
            text=row.text,
            type=FactType(row.type),
            status=FactStatus(row.status),
            scope=get_scope(row),
            confidence=row.confidence,
            saved_at=convert_timestamp(row.created_at),
            freshness=freshness_checker.check_fact(row),
            is_unverified=row.session is not None,
            tags=tuple(row.tags),
            evidence=tuple(map(str, row.evidence)),
            conflicting_ids=tuple(
                conflict.id for conflict in conflicts_by_id.get(row.id, ())[:_MAX_CONFLICTS_SHOWN]
            ),
        )
        for row in rows
    )


def _build_unknown_fact_error(id: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"There is no fact {str(id)[:40]!r}.", next_step="Recall or list facts to find its id."
    )
