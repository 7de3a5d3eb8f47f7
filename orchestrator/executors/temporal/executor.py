"""The `Executor` that runs jobs on worker nodes through Temporal."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from temporalio import activity

from loomwork.graders.cache.policy import ReusePolicy
from loomwork.graders.cache.results import ReuseScope
from loomwork.graders.checks import CheckResult
from loomwork.graders.runner import CheckRequest, FailureCallback
from loomwork.orchestrator.context import RELAYED_TOOL_PREFIXES, ProjectResources, ToolContext
from loomwork.orchestrator.executors.base import PENDING_JOBS_DIRECTORY, AttemptContext, ToolServer
from loomwork.orchestrator.executors.temporal.connection import call_through_portal, connect_to_temporal
from loomwork.orchestrator.executors.temporal.job_client import JobLostError, TemporalJobClient
from loomwork.orchestrator.executors.temporal.messages import (
    LANES_QUEUE,
    SLOTS_QUEUE,
    JobPayload,
    JobResultRef,
    RelayedToolCall,
    RemoteJob,
    RemoteQueryRequest,
    map_request_text,
)
from loomwork.orchestrator.executors.temporal.pending_jobs import PendingJobStore
from loomwork.orchestrator.executors.temporal.progress import JobProgress
from loomwork.orchestrator.executors.temporal.transport import GitTransport, resolve_transport_url
from loomwork.orchestrator.executors.temporal.workflows import (
    CALL_TOOL_ACTIVITY,
    JobWorkflow,
    ToolWorkflow,
    get_supervisor_queue_name,
)
from loomwork.orchestrator.settings import Settings
from loomwork.workers.agents.base import OUTPUT_FILE, PROMPT_FILE, ActionCallback, AgentResult, AgentUsage
from loomwork.workers.attempt import AgentRequest, AttemptRequest, AttemptResult
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Revision
from loomwork.workers.pool.pool import WorktreePool
from loomwork.workers.pool.retention import ObjectRetention

_STOP_TIMEOUT_SECONDS = 3.5
_TRANSFER_TIMEOUT_SECONDS = 3600
_POOL_SETTINGS = {
    "setup",
    "setup_timeout",
    "idle_timeout",
    "sandbox",
    "sandbox_writable",
    "project_directory",
}
_REF_BATCH_SIZE = 500
_RUN_ID_FILE = "remote-id"  # in the goal's state directory
_RECOVERED_REF_NAMESPACE = "rescued"  # for snapshots that worker nodes pushed, and no attempt collected


@dataclass(frozen=True)
class TemporalExecutor:
    settings: Settings
    goal_name: str
    job_client: TemporalJobClient
    transport: GitTransport
    pending_jobs: PendingJobStore
    redactor: SecretRedactor
    reuse_policy: ReusePolicy
    retention: ObjectRetention
    _notices: list[str] = field(default_factory=list)

    async def open(self) -> None:
        """Count the worker nodes and open the transport."""
        node_count = await self.job_client.count_worker_nodes(f"{self.settings.temporal_queue}-{SLOTS_QUEUE}")
        self._notices.append(
            f"Worker nodes: {node_count}"
            if node_count
            else "No worker node is connected yet. The run waits until `loomwork worker` is started on one."
        )
        await run_sync(self.transport.open, self.transport.repository.resolve_head().commit)

    async def close(self) -> None:
        """Cancel the jobs of earlier runs that were not resumed. Clear the transport if no job is pending."""
        with anyio.move_on_after(_STOP_TIMEOUT_SECONDS):
            for job in self.pending_jobs.task_ids_by_inherited_job:
                await self.job_client.cancel_and_wait(job)
                self.pending_jobs.remove_job(job)
        if self.pending_jobs.has_pending_jobs:
            self._notices.append(
                "Some worker nodes have not sent their work yet. This goal's next run collects that work."
            )
            return
        try:
            await run_sync(self._clear_transport)
        except InfrastructureError as error:
            self._notices.append(
                f"The transport was not cleared; this goal's next run retries. {error.problem}"
            )

    def drain_notices(self) -> list[str]:
        notices = self._notices.copy()
        self._notices.clear()
        return notices + self.reuse_policy.drain_notices()

    async def retain_objects(self, *object_ids: str) -> None:
        await run_sync(self.retention.retain_objects, object_ids)

    async def prepare_slots(self, revision: Revision, slot_count: int, log_directory: Path) -> None:
        """Do nothing: each worker node maintains its own pool."""

    async def execute_attempt(
        self, request: AttemptRequest, context: AttemptContext, on_action: ActionCallback
    ) -> AttemptResult:
        """Resume the task's pending job from an earlier run. Submit a new job if there is no result."""
        task_id, progress = context.task_id, JobProgress()
        while True:
            if not (job := self.pending_jobs.resume_job(task_id)):
                prompt = request.agent_request.prompt + await context.build_briefing(None)
                agent_request = self._redact_request(replace(request.agent_request, prompt=prompt))
                job = await self._upload_job(
                    replace(request, agent_request=agent_request),
                    request.parent,
                    request.start_tree,
                    context.session_id,
                )
                self.pending_jobs.save_job(job, task_id, AgentUsage())
            progress = JobProgress(progress.total_usage)
            if result := await self._wait_for_attempt(job, task_id, request, progress, on_action):
                return replace(result, agent_result=replace(result.agent_result, usage=progress.total_usage))

    async def _wait_for_attempt(
        self,
        job: RemoteJob,
        task_id: str,
        request: AttemptRequest,
        progress: JobProgress,
        on_action: ActionCallback,
    ) -> AttemptResult | None:
        """Wait for `job`, and record in `progress` the usage that no earlier run has journaled."""
        counted_usage = self.pending_jobs.get_counted_usage(job)

        def report_action(action: str, usage: AgentUsage) -> None:
            progress.record_action(action, usage - counted_usage)
            on_action(action, progress.total_usage)

        async def collect_result(result_ref: JobResultRef | None) -> AttemptResult | None:
            if result := await run_sync(self._collect_attempt_result, job, result_ref, request):
                report_action("", result.agent_result.usage)
            return result

        try:
            result_ref = await self.job_client.run_job(job, report_action)
        except JobLostError:
            self.pending_jobs.remove_job(job)
            raise
        except anyio.get_cancelled_exc_class():
            # If the worker node does not stop in time, the job stays pending and the next run collects it.
            self.pending_jobs.save_job(job, task_id, counted_usage + progress.current_usage)
            with anyio.move_on_after(_STOP_TIMEOUT_SECONDS, shield=True):
                await collect_result(await self.job_client.cancel_and_wait(job))
            raise
        with anyio.CancelScope(shield=True):
            result = await collect_result(result_ref)
        return result  # noqa: RET504 (mypy assumes that a cancel scope can suppress the return)

    async def execute_check(
        self, request: CheckRequest, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        result = await self.reuse_policy.run_check(
            request.check, partial(self._submit_check, request, on_failure)
        )
        await self.retain_objects(*filter(None, [result.rewritten_tree]))
        return result

    async def _submit_check(
        self, request: CheckRequest, on_failure: FailureCallback | None, reuse_scope: ReuseScope | None
    ) -> CheckResult:
        """Each worker node has its own check cache, since only that node can compare its environment."""
        revision = request.check.revision
        job = await self._upload_job(request, revision, revision.tree, reuse_scope=reuse_scope)

        def report_failure(test_name: str, _usage: AgentUsage) -> None:
            if on_failure and test_name:  # the action of a check is its latest failed test
                on_failure(test_name)

        try:
            result_ref = await self.job_client.run_job(job, report_failure if on_failure else None)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_STOP_TIMEOUT_SECONDS, shield=True):
                await self.job_client.cancel_job(job)
            raise
        return await self._fetch_result(result_ref, CheckResult, {OUTPUT_FILE: request.log})

    async def execute_query(
        self, request: AgentRequest, revision: Revision, schema: Mapping[str, Any], on_action: ActionCallback
    ) -> AgentResult:
        remote_request = RemoteQueryRequest(self._redact_request(request), revision, dict(schema))
        job = await self._upload_job(remote_request, revision, revision.tree)
        log_paths = _get_log_paths(request)
        try:
            result_ref = await self.job_client.run_job(job, on_action)
            return await self._fetch_result(result_ref, AgentResult, log_paths)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_STOP_TIMEOUT_SECONDS, shield=True):
                if result_ref := await self.job_client.cancel_and_wait(job):
                    agent_result = await self._fetch_result(result_ref, AgentResult, log_paths)
                    on_action("", agent_result.usage)
            raise

    def _clear_transport(self) -> None:
        """Fetch the snapshots that only the transport has, then delete all of this goal's refs there."""
        ref_prefix = f"refs/loomwork/{self.goal_name}"
        remote_refs = self.transport.close()
        local_commits = set(self.transport.repository.list_refs(ref_prefix).values())
        unfetched_names = [
            name
            for name, commit in remote_refs.items()
            if name.startswith("work/") and commit not in local_commits
        ]
        if unfetched_names:
            recovered_prefix = f"{ref_prefix}/{_RECOVERED_REF_NAMESPACE}"
            self.transport.fetch_refs(unfetched_names, recovered_prefix)
            self._notices.extend(
                f"A worker node sent work that did not land. The work is kept as {recovered_prefix}/{name}"
                for name in unfetched_names
            )
        for names in batched(remote_refs, _REF_BATCH_SIZE, strict=False):
            self.transport.push_refs(dict.fromkeys(names, ""))  # an empty commit id deletes the ref

    async def _upload_job(
        self,
        request: AttemptRequest | CheckRequest | RemoteQueryRequest,
        base: Revision,
        tree: str,
        session_id: str = "",
        reuse_scope: ReuseScope | None = None,
    ) -> RemoteJob:
        """Push `request`, `base` and `tree` to the transport. Return the job to submit to Temporal."""
        settings, job_name = self.settings, f"loomwork-{secrets.token_hex(10)}"
        pool_settings = settings.model_dump(include=_POOL_SETTINGS, exclude_unset=True)
        payload = JobPayload(request, pool_settings, session_id, reuse_scope)

        measurement = request.check.measurement if isinstance(request, CheckRequest) else None
        commits = [revision.commit for revision in (base, measurement and measurement.reference) if revision]

        def push_payload() -> str:
            commit = self.transport.create_payload_commit(
                payload.map_commands(self._replace_secrets_with_names), commits=commits, trees=[tree]
            )
            self.transport.push_refs({f"jobs/{job_name}": commit})
            return commit

        payload_commit = await run_sync(push_payload)
        queue_suffix = SLOTS_QUEUE if isinstance(request, AttemptRequest) else LANES_QUEUE
        execution_seconds = max(settings.timeout, settings.verify_timeout) + settings.setup_timeout
        # Doubled, since a check may be a pair, or is repeated if another process modified its lane.
        job_timeout_seconds = 2 * execution_seconds + _TRANSFER_TIMEOUT_SECONDS
        return RemoteJob(
            job_name,
            self.transport.run_id,
            self.transport.url,
            payload_commit,
            f"{settings.temporal_queue}-{queue_suffix}",
            settings.host_timeout,
            job_timeout_seconds,
        )

    async def _fetch_result[Result](
        self, result_ref: JobResultRef | None, result_type: type[Result], file_paths: Mapping[str, Path]
    ) -> Result:
        """Fetch a job's result, and write its log files to `file_paths`, which is keyed by file name."""
        if not result_ref:
            raise JobLostError(
                "A job was cancelled in Temporal from outside this run.",
                next_step="Run the same command again.",
            )
        return await run_sync(
            self.transport.fetch_payload, result_ref.name, result_ref.payload_commit, result_type, file_paths
        )

    def _collect_attempt_result(
        self, job: RemoteJob, result_ref: JobResultRef | None, request: AttemptRequest
    ) -> AttemptResult | None:
        """Fetch the result, if any, and point `request.ref` at its snapshot. Remove `job` from the store."""
        result = None
        if result_ref:
            result = self.transport.fetch_payload(
                result_ref.name,
                result_ref.payload_commit,
                AttemptResult,
                _get_log_paths(request.agent_request),
            )
            self.transport.repository.update_refs(
                f"update {request.ref} {result.snapshot_result.snapshot.work.commit}"
            )
        self.pending_jobs.remove_job(job)
        return result

    def _replace_secrets_with_names(self, command: str) -> str:
        """Replace the values of secret variables in `command` with references. Reject any other secret."""
        safe_command = self.redactor.replace_with_references(command)
        if (redacted := self.redactor.redact_credentials_text(safe_command)) != safe_command:
            raise InvalidRequestError(
                f"Command `{redacted}` contains a literal secret, which cannot be sent to worker nodes.",
                next_step="Set an environment variable on each worker node, and use its name in the command.",
            )
        return safe_command

    def _redact_request(self, request: AgentRequest) -> AgentRequest:
        """Save the redacted prompt locally, and return `request` with its credentials masked."""
        redactor = self.redactor
        request.directory.mkdir(parents=True, exist_ok=True)
        (request.directory / PROMPT_FILE).write_text(redactor.redact_text(request.prompt), encoding="utf-8")
        return map_request_text(request, lambda text: redactor.mask_credentials(redactor.restore_words(text)))


