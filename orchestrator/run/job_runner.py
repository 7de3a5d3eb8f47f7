"""The `JobRunner` of a real run: it turns the supervisor's jobs into executor requests and git operations."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from loomwork.graders.checks import Check, CheckResult, Instrumentation
from loomwork.graders.gate.candidates import Candidate, CandidateBuilder, CandidateSpec
from loomwork.graders.merge.conflicts import list_conflicted_paths, serialize_conflicts
from loomwork.graders.merge.volatile_lines import detect_volatile_files
from loomwork.graders.runner import CheckRequest, FailureCallback
from loomwork.orchestrator.executors.base import Executor
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import AttemptStarted
from loomwork.orchestrator.run.failed_approaches import FailedApproachLog
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.prompts.metric_prompt import describe_failed_approaches
from loomwork.orchestrator.run.prompts.queries import AgentQuery, build_agent_query
from loomwork.orchestrator.run.prompts.worker_prompt import build_worker_prompt
from loomwork.orchestrator.run.provisioner import AttemptProvisioner, collect_question
from loomwork.orchestrator.settings import Settings
from loomwork.orchestrator.supervisor.budget import BudgetReservation
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import AttemptSpec, PlanningJob, QueryJob, QueryOutcome, ReviewJob
from loomwork.workers.agents.base import MIN_BUDGET_USD, ActionCallback, AgentExitStatus
from loomwork.workers.attempt import AgentRequest, AttemptRequest, AttemptResult
from loomwork.workers.base.text import compute_short_hash, slugify
from loomwork.workers.git.models import MergeConflict, MergeResult, Revision, Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.snapshots import retain_discarded_work
from loomwork.workers.processes.runner import ProcessTimeouts

# A preset agent prints each step, and limits a command to ten minutes. Other agents may print nothing.
_PRESET_IDLE_TIMEOUT_SECONDS = 15 * 60
_QUERY_RETRY_DIRECTORY = "again"  # inside the directory of the query's first call


@dataclass(kw_only=True)
class RunJobRunner:
    config: RunConfig
    settings: Settings
    executor: Executor
    candidate_builder: CandidateBuilder
    repository: Repository
    attempt_ref_prefix: str
    run_directory: Path  # for prompts and logs
    goal_tracker: GoalTracker
    provisioner: AttemptProvisioner | None  # required only for attempts
    failed_approaches: FailedApproachLog | None = None
    _job_counter: itertools.count[int] = field(default_factory=lambda: itertools.count(1))
    _is_instrumented: bool = True
    _has_port: bool = True

    # Attempts

    async def prepare_slots(self, revision: Revision, slot_count: int) -> None:
        await self.executor.prepare_slots(revision, slot_count, self.run_directory / "setup")

    async def predict_changes(self, task: Task, revision: Revision) -> Mapping[str, float]:
        if not (self.provisioner and self.provisioner.briefing_builder.max_tokens):
            return {}
        return await self.provisioner.briefing_builder.file_finder.predict_changes(task, revision.commit)

    async def build_starting_tree(self, attempt_spec: AttemptSpec) -> MergeResult:
        if not attempt_spec.previous_snapshot:
            return MergeResult(attempt_spec.parent.tree)
        merge = await run_sync(
            self.candidate_builder.build_start_tree, attempt_spec.previous_snapshot, attempt_spec.parent
        )
        await self.executor.retain_objects(merge.tree)
        return merge

    def create_started_event(
        self, attempt_spec: AttemptSpec, conflicts: Sequence[MergeConflict]
    ) -> AttemptStarted:
        return AttemptStarted(
            attempt_spec.task.id,
            attempt_spec.attempt,
            attempt_spec.agent,
            self._get_attempt_ref(attempt_spec),
            str(self.run_directory / _get_attempt_name(attempt_spec)),
            list_conflicted_paths(conflicts),
            serialize_conflicts(conflicts),
        )

    async def run_attempt(
        self, attempt_spec: AttemptSpec, starting_tree: MergeResult, on_action: ActionCallback
    ) -> AttemptResult:
        assert self.provisioner
        prompt = await run_sync(
            build_worker_prompt, self.config, attempt_spec, starting_tree, self.repository
        )
        if self.failed_approaches:
            prompt += describe_failed_approaches(await self.failed_approaches.list_lessons())
        agent_request = self._build_agent_request(
            BudgetReservation(attempt_spec.agent, attempt_spec.budget_usd),
            prompt,
            self.run_directory / _get_attempt_name(attempt_spec),
            attempt_spec.task,
        )
        variables = {**agent_request.variables, "LOOMWORK_ATTEMPT": str(attempt_spec.attempt)}
        request = AttemptRequest(
            replace(agent_request, variables=variables, resume=attempt_spec.agent_session),
            attempt_spec.parent,
            starting_tree.tree,
            self._get_attempt_ref(attempt_spec),
        )
        context = self.provisioner.create_attempt_context(attempt_spec)
        result = await collect_question(context, self.executor.execute_attempt(request, context, on_action))
        await self.provisioner.fact_sessions.save_printed_facts(
            context.session_id, result.agent_result.message, request
        )
        if not result.snapshot_result.discarded_paths:
            return result
        with anyio.CancelScope(shield=True):
            snapshot_result = await run_sync(
                retain_discarded_work,
                self.repository,
                result.snapshot_result,
                request.ref,
                request.parent,
                request.start_tree,
            )
        return replace(result, snapshot_result=snapshot_result)

    async def find_saved_snapshot(self, attempt_spec: AttemptSpec) -> Snapshot | None:
        return await run_sync(self.repository.resolve_snapshot, self._get_attempt_ref(attempt_spec))

    def _get_attempt_ref(self, attempt_spec: AttemptSpec) -> str:
        return f"{self.attempt_ref_prefix}/{_get_attempt_name(attempt_spec)}"

    # Candidates and checks

    async def build_candidate(self, spec: CandidateSpec) -> Candidate:
        candidate = await run_sync(self.candidate_builder.build_candidate, spec)
        if check := candidate.merge_failure and candidate.merge_failure.lock_check:
            await self.executor.retain_objects(check.revision.commit)
            log_path = self.run_directory / "checks" / f"lock-files-{next(self._job_counter)}.log"
            request = CheckRequest(check, ProcessTimeouts(self.settings.setup_timeout), log_path)
            lock_result = await self.executor.execute_check(request)
            candidate = await run_sync(self.candidate_builder.build_candidate, spec, lock_result)
        commits = {revision.commit for revision in candidate.graded_revisions}
        await self.executor.retain_objects(*commits - {spec.onto.commit, spec.snapshot.work.commit})
        return candidate

    def disable_instrumentation(self) -> None:
        self._is_instrumented = False

    def disable_port_variable(self) -> None:
        self._has_port = False

    async def has_word(self, revision: Revision, word: str) -> bool:
        return await run_sync(self.repository.has_word, revision.tree, word)

    async def exclude_volatile_lines(self, base_tree: str, first_tree: str, second_tree: str) -> None:
        files = await run_sync(detect_volatile_files, self.repository, base_tree, first_tree, second_tree)
        self.candidate_builder = replace(self.candidate_builder, volatile_files=files)

    def get_check_log_path(self, check: Check, check_number: int) -> Path:
        return self.run_directory / "checks" / f"{check_number}-{check.revision.tree[:8]}.log"

    async def run_check(
        self, check: Check, check_number: int, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        if not self._is_instrumented:
            check = replace(check, instrumentation=Instrumentation.OFF)
        if not self._has_port:
            check = replace(check, has_port=False)
        timeouts = ProcessTimeouts(self.settings.verify_timeout, self.settings.idle_timeout)
        log_path = self.get_check_log_path(check, check_number)
        return await self.executor.execute_check(
            CheckRequest(check, timeouts, log_path, bool(self.config.goal.known_failing)), on_failure
        )

    # Queries

    async def run_query(
        self, query_job: QueryJob, reservation: BudgetReservation, on_action: ActionCallback
    ) -> QueryOutcome:
        query = await run_sync(build_agent_query, query_job, self.config, self.repository, self.goal_tracker)
        prompt = query.prompt + await self._build_query_briefing(query_job)
        directory = self.run_directory / f"{query.name}-{next(self._job_counter)}"
        request = self._build_agent_request(reservation, prompt, directory, query.task)
        outcome = await self._execute_query_with_retry(query, request, query_job.revision, on_action)
        if isinstance(query_job, PlanningJob) and not outcome.agent_result.exit_status.is_interruption:
            return replace(outcome, plan_steps=tuple(self.goal_tracker.get_plan_steps(query_job.task)))
        return outcome

    async def _build_query_briefing(self, query_job: QueryJob) -> str:
        if not self.provisioner:
            return ""
        briefing_builder = self.provisioner.briefing_builder
        if isinstance(query_job, PlanningJob):
            task = replace(query_job.task, details=query_job.task.details or self.config.goal.brief)
            return await briefing_builder.build_task_briefing(task, query_job.revision.commit, None)
        if isinstance(query_job, ReviewJob):
            return await briefing_builder.build_false_positive_briefing()
        return ""

    async def _execute_query_with_retry(
        self, query: AgentQuery, request: AgentRequest, revision: Revision, on_action: ActionCallback
    ) -> QueryOutcome:
        """Execute `request`, and once more if the agent exits by itself with an invalid response."""
        schema = query.response_schema.model_json_schema()
        first_result = await self.executor.execute_query(request, revision, schema, on_action)
        query_result = query.parse_result(first_result)
        has_exited = first_result.exit_status in (AgentExitStatus.FINISHED, AgentExitStatus.FAILED)
        if query_result.is_approved is not None or not has_exited:
            return QueryOutcome(query_result, first_result)
        first_usage = first_result.usage
        correction = f"An earlier answer to this could not be used: {query_result.comments}"
        retry_request = replace(
            request,
            prompt=f"{request.prompt}\n{correction}\n",
            directory=request.directory / _QUERY_RETRY_DIRECTORY,
            budget_usd=request.budget_usd and max(request.budget_usd - first_usage.cost_usd, MIN_BUDGET_USD),
        )
        retry_result = await self.executor.execute_query(
            retry_request, revision, schema, lambda action, usage: on_action(action, first_usage + usage)
        )
        total_usage = first_usage + retry_result.usage
        return QueryOutcome(query.parse_result(retry_result), replace(retry_result, usage=total_usage))

    def _build_agent_request(
        self, reservation: BudgetReservation, prompt: str, directory: Path, task: Task | None
    ) -> AgentRequest:
        settings, agent_registry = self.settings, self.settings.agent_registry
        is_preset = agent_registry.get_agent(reservation.agent).is_model
        idle_timeout = settings.idle_timeout or (_PRESET_IDLE_TIMEOUT_SECONDS if is_preset else None)
        variables = {
            "LOOMWORK_TASK": task.title if task else self.config.goal.title,
            "LOOMWORK_TASK_ID": task.id if task else "",
        }
        timeouts = ProcessTimeouts(settings.timeout, idle_timeout)
        return AgentRequest(
            reservation.agent,
            agent_registry,
            prompt,
            variables,
            timeouts,
            reservation.budget_usd,
            directory,
            has_port=self._has_port,
        )


def _get_attempt_name(attempt_spec: AttemptSpec) -> str:
    """Return a name that is unique in the run, and valid as a ref component and as a directory name."""
    task_id = attempt_spec.task.id
    if (slug := slugify(task_id)) != task_id:
        slug = f"{slug}-{compute_short_hash(task_id)}".lstrip("-")
    return f"{slug}.{attempt_spec.attempt}"
