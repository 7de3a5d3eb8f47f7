"""`diff`, and the agreement of `status` and `show` with git."""

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist
from tests.support.mcp_client import connect_mcp_client


def list_paths(harness, *arguments):
    diff = harness.run_cli("diff", "--json", *arguments).assert_exit_code(0).json
    return [file["path"] for file in diff["files"]]


def test_diff_equals_git_before_and_after_apply(harness):
    harness.create_project(build_checklist("a", ("b", "after: a"), "bad", verify="test ! -f bad.txt"))
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    expected_patch = harness.run_git("diff", "main", RESULT_BRANCH) + "\n"
    harness.commit_files({"user.txt": "Not part of the result\n"})
    result = harness.run_cli("diff").assert_exit_code(0)
    assert (result.stdout, result.stderr) == (expected_patch, "")
    assert harness.run_cli("diff", "b").stdout == harness.run_git("show", "--format=", RESULT_BRANCH) + "\n"
    assert list_paths(harness, "--goal", "goal.md", "--path", "a.txt") == ["a.txt"]
    unlanded_result = harness.run_cli("diff", "bad", "--stat")
    assert "bad.txt" in unlanded_result.stdout and "saved work" in unlanded_result.stderr
    with connect_mcp_client(harness) as client:
        assert "run_diff" not in client.list_tools()
        assert client.call_tool("run_diff", task="a") == harness.run_cli("diff", "a", "--json").json

    harness.run_cli("apply").assert_exit_code(0)
    harness.run_cli("clean").assert_exit_code(0)
    result = harness.run_cli("diff").assert_exit_code(0)
    assert (result.stdout, result.stderr) == (expected_patch, "This work is in HEAD already.\n")
    assert "+a" in harness.run_cli("show", "a", "--json").json["attempts"][0]["diff"]


@pytest.mark.parametrize(("task", "problem"), [((), "Nothing has landed"), (("b",), "b has no saved work")])
def test_missing_diff_names_next_step(harness, task, problem):
    harness.create_project(build_checklist("a", ("b", "after: a"), verify="test ! -f a.txt"))
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    error = harness.run_cli("diff", *task, "--json").assert_exit_code(2).json["error"]
    assert problem in error["problem"] and "fan goal.md" in error["next_step"]


def test_status_runs_few_git_processes_and_show_follows_revert(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    trace_path = harness.artifact_directory / "trace"
    assert harness.run_cli("status", "--json", GIT_TRACE=str(trace_path)).json["result"] == "unmerged"
    assert 0 < trace_path.read_text().count("built-in: git") <= 15

    harness.run_cli("apply").assert_exit_code(0)
    harness.run_git("revert", "--no-edit", "HEAD")
    task = harness.run_cli("show", "a", "--json").json["task"]
    assert task == harness.run_cli("status", "--json").tasks["a"]
    assert (task["state"], task["proof_level"]) == ("open", None)


def test_show_has_proof_of_each_batch_member(harness):
    task_ids = "a", "b", "c", "d"
    harness.create_project(build_checklist(*task_ids, verify="echo checked *.txt"))
    harness.run_fan(WRITE_FILE_SCRIPT, "--batch", "4", "--workers", "4", "--lanes", "1").assert_exit_code(0)
    for task_id in task_ids:
        (check,) = harness.run_cli("show", task_id, "--json").json["checks"]
        assert check["is_green"] and f"{task_id}.txt" in check["output"]
