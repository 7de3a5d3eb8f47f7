"""Runs attempts and jobs as background tasks, within the concurrency and budget limits.

The dispatcher only reads `RunState`. It queues each result as a message for the supervisor loop.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import anyio
from anyio.abc import TaskGroup

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import CandidateSpec
from loomwork.graders.proof.coverage import describe_unexecuted_lines
from loomwork.graders.runner import FailureCallback
from loomwork.orchestrator.journal.events import (
    AgentActionReported,
    CheckEnded,
    CheckStarted,
    JournalEvent,
    QueryUsageReported,
)
from loomwork.orchestrator.supervisor.agent_calls import AgentCallTracker
from loomwork.orchestrator.supervisor.attempt_results import CompletedAttempt
from loomwork.orchestrator.supervisor.check_attribution import attribute_check
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.interfaces import JobRunner
from loomwork.orchestrator.supervisor.jobs import (
    AttemptSpec,
    JobResults,
    QueryJob,
    SupervisorJob,
)
from loomwork.orchestrator.supervisor.lanes import (
    BottleneckMonitor,
    LaneLimiter,
    is_exclusive,
    is_waiting_for_agents,
)
from loomwork.orchestrator.supervisor.messages import (
    AgentCall,
    AttemptFinished,
    CandidateBuilt,
    CheckFinished,
    FailureReported,
    JobCancelled,
    JobCompletion,
    ProgressEvent,
    QueryFinished,
    SupervisorMessage,
)
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.agents.base import ActionCallback, AgentExitStatus, AgentResult, AgentUsage
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.git.models import MergeResult, Snapshot
from loomwork.workers.pool.snapshots import SnapshotResult
from loomwork.workers.processes.clock import get_real_time

_ACTION_THROTTLE_SECONDS = 2
_MAX_JOURNALED_OUTPUT_LENGTH = 1500
_MAX_ACTION_LENGTH = 200
_DEADLINE_POLL_SECONDS = 2


class JobDispatcher:
    def __init__(
        self,
        run_state: RunState,
        config: RunConfig,
        job_runner: JobRunner,
        job_results: JobResults,
        task_group: TaskGroup,
    ) -> None:
        self.agent_calls = AgentCallTracker(run_state, config)
        self._run_state = run_state
        self._config = config
        self._job_runner = job_runner
        self._job_results = job_results
        self._task_group = task_group
        self._job_scopes: dict[SupervisorJob, anyio.CancelScope] = {}
        self._attempt_scopes: dict[AgentCall, anyio.CancelScope] = {}
        self._running_calls: set[AgentCall] = set()
        self._messages: deque[SupervisorMessage] = deque()
        self._message_posted = anyio.Event()
        self._check_counter = count(1)
        self._lane_limiter = LaneLimiter(config)
        self._bottleneck_monitor = BottleneckMonitor(config, anyio.current_time())

    # The message queue

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    @property
    def is_idle(self) -> bool:
        return not (self._job_scopes or self._run_state.running_attempts or self._messages)

    def post_message(self, message: SupervisorMessage) -> None:
        self._messages.append(message)
        self._message_posted.set()

    def pop_message(self) -> SupervisorMessage:
        message = self._messages.popleft()
        # A job counts as running until its result is read, or `reconcile_jobs` would start it again.
        if isinstance(message, JobCompletion):
            del self._job_scopes[message.job]
            self._job_results.running_checks.discard(message.job)
        return message

    async def wait_for_message(self, deadline: float | None) -> None:
        """Wait until a message is queued or `get_real_time()` reaches `deadline`.

        That clock advances during a system suspend and the event loop's does not, so `deadline` is polled.
        """
        await anyio.lowlevel.checkpoint()
        while not self._messages and (deadline is None or get_real_time() < deadline):
            self._message_posted = anyio.Event()
            timeout = None if deadline is None else min(deadline - get_real_time(), _DEADLINE_POLL_SECONDS)
            with anyio.move_on_after(timeout):
                await self._message_posted.wait()

    def list_shutdown_events(self) -> list[JournalEvent]:
        """Return the events for the checks and agent calls whose results the loop will never read."""
        events: list[JournalEvent] = [
            message for message in self._messages if isinstance(message, CheckEnded)
        ]
        return events + self.agent_calls.list_unsettled_events()

    # Attempts

    def start_attempt(self, call: AgentCall, attempt_spec: AttemptSpec, starting_tree: MergeResult) -> None:
        self._attempt_scopes[call] = anyio.CancelScope()
        self._task_group.start_soon(self._run_attempt, call, attempt_spec, starting_tree)

    def cancel_attempts(self, task_id: str) -> None:
        for call, scope in self._attempt_scopes.items():
            if call.task_id == task_id:
                scope.cancel()

    async def _run_attempt(self, call: AgentCall, spec: AttemptSpec, starting_tree: MergeResult) -> None:
        def create_event(action: str, usage: AgentUsage) -> AgentActionReported | None:
            event = AgentActionReported(
                spec.task.id, spec.attempt, action[:_MAX_ACTION_LENGTH], usage.tokens, usage.cost_usd or None
            )
            return event if action else None

        conflicts = starting_tree.conflict_records
        self._running_calls.add(call)
        with self._attempt_scopes[call] as scope:
            on_action = self._create_action_callback(call, create_event)
            result = await self._job_runner.run_attempt(spec, starting_tree, on_action)
        del self._attempt_scopes[call]
        self._running_calls.remove(call)
        if scope.cancelled_caught:
            if saved_snapshot := await self._job_runner.find_saved_snapshot(spec):
                snapshot = replace(saved_snapshot, conflicts=conflicts)
            else:
                snapshot = spec.previous_snapshot or Snapshot(spec.parent, spec.parent)
            agent_result = AgentResult(AgentExitStatus.INTERRUPTED, usage=self.agent_calls.get_usage(call))
            result = AttemptResult(agent_result, SnapshotResult(snapshot))
        else:
            snapshot = replace(result.snapshot_result.snapshot, conflicts=conflicts)
            result = replace(result, snapshot_result=replace(result.snapshot_result, snapshot=snapshot))
        self.agent_calls.track_usage(call, result.agent_result.usage)
        self.post_message(AttemptFinished(call, CompletedAttempt(spec.task.id, spec.attempt, result)))

    def _create_action_callback(
        self, call: AgentCall, create_event: Callable[[str, AgentUsage], ProgressEvent | None]
    ) -> ActionCallback:
        """Return a callback that tracks usage, and posts at most one event per throttle interval."""
        unposted_event: ProgressEvent | None = None
        is_posting = False

        async def post_events() -> None:
            nonlocal unposted_event, is_posting
            while unposted_event and call in self._running_calls:
                self.post_message(unposted_event)
                unposted_event = None
                await anyio.sleep(_ACTION_THROTTLE_SECONDS)
            is_posting = False

        def on_action(action: str, usage: AgentUsage) -> None:
            nonlocal unposted_event, is_posting
            self.agent_calls.track_usage(call, usage)
            unposted_event = create_event(action, usage) or unposted_event
            if unposted_event and not is_posting:
                is_posting = True
                self._task_group.start_soon(post_events)

        return on_action

    # Jobs

    def reconcile_jobs(self, required_jobs: Sequence[SupervisorJob]) -> list[CheckStarted]:
        """Start as many of `required_jobs` as the limits allow, and cancel the checks not among them.

        Return the events of the checks that were started.
        """
        for job in self._job_scopes.keys() - required_jobs:
            if isinstance(job, Check):
                self._job_scopes[job].cancel()
                self._job_results.running_checks.discard(job)
        started_events = []
        most_urgent_check = next((job for job in required_jobs if isinstance(job, Check)), None)
        is_delayed_by_agents = bool(self._run_state.running_attempts) and is_waiting_for_agents(required_jobs)
        is_waiting_for_lane = False
        for job in required_jobs:
            if job in self._job_scopes:
                continue
            # A cancelled check occupies its lane until its processes have ended.
            checks = [running_job for running_job in self._job_scopes if isinstance(running_job, Check)]
            if isinstance(job, CandidateSpec):
                self._start_job(job, partial(self._run_build_job, job))
            elif isinstance(job, Check):
                if any(map(is_exclusive, (job, most_urgent_check or job, *checks))) and (
                    checks or job != most_urgent_check or is_delayed_by_agents
                ):
                    continue
                if self._lane_limiter.can_start_check(job, checks, is_most_urgent=job == most_urgent_check):
                    started_events.append(started_event := self.create_check_event(job))
                    self._start_job(job, partial(self._run_check_job, job, started_event))
                    self._job_results.running_checks.add(job)
                else:
                    is_waiting_for_lane = True
            elif len(self._job_scopes) - len(checks) <= self._config.lane_count and (
                call := self.agent_calls.reserve_query(
                    job, was_refused=job in self._job_results.refused_queries
                )
            ):
                self._start_job(job, partial(self._run_query_job, job, call))
        self._bottleneck_monitor.record_queue(
            anyio.current_time(),
            len(self._run_state.merge_train),
            is_waiting_for_lane=is_waiting_for_lane and bool(self._lane_limiter.verify_seconds),
        )
        return started_events

    def describe_bottleneck(self) -> str | None:
        return self._bottleneck_monitor.describe_bottleneck(anyio.current_time())

    def create_check_event(self, check: Check) -> CheckStarted:
        """Assign a number to `check`, and attribute it to the task whose candidate it grades, if any."""
        attribution = attribute_check(check, self._run_state, self._config, self._job_results)
        number, revision = next(self._check_counter), check.revision
        log_path = self._job_runner.get_check_log_path(check, number)
        return CheckStarted(
            number,
            attribution.task_id,
            revision.commit,
            check.command,
            revision.tree,
            str(log_path),
            attribution.is_control,
        )

    async def run_check(
        self, check: Check, started_event: CheckStarted, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        """Run `check`, and post its `CheckEnded` event even if it raises or is cancelled."""
        is_passing, output, is_reused = None, "", False
        unexecuted_lines: tuple[str, ...] = ()
        try:
            result = await self._job_runner.run_check(check, started_event.check_number, on_failure)
            self._lane_limiter.record_result(check, result)
            output = format_excerpt(result.output, _MAX_JOURNALED_OUTPUT_LENGTH)
            is_passing = CheckEvaluation(result, self._config.goal.known_failing).is_passing
            if result.reading:  # a linter exits with 1 if it has findings
                is_passing = result.reading.is_silent or result.reading.quantity is not None
            is_reused = result.is_reused
            unexecuted_lines = describe_unexecuted_lines(result)
            return result
        finally:
            self.post_message(
                CheckEnded(
                    started_event.check_number,
                    started_event.task,
                    is_passing,
                    output,
                    is_reused,
                    unexecuted_lines,
                    started_event.is_control,
                )
            )

    def _start_job(self, job: SupervisorJob, run_job: Callable[[], Awaitable[JobCompletion]]) -> None:
        async def run_and_post() -> None:
            completion: JobCompletion = JobCancelled(job)
            with self._job_scopes[job]:
                completion = await run_job()
            self.post_message(completion)

        self._job_scopes[job] = anyio.CancelScope()
        self._task_group.start_soon(run_and_post)

    async def _run_build_job(self, job: CandidateSpec) -> CandidateBuilt:
        return CandidateBuilt(job, await self._job_runner.build_candidate(job))

    async def _run_check_job(self, job: Check, started_event: CheckStarted) -> CheckFinished:
        def post_failure(test_name: str) -> None:
            self.post_message(FailureReported(job, test_name))

        is_plain_verify = job == Check(job.revision, self._config.verify)
        return CheckFinished(
            job, await self.run_check(job, started_event, post_failure if is_plain_verify else None)
        )

    async def _run_query_job(self, job: QueryJob, call: AgentCall) -> QueryFinished:
        def create_event(_action: str, usage: AgentUsage) -> QueryUsageReported | None:
            assert call.query_number
            event = QueryUsageReported(
                call.query_number, call.role, call.task_id, usage.cost_usd, usage.tokens
            )
            return None if usage == AgentUsage() else event

        self._running_calls.add(call)
        outcome = await self._job_runner.run_query(
            job, call.reservation, self._create_action_callback(call, create_event)
        )
        self._running_calls.remove(call)
        self.agent_calls.track_usage(call, outcome.agent_result.usage)
        return QueryFinished(job, call, outcome)
