"""The life cycle of one run: restore its state, run the supervisor, and build the report."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import anyio
from anyio.to_thread import run_sync

from loomwork.memory.database.store import SqliteStore
from loomwork.memory.lessons import LessonStore
from loomwork.orchestrator.context import ProjectResources, ToolContext, open_project_resources
from loomwork.orchestrator.executors.base import Executor, ToolServer, ToolServerFactory
from loomwork.orchestrator.executors.disk_usage import apply_pool_limits, describe_eviction
from loomwork.orchestrator.executors.local import LocalExecutor
from loomwork.orchestrator.executors.pools import create_reuse_policy, open_pool
from loomwork.orchestrator.inbox.command_inbox import CommandInbox
from loomwork.orchestrator.journal.events import JournalEntry, RunEnded, RunStarted, UsageRecorded
from loomwork.orchestrator.journal.queries import (
    GoalHistory,
    RunRecord,
    read_history,
    read_last_run_except_apply,
)
from loomwork.orchestrator.journal.review_queries import has_final_review, read_refusals
from loomwork.orchestrator.journal.writer import JournalWriter
from loomwork.orchestrator.landing.checkout import (
    CheckoutMonitor,
)
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.run.command_source import GoalCommandSource
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.edited_tasks import reopen_changed_tasks
from loomwork.orchestrator.run.event_sink import (
    CallbackSubscriber,
    CheckboxSynchronizer,
    EventSubscriber,
    JournalEventSink,
)
from loomwork.orchestrator.run.fact_sessions import FactSessionManager
from loomwork.orchestrator.run.failed_approaches import FailedApproachLog
from loomwork.orchestrator.run.goal_report import KILLED_REASON, GoalReport, build_goal_report
from loomwork.orchestrator.run.goal_tracker import GoalTracker, create_goal_task
from loomwork.orchestrator.run.inbox_items import get_goal_argument
from loomwork.orchestrator.run.killed_runs import recover_usage
from loomwork.orchestrator.run.lessons.recorder import LessonRecorder
from loomwork.orchestrator.run.metric_audit import describe_metric_edit
from loomwork.orchestrator.run.preparation import PreparedRun, get_exempt_paths
from loomwork.orchestrator.run.prompts.briefing import BriefingBuilder
from loomwork.orchestrator.run.prompts.worker_prompt import describe_goal
from loomwork.orchestrator.run.provisioner import AttemptProvisioner
from loomwork.orchestrator.run.reconciliation import RestoredRun, restore_run
from loomwork.orchestrator.run.skill_tracker import SkillTracker
from loomwork.orchestrator.run.supervisor_factory import create_supervisor
from loomwork.orchestrator.run.tick_audit import describe_reopened, read_current_goal
from loomwork.orchestrator.run.user_commands import open_wait_notifier
from loomwork.orchestrator.run.wiki_logger import WikiRunLogger
from loomwork.orchestrator.settings import serialize_grading_settings
from loomwork.orchestrator.supervisor.approval import is_whole_result_approved
from loomwork.orchestrator.supervisor.loop import RunOutcome, Supervisor
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.durations import format_duration
from loomwork.workers.base.errors import LoomworkError, convert_to_user_error
from loomwork.workers.base.text import format_list
from loomwork.workers.pool.pool import WorktreePool

_COMMAND_POLL_INTERVAL_SECONDS = 0.5

type JournalEntryCallback = Callable[[JournalEntry], None]


@dataclass(frozen=True)
class GoalRunResult:
    report: GoalReport
    outcome: RunOutcome
    error: LoomworkError | None = None  # the error that ended the run, if any


async def run_goal(
    prepared_run: PreparedRun,
    on_entry: JournalEntryCallback,
    stop_event: anyio.Event,
    open_tool_server: ToolServerFactory | None = None,
) -> GoalRunResult:
    """Run the goal. Setting `stop_event` ends the run early, with all work saved.

    `open_tool_server` is required if the run has workers.
    """
    async with (
        open_project_resources(prepared_run.repository.root, is_for_run=True) as resources,
        open_tool_server() if open_tool_server else nullcontext() as tool_server,
    ):
        project, store = resources.project, await resources.get_store()
        goal_name = await store.run_query(prepared_run.resolve_goal_name)
        with (
            project.lock_goal(goal_name),
            open_pool(
                project, prepared_run.settings, project.pool_directory, goal_name, prepared_run.goal_path
            ) as pool,
        ):
            async with _open_executor(prepared_run, pool, resources, goal_name, tool_server) as executor:
                goal_run = _GoalRun(prepared_run, goal_name, resources, store, pool, executor)
                result = await goal_run.run_supervisor(on_entry, stop_event)
    notes = result.report.notes + executor.drain_notices()
    if not stop_event.is_set():
        notes += describe_eviction(await run_sync(apply_pool_limits, prepared_run.settings))
    report = replace(result.report, notes=notes)
    return replace(result, report=report)


def _open_executor(
    prepared_run: PreparedRun,
    pool: WorktreePool,
    resources: ProjectResources,
    goal_name: str,
    tool_server: ToolServer | None,
) -> AbstractAsyncContextManager[Executor]:
    settings = prepared_run.settings
    reuse_policy = create_reuse_policy(
        resources.project, settings, pool, prepared_run.config.goal.known_failing
    )
    if not prepared_run.is_remote:
        return nullcontext(LocalExecutor(pool, reuse_policy, tool_server))
    from loomwork.orchestrator.executors.temporal.executor import open_temporal_executor

    assert tool_server
    return open_temporal_executor(settings, pool, resources, goal_name, tool_server, reuse_policy)


class _GoalRun:
    def __init__(
        self,
        prepared_run: PreparedRun,
        goal_name: str,
        resources: ProjectResources,
        store: SqliteStore,
        pool: WorktreePool,
        executor: Executor,
    ) -> None:
        self._prepared_run = prepared_run
        self._config = prepared_run.config
        self._goal_name = goal_name
        self._goal_directory = resources.project.get_goal_directory(goal_name)
        self._store = store
        self._pool = pool
        self._executor = executor
        self._goal_tracker = GoalTracker(prepared_run.goal_file, self._goal_directory)
        self._is_review = prepared_run.request.mode is RunMode.REVIEW
        self._inbox = CommandInbox(self._goal_directory)
        self._command_source = GoalCommandSource(
            self._inbox, self._goal_tracker, self._config, self._is_review
        )
        self._wiki = ToolContext(resources).get_wiki()
        self._provisioner = AttemptProvisioner(
            resources,
            BriefingBuilder(
                resources, prepared_run.settings.briefing_tokens, goal_name, describe_goal(self._config.goal)
            ),
            SkillTracker(resources.project.repository.root),
            FactSessionManager(resources, goal_name, is_best_of=self._config.best_of > 1),
        )

    async def run_supervisor(self, on_entry: JournalEntryCallback, stop_event: anyio.Event) -> GoalRunResult:
        prepared_run = self._prepared_run
        history = await self._read_history()
        recovered_usage = await self._recover_killed_run(history.last_run)
        await self._remove_applied_commands()
        branch_name = prepared_run.resolve_branch_name(self._goal_name, history)
        branch = ResultBranch(self._pool.repository, self._goal_name, branch_name)
        # Use a thread, so that signals are handled while the slots of a killed run are being saved.
        restored_run = await run_sync(
            restore_run, prepared_run, self._pool, branch, history, self._goal_tracker, self._inbox
        )
        run_state = restored_run.run_state
        run_state.add_events(*recovered_usage)  # journaled atomically with this run's start, so only once
        if history.last_run and history.last_run.is_met and not run_state.unlanded_task_ids:
            self._executor.reuse_policy.begin_replay(run_state.tip.tree)
        checkout_monitor = CheckoutMonitor(
            prepared_run.repository,
            get_exempt_paths(prepared_run.goal_path),
            branch.name,
            prepared_run.uncommitted,
        )

        checkbox_synchronizer = CheckboxSynchronizer(self._goal_tracker, restored_run.ticked_task_ids)
        wiki_logger = WikiRunLogger(self._wiki, self._goal_name)
        briefing_builder, fact_sessions = self._provisioner.briefing_builder, self._provisioner.fact_sessions
        lesson_recorder = LessonRecorder(
            self._store, self._pool.repository, self._goal_name, history, briefing_builder.file_finder
        )
        journal, initial_entries = await self._begin_journal(run_state, branch, history)
        for notice in (
            *prepared_run.notices,
            *self._executor.drain_notices(),
            f"Result branch: {branch.name}",
            *restored_run.notices,
        ):
            run_state.add_notice(notice)

        failed_approaches = (
            FailedApproachLog(LessonStore(self._store), self._pool.repository, self._goal_name, history)
            if self._config.can_search
            else None
        )
        goal_argument = get_goal_argument(prepared_run.goal_path, branch.name, str(prepared_run.request.goal))
        async with open_wait_notifier(
            prepared_run.settings.on_wait, goal_argument, stop_event, run_state.add_warning
        ) as wait_notifier:
            subscribers: tuple[EventSubscriber, ...] = (
                checkbox_synchronizer,
                self._command_source,
                self._provisioner.skill_tracker,
                fact_sessions,
                lesson_recorder,
                wiki_logger,
                CallbackSubscriber(on_entry),
                wait_notifier,
                *filter(None, [failed_approaches]),
            )
            event_sink = JournalEventSink(journal, subscribers)
            await event_sink.publish_entries(initial_entries)
            supervisor = self._create_supervisor(restored_run, branch, event_sink, failed_approaches)
            outcome, error = await self._run_supervisor(supervisor, stop_event)
            await supervisor.flush_events()  # the last of them may start a notification

        if not branch.replayed_tip:  # the branch clears it when the rebase has landed
            run_state.remap_landing_commits(restored_run.replayed_commits)
        outcome = await self._finalize_outcome(outcome, run_state)
        notes = [*run_state.warnings, *self._restore_branch(branch), *checkout_monitor.describe_changes()]
        run_state.add_events(RunEnded(outcome.reason is None, outcome.reason))
        await supervisor.flush_events()
        notes += dict.fromkeys(wiki_logger.warnings)
        notes += sorted(briefing_builder.warnings | fact_sessions.warnings | lesson_recorder.warnings)
        return GoalRunResult(await self._build_report(notes, checkbox_synchronizer), outcome, error)

    async def _read_history(self) -> GoalHistory:
        return await self._store.run_query(partial(read_history, goal=self._goal_name))

    async def _remove_applied_commands(self) -> None:
        """Remove the commands that a killed run had journaled, but not yet removed."""
        if commands := self._inbox.list_commands():
            applied_ids = await self._store.run_query(partial(read_refusals, goal=self._goal_name))
            for command_id in applied_ids.keys() & {command.id for command in commands}:
                self._inbox.remove_command(command_id)

    async def _recover_killed_run(self, run: RunRecord | None) -> list[UsageRecorded]:
        """If `run` was killed, log it in the wiki, and return the usage that it had yet to record."""
        if not run or run.end_time:
            return []
        from loomwork.orchestrator.journal.event_reader import read_entries

        entries, _ = await read_entries(self._store, run.id)
        await run_sync(WikiRunLogger(self._wiki, self._goal_name).record_killed_run, entries)
        return recover_usage(entries, self._goal_directory)

    async def _begin_journal(
        self, run_state: RunState, branch: ResultBranch, history: GoalHistory
    ) -> tuple[JournalWriter, list[JournalEntry]]:
        """Journal the start of the run and its restored state in one transaction."""
        prepared_run, config = self._prepared_run, self._config
        redact_text = self._pool.runner.secrets.redact_text
        if history.last_run and not config.worker_count:  # `apply` keeps the command that resumes the goal
            command = history.last_run.command
        else:
            command = redact_text(prepared_run.request.command)
        started_event = RunStarted(
            prepared_run.goal_path,
            config.goal.title,
            branch.name,
            config.worker_count,
            config.lane_count,
            self._is_review,
            has_final_review=bool(config.max_cycles and config.reviewer),
            has_metric=config.goal.metric is not None,
        )
        restored_events = run_state.pending_events
        journal, entries = await JournalWriter.begin_run(
            self._store,
            self._goal_name,
            redact_text,
            [started_event, *restored_events],
            path=prepared_run.goal_path,
            branch=branch.name,
            command=command,
            settings=serialize_grading_settings(prepared_run.settings),
        )
        run_state.acknowledge_events(len(restored_events))
        return journal, entries

    def _create_supervisor(
        self,
        restored_run: RestoredRun,
        branch: ResultBranch,
        event_sink: JournalEventSink,
        failed_approaches: FailedApproachLog | None,
    ) -> Supervisor:
        goal_path = self._prepared_run.goal_path
        run_name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        return create_supervisor(
            restored_run.run_state,
            self._config,
            self._prepared_run.settings,
            executor=self._executor,
            event_sink=event_sink,
            branch=branch,
            initial_base=restored_run.start_point.base,
            initial_tip=restored_run.start_point.tip,
            redactor=self._pool.runner.secrets,
            run_directory=self._goal_directory / run_name,
            goal_tracker=self._goal_tracker,
            tracked_goal_path=None if os.path.isabs(goal_path) else goal_path,
            provisioner=self._provisioner,
            command_source=self._command_source,
            failed_approaches=failed_approaches,
        )

    async def _run_supervisor(
        self, supervisor: Supervisor, stop_event: anyio.Event
    ) -> tuple[RunOutcome, LoomworkError | None]:
        """Run `supervisor` until it returns or fails, `stop_event` is set, or the `--for` timeout expires."""
        timeout_seconds = self._prepared_run.settings.run_for
        outcome = RunOutcome("the run was interrupted")

        async def cancel_on_stop() -> None:
            nonlocal outcome
            with anyio.move_on_after(timeout_seconds) as timeout_scope:
                await stop_event.wait()
            if timeout_scope.cancelled_caught:
                outcome = RunOutcome(f"the time limit of {format_duration(timeout_seconds)} expired")
            task_group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as task_group:
                task_group.start_soon(cancel_on_stop)
                outcome = await supervisor.run(_COMMAND_POLL_INTERVAL_SECONDS)
                task_group.cancel_scope.cancel()
        except Exception as exception:
            if not (error := convert_to_user_error(exception)):
                raise
            return RunOutcome(self._pool.runner.secrets.redact_text(error.problem).removesuffix(".")), error
        return outcome, None

    async def _finalize_outcome(self, outcome: RunOutcome, run_state: RunState) -> RunOutcome:
        """Reopen the tasks that were edited during the run, and correct `outcome` if the goal is not met."""
        reason = outcome.reason
        if self._is_review and not reason:
            if not is_whole_result_approved(run_state) and await self._store.run_query(
                partial(has_final_review, goal=self._goal_name)
            ):
                reason = "the whole result has yet to be reviewed"
        elif (
            not self._config.worker_count and not reason
        ):  # grading a merge cannot meet a goal that was unmet
            last_run = await self._store.run_query(partial(read_last_run_except_apply, goal=self._goal_name))
            reason = None if last_run.is_met else last_run.reason or KILLED_REASON
        goal_path = self._prepared_run.repository.root / self._prepared_run.goal_path
        if reopened_tasks := await run_sync(reopen_changed_tasks, run_state, goal_path):
            reason = reason or describe_reopened(reopened_tasks)
        if run_state.metric and not reason:
            current_goal = await run_sync(read_current_goal, goal_path)
            reason = describe_metric_edit(run_state.metric.create_event(), current_goal)
        return replace(outcome, reason=reason)

    def _restore_branch(self, branch: ResultBranch) -> Iterator[str]:
        """Move the public branch to the last landed commit, and yield the notes about it for the user."""
        if branch.tip and not branch.restore_branch():
            tip_ref = f"{branch.private_ref_prefix}/tip"
            yield (
                f"{branch.name} is checked out, so it was not moved. The result is at {tip_ref}; "
                f"update the branch with: git merge --ff-only {tip_ref}"
            )
        for ref in sorted(branch.backup_refs):
            yield f"Another process moved {branch.name}. That commit did not land, and is kept as {ref}"

    async def _build_report(
        self, notes: list[str], checkbox_synchronizer: CheckboxSynchronizer
    ) -> GoalReport:
        goal, goal_argument = self._config.goal, str(self._prepared_run.request.goal)
        notes = notes.copy()
        if titles := [task.title for task in self._prepared_run.goal_file.deferred_tasks]:
            notes.append(f"Changed during the run, and left for the next run: {format_list(titles)}")
        if titles := [
            task.title for task in goal.tasks if task.id in checkbox_synchronizer.unticked_task_ids
        ]:
            notes.append(f"Done, but no box could be ticked in {goal_argument} for: {format_list(titles)}")
        goal_task, plan_path = create_goal_task(goal), None
        if self._goal_tracker.get_plan_steps(goal_task):
            plan_path = str(self._goal_tracker.get_plan_path(goal_task))
            notes.append(f"The plan is in {plan_path}. This goal's next run follows any edits to that file.")
        report = build_goal_report(
            await self._read_history(), goal_argument, queued_commands=self._inbox.list_commands()
        )
        return replace(report, notes=notes, plan_path=plan_path)
