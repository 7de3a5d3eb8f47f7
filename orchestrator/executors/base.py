"""The interface for executing attempts, checks and queries. Requests and results are serializable values."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from loomwork.graders.cache.policy import ReusePolicy
from loomwork.graders.checks import CheckResult
from loomwork.graders.runner import CheckRequest, FailureCallback
from loomwork.orchestrator.context import ProjectResources, ToolContext
from loomwork.workers.agents.base import ActionCallback, AgentResult, ToolEndpoint
from loomwork.workers.attempt import AgentRequest, AttemptRequest, AttemptResult
from loomwork.workers.git.models import Revision

# In a goal's state directory. It has a file for each attempt that is running on a worker node.
PENDING_JOBS_DIRECTORY = "tickets"


class ToolServer(Protocol):
    """Serves the worker tools to agents. `servers/` implements it, and `cli/` passes it in."""

    def open_endpoint(self, context: ToolContext) -> AbstractContextManager[ToolEndpoint]:
        """Yield an endpoint whose token is bound to `context`, and is valid until the block exits."""

    async def call_tool(self, context: ToolContext, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call the worker tool `name` in this process, and return its MCP result as JSON data."""


type ToolServerFactory = Callable[[], AbstractAsyncContextManager[ToolServer]]


@dataclass(frozen=True)
class AttemptContext:
    """What an executor needs for an attempt besides its request. It stays in the supervisor's process."""

    task_id: str
    session_id: str  # the memory session that owns the facts that the agent saves
    resources: ProjectResources
    build_briefing: Callable[[Path | None], Awaitable[str]]  # takes the slot, or None for a remote slot


class Executor(Protocol):
    @property
    def reuse_policy(self) -> ReusePolicy: ...

    async def prepare_slots(self, revision: Revision, slot_count: int, log_directory: Path) -> None:
        """Check out and set up `slot_count` slots in advance, while the base is being graded."""

    async def execute_attempt(
        self, request: AttemptRequest, context: AttemptContext, on_action: ActionCallback
    ) -> AttemptResult: ...

    async def execute_check(
        self, request: CheckRequest, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        """While the check runs, `on_failure` may receive the names of tests that have failed."""

    async def execute_query(
        self, request: AgentRequest, revision: Revision, schema: Mapping[str, Any], on_action: ActionCallback
    ) -> AgentResult: ...

    async def retain_objects(self, *object_ids: str) -> None:
        """Protect commits or trees that no ref reaches from garbage collection, until the run ends."""

    def drain_notices(self) -> list[str]:
        """Remove and return the messages for the user that opening or closing the executor produced."""
