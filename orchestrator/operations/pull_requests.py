"""`loomwork pr`: publishes a goal's result as one pull request, or as a stack of them."""

import shlex
from dataclasses import replace
from pathlib import Path

import anyio

from loomwork.orchestrator.context import ProgressCallback, ignore_progress
from loomwork.orchestrator.forge.issue_goals import find_issue_numbers
from loomwork.orchestrator.goals.naming import is_watch_goal
from loomwork.orchestrator.operations.goal_registry import open_goal_registry
from loomwork.orchestrator.operations.publishing.connection import open_remote
from loomwork.orchestrator.operations.publishing.local_result import load_local_result
from loomwork.orchestrator.operations.publishing.publisher import (
    PublishedPullRequest,
    PublishOptions,
    PublishResult,
    publish_result,
    resolve_base_branch,
)
from loomwork.orchestrator.operations.review_runs import finish_review
from loomwork.orchestrator.run.lifecycle import GoalRunResult
from loomwork.orchestrator.run.preparation import PreparedRun
from loomwork.orchestrator.settings import load_settings
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError, convert_to_user_error


async def publish_goal(
    directory: Path, goal: str | None, options: PublishOptions, report_progress: ProgressCallback
) -> PublishResult:
    """Push the result of `goal`, by default the last goal, and open or update its pull requests."""
    async with open_goal_registry(directory) as registry:
        project, run = registry.project, registry.find_last_run(goal)
        if is_watch_goal(run.path):  # a revision's branch has only a part of its pull request
            raise InvalidRequestError(
                f"`loomwork watch` started the goal {run.goal}, and only `watch` publishes it.",
                next_step="Name another goal, or run `loomwork watch --label LABEL --once`.",
            )
        with open_remote(project.repository, load_settings({}, {}, project.repository.root)) as remote:
            run = await finish_review(registry, run, lambda _entry: None, anyio.Event())
            result = await load_local_result(registry, run)
            if not (result.removed_task_ids or any(task.commit for task in result.tasks)):
                raise InvalidRequestError(
                    f"Nothing has landed on {run.branch}.", next_step=f"Run the goal: {run.command}"
                )
            issue_numbers_by_task = find_issue_numbers(remote.forge.repository, result.goal.tasks)
            with project.lock_goal(run.goal):
                return await publish_result(
                    project,
                    remote,
                    result,
                    replace(options, issue_numbers_by_task=issue_numbers_by_task),
                    report_progress,
                )


def validate_publishing(prepared_run: PreparedRun) -> None:
    """Raise if `--pr` would fail for a reason that is known before an agent is paid."""
    repository = prepared_run.repository
    with open_remote(repository, load_settings({}, {}, repository.root)) as remote:
        remote.forge.get_current_user()
        base_branch = resolve_base_branch(remote)
        remote.require_branch(remote.fetch_branches([base_branch]), base_branch)


async def publish_run(
    prepared_run: PreparedRun, result: GoalRunResult
) -> tuple[GoalRunResult, list[PublishedPullRequest]]:
    """Publish what a run with `--pr` has landed. Return `result` with the outcome, and the pull requests."""
    report = result.report
    if result.error or not any(task.commit for task in report.tasks):
        return result, []
    options = PublishOptions(is_draft=not report.is_met)
    try:
        published = await publish_goal(prepared_run.repository.root, report.branch, options, ignore_progress)
    except Exception as exception:
        if not (cause := convert_to_user_error(exception)):
            raise
        command = shlex.join(["loomwork", "pr", report.branch, *["--draft"] * options.is_draft])
        error = InfrastructureError(
            cause.problem, evidence=cause.evidence, next_step=f"{cause.next_step}\nTo publish, run: {command}"
        )
        return replace(result, report=replace(report, next_command=command), error=error), []
    report = replace(
        report,
        notes=[*report.notes, *str(published).splitlines()],
        next_command=None if report.is_met else report.next_command,
    )
    return replace(result, report=report), published.pull_requests
