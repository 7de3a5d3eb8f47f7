"""Stores which toolsets are enabled in a project, and defines the `toolsets` tool that changes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loomwork.memory.project import Project
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.servers.mcp.tool_adapter import McpTool, get_mcp_tools
from loomwork.orchestrator.tools import TOOLSETS
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.workflow.project_profile import is_review_board_recommended
from loomwork.orchestrator.workflow.teams import DomainTeamRegistry
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class ToolsetStatus:
    name: str
    summary: str
    is_enabled: bool = field(metadata=alias("is_on"))
    tools: tuple[str, ...]


@dataclass(frozen=True)
class ToolsetList:
    toolsets: tuple[ToolsetStatus, ...]


def configure_toolsets(
    context: ToolContext,
    *,
    names_to_enable: Annotated[Sequence[str], "Toolsets to enable", alias("on")] = (),
    names_to_disable: Annotated[Sequence[str], "", alias("off")] = (),
) -> ToolsetList:
    """List, enable or disable toolsets. Changes persist."""
    for name in {*names_to_enable, *names_to_disable} - TOOLSETS.keys():
        raise InvalidRequestError(
            f"There is no toolset {name!r}.", next_step=f"Specify one of: {', '.join(TOOLSETS)}."
        )
    # An empty file, NAME.on or NAME.off, stores each choice.
    for name in (*names_to_enable, *names_to_disable):
        directory = _get_toolsets_directory(context)
        directory.mkdir(exist_ok=True)
        (directory / f"{name}.{'off' if name in names_to_enable else 'on'}").unlink(missing_ok=True)
        (directory / f"{name}.{'on' if name in names_to_enable else 'off'}").touch()
    enabled_toolsets = get_enabled_toolsets(context)
    return ToolsetList(
        tuple(
            ToolsetStatus(
                name,
                summary,
                name in enabled_toolsets,
                tuple(mcp_tool.name for mcp_tool in get_mcp_tools(name)),
            )
            for name, summary in TOOLSETS.items()
        )
    )


TOOLSETS_TOOL = McpTool("toolsets", ToolDefinition(configure_toolsets, ToolEffect.WRITES, name="toolsets"))


def _get_toolsets_directory(context: ToolContext) -> Path:
    return context.project.state_directory / "toolsets"


def get_enabled_toolsets(context: ToolContext) -> set[str]:
    try:
        is_enabled_by_name = {
            path.stem: path.suffix == ".on" for path in _get_toolsets_directory(context).glob("*.*")
        }
        if "review" not in is_enabled_by_name:
            is_enabled_by_name["review"] = _is_review_enabled_by_default(context.project)
    except InvalidRequestError:  # outside a repository
        return set()
    return {name for name, is_enabled in is_enabled_by_name.items() if is_enabled}


def _is_review_enabled_by_default(project: Project) -> bool:
    return is_review_board_recommended(
        DomainTeamRegistry(project).load_teams(allow_stale=True), project.repository.root
    )
