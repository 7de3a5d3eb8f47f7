"""`approve` for a team worktree whose merge needs the user's approval."""

from contextlib import suppress
from dataclasses import replace

from anyio.to_thread import run_sync

from loomwork.orchestrator.context import ignore_progress
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.operations.goal_registry import (
    NoRunsError,
    ProjectSource,
    find_project,
    open_read_only_registry,
    require_single_match,
)
from loomwork.orchestrator.operations.inbox import format_approval_diff, list_team_items
from loomwork.orchestrator.operations.task_control_result import TaskControlResult, create_approval_preview
from loomwork.orchestrator.operations.teams.records import find_team, resolve_user_project
from loomwork.orchestrator.run.inbox_items import InboxItem
from loomwork.workers.base.errors import InvalidRequestError


async def find_team_item(source: ProjectSource, name: str, goal: str | None) -> InboxItem | None:
    """Return the item of the team `name`, or None. Raise if a goal also has a task with that id."""
    items = [item for item in list_team_items(source) if item.task == name and goal in (None, item.goal)]
    if items and not goal:
        with suppress(NoRunsError):
            async with open_read_only_registry(source) as registry:
                matches = await registry.find_task_matches(name, None)
                goals = [registry.get_goal_argument(run) for run, _, task in matches if task.id == name]
            require_single_match(name, dict.fromkeys([*goals, items[0].goal]))
    return next(iter(items), None)


async def approve_team(
    source: ProjectSource, item: InboxItem, *, is_dry_run: bool, is_permitted: bool
) -> TaskControlResult:
    from loomwork.orchestrator.operations.teams.finalize import finalize_team

    project = find_project(source)
    assert project
    preview = create_approval_preview(item, await run_sync(format_approval_diff, project.repository, item))
    if is_dry_run:
        return preview
    team = find_team(project, item.task)
    assert team
    if not is_permitted or resolve_user_project(project) is not project:
        raise InvalidRequestError(
            "Only the user can approve a team's work, from a terminal in their own checkout.",
            next_step=f"Ask the user to run this in {team.checkout}: {item.command}",
        )
    result = await finalize_team(
        project,
        team.name,
        ignore_progress,
        should_merge=True,
        accept_existing_failures=team.accepts_existing_failures,
        approved_commit=item.snapshot,
    )
    return replace(
        preview,
        is_acknowledged=True,
        next_command=None,
        state=TaskStatus.OPEN if result.exit_code else TaskStatus.DONE,
        is_dry_run=False,
        commit=result.commit,
        reason=result.reason,
        notes=list(filter(None, (result.evidence, result.note, result.next_step))),
    )
