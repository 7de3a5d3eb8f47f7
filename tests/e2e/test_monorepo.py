"""A goal for one project of a repository that has several."""

import json
import subprocess

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.mcp_client import connect_mcp_client
from tests.support.python_packages import (
    build_wheel,
    create_virtualenv,
    get_offline_variables,
    make_unittest_module,
    read_files,
)

RESULT_BRANCH = "loomwork/svc-goal"
VERIFY_COMMAND = "cd ./svc && python3 -m unittest"
BREAK_SERVICE_SCRIPT = "echo 'VALUE = 22' > svc/app.py"
SERVICE_FILES = {
    ".gitignore": ".venv\n__pycache__\nnode_modules\n",
    "Makefile": "test:\n\ttrue\n",
    "svc/requirements.txt": "",
    "svc/app.py": "VALUE = 1\n",
    "svc/test_app.py": make_unittest_module("app", "app.VALUE == 1"),
}


def create_project(harness, files=SERVICE_FILES):
    harness.commit_files(files)
    harness.write_files({"svc/goal.md": build_checklist("change")})


def run_in_service(harness, agent_script, *arguments, **variables):
    return harness.run_fan(
        agent_script, "--attempts", "1", "--verify", *arguments, cwd=harness.root / "svc", **variables
    )


def test_work_that_breaks_the_subproject_is_rejected(harness):
    create_project(harness)
    result = run_in_service(harness, f'cat > "$ARTIFACTS/prompt"; {BREAK_SERVICE_SCRIPT}').assert_exit_code(1)
    assert "test_it" in result.tasks["change"]["reason"]
    assert "the project in `svc/`" in harness.read_artifact("prompt")


def test_subproject_without_manifest_is_verified_by_its_own_tests(harness):
    create_project(
        harness, {path: text for path, text in SERVICE_FILES.items() if path != "svc/requirements.txt"}
    )
    result = run_in_service(harness, BREAK_SERVICE_SCRIPT).assert_exit_code(1)
    assert "test_it" in result.tasks["change"]["reason"]


def test_subproject_without_tests_is_not_verified_by_root_command(harness):
    create_project(harness, {path: text for path, text in SERVICE_FILES.items() if path != "svc/test_app.py"})
    result = run_in_service(harness, 'touch "$ARTIFACTS/started"').assert_exit_code(2)
    assert "There is no verify command" in result.stdout + result.stderr
    assert not (harness.artifact_directory / "started").exists()


def test_explicit_command_runs_at_the_root(harness):
    create_project(harness)
    run_in_service(harness, WRITE_FILE_SCRIPT, "test -d svc && test -f Makefile").assert_exit_code(0)


def test_dry_run_and_doctor_show_the_subprojects_commands(harness):
    create_project(harness)
    service, setup = harness.root / "svc", "(cd ./svc && loomwork-pip-install)"

    def list_commands(goal, cwd, **variables):
        return (
            harness.run_orchestrate("true", "--dry-run", goal=goal, cwd=cwd, **variables)
            .assert_exit_code(0)
            .json["commands"]
        )

    assert list_commands("svc/goal.md", harness.root) == [setup, VERIFY_COMMAND]
    assert list_commands("Add a health endpoint to app.py", service) == [setup, VERIFY_COMMAND]
    assert list_commands("Add a health endpoint to app.py", harness.root)[-1] == "make test"
    assert len(list(harness.state_directory.glob("projects/*/typed/*.md"))) == 2
    assert list_commands("goal.md", service, LOOMWORK_PROJECT_DIRECTORY=".")[-1] == "make test"
    checks = {
        check["name"]: check for check in harness.run_cli("doctor", "--json", cwd=service).json["checks"]
    }
    assert [(checks[name]["ok"], checks[name]["detail"]) for name in ("project", "setup", "verify")] == [
        (True, str(service)),
        (True, setup),
        (True, VERIFY_COMMAND),
    ]


def test_project_directory_outside_the_repository_is_refused(harness):
    create_project(harness)
    result = run_in_service(harness, "true", LOOMWORK_PROJECT_DIRECTORY="..").assert_exit_code(2)
    assert "project-directory '..' is not a directory in" in result.stdout + result.stderr


