"""The MCP project's own conformance suite, against `loomwork mcp --http`."""

import http.client
import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.harness import wait_until

# The other scenarios need the suite's own sample tools, or capabilities that the server does not declare.
SCENARIOS = (
    "server-initialize",
    "server-session-lifecycle",
    "http-header-validation",
    "tools-call-error",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
)


@contextmanager
def open_token_proxy(address, token):
    """Yield the URL of a proxy that adds `token`, since the suite cannot send one."""

    class ProxyHandler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            connection = http.client.HTTPConnection(address)
            connection.request(
                self.command, self.path, body, {**self.headers, "Authorization": f"Bearer {token}"}
            )
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            with suppress(OSError, http.client.HTTPException):
                while chunk := response.read1():
                    self.wfile.write(chunk)

        do_GET = do_POST = do_DELETE = forward_request  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()


def test_applicable_scenarios_pass(harness, require_program):
    suite_command = [require_program("conformance"), "server"]
    harness.commit_files({"README": ""})
    server = harness.start_cli("mcp", "--http")
    wait_until(lambda: "token in" in server.stderr_path.read_text())
    address, token_path = re.search(
        r"(?s)//(\S+)/mcp.*token in (\S+)", server.stderr_path.read_text()
    ).groups()
    with open_token_proxy(address, Path(token_path).read_text()) as url:
        for scenario in SCENARIOS:
            result = subprocess.run(
                [*suite_command, "--url", url, "--scenario", scenario],
                cwd=harness.artifact_directory,
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0 and " 0 failed" in result.stdout, result.stdout + result.stderr
