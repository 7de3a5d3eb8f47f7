"""The fact memory of one process, shared by all callers."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import anyio

from loomwork.memory.database.store import SqliteStore, open_store
from loomwork.memory.facts.embedding.model import EmbeddingModel
from loomwork.memory.facts.evidence.file_trees import CommitFiles, WorktreeFiles
from loomwork.memory.facts.freshness import FreshnessChecker
from loomwork.memory.facts.models import FactBriefing, PromotionResult
from loomwork.memory.facts.operations import promotion
from loomwork.memory.facts.operations.briefing import build_fact_briefing
from loomwork.memory.facts.operations.context import MemoryCaller, MemoryContext
from loomwork.memory.facts.operations.curation import CurationOperations
from loomwork.memory.facts.operations.facts import FactOperations
from loomwork.memory.facts.operations.insights import InsightOperations
from loomwork.memory.facts.operations.sessions import SessionOperations
from loomwork.memory.facts.operations.validation import InputValidator
from loomwork.memory.facts.storage.stores import FactStores
from loomwork.memory.files.git_state import resolve_commit
from loomwork.memory.project import Project
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class MemoryOperations:
    """The operation groups. Their public methods block and are thread-safe."""

    facts: FactOperations
    curation: CurationOperations
    insights: InsightOperations
    sessions: SessionOperations


class MemoryService:
    def __init__(
        self,
        project: Project | None,
        store: SqliteStore | None,
        *,
        directory: Path | None = None,
        detach_download: bool = False,
    ) -> None:
        """Perform no I/O. With `detach_download`, the model download outlives this process."""
        self._root = project.repository.root if project else None
        self._directory = directory or self._root or Path()
        self._stores = FactStores(store, self._directory, detach_download=detach_download)
        self._worktrees_by_root: dict[Path, WorktreeFiles] = {}

    def as_caller(self, caller: MemoryCaller | None = None) -> MemoryOperations:
        context = self._create_context(caller or MemoryCaller())
        return MemoryOperations(
            FactOperations(context),
            CurationOperations(context),
            InsightOperations(context),
            SessionOperations(context),
        )

    async def promote_session(self, session: str, worktree_or_commit: Path | str) -> PromotionResult:
        """Promote the facts of `session` to the project, except those stale in `worktree_or_commit`."""

        def run_promotion() -> PromotionResult:
            return promotion.promote_session(
                self._stores.project_store, session, self.create_freshness_checker(worktree_or_commit)
            )

        return await anyio.to_thread.run_sync(run_promotion)

    async def reject_session(self, session: str) -> tuple[str, ...]:
        """Exclude the remaining facts of `session` from recall, and return their ids."""
        return await anyio.to_thread.run_sync(promotion.reject_session, self._stores.project_store, session)

    async def build_briefing(
        self, text: str, worktree: Path | None = None, *, limit: int = 10
    ) -> FactBriefing:
        """Return up to `limit` each of the promoted constraints, general rules and facts about `text`."""
        return await anyio.to_thread.run_sync(
            build_fact_briefing, self._create_context(MemoryCaller(worktree)), text, limit
        )

    def close(self) -> None:
        """Close the global store. The project store belongs to the caller and stays open."""
        self._stores.close()

    @cached_property
    def validator(self) -> InputValidator:
        return InputValidator()

    def get_embedding_model(self) -> EmbeddingModel | None:
        return self._stores.get_embedding_model()

    def create_freshness_checker(self, worktree_or_commit: Path | str) -> FreshnessChecker:
        if isinstance(worktree_or_commit, Path):
            return FreshnessChecker(self._get_worktree(worktree_or_commit))
        git = self._get_worktree(self._root or self._directory).git
        return FreshnessChecker(CommitFiles(git, resolve_commit(git, worktree_or_commit)))

    def _create_context(self, caller: MemoryCaller) -> MemoryContext:
        root = caller.worktree or self._root
        directory = self._directory if root == self._root or not root else root
        worktree = self._get_worktree(root) if root else None
        return MemoryContext(self._stores, lambda: self.validator, worktree, directory, caller.session)

    def _get_worktree(self, root: Path) -> WorktreeFiles:
        return self._worktrees_by_root.setdefault(root, WorktreeFiles(root))


@asynccontextmanager
async def open_memory(directory: Path | str) -> AsyncIterator[MemoryService]:
    """Open the memory of the repository containing `directory`, or only global facts outside one."""
    directory = Path(directory).resolve()
    project = await anyio.to_thread.run_sync(_open_project, directory)
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(project.database_path)) if project else None
        yield stack.enter_context(
            closing(MemoryService(project, store, directory=directory, detach_download=True))
        )


@contextmanager
def open_project_memory(project: Project) -> Iterator[MemoryService]:
    """Open the memory of `project` without an event loop."""
    with (
        closing(SqliteStore(project.database_path)) as store,
        closing(MemoryService(project, store)) as memory,
    ):
        yield memory


def _open_project(directory: Path) -> Project | None:
    try:
        repository = Repository.from_directory(directory)
    except InvalidRequestError as error:
        if "not a git repository" in error.evidence:
            return None
        raise  # a repository that git cannot open must not be reported as an empty memory
    return Project.open_for_repository(repository)
