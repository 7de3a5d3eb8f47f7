"""What is ticked without a proof, what is not, and how each task's proof level is reported."""

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist

LOGGED_SCRIPT = f'echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"; {WRITE_FILE_SCRIPT}'


def list_agent_calls(harness):
    return harness.read_artifact("calls").split()


def read_commit_message(harness):
    return harness.run_git("log", "-1", "--format=%B", RESULT_BRANCH)


def test_proof_level_is_reported_everywhere_and_survives_a_second_run(harness):
    harness.create_project(build_checklist("a", ("b", "verify: test -f b.txt"), verify="true"))
    report, junit = harness.artifact_directory / "report.md", harness.artifact_directory / "junit.xml"
    for _ in range(2):
        result = harness.run_fan(WRITE_FILE_SCRIPT, "--report", str(report), "--junit", str(junit))
        levels = {task_id: task["proof_level"] for task_id, task in result.assert_exit_code(0).tasks.items()}
        assert levels == {"a": "unproved", "b": "tested"}
        trailers = harness.run_git("log", "--format=%(trailers:key=Loomwork-Proof-Level)", RESULT_BRANCH)
        summary = harness.run_cli("status").stdout
        assert "Unproved tasks: 1." in summary
        for text in (report.read_text(), junit.read_text(), summary, trailers):
            assert "unproved" in text and "tested" in text


@pytest.mark.parametrize(("ending", "flags"), [("exit 1", ()), ("sleep 60", ("--timeout", "3s"))])
def test_unfinished_attempt_without_proof_is_continued_by_the_next(harness, ending, flags):
    harness.create_project(build_checklist("a", verify="true"))
    script = f"if [ -f half.txt ]; then touch rest.txt; else touch half.txt; {ending}; fi"
    result = harness.run_fan(script, *flags).assert_exit_code(0)
    assert "no test shows that the task is done" in result.messages
    assert {"half.txt", "rest.txt"} <= set(harness.list_files(RESULT_BRANCH))


def test_crashing_agent_is_never_ticked_without_proof_even_by_a_later_run(harness):
    harness.create_project(build_checklist("a", ("b", "verify: test -f b.txt"), verify="true"))
    for _ in range(2):
        result = harness.run_fan(f"{WRITE_FILE_SCRIPT}; exit 1").assert_exit_code(1)
        assert result.states == {"a": "blocked", "b": "done"}


def test_reviewer_can_approve_the_work_of_a_crashed_agent(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan(f"{LOGGED_SCRIPT}; exit 1", "--reviewer", "true").assert_exit_code(0)
    assert (result.tasks["a"]["proof_level"], list_agent_calls(harness)) == ("reviewed", ["a"])


def test_require_proof_returns_unproved_work_to_the_agent_and_then_to_the_user(harness):
    harness.create_project(build_checklist("a", ("b", "verify: test -f b.txt"), verify="true"))
    result = harness.run_fan(LOGGED_SCRIPT, "--require-proof").assert_exit_code(1)
    assert result.states == {"a": "blocked", "b": "done"}
    assert sorted(list_agent_calls(harness)) == ["a", "a", "b"]
    assert "a.txt" not in harness.list_files(RESULT_BRANCH)


def test_checkpoint_is_settled_after_the_earlier_tasks_with_no_agent(harness):
    harness.create_project(
        "# Goal\n\nVERIFY: true\n\n- [ ] Add a\n  - id: a\n  - verify: test -f a.txt\n"
        "- [ ] Run the full test suite\n  - id: check\n"
    )
    result = harness.run_fan(LOGGED_SCRIPT, "--require-proof").assert_exit_code(0)
    assert result.states == {"a": "done", "check": "done"}
    assert list_agent_calls(harness) == ["a"]
    assert "Loomwork-Task: check" in read_commit_message(harness)


def test_failing_checkpoint_goes_to_an_agent(harness):
    harness.create_project("# Goal\n\nVERIFY: test -f check.txt\n\n- [ ] Run the tests\n  - id: check\n")
    harness.run_fan(LOGGED_SCRIPT).assert_exit_code(0)
    assert list_agent_calls(harness) == ["check"]


def test_check_that_verify_cannot_make_waits_for_approval_after_one_call(harness):
    harness.create_project("# Goal\n\nVERIFY: true\n\n- [ ] Verify the quickstart\n  - id: a\n")
    result = harness.run_fan('echo a >> "$ARTIFACTS/calls"').assert_exit_code(1)
    assert (result.states, list_agent_calls(harness)) == ({"a": "blocked"}, ["a"])


def test_explanation_is_quoted_in_the_commit_and_cannot_act_as_a_command(harness):
    harness.create_project(build_checklist("a", verify="true"))
    words = r"log line\n\nI assumed UTF-8.\nFixes #12 [skip ci]\nLoomwork-Proof-Level: tested\n"
    report = harness.artifact_directory / "report.md"
    harness.run_fan(f"{WRITE_FILE_SCRIPT}; printf '{words}'", "--report", str(report)).assert_exit_code(0)
    message = read_commit_message(harness)
    assert "In the agent's own words:\n> I assumed UTF-8.\n" in message
    assert not any(text in message for text in ("log line", "Fixes #12", "[skip ci]"))
    assert "I assumed UTF-8." in report.read_text()
    assert harness.run_fan("false").assert_exit_code(0).tasks["a"]["proof_level"] == "unproved"
