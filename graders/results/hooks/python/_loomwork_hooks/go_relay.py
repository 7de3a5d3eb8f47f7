"""Runs `go test` with -json, and prints what go would have printed without it."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from .go_arguments import (
    apply_selection,
    has_flag,
    list_declared_functions,
    list_package_directories,
    skip_directory_option,
)
from .go_coverage import COVERAGE_SUMMARY, GoCoverage
from .line_map import open_line_map
from .run import RunEventWriter
from .selection import read_selection

OUTCOMES_BY_ACTION = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def relay_command(arguments: list[str]) -> int | None:
    index = skip_directory_option(arguments, 0)
    if arguments[index : index + 1] != ["test"] or not RunEventWriter.is_enabled():
        return None
    index = skip_directory_option(arguments, index + 1)
    command_arguments, test_arguments = arguments[:index], arguments[index:]
    if has_flag(test_arguments, "c|n|h|help|list|fuzz"):
        return None
    test_arguments = [argument for argument in test_arguments if not has_flag([argument], "failfast")]
    directory_option = [argument for argument in command_arguments if argument != "test"]
    selection, line_map = read_selection(), open_line_map(os.environ["LOOMWORK_REPORT_DIR"])
    event_writer = RunEventWriter("go")
    if selection:
        selected_arguments = apply_selection(selection, directory_option, test_arguments)
        if selected_arguments is None:
            event_writer.close(is_complete=True)
            return 0
        test_arguments = selected_arguments
    coverage = GoCoverage(line_map, directory_option, test_arguments) if line_map else None
    coverage_options = coverage.options if coverage else []
    parser = GoEventParser(
        event_writer,
        is_verbose=has_flag(test_arguments, "v|bench"),
        is_json_requested=has_flag(test_arguments, "json"),
    )
    # Any -count disables the test cache, which does not track the files that a test's subprocesses read.
    command = [
        "go",
        *command_arguments,
        "-json",
        "-count=1",
        "-failfast=false",
        *coverage_options,
        *test_arguments,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, close_fds=False) as go:
        for line in go.stdout or ():
            output = parser.parse_line(line)
            sys.stdout.buffer.write(COVERAGE_SUMMARY.sub(b"", output) if coverage_options else output)
            sys.stdout.flush()
    files_by_test = find_declaring_files(
        directory_option,
        {package for package, _ in parser.outcomes_by_test},
    )
    for (package, test), outcome in parser.outcomes_by_test.items():
        event_writer.write_event(
            outcome, files_by_test.get((package, test.partition("/")[0])), f"{package}.{test}"
        )
    for package in parser.unloaded_packages:
        event_writer.write_event("load_error", None, package)
    if coverage:
        coverage.record_profile(is_complete=not (parser.has_exited_early or parser.unloaded_packages))
    event_writer.close(is_complete=go.returncode >= 0 and not parser.has_exited_early)
    return go.returncode


class GoEventParser:
    def __init__(self, event_writer: RunEventWriter, *, is_verbose: bool, is_json_requested: bool) -> None:
        self.event_writer = event_writer
        self.is_verbose = is_verbose
        self.is_json_requested = is_json_requested
        self.outcomes_by_test: dict[tuple[str, str], str] = {}
        self.unloaded_packages: set[str] = set()
        self.has_exited_early = False
        self.running_tests_by_package: defaultdict[str, set[str]] = defaultdict(set)
        self.output_by_package: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self.failed_packages: set[str] = set()

    def parse_line(self, line: bytes) -> bytes:
        """Parse one `line` of go's output, and return the bytes to print for it."""
        try:
            event = json.loads(line)
            action = event["Action"]
        except (ValueError, KeyError, TypeError):
            # Before 1.24, go reports a failed build in plain text.
            build_failure_match = re.match(rb"FAIL\s+(\S+) \[(build|setup) failed\]", line)
            if build_failure_match:
                self.unloaded_packages.add(build_failure_match[1].decode())
            return line
        display_text = self.parse_event(action, event)
        return line if self.is_json_requested else display_text.encode(errors="replace")

    def parse_event(self, action: str, event: dict[str, Any]) -> str:
        package, test, text = event.get("Package", ""), event.get("Test", ""), str(event.get("Output", ""))
        if action == "build-output":
            return text
        if action == "output":
            self.output_by_package[package].append((test, text))
        elif action == "run" and not test.startswith("Benchmark"):
            self.running_tests_by_package[package].add(test)
        elif action in OUTCOMES_BY_ACTION and test:
            self.running_tests_by_package[package].discard(test)
            if self.outcomes_by_test.get((package, test)) != "failed":  # -count runs it again
                self.outcomes_by_test[package, test] = OUTCOMES_BY_ACTION[action]
            if action == "fail":
                self.failed_packages.add(package)
                self.event_writer.write_event("failing", None, f"{package}.{test}")
        elif action in OUTCOMES_BY_ACTION:
            return self.summarize_package(package, action)
        return ""

    def summarize_package(self, package: str, action: str) -> str:
        output = self.output_by_package.pop(package, [])
        package_lines = [text for test, text in output if not test]
        unfinished_tests = self.running_tests_by_package.pop(package, set())
        self.outcomes_by_test.update({(package, test): "failed" for test in unfinished_tests})
        if any(text.endswith(("[build failed]\n", "[setup failed]\n")) for text in package_lines):
            self.unloaded_packages.add(package)
        elif action != "skip":
            # A test binary prints PASS or FAIL last, unless it panics or calls os.Exit.
            has_status_line = "PASS\n" in package_lines or "FAIL\n" in package_lines
            self.has_exited_early |= bool(unfinished_tests) or not has_status_line
            if action == "fail" and package not in self.failed_packages and not unfinished_tests:
                self.unloaded_packages.add(package)
        if self.is_verbose:
            return "".join(text for _, text in output)
        if action != "fail":
            return "".join(package_lines[-1:])
        return "".join(
            text
            for test, text in output
            if self.outcomes_by_test.get((package, test), "failed") == "failed"
            and not text.startswith("=== ")
        )


def find_declaring_files(directory_option: list[str], packages: set[str]) -> dict[tuple[str, str], str]:
    """Map each (package, test) to the file that declares it, which go's events omit."""
    if not packages:
        return {}
    return {
        (package, name): str(file)
        for package, directory in list_package_directories(directory_option, sorted(packages)).items()
        for file in Path(directory).glob("*_test.go")
        for name in list_declared_functions(file)
    }
