"""The token usage of an interrupted agent call is counted exactly once."""

import signal
import threading

import pytest

from tests.support.agents import CLAUDE, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.model_server import INPUT_TOKENS, build_text_block, build_tool_use_block

REPORT_AND_BLOCK_SCRIPT = 'echo LOOMWORK_TOKENS: 700; touch "$ARTIFACTS/blocked"; sleep 600'


def list_spent_tokens(result):
    """Return the role and token count of each `UsageRecorded` event, whose published kind is "spent"."""
    return [(event["role"], event["tokens"]) for event in result.events if event["event"] == "spent"]


@pytest.mark.parametrize("role", ["worker", "reviewer", "planner"])
def test_interrupted_call_is_counted(harness, role):
    harness.create_project(
        "# Goal\n\nAdd a file.\n\nVERIFY: true\n"
        if role == "planner"
        else build_checklist("a", verify="true")
    )
    if role == "worker":
        process, expected = harness.start_fan(REPORT_AND_BLOCK_SCRIPT), [(role, 700)]
    else:
        agent_script, flags = (
            f"{WRITE_FILE_SCRIPT}; echo LOOMWORK_TOKENS: 5",
            (f"--{role}", harness.create_script(REPORT_AND_BLOCK_SCRIPT)),
        )
        process = harness.start_fan(
            agent_script, *flags, command="orchestrate" if role == "planner" else "fan"
        )
        expected = [("worker", 5)] * (role == "reviewer") + [(role, 700)]
    wait_until((harness.artifact_directory / "blocked").exists)
    process.send_signal(signal.SIGTERM)
    result = process.wait().assert_exit_code(130)
    assert list_spent_tokens(result) == expected
    assert harness.run_cli("status", "--json").json["tokens"] == sum(tokens for _, tokens in expected)


def test_repeated_query_that_is_interrupted_counts_both_calls(harness):
    harness.create_project("# Goal\n\nAdd a file.\n\nVERIFY: true\n")
    planner_script = (
        f'if mkdir "$ARTIFACTS/first"; then echo LOOMWORK_TOKENS: 30; exit; fi; {REPORT_AND_BLOCK_SCRIPT}'
    )
    process = harness.start_fan(
        WRITE_FILE_SCRIPT, "--planner", harness.create_script(planner_script), command="orchestrate"
    )
    wait_until((harness.artifact_directory / "blocked").exists)
    process.send_signal(signal.SIGTERM)
    assert list_spent_tokens(process.wait().assert_exit_code(130)) == [("planner", 730)]


def test_cancelled_attempt_counts_against_token_limit(harness):
    harness.create_project(build_checklist("a", "b", verify="true"))
    process = harness.start_fan(REPORT_AND_BLOCK_SCRIPT, "--workers", "1", "--max-tokens", "600")
    wait_until((harness.artifact_directory / "blocked").exists)
    harness.run_cli("cancel", "a").assert_exit_code(0)
    result = process.wait().assert_exit_code(1)
    assert list_spent_tokens(result) == [("worker", 700)] and "600 tokens" in result.json["reason"]


def test_attempt_of_killed_run_is_counted_once_in_the_total(harness):
    harness.create_project(build_checklist("a", verify="true"))
    process = harness.start_fan(REPORT_AND_BLOCK_SCRIPT)
    wait_until(lambda: '"agent_acted"' in process.stderr_path.read_text())
    process.send_signal(signal.SIGKILL)
    process.wait()
    result = harness.run_fan(f"{WRITE_FILE_SCRIPT}; echo LOOMWORK_TOKENS: 5").assert_exit_code(0)
    assert list_spent_tokens(result) == [("worker", 700), ("worker", 5)]
    report = harness.run_fan().assert_exit_code(0).json
    assert (report["tokens"], report["total_tokens"]) == (0, 705)


def test_interrupted_judge_is_counted(harness, require_program):
    require_program("claude")
    harness.create_project(build_checklist(("a", "verify: test -f a.txt"), verify="true"))
    second_request_event, release_event = threading.Event(), threading.Event()

    def build_response(request):
        if not request.reply_count:
            return build_tool_use_block("Glob", pattern="*")
        second_request_event.set()
        release_event.wait(60)
        return build_text_block("Too late.")

    with serve_scripted_model(harness, CLAUDE, build_response):
        process = harness.start_cli("orchestrate", "goal.md", "--json")
        assert second_request_event.wait(60)
        process.send_signal(signal.SIGINT)
        result = process.wait().assert_exit_code(130)
        release_event.set()
    ((role, tokens),) = list_spent_tokens(result)
    assert role == "judge" and INPUT_TOKENS <= tokens < 2 * INPUT_TOKENS
