"""The context of an operation: a project's lazily opened stores, and the caller's session and worktree."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyio.abc import TaskGroup, TaskStatus

    from loomwork.memory.code_graph import CodeGraph
    from loomwork.memory.database.store import SqliteStore
    from loomwork.memory.facts import MemoryOperations, MemoryService
    from loomwork.memory.project import Project
    from loomwork.memory.wiki import Wiki

type ProgressCallback = Callable[[str], Awaitable[None]]
type ToolRelay = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
QUESTION_TOOL = "ask_user"
# A worker node forwards these tools to the supervisor.
RELAYED_TOOL_PREFIXES = ("memory_", "wiki_", QUESTION_TOOL)


class ProjectResources:
    """The stores and caches of one project, shared by all callers in the process."""

    def __init__(self, directory: Path, task_group: TaskGroup, *, is_for_run: bool) -> None:
        import anyio

        self.directory = directory
        # By the session id of each running attempt: the question that its agent has asked, or "".
        self.questions_by_session: dict[str, str] = {}
        self._task_group = task_group
        self._is_for_run = is_for_run
        self._code_graphs: dict[Path, CodeGraph] = {}
        self._close_event = anyio.Event()
        self._open_resources: dict[str, Any] = {}
        self._open_locks: dict[str, anyio.Lock] = {}

    @cached_property
    def project(self) -> Project:
        from loomwork.memory.project import Project

        return Project.containing(self.directory)

    @cached_property
    def wiki(self) -> Wiki:
        return self.project.wiki()

    async def get_store(self) -> SqliteStore:
        from loomwork.memory.database.store import open_store

        return await self.get_or_open_resource("store", lambda: open_store(self.project.database_path))

    async def get_memory(self) -> MemoryService:
        return await self.get_or_open_resource("memory", self._open_memory)

    def get_code_graph(self, worktree: Path) -> CodeGraph:
        return self._code_graphs.setdefault(worktree, self.project.code_graph(worktree))

    @asynccontextmanager
    async def _open_memory(self) -> AsyncIterator[MemoryService]:
        from loomwork.memory.facts import MemoryService, open_memory

        if self._is_for_run:  # a model download must not outlive the run, so none is started
            with closing(MemoryService(self.project, await self.get_store())) as memory:
                yield memory
        else:
            async with open_memory(self.directory) as memory:
                yield memory

    async def get_or_open_resource[Resource](
        self, name: str, open_resource: Callable[[], AbstractAsyncContextManager[Resource]]
    ) -> Resource:
        """Return the resource `name`, opening it on first use. It stays open until this object is closed."""
        import anyio

        async def keep_resource_open(task_status: TaskStatus[Resource]) -> None:
            async with open_resource() as resource:
                task_status.started(resource)
                await self._close_event.wait()

        if name not in self._open_resources:
            async with self._open_locks.setdefault(name, anyio.Lock()):
                if name not in self._open_resources:
                    self._open_resources[name] = await self._task_group.start(keep_resource_open)
        resource: Resource = self._open_resources[name]
        return resource


@asynccontextmanager
async def open_project_resources(
    directory: Path, *, is_for_run: bool = False
) -> AsyncIterator[ProjectResources]:
    from loomwork.workers.base.concurrency import open_task_group

    async with open_task_group() as task_group:
        resources = ProjectResources(directory.resolve(), task_group, is_for_run=is_for_run)
        try:
            yield resources
        finally:
            resources._close_event.set()


async def ignore_progress(_message: str) -> None:
    pass


@dataclass(frozen=True)
class ToolContext:
    """The resources, session and worktree of one tool caller."""

    resources: ProjectResources
    session_id: str | None = None  # the memory session that owns the facts that the caller saves
    slot: Path | None = None  # the worktree of a run's agent; None for a caller in the user's checkout
    report_progress: ProgressCallback = ignore_progress
    relay: ToolRelay | None = None  # on a worker node, forwards a tool call to the supervisor

    @property
    def project(self) -> Project:
        return self.resources.project

    @property
    def worktree(self) -> Path:
        return self.slot or self.project.repository.root

    def get_wiki(self) -> Wiki:
        return self.resources.wiki

    def get_code_graph(self) -> CodeGraph:
        return self.resources.get_code_graph(self.worktree)

    async def get_memory(self) -> MemoryOperations:
        from loomwork.memory.facts import MemoryCaller

        return (await self.resources.get_memory()).as_caller(MemoryCaller(self.slot, self.session_id))
