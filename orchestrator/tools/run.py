"""`loomwork run`: start, watch and cancel background runs, and review their tasks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Literal

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.tools.issue_import import IMPORT_TOOL
from loomwork.orchestrator.tools.pull_requests import PULL_REQUEST_TOOLS
from loomwork.orchestrator.tools.run_parameters import MAX_WAIT_SECONDS, GoalParameter
from loomwork.orchestrator.tools.task_control import TASK_CONTROL_TOOLS
from loomwork.workers.base.serialization import alias

if TYPE_CHECKING:
    from loomwork.orchestrator.operations.result_diff import ResultDiff
    from loomwork.orchestrator.run.goal_report import GoalReport

_MAX_DISPLAYED_TASKS = 30
_MAX_DIFF_LENGTH = 60_000


@dataclass(frozen=True)
class UnfinishedTask:
    id: str
    handle: str
    title: str
    state: str
    reason: str | None


@dataclass(frozen=True)
class RunStatus:
    goal: str
    branch: str
    is_running: bool = field(metadata=alias("running"))
    is_met: bool = field(metadata=alias("met"))
    reason: str | None
    task_counts_by_state: dict[str, int] = field(metadata=alias("counts"))
    # Tasks with a failure reason come first.
    unfinished_tasks: tuple[UnfinishedTask, ...] = field(metadata=alias("unfinished"))
    cost_usd: float
    next_command: str | None


async def start_background_run(
    context: ToolContext,
    goal: Annotated[str, "A goal file's path from the repository root, or the goal in a sentence"],
    *,
    mode: Annotated[Literal["fan", "orchestrate", "loop"], "fan and loop need a checklist"] = "orchestrate",
    worker_count: Annotated[int | None, alias("workers")] = None,
    agent: Annotated[str | None, "By default, the project's agent or an installed preset"] = None,
    verify: Annotated[str | None, "By default, the verify command of the goal or the project"] = None,
    budget_usd: Annotated[float | None, "In US dollars", alias("budget")] = None,
    dirty_policy: Annotated[
        Literal["include", "ignore"] | None, "How to treat uncommitted changes", alias("dirty")
    ] = None,
    sandbox: Annotated[
        bool | None, "true: strict; false: none; by default, the checkout is read-only"
    ] = None,
) -> RunStatus:
    """Start coding agents on a goal, in the background. The run outlives this session."""
    from loomwork.orchestrator.operations.background_runs import start_run
    from loomwork.orchestrator.run.config_builder import RunMode

    flags = {"workers": None if mode == "loop" else worker_count, "agent": agent, "verify": verify}
    run = await start_run(
        context.resources,
        goal,
        RunMode(mode),
        {**flags, "budget": budget_usd, "dirty": dirty_policy, "sandbox": sandbox},
    )
    return await watch_run(context, run.goal)


async def watch_run(
    context: ToolContext,
    goal: GoalParameter = None,
    *,
    wait_seconds: Annotated[float, "Maximum time to wait for the run to end", alias("seconds")] = 0,
) -> RunStatus:
    """Show a run's status."""
    import anyio

    from loomwork.orchestrator.operations.goal_registry import load_goal_registry
    from loomwork.orchestrator.operations.status import get_goal_report

    deadline = anyio.current_time() + min(wait_seconds, MAX_WAIT_SECONDS)
    reported_counts = None
    while True:
        registry = await load_goal_registry(context.resources)
        run = registry.find_last_run(goal)
        goal, status = run.goal, _summarize_report(await get_goal_report(registry, run))
        if status.is_running and wait_seconds and status.task_counts_by_state != reported_counts:
            reported_counts = status.task_counts_by_state
            await context.report_progress(
                ", ".join(f"{count} {state}" for state, count in status.task_counts_by_state.items())
            )
        if not status.is_running or anyio.current_time() >= deadline:
            return status
        await anyio.sleep(0.5)


async def cancel_run(context: ToolContext, goal: GoalParameter = None) -> RunStatus:
    """Stop a run. Its work is saved, and starting the goal again resumes it."""
    from loomwork.orchestrator.operations.background_runs import stop_run
    from loomwork.orchestrator.operations.goal_registry import load_goal_registry

    run = (await load_goal_registry(context.resources)).find_last_run(goal)
    await stop_run(context.project, run)
    return await watch_run(context, run.goal)


async def read_result_diff(
    context: ToolContext,
    task: Annotated[str | None, "A task's handle, id or title; by default, the whole result"] = None,
    *,
    goal: GoalParameter = None,
    paths: Annotated[Sequence[str], "Only these paths, relative to the repository root"] = (),
) -> ResultDiff:
    """Show what will be merged: a goal's whole result, or one task's commit. A long diff is shortened."""
    from loomwork.compress.text.excerpt import format_excerpt
    from loomwork.orchestrator.operations.result_diff import get_result_diff

    diff = await get_result_diff(context.resources, task, goal, paths)
    is_long = len(diff.patch) > _MAX_DIFF_LENGTH
    return replace(diff, patch=format_excerpt(diff.patch, _MAX_DIFF_LENGTH)) if is_long else diff


def _summarize_report(report: GoalReport) -> RunStatus:
    unfinished_tasks = sorted(
        (task for task in report.tasks if task.state != "done"), key=lambda task: not task.reason
    )
    return RunStatus(
        goal=report.goal,
        branch=report.branch,
        is_running=report.is_running,
        is_met=report.is_met,
        reason=report.reason,
        task_counts_by_state=dict(Counter(task.state.value for task in report.tasks)),
        unfinished_tasks=tuple(
            UnfinishedTask(task.id, task.handle, task.title, task.state, task.reason)
            for task in unfinished_tasks[:_MAX_DISPLAYED_TASKS]
        ),
        cost_usd=report.cost_usd,
        next_command=report.next_command,
    )


TOOLS = (
    ToolDefinition(start_background_run, ToolEffect.WRITES, name="start"),
    ToolDefinition(watch_run, ToolEffect.READS, name="watch"),
    ToolDefinition(cancel_run, ToolEffect.WRITES, name="cancel"),
    ToolDefinition(read_result_diff, ToolEffect.READS, name="diff"),
    *TASK_CONTROL_TOOLS,
    *PULL_REQUEST_TOOLS,
    IMPORT_TOOL,
)
