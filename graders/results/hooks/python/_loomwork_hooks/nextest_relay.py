"""Runs `cargo nextest run` with a JUnit report, and converts the report to events."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .run import FILE_PLACEHOLDER, RunEventWriter

EXIT_NO_TESTS, EXIT_TESTS_FAILED = 4, 100
# A tool configuration has lower priority than the project's, and applies to every profile.
TOOL_CONFIG = """\
[profile.default.junit]
path = {path}
store-success-output = true
"""
FAIL_FAST_FLAGS = r"--(no-)?fail-fast|--n?ff"
# The options of `run` that `list` rejects.
RUN_FLAGS = rf"{FAIL_FAST_FLAGS}|--no-?capture|--hide-progress-bar|--no-output-indent|--no-input-handler|-j.+"
RUN_VALUE_OPTIONS = (
    r"-j|--(jobs|test-threads|retries|flaky-result|max-fail|no-tests|(failure|success)-output|show-progress"
    r"|(final-)?status-level|max-progress-running|message-format(-version)?|stress-(count|duration))"
)


def relay_nextest(cargo_arguments: list[str], harness_arguments: list[str]) -> int:
    """Run cargo with the arguments before and after `--`, and return its exit code."""
    event_writer = RunEventWriter("nextest")
    default_report_path, tool_config_path = (
        Path(event_writer.path + ".xml"),
        Path(event_writer.path + ".toml"),
    )
    tool_config_path.write_text(
        TOOL_CONFIG.format(path=json.dumps(str(default_report_path), ensure_ascii=False)), "utf-8"
    )
    metadata = read_metadata(cargo_arguments)
    report_path = find_configured_report(cargo_arguments, metadata) or default_report_path
    previous_mtime = get_mtime(report_path)
    command = ["cargo", *remove_options(cargo_arguments, FAIL_FAST_FLAGS, "--max-fail"), "--no-fail-fast"]
    command += [f"--tool-config-file=loomwork:{tool_config_path}", "--", *harness_arguments]
    failed_crates = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, close_fds=False) as cargo:
        for line in cargo.stderr or ():
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
            failed_crates += re.findall(rb"^\S*error\S*: could not compile `(.+?)`", line)
    if get_mtime(report_path) != previous_mtime:
        event_writer.write_event("wrote", str(report_path))
        sources_by_binary_id = map_binary_sources(metadata)
        have_tests_returned = convert_report(report_path, sources_by_binary_id, event_writer)
        for binary_id, name in list_ignored_tests(cargo_arguments, harness_arguments):
            write_result(event_writer, "skipped", sources_by_binary_id.get(binary_id), binary_id, name)
        is_complete = have_tests_returned and cargo.returncode in (0, EXIT_NO_TESTS, EXIT_TESTS_FAILED)
    else:
        for crate in failed_crates:
            event_writer.write_event("load_error", None, crate.decode())
        is_complete = bool(failed_crates) or cargo.returncode == EXIT_NO_TESTS
        if cargo.returncode in (0, EXIT_TESTS_FAILED):  # the report is at an unknown path
            event_writer.write_event("no_run")
    event_writer.close(is_complete=is_complete)
    return cargo.returncode


def get_mtime(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def get_option(arguments: list[str], *names: str) -> str | None:
    for previous, argument in zip(["", *arguments], arguments):
        if previous in names:
            return argument
        for name in names:
            prefix = f"{name}=" if name.startswith("--") else name
            if argument.startswith(prefix) and argument != name:
                return argument[len(prefix) :].lstrip("=")
    return None


def remove_options(arguments: list[str], flag_pattern: str, value_option_pattern: str) -> list[str]:
    return [
        argument
        for previous, argument in zip(["", *arguments], arguments)
        if not re.fullmatch(value_option_pattern, previous)
        and not re.fullmatch(f"{flag_pattern}|({value_option_pattern})(=.*)?", argument)
    ]


def list_ignored_tests(cargo_arguments: list[str], harness_arguments: list[str]) -> list[tuple[str, str]]:
    """Return the binary id and name of each ignored test, which the JUnit report omits."""
    arguments = remove_options(cargo_arguments, RUN_FLAGS, RUN_VALUE_OPTIONS)
    arguments[arguments.index("run" if "run" in arguments else "r")] = "list"
    command = [
        "cargo",
        *arguments,
        "--message-format=json",
        "--",
        *remove_options(harness_arguments, "--no-?capture", "--test-threads"),
    ]
    process = subprocess.run(command, capture_output=True)
    suites = {} if process.returncode else json.loads(process.stdout)["rust-suites"]
    return [
        (binary_id, name)
        for binary_id, suite in suites.items()
        for name, test in suite.get("testcases", {}).items()
        if test["ignored"] and test["filter-match"].get("reason") == "ignored"
    ]


def read_metadata(arguments: list[str]) -> dict[str, Any]:
    """Return the output of `cargo metadata`, or an empty workspace if the manifest is invalid."""
    toolchain = [argument for argument in arguments[:1] if argument.startswith("+")]
    command = ["cargo", *toolchain, "metadata", "--format-version=1", "--no-deps", "--offline"]
    manifest_path = get_option(arguments, "--manifest-path")
    if manifest_path:
        command.append(f"--manifest-path={manifest_path}")
    process = subprocess.run(command, capture_output=True)
    return {"workspace_root": ".", "packages": []} if process.returncode else json.loads(process.stdout)


def find_configured_report(arguments: list[str], metadata: dict[str, Any]) -> Path | None:
    """Return the JUnit path that the project configures for the selected profile, if any."""
    import tomllib  # relays run in Loomwork's interpreter

    workspace_root = Path(metadata["workspace_root"]).absolute()
    config_path = Path(get_option(arguments, "--config-file") or workspace_root / ".config/nextest.toml")
    try:
        config = tomllib.loads(config_path.read_text("utf-8"))
    except (OSError, ValueError):  # nextest reports an invalid file
        return None
    selected_profile = get_option(arguments, "--profile", "-P") or os.environ.get(
        "NEXTEST_PROFILE", "default"
    )
    store_directory = Path(workspace_root, config.get("store", {}).get("dir", "target/nextest"))
    profiles = config.get("profile", {})
    profile_name = selected_profile
    for _ in range(len(profiles) + 1):  # bounded, because `inherits` can form a cycle
        profile = profiles.get(profile_name, {})
        if "path" in profile.get("junit", {}):
            return Path(store_directory, selected_profile, profile["junit"]["path"])
        profile_name = profile.get("inherits", "default")
    return None


def map_binary_sources(metadata: dict[str, Any]) -> dict[str, str]:
    """Map each nextest binary id to the root source file of its target."""
    sources_by_binary_id = {}
    for package in metadata["packages"]:
        for target in package["targets"]:
            kind, binary_id = target["kind"][0], package["name"]
            if kind == "test":
                binary_id += f"::{target['name']}"
            elif kind in ("bin", "bench", "example", "custom-build"):
                binary_id += f"::{kind}/{target['name']}"
            sources_by_binary_id[binary_id] = target["src_path"]
    return sources_by_binary_id


def convert_report(
    report_path: Path, sources_by_binary_id: dict[str, str], event_writer: RunEventWriter
) -> bool:
    """Write an event for each test. Return False if the report is truncated or a test exited early."""
    try:
        cases = ElementTree.parse(report_path).iter("testcase")
    except ElementTree.ParseError:
        return False
    have_tests_returned = True
    for case in cases:
        binary_id = case.get("classname", "")
        if case.find("failure") is not None or case.find("error") is not None:
            outcome = "failed"
        elif binary_id.startswith("@setup-script:"):
            continue
        elif case.find("skipped") is not None:
            outcome = "skipped"
        else:
            outcome = "passed"
            # nextest counts process::exit(0) as a pass. libtest then prints no summary.
            output = case.findtext("system-out", "")
            have_tests_returned &= "running 1 test" not in output or "test result: " in output
        write_result(
            event_writer, outcome, sources_by_binary_id.get(binary_id), binary_id, case.get("name", "")
        )
    return have_tests_returned


def write_result(
    event_writer: RunEventWriter, outcome: str, source_path: str | None, binary_id: str, name: str
) -> None:
    event_writer.write_event(
        outcome, source_path, f"{FILE_PLACEHOLDER if source_path else binary_id}::{name}"
    )
