"""The hook that `setup` installs, with and without its session's MCP server. The test process is the host."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import anyio
import pytest

from loomwork.compress import RecallStore, recall
from loomwork.compress.adapters.tool_output import read_saved_output
from loomwork.orchestrator.hooks import get_hook_command, session_socket
from loomwork.orchestrator.servers.mcp.hook_socket import (
    _build_response,
    _remove_stale_sockets,
    serve_session_hooks,
)
from loomwork.workers.sandbox.bubblewrap import SandboxMode, build_sandbox_argv
from tests.support.mcp_client import connect_mcp_client

OUTPUT = "".join(f"tests/test_a.py::test_{number} PASSED  [ 50%]\n" for number in range(450))
SECRET = "correct-horse-9271"
MAX_CALL_COUNT = 20


def run_hook(harness, output=OUTPUT, shell_template="exec {}", **variables):
    """Return the hook's response, and whether it came from the server."""
    event = {
        "hook_event_name": "PostToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": "pytest"},
        "tool_response": {"stdout": output, "stderr": "", "interrupted": False},
    }
    python, *arguments = get_hook_command()
    result = subprocess.run(
        shell_template.format(shlex.join([python, "-X", "importtime", *arguments, "claude"])),
        shell=True,
        input=json.dumps(event),
        env=harness.environment | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    return result.stdout, not modules & {"json", "re", "socket"}


def get_server_response(harness, **options):
    """Repeat the call until the server answers it: a hook skips a server that is starting or overloaded."""
    results = (run_hook(harness, **options) for _ in range(MAX_CALL_COUNT))
    return next(response for response, is_from_server in results if is_from_server)


def recall_original(response, state_directory):
    handle = re.search(r"recall:(\w+)", response)[1]
    return recall(handle, store=RecallStore(state_directory / "recall")).decode()


@pytest.fixture
def socket_directory(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # `tmp_path` may be too long for a socket
        monkeypatch.setattr(session_socket, "SOCKET_DIRECTORY", directory)
        yield Path(directory)


def test_response_is_the_same_with_a_running_stopped_or_killed_server(harness):
    with connect_mcp_client(harness) as client:
        response = get_server_response(harness)
        assert recall_original(response, harness.state_directory) == OUTPUT
        if sys.platform == "linux":
            assert get_server_response(harness, shell_template="{}; true") == response  # the shell forks
        (savings_log := next(harness.state_directory.glob("meter/*"))).write_text("")
        client.process.send_signal(signal.SIGSTOP)
        try:
            assert run_hook(harness) == (response, False)
        finally:
            client.process.send_signal(signal.SIGCONT)
        assert get_server_response(harness, output="short") == "{}"
        assert len(savings_log.read_text().splitlines()) == 1
        client.process.kill()
    assert run_hook(harness) == (response, False)


def test_server_uses_the_secrets_and_state_directory_of_the_hook(harness):
    with connect_mcp_client(harness):
        assert get_server_response(harness, output=OUTPUT + SECRET, DEPLOY_TOKEN=SECRET) == "{}"
        assert not (harness.state_directory / "recall").exists()
        response, is_from_server = run_hook(harness, LOOMWORK_HOME=str(harness.directory / "other"))
        assert recall_original(response, harness.directory / "other") == OUTPUT and not is_from_server
    assert not os.path.exists(session_socket.get_socket_path(os.getpid()))


@pytest.mark.parametrize(("sent", "expected"), [(b"{}\n", b"{}"), (b'{"output": "trunc', None), (b"", None)])
def test_only_a_complete_response_is_used(socket_directory, monkeypatch, sent, expected):
    monkeypatch.setattr(session_socket, "_READY_TIMEOUT_SECONDS", 60)
    monkeypatch.setenv("VALUE", "a=b\n\udcff")

    def handle_connection():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            connection.sendall(session_socket.READY_MESSAGE)
            request = stream.read()
            connection.sendall(sent)
        return session_socket.parse_request(request)

    socket_path = session_socket.get_socket_path(os.getppid())
    with (
        socket.create_server(socket_path, family=socket.AF_UNIX) as listener,
        ThreadPoolExecutor() as executor,
    ):
        listener.settimeout(60)
        request = executor.submit(handle_connection)
        assert session_socket.forward_payload("codex", b"\0\0payload") == expected
        assert request.result() == ("codex", dict(os.environ), b"\0\0payload")


@pytest.mark.parametrize("is_owner", [True, False])
def test_directory_that_another_user_can_access_is_not_used(socket_directory, monkeypatch, is_owner):
    if is_owner:
        socket_directory.chmod(0o777)
    else:
        monkeypatch.setattr(os, "getuid", lambda: socket_directory.stat().st_uid + 1)

    async def serve_with_timeout():
        with anyio.fail_after(60):
            await serve_session_hooks()

    anyio.run(serve_with_timeout, backend="trio")
    socket_path = session_socket.get_socket_path(os.getppid())
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        assert session_socket.forward_payload("claude", b"{}") is None
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_server_removes_only_the_sockets_of_exited_hosts(socket_directory):
    with subprocess.Popen(["true"]) as exited_host:
        pass
    for pid in (exited_host.pid, os.getpid()):
        (socket_directory / str(pid)).touch()
    _remove_stale_sockets(socket_directory)
    assert [path.name for path in socket_directory.iterdir()] == [str(os.getpid())]


def test_exiting_server_keeps_the_socket_of_a_later_server(socket_directory):
    socket_path = Path(session_socket.get_socket_path(os.getppid()))

    def list_inodes():
        return [entry.inode() for entry in os.scandir(socket_directory)]

    async def is_ready():
        with suppress(ConnectionRefusedError):
            async with await anyio.connect_unix(socket_path) as stream:
                return await stream.receive() == session_socket.READY_MESSAGE

    async def start_server(task_group):
        previous_inodes = list_inodes()
        task_group.start_soon(serve_session_hooks)
        while list_inodes() in ([], previous_inodes):
            await anyio.sleep(0.01)
        while not await is_ready():  # the file exists before the server listens
            await anyio.sleep(0.01)

    async def restart_server():
        with anyio.fail_after(60):
            async with anyio.create_task_group() as later_group:
                async with anyio.create_task_group() as earlier_group:
                    await start_server(earlier_group)
                    await start_server(later_group)
                    earlier_group.cancel_scope.cancel()
                assert await is_ready()
                later_group.cancel_scope.cancel()

    anyio.run(restart_server, backend="trio")
    assert not socket_path.exists()


def test_no_result_depends_on_the_working_directory_of_the_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOMWORK_HOME", "state")
    assert _build_response(b"claude\0LOOMWORK_HOME=state\0\0{}") is None
    (tmp_path / "output").write_text(OUTPUT)
    with pytest.raises(OSError, match="absolute path"):
        read_saved_output("output")


def test_strict_sandbox_hides_the_sockets():
    os.makedirs(session_socket.SOCKET_DIRECTORY, 0o700, exist_ok=True)
    argv = build_sandbox_argv(SandboxMode.STRICT, ["true"])
    assert ("--tmpfs", os.path.realpath(session_socket.SOCKET_DIRECTORY)) in pairwise(argv)
