"""Instruments the test runners that a shell command starts, and reads their per-test results."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from loomwork.graders.results import events, junit, tap
from loomwork.graders.results.hooks.python._loomwork_hooks.imports import PYTEST_PLUGIN
from loomwork.graders.results.report import CheckReport
from loomwork.graders.results.report_builder import CheckReportBuilder
from loomwork.workers.processes.scripts import has_unclosed_quote

SHIMMED_PROGRAMS: tuple[str, ...] = ("python", "python3", "pytest", "uv", "node", "bun", "go", "cargo")
SHIMMED_PROGRAMS += ("mvn", "rspec", "bundle", "rake")
_HOOKS_DIRECTORY = os.path.join(os.path.dirname(__file__), "hooks")
# At the start of a command, with a value that is not empty and does not include the inherited one.
_PYTHON_PATH_ASSIGNMENT = re.compile(
    r"""(?m)(^|[;&|({])\s*((env|export|\w+=\S*)\s+)*PYTHONPATH=(?=["']?[\w./$~])(?!\S*\$\{?PYTHONPATH)"""
)


def preserve_python_hook(command: str) -> str:
    """Add the hook to each PYTHONPATH that `command` assigns. No shim precedes `.venv/bin/python`."""
    hook = shlex.quote(f"{_HOOKS_DIRECTORY}/python")
    return _PYTHON_PATH_ASSIGNMENT.sub(
        lambda match: match[0] if has_unclosed_quote(command[: match.end()]) else f"{match[0]}{hook}:",
        command,
    )


def build_reporting_environment(report_directory: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `environ`. `report_directory` must be empty and outside the worktree."""
    report_path = os.path.abspath(report_directory)
    path = environ.get("PATH", os.defpath)
    # A shim for a program that is not installed would mislead `command -v python || ...`.
    path_directories = path.split(":")
    shims = [
        f"{_HOOKS_DIRECTORY}/shims/{name}:"
        for name in SHIMMED_PROGRAMS
        if any(os.access(f"{directory}/{name}", os.X_OK) for directory in path_directories)
    ]
    python_hook = f"{_HOOKS_DIRECTORY}/python"
    node_options = " --require " + json.dumps(
        f"{_HOOKS_DIRECTORY}/node/node_modules/preload.cjs", ensure_ascii=False
    )
    # For a pytest that sitecustomize does not reach. The pytest hook removes these options.
    pytest_options = " --continue-on-collection-errors --maxfail=0 " + shlex.quote(
        f"--junitxml={report_path}/{junit.UNHOOKED_PYTEST_TEMPLATE}"
    )
    prove_directory = f"{report_path}/{tap.PROVE_DIRECTORY}"
    suffixes_by_variable = {
        "SPEC_OPTS": " --no-fail-fast --require " + shlex.quote(f"{_HOOKS_DIRECTORY}/ruby/rspec_listener.rb"),
        # An empty element stands for PHP's default directory.
        "PHP_INI_SCAN_DIR": f":{_HOOKS_DIRECTORY}/php/ini",
        # For mvnw, which the shim does not intercept.
        "MAVEN_ARGS": " --fail-at-end",
        "GRADLE_OPTS": " -Dorg.gradle.continue=true",
    }
    # Each hook removes these fragments from its environment, so that tests see the user's values.
    added_fragments = {
        "PATH": shims,
        "PYTHONPATH": [f"{python_hook}:", python_hook],
        "NODE_OPTIONS": [node_options],
        "PYTEST_ADDOPTS": [pytest_options],
        "PERL_TEST_HARNESS_DUMP_TAP": [prove_directory],
        # Set by the Python hook, in a process that imports pytest.
        "PYTEST_PLUGINS": [f",{PYTEST_PLUGIN}", PYTEST_PLUGIN],
        **{key: [suffix] for key, suffix in suffixes_by_variable.items()},
    }
    # If pytest started Loomwork itself, the command's runners must not be treated as nested.
    overrides = {"PYTEST_CURRENT_TEST": ""} if "PYTEST_CURRENT_TEST" in environ else {}
    return overrides | {
        "PATH": "".join(shims) + path,
        "PYTHONPATH": ":".join(filter(None, [python_hook, environ.get("PYTHONPATH")])),
        "NODE_OPTIONS": environ.get("NODE_OPTIONS", "") + node_options,
        "PYTEST_ADDOPTS": environ.get("PYTEST_ADDOPTS", "") + pytest_options,
        "PERL_TEST_HARNESS_DUMP_TAP": environ.get("PERL_TEST_HARNESS_DUMP_TAP", prove_directory),
        **{key: environ.get(key, "") + suffix for key, suffix in suffixes_by_variable.items()},
        "LOOMWORK_REPORT_RSPEC": suffixes_by_variable["SPEC_OPTS"],
        "LOOMWORK_REPORT_PHP": f"{_HOOKS_DIRECTORY}/php/prepend.php",
        "LOOMWORK_REPORT_DIR": report_path,
        "LOOMWORK_REPORT_ADDED": json.dumps(added_fragments, ensure_ascii=False),
        "LOOMWORK_REPORT_NODE": node_options,
        "LOOMWORK_REPORT_PYTHON": sys.executable,
    }


def read_report(
    report_directory: Path, log_path: Path, worktree: Path, untracked_paths: Sequence[str]
) -> CheckReport | None:
    """Return the per-test results of a run, or None if no known runner reported. Blocks on file I/O.

    `log_path` contains the run's stdout and stderr. `untracked_paths` lists the files, and the directories
    with a trailing slash, that the run left in `worktree`.
    """
    builder = CheckReportBuilder(worktree)
    # The order matters: each reader skips the runs that an earlier reader has counted.
    events.read_event_files(report_directory, builder)
    junit.read_unhooked_pytest(report_directory, builder)
    junit.read_worktree_reports(untracked_paths, builder)
    tap.read_prove_output(report_directory, builder)
    tap.read_log(log_path, builder)
    return builder.build_report()
