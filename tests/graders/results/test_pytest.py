from dataclasses import replace
from functools import partial

import pytest

from loomwork.graders.results.report import CheckReport

# An interpreter that is started by its path, and so bypasses the shim.
PYTHON = "\"$(python -c 'import sys; print(sys.executable)')\""
PASSING_TEST = "def test_ok(): pass\n"
MIXED_FILES = {
    "tests/test_a.py": """
        import pytest

        def test_fails(): assert False
        def test_passes(): pass
        @pytest.mark.skip
        def test_skipped(): pass
        @pytest.mark.xfail
        def test_expected(): assert False

        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError
        def test_teardown(bad_teardown): pass
        def test_setup(missing_fixture): pass

        class TestGroup:
            @pytest.mark.parametrize("path", [__file__])
            def test_data(self, path): pass
    """,
    "tests/test_broken.py": "import missing_module",
}
MIXED_OUTCOMES = {
    "tests/test_a.py::test_fails": "failed",
    "tests/test_a.py::test_passes": "passed",
    "tests/test_a.py::test_skipped": "skipped",
    "tests/test_a.py::test_expected": "skipped",
    "tests/test_a.py::test_teardown": "failed",
    "tests/test_a.py::test_setup": "failed",
    "tests/test_a.py::TestGroup::test_data[tests/test_a.py]": "passed",
}
NESTED_RUN_FILES = {
    "test_outer.py": """
        import subprocess, sys, pytest

        def test_subprocess():
            inner = subprocess.run([sys.executable, "-m", "pytest", "-x", "inner.py"], capture_output=True)
            assert b"1 failed in" in inner.stdout

        def test_in_process(capsys):
            assert pytest.main(["-x", "inner.py"]) == 1
            assert "1 failed in" in capsys.readouterr().out
    """,
    "inner.py": "def test_1(): assert False\ndef test_2(): pass",
}


@pytest.fixture(params=["latest", "previous"])
def run_verify_command(request, run_verify_command, get_tool_path):
    if request.param == "latest":
        return run_verify_command
    return partial(
        run_verify_command,
        PATH=get_tool_path("pytest-previous", "pytest"),
        PYTEST_PLUGINS="pytest_subtests.plugin",
    )


@pytest.mark.parametrize(
    "command",
    [
        "pytest -x",
        "PYTHONPATH=src pytest -q -x -- tests",
        "cd tests && python -m pytest --maxfail=1 --junitxml=out.xml",
        "pytest -x -p xdist.plugin -n 2",
        f"PYTHONPATH=src {PYTHON} -m pytest",
        "cd tests && python -I -m pytest",
        "python -I -m pytest --junitxml=out.xml",
    ],
)
def test_every_test_is_reported_once_however_pytest_is_started(run_verify_command, command):
    run = run_verify_command(command, MIXED_FILES)
    assert run.exit_code == 1
    # Where the plugin cannot be loaded, the report comes from JUnit XML, which has no marks.
    assert replace(run.report, expected_failures=frozenset()) == CheckReport(
        MIXED_OUTCOMES,
        dict.fromkeys(MIXED_OUTCOMES, "tests/test_a.py") | {"tests/test_broken.py": "tests/test_broken.py"},
        frozenset({"tests/test_broken.py"}),
    )
    assert "FAILED" in run.output


@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": "import os; os._exit(0)"},
        {"test_a.py": "import sys; sys.exit(0)"},
        {"conftest.py": "import sys; sys.exit(0)"},
        {"test_a.py": PASSING_TEST + "def test_exit(): import os; os._exit(0)"},
        {"test_a.py": PASSING_TEST + "def test_exit(): import pytest; pytest.exit('', returncode=0)"},
        {"test_a.py": PASSING_TEST, "conftest.py": "def pytest_runtestloop(): return True"},
    ],
)
def test_early_exit_is_detected(run_verify_command, files):
    assert run_verify_command("pytest", files).report.has_exited_early


