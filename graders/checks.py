"""A check is one command run on one tree. Every verdict is derived from check results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase

from loomwork.graders.metrics.readings import MetricReading
from loomwork.graders.results.line_map import FileLines
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.graders.results.selection import CaseSelection
from loomwork.workers.base.serialization import alias
from loomwork.workers.base.text import format_test_names
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit
from loomwork.workers.processes.scripts import MULTIPLE_FAILURES_EXIT_CODE


class Instrumentation(StrEnum):
    """Whether test runners get the hooks that report each test."""

    ON = "on"
    OFF = "off"  # only the exit code counts
    COMPARE = "compare"  # on, and compared with the plain command if it hangs or reports nothing


@dataclass(frozen=True)
class Measurement:
    """Makes a check read a metric's value. Its result is never cached."""

    # If set, the command also runs on this tree, directly before or after, and no other check runs meanwhile.
    reference: Revision | None = None
    needs_idle_agents: bool = False


@dataclass(frozen=True)
class Check:
    revision: Revision
    command: str
    # A rerun, which distinguishes a flaky test from a broken one.
    is_rerun: bool = field(default=False, metadata=alias("again"))
    instrumentation: Instrumentation = Instrumentation.ON
    should_run_setup: bool = True  # False for a command that updates the lock files that setup needs
    # If set, only the outcomes of the selected tests are meaningful. A coverage threshold, for example,
    # makes the command fail.
    selection: CaseSelection | None = None
    repetition: int = 0  # distinguishes several reruns of one selection
    has_port: bool = True  # whether the command gets the lane's first port as $PORT
    measurement: Measurement | None = None
    # The lines to trace. They cannot change any outcome, so a result without a trace answers the check too.
    traced_lines: tuple[FileLines, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class CheckResult:
    exit: ProcessExit
    output: str = ""  # an excerpt
    report: CheckReport | None = None  # None if no known test runner reported
    rewritten_tree: str | None = None  # the resulting tree, if the command changed tracked files
    # The tracked files that the command changed.
    rewritten_paths: tuple[str, ...] = field(default=(), metadata=alias("rewritten"))
    # If True, `exit` and `output` describe the setup command.
    has_setup_failed: bool = field(default=False, metadata=alias("setup_failed"))
    instrumentation_fault: str | None = None  # how the hooks failed; if set, this is the plain run
    has_unreported_tests: bool = False  # baseline only: it has no report, but test files exist
    # Those of `Check.traced_lines` that did not run. A file is omitted if that is unknown.
    unexecuted_lines: tuple[FileLines, ...] = ()
    is_reused: bool = False  # it comes from the check cache, and `output` is not the command's
    reading: MetricReading | None = None  # only for a `Measurement`
    reference_reading: MetricReading | None = None  # on `Measurement.reference`


class CheckEvaluation:
    """Interprets a CheckResult, excusing the tests that match `known_failing`."""

    def __init__(self, result: CheckResult, known_failing: Sequence[str]) -> None:
        self.result = result
        self.report = report = result.report or CheckReport()
        self.passed_tests = report.get_test_names(CaseOutcome.PASSED)
        self.executed_tests = self.passed_tests | report.get_test_names(CaseOutcome.FAILED)
        broken_tests = (self.executed_tests - self.passed_tests) | report.load_errors
        self.failing_tests = {
            name
            for name in broken_tests
            if not any(_matches_test_pattern(name, pattern) for pattern in known_failing)
        }
        self.is_incomplete = report.has_exited_early or result.exit.termination_reason is not None
        has_only_test_failures = bool(broken_tests) and result.exit.code != MULTIPLE_FAILURES_EXIT_CODE
        self.is_passing = (
            (result.exit.code == 0 or has_only_test_failures)
            and not (self.failing_tests or self.is_incomplete or result.has_setup_failed)
            and (result.report is None or bool(self.passed_tests))
        )

    def describe_failure(self) -> str:
        if self.result.has_setup_failed:
            return f"could not run, since setup {self.result.exit}"
        if self.result.exit.termination_reason:
            return self.result.exit.termination_reason
        if self.failing_tests:
            return f"failed in {format_test_names(self.failing_tests)}"
        if self.report.has_exited_early:
            return "quit before it had run all its tests"
        if self.result.report is not None and not self.passed_tests:
            return "ran no test that passed"
        return str(self.result.exit)


def _matches_test_pattern(test_name: str, pattern: str) -> bool:
    """Whether `pattern` is `test_name`, a run of its components (such as a file or class), or a glob."""
    component_pattern = rf"(?:^|::|[./]|\s>\s){re.escape(pattern)}(?:$|::|[\[./]|\s>\s|\s\()"
    return (pattern in test_name and bool(re.search(component_pattern, test_name))) or fnmatchcase(
        test_name, pattern
    )
