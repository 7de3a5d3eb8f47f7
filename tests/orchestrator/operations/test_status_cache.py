"""A server reuses a goal's status only while none of its inputs changes."""

import pytest

from loomwork.orchestrator.goals.naming import list_input_paths
from tests.support.mcp_client import connect_mcp_client


def test_cached_status_follows_the_backlog_files_and_the_current_branch(harness):
    task_text = "---\nid: task-1\ntitle: Add a file\nstatus: To Do\n---\n"
    harness.commit_files({"README": "A project\n"})
    harness.write_files({"backlog/tasks/task-1 - Add.md": task_text})
    branch = harness.run_fan("touch a", "--verify", "true", goal="backlog").assert_exit_code(0).json["branch"]
    trace_path = harness.directory / "git-trace"
    harness.environment["GIT_TRACE"] = str(trace_path)
    with connect_mcp_client(harness) as client:
        status = client.call_tool("run_watch")
        trace_path.write_text("")
        assert client.call_tool("run_watch") == status and status["met"]
        assert trace_path.read_text().count("trace: built-in: git ") == 2

        task_path = harness.root / "backlog/tasks/task-1 - Add.md"
        done_text = task_path.read_text()
        task_path.write_text(done_text.replace("a file", "two files"))
        assert not client.call_tool("run_watch")["met"]
        task_path.write_text(done_text)

        harness.run_git("switch", branch)
        assert client.call_tool("run_diff")["result"] == "unmerged"
        harness.run_git("switch", "--force-create", "main")
        assert client.call_tool("run_diff")["result"] == "merged"


@pytest.mark.parametrize(
    ("goal_path", "input_path"),
    [
        (".beads/issues.jsonl", ".beads/beads.db"),
        (".taskmaster/tasks/tasks.json", ".taskmaster/state.json"),
        ("phases/01-01-PLAN.md", "phases/01-01-SUMMARY.md"),
    ],
)
def test_inputs_include_the_files_that_a_plan_format_keeps_beside_the_goal(tmp_path, goal_path, input_path):
    (tmp_path / input_path).parent.mkdir()
    (tmp_path / input_path).touch()
    assert tmp_path / input_path in list_input_paths(tmp_path / goal_path)
