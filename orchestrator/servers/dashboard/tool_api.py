"""The dashboard's API for memory, the wiki, the code graph, compression and skills. It calls MCP tools."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolEffect
from loomwork.workers.base.errors import InvalidRequestError

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

_ALLOWED_WRITE_TOOLS = ("memory_settle", "memory_mark", "memory_link")  # resolve a conflict, and undo that
_LINES_PER_PAGE = 1000


async def call_tool(context: ToolContext, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    from loomwork.orchestrator.servers.mcp.tool_adapter import get_all_mcp_tools

    mcp_tool = get_all_mcp_tools().get(name)
    if not mcp_tool or not (mcp_tool.tool.effect is ToolEffect.READS or name in _ALLOWED_WRITE_TOOLS):
        raise InvalidRequestError(
            f"The dashboard has no tool {name!r}.", next_step="Use the command line instead."
        )
    result = await mcp_tool.call(context, arguments)
    if result.is_error:
        raise InvalidRequestError(getattr(result.content[0], "text", ""), next_step="")
    return dict(result.structured_content)


async def read_wiki_page(context: ToolContext, name: str, page_count: int) -> dict[str, Any]:
    """Return the page with its Markdown syntax tree, which the browser renders. Embedded HTML stays text."""
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    from loomwork.memory.wiki.markdown import ParsedWikiPage

    page = await call_tool(context, "wiki_read", {"name": name, "limit": page_count * _LINES_PER_PAGE})
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    root = SyntaxTreeNode(parser.parse(ParsedWikiPage(page["name"], page["text"]).body))
    return page | {"tree": _serialize_child_nodes(root)}


def _serialize_child_nodes(parent: SyntaxTreeNode) -> list[dict[str, Any]]:
    return [
        {
            "type": node.type,
            "tag": "" if node.hidden else node.tag,
            "text": "" if node.children else node.content,
            "href": node.attrs.get("href") or node.attrs.get("src"),
            "children": _serialize_child_nodes(node),
        }
        for node in parent.children
    ]
