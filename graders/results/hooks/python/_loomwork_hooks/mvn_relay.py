"""Runs Maven with --fail-never, so that dependents of a failed module run, and restores the exit code.

The per-test results come from the JUnit XML that Surefire and Failsafe write.
"""

from __future__ import annotations

import re
import subprocess
import sys

from .run import RunEventWriter

TEST_PHASES = {"test", "package", "integration-test", "verify", "install"}
# Publishing must stop at a failure, --fail-never must exit with 0, and a log file hides the status.
UNSUPPORTED_ARGUMENT = r"(.*:)?deploy|release:.*|-fn|--fail-never|-l|--log-file(=.*)?|-[hv]|--help|--version"
QUIET_OPTIONS = ("-q", "--quiet")
FAILURE_MODE_OPTIONS = ("-ff", "--fail-fast", "-fae", "--fail-at-end")


def relay_command(arguments: list[str]) -> int | None:
    is_supported = not any(re.fullmatch(UNSUPPORTED_ARGUMENT, argument) for argument in arguments)
    if not (TEST_PHASES.intersection(arguments) and is_supported and RunEventWriter.is_enabled()):
        return None
    event_writer = RunEventWriter("maven")
    is_quiet = any(argument in QUIET_OPTIONS for argument in arguments)
    # Quiet output omits the build status.
    retained = [argument for argument in arguments if argument not in QUIET_OPTIONS + FAILURE_MODE_OPTIONS]
    build_status = None
    project = None
    failed_projects = set()
    with subprocess.Popen(
        ["mvn", "--fail-never", *retained], stdout=subprocess.PIPE, close_fds=False
    ) as maven:
        for raw_line in maven.stdout or ():
            line = re.sub(r"\x1b\[[0-9;]*m", "", raw_line.decode(errors="replace")).rstrip()
            status_match = re.search(r"\[INFO\] BUILD (SUCCESS|FAILURE)$", line)
            if status_match:
                build_status = status_match[1]
            error_match = re.search(r"\[ERROR\] Failed to execute goal .*?on project (\S+): (.*)", line)
            if error_match:
                project = error_match[1]
                if not re.match(r"There (are|were) test failures", error_match[2]):
                    failed_projects.add(project)
            elif project and "The forked VM terminated" in line:  # Surefire 2 calls this a test failure
                failed_projects.add(project)
            if not (is_quiet and line.startswith(("[INFO]", "[WARNING]"))):
                sys.stdout.buffer.write(raw_line)
                sys.stdout.flush()
    exit_code = maven.returncode or int(build_status == "FAILURE")
    if exit_code == 0 and build_status is None:
        # The project's logging configuration hides the status, so only the original command can supply it.
        exit_code = subprocess.call(["mvn", *arguments], close_fds=False)
    for failed_project in failed_projects if exit_code else ():
        event_writer.write_event("load_error", None, failed_project)
    if not (exit_code and failed_projects):
        event_writer.write_event("no_run")  # a build without JUnit XML is graded by its exit code
    event_writer.close(is_complete=True)
    return exit_code
