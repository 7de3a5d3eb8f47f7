"""`loomwork code`."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from loomwork.compress import source_files
from loomwork.compress.source_files import SourceOutline, SourcePath, SymbolDefinitionList
from loomwork.memory.code_graph import CodeGraph
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.workers.base.errors import InvalidRequestError


def read_file_outline(
    context: ToolContext, path: SourcePath, *, symbol: Annotated[str | None, "Only its members"] = None
) -> SourceOutline:
    """List a source file's declarations with their line ranges."""
    return replace(source_files.read_outline(_resolve_source_path(context, path), symbol=symbol), path=path)


def read_file_symbol(
    context: ToolContext, path: SourcePath, name: Annotated[str, "Such as Parser.parse"]
) -> SymbolDefinitionList:
    """Read one function, class or other declaration of a source file."""
    return replace(source_files.read_symbol(_resolve_source_path(context, path), name), path=path)


def _resolve_source_path(context: ToolContext, path: str) -> str:
    file = ((context.slot or context.resources.directory) / path.replace("\0", "")).resolve()
    if context.slot and not file.is_relative_to(context.slot.resolve()):
        raise InvalidRequestError(
            f"{path} is outside your worktree.", next_step=f"Give a path relative to {context.slot}."
        )
    return str(file)


_create_graph_tool = partial(
    ToolDefinition, effect=ToolEffect.READS, get_receiver=ToolContext.get_code_graph, is_shared=True
)

TOOLS = (
    ToolDefinition(read_file_outline, ToolEffect.READS, name="outline", is_default=True, is_for_workers=True),
    ToolDefinition(read_file_symbol, ToolEffect.READS, name="symbol", is_default=True, is_for_workers=True),
    _create_graph_tool(CodeGraph.list_imports, name="imports"),
    _create_graph_tool(CodeGraph.list_dependants, name="dependants", is_for_workers=True),
    _create_graph_tool(CodeGraph.list_exports, name="exports"),
    _create_graph_tool(CodeGraph.tests, name="tests", is_for_workers=True),
    _create_graph_tool(CodeGraph.list_untested_files, name="untested"),
    _create_graph_tool(CodeGraph.rank_by_fanout, name="fanout"),
    _create_graph_tool(CodeGraph.find_relevant_files, name="relevant"),
    _create_graph_tool(CodeGraph.search_files, name="search"),
    _create_graph_tool(CodeGraph.get_summary, name="summary"),
    _create_graph_tool(CodeGraph.rebuild_graph, name="refresh", effect=ToolEffect.WRITES),
)
