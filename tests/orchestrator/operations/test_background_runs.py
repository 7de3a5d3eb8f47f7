"""Runs that an agent starts over MCP."""

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.mcp_client import McpToolError, connect_mcp_client


def test_background_run_outlives_client_and_can_be_cancelled_and_restarted(harness):
    harness.create_project(build_checklist("one", verify="true"))
    agent_command = harness.create_script(
        f'{WRITE_FILE_SCRIPT}; [ -f "$ARTIFACTS/started" ] || {{ touch "$ARTIFACTS/started"; sleep 60; }}'
    )
    with connect_mcp_client(harness) as client:
        with pytest.raises(McpToolError, match=r"missing\.md"):
            client.call_tool("run_start", goal="missing.md", agent=agent_command)
        assert client.call_tool("run_start", goal="goal.md", agent=agent_command)["running"]
    wait_until((harness.artifact_directory / "started").exists)
    with connect_mcp_client(harness) as client:
        assert client.call_tool("run_watch", seconds=0.1)["running"]
        assert client.notifications[-1]["params"]["message"] == "1 open"
        with pytest.raises(McpToolError, match="already running"):
            client.call_tool("run_start", goal="goal.md", agent=agent_command)
        assert client.call_tool("run_cancel")["reason"] == "the run was interrupted"
        assert "one.txt" in harness.list_files(harness.list_snapshot_refs()[0])
        client.call_tool("run_start", goal="goal.md", agent=agent_command)
        assert client.call_tool("run_watch", seconds=60)["met"]
