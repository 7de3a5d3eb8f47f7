"""Restricts a verify command to some of its tests, without changing the command.

The hooks read SELECTION_FILE in the report directory: {"files": [real paths], "tests": [names]}, in which
a name lacks the file or module at its start.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from loomwork.graders.results.events import get_module_name
from loomwork.graders.results.report import CheckReport

SELECTION_FILE = "selection.json"


@dataclass(frozen=True)
class CaseSelection:
    """The tests that a run must include. A runner may run others too, or report them as skipped."""

    files: tuple[str, ...] = ()  # relative to the repository root; if empty, every test runs
    tests: tuple[str, ...] = ()  # names of tests in `files`; if empty, all of their tests


def select_files(report: CheckReport, tests: Collection[str]) -> CaseSelection:
    """Select the files that contain `tests`, or every test if `report` lacks the file of any of them."""
    if not all(name in report.files_by_test for name in tests):
        return CaseSelection()
    return CaseSelection(tuple(sorted({report.files_by_test[name] for name in tests})))


def select_tests(report: CheckReport, tests: Collection[str]) -> CaseSelection:
    """Select only `tests`, which are names of tests or load errors in `report`."""
    selection = select_files(report, tests)
    if not selection.files or not report.load_errors.isdisjoint(tests):
        return selection
    return CaseSelection(selection.files, tuple(sorted(tests)))


def write_selection(selection: CaseSelection, report_directory: Path, worktree: Path) -> None:
    if not selection.files:
        return
    prefixes = sorted({*selection.files, *map(get_module_name, selection.files)}, key=len, reverse=True)
    content = {
        "files": [str((worktree / path).resolve()) for path in selection.files],
        "tests": [name.removeprefix(next(filter(name.startswith, prefixes), "")) for name in selection.tests],
    }
    (report_directory / SELECTION_FILE).write_text(json.dumps(content))
