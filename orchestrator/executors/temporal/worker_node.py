"""Executes jobs on a worker node, with the same code as a local run."""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus
from anyio.to_thread import run_sync

from loomwork.graders.cache.results import CheckCache
from loomwork.graders.gate.screening import find_added_credentials
from loomwork.graders.runner import CheckRequest
from loomwork.orchestrator.context import ProjectResources, ToolContext, ToolRelay, open_project_resources
from loomwork.orchestrator.executors.base import ToolServer
from loomwork.orchestrator.executors.pools import create_pool, get_check_store
from loomwork.orchestrator.executors.temporal.messages import (
    JobPayload,
    JobResultRef,
    RemoteJob,
    RemoteQueryRequest,
    map_json_strings,
    map_request_text,
)
from loomwork.orchestrator.executors.temporal.outbox import (
    DeliveryError,
    SnapshotOutbox,
    list_unsent_snapshots,
)
from loomwork.orchestrator.executors.temporal.progress import JobProgress
from loomwork.orchestrator.executors.temporal.transport import GitTransport
from loomwork.orchestrator.settings import Settings
from loomwork.workers.agents.base import (
    MIN_BUDGET_USD,
    OUTPUT_FILE,
    AgentExitStatus,
    AgentResult,
    AgentUsage,
    ToolEndpoint,
)
from loomwork.workers.attempt import (
    AgentRequest,
    AttemptRequest,
    AttemptResult,
    run_attempt,
    run_query,
)
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import remove_path, write_atomically
from loomwork.workers.base.text import compute_short_hash
from loomwork.workers.git.client import Git
from loomwork.workers.git.models import Snapshot
from loomwork.workers.pool.leftovers import LEFTOVERS_DIRECTORY
from loomwork.workers.pool.pool import WorktreePool
from loomwork.workers.pool.snapshots import SnapshotResult
from loomwork.workers.processes.runner import ProcessRunner


@dataclass(frozen=True)
class JobExecution:
    """One execution of a job. Temporal starts another if this one fails or times out."""

    job: RemoteJob
    number: int
    progress: JobProgress
    create_relay: Callable[[str], ToolRelay]  # takes the session id
    cancel_scope: anyio.CancelScope  # cancelling it stops the job; the partial work is still pushed

    @property
    def name(self) -> str:
        return f"{self.job.name}-{self.number}"

    def localize_request(self, request: AgentRequest, directory: Path) -> AgentRequest:
        """Return `request` with this node's `directory`, and the budget that earlier executions left."""
        spent_usd, budget_usd = self.progress.previous_usage.cost_usd, request.budget_usd
        return replace(
            request,
            directory=directory,
            budget_usd=budget_usd and max(budget_usd - spent_usd, MIN_BUDGET_USD),
        )


