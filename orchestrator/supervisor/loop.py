"""The supervisor loop. It applies the scheduler's and merge train's decisions and the jobs' results.

While the loop runs, only it and its components call the transitions of `RunState`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.review.judge import build_unclear_goal_error
from loomwork.orchestrator.supervisor.attempt_launcher import AttemptLauncher, SchedulingResult
from loomwork.orchestrator.supervisor.attempt_results import BestOfRanking
from loomwork.orchestrator.supervisor.attempt_transitions import resolve_best_of_group
from loomwork.orchestrator.supervisor.base_grading import BaseGrader
from loomwork.orchestrator.supervisor.best_of import rank_best_of_group
from loomwork.orchestrator.supervisor.command_handler import CommandHandler
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.dispatcher import JobDispatcher
from loomwork.orchestrator.supervisor.final_evaluation import (
    FinalEvaluation,
    apply_final_evaluation,
    evaluate_goal,
    get_unmet_reason,
)
from loomwork.orchestrator.supervisor.final_measurement import (
    advance_final_measurement,
    needs_final_measurement,
)
from loomwork.orchestrator.supervisor.interfaces import CommandSource, EventSink, JobRunner, TargetBranch
from loomwork.orchestrator.supervisor.jobs import (
    JobResults,
    JudgeJob,
    PlanningJob,
    QueryJob,
    SupervisorJob,
)
from loomwork.orchestrator.supervisor.lanes import is_waiting_for_agents
from loomwork.orchestrator.supervisor.merge_train import evaluate_merge_train
from loomwork.orchestrator.supervisor.message_handler import MessageHandler
from loomwork.orchestrator.supervisor.metric_baseline import MetricCalibrator
from loomwork.orchestrator.supervisor.plan_steps import (
    add_plan_steps,
    apply_task_split,
    find_splittable_tasks,
)
from loomwork.orchestrator.supervisor.review_transitions import (
    defer_replay,
    enqueue_saved_items,
    request_manual_confirmations,
)
from loomwork.orchestrator.supervisor.search_controller import SearchController
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin
from loomwork.orchestrator.supervisor.train_actions import AcceptedItem, LandAction, RejectAction, TrainAction
from loomwork.orchestrator.supervisor.train_transitions import (
    create_landing_request,
    record_landings,
    record_rejection,
)
from loomwork.workers.processes.clock import get_real_time


@dataclass(frozen=True)
class RunOutcome:
    reason: str | None  # why the goal is not met; None if it is met
    final_evaluation: FinalEvaluation | None = None


class Supervisor:
    def __init__(
        self,
        run_state: RunState,
        config: RunConfig,
        *,
        job_runner: JobRunner,
        event_sink: EventSink,
        target_branch: TargetBranch,
        command_source: CommandSource,
    ) -> None:
        self._run_state = run_state
        self._config = config
        self._job_runner = job_runner
        self._event_sink = event_sink
        self._target_branch = target_branch
        self._command_source = command_source
        self._job_results = JobResults()
        self._dispatcher: JobDispatcher
        self._attempt_launcher: AttemptLauncher
        self._search_controller: SearchController
        self._command_handler: CommandHandler
        self._message_handler: MessageHandler

    async def run(self, poll_interval_seconds: float | None = None) -> RunOutcome:
        """Run until the goal is met or no more progress is possible.

        Commands are polled before the first attempt, after each cycle, and every `poll_interval_seconds`.
        """
        task_group = anyio.create_task_group()
        self._create_components(task_group)
        try:
            async with task_group:
                # Commands come first, since a rebuild changes the commit to grade as the base.
                await self._command_handler.fetch_commands()
                await self._message_handler.apply_messages()
                if not (outcome := await self._initialize_run()):
                    await self._command_handler.fetch_commands()
                    await self._message_handler.apply_messages()
                    if poll_interval_seconds:
                        task_group.start_soon(self._command_handler.poll_commands, poll_interval_seconds)
                    outcome = await self._run_main_loop()
                task_group.cancel_scope.cancel()
        finally:
            self._run_state.warnings += filter(None, [self._dispatcher.describe_bottleneck()])
            self._run_state.add_events(*self._dispatcher.list_shutdown_events())
        assert outcome
        return outcome

    async def flush_events(self) -> None:
        """Send the pending events to the event sink. Cancellation does not interrupt this."""
        if events := self._run_state.pending_events:
            with anyio.CancelScope(shield=True):
                await self._event_sink.record_events(events)
            self._run_state.acknowledge_events(len(events))

    # Initialization

    def _create_components(self, task_group: TaskGroup) -> None:
        run_state, config, job_results = self._run_state, self._config, self._job_results
        self._dispatcher = dispatcher = JobDispatcher(
            run_state, config, self._job_runner, job_results, task_group
        )
        self._attempt_launcher = AttemptLauncher(
            run_state, config, self._job_runner, job_results, dispatcher, self.flush_events
        )
        self._search_controller = SearchController(run_state, config, job_results, dispatcher)
        self._command_handler = CommandHandler(
            run_state, dispatcher, self._command_source, self._target_branch, self.flush_events
        )
        self._message_handler = MessageHandler(
            run_state, job_results, dispatcher, self._command_handler, self._attempt_launcher
        )

    async def _initialize_run(self) -> RunOutcome | None:
        """Grade the base, then judge and plan the goal. Return an outcome if the run ends here.

        These steps come first, so that no attempt is paid for in a run that cannot succeed.
        """
        run_state, config = self._run_state, self._config
        base_grader = BaseGrader(run_state, config, self._job_runner, self._job_results, self._run_base_check)
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._attempt_launcher.prepare_slots)
            evaluation = await base_grader.grade_base()
        base_grader.report_evaluation(evaluation)
        if progress := run_state.metric:
            await MetricCalibrator(
                run_state, progress, self._job_results, self._run_base_check
            ).measure_start()
        if config.judge and not run_state.is_goal_judged:
            judge_job = JudgeJob(run_state.tip)
            if outcome := await self._wait_for_query_result(judge_job):
                return outcome
            if (judgement := self._job_results.query_results[judge_job]).is_approved is False:
                raise build_unclear_goal_error(judgement.comments)
        has_tasks = any(
            task_state.origin is not TaskOrigin.CATCH_UP for task_state in run_state.tasks.values()
        )
        if config.task_to_plan and not has_tasks:
            planning_job = PlanningJob(
                config.task_to_plan, run_state.tip, None, self._attempt_launcher.find_tip_failure()
            )
            if outcome := await self._wait_for_query_result(planning_job):
                return outcome
            add_plan_steps(run_state, config.task_to_plan, self._job_results.plan_steps[planning_job])
            self._attempt_launcher.reset_priority_order()
        if config.is_plan_only:
            return RunOutcome("only a plan was asked for")
        await self._target_branch.initialize_branch()
        return None

    async def _run_base_check(self, check: Check) -> CheckResult:
        started_event = self._dispatcher.create_check_event(check)
        self._run_state.add_events(started_event)
        await self.flush_events()
        result = await self._dispatcher.run_check(check, started_event)
        await self._message_handler.apply_messages()
        return result

    async def _wait_for_query_result(self, query_job: QueryJob) -> RunOutcome | None:
        while query_job not in self._job_results.query_results:
            if outcome := await self._dispatch_and_wait([query_job]):
                return outcome
        return None

    # The main loop

    async def _run_main_loop(self) -> RunOutcome:
        while True:
            enqueue_saved_items(self._run_state, has_workers=bool(self._config.worker_count))
            request_manual_confirmations(self._run_state)
            metric_jobs = self._search_controller.update_metric()
            best_of_jobs = self._resolve_best_of_groups()
            decision = evaluate_merge_train(self._run_state, self._config, self._job_results)
            if decision.action:
                await self._apply_train_action(decision.action)
                continue
            required_jobs = metric_jobs + decision.required_jobs + best_of_jobs
            is_paused = metric_jobs or is_waiting_for_agents(required_jobs)
            scheduling = SchedulingResult() if is_paused else await self._attempt_launcher.start_attempts()
            if scheduling.needs_reevaluation:
                continue
            if not (
                required_jobs
                or self._run_state.running_attempts
                or scheduling.is_waiting_for_agent
                or self._dispatcher.has_messages
            ):
                cycle_result = await self._finish_cycle()
                if isinstance(cycle_result, RunOutcome):
                    return cycle_result
                if not (required_jobs := cycle_result):
                    continue
            if outcome := await self._dispatch_and_wait(required_jobs):
                return outcome

    def _resolve_best_of_groups(self) -> list[SupervisorJob]:
        """Resolve each group that can be ranked, and return the jobs that the other groups require."""
        required_jobs: list[SupervisorJob] = []
        for task_id in list(self._run_state.best_of_groups):
            result = rank_best_of_group(task_id, self._run_state, self._config, self._job_results)
            if isinstance(result, BestOfRanking):
                resolve_best_of_group(self._run_state, result)
            else:
                required_jobs += result
        return required_jobs

    async def _apply_train_action(self, action: TrainAction) -> None:
        run_state = self._run_state
        run_state.train_history.record_action(action)
        if isinstance(action, RejectAction):
            if not (self._config.worker_count and defer_replay(run_state, action.queue_item)):
                record_rejection(run_state, action.queue_item, action.rejection, action.digest)
        elif isinstance(action, LandAction):
            await self._land_items(action.accepted_items)
        self._job_results.prune_results(
            {item.snapshot for item in run_state.queue_items}, (run_state.tip, run_state.base)
        )

    async def _land_items(self, accepted_items: Sequence[AcceptedItem]) -> None:
        run_state, last_item = self._run_state, accepted_items[-1]
        requests = [
            create_landing_request(run_state, accepted, last_item.candidate.revision.tree)
            for accepted in accepted_items
        ]
        with anyio.CancelScope(shield=True):  # once the branch has moved, the state must record it
            landings = await self._target_branch.land_candidates(requests, run_state.tip)
        record_landings(run_state, accepted_items, landings)
        # A restart recognizes a commit without trailers only at the tip.
        if last_item.queue_item.original_commit:
            await self.flush_events()

    async def _finish_cycle(self) -> RunOutcome | list[SupervisorJob]:
        """Evaluate the goal while no task is in flight.

        Return the outcome, or the jobs that the evaluation requires, or an empty list if the state changed.
        """
        run_state, config, job_results = self._run_state, self._config, self._job_results
        await self._command_handler.fetch_commands(is_final_poll=True)
        if self._dispatcher.has_messages:
            await self._message_handler.apply_messages()
            return []
        if needs_final_measurement(run_state):
            return list(advance_final_measurement(run_state, job_results))
        evaluation = evaluate_goal(run_state, config, job_results)
        if not isinstance(evaluation, FinalEvaluation):
            return evaluation
        planning_jobs = [
            PlanningJob(
                task_state.task,
                run_state.tip,
                task_state.last_rejection,
                self._attempt_launcher.find_tip_failure(),
            )
            for task_state in find_splittable_tasks(run_state, config)
        ]
        if pending_jobs := [job for job in planning_jobs if job not in job_results.query_results]:
            return list(pending_jobs)
        for job in planning_jobs:
            apply_task_split(run_state, run_state.tasks[job.task.id], job_results.plan_steps[job])
        if not apply_final_evaluation(run_state, config, evaluation):
            return RunOutcome(get_unmet_reason(run_state, evaluation), evaluation)
        self._attempt_launcher.reset_priority_order()
        return []

    async def _dispatch_and_wait(self, required_jobs: Sequence[SupervisorJob]) -> RunOutcome | None:
        """Start `required_jobs` and apply the next messages. Return an outcome if the budget is exhausted."""
        dispatcher, budget_tracker = self._dispatcher, self._dispatcher.agent_calls.budget_tracker
        self._run_state.add_events(*dispatcher.reconcile_jobs(required_jobs))
        await self.flush_events()
        deadline = budget_tracker.get_next_resume_time(get_real_time())
        if dispatcher.is_idle:
            if reason := budget_tracker.exhaustion_reason:
                return RunOutcome(reason)
            deadline = deadline or get_real_time()  # a pause has just ended, and no message will arrive
        deadlines = filter(None, (deadline, self._search_controller.deadline))
        await dispatcher.wait_for_message(min(deadlines, default=deadline))
        self._search_controller.check_deadline()
        await self._message_handler.apply_messages()
        return None
