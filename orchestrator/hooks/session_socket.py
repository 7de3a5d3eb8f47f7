"""Forwards a hook payload to the MCP server of the same host session, which has the compressor loaded.

The server listens on a Unix socket that is named after its parent process, the host. It sends `READY_MESSAGE`
on each connection. The request is the agent's name and the hook's environment, as NUL-terminated fields, then
an empty field and the payload. The response is one line, or nothing if the server declines the request.

This module runs on every tool call, so it imports neither `socket`, `json`, `re` nor `contextlib`.
"""

import _socket
import os
import stat

READY_MESSAGE = b"+"
# Not in the state directory: locating that takes longer than a call, and a socket's path has a length limit.
SOCKET_DIRECTORY = f"/tmp/loomwork-hooks-{os.getuid()}"
_READY_TIMEOUT_SECONDS = 0.25
_RESPONSE_TIMEOUT_SECONDS = 15  # leaves most of the host's timeout for compressing in this process


def is_socket_directory_private() -> bool:
    """Return whether only this user can access `SOCKET_DIRECTORY`, which any user could have created."""
    status = os.lstat(SOCKET_DIRECTORY)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def get_socket_path(host_pid: int) -> str:
    return f"{SOCKET_DIRECTORY}/{host_pid}"


def parse_request(request: bytes) -> tuple[str, dict[str, str], bytes]:
    """Return the agent's name, the hook's environment and the payload."""
    header, _, payload = request.partition(b"\0\0")
    agent, *assignments = os.fsdecode(header).split("\0")
    return agent, dict(assignment.partition("=")[::2] for assignment in assignments), payload


def forward_payload(agent: str, payload: bytes) -> bytes | None:
    """Return the server's response to `payload`, or None if there is no server or no complete response."""
    fields = (agent, *(f"{name}={value}" for name, value in os.environ.items()))
    try:
        if not is_socket_directory_private():
            return None
        response = _send_request(_find_socket_path(), os.fsencode("\0".join(fields)) + b"\0\0" + payload)
    except OSError:
        return None
    return response[:-1] if response.endswith(b"\n") else None


def _find_socket_path() -> str:
    if os.path.exists(path := get_socket_path(os.getppid())):
        return path
    # Debian's `sh -c` forks for the hook's command, whereas bash and zsh exec it.
    with open(f"/proc/{os.getppid()}/stat", "rb") as file:
        return get_socket_path(int(file.read().rpartition(b")")[2].split()[1]))


def _send_request(socket_path: str, request: bytes) -> bytes:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        # The kernel accepts connections for a stopped or busy server, so wait for the server's own message.
        connection.settimeout(_READY_TIMEOUT_SECONDS)
        connection.connect(socket_path)
        if connection.recv(len(READY_MESSAGE)) != READY_MESSAGE:
            return b""
        connection.settimeout(_RESPONSE_TIMEOUT_SECONDS)
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(2**16), b""))
    finally:
        connection.close()
