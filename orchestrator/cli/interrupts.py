"""Handles SIGINT, SIGTERM and SIGHUP for every command, and runs the commands' event loops."""

import _thread
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from loomwork.orchestrator.run.exit_codes import INTERRUPTED_EXIT_CODE

if TYPE_CHECKING:
    import anyio

_SHUTDOWN_TIMEOUT_SECONDS = 4.5

# Set while an event loop exists. An exception raised inside its scheduler can lose a task's wake-up.
_request_stop: Callable[[], None] | None = None


def install_signal_handlers() -> None:
    signal.signal(signal.SIGINT, _handle_signal)
    signal.signal(signal.SIGTERM, _handle_signal)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _handle_signal)


def _handle_signal(*_: object) -> None:
    # Use `_thread`, since `threading` acquires locks that the interrupted code may hold.
    _thread.start_new_thread(_exit_after_shutdown_timeout, ())
    if not _request_stop:
        raise KeyboardInterrupt
    _request_stop()


def _exit_after_shutdown_timeout() -> None:
    """Force an exit. This is safe: the watchdog terminates the agents, and the next run saves their slots."""
    time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(INTERRUPTED_EXIT_CODE)


def run_async_with_stop_event[Result](
    operation: Callable[[anyio.Event], Awaitable[Result]],
) -> tuple[Result, bool]:
    """Run `operation` with an event that a signal sets. Return its result, and whether a signal arrived."""
    import anyio
    import trio

    from loomwork.workers.processes.clock import ActiveClock

    global _request_stop
    was_interrupted = False
    notify_loop: Callable[[], None] | None = None

    def request_stop() -> None:
        nonlocal was_interrupted
        was_interrupted = True
        if notify_loop:
            with suppress(trio.RunFinishedError):
                notify_loop()

    async def run_operation() -> Result:
        nonlocal notify_loop
        stop_event, token = anyio.Event(), trio.lowlevel.current_trio_token()
        notify_loop = lambda: token.run_sync_soon(stop_event.set)  # noqa: E731
        if was_interrupted:
            stop_event.set()
        return await operation(stop_event)

    _request_stop = request_stop
    try:
        result = anyio.run(run_operation, backend="trio", backend_options={"clock": ActiveClock()})
    finally:
        _request_stop = None
    return result, was_interrupted


def run_async[Result](operation: Callable[[], Awaitable[Result]]) -> Result:
    """Run `operation`. A signal cancels it, and raises KeyboardInterrupt after the event loop has closed."""
    from loomwork.workers.base.concurrency import open_task_group

    results: list[Result] = []

    async def run_until_stopped(stop_event: anyio.Event) -> None:
        async def cancel_on_stop() -> None:
            await stop_event.wait()
            task_group.cancel_scope.cancel()

        async with open_task_group() as task_group:
            task_group.start_soon(cancel_on_stop)
            results.append(await operation())
            task_group.cancel_scope.cancel()

    _, was_interrupted = run_async_with_stop_event(run_until_stopped)
    if was_interrupted:
        raise KeyboardInterrupt
    return results[0]
