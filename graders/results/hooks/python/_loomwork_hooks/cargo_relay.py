"""Runs `cargo test` and parses its text output, because stable Rust has no other report format."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from .nextest_relay import relay_nextest
from .run import FILE_PLACEHOLDER, RunEventWriter

OUTCOMES_BY_STATUS = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
QUIET_OPTIONS = ("-q", "--quiet")
RESULT_PATTERN = r"test (.+?)(?: - should panic| - compile fail| - compile)? \.\.\. (.*)"
STATUS_PATTERN = r"(ok|FAILED|ignored)(?:, .*| <.*>)?"
VERBOSE_LINE_PATTERN = r" +(Compiling|Finished|Running|Doc-tests) |test .* \.\.\. ok$"


def relay_command(arguments: list[str]) -> int | None:
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    cargo_arguments, harness_arguments = arguments[:separator_index], arguments[separator_index + 1 :]
    positionals = [
        argument
        for previous, argument in zip(["", *cargo_arguments], cargo_arguments)
        if argument[:1] not in "-+" and previous not in ("--color", "--config", "-C", "-Z")
    ]
    is_informational = {"--no-run", "--list", "--help", "-h"}.intersection(arguments)
    if is_informational or not RunEventWriter.is_enabled():
        return None
    if positionals[:1] == ["nextest"] and {"run", "r"}.intersection(positionals[1:]):
        return relay_nextest(cargo_arguments, harness_arguments)
    if positionals[:1] not in (["test"], ["t"]):
        return None
    # Quiet output has no test names, and uncaptured output would be interleaved with the result lines.
    cargo_arguments = [
        argument for argument in cargo_arguments if argument not in (*QUIET_OPTIONS, "--no-fail-fast")
    ] + ["--no-fail-fast"]
    harness_arguments = [
        "--show-output" if argument in ("--nocapture", "--no-capture") else argument
        for argument in harness_arguments
        if argument not in QUIET_OPTIONS
    ]
    if harness_arguments.count("--show-output") > 1:
        harness_arguments.remove("--show-output")
    has_message_format = any(argument.startswith("--message-format") for argument in cargo_arguments)
    if not has_message_format:
        cargo_arguments.append("--message-format=json-render-diagnostics")
    is_quiet = any(argument in QUIET_OPTIONS for argument in arguments)
    event_writer = RunEventWriter("cargo")
    parser = CargoOutputParser(event_writer)
    # One pipe keeps the order of cargo's headings, on stderr, and the results, on stdout.
    with subprocess.Popen(
        ["cargo", *cargo_arguments, "--", *harness_arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        close_fds=False,
    ) as cargo:
        for raw_line in cargo.stdout or ():
            line = re.sub(r"\x1b(\[[0-9;]*m|\(B)", "", raw_line.decode(errors="replace")).rstrip("\r\n")
            is_message = parser.parse_line(line)
            if (has_message_format or not is_message) and not (
                is_quiet and re.match(VERBOSE_LINE_PATTERN, line)
            ):
                sys.stdout.buffer.write(raw_line)
                sys.stdout.flush()
    parser.flush_program_results()
    event_writer.close(is_complete=cargo.returncode >= 0 and not parser.has_exited_early)
    return cargo.returncode


class CargoOutputParser:
    def __init__(self, event_writer: RunEventWriter) -> None:
        self.event_writer = event_writer
        self.has_exited_early = False
        self.is_build_finished = False
        self.sources_by_program: dict[str, str] = {}
        self.source_directories_by_crate: dict[str, Path] = {}
        self.heading = ""
        self.source_path: str | None = None
        self.results: list[tuple[str, str]] = []
        self.remaining_test_count = 0
        self.is_suite_running = False
        self.pending_test: str | None = None

    def parse_line(self, line: str) -> bool:
        """Parse one `line` of output. Return whether it is one of cargo's JSON messages."""
        if not self.is_build_finished and line.startswith('{"reason":'):
            self.parse_message(line)
            return True
        heading_match = re.fullmatch(r"     Running (?:unittests )?(.+) \((.+)\)|   Doc-tests (\S+)", line)
        # With --verbose, cargo prints the command instead of a heading.
        command_match = re.fullmatch(r"     Running `.*/([\w-]+-[0-9a-f]{16})\b[^`/]*`", line)
        count_match = re.fullmatch(r"running (\d+) tests?", line)
        compile_error_match = re.match(r"error: could not compile `(.+?)`", line)
        if heading_match:
            self.flush_program_results()
            self.heading = heading_match[1] or heading_match[3]
            self.source_path = self.sources_by_program.get(os.path.basename(heading_match[2] or ""))
        elif command_match and command_match[1] in self.sources_by_program:
            self.flush_program_results()
            self.source_path = self.sources_by_program[command_match[1]]
        elif self.remaining_test_count:
            self.parse_result(line)
        elif count_match and not self.is_suite_running:  # inside a suite, this is the output of a failed test
            self.remaining_test_count, self.is_suite_running = int(count_match[1]), True
        elif line.startswith("test result: "):
            self.is_suite_running = False
        elif compile_error_match and not self.heading:
            self.event_writer.write_event("load_error", None, compile_error_match[1])
        return False

    def parse_message(self, line: str) -> None:
        message = json.loads(line)
        self.is_build_finished = message["reason"] == "build-finished"
        if message["reason"] == "compiler-artifact":
            source_path = message["target"]["src_path"]
            crate = message["target"]["name"].replace("-", "_")
            self.source_directories_by_crate[crate] = Path(source_path).parent
            if message.get("executable"):
                self.sources_by_program[os.path.basename(message["executable"])] = source_path

    def parse_result(self, line: str) -> None:
        result_match = re.fullmatch(RESULT_PATTERN, line)
        if result_match:
            self.pending_test, line = result_match.groups()
        # Output of a test's subprocess can appear between a name and its status.
        status_match = re.fullmatch(STATUS_PATTERN, line)
        if status_match and self.pending_test:
            self.results.append((self.pending_test, OUTCOMES_BY_STATUS[status_match[1]]))
            self.pending_test = None
            self.remaining_test_count -= 1

    def flush_program_results(self) -> None:
        self.has_exited_early |= self.is_suite_running
        doctests = []
        for name, outcome in self.results:
            doctest_match = re.fullmatch(r"(.+?) - (.*?) ?\(line (\d+)\)", name)
            if doctest_match:
                doctests.append((doctest_match[1], doctest_match[2], int(doctest_match[3]), outcome))
            else:
                self.event_writer.write_event(
                    outcome,
                    self.source_path,
                    f"{FILE_PLACEHOLDER if self.source_path else self.heading}::{name}",
                )
        # Line numbers change with any edit, so an item's examples are numbered in order.
        example_counts: Counter[tuple[str, str]] = Counter()
        for path, item, _, outcome in sorted(doctests):
            example_counts[path, item] += 1
            file = self.locate_doctest_file(path)
            name = f"{FILE_PLACEHOLDER if file else path} - {item}".rstrip(" -")
            self.event_writer.write_event(outcome, file, f"{name} (example {example_counts[path, item]})")
        self.results, self.remaining_test_count, self.is_suite_running, self.pending_test = [], 0, False, None

    def locate_doctest_file(self, path: str) -> str | None:
        """Return the absolute path of the doctest file `path`, which is relative to the workspace root."""
        directories = self.source_directories_by_crate.get(self.heading, Path.cwd() / "src").parents
        return next(
            (str(directory / path) for directory in directories if (directory / path).is_file()), None
        )
