"""Merges the results of several runners into one report, with test names that are valid in any worktree."""

import os
import re
from pathlib import Path

from loomwork.graders.results.report import CaseOutcome, CheckReport

OUTCOMES_BY_SEVERITY = (CaseOutcome.PASSED, CaseOutcome.SKIPPED, CaseOutcome.FAILED)


class CheckReportBuilder:
    def __init__(self, worktree: Path) -> None:
        self.worktree = worktree
        self.runners: set[str] = set()
        # Report files whose tests have been counted from another source.
        self.counted_files: set[str] = set()
        self.is_incomplete = False
        self._outcomes_by_test: dict[str, CaseOutcome] = {}
        self._files_by_test: dict[str, str] = {}
        self._load_errors: set[str] = set()
        self._expected_failures: set[str] = set()
        # Longest first: on macOS /tmp/x is also /private/tmp/x.
        self._roots = sorted({os.path.abspath(worktree), os.path.realpath(worktree)}, key=len, reverse=True)

    def get_relative_path(self, file: str | None) -> str | None:
        """Return the absolute path `file` relative to the worktree, or None if it is outside the worktree."""
        for root in self._roots:
            if file and file.startswith(root + "/"):
                return os.path.normpath(file[len(root) + 1 :])
        return None

    def add_outcome(self, name: str, outcome: CaseOutcome, file: str | None = None) -> None:
        name = self._register_test(name, file)
        self._outcomes_by_test[name] = max(
            outcome, self._outcomes_by_test.get(name, outcome), key=OUTCOMES_BY_SEVERITY.index
        )

    def add_load_error(self, name: str, file: str | None = None) -> None:
        self._load_errors.add(self._register_test(name, file))

    def add_expected_failure(self, name: str) -> None:
        self._expected_failures.add(self._register_test(name, None))

    def build_report(self) -> CheckReport | None:
        if not self.runners:
            return None
        return CheckReport(
            self._outcomes_by_test,
            self._files_by_test,
            frozenset(self._load_errors),
            self.is_incomplete,
            frozenset(self._expected_failures),
            frozenset(self.runners),
        )

    def normalize_name(self, name: str) -> str:
        # Generated tests are often named after a data file's path or an object's repr.
        for root in self._roots:
            name = name.replace(root + "/", "").replace(root, ".")
        if " at 0x" in name:
            name = re.sub(r" at 0x[0-9a-f]+", "", name)
        if ":0x" in name:  # Ruby's #<Object:0x000...>
            name = re.sub(r"(#<[\w:]+):0x[0-9a-f]+", r"\1", name)
        return name

    def _register_test(self, name: str, file: str | None) -> str:
        name = self.normalize_name(name)
        if file:
            self._files_by_test[name] = file
        return name
