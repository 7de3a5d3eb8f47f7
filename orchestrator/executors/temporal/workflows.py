"""Temporal workflows, each with one activity. The supervisor process executes the workflow code."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from loomwork.orchestrator.executors.temporal.messages import JobResultRef, RelayedToolCall, RemoteJob

EXECUTE_JOB_ACTIVITY, CALL_TOOL_ACTIVITY = "perform", "call_tool"
TOOL_TIMEOUT = timedelta(seconds=30)
_MAX_ACTIVITY_ATTEMPTS = 10


@workflow.defn(name="JobWorkflow", sandboxed=False)
class JobWorkflow:
    @workflow.run
    async def run(self, job: RemoteJob) -> JobResultRef:
        result_ref: JobResultRef = await workflow.execute_activity(
            EXECUTE_JOB_ACTIVITY,
            job,
            result_type=JobResultRef,
            task_queue=job.queue,
            start_to_close_timeout=timedelta(seconds=job.execution_timeout_seconds),
            heartbeat_timeout=timedelta(seconds=job.heartbeat_timeout_seconds),
            retry_policy=RetryPolicy(
                maximum_attempts=_MAX_ACTIVITY_ATTEMPTS, maximum_interval=timedelta(seconds=2)
            ),
            # A cancelled activity still returns its partial work.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return result_ref


@workflow.defn(name="ToolWorkflow", sandboxed=False)
class ToolWorkflow:
    @workflow.run
    async def run(self, call: RelayedToolCall) -> dict[str, Any]:
        result: dict[str, Any] = await workflow.execute_activity(
            CALL_TOOL_ACTIVITY,
            call,
            start_to_close_timeout=TOOL_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return result


def get_supervisor_queue_name(run_id: str) -> str:
    return f"loomwork-run-{run_id}"
