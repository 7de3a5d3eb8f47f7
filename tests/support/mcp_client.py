"""MCP clients for tests: JSON-RPC over stdio, and a shell function that posts over HTTP."""

import itertools
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}

# For scripted agents: `tool NAME JSON` calls the run's tool server with the attempt's token.
TOOL_SHELL_FUNCTION = """
tool() {
    curl -sS "$LOOMWORK_MCP_URL" -H "Authorization: Bearer $LOOMWORK_MCP_TOKEN" \\
        -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \\
        -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"'$1'","arguments":'"$2"'}}'
}
"""


class McpToolError(Exception):
    pass


class McpClient:
    def __init__(self, process):
        self.process = process
        self.notifications = []
        self._request_ids = itertools.count(1)

    def send_message(self, method, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, **message}) + "\n")
        self.process.stdin.flush()

    def send_request(self, method, params=None):
        self.send_message(method, id=next(self._request_ids), params=params or {})
        while "id" not in (message := json.loads(self.process.stdout.readline())):
            self.notifications.append(message)
        assert "result" in message, message
        return message["result"]

    def list_tools(self):
        return {tool["name"]: tool for tool in self.send_request("tools/list")["tools"]}

    def call_tool(self, tool, /, **arguments):
        params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}
        result = self.send_request("tools/call", params)
        if result.get("isError"):
            raise McpToolError(result["content"][0]["text"])
        return result["structuredContent"]


@contextmanager
def connect_mcp_client(harness, cwd=None):
    command = [Path(sys.executable).with_name("loomwork"), "mcp"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd or harness.root, env=harness.environment, **pipes) as process:
        client = McpClient(process)
        client.initialize_result = client.send_request("initialize", INITIALIZE_PARAMS)
        client.send_message("notifications/initialized")
        yield client