def test_subtest_outcomes_determine_parent_outcome(run_verify_command):
    source = """
        import pytest

        def test_fails(subtests):
            with subtests.test(): assert False
        def test_some_skipped(subtests):
            with subtests.test(): pytest.skip()
            with subtests.test(): pass
        def test_all_skipped(subtests):
            with subtests.test(): pytest.skip()
    """
    assert run_verify_command("pytest", {"test_a.py": source}).report.outcomes == {
        "test_a.py::test_fails": "failed",
        "test_a.py::test_some_skipped": "passed",
        "test_a.py::test_all_skipped": "skipped",
    }


def test_nothing_to_collect_is_an_empty_report(run_verify_command):
    assert run_verify_command("pytest; pytest tests/test_unwritten.py").report == CheckReport()


def test_informational_commands_have_no_report(run_verify_command):
    assert (
        run_verify_command("pytest --version && pytest --collect-only", {"test_a.py": PASSING_TEST}).report
        is None
    )


@pytest.mark.parametrize("source", ["import missing_module", "def invalid("])
def test_broken_conftest_is_a_load_error(run_verify_command, source):
    report = run_verify_command("pytest", {"conftest.py": source}).report
    assert (report.load_errors, report.has_exited_early) == ({"conftest.py"}, False)


def test_nested_runs_are_neither_counted_nor_altered(run_verify_command):
    assert run_verify_command("pytest", NESTED_RUN_FILES).report.outcomes == {
        "test_outer.py::test_subprocess": "passed",
        "test_outer.py::test_in_process": "passed",
    }


def test_nested_runs_are_not_counted_in_junit_fallback(run_verify_command):
    files = {
        "test_outer.py": "import os\ndef test_a(): assert os.system('pytest inner.py') == 0",
        "inner.py": PASSING_TEST,
    }
    assert set(run_verify_command("python -I -m pytest", files).report.outcomes) == {"test_outer.py::test_a"}


def test_consecutive_runs_merge_to_most_severe_outcome(run_verify_command):
    files = {
        "test_a.py": "import os\ndef test_a(): assert 'BAD' not in os.environ",
        "b/check.py": PASSING_TEST,
    }
    command = """BAD=1 pytest; python -c 'import pytest; pytest.main([]); pytest.main(["b/check.py"])'"""
    assert run_verify_command(command, files).report.outcomes == {
        "test_a.py::test_a": "failed",
        "b/check.py::test_ok": "passed",
    }


def test_tests_see_user_environment(run_verify_command):
    source = """
        import os, shutil, sys

        def test_environment():
            assert os.environ["PYTHONPATH"] == "lib"
            assert os.environ["PYTEST_ADDOPTS"] == "-k environment"
            assert os.path.samefile(shutil.which("python"), sys.executable)
            assert "loomwork" not in os.environ.get("PYTEST_PLUGINS", "")
            assert not [key for key in os.environ if key.startswith("LOOMWORK_REPORT")]

        def test_deselected(): assert False
    """
    run = run_verify_command(
        "pytest", {"test_a.py": source}, PYTHONPATH="lib", PYTEST_ADDOPTS="-k environment"
    )
    assert run.report.outcomes == {"test_a.py::test_environment": "passed"}, run.output
    assert all("__pycache__" in name or ".pytest_cache" in name for name in run.created_files)


def test_configured_junit_report_is_written_and_counted_once(run_verify_command):
    run = run_verify_command(
        "pytest", {"test_a.py": PASSING_TEST, "pytest.ini": "[pytest]\naddopts = --junitxml=out.xml"}
    )
    assert "out.xml" in run.created_files
    assert run.report.outcomes == {"test_a.py::test_ok": "passed"}


def test_usage_error_is_an_empty_report(run_verify_command):
    assert run_verify_command("pytest --unknown-option").report == CheckReport()


def test_disabled_junit_plugin_is_supported(run_verify_command):
    run = run_verify_command("pytest -p no:junitxml", {"test_a.py": PASSING_TEST})
    assert run.report.outcomes == {"test_a.py::test_ok": "passed"}, run.output