@dataclass
class WorkerRepository:
    """A worker node's repository and worktree pools for one transport URL."""

    resources: ProjectResources
    url: str
    runner: ProcessRunner
    tool_server: ToolServer
    report_progress: Callable[[str], None]
    exit_stack: AsyncExitStack
    _pools_by_settings: dict[str, WorktreePool] = field(default_factory=dict)

    def recover_unsent_work(self) -> None:
        """Snapshot the slots of a crashed worker, and push each unsent snapshot whose run has not ended."""
        project = self.resources.project
        with closing(
            create_pool(project, Settings(sandbox=False), project.pool_directory, self.runner)
        ) as pool:
            for slot in pool.recover_slots():
                self.report_progress(f"The work in {slot} could not be saved, so that slot is kept.")
        for run_id, execution_name in list_unsent_snapshots(pool.repository):
            transport = GitTransport(pool.repository, self.url, run_id)
            try:
                SnapshotOutbox(transport, self.runner.secrets, self.report_progress).deliver_results(
                    execution_name, {}
                )
            except DeliveryError as error:
                self.report_progress(str(error))

    async def execute_job(self, execution: JobExecution) -> JobResultRef | None:
        """Execute the job and push its result. Return None if there is no result or the run has ended."""
        job, project = execution.job, self.resources.project
        fetch_transport = GitTransport(project.repository, self.url, job.run_id)
        payload = await run_sync(
            fetch_transport.fetch_payload, f"jobs/{job.name}", job.payload_commit, JobPayload
        )
        # Git tells the remote which commits its refs reach, so this ref keeps the next fetch incremental.
        await run_sync(
            project.repository.git.is_successful, "update-ref", "refs/loomwork-latest", job.payload_commit
        )
        payload = payload.map_commands(self._resolve_secrets)
        job_directory = project.state_directory / "jobs" / execution.name
        pool = self._get_pool(payload)
        transport = replace(fetch_transport, repository=pool.repository)
        outbox = SnapshotOutbox(transport, self.runner.secrets, self.report_progress)
        create_result_commit = None
        match payload.request:
            case AttemptRequest() as request:
                result = await self._execute_attempt(
                    execution,
                    pool,
                    replace(request, ref=outbox.get_unsent_ref(execution.name)),
                    job_directory,
                    payload.session_id,
                )
                snapshot, withheld_paths = await run_sync(
                    outbox.strip_secret_files, execution.name, result.snapshot_result.snapshot
                )
                result = replace(
                    result,
                    agent_result=replace(result.agent_result, usage=execution.progress.total_usage),
                    snapshot_result=replace(
                        result.snapshot_result, snapshot=snapshot, withheld_paths=withheld_paths
                    ),
                )
                create_result_commit = partial(
                    transport.create_payload_commit,
                    result,
                    commits=[result.snapshot_result.snapshot.work.commit],
                )
            case CheckRequest() as request:
                with execution.cancel_scope:
                    check_result = await CheckCache(pool, get_check_store(project)).run_check(
                        replace(request, log=job_directory / OUTPUT_FILE),
                        payload.reuse_scope,
                        lambda name: execution.progress.record_action(
                            self.runner.secrets.redact_text(name), AgentUsage()
                        ),
                    )
                    await run_sync(self._reject_written_secrets, pool, request, check_result.rewritten_tree)
                    create_result_commit = partial(
                        transport.create_payload_commit,
                        check_result,
                        trees=list(filter(None, [check_result.rewritten_tree])),
                    )
            case RemoteQueryRequest(agent_request, revision, schema):
                agent_request = self._localize_request(execution, agent_request, job_directory)
                agent_result = AgentResult(AgentExitStatus.INTERRUPTED)
                with execution.cancel_scope:
                    agent_result = await run_query(
                        pool, agent_request, revision, schema, execution.progress.record_action
                    )
                answer = map_json_strings(agent_result.answer, self.runner.secrets.mask_credentials)
                create_result_commit = partial(
                    transport.create_payload_commit,
                    replace(agent_result, answer=answer, usage=execution.progress.total_usage),
                )
        result_ref = None
        if create_result_commit:
            result_commit = await run_sync(partial(create_result_commit, files=job_directory.glob("*.*")))
            result_ref = JobResultRef(f"results/{execution.name}", result_commit)
            if not await run_sync(
                outbox.deliver_results, execution.name, {result_ref.name: result_ref.payload_commit}
            ):
                result_ref = None
        if (leftovers_directory := job_directory / LEFTOVERS_DIRECTORY).exists():
            self.report_progress(f"Files that are excluded from the snapshot are in {leftovers_directory}")
        else:
            await run_sync(remove_path, job_directory)
        return result_ref

    async def _execute_attempt(
        self,
        execution: JobExecution,
        pool: WorktreePool,
        request: AttemptRequest,
        directory: Path,
        session_id: str,
    ) -> AttemptResult:
        @asynccontextmanager
        async def provision_slot(slot_directory: Path) -> AsyncIterator[tuple[ToolEndpoint, str]]:
            with self.tool_server.open_endpoint(
                ToolContext(
                    self.resources, session_id, slot_directory, relay=execution.create_relay(session_id)
                )
            ) as endpoint:
                yield endpoint, ""

        repository = pool.repository
        agent_request = self._localize_request(execution, request.agent_request, directory)
        await run_sync(agent_request.agent_registry.require_installed, agent_request.agent)
        with execution.cancel_scope:
            return await run_attempt(
                pool,
                replace(request, agent_request=agent_request),
                provision_slot,
                execution.progress.record_action,
            )
        # The attempt was cancelled. Return the snapshot that it saved, or else its start tree.
        snapshot_revision = repository.resolve_revision(request.ref) or repository.create_commit(
            request.start_tree, [request.parent.commit], "Snapshot"
        )
        return AttemptResult(
            AgentResult(AgentExitStatus.INTERRUPTED),
            SnapshotResult(Snapshot(snapshot_revision, request.parent)),
        )

    def _localize_request(
        self, execution: JobExecution, request: AgentRequest, job_directory: Path
    ) -> AgentRequest:
        return map_request_text(
            execution.localize_request(request, job_directory), self.runner.secrets.resolve_references
        )

    def _reject_written_secrets(
        self, pool: WorktreePool, request: CheckRequest, rewritten_tree: str | None
    ) -> None:
        original_tree = request.check.revision.tree
        if rewritten_tree and (
            secret_paths := find_added_credentials(
                pool.repository, self.runner.secrets, original_tree, rewritten_tree
            )
        ):
            raise InvalidRequestError(
                f"The verify command wrote a secret into {', '.join(secret_paths)}, which git tracks.",
                next_step="Change the verify command to write the secret to an ignored file.",
            )

    def _resolve_secrets(self, command: str) -> str:
        command = self.runner.secrets.resolve_references(command)
        if secret_match := re.search(r"\[secret (\w+)\]", command):
            raise InvalidRequestError(
                f"A command needs the secret ${secret_match[1]}, which is not set on this worker node.",
                next_step=f"Set {secret_match[1]} in the environment of each worker.",
            )
        return command

    def _get_pool(self, payload: JobPayload) -> WorktreePool:
        if (key := json.dumps(payload.settings, sort_keys=True)) not in self._pools_by_settings:
            project = self.resources.project
            pool = create_pool(project, Settings(**payload.settings), project.pool_directory, self.runner)
            self._pools_by_settings[key] = self.exit_stack.enter_context(closing(pool))
        return self._pools_by_settings[key]


