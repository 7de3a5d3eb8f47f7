"""Fetches the user's commands, and applies them to the run state and the result branch for the loop."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from loomwork.orchestrator.supervisor.dispatcher import JobDispatcher
from loomwork.orchestrator.supervisor.interfaces import CommandSource, TargetBranch
from loomwork.orchestrator.supervisor.messages import CommandReceived
from loomwork.orchestrator.supervisor.operator_commands import (
    AddTaskCommand,
    OperatorCommand,
    add_task,
    apply_command,
    build_rebuild_request,
    complete_command,
    find_refusal,
)
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.base.errors import InvalidRequestError


@dataclass(frozen=True)
class CommandHandler:
    run_state: RunState
    dispatcher: JobDispatcher
    command_source: CommandSource
    target_branch: TargetBranch
    flush_events: Callable[[], Awaitable[None]]

    async def handle_command(self, command: OperatorCommand) -> None:
        if isinstance(command, AddTaskCommand):
            add_task(self.run_state, command.task)
        else:
            with anyio.CancelScope(shield=True):  # the state and the branch must change together
                complete_command(self.run_state, command, await self._apply_task_command(command))
                await self.flush_events()

    async def _apply_task_command(self, command: TaskCommand) -> str | None:
        """Apply `command`, or return why it is refused."""
        request = build_rebuild_request(self.run_state, command)
        try:
            plan = await self.target_branch.plan_rebuild(request) if request else None
        except InvalidRequestError as error:
            return error.problem.removesuffix(".")
        if refusal := find_refusal(self.run_state, command, plan):
            return refusal
        for task_id in apply_command(self.run_state, command, plan):
            self.dispatcher.cancel_attempts(task_id)
        if plan:
            await self.flush_events()  # removes the ticks before their commits leave the branch
            await self.target_branch.rewind_branch(plan.base, plan.tip)
        return None

    async def poll_commands(self, interval_seconds: float) -> None:
        while True:
            await anyio.sleep(interval_seconds)
            await self.fetch_commands()

    async def fetch_commands(self, *, is_final_poll: bool = False) -> None:
        for command in await self.command_source.poll_commands(is_final_poll=is_final_poll):
            self.dispatcher.post_message(CommandReceived(command))
