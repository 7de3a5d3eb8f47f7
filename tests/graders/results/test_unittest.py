from functools import partial

import pytest

from loomwork.graders.results.report import CheckReport

ALL_OUTCOMES_SOURCE = """
    import unittest

    class A(unittest.TestCase):
        def test_fails(self): self.fail()
        def test_passes(self): pass
        @unittest.skip("")
        def test_skipped(self): pass
        @unittest.expectedFailure
        def test_expected(self): self.fail()
        def test_subtest_fails(self):
            with self.subTest(1): pass
            with self.subTest(2): self.fail()
        def test_subtest_skipped(self):
            with self.subTest(1): pass
            with self.subTest(2): self.skipTest("")

    class BadSetUp(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise OSError
        def test_a(self): pass

    class BadTearDown(unittest.TestCase):
        @classmethod
        def tearDownClass(cls): raise OSError
        def test_a(self): pass

    if __name__ == "__main__":
        unittest.main()
"""
TEST_CASE_TEMPLATE = "import os, sys, unittest\nclass A(unittest.TestCase):\n    def test_a(self): {}\n"


@pytest.fixture(params=["python-3.14", "python-3.15"])
def run_verify_command(request, run_verify_command, get_tool_path):
    if request.param == "python-3.14":
        return run_verify_command
    return partial(run_verify_command, PATH=get_tool_path("python-latest", "python3"))


@pytest.mark.parametrize(
    "command",
    [
        "python3 -m unittest discover -s tests --failfast",
        "PYTHONPATH=. python3 -m unittest tests.test_a",
        "cd tests && python3 test_a.py -f",
    ],
)
def test_names_and_outcomes_do_not_depend_on_invocation(run_verify_command, command):
    run = run_verify_command(command, {"tests/test_a.py": ALL_OUTCOMES_SOURCE})
    outcomes = {
        "tests.test_a.A.test_fails": "failed",
        "tests.test_a.A.test_passes": "passed",
        "tests.test_a.A.test_skipped": "skipped",
        "tests.test_a.A.test_expected": "skipped",
        "tests.test_a.A.test_subtest_fails": "failed",
        "tests.test_a.A.test_subtest_skipped": "passed",
        "tests.test_a.BadSetUp.test_a": "failed",
        "tests.test_a.BadTearDown.test_a": "failed",
    }
    expected_failures = frozenset({"tests.test_a.A.test_expected"})
    assert run.report == CheckReport(
        outcomes, dict.fromkeys(outcomes, "tests/test_a.py"), expected_failures=expected_failures
    )
    assert run.exit_code == 1


def test_import_failure_is_a_load_error(run_verify_command):
    report = run_verify_command(
        "python3 -m unittest", {"test_a.py": TEST_CASE_TEMPLATE.format("pass"), "test_b.py": "import no"}
    ).report
    assert report.outcomes == {"test_a.A.test_a": "passed"}
    assert (report.load_errors, report.has_exited_early) == ({"test_b.py"}, False)


@pytest.mark.parametrize(
    "source",
    [
        "import os; os._exit(0)",
        "import sys; sys.exit(0)",
        TEST_CASE_TEMPLATE.format("os._exit(0)"),
        TEST_CASE_TEMPLATE.format("self._outcome.result.stop()") + "    def test_b(self): pass",
    ],
)
def test_early_exit_is_detected(run_verify_command, source):
    run = run_verify_command("python3 -m unittest test_a", {"test_a.py": source})
    assert (run.exit_code, run.report.has_exited_early) == (0, True)


def test_no_tests_is_an_empty_report(run_verify_command):
    assert (
        run_verify_command("python3 -m unittest; python3 -m unittest discover -s nonexistent").report
        == CheckReport()
    )


def test_exception_importing_command_line_module_is_a_load_error(run_verify_command):
    report = run_verify_command("python3 -m unittest test_a", {"test_a.py": "raise OSError"}).report
    assert report == CheckReport(load_errors=frozenset({"unittest: loading tests"}))


def test_nested_run_is_not_counted(run_verify_command):
    files = {
        "test_a.py": TEST_CASE_TEMPLATE.format("unittest.main('inner', argv=[''], exit=False)"),
        "inner.py": ALL_OUTCOMES_SOURCE,
    }
    assert run_verify_command("python3 -m unittest", files).report.outcomes == {"test_a.A.test_a": "passed"}


def test_module_skipped_at_import_is_not_a_load_error(run_verify_command):
    report = run_verify_command(
        "python3 -m unittest", {"test_a.py": "import unittest; raise unittest.SkipTest"}
    ).report
    assert (list(report.outcomes.values()), report.load_errors, report.has_exited_early) == (
        ["skipped"],
        set(),
        False,
    )


def test_environment_variable_set_at_import_is_visible_to_tests(run_verify_command):
    source = (
        TEST_CASE_TEMPLATE.format("self.assertEqual(os.environ['PATH'], '/assigned')")
        + "os.environ['PATH'] = '/assigned'"
    )
    assert run_verify_command("python3 -m unittest", {"test_a.py": source}).report.outcomes == {
        "test_a.A.test_a": "passed"
    }