class WorkerNode:
    def __init__(
        self,
        directory: Path,
        runner: ProcessRunner,
        tool_server: ToolServer,
        report_progress: Callable[[str], None],
        task_group: TaskGroup,
    ) -> None:
        self._directory = directory
        self._shared_dependencies = runner, tool_server, report_progress
        self._task_group = task_group
        self._repositories_by_url: dict[str, WorkerRepository] = {}
        self._open_lock = anyio.Lock()

    async def recover_unsent_work(self) -> None:
        for url_file in self._directory.glob("*/transport"):
            await run_sync((await self._open_repository(url_file.read_text())).recover_unsent_work)

    async def execute_job(self, execution: JobExecution) -> JobResultRef | None:
        is_sha256 = len(execution.job.payload_commit) == 64  # a SHA-1 commit id has 40 digits
        repository = await self._open_repository(execution.job.transport, is_sha256=is_sha256)
        return await repository.execute_job(execution)

    async def _open_repository(self, url: str, *, is_sha256: bool = False) -> WorkerRepository:
        root = self._directory / compute_short_hash(url)

        async def keep_repository_open(task_status: TaskStatus[WorkerRepository]) -> None:
            async with (
                open_project_resources(root, is_for_run=True) as resources,
                AsyncExitStack() as exit_stack,
            ):
                task_status.started(WorkerRepository(resources, url, *self._shared_dependencies, exit_stack))
                await anyio.sleep_forever()

        async with self._open_lock:
            if url not in self._repositories_by_url:
                format_option = f"--object-format={'sha256' if is_sha256 else 'sha1'}"
                if not (root / "transport").exists():
                    await run_sync(Git(self._directory).run, "init", "--quiet", format_option, root.name)
                    write_atomically(root / "transport", url)
                self._repositories_by_url[url] = await self._task_group.start(keep_repository_open)
        return self._repositories_by_url[url]
