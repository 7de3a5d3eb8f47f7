"""`loomwork review`."""

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.workflow.review_board import ReviewBoard
from loomwork.orchestrator.workflow.teams import DomainTeamRegistry


async def _get_review_board(context: ToolContext) -> ReviewBoard:
    return ReviewBoard(context.project, (await context.get_memory()).insights)


def _get_review_teams(context: ToolContext) -> DomainTeamRegistry:
    return DomainTeamRegistry(context.project)


TOOLS = (
    ToolDefinition(ReviewBoard.start_review, ToolEffect.WRITES, _get_review_board, name="start"),
    ToolDefinition(ReviewBoard.build_prompt, ToolEffect.READS, _get_review_board, name="prompt"),
    ToolDefinition(ReviewBoard.post_finding, ToolEffect.WRITES, _get_review_board, name="post"),
    ToolDefinition(ReviewBoard.summarize_review, ToolEffect.READS, _get_review_board, name="summary"),
    ToolDefinition(DomainTeamRegistry.list_teams, ToolEffect.READS, _get_review_teams, name="teams"),
    ToolDefinition(DomainTeamRegistry.define_team, ToolEffect.WRITES, _get_review_teams, name="define_team"),
    ToolDefinition(
        DomainTeamRegistry.define_teams_from_description,
        ToolEffect.WRITES,
        _get_review_teams,
        name="describe_teams",
    ),
    ToolDefinition(
        DomainTeamRegistry.remove_team, ToolEffect.DESTROYS, _get_review_teams, name="remove_team"
    ),
)
