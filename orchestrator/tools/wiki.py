"""`loomwork wiki`."""

from functools import partial

from loomwork.memory.wiki import Wiki
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect

_create_wiki_tool = partial(ToolDefinition, get_receiver=ToolContext.get_wiki, is_shared=True)

TOOLS = (
    _create_wiki_tool(Wiki.query, ToolEffect.READS, name="query", is_for_workers=True),
    _create_wiki_tool(Wiki.read_page, ToolEffect.READS, name="read", is_for_workers=True),
    _create_wiki_tool(Wiki.list_pages, ToolEffect.READS, name="list"),
    _create_wiki_tool(Wiki.ingest_page, ToolEffect.WRITES, name="ingest"),
    _create_wiki_tool(Wiki.lint_pages, ToolEffect.READS, name="lint"),
    _create_wiki_tool(Wiki.append_log_entry, ToolEffect.WRITES, name="log"),
    _create_wiki_tool(Wiki.list_log_entries, ToolEffect.READS, name="recent"),
)
