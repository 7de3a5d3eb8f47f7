"""The user's commands for one task: approve, answer, reject, retry and cancel.

Each is stored in its goal's inbox first, so that an interruption cannot lose it. A running goal applies it
from there. Otherwise a run without agents applies `approve` and `reject`, and the others wait for a run.
"""

from dataclasses import replace

from loomwork.orchestrator.journal.events import CommandAction
from loomwork.orchestrator.operations.command_sender import CommandSender, ReviewOptions
from loomwork.orchestrator.operations.command_validation import require_snapshot, require_user
from loomwork.orchestrator.operations.goal_registry import ProjectSource, open_read_only_registry
from loomwork.orchestrator.operations.task_control_result import TaskControlResult
from loomwork.orchestrator.operations.team_approval import approve_team, find_team_item
from loomwork.orchestrator.supervisor.task_command import TaskCommand


async def approve_task(
    source: ProjectSource,
    task: str,
    goal: str | None = None,
    *,
    snapshot: str | None = None,
    is_dry_run: bool = False,
    can_approve_team: bool = False,
    options: ReviewOptions | None = None,
) -> TaskControlResult:
    """Permit the change that `task` waits with, and land it, or confirm a manual task.

    `snapshot` is the commit that the user has seen, or a prefix of it; any other change is then refused.
    If `is_dry_run` is true, only return the diff. `can_approve_team` must be false for an MCP client, which
    may be the team's own agent.
    """
    require_user(CommandAction.APPROVE)
    if item := await find_team_item(source, task, goal):
        require_snapshot(item, snapshot)
        return await approve_team(source, item, is_dry_run=is_dry_run, is_permitted=can_approve_team)
    async with open_read_only_registry(source) as registry:
        sender = CommandSender(registry, *await registry.find_task(task, goal), options or ReviewOptions())
        return await sender.approve_change(snapshot, is_dry_run=is_dry_run)


async def answer_task(source: ProjectSource, task: str, goal: str | None, text: str) -> TaskControlResult:
    return await _send_command(source, TaskCommand(CommandAction.ANSWER, task, text.strip()), goal)


async def reject_task(
    source: ProjectSource,
    task: str,
    goal: str | None = None,
    note: str = "",
    *,
    options: ReviewOptions | None = None,
) -> TaskControlResult:
    return await _send_command(source, TaskCommand(CommandAction.REJECT, task, note.strip()), goal, options)


async def retry_task(source: ProjectSource, task: str, goal: str | None, note: str) -> TaskControlResult:
    return await _send_command(source, TaskCommand(CommandAction.RETRY, task, note.strip()), goal)


async def cancel_task(source: ProjectSource, task: str, goal: str | None) -> TaskControlResult:
    return await _send_command(source, TaskCommand(CommandAction.CANCEL, task), goal)


async def _send_command(
    source: ProjectSource, command: TaskCommand, goal: str | None, options: ReviewOptions | None = None
) -> TaskControlResult:
    require_user(command.action)
    async with open_read_only_registry(source) as registry:
        sender = CommandSender(
            registry, *await registry.find_task(command.task, goal), options or ReviewOptions()
        )
        return await sender.send_command(replace(command, task=sender.task.id))