@asynccontextmanager
async def open_temporal_executor(
    settings: Settings,
    pool: WorktreePool,
    resources: ProjectResources,
    goal_name: str,
    tool_server: ToolServer,
    reuse_policy: ReusePolicy,
) -> AsyncIterator[TemporalExecutor]:
    """Yield an executor, and meanwhile answer the tool calls that worker nodes relay for their agents."""
    assert settings.transport
    goal_directory = resources.project.get_goal_directory(goal_name)
    if not (run_id_path := goal_directory / _RUN_ID_FILE).exists():
        write_atomically(run_id_path, secrets.token_hex(8))
    transport_url = resolve_transport_url(pool.repository, settings.transport)
    transport = GitTransport(pool.repository, transport_url, run_id_path.read_text())

    @activity.defn(name=CALL_TOOL_ACTIVITY)
    async def call_tool(call: RelayedToolCall) -> dict[str, Any]:
        assert call.session and call.name.startswith(RELAYED_TOOL_PREFIXES)
        context = ToolContext(resources, call.session)
        return await call_through_portal(
            connection.main_portal, partial(tool_server.call_tool, context, call.name, call.arguments)
        )

    async with connect_to_temporal(settings) as connection:
        executor = TemporalExecutor(
            settings,
            goal_name,
            TemporalJobClient(connection),
            transport,
            PendingJobStore(goal_directory / PENDING_JOBS_DIRECTORY),
            pool.runner.secrets,
            reuse_policy,
            pool.retention,
        )
        await executor.open()
        # With cached workflows, a restarted supervisor would wait for tasks routed to its dead process.
        async with connection.poll_queue(
            get_supervisor_queue_name(transport.run_id),
            workflows=[JobWorkflow, ToolWorkflow],
            activities=[call_tool],
            max_cached_workflows=0,
        ):
            try:
                yield executor
            finally:
                with anyio.CancelScope(shield=True):
                    await executor.close()


def _get_log_paths(request: AgentRequest) -> dict[str, Path]:
    return {name: request.directory / name for name in (OUTPUT_FILE, "setup.log")}
