"""A reader that exits early, as `| head` does, changes no command's result or exit code."""

import os
import subprocess

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist


def run_with_closed_pipe(harness, *command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        return subprocess.run(
            command, cwd=harness.root, env=harness.environment, stdout=pipe, stderr=pipe, timeout=120
        ).returncode


@pytest.mark.parametrize(
    "command",
    [
        "fan --log-format text",
        "fan --log-format json --json",
        "orchestrate --log-format live",
        "loomwork loop",
    ],
)
def test_run_finishes_and_keeps_exit_code(harness, command):
    harness.create_project(build_checklist(("a", "verify: test -f a.txt"), verify="true"))
    harness.environment["GITHUB_ACTIONS"] = "true"
    on_end_command = 'echo "$LOOMWORK_EXIT_CODE" > "$ARTIFACTS/exit-code"'
    arguments = ("goal.md", "--agent", harness.create_script(WRITE_FILE_SCRIPT), "--on-end", on_end_command)
    assert run_with_closed_pipe(harness, *command.split(), *arguments) == 0
    assert harness.ticked_tasks == ["a"] and harness.read_artifact("exit-code") == "0\n"


def test_other_commands_keep_exit_codes(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    expected = {
        "--help": 0,
        "status": 0,
        "show a --json": 0,
        "memory save Text.": 0,
        "apply": 0,
        "clean": 0,
        "task run false": 1,
        "fan missing.md --json": 2,
        "fan --no-such-option": 2,
    }
    assert {
        command: run_with_closed_pipe(harness, "loomwork", *command.split()) for command in expected
    } == expected
    assert harness.list_files("main") >= {"a.txt"}


def test_closed_stderr_does_not_put_logs_on_stdout(harness):
    harness.create_project(build_checklist("a", verify="true"))
    command = ["sh", "-c", 'fan goal.md --json --agent "$0" 2>&-', harness.create_script(WRITE_FILE_SCRIPT)]
    (result_line,) = subprocess.check_output(command, cwd=harness.root, env=harness.environment).splitlines()
    assert b'"met": true' in result_line


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_result_that_cannot_be_written_is_an_error(harness):
    harness.commit_files({"a": ""})
    assert run_with_closed_pipe(harness, "sh", "-c", "loomwork status --json >/dev/full") != 0
