"""Executes attempts, checks and queries in this machine's worktree pool."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from loomwork.graders.cache.policy import ReusePolicy
from loomwork.graders.cache.results import CheckCache
from loomwork.graders.checks import CheckResult
from loomwork.graders.runner import CheckRequest, FailureCallback
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.executors.base import AttemptContext, ToolServer
from loomwork.workers.agents.base import ActionCallback, AgentResult, ToolEndpoint
from loomwork.workers.attempt import AgentRequest, AttemptRequest, AttemptResult, run_attempt, run_query
from loomwork.workers.git.models import Revision
from loomwork.workers.pool.pool import WorktreePool, WorktreeRole


class LocalExecutor:
    def __init__(
        self, pool: WorktreePool, reuse_policy: ReusePolicy, tool_server: ToolServer | None = None
    ) -> None:
        """`tool_server` is required only for attempts."""
        self.pool = pool
        self.tool_server = tool_server
        self.reuse_policy = reuse_policy
        self._check_cache = CheckCache(pool, reuse_policy.store)

    async def prepare_slots(self, revision: Revision, slot_count: int, log_directory: Path) -> None:
        async with AsyncExitStack() as leases, anyio.create_task_group() as task_group:
            for slot_number in range(1, slot_count + 1):
                slot = await leases.enter_async_context(self.pool.lease_worktree(WorktreeRole.SLOT))
                log_path = log_directory / f"{slot_number}.log"
                task_group.start_soon(
                    self.pool.prepare_worktree, slot, revision.commit, revision.tree, log_path
                )

    async def execute_attempt(
        self, request: AttemptRequest, context: AttemptContext, on_action: ActionCallback
    ) -> AttemptResult:
        @asynccontextmanager
        async def provision_tools(slot_directory: Path) -> AsyncIterator[tuple[ToolEndpoint, str]]:
            assert self.tool_server
            briefing = await context.build_briefing(slot_directory)
            tool_context = ToolContext(context.resources, context.session_id, slot_directory)
            with self.tool_server.open_endpoint(tool_context) as endpoint:
                yield endpoint, briefing

        return await run_attempt(self.pool, request, provision_tools, on_action)

    async def execute_check(
        self, request: CheckRequest, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        result = await self.reuse_policy.run_check(
            request.check, partial(self._check_cache.run_check, request, on_failure=on_failure)
        )
        await self.retain_objects(*filter(None, [result.rewritten_tree]))
        return result

    async def execute_query(
        self, request: AgentRequest, revision: Revision, schema: Mapping[str, Any], on_action: ActionCallback
    ) -> AgentResult:
        return await run_query(self.pool, request, revision, schema, on_action)

    async def retain_objects(self, *object_ids: str) -> None:
        await anyio.to_thread.run_sync(self.pool.retention.retain_objects, object_ids)

    def drain_notices(self) -> list[str]:
        return self.reuse_policy.drain_notices()
