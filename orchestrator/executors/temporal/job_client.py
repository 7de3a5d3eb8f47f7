"""The supervisor's Temporal client: starts, monitors and cancels jobs, retrying while the server is down."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loomwork.orchestrator.executors.temporal.connection import TemporalConnection
from loomwork.orchestrator.executors.temporal.messages import JobResultRef, RemoteJob
from loomwork.orchestrator.executors.temporal.progress import JobProgress
from loomwork.orchestrator.executors.temporal.workflows import JobWorkflow, get_supervisor_queue_name
from loomwork.workers.agents.base import ActionCallback
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.errors import InfrastructureError

_POLL_INTERVAL_SECONDS = 2
_WORKFLOW_TIMEOUT = timedelta(days=7)  # ends a job whose supervisor is never restarted
_TRANSIENT_STATUS_CODES = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


class JobLostError(InfrastructureError):
    """The job has ended without a result."""


@dataclass(frozen=True)
class TemporalJobClient:
    connection: TemporalConnection

    async def count_worker_nodes(self, queue: str) -> int:
        client = self.connection.client
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        response = await self._call_with_retry(partial(client.workflow_service.describe_task_queue, request))
        return len(response.pollers)

    async def run_job(self, job: RemoteJob, on_action: ActionCallback | None = None) -> JobResultRef | None:
        """Start `job` unless it exists, and wait. Return None if it was cancelled without a result."""
        with suppress(WorkflowAlreadyStartedError):
            await self._call_with_retry(
                lambda: self.connection.client.start_workflow(
                    JobWorkflow.run,
                    job,
                    id=job.name,
                    task_queue=get_supervisor_queue_name(job.run_id),
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    execution_timeout=_WORKFLOW_TIMEOUT,
                )
            )
        async with open_task_group() as task_group:
            if on_action:
                task_group.start_soon(self._poll_heartbeats, job, on_action)
            result_ref = await self._wait_for_result(job, on_action)
            task_group.cancel_scope.cancel()
        return result_ref

    async def cancel_job(self, job: RemoteJob) -> None:
        with suppress(InfrastructureError):  # the job has ended, or was never started
            await self._call_with_retry(self._get_workflow_handle(job).cancel)

    async def cancel_and_wait(self, job: RemoteJob) -> JobResultRef | None:
        await self.cancel_job(job)
        with suppress(InfrastructureError):
            return await self._wait_for_result(job)
        return None

    async def _wait_for_result(
        self, job: RemoteJob, on_action: ActionCallback | None = None
    ) -> JobResultRef | None:
        try:
            return await self._call_with_retry(self._get_workflow_handle(job).result)
        except WorkflowFailureError as failure:
            cause: BaseException = failure
            while cause.__cause__ and not isinstance(cause, ApplicationError):
                cause = cause.__cause__
            if isinstance(cause, CancelledError):
                return None
            if on_action and isinstance(cause, ApplicationError) and cause.details:
                on_action("", JobProgress.from_details(cause.details).total_usage)
            raise JobLostError(
                f"No worker node could execute the job {job.name}.",
                evidence=str(cause),
                next_step="Fix that error on the worker nodes, then run the same command again.",
            ) from None

    async def _poll_heartbeats(self, job: RemoteJob, on_action: ActionCallback) -> None:
        """Pass each new agent action to `on_action`. Heartbeats carry them, which keeps the history small."""
        last_details, decode_payloads = None, self.connection.client.data_converter.decode
        while True:
            await anyio.sleep(_POLL_INTERVAL_SECONDS)
            description = await self._call_with_retry(self._get_workflow_handle(job).describe)
            for activity in description.raw_description.pending_activities:
                details = await self._call_with_retry(
                    partial(decode_payloads, activity.heartbeat_details.payloads)
                )
                if details and details != last_details:
                    last_details, progress = details, JobProgress.from_details(details)
                    on_action(progress.action, progress.total_usage)

    def _get_workflow_handle(self, job: RemoteJob) -> WorkflowHandle[Any, JobResultRef]:
        return self.connection.client.get_workflow_handle_for(JobWorkflow.run, job.name)

    async def _call_with_retry[Result](self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Retry `call` after each transient error. Only the run's time limit bounds the retries."""
        while True:
            try:
                return await self.connection.call_on_client_loop(call)
            except RPCError as error:
                if error.status not in _TRANSIENT_STATUS_CODES:
                    raise InfrastructureError(
                        f"Temporal rejected a request: {error}.",
                        next_step="Check the namespace and permissions, then run the same command again.",
                    ) from None
            await anyio.sleep(1)
