"""`loomwork team`."""

from typing import Annotated, Literal

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.operations.teams.models import FinalizeResult, TeamWorktree, TeamWorktreeList
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.workers.base.serialization import alias


async def spawn_team_worktree(
    context: ToolContext,
    team_name: str,
    task_description: Annotated[str, "Its first line is the commit subject"] = "",
) -> TeamWorktree:
    """Create a git worktree on a new branch from HEAD, and run setup. Work in its path."""
    from loomwork.orchestrator.operations.teams.spawn import create_team_worktree

    return await create_team_worktree(context.project, team_name, task_description, context.report_progress)


def list_team_worktrees(context: ToolContext) -> TeamWorktreeList:
    """List the open team worktrees."""
    from loomwork.orchestrator.operations.teams.records import list_teams

    return TeamWorktreeList(
        tuple(team.describe_worktree(context.project) for team in list_teams(context.project))
    )


async def finalize_team_worktree(
    context: ToolContext,
    team_name: str,
    action: Literal["merge", "discard"],
    *,
    allow_existing_failures: Annotated[
        bool, "If verify failed before, count only new failures", alias("accept_red")
    ] = False,
) -> FinalizeResult:
    """Merge a team's work, uncommitted too, if it passes verify; or discard it, keeping a snapshot."""
    from loomwork.orchestrator.operations.teams.finalize import finalize_team

    return await finalize_team(
        context.project,
        team_name,
        context.report_progress,
        should_merge=action == "merge",
        accept_existing_failures=allow_existing_failures,
    )


TOOLS = (
    ToolDefinition(
        spawn_team_worktree, ToolEffect.WRITES, name="spawn", mcp_name="spawn_team_worktree", is_default=True
    ),
    ToolDefinition(
        list_team_worktrees, ToolEffect.READS, name="list", mcp_name="list_team_worktrees", is_default=True
    ),
    ToolDefinition(
        finalize_team_worktree,
        ToolEffect.DESTROYS,
        name="finalize",
        mcp_name="finalize_team_worktree",
        is_default=True,
    ),
)
