"""`loomwork output`."""

from typing import Annotated

from loomwork.compress.storage.retrieval import RecalledOutput, read_original
from loomwork.compress.storage.savings_report import SavingsReport, compute_savings
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.workers.base.serialization import alias


def recall_output(
    _: ToolContext,
    recall_handle: Annotated[str, "What follows recall:", alias("handle")],
    *,
    line_range: Annotated[str | None, "Such as 5-16", alias("lines")] = None,
    pattern: Annotated[str | None, "Only lines that match this regex"] = None,
) -> RecalledOutput:
    """Retrieve the original of a compressed output."""
    return read_original(recall_handle, lines=line_range, pattern=pattern)


def get_token_savings(
    _: ToolContext, *, day_count: Annotated[int, "Number of days to include", alias("days")] = 30
) -> SavingsReport:
    """Show the tokens saved by compression, minus those recalled."""
    return compute_savings(day_count)


TOOLS = (
    ToolDefinition(recall_output, ToolEffect.READS, name="recall", is_default=True, is_for_workers=True),
    ToolDefinition(get_token_savings, ToolEffect.READS, name="meter"),
)
