"""Declares the toolsets, from which both the CLI commands and the MCP tools are generated."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loomwork.orchestrator.tools.definition import ToolDefinition

# The module that defines `TOOLS`, and the summary, by published toolset name.
# Listing tools imports the module, so it must import nothing slow.
_TOOLSET_DECLARATIONS = {
    "run": ("loomwork.orchestrator.tools.run", "Start, watch, cancel and review background runs."),
    "team": ("loomwork.orchestrator.tools.team", "Work in separate worktrees, and merge what passes."),
    "memory": ("loomwork.orchestrator.tools.memory", "Save, recall and maintain facts."),
    "session": ("loomwork.orchestrator.tools.session", "Save summaries and handoffs for later sessions."),
    "task": ("loomwork.orchestrator.tools.task", "Record a task's progress, for agents without hooks."),
    "wiki": ("loomwork.orchestrator.tools.wiki", "Read and write the project's wiki."),
    "code": ("loomwork.orchestrator.tools.code", "Query imports, tests and declarations."),
    "output": ("loomwork.orchestrator.tools.output", "Recall compressed output, and show token savings."),
    "workflow": ("loomwork.orchestrator.tools.workflow", "Classify a task, and follow its phases."),
    "review": ("loomwork.orchestrator.tools.review", "Have each team review a change."),
    "skill": ("loomwork.orchestrator.tools.skill", "Write, publish, run and measure skills."),
}
TOOLSETS = {name: summary for name, (_, summary) in _TOOLSET_DECLARATIONS.items()}
# Listing the default tools imports only these toolsets.
TOOLSETS_WITH_DEFAULT_TOOLS = ("team", "memory", "code", "output", "workflow")


def load_tools(toolset: str) -> tuple[ToolDefinition, ...]:
    module_name, _ = _TOOLSET_DECLARATIONS[toolset]
    tools: tuple[ToolDefinition, ...] = import_module(module_name).TOOLS
    return tools
