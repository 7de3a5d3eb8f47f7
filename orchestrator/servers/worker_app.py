"""The MCP and hook routes that a run serves to its agents. A token selects one attempt's `ToolContext`."""

from collections.abc import Mapping

from starlette.routing import Route, Router

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.servers.hook_app import build_hook_routes
from loomwork.orchestrator.servers.http_server import get_bearer_token, serve_app
from loomwork.orchestrator.servers.listener import TcpListener
from loomwork.orchestrator.servers.mcp.server import McpServer, get_tool_context
from loomwork.orchestrator.servers.mcp.tool_filters import WorkerToolFilter


async def serve_workers(listener: TcpListener, contexts_by_token: Mapping[str, ToolContext]) -> None:
    async with McpServer(WorkerToolFilter(), get_tool_context).open_http_app(has_sessions=False) as mcp_app:
        routes = Router([Route("/mcp", mcp_app), *build_hook_routes()])
        await serve_app(listener, routes, lambda request: contexts_by_token.get(get_bearer_token(request)))
