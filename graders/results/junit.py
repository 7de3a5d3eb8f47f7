"""Reads JUnit XML."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loomwork.graders.results.report import CaseOutcome
from loomwork.graders.results.report_builder import CheckReportBuilder

# pytest expands the variables. PYTEST_CURRENT_TEST is set only in a nested pytest, whose report then goes to
# another directory. PWD records the working directory.
OUTERMOST_PYTEST = "pytest-${PYTEST_CURRENT_TEST}"
UNHOOKED_PYTEST_TEMPLATE = OUTERMOST_PYTEST + "/${PWD}/junit.xml"

# Directories that contain dependencies, or fixtures copied by a build.
EXCLUDED_DIRECTORIES = frozenset(
    {"node_modules", "site-packages", "__pycache__", ".git", "classes", "test-classes", "resources"}
)
# Patterns that identify the XML of each runner that also reports through a hook.
RUNNER_SIGNATURES = {
    "jest": rb'<testsuites [^>]*name="jest tests"',
    "vitest": rb'<testsuites [^>]*name="vitest tests"',
    "node:test": rb'<testsuites>\n\t<test(case|suite) name="',
    "mocha": rb'<testsuites? [^>]*name="Mocha Tests"',
    "playwright": rb'<testsuites id="[^"]*" name="[^"]*" tests="\d+" failures="\d+" skipped=',
    "rspec": rb'<testsuite [^>]*name="rspec\d*"',
    "go": rb'<property name="go\.version"',
}


class JunitTestCase(NamedTuple):
    group: str
    name: str
    file: str | None
    outcome: CaseOutcome
    message: str | None


def read_worktree_reports(untracked_paths: Sequence[str], builder: CheckReportBuilder) -> None:
    for path in _find_xml_files(builder.worktree, untracked_paths):
        with path.open("rb") as stream:
            head = stream.read(4096)
        root_tag_match = re.search(rb"<(\w+)", re.sub(rb"(?s)<!--.*?-->", b"", head))
        if not root_tag_match or root_tag_match[1] not in (b"testsuite", b"testsuites"):
            continue
        if os.path.realpath(path) in builder.counted_files or any(
            re.search(RUNNER_SIGNATURES[runner], head)
            for runner in builder.runners & RUNNER_SIGNATURES.keys()
        ):
            continue
        builder.runners.add("junit")
        if re.search(rb'<testsuite [^>]*name="pytest"', head):
            _read_pytest_report(path, builder.worktree, builder)
            continue
        for case in _parse_test_cases(path, builder):
            file = builder.get_relative_path(os.path.join(builder.worktree, case.file)) if case.file else None
            name = ".".join(filter(None, [case.group, case.name]))
            builder.add_outcome(f"{file}::{name}" if file else name, case.outcome, file)


def read_unhooked_pytest(report_directory: Path, builder: CheckReportBuilder) -> None:
    # pytest leaves an unset variable unexpanded, and expands an empty one to nothing.
    for directory in (report_directory / OUTERMOST_PYTEST, report_directory / "pytest-"):
        for path in sorted(directory.rglob("junit.xml")):
            builder.runners.update(("pytest", "junit"))
            _read_pytest_report(path, "/" / path.parent.relative_to(directory), builder)


def _read_pytest_report(path: Path, cwd: Path, builder: CheckReportBuilder) -> None:
    """Record the test cases in `path`, converting dotted class names to pytest node ids."""
    locations_by_dotted_name: dict[str, tuple[str | None, list[str]]] = {}
    for case in _parse_test_cases(path, builder):
        if not case.name:  # the test that called pytest.exit
            builder.is_incomplete = True
            continue
        dotted_name = case.group or case.name
        if dotted_name not in locations_by_dotted_name:
            locations_by_dotted_name[dotted_name] = _locate_module(dotted_name.split("."), cwd, builder)
        file, classes = locations_by_dotted_name[dotted_name]
        name = "::".join([file or dotted_name, *classes, *([case.name] if case.group else [])])
        if dotted_name == "pytest" and case.name == "internal":
            builder.is_incomplete = True
        elif case.message == "collection failure":
            builder.add_load_error(name, file)
        else:
            builder.add_outcome(name, case.outcome, file)


def _locate_module(parts: list[str], cwd: Path, builder: CheckReportBuilder) -> tuple[str | None, list[str]]:
    for directory in (cwd, *cwd.parents, builder.worktree):
        for length in range(len(parts), 0, -1):
            file = os.path.join(directory, *parts[:length]) + ".py"
            if (relative_path := builder.get_relative_path(file)) and os.path.isfile(file):
                return relative_path, parts[length:]
    return None, []


def _find_xml_files(worktree: Path, untracked_paths: Sequence[str]) -> Iterator[Path]:
    for entry in untracked_paths:
        if EXCLUDED_DIRECTORIES.intersection(entry.split("/")):
            continue
        files = [] if entry.endswith("/") else [os.path.join(worktree, entry)]
        for directory, subdirectories, names in os.walk(worktree / entry):
            subdirectories[:] = [name for name in subdirectories if name not in EXCLUDED_DIRECTORIES]
            files += (os.path.join(directory, name) for name in names if name.endswith(".xml"))
        yield from (Path(file) for file in sorted(files) if file.endswith(".xml") and os.path.isfile(file))


def _parse_test_cases(path: Path, builder: CheckReportBuilder) -> Iterator[JunitTestCase]:
    from xml.etree import ElementTree

    try:
        root = ElementTree.parse(path).getroot()
    except SyntaxError, ValueError, LookupError:  # truncated, or in an unknown encoding
        builder.is_incomplete = True
        return
    for suite in root.iter():
        for case in suite.findall("testcase"):
            problems = [*case.findall("failure"), *case.findall("error")]
            if problems:
                outcome = CaseOutcome.FAILED
            elif case.find("skipped") is not None or case.get("status") in ("notrun", "disabled", "skipped"):
                outcome = CaseOutcome.SKIPPED
            else:
                outcome = CaseOutcome.PASSED
            yield JunitTestCase(
                group=case.get("classname", suite.get("name", "")),
                name=case.get("name", ""),
                file=case.get("file") or suite.get("file"),
                outcome=outcome,
                message=problems[0].get("message") if problems else None,
            )
