"""A preset is idle only if its commands are too, and it does not wait for a server that it leaves running."""

import sys

import pytest

from tests.support.agents import CLAUDE, CODEX, create_sequential_script
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.model_server import build_text_block, build_tool_use_block
from tests.support.provider_proxy import serve_default_provider

# Uses a tenth of a core for 8 seconds, and prints nothing.
COMPUTE_SCRIPT = """\
import time
for _ in range(40):
    deadline = time.process_time() + 0.02
    while time.process_time() < deadline:
        pass
    time.sleep(0.18)
"""
COMPUTE_COMMAND = f"{sys.executable} compute.py"


def run_first_attempt(harness, program, script, *arguments):
    """Return how the attempt ended."""
    harness.create_project(build_checklist("a", verify="true"), {"compute.py": COMPUTE_SCRIPT})
    with serve_default_provider(harness, program, script):
        harness.run_cli(
            "fan", "goal.md", "--agent", program.name, "--reviewer", "none", "--attempts", "1", *arguments
        )
    return harness.run_cli("show", "a", "--json").json["attempts"][0]["ending"]


@pytest.mark.parametrize(
    ("command", "expected_ending"),
    [
        (COMPUTE_COMMAND, "finished"),
        ("for index in 1 2 3 4 5 6 7 8; do echo $index; sleep 1; done", "finished"),
        ("sleep 300", "stalled"),
    ],
    ids=["computing", "writing", "blocked"],
)
def test_silent_codex_is_idle_only_if_its_command_is(harness, require_program, command, expected_ending):
    require_program("codex")
    call = build_tool_use_block("exec_command", cmd=f"{WRITE_FILE_SCRIPT}; {command}", yield_time_ms=30_000)
    ending = run_first_attempt(harness, CODEX, create_sequential_script(call), "--idle-timeout", "5s")
    assert ending == expected_ending


def test_claude_does_not_wait_for_a_background_server(harness, require_program):
    require_program("claude")
    script = create_sequential_script(
        build_tool_use_block("Bash", command="while sleep 1; do echo Serving; done", run_in_background=True),
        CLAUDE.build_shell_call(WRITE_FILE_SCRIPT),
    )
    assert run_first_attempt(harness, CLAUDE, script) == "finished"  # the harness waits 3 of the 10 minutes
    assert harness.ticked_tasks == ["a"]


def test_claude_continues_after_its_background_test_run(harness, require_program):
    require_program("claude")
    script = create_sequential_script(
        build_tool_use_block("Bash", command=COMPUTE_COMMAND, run_in_background=True),
        build_text_block("Waiting for the tests."),
        CLAUDE.build_shell_call(WRITE_FILE_SCRIPT),
    )
    assert run_first_attempt(harness, CLAUDE, script) == "finished"
    assert "a.txt" in harness.list_files()
