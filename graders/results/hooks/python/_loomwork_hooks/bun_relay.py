"""Runs `bun test` with its JUnit reporter, and converts the XML to events."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

from .run import FILE_PLACEHOLDER, RunEventWriter

FILE_HEADER = re.compile(r"(?:::group::)?(\S.*\.[cm]?[jt]sx?):")
NO_TESTS_MESSAGE = re.compile(r"No tests found!|.* did not match any test files|.* 0 test files matching")


def relay_command(arguments: list[str]) -> int | None:
    """Return the exit code of `bun test`, or None if `arguments` name another command."""
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    if command != "test" or {"--help", "-h"} & set(arguments) or not RunEventWriter.is_enabled():
        _restore_shim()
        return None
    working_directory = os.path.abspath(_get_option(arguments, "--cwd") or ".")
    user_xml_path = _get_option(arguments, "--reporter-outfile") or _read_bunfig_xml_path(working_directory)
    private_xml_path = os.path.join(os.environ["LOOMWORK_REPORT_DIR"], f"bun-{os.urandom(6).hex()}.xml")
    xml_path = os.path.join(working_directory, user_xml_path or private_xml_path)
    previous_mtime = _get_mtime(xml_path)

    event_writer = RunEventWriter("bun")
    exit_code, has_no_tests = _run_bun(_build_arguments(arguments, xml_path), working_directory, event_writer)
    # bun writes the file at the end of a run, so process.exit() leaves none, or that of an earlier run.
    has_report = _get_mtime(xml_path) != previous_mtime
    if has_report:
        event_writer.write_event("wrote", xml_path)
        for file_suite in ElementTree.parse(xml_path).getroot():
            file = os.path.join(working_directory, file_suite.get("file") or file_suite.attrib["name"])
            _record_suite(file_suite, file, [FILE_PLACEHOLDER], event_writer, has_hook_failed=False)
    event_writer.close(is_complete=has_report or has_no_tests)
    return exit_code


def _restore_shim() -> None:
    """Restore the shim on PATH for the `bun test` in a package script."""
    # A version manager that searches PATH for bun again re-enters the shim under the same process id.
    if os.environ.get("LOOMWORK_REPORT_BUN_PID") == str(os.getpid()):
        return
    import shutil

    executable = shutil.which("bun")
    if executable:
        hooks_directory = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        os.environ["PATH"] = f"{hooks_directory}/shims/bun:{os.environ['PATH']}"
        os.environ["LOOMWORK_REPORT_BUN_PID"] = str(os.getpid())
        os.execv(executable, ["bun", *sys.argv[2:]])


def _get_option(arguments: list[str], name: str) -> str | None:
    match = re.search(f"\0{name}[=\0]([^\0]*)", "\0" + "\0".join(arguments))
    return match[1] if match else None


def _get_mtime(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _read_bunfig_xml_path(working_directory: str) -> str | None:
    import tomllib  # Relays run in Loomwork's own interpreter.

    try:
        with open(os.path.join(working_directory, "bunfig.toml"), "rb") as bunfig:
            return str(tomllib.load(bunfig)["test"]["reporter"]["junit"])
    except (OSError, KeyError, TypeError, ValueError):
        return None


def _build_arguments(arguments: list[str], xml_path: str) -> list[str]:
    """Return `arguments` without --bail, and with the JUnit reporter writing to `xml_path`."""
    joined = "".join(f"\0{argument}" for argument in arguments)
    joined = re.sub(r"\0--reporter[=\0]dots?(?=\0|$)", "\0--dots", joined)
    joined = re.sub(r"\0(--bail(=\d+)?|--reporter(-outfile)?[=\0][^\0]*)(?=\0|$)", "", joined)
    retained = joined.split("\0")[1:]
    index = retained.index("test") + 1
    return [*retained[:index], "--reporter=junit", f"--reporter-outfile={xml_path}", *retained[index:]]


def _run_bun(arguments: list[str], working_directory: str, event_writer: RunEventWriter) -> tuple[int, bool]:
    """Return bun's exit code, and whether it found no test files.

    The XML of bun 1.3 omits load errors, and an empty run has no XML, so both are read from stderr.
    """
    has_no_tests = False
    current_file = None
    with subprocess.Popen(["bun", *arguments], stderr=subprocess.PIPE) as process:
        for raw_line in process.stderr or ():
            sys.stderr.buffer.write(raw_line)
            sys.stderr.buffer.flush()
            line = re.sub(r"\x1b\[[0-9;]*m", "", raw_line.decode(errors="replace")).strip()
            header_match = FILE_HEADER.fullmatch(line)
            if header_match:
                current_file = os.path.join(working_directory, header_match[1])
            elif line == "# Unhandled error between tests" and current_file:
                event_writer.write_event("load_error", current_file, FILE_PLACEHOLDER)
            elif not current_file and NO_TESTS_MESSAGE.match(line):
                has_no_tests = True
    return process.returncode, has_no_tests


def _record_suite(
    suite: ElementTree.Element,
    file: str,
    titles: list[str],
    event_writer: RunEventWriter,
    *,
    has_hook_failed: bool,
) -> None:
    # bun reports a failed hook as a test named "(unnamed)", and omits the tests that the hook prevented.
    if suite.find("testcase[@name='(unnamed)']/failure") is not None:
        has_hook_failed = True
        event_writer.write_event("load_error", file, FILE_PLACEHOLDER)
    for child in suite:
        name = child.get("name", "")
        has_failed = child.find("failure") is not None or child.find("error") is not None
        if child.tag == "testsuite":
            _record_suite(child, file, [*titles, name], event_writer, has_hook_failed=has_hook_failed)
        elif has_failed and name in ("(unnamed)", "(unhandled error)"):
            event_writer.write_event("load_error", file, FILE_PLACEHOLDER)
        elif child.tag == "testcase":
            is_skipped = child.find("skipped") is not None
            outcome = "skipped" if is_skipped else "failed" if has_failed or has_hook_failed else "passed"
            event_writer.write_event(outcome, file, " > ".join([*titles, name]))
