"""The cycles of `orchestrate`, and review by a shell command."""

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

PROSE_GOAL = "# Add a greeting\n\nPut a greeting in hello.txt.\n\nVERIFY: test -f hello.txt\n"


def test_prose_goal_is_one_task_and_second_run_calls_no_agent(harness):
    harness.create_project(PROSE_GOAL)
    for _ in range(2):
        harness.run_orchestrate('cat >> "$ARTIFACTS/prompts"; echo hi > hello.txt').assert_exit_code(0)
    assert harness.list_landed_subjects() == ["Add a greeting"]
    assert harness.read_artifact("prompts").count("Put a greeting in hello.txt.") == 1


def test_reviewer_findings_start_next_cycle(harness):
    harness.create_project(PROSE_GOAL)
    reviewer_command = harness.create_script(
        "grep -q please hello.txt || { echo 'it must say please'; exit 1; }"
    )
    agent_script = (
        "if grep -q 'it must say please'; then echo please >> hello.txt; else echo hi > hello.txt; fi"
    )
    harness.run_orchestrate(agent_script, "--reviewer", reviewer_command).assert_exit_code(0)
    assert harness.read_file("hello.txt") == "hi\nplease"


@pytest.mark.parametrize(("flags", "expected_cycles"), [([], 5), (["--max-cycles", "2"], 2)])
def test_cycles_are_bounded(harness, flags, expected_cycles):
    harness.create_project(PROSE_GOAL)
    result = harness.run_orchestrate(
        "echo more >> hello.txt", "--reviewer", "false", *flags
    ).assert_exit_code(1)
    assert not result.json["met"]
    assert len(harness.read_file("hello.txt").split()) == expected_cycles


def test_failed_task_is_retried_in_next_cycle(harness):
    harness.create_project(
        build_checklist(("first", "verify: grep 2 first.txt"), ("second", "after: first"), verify="true")
    )
    harness.run_orchestrate(
        'echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK.txt"', "--attempts", "1"
    ).assert_exit_code(0)
    assert harness.ticked_tasks == ["first", "second"]


def test_failing_goal_verify_starts_next_cycle(harness):
    harness.create_project(build_checklist(("first", "verify: test -f first.txt"), verify="cat glue.txt"))
    harness.run_fan().assert_exit_code(1)
    harness.run_orchestrate("grep -q 'glue.txt: No such file' && touch glue.txt").assert_exit_code(0)
    assert harness.list_files() == {"README", "first.txt", "glue.txt"}


@pytest.mark.parametrize(
    "goal", ["", "# Goal\n\nMake the code better.\n", "# TODO\n", "- [ ] Improve things\n"]
)
def test_vague_goal_is_rejected_with_questions(harness, goal):
    harness.create_project(goal)
    result = harness.run_orchestrate('touch "$ARTIFACTS/agent-called"', "--verify", "true").assert_exit_code(
        2
    )
    assert "?" in result.stderr
    assert not (harness.artifact_directory / "agent-called").exists()


def test_rejection_reaches_next_attempt_and_reviewer_edits_are_discarded(harness):
    harness.create_project(build_checklist("a", verify="true") + "\n## Rubric\n- No shouting\n")
    reviewer_command = harness.create_script('cat > "$ARTIFACTS/asked"; touch by-reviewer; ! grep LOUD a.txt')
    harness.run_fan(
        "if grep -q LOUD; then echo quiet; else echo LOUD; fi > a.txt", "--reviewer", reviewer_command
    ).assert_exit_code(0)
    assert (harness.read_file("a.txt"), harness.list_files()) == ("quiet", {"README", "a.txt"})
    assert "No shouting" in harness.read_artifact("asked") and "+quiet" in harness.read_artifact("asked")
    assert "review" in harness.run_git(
        "log", "-1", "--format=%(trailers:key=Loomwork-Proof)", "loomwork/goal"
    )


def test_approval_does_not_override_failing_verify(harness):
    harness.create_project(build_checklist("a", verify="! ls a.txt"))
    harness.run_fan(WRITE_FILE_SCRIPT, "--reviewer", "true").assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []


def test_reviewer_timeout_does_not_approve_or_repeat_attempt(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = 'echo call >> "$ARTIFACTS/calls"; ' + WRITE_FILE_SCRIPT
    result = harness.run_fan(agent_script, "--reviewer", "sleep 60", "--timeout", "3s").assert_exit_code(1)
    assert "no verdict" in result.tasks["a"]["reason"]
    harness.run_fan(agent_script, "--reviewer", "true").assert_exit_code(0)
    assert harness.read_artifact("calls") == "call\n"


def test_failing_rubric_command_causes_retry(harness):
    harness.create_project(
        build_checklist("a", verify="true") + "\n## Rubric\n- `! grep -r TODO --include=*.txt .`\n"
    )
    harness.run_fan(
        "if [ $LOOMWORK_ATTEMPT = 1 ]; then echo TODO; else echo finished; fi > a.txt"
    ).assert_exit_code(0)
    assert harness.read_file("a.txt") == "finished"
