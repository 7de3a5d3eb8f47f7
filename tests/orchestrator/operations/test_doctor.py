import shutil

from tests.support.harness import build_checklist


def run_doctor(harness, expected_exit_code, **variables):
    """Return the diagnostic results by name."""
    return {
        check["name"]: check
        for check in harness.run_cli("doctor", "--json", **variables)
        .assert_exit_code(expected_exit_code)
        .json["checks"]
    }


def restrict_path(harness, *programs):
    """Set PATH to a directory that contains only `programs`."""
    (bin_directory := harness.directory / "bin").mkdir()
    for name in programs:
        (bin_directory / name).symlink_to(shutil.which(name))
    harness.environment["PATH"] = str(bin_directory)


def test_doctor_reports_agent_version_and_billing(harness, require_program):
    require_program("claude")
    harness.commit_files({"loomwork.toml": 'verify = "sh check.sh"\n'})
    restrict_path(harness, "git", "sh", "claude")
    assert "log in" in run_doctor(harness, 1)["agent claude"]["fix"]
    checks = run_doctor(harness, 0, ANTHROPIC_API_KEY="dummy-key-for-tests")
    assert (
        checks["agent claude"]["detail"].startswith("version 2.")
        and "API key" in checks["agent claude"]["detail"]
    )
    assert checks["sandbox"]["detail"].startswith("off; bubblewrap")
    assert checks.keys() == {
        "git",
        "project",
        "store",
        "verify",
        "setup",
        "agent claude",
        "sandbox",
        "memory search",
        "disk",
        "worktrees",
    }


def test_each_failed_check_has_a_fix(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    harness.write_files({"loomwork.toml": 'verify = "CI=1 no-such-runner -q"\n'})
    restrict_path(harness, "git")
    next(harness.state_directory.glob("projects/*/loomwork.db")).write_bytes(b"not a database" * 100)
    problems = {name: check["fix"] for name, check in run_doctor(harness, 1).items() if not check["ok"]}
    assert problems.keys() == {"store", "verify", "agent"} and all(problems.values())
    outside_repository = harness.run_cli("doctor", "--json", cwd=harness.artifact_directory).assert_exit_code(
        1
    )
    assert not outside_repository.json["checks"][1]["ok"]


def test_command_agent_with_missing_program_fails_check(harness):
    harness.commit_files(
        {"loomwork.toml": 'verify = "git status"\nagent = "cluade"\nreviewer = "umask 77; git diff"\n'}
    )
    restrict_path(harness, "git")
    assert [name for name, check in run_doctor(harness, 1).items() if not check["ok"]] == ["agent cluade"]


def test_doctor_reports_that_gemini_cli_does_not_support_a_personal_account(harness, require_program):
    require_program("gemini")
    harness.commit_files({"loomwork.toml": 'verify = "git status"\n'})
    settings = '{"security": {"auth": {"selectedType": "oauth-personal"}}} // a comment'
    harness.write_files({harness.directory / "home/.gemini/settings.json": settings})
    restrict_path(harness, "git", "node", "gemini")
    harness.environment["GEMINI_CLI_NO_RELAUNCH"] = "true"
    assert "Antigravity CLI" in run_doctor(harness, 1)["agent gemini"]["detail"]
    harness.write_files({".gemini/.env": "GOOGLE_CLOUD_PROJECT=company\n"})
    assert "Gemini Code Assist" in run_doctor(harness, 0)["agent gemini"]["detail"]
