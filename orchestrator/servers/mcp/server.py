"""The MCP server. A `ToolFilter` determines which tools a client can list and call."""

import itertools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Protocol

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import ASGIApp

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.servers.listener import CALLER_SCOPE_KEY
from loomwork.orchestrator.servers.mcp.client_registry import ClientIdentity, ClientRegistry
from loomwork.orchestrator.servers.mcp.stdin import detach_stdin
from loomwork.orchestrator.servers.mcp.tool_adapter import McpTool, create_error_result
from loomwork.workers.base.text import compute_short_hash

type McpRequestContext = ServerRequestContext[Any, Any]


def get_tool_context(context: McpRequestContext) -> ToolContext:
    assert context.request
    tool_context: ToolContext = context.request.scope[CALLER_SCOPE_KEY]
    return tool_context


def _identify_client(context: McpRequestContext, tool_context: ToolContext) -> ClientIdentity:
    client_params, request = context.session.client_params, context.request
    connection = compute_short_hash(request.headers.get("mcp-session-id", "")) if request else None
    return ClientIdentity(
        client_params.client_info.name if client_params and not tool_context.session_id else "",
        tool_context.session_id,
        connection,
    )


class ToolFilter(Protocol):
    @property
    def instructions(self) -> str: ...

    @property
    def callable_tools(self) -> Mapping[str, McpTool]: ...

    def list_visible_tools(self, context: ToolContext) -> Sequence[McpTool]: ...


class McpServer(Server[Any]):
    def __init__(
        self, tool_filter: ToolFilter, resolve_context: Callable[[McpRequestContext], ToolContext]
    ) -> None:
        self._tool_filter = tool_filter
        self._resolve_context = resolve_context
        self._subscription_bus = InMemorySubscriptionBus()
        self._last_listed_tools: Sequence[McpTool] | None = None
        self._client_registry = ClientRegistry()
        super().__init__(
            "loomwork",
            version=version("loomwork"),
            instructions=tool_filter.instructions,
            get_tool_input_schema=self._get_input_schema,
            on_list_tools=self._handle_list_request,
            on_call_tool=self._handle_call_request,
            on_subscriptions_listen=ListenHandler(self._subscription_bus),
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def serve_stdio(self) -> None:
        async with stdio_server(detach_stdin()) as (read_stream, write_stream):
            await self.run(read_stream, write_stream, self.create_initialization_options())

    @asynccontextmanager
    async def open_http_app(self, *, has_sessions: bool) -> AsyncIterator[ASGIApp]:
        """Yield the ASGI app. Older clients receive notifications only if `has_sessions` is true."""
        manager = StreamableHTTPSessionManager(
            self, json_response=not has_sessions, stateless=not has_sessions
        )
        async with manager.run():
            yield StreamableHTTPASGIApp(manager)

    def _get_input_schema(self, name: str) -> Mapping[str, Any] | None:
        return (
            self._tool_filter.callable_tools[name].definition.input_schema
            if name in self._tool_filter.callable_tools
            else None
        )

    async def _handle_list_request(self, context: McpRequestContext, _: object) -> types.ListToolsResult:
        tool_context = self._resolve_context(context)
        self._client_registry.register_client(tool_context, _identify_client(context, tool_context))
        self._last_listed_tools = self._tool_filter.list_visible_tools(tool_context)
        return types.ListToolsResult(tools=[mcp_tool.definition for mcp_tool in self._last_listed_tools])

    async def _handle_call_request(
        self, context: McpRequestContext, request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (mcp_tool := self._tool_filter.callable_tools.get(request.name)):
            return create_error_result(
                f"There is no tool {request.name!r}. List the tools, and call a listed tool."
            )
        progress_counter = itertools.count(1)

        async def report_progress(message: str) -> None:
            await context.session.report_progress(next(progress_counter), message=message)

        tool_context = replace(self._resolve_context(context), report_progress=report_progress)
        arguments = request.arguments or {}
        with self._client_registry.track_call(
            tool_context, _identify_client(context, tool_context), mcp_tool.name, mcp_tool.tool, arguments
        ) as call:
            result = await mcp_tool.call(tool_context, arguments)
            call.has_failed = result.is_error
        can_change_tool_list = self._last_listed_tools is not None and mcp_tool.name.startswith(
            ("toolsets", "review_")
        )
        if (
            can_change_tool_list
            and self._tool_filter.list_visible_tools(tool_context) != self._last_listed_tools
        ):
            self._last_listed_tools = self._tool_filter.list_visible_tools(tool_context)
            await self._subscription_bus.publish(ToolsListChanged())
            if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                await context.session.send_tool_list_changed()
        return result
