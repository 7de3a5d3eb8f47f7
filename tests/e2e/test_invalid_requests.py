"""Invalid requests are rejected before any agent is called, with an error that gives the next step."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

RECORD_CALL_SCRIPT = 'touch "$ARTIFACTS/agent-called"'


def assert_rejected(harness, *arguments, expected_exit_code=2, **options):
    result = harness.run_fan(RECORD_CALL_SCRIPT, *arguments, **options).assert_exit_code(expected_exit_code)
    assert not (harness.artifact_directory / "agent-called").exists()
    assert "Traceback" not in result.stderr
    assert result.json["error"]["next_step"]
    return result.stderr


def test_directory_without_repository_is_rejected(harness):
    shutil.rmtree(harness.root / ".git")
    harness.write_files({"goal.md": build_checklist("a", verify="true")})
    assert "git init" in assert_rejected(harness)


def test_repository_without_commits_is_rejected(harness):
    harness.write_files({"goal.md": build_checklist("a", verify="true")})
    assert "no commit" in assert_rejected(harness)


def test_goal_without_verify_command_is_rejected(harness):
    harness.create_project(build_checklist("a"))
    assert "--verify" in assert_rejected(harness, "--verify")


def test_missing_goal_file_is_rejected(harness):
    harness.create_project("")
    assert "missing.md" in assert_rejected(harness, goal="missing.md")


def test_fan_rejects_goal_without_tasks(harness):
    harness.create_project("# Add a parser\n\nVERIFY: true\n")
    assert "orchestrate" in assert_rejected(harness)


def test_dependency_cycle_error_includes_line_number(harness):
    harness.create_project(build_checklist(("a", "after: b"), ("b", "after: a"), verify="true"))
    assert "goal.md:" in assert_rejected(harness)


@pytest.mark.parametrize(
    "verify", ["no-such-runner --all", "sh check.sh", "make test", "python3 -S -m pytest"]
)
def test_verify_with_missing_program_is_rejected(harness, verify):
    harness.create_project(
        build_checklist("a"), {"check.sh": "no-such-runner\n", "Makefile": "test:\n\tno-such-runner\n"}
    )
    assert "not installed" in assert_rejected(harness, "--verify", verify)
    assert harness.run_git("branch", "--list", "loomwork/*") == ""


@pytest.mark.parametrize(
    "verify", ["cd {root} && true", ".venv/bin/pytest", "{root}/.venv/bin/python -m pytest"]
)
def test_verify_that_refers_to_user_checkout_is_rejected(harness, verify):
    harness.create_project(build_checklist("a"))
    harness.write_files({".venv/pyvenv.cfg": "", ".venv/bin/pytest": ""})
    assert "separate worktree" in assert_rejected(harness, "--verify", verify.format(root=harness.root))


def test_setup_failure_on_base_stops_run(harness):
    harness.create_project(build_checklist("a", verify="true"))
    assert "no compiler" in assert_rejected(
        harness, "--setup", "echo no compiler; exit 1", expected_exit_code=3
    )


@pytest.mark.parametrize("agent_flags", [[], ["--agent", "claude"], ["--agent", "no-such-agent --go"]])
def test_missing_agent_program_stops_run(harness, agent_flags):
    harness.create_project(build_checklist("a", "b", verify="true"))
    bin_directory = harness.directory / "bin"
    bin_directory.mkdir()
    (bin_directory / "git").symlink_to(shutil.which("git"))
    result = harness.run_cli("fan", "goal.md", *agent_flags, PATH=str(bin_directory)).assert_exit_code(3)
    assert "install" in result.stderr.lower()
    assert harness.ticked_tasks == []


def test_user_branch_or_invalid_name_is_rejected_as_result_branch(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_git("branch", "release")
    assert "did not create it" in assert_rejected(harness, "--branch", "release")
    assert "checked out" in assert_rejected(harness, "--branch", "main")
    assert "not a valid" in assert_rejected(harness, "--branch", "two words")
    harness.run_git("branch", "loomwork")
    assert "conflicts with the existing branch loomwork." in assert_rejected(harness)


def test_budget_is_rejected_if_agent_reports_no_cost(harness):
    harness.create_project(build_checklist("a", verify="true"))
    assert "--max-tokens" in assert_rejected(harness, "--budget", "5")


class TestUncommittedChanges:
    @pytest.fixture(autouse=True)
    def create_project(self, harness):
        harness.create_project(build_checklist("a", verify="true"), {"code.py": "old\n", "loomwork.toml": ""})

    @pytest.mark.parametrize("path", ["code.py", "tests/test_new.py"])
    def test_changes_require_dirty_option(self, harness, path):
        harness.write_files({path: "new\n"})
        message = assert_rejected(harness)
        assert path in message and "--dirty" in message

    def test_goal_settings_and_unrelated_untracked_files_do_not_block_run(self, harness):
        harness.write_files({"loomwork.toml": "attempts = 2\n", "scratch.txt": ""})
        assert "scratch.txt" in harness.run_fan().assert_exit_code(0).stderr
        assert "scratch.txt" not in harness.list_files()

    @pytest.mark.parametrize(("choice", "expected"), [("include", "new"), ("ignore", "old")])
    def test_changes_are_included_or_ignored_and_stay_uncommitted(self, harness, choice, expected):
        harness.write_files({"code.py": "new\n", "tests/test_new.py": ""})
        original_state = harness.capture_checkout_state()
        harness.run_fan(WRITE_FILE_SCRIPT, "--dirty", choice).assert_exit_code(0)
        assert harness.read_file("code.py") == expected
        assert ("tests/test_new.py" in harness.list_files()) == (choice == "include")
        assert harness.capture_checkout_state() == original_state

    def test_user_is_prompted_on_terminal(self, harness):
        harness.write_files({"code.py": "new\n"})
        master_descriptor, slave_descriptor = pty.openpty()
        os.write(master_descriptor, b"include\n")
        command = ["fan", "goal.md", "--agent", WRITE_FILE_SCRIPT]
        subprocess.run(
            command,
            cwd=harness.root,
            env=harness.environment,
            stdin=slave_descriptor,
            stderr=slave_descriptor,
            check=True,
            timeout=60,
        )
        assert b"code.py" in os.read(master_descriptor, 10_000)
        assert harness.read_file("code.py") == "new"
