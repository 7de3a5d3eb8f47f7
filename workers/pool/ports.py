"""Blocks of ports, leased across all runs of this user, so that parallel test servers do not collide."""

import socket
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.state_directory import ensure_private_directory

PORTS_PER_WORKTREE = 10
_BLOCK_START_PORTS = range(21_000, 31_000, PORTS_PER_WORKTREE)  # below the ephemeral port range


def lease_ports(exit_stack: ExitStack) -> int:
    """Return the first port of a free block, which stays leased until `exit_stack` closes."""
    lease_directory = ensure_private_directory("ports")
    for first_port in _BLOCK_START_PORTS:
        with suppress(Timeout), ExitStack() as lease:
            lease.enter_context(
                FileLock(lease_directory / f"{first_port}.lock", blocking=False, thread_local=False)
            )
            if all(map(_is_port_free, range(first_port, first_port + PORTS_PER_WORKTREE))):
                exit_stack.enter_context(lease.pop_all())
                return first_port
    raise InfrastructureError(
        f"No ports are free between {_BLOCK_START_PORTS.start} and {_BLOCK_START_PORTS.stop}.",
        next_step="Stop some servers, or use fewer workers.",
    )


def _is_port_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
