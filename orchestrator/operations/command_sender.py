"""Queues a task command in its goal's inbox, and has a run apply it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import CommandAction, JournalEntry, TaskStatus
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord, TaskRecord
from loomwork.orchestrator.journal.review_queries import read_refusals
from loomwork.orchestrator.journal.reviews import ReviewStage, UserReview
from loomwork.orchestrator.landing.rebuild import get_removed_work_ref
from loomwork.orchestrator.operations.command_validation import require_snapshot, validate_command
from loomwork.orchestrator.operations.goal_registry import GoalRegistry
from loomwork.orchestrator.operations.inbox import format_approval_diff
from loomwork.orchestrator.operations.task_control_result import TaskControlResult, create_approval_preview
from loomwork.orchestrator.run.inbox_items import create_inbox_item, select_next_command
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError

if TYPE_CHECKING:
    from loomwork.orchestrator.run.lifecycle import JournalEntryCallback

_ACKNOWLEDGE_TIMEOUT_SECONDS = 3


def _ignore_entry(_entry: JournalEntry) -> None:
    pass


@dataclass(frozen=True)
class ReviewOptions:
    """The progress callback and the stop event for the grading that `approve` or `reject` starts."""

    on_entry: JournalEntryCallback = _ignore_entry
    stop_event: anyio.Event | None = None


@dataclass(frozen=True)
class CommandSender:
    registry: GoalRegistry
    run: RunRecord
    history: GoalHistory  # before the command
    task: TaskRecord
    options: ReviewOptions

    async def approve_change(self, snapshot: str | None, *, is_dry_run: bool) -> TaskControlResult:
        from loomwork.orchestrator.supervisor.approval import USER_APPROVAL_PROOF

        request = self.history.get_pending_request(self.task)
        command = TaskCommand(
            CommandAction.APPROVE, self.task.id, commit=request.snapshot if request else None
        )
        review = self.history.user_reviews_by_task.get(self.task.id, UserReview())
        was_killed = self.task.state.has_landed and not (self.run.end_time or self._is_running())
        if not is_dry_run and (review.stage is ReviewStage.APPROVED or was_killed):
            return await self._complete_command(command, is_queued=False)  # an earlier call was interrupted
        if not is_dry_run and USER_APPROVAL_PROOF in self.task.proofs:
            return await self._build_result(command, is_acknowledged=True, is_running=self._is_running())
        await run_sync(validate_command, self.registry, self.run, self.history, self.task, command)
        assert request
        item = create_inbox_item(self.registry.get_goal_argument(self.run), self.task.title, request)
        require_snapshot(item, snapshot)
        diff = await run_sync(format_approval_diff, self.registry.project.repository, item)
        if is_dry_run:
            return create_approval_preview(item, diff)
        return replace(await self._complete_command(command), diff=diff, snapshot=item.snapshot)

    async def send_command(self, command: TaskCommand) -> TaskControlResult:
        await run_sync(validate_command, self.registry, self.run, self.history, self.task, command)
        return await self._complete_command(command)

    def _is_running(self) -> bool:
        return self.registry.project.is_running(self.run.goal)

    async def _complete_command(self, command: TaskCommand, *, is_queued: bool = True) -> TaskControlResult:
        """Queue `command` if `is_queued` is true, and have it applied if that is possible now."""
        inbox, notes = self.registry.get_command_inbox(self.run), list[str]()
        superseded_commands = [
            earlier_command
            for earlier_command in inbox.list_commands()
            if command.action.is_immediate and earlier_command.task == command.task
        ]
        command = inbox.enqueue_command(command) if is_queued else command
        for earlier_command in superseded_commands if is_queued else ():
            inbox.remove_command(earlier_command.id)
        with anyio.move_on_after(_ACKNOWLEDGE_TIMEOUT_SECONDS):
            while self._is_running() and inbox.has_command(command.id):
                await anyio.sleep(0.05)
        is_running = self._is_running()
        if (
            command.action.is_immediate
            and not is_running
            and (inbox.has_command(command.id) or not is_queued)
        ):
            try:
                notes = await self._grade_without_agents()
            except InvalidRequestError:
                inbox.remove_command(command.id)  # a refused command must not take effect later
                raise
        refusals = await self.registry.store.run_query(partial(read_refusals, goal=self.run.goal))
        if refusal := refusals.get(command.id):
            raise LoomworkError(
                f"`{command.action} {get_task_handle(command.task)}` had no effect: {refusal}.",
                next_step="See the task's current state with `loomwork status`.",
            )
        result = await self._build_result(
            command, is_acknowledged=command.id in refusals or not is_queued, is_running=is_running
        )
        return replace(result, notes=notes)

    async def _grade_without_agents(self) -> list[str]:
        """Apply the queued commands in a run, and return its notes."""
        from loomwork.orchestrator.operations.review_runs import execute_grading_run
        from loomwork.orchestrator.run.config_builder import RunMode

        stop_event = self.options.stop_event or anyio.Event()
        result = await execute_grading_run(
            self.registry, self.run, RunMode.REVIEW, self.options.on_entry, stop_event
        )
        return result.report.notes

    async def _build_result(
        self, command: TaskCommand, *, is_acknowledged: bool, is_running: bool
    ) -> TaskControlResult:
        registry, run = self.registry, self.run
        history, goal_path = await registry.load_history(run), registry.get_goal_path(run)
        # A task that a run generated is not restored once it is rejected.
        task = history.tasks_by_id.get(self.task.id) or replace(
            self.task, state=TaskStatus.REJECTED, commit=None
        )
        removal = history.user_reviews_by_task.get(task.id, UserReview()).removal
        removed_ref = None
        if removal and removal.replay_index is None and task.state is TaskStatus.REJECTED:
            removed_ref = get_removed_work_ref(registry.read_result_branch(run), task.id, removal.commit)
        queued_commands = registry.get_command_inbox(run).list_commands()
        landed_task_ids = self.history.landed_task_ids
        return TaskControlResult(
            goal_path,
            task.id,
            is_acknowledged,
            None if is_running else select_next_command(history, goal_path, queued_commands),
            command.action,
            task.state,
            is_running,
            commit=task.commit,
            reason=task.reason,
            removed_ref=removed_ref,
            reopened_tasks={
                other_task.id: other_task.reason or ""
                for other_task in history.tasks_by_id.values()
                if other_task.id != task.id
                and not other_task.state.has_landed
                and (other_task.id not in self.history.tasks_by_id or other_task.id in landed_task_ids)
            },
        )
