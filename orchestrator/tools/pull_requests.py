"""The tools of `loomwork run` that publish to a forge."""

from typing import TYPE_CHECKING, Annotated

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.tools.run_parameters import MAX_WAIT_SECONDS, GoalParameter
from loomwork.workers.base.serialization import alias

if TYPE_CHECKING:
    from loomwork.orchestrator.operations.background_watch import WatchPassStatus
    from loomwork.orchestrator.operations.publishing.publisher import PublishResult


DraftParameter = Annotated[bool, "Open new pull requests as drafts", alias("draft")]
BaseParameter = Annotated[str | None, "The remote's branch to merge into", alias("base")]


async def publish_pull_requests(
    context: ToolContext,
    goal: GoalParameter = None,
    *,
    is_stack: Annotated[bool, "Open one pull request for each task", alias("stack")] = False,
    is_draft: DraftParameter = False,
    base_branch: BaseParameter = None,
) -> PublishResult:
    """If the user asks, push a goal's result, and open or update its pull request."""
    from loomwork.orchestrator.operations.publishing.publisher import PublishOptions
    from loomwork.orchestrator.operations.pull_requests import publish_goal

    options = PublishOptions(is_stack, is_draft, base_branch)
    return await publish_goal(context.resources.directory, goal, options, context.report_progress)


async def watch_labelled_issues(
    context: ToolContext,
    label: Annotated[str, "Work on the open issues that have this label"],
    *,
    is_draft: DraftParameter = False,
    base_branch: BaseParameter = None,
    budget_usd: Annotated[float | None, "In US dollars, for all issues together", alias("budget")] = None,
    wait_seconds: Annotated[float, "Maximum time to wait for the pass to end", alias("seconds")] = 30,
) -> WatchPassStatus:
    """If the user asks, do one background pass that turns labelled issues into pull requests and fixes."""
    from loomwork.orchestrator.operations.background_watch import start_watch_pass

    options = {"label": label, "base": base_branch, "budget": budget_usd}
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return await start_watch_pass(
        context.resources, arguments + ["--draft"] * is_draft, min(wait_seconds, MAX_WAIT_SECONDS)
    )


PULL_REQUEST_TOOLS = (
    ToolDefinition(publish_pull_requests, ToolEffect.DESTROYS, name="pr"),
    ToolDefinition(watch_labelled_issues, ToolEffect.DESTROYS, name="issues"),
)
