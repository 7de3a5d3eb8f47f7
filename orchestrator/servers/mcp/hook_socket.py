"""Answers a host session's compression hooks from its stdio MCP server. See `hooks.session_socket`.

Each session has its own server, so suspending a session delays no other. After any failure here, the hook
compresses in its own process.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import SocketStream

from loomwork.orchestrator.hooks import session_socket


async def serve_session_hooks() -> None:
    """Serve until cancelled, or return if the socket cannot be created."""
    with suppress(OSError):
        (directory := Path(session_socket.SOCKET_DIRECTORY)).mkdir(mode=0o700, exist_ok=True)
        if not session_socket.is_socket_directory_private():
            return
        _remove_stale_sockets(directory)
        socket_path = Path(session_socket.get_socket_path(os.getppid()))
        async with await anyio.create_unix_listener(socket_path) as listener:
            socket_status = socket_path.stat()
            try:
                await listener.serve(_handle_connection)
            finally:
                # A later server of the same host replaces the socket, which is then its own to remove.
                with suppress(FileNotFoundError):
                    if os.path.samestat(socket_status, socket_path.stat()):
                        socket_path.unlink()


def _remove_stale_sockets(directory: Path) -> None:
    """Remove the sockets that killed servers left, once their hosts have exited."""
    for path in directory.glob("[1-9]*"):
        try:
            os.kill(int(path.name), 0)
        except OSError, ValueError, OverflowError:
            path.unlink(missing_ok=True)


async def _handle_connection(stream: SocketStream) -> None:
    with suppress(Exception):  # must not end the MCP server; the hook repeats the call and reports a bug
        async with stream:
            await stream.send(session_socket.READY_MESSAGE)
            request = b"".join([chunk async for chunk in stream])
            if response := await anyio.to_thread.run_sync(_build_response, request, abandon_on_cancel=True):
                await stream.send(response + b"\n")


def _build_response(request: bytes) -> bytes | None:
    """Return None if the hook would store the original in another state directory than this process."""
    from loomwork.orchestrator.hooks.handler import handle_hook_payload

    agent, environment, payload = session_socket.parse_request(request)
    paths = _get_state_variables(environment)
    # A relative path depends on the working directory, which the two processes need not share.
    if paths != _get_state_variables(os.environ) or not all(map(os.path.isabs, filter(None, paths))):
        return None
    return handle_hook_payload(agent, payload, environment)


def _get_state_variables(environment: Mapping[str, str]) -> list[str]:
    """Return the values in `environment` that select the state directory."""
    names = ("LOOMWORK_HOME",) if environment.get("LOOMWORK_HOME") else ("XDG_DATA_HOME", "HOME")
    return [environment.get(name, "") for name in names]
