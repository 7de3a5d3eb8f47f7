import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from loomwork.graders.proof.coverage import CoverageRecorder
from loomwork.graders.results.collection import build_reporting_environment, read_report
from loomwork.graders.results.events import FailureReader
from loomwork.graders.results.line_map import FileLines
from loomwork.graders.results.report import CheckReport
from loomwork.graders.results.selection import write_selection
from tests.support.paths import PROJECT_ROOT


@dataclass
class VerifyResult:
    exit_code: int
    output: str
    report: CheckReport | None
    created_files: list[str]
    unexecuted_lines: dict[str, tuple[int, ...]]
    early_failures: list[str]


@pytest.fixture
def run_verify_command(tmp_path):
    """Return a function that runs a shell command with the hooks, in a new directory with `files`."""
    run_counter = itertools.count()

    def run_command(command, files=None, selection=None, traced_paths=(), **variables):
        run_directory = tmp_path / f"run {next(run_counter)}"
        worktree, report_directory, log = (
            run_directory / "tree",
            run_directory / "reports",
            run_directory / "log",
        )
        worktree.mkdir(parents=True)
        report_directory.mkdir()
        for relative_path, text in (files or {}).items():
            (worktree / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (worktree / relative_path).write_text(dedent(text).lstrip("\n"))
        if selection:
            write_selection(selection, report_directory, worktree)
        all_lines = tuple(range(1, 200))
        traced_lines = [FileLines(path, all_lines) for path in traced_paths]
        coverage = CoverageRecorder(traced_lines, report_directory, worktree)
        environ = {
            key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_ADD", "PYTEST_XD"))
        }
        environ |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **variables,
        }
        with log.open("wb") as output:
            process = subprocess.run(
                ["sh", "-c", command],
                cwd=worktree,
                env=environ | build_reporting_environment(report_directory, environ),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=600,
            )
        existing_files = [str(path.relative_to(worktree)) for path in worktree.rglob("*") if path.is_file()]
        created_files = [path for path in existing_files if path not in (files or {})]
        report = read_report(report_directory, log, worktree, created_files)
        unexecuted_lines = {file.path: file.lines for file in coverage.read_unexecuted_lines(report, ())}
        return VerifyResult(
            process.returncode,
            log.read_text(errors="replace"),
            report,
            created_files,
            unexecuted_lines,
            FailureReader(report_directory, worktree).read_new_failures(),
        )

    return run_command


@pytest.fixture
def get_tool_path(require_program):
    """Return a PATH that starts with an installation from .ci/tools-runners."""

    def get_path(installation, program):
        bin_directory = PROJECT_ROOT / ".tools" / installation / "bin"
        require_program(str(bin_directory / program))
        return f"{bin_directory}:{os.environ['PATH']}"

    return get_path
