"""Runs an interactive program in the user's terminal."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from loomwork.workers.base.errors import InfrastructureError


async def run_in_foreground(argv: Sequence[str], environment: Mapping[str, str] | None = None) -> int:
    """Return the exit code, or 128 + N after signal N. SIGINT is not forwarded: the terminal sends it."""

    async def forward_signals() -> None:
        async for signal_number in signals:
            if signal_number != signal.SIGINT:
                with suppress(ProcessLookupError):
                    process.send_signal(signal_number)

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        try:
            process = await anyio.open_process(argv, stdin=None, stdout=None, stderr=None, env=environment)
        except OSError as error:
            raise InfrastructureError(
                f"`{argv[0]}` cannot be started: {error.strerror}.",
                next_step="Check the program's name and your PATH.",
            ) from None
        async with process, anyio.create_task_group() as task_group:
            task_group.start_soon(forward_signals)
            exit_code = await process.wait()
            task_group.cancel_scope.cancel()
    return exit_code if exit_code >= 0 else 128 - exit_code
