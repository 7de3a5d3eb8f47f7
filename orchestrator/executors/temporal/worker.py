"""The worker process: polls Temporal's task queues and executes jobs until it is stopped."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from filelock import FileLock, Timeout
from temporalio import activity
from temporalio.exceptions import ApplicationError, TemporalError

from loomwork.orchestrator.context import ToolRelay
from loomwork.orchestrator.executors.base import ToolServerFactory
from loomwork.orchestrator.executors.disk_usage import apply_pool_limits, describe_eviction
from loomwork.orchestrator.executors.pools import open_runner
from loomwork.orchestrator.executors.temporal.connection import TemporalConnection, connect_to_temporal
from loomwork.orchestrator.executors.temporal.messages import (
    LANES_QUEUE,
    PROTOCOL_VERSION,
    SLOTS_QUEUE,
    JobResultRef,
    RelayedToolCall,
    RemoteJob,
)
from loomwork.orchestrator.executors.temporal.outbox import DeliveryError
from loomwork.orchestrator.executors.temporal.progress import JobProgress
from loomwork.orchestrator.executors.temporal.worker_node import JobExecution, WorkerNode
from loomwork.orchestrator.executors.temporal.workflows import (
    EXECUTE_JOB_ACTIVITY,
    TOOL_TIMEOUT,
    ToolWorkflow,
    get_supervisor_queue_name,
)
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.errors import InvalidRequestError, convert_to_user_error
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.state_directory import ensure_private_directory
from loomwork.workers.sandbox import describe_missing_sandbox

_HEARTBEAT_INTERVAL = timedelta(seconds=0.5)  # heartbeat responses also deliver cancellation
_MAX_ARGUMENT_LENGTH = 20_000


async def run_worker_node(
    settings: Settings,
    slots: int,
    lanes: int,
    report_progress: Callable[[str], None],
    stop_event: anyio.Event,
    open_tool_server: ToolServerFactory,
) -> None:
    state_directory = ensure_private_directory("remote")
    async with AsyncExitStack() as stack:
        try:
            stack.enter_context(FileLock(state_directory / "worker.lock", blocking=False, thread_local=False))
        except Timeout:
            raise InvalidRequestError(
                f"A worker is already running in {state_directory.parent}.",
                next_step="Increase that worker's --slots, or give the new worker another LOOMWORK_HOME.",
            ) from None
        runner = stack.enter_context(open_runner(state_directory))
        connection = await stack.enter_async_context(connect_to_temporal(settings))
        tool_server = await stack.enter_async_context(open_tool_server())
        task_group = await stack.enter_async_context(open_task_group())
        stack.callback(task_group.cancel_scope.cancel)
        node = WorkerNode(state_directory, runner, tool_server, report_progress, task_group)
        await node.recover_unsent_work()
        for notice in describe_eviction(await anyio.to_thread.run_sync(apply_pool_limits, settings)):
            report_progress(notice)
        if sandbox_notice := describe_missing_sandbox():
            report_progress(sandbox_notice)
        execute_job = _JobActivity(connection, node, runner.secrets, report_progress).execute_job
        for queue, max_concurrent_jobs in ((SLOTS_QUEUE, slots), (LANES_QUEUE, lanes)):
            if max_concurrent_jobs:
                queue_poller = connection.poll_queue(
                    f"{settings.temporal_queue}-{queue}",
                    activities=[execute_job],
                    max_concurrent_activities=max_concurrent_jobs,
                    max_heartbeat_throttle_interval=_HEARTBEAT_INTERVAL,
                )
                await stack.enter_async_context(queue_poller)
        report_progress(f"Joined {settings.temporal} with {slots} slots and {lanes} lanes.")
        await stop_event.wait()


class _JobActivity:
    """The Temporal activity. It runs on the asyncio loop, and executes each job on the main trio loop."""

    def __init__(
        self,
        connection: TemporalConnection,
        node: WorkerNode,
        redactor: SecretRedactor,
        report_progress: Callable[[str], None],
    ) -> None:
        self._connection = connection
        self._node = node
        self._redact_text = redactor.redact_text
        self._report_progress = report_progress

    @activity.defn(name=EXECUTE_JOB_ACTIVITY)
    async def execute_job(self, job: RemoteJob) -> JobResultRef:
        main_portal, execution_number = self._connection.main_portal, activity.info().attempt
        progress = JobProgress.from_details(activity.info().heartbeat_details)

        async def execute_on_main_loop(
            task_status: TaskStatus[anyio.CancelScope],
        ) -> JobResultRef | Exception | None:
            task_status.started(scope := anyio.CancelScope())
            try:
                if job.protocol_version != PROTOCOL_VERSION:
                    raise InvalidRequestError(
                        f"The run uses protocol version {job.protocol_version}; "
                        f"this worker uses {PROTOCOL_VERSION}.",
                        next_step="Install the same Loomwork version on all machines.",
                    )
                self._report_progress(f"{job.name}, execution {execution_number}: started")
                return await self._node.execute_job(
                    JobExecution(job, execution_number, progress, partial(self._create_relay, job), scope)
                )
            except Exception as error:
                return error

        # The waits ignore cancellation, since a cancelled execution must still save and push its work.
        start_future = asyncio.ensure_future(asyncio.to_thread(main_portal.start_task, execute_on_main_loop))
        await _wait_with_heartbeats(start_future, progress, lambda: None)
        future, scope = start_future.result()
        result_future = asyncio.wrap_future(future)
        cancel_execution = partial(
            asyncio.get_running_loop().run_in_executor, None, main_portal.call, scope.cancel
        )
        if activity.is_cancelled():
            cancel_execution()
        await _wait_with_heartbeats(result_future, progress, cancel_execution)
        activity.heartbeat(*progress.details)  # the final usage, for a retry on another worker node
        return self._return_or_raise_outcome(job, result_future.result(), progress)

    def _return_or_raise_outcome(
        self, job: RemoteJob, outcome: JobResultRef | Exception | None, progress: JobProgress
    ) -> JobResultRef:
        cancellation = activity.cancellation_details()
        if isinstance(outcome, Exception):
            message = self._redact_text(
                f"On {socket.gethostname()}: {convert_to_user_error(outcome) or repr(outcome)}"
            )[:2000]
            self._report_progress(f"{job.name}: {message}")
            raise ApplicationError(
                message, *progress.details, non_retryable=isinstance(outcome, DeliveryError)
            )
        self._report_progress(f"{job.name}: {'stopped' if cancellation else 'done'}")
        if cancellation and not (cancellation.cancel_requested and outcome):
            raise asyncio.CancelledError  # unless the run requested it, Temporal retries on another node
        if not outcome:
            raise ApplicationError("The job's run has ended.", non_retryable=True)
        return outcome

    def _create_relay(self, job: RemoteJob, session_id: str) -> ToolRelay:
        async def relay_tool_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
            call = RelayedToolCall(
                session_id, name, {key: self._redact_argument(value) for key, value in arguments.items()}
            )
            try:
                return await self._connection.call_on_client_loop(
                    lambda: self._connection.client.execute_workflow(
                        ToolWorkflow.run,
                        call,
                        id=f"{job.name}-tool-{secrets.token_hex(4)}",
                        task_queue=get_supervisor_queue_name(job.run_id),
                        execution_timeout=TOOL_TIMEOUT,
                    )
                )
            except TemporalError:
                message = "The project's memory is currently unavailable. Continue without the memory tools."
                return {"content": [{"type": "text", "text": message}], "isError": True}

        return relay_tool_call

    def _redact_argument(self, value: object) -> object:
        if isinstance(value, list):
            return list(map(self._redact_argument, value))
        return (
            self._redact_text(str(value))[:_MAX_ARGUMENT_LENGTH] if isinstance(value, str | dict) else value
        )


async def _wait_with_heartbeats(
    future: asyncio.Future[Any], progress: JobProgress, on_cancel: Callable[[], object]
) -> None:
    """Send heartbeats until `future` is done. On cancellation, call `on_cancel` and keep waiting."""
    while not future.done():
        activity.heartbeat(*progress.details)
        try:
            await asyncio.wait([future], timeout=_HEARTBEAT_INTERVAL.total_seconds())
        except asyncio.CancelledError:
            on_cancel()
