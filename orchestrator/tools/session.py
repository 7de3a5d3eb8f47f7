"""`loomwork session`."""

from functools import partial

from loomwork.memory.facts import SessionOperations
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect


async def _get_session_operations(context: ToolContext) -> SessionOperations:
    return (await context.get_memory()).sessions


create_session_tool = partial(ToolDefinition, get_receiver=_get_session_operations, is_shared=True)

TOOLS = (
    create_session_tool(SessionOperations.save_summary, ToolEffect.WRITES, name="summarize"),
    create_session_tool(SessionOperations.search_summaries, ToolEffect.READS, name="summaries"),
    create_session_tool(SessionOperations.prune_summaries, ToolEffect.DESTROYS, name="prune"),
    create_session_tool(SessionOperations.save_handoff, ToolEffect.WRITES, name="handoff"),
    create_session_tool(SessionOperations.list_handoffs, ToolEffect.READS, name="handoffs"),
)
