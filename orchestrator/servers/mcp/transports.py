"""Runs the MCP server for the user's own agents, over stdio or HTTP."""

import secrets
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from loomwork.orchestrator.context import ToolContext, open_project_resources
from loomwork.orchestrator.servers.mcp.hook_socket import serve_session_hooks
from loomwork.orchestrator.servers.mcp.server import McpServer, get_tool_context
from loomwork.orchestrator.servers.mcp.tool_filters import EmptyToolFilter, SharedToolFilter, UserToolFilter
from loomwork.orchestrator.workflow.edit_guard import is_inside_run
from loomwork.workers.base.concurrency import open_task_group


async def serve_stdio(directory: Path) -> None:
    async with open_project_resources(directory) as resources, open_task_group() as task_group:
        context, is_worker = ToolContext(resources), is_inside_run(resources.directory)
        if not is_worker:
            task_group.start_soon(serve_session_hooks)
        await McpServer(EmptyToolFilter() if is_worker else UserToolFilter(), lambda _: context).serve_stdio()
        task_group.cancel_scope.cancel()


async def serve_http(directory: Path, address: str, on_ready: Callable[[str, Path], None]) -> None:
    """Serve until cancelled. `on_ready` receives the URL and the path of the token file."""
    from loomwork.orchestrator.servers.http_server import get_bearer_token, is_valid_token, serve_app
    from loomwork.orchestrator.servers.listener import TcpListener

    async with open_project_resources(directory) as resources:
        token_file, context = resources.project.state_directory / "mcp-token", ToolContext(resources)
        token_file.touch(0o600)
        if not (token := token_file.read_text().strip()):
            token_file.write_text(token := secrets.token_urlsafe(32))
        with closing(TcpListener.from_address(address)) as listener:
            server = McpServer(
                UserToolFilter() if listener.is_loopback else SharedToolFilter(), get_tool_context
            )
            async with server.open_http_app(has_sessions=True) as app:
                on_ready(f"{listener.url}/mcp", token_file)
                await serve_app(
                    listener,
                    app,
                    lambda request: context if is_valid_token(get_bearer_token(request), token) else None,
                )
