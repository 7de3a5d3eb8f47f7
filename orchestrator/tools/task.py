"""`loomwork task`."""

from loomwork.memory.facts import SessionOperations
from loomwork.orchestrator.tools.definition import ToolEffect
from loomwork.orchestrator.tools.session import create_session_tool

TOOLS = (
    create_session_tool(SessionOperations.start_task, ToolEffect.WRITES, name="start"),
    create_session_tool(SessionOperations.save_checkpoint, ToolEffect.WRITES, name="checkpoint"),
    create_session_tool(SessionOperations.finish_task, ToolEffect.WRITES, name="finish"),
    create_session_tool(SessionOperations.list_open_tasks, ToolEffect.READS, name="tasks"),
)