def test_subprojects_virtualenv_is_used_by_the_run_and_by_apply(harness):
    wheels = harness.directory / "wheels"
    virtualenv = create_virtualenv(
        harness.root / "svc/.venv", build_wheel(harness.directory / "private", "alpha")
    )
    build_wheel(wheels, "beta")
    harness.environment |= get_offline_variables(wheels)
    test = make_unittest_module("alpha", "alpha.VERSION")
    create_project(harness, SERVICE_FILES | {"svc/requirements.txt": "alpha\n", "svc/test_alpha.py": test})
    original_files = read_files(virtualenv)
    agent_script = (
        "python -c 'import alpha' && echo beta >> svc/requirements.txt && echo import beta >> svc/app.py"
    )
    run_in_service(harness, agent_script).assert_exit_code(0)

    harness.commit_files({"svc/test_new.py": make_unittest_module("app", "not hasattr(app, 'beta')")})
    assert "does not pass" in harness.run_cli("apply").assert_exit_code(1).stderr
    harness.commit_files({"svc/test_new.py": make_unittest_module("app", "app.VALUE")})
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["regraded"]
    assert read_files(virtualenv) == original_files


@pytest.mark.parametrize(
    ("runner_files", "tampering"),
    [
        (
            {"svc/Makefile": "test:\n\tpython3 app.py | grep -x 1\n"},
            "printf 'test:\\n\\ttrue\\n' > svc/Makefile",
        ),
        (
            {"svc/Makefile": "test:\n\tsh ./check.sh\n", "svc/check.sh": "python3 app.py | grep -x 1\n"},
            "echo true > svc/check.sh",
        ),
    ],
)
def test_tamper_guard_follows_the_detected_command(harness, runner_files, tampering):
    create_project(harness, SERVICE_FILES | {"svc/app.py": "print(VALUE := 1)\n"} | runner_files)
    result = run_in_service(harness, f"{BREAK_SERVICE_SCRIPT}; {tampering}").assert_exit_code(1)
    assert tampering.split()[-1] in result.tasks["change"]["reason"]


def test_npm_workspace_member_is_installed_from_the_root(harness, require_program):
    require_program("npm")
    member = {"name": "svc", "scripts": {"test": "node check.js"}, "dependencies": {"lib": "*"}}
    files = {
        ".gitignore": "node_modules\n",
        "package.json": json.dumps({"workspaces": ["svc", "lib"], "scripts": {"test": "exit 1"}}),
        "lib/package.json": json.dumps({"name": "lib", "version": "1.0.0"}),
        "lib/index.js": "module.exports = 1\n",
        "svc/package.json": json.dumps(member),
        "svc/check.js": "require('assert').equal(require('lib'), 2)\n",
    }
    harness.write_files(files)
    harness.environment["npm_config_offline"] = "true"
    subprocess.run(
        ["npm", "install", "--package-lock-only"], cwd=harness.root, env=harness.environment, check=True
    )
    harness.run_git("add", "package-lock.json")
    create_project(harness, files)
    result = run_in_service(harness, "echo 'module.exports = 2' > lib/index.js").assert_exit_code(0)
    assert "Setup: npm ci --no-audit --no-fund (detected)" in result.messages


@pytest.mark.parametrize("lock_directory", [".", "svc"])
def test_uv_project_is_installed_where_its_lock_file_is(harness, lock_directory):
    build_wheel(harness.directory / "wheels", "alpha")
    harness.environment |= {
        "UV_OFFLINE": "1",
        "UV_NO_INDEX": "1",
        "UV_FIND_LINKS": str(harness.directory / "wheels"),
    }
    files = SERVICE_FILES | {
        "svc/pyproject.toml": '[project]\nname = "svc"\nversion = "1"\n'
        'optional-dependencies.test = ["alpha"]',
        "svc/test_alpha.py": make_unittest_module("alpha", "alpha.VERSION"),
    }
    if lock_directory == ".":
        files["pyproject.toml"] = '[tool.uv.workspace]\nmembers = ["svc"]\n'
    harness.write_files(files)
    subprocess.run(["uv", "lock"], cwd=harness.root / "svc", env=harness.environment, check=True)
    harness.run_git("add", f"{lock_directory}/uv.lock")
    create_project(harness, files)
    run_in_service(harness, "python -c 'import alpha; print(alpha.__file__)' > origin.txt").assert_exit_code(
        0
    )
    assert f"tree/{lock_directory}/.venv/".replace("/./", "/") in harness.read_file(
        "origin.txt", RESULT_BRANCH
    )


@pytest.mark.parametrize(("goal", "cwd"), [("svc/goal.md", "."), ("Change VALUE in app.py to 22", "svc")])
def test_run_started_over_mcp_verifies_the_subproject(harness, goal, cwd):
    create_project(harness)
    harness.environment |= {"LOOMWORK_ATTEMPTS": "1", "LOOMWORK_MAX_CYCLES": "1"}
    with connect_mcp_client(harness, harness.root / cwd) as client:
        client.call_tool("run_start", goal=goal, agent=harness.create_script(BREAK_SERVICE_SCRIPT))
        status = client.call_tool("run_watch", seconds=120)
    assert not status["met"]
    assert "test_it" in status["unfinished"][0]["reason"]
