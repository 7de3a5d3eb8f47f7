"""A signal ends every command, even while it waits for input."""

import signal
import subprocess
import sys

import pytest

from tests.support.harness import wait_until
from tests.support.mcp_client import connect_mcp_client


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_mcp_server_shuts_down_on_signal_after_reply(harness, signal_number):
    harness.commit_files({"a": ""})
    with connect_mcp_client(harness) as client:
        client.call_tool("memory_save", text="Logs rotate nightly.")
        client.process.send_signal(signal_number)
        assert client.process.wait(30) == 130  # stdin is still open
    # SQLite removes the write-ahead log on close, which the shutdown timeout would have skipped.
    assert not list(harness.state_directory.glob("projects/*/loomwork.db-wal"))


@pytest.mark.parametrize("command", [["dashboard"], ["mcp", "--http"]])
def test_http_server_shuts_down_on_sigterm(harness, command):
    harness.commit_files({"a": ""})
    server = harness.start_cli(*command)
    wait_until(lambda: "token" in server.stderr_path.read_text())
    server.send_signal(signal.SIGTERM)
    assert "Traceback" not in server.wait(30).assert_exit_code(130).stderr


def run_operation(body):
    program = f"""
import anyio, signal, time
from loomwork.orchestrator.cli.common import report_errors
from loomwork.orchestrator.cli.interrupts import run_async

async def operation():
    signal.raise_signal(signal.SIGTERM)
    print("not raised", flush=True)
    {body}

with report_errors(False):
    run_async(operation)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout.splitlines()


def test_signal_cancels_at_a_checkpoint():
    body = "try: await anyio.sleep_forever()\n    finally: print('cleaned up')"
    assert run_operation(body) == (130, ["not raised", "cleaned up"])


def test_shutdown_timeout_ends_a_blocked_event_loop():
    assert run_operation("time.sleep(600)") == (130, ["not raised"])
