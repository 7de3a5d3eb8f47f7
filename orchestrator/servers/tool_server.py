"""The `ToolServer` that serves all agents of a run. Its slow imports are deferred until the first request."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from importlib import import_module
from typing import Any

import anyio
from anyio.to_thread import run_sync

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.servers.listener import TcpListener
from loomwork.workers.agents.base import ToolEndpoint
from loomwork.workers.base.concurrency import open_task_group


class HttpToolServer:
    def __init__(self, listener: TcpListener) -> None:
        self._listener = listener
        self._contexts_by_token: dict[str, ToolContext] = {}

    @contextmanager
    def open_endpoint(self, context: ToolContext) -> Iterator[ToolEndpoint]:
        token = secrets.token_urlsafe(24)
        self._contexts_by_token[token] = context
        try:
            yield ToolEndpoint(self._listener.url, token)
        finally:
            del self._contexts_by_token[token]

    async def call_tool(self, context: ToolContext, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        tool_filters = await run_sync(import_module, "loomwork.orchestrator.servers.mcp.tool_filters")
        result = await tool_filters.WorkerToolFilter().callable_tools[name].call(context, arguments)
        return dict(result.model_dump(mode="json", by_alias=True))

    async def serve_requests(self) -> None:
        await anyio.wait_readable(self._listener.socket)
        worker_app = await run_sync(import_module, "loomwork.orchestrator.servers.worker_app")
        await worker_app.serve_workers(self._listener, self._contexts_by_token)


@asynccontextmanager
async def open_tool_server() -> AsyncIterator[HttpToolServer]:
    with closing(TcpListener.from_address()) as listener:
        async with open_task_group() as task_group:
            server = HttpToolServer(listener)
            task_group.start_soon(server.serve_requests)
            yield server
            task_group.cancel_scope.cancel()
