"""Running only some tests of an unchanged verify command."""

import pytest

from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.graders.results.selection import CaseSelection, select_tests

PYTHON_TESTS = """
    import unittest
    class T(unittest.TestCase):
        def test_one(self): pass
        def test_two(self): self.fail()
"""
PYTHON_FILES = {
    "first/test_a.py": PYTHON_TESTS,
    "second/test_b.py": PYTHON_TESTS,
    "second/test_c.py": PYTHON_TESTS,
    "second/test_broken.py": "import missing_module",
}
GO_TESTS = """
    package p
    import "testing"
    func TestOne(t *testing.T) {}
    func TestTwo(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Fail() }) }
"""


def test_selection_is_widened_for_a_load_error_or_an_unknown_file():
    report = CheckReport(
        dict.fromkeys(["a.py::x", "y"], CaseOutcome.FAILED),
        {"a.py::x": "a.py", "b.py": "b.py"},
        frozenset(["b.py"]),
    )
    assert select_tests(report, ["a.py::x"]) == CaseSelection(("a.py",), ("a.py::x",))
    assert select_tests(report, ["a.py::x", "b.py"]) == CaseSelection(("a.py", "b.py"))
    assert select_tests(report, ["a.py::x", "y"]) == CaseSelection()


@pytest.mark.parametrize(
    ("runner", "prefix"),
    [
        ("pytest", "second/test_b.py::T::"),
        ("pytest -p xdist.plugin -n 2", "second/test_b.py::T::"),
        ("python -m unittest discover -s", "second.test_b.T."),
    ],
)
def test_python_runs_only_the_selection_after_a_step_without_selected_tests(
    run_verify_command, runner, prefix
):
    command = f"{runner} first && {runner} second"
    files = ("second/test_b.py",)
    report = run_verify_command(command, PYTHON_FILES, CaseSelection(files)).report
    assert report.outcomes == {f"{prefix}test_one": "passed", f"{prefix}test_two": "failed"}
    assert not report.load_errors
    result = run_verify_command(command, PYTHON_FILES, CaseSelection(files, (f"{prefix}test_one",)))
    assert result.report.outcomes == {f"{prefix}test_one": "passed"}
    assert (result.exit_code, result.report.has_exited_early) == (0, False)


@pytest.mark.parametrize("command", ["pytest", "python -m unittest discover -s second"])
def test_python_reports_the_load_error_of_a_selected_file(run_verify_command, command):
    report = run_verify_command(command, PYTHON_FILES, CaseSelection(("second/test_broken.py",))).report
    assert (report.outcomes, report.load_errors) == ({}, {"second/test_broken.py"})


def test_go_builds_and_runs_only_the_selection(run_verify_command, require_program):
    require_program("go")
    files = {
        "go.mod": "module example.com/m\n\ngo 1.19\n",
        "root_test.go": "package p\nvar _ = undefined",
        "a/a_test.go": GO_TESTS,
        "b/b_test.go": GO_TESTS,
        "b/c_test.go": GO_TESTS.replace("TestOne", "TestThree").replace("TestTwo", "TestFour"),
    }
    command = "go test ./a && go test -short -timeout 60s ./... -v"
    report = run_verify_command(command, files, CaseSelection(("b/b_test.go",))).report
    assert set(report.outcomes) == {
        f"example.com/m/b.{name}" for name in ("TestOne", "TestTwo", "TestTwo/sub")
    }
    assert not report.load_errors
    selection = CaseSelection(("b/b_test.go",), ("example.com/m/b.TestOne",))
    assert run_verify_command(command, files, selection).report.outcomes == {
        "example.com/m/b.TestOne": "passed"
    }
