"""The CLI and MCP interfaces, which are generated from the same tool definitions."""

import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.mcp_client import INITIALIZE_PARAMS, TOOL_SHELL_FUNCTION, McpToolError, connect_mcp_client


@pytest.fixture(autouse=True)
def create_project(harness):
    harness.create_project(build_checklist("one", "two", verify="true"))


def test_cli_and_mcp_return_same_result(harness):
    harness.run_cli("wiki", "ingest", "Retries", "We retry three times.").assert_exit_code(0)
    with connect_mcp_client(harness) as client:
        result = client.call_tool("wiki_query", question="retry")
    assert result["total"] == 1
    assert result == harness.run_cli("wiki", "query", "retry", "--json").assert_exit_code(0).json


def test_invalid_call_reports_next_step(harness):
    with connect_mcp_client(harness) as client:
        with pytest.raises(McpToolError, match=r"(?s)question: Field required.*takes question, limit"):
            client.call_tool("wiki_query", words="x")
        with pytest.raises(McpToolError, match="Query or list the wiki"):
            client.call_tool("wiki_read", name="nothing")
        with pytest.raises(McpToolError, match="List the tools"):
            client.call_tool("no_such_tool")
    assert (
        "Query or list"
        in harness.run_cli("wiki", "read", "nothing", "--json").assert_exit_code(2).json["error"]["next_step"]
    )


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS rejects file names that are not UTF-8")
def test_non_utf8_file_name_does_not_crash_server(harness):
    harness.write_files({"caf\udce9.py": "x = 1\n"})
    with connect_mcp_client(harness) as client:
        assert "caf?.py" in client.call_tool("code_untested")["files"]


def test_enabled_toolset_persists_across_connections(harness):
    with connect_mcp_client(harness) as client:
        assert "wiki_lint" not in client.list_tools()
        client.call_tool("toolsets", on=["wiki"])
        assert [notification["method"] for notification in client.notifications] == [
            "notifications/tools/list_changed"
        ]
    with connect_mcp_client(harness) as client:
        assert client.list_tools()["wiki_lint"]["annotations"] == {"readOnlyHint": True}
        client.call_tool("toolsets", off=["wiki"])
        assert "wiki_lint" not in client.list_tools()


def test_default_tool_list_fits_token_budget(harness):
    import bpe_openai

    with connect_mcp_client(harness) as client:
        listing = json.dumps(list(client.list_tools().values()), separators=(",", ":"))
    assert len(bpe_openai.get_encoding("o200k_base").encode(listing)) <= 1800


def test_listing_tools_imports_nothing_slow():
    script = "from loomwork.orchestrator.tools import *; list(map(load_tools, TOOLSETS))"
    script += "; import sys; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow_modules = {
        "sqlalchemy",
        "numpy",
        "onnxruntime",
        "pydantic",
        "structlog",
        "markdown_it",
        "trio",
        "yaml",
        "rich",
    }
    assert slow_modules.isdisjoint(loaded_modules)


def test_http_server_requires_token_and_rejects_foreign_origins(harness):
    server = harness.start_cli("mcp", "--http")
    wait_until(lambda: "token in" in server.stderr_path.read_text())
    address, token_path = re.search(
        r"(?s)//(\S+)/mcp.*token in (\S+)", server.stderr_path.read_text()
    ).groups()
    authorization = {"Authorization": f"Bearer {Path(token_path).read_text()}"}

    def request_status(**headers):
        connection = http.client.HTTPConnection(address)
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE_PARAMS}
        connection.request("POST", "/mcp", json.dumps(request), headers)
        return connection.getresponse().status

    assert request_status(**authorization) == 200
    assert request_status() == request_status(Authorization="Bearer wrong") == 401
    assert (
        request_status(**authorization, Host="example.com")
        == request_status(**authorization, Origin="http://example.com")
        == 403
    )


def test_worker_token_allows_only_worker_tools_and_expires_with_attempt(harness):
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        tool wiki_query '{{"question": "anything"}}' > $ARTIFACTS/allowed
        tool wiki_ingest '{{"title": "A", "body": "B"}}' > $ARTIFACTS/forbidden
        if [ -f $ARTIFACTS/token ]; then
            (LOOMWORK_MCP_TOKEN=$(cat $ARTIFACTS/token); tool wiki_query {{}} > $ARTIFACTS/old)
        fi
        echo $LOOMWORK_MCP_TOKEN > $ARTIFACTS/token
        {WRITE_FILE_SCRIPT}
    """
    harness.run_fan(agent_script, "--workers", "1").assert_exit_code(0)
    assert "total" in json.loads(harness.read_artifact("allowed"))["result"]["structuredContent"]
    assert "There is no tool" in harness.read_artifact("forbidden")
    assert "valid token" in harness.read_artifact("old")


def test_every_default_tool_is_listed(harness):
    from loomwork.orchestrator.servers.mcp.tool_adapter import get_all_mcp_tools

    with connect_mcp_client(harness) as client:
        assert client.list_tools().keys() == {
            "toolsets",
            *(name for name, mcp_tool in get_all_mcp_tools().items() if mcp_tool.tool.is_default),
        }
