import os
import shlex
import sys
from pathlib import Path

import pytest

from loomwork.graders import results

PYTHON = shlex.quote(sys.executable)
HOOK_DIRECTORY = shlex.quote(str(Path(results.__file__).parent / "hooks" / "python"))
CHAINING_SITECUSTOMIZE = """
    import importlib.machinery, importlib.util, os, sys
    print("chaining")
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
"""


def test_command_without_runner_has_no_report_and_is_unchanged(run_verify_command):
    run = run_verify_command(
        """echo in | python -c 'import sys, unittest; print(input(), sys.argv[1:]); sys.exit(3)' 'a b' '*'"""
    )
    assert (run.exit_code, run.output, run.report, run.created_files) == (3, "in ['a b', '*']\n", None, [])


def test_python_prefix_and_sys_path_are_unchanged(run_verify_command):
    script = "import sys; print(sys.prefix, [entry for entry in sys.path if 'hooks' in entry])"
    assert run_verify_command(f'python -c "{script}"').output == f"{sys.prefix} []\n"


def test_missing_program_gets_no_shim(run_verify_command, tmp_path):
    (tmp_path / "sh").symlink_to("/bin/sh")
    run = run_verify_command("command -v python || command -v go || pytest", PATH=str(tmp_path))
    assert run.exit_code == 127


def test_version_manager_that_searches_path_again_does_not_loop(run_verify_command, tmp_path):
    manager = tmp_path / "manager"
    manager.mkdir()
    (manager / "python").write_text(
        f'#!/bin/sh\nPATH=$(echo "$PATH" | sed "s|{manager}:||") exec python "$@"\n'
    )
    (manager / "python").chmod(0o755)
    path = f"{manager}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    assert run_verify_command("python -c 'print(1)'", PATH=path).output == "1\n"


@pytest.mark.parametrize(
    "path", [f"{HOOK_DIRECTORY}:chaining:last", f"chaining:{HOOK_DIRECTORY}:last"], ids=["first", "second"]
)
def test_each_sitecustomize_runs_once_in_either_order(run_verify_command, path):
    files = {
        "chaining/sitecustomize.py": CHAINING_SITECUSTOMIZE,
        "last/sitecustomize.py": "print('last')",
        "test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass",
    }
    run = run_verify_command(f"PYTHONPATH={path} {PYTHON} -u -m unittest", files)
    assert run.output.startswith("chaining\nlast\n.")
    assert run.report.outcomes == {"test_a.A.test_a": "passed"}
