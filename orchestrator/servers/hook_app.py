"""Serves agents' compression hooks over HTTP, so that no call has to import the compressor."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router

from loomwork.orchestrator.hooks import SUPPORTED_AGENTS
from loomwork.orchestrator.hooks.handler import handle_hook_payload
from loomwork.orchestrator.servers.http_server import get_bearer_token, is_valid_token, serve_app
from loomwork.orchestrator.servers.listener import TcpListener
from loomwork.workers.agents.base import ToolEndpoint
from loomwork.workers.base.concurrency import open_task_group


def build_hook_routes() -> list[Route]:
    return [
        Route(f"/hooks/{agent}", partial(_handle_hook_request, agent), methods=["POST"])
        for agent in SUPPORTED_AGENTS
    ]


@asynccontextmanager
async def open_hook_server() -> AsyncIterator[ToolEndpoint]:
    """Serve only the hook routes, for an agent outside a run."""
    token = secrets.token_urlsafe(24)
    with closing(TcpListener.from_address()) as listener:
        async with open_task_group() as task_group:
            routes = Router(build_hook_routes())
            task_group.start_soon(
                serve_app,
                listener,
                routes,
                lambda request: is_valid_token(get_bearer_token(request), token) or None,
            )
            yield ToolEndpoint(listener.url, token)
            task_group.cancel_scope.cancel()


async def _handle_hook_request(agent: str, request: Request) -> Response:
    try:
        payload = await request.body()
    except ClientDisconnect:
        return Response(status_code=400)
    return Response(
        await anyio.to_thread.run_sync(handle_hook_payload, agent, payload), media_type="application/json"
    )
