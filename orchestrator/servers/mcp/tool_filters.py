"""The `ToolFilter` for each kind of MCP client."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.servers.mcp.tool_adapter import McpTool, get_all_mcp_tools, get_mcp_tools
from loomwork.orchestrator.servers.mcp.toolset_config import TOOLSETS_TOOL, get_enabled_toolsets
from loomwork.orchestrator.tools import TOOLSETS, TOOLSETS_WITH_DEFAULT_TOOLS

_MEMORY_INSTRUCTIONS = (
    "Loomwork keeps this project's memory. Before you explore, call memory_recall. "
    "Read the files when memory has no answer, or marks a fact stale or unverified. "
    "When a fact is wrong, save the correct fact, which supersedes it; do not save a fact twice. "
    "Save only what is not obvious from the code: decisions, constraints, pitfalls. Never save secrets."
)


class WorkerToolFilter:
    """For a run's agents."""

    instructions = f"{_MEMORY_INSTRUCTIONS} What you save is kept once your task is done."

    @cached_property
    def callable_tools(self) -> Mapping[str, McpTool]:
        return {
            name: mcp_tool for name, mcp_tool in get_all_mcp_tools().items() if mcp_tool.tool.is_for_workers
        }

    def list_visible_tools(self, context: ToolContext) -> Sequence[McpTool]:
        return list(self.callable_tools.values())


class EmptyToolFilter:
    """For the user's server when a run's agent starts it. That agent uses the run's server instead."""

    instructions = ""

    @property
    def callable_tools(self) -> Mapping[str, McpTool]:
        return {}

    def list_visible_tools(self, context: ToolContext) -> Sequence[McpTool]:
        return []


class SharedToolFilter:
    """For a server that other machines can reach."""

    instructions = _MEMORY_INSTRUCTIONS

    @cached_property
    def callable_tools(self) -> Mapping[str, McpTool]:
        return {name: mcp_tool for name, mcp_tool in get_all_mcp_tools().items() if mcp_tool.tool.is_shared}

    def list_visible_tools(self, context: ToolContext) -> Sequence[McpTool]:
        return list(self.callable_tools.values())


class UserToolFilter:
    """For the user's own agent. Unlisted tools stay callable, since older clients miss list changes."""

    instructions = (
        f"{_MEMORY_INSTRUCTIONS} Call classify_task before you edit. "
        "For parallel work, spawn a team worktree, edit there, and finalize it. Call toolsets for more tools."
    )

    @cached_property
    def callable_tools(self) -> Mapping[str, McpTool]:
        return {**get_all_mcp_tools(), TOOLSETS_TOOL.name: TOOLSETS_TOOL}

    def list_visible_tools(self, context: ToolContext) -> Sequence[McpTool]:
        enabled_toolsets = get_enabled_toolsets(context)
        visible_tools = (
            mcp_tool
            for toolset in TOOLSETS
            if toolset in enabled_toolsets or toolset in TOOLSETS_WITH_DEFAULT_TOOLS
            for mcp_tool in get_mcp_tools(toolset)
            if toolset in enabled_toolsets or mcp_tool.tool.is_default
        )
        return [*visible_tools, TOOLSETS_TOOL]
