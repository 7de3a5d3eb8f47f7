import shutil

import pytest

from tests.support.agents import (
    CLAUDE,
    CODEX,
    GEMINI,
    OPENCODE,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist


def test_sandbox_blocks_agent_and_verify_writes_outside_the_worktree(harness, require_program):
    require_program("bwrap")
    write_outside = f"touch {harness.artifact_directory}/escaped {harness.root}/escaped"
    harness.create_project(
        build_checklist("a", verify="sh check.sh"), {"check.sh": f"{write_outside}; true\n"}
    )
    harness.run_fan(f"{write_outside}; {WRITE_FILE_SCRIPT}", "--sandbox").assert_exit_code(0)
    assert "a.txt" in harness.list_files()
    assert not (harness.artifact_directory / "escaped").exists() and not (harness.root / "escaped").exists()


@pytest.mark.parametrize("program", [CLAUDE, CODEX, GEMINI, OPENCODE], ids=lambda program: program.name)
def test_sandboxed_preset_writes_only_inside_its_slot(harness, require_program, program):
    flags = [] if program is CODEX else ["--sandbox"]  # Codex's built-in sandbox is always enabled
    require_program(program.name), require_program("bwrap")
    harness.create_project(build_checklist("a", verify="true"))
    steps = (
        program.build_shell_call(f"touch {harness.artifact_directory}/escaped"),
        program.build_shell_call("echo 1 > a.txt"),
    )
    with serve_scripted_model(harness, program, create_sequential_script(*steps)):
        harness.run_cli(
            "fan", "goal.md", "--agent", program.name, "--reviewer", "none", *flags
        ).assert_exit_code(0)
    assert "a.txt" in harness.list_files() and not (harness.artifact_directory / "escaped").exists()


def test_sandbox_option_is_rejected_without_bubblewrap(harness):
    harness.create_project(build_checklist("a", verify="true"))
    (harness.artifact_directory / "git").symlink_to(shutil.which("git"))
    assert (
        "bubblewrap"
        in harness.run_fan(WRITE_FILE_SCRIPT, "--sandbox", PATH=str(harness.artifact_directory))
        .assert_exit_code(2)
        .stderr
    )
