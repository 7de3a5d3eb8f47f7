"""The reasons that a run reports for an agent that crashes or is blocked."""

import pytest

from tests.support.harness import build_checklist


@pytest.mark.parametrize("task", ["a", ("a", "verify: test -f a.txt")])
def test_crash_is_reported_with_the_last_output_and_stops_after_three_attempts(harness, task):
    harness.create_project(build_checklist(task, verify="true"))
    agent_script = 'echo starting; echo "fatal: crash $LOOMWORK_ATTEMPT" >&2; exit 3'
    result = harness.run_fan(agent_script, "--attempts", "5").assert_exit_code(1)
    assert result.states == {"a": "failed"}
    assert result.tasks["a"]["reason"] == (
        'the agent exited with an error before making any change; last output: "fatal: crash 3"'
    )
    assert "changed nothing" not in result.messages


def test_blocked_reason_does_not_repeat_the_status(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan("echo 'LOOMWORK_BLOCKED: no database'").assert_exit_code(1)
    assert "blocked: the agent reported: no database" in result.messages
