"""Keeps slow modules out of the commands whose time is mostly imports."""

import json
import subprocess
import sys

from loomwork.orchestrator.hooks import get_hook_command
from tests.support.harness import build_checklist


def run_with_import_log(harness, arguments, stdin=""):
    """Return the stdout of Python run with `arguments`, and the names of the modules that it imported."""
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments],
        input=stdin,
        cwd=harness.root,
        env=harness.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_compressing_hook_imports_no_slow_module(harness):
    output = "".join(f"tests/test_a.py::test_{number} PASSED  [ 50%]\n" for number in range(450))
    event = {
        "hook_event_name": "PostToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": "pytest"},
        "tool_response": {"stdout": output, "stderr": "", "interrupted": False},
    }
    stdout, modules = run_with_import_log(harness, [*get_hook_command()[1:], "claude"], json.dumps(event))
    assert "recall:" in stdout
    assert "hashlib" in modules
    assert not modules & {"typing", "dataclasses", "ast", "tempfile", "shutil"}


def test_reading_a_goal_imports_no_slow_module(harness):
    harness.create_project(build_checklist("a", "ask", verify="true"))
    harness.run_fan('touch a; test $LOOMWORK_TASK_ID = a || echo "LOOMWORK_QUESTION: Why?"').assert_exit_code(
        1
    )
    code = "from loomwork.orchestrator.cli.main import loomwork; loomwork()"
    for arguments in (["status"], ["show", "ask"], ["answer", "ask", "Because"]):
        stdout, modules = run_with_import_log(harness, ["-c", code, *arguments, "--json"])
        assert json.loads(stdout)["goal"] == "goal.md"
        assert "sqlite3" in modules
        assert not modules & {"sqlalchemy", "pydantic", "loomwork.workers.pool.worktree"}
