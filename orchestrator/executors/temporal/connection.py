"""Connects to Temporal. Its client requires asyncio, so it runs on a portal thread beside the trio loop."""

import logging
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal
from anyio.to_thread import run_sync
from temporalio.client import Client, TLSConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.worker import Worker

from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.errors import InfrastructureError


async def call_through_portal[Result](
    portal: BlockingPortal, call: Callable[[], Awaitable[Result]]
) -> Result:
    """Await `call` on `portal`'s event loop. Only worker threads block, so the two loops cannot deadlock."""
    run_in_thread = partial(run_sync, limiter=anyio.CapacityLimiter(math.inf))
    future = await run_in_thread(portal.start_task_soon, call)
    try:
        result: Result = await run_in_thread(future.result, abandon_on_cancel=True)
        return result
    finally:
        if not future.done():
            with anyio.CancelScope(shield=True):
                await run_in_thread(future.cancel)


@dataclass(frozen=True)
class TemporalConnection:
    client: Client
    temporal_portal: BlockingPortal  # to the client's asyncio loop
    main_portal: BlockingPortal  # to the main trio loop

    async def call_on_client_loop[Result](self, call: Callable[[], Awaitable[Result]]) -> Result:
        return await call_through_portal(self.temporal_portal, call)

    @asynccontextmanager
    async def poll_queue(self, queue: str, **options: Any) -> AsyncIterator[None]:
        """Run a Temporal worker on `queue`. On exit, cancel its running activities and wait for them."""

        async def create_worker() -> Worker:
            return Worker(self.client, task_queue=queue, **options)

        async def run_worker() -> None:
            with anyio.CancelScope(shield=True):
                try:
                    await self.call_on_client_loop(worker.run)
                except RuntimeError as error:
                    raise _create_connection_error(
                        f"Polling the Temporal task queue {queue} failed.", error
                    ) from None

        worker = await self.call_on_client_loop(create_worker)
        async with open_task_group() as task_group:
            task_group.start_soon(run_worker)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self.call_on_client_loop(worker.shutdown)


@asynccontextmanager
async def connect_to_temporal(settings: Settings) -> AsyncIterator[TemporalConnection]:
    # Agents must not inherit the key, which would let them submit jobs to any worker node.
    os.environ.pop("LOOMWORK_TEMPORAL_API_KEY", None)
    tls_paths = (settings.temporal_ca, settings.temporal_cert, settings.temporal_key)
    ca_certificate, certificate, private_key = (
        path.expanduser().read_bytes() if path else None for path in tls_paths
    )
    tls_config = TLSConfig(
        server_root_ca_cert=ca_certificate, client_cert=certificate, client_private_key=private_key
    )
    connect_client = partial(
        Client.connect,
        settings.temporal or "",
        namespace=settings.temporal_namespace,
        api_key=settings.temporal_api_key.get_secret_value() if settings.temporal_api_key else None,
        tls=tls_config if settings.temporal_tls or settings.temporal_api_key or any(tls_paths) else False,
        # The SDK's log lines would be interleaved with the run's log.
        runtime=Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off"))),
    )
    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    with start_blocking_portal() as temporal_portal:
        try:
            client = await call_through_portal(temporal_portal, connect_client)
        except (RuntimeError, ValueError) as error:
            raise _create_connection_error(
                f"Temporal cannot be reached at {settings.temporal}.", error
            ) from None
        async with open_task_group() as task_group:
            yield TemporalConnection(client, temporal_portal, await task_group.start(_serve_portal))
            task_group.cancel_scope.cancel()


async def _serve_portal(task_status: TaskStatus[BlockingPortal]) -> None:
    async with BlockingPortal() as portal:
        task_status.started(portal)
        await anyio.sleep_forever()


def _create_connection_error(problem: str, error: Exception) -> InfrastructureError:
    return InfrastructureError(
        problem,
        evidence=str(error.__cause__ or error)[:500],
        next_step="Check the Temporal address, namespace, TLS settings and API key.",
    )
