import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.results.collection import read_report
from loomwork.graders.results.report import CheckReport

SUREFIRE_XML = """<?xml version="1.0" encoding="UTF-8"?>
<!-- <generated> -->
<testsuite name="com.example.ATest" time="0.1">
  <testcase classname="com.example.ATest" name="passes" time="0.01"/>
  <testcase classname="com.example.ATest" name="fails"><failure message="no"/></testcase>
  <testcase classname="com.example.ATest" name="errs"><error/></testcase>
  <testcase classname="com.example.ATest" name="skipped"><skipped/></testcase>
</testsuite>
"""


def parse_report(log="", files=None, untracked_paths=None):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "log").write_bytes(log.encode() if isinstance(log, str) else log)
        for name, text in (files or {}).items():
            (directory / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / "tree" / name).write_text(text)
        return read_report(
            directory / "reports", directory / "log", directory / "tree", untracked_paths or list(files or {})
        )


def test_tap_is_parsed_with_subtests_directives_color_and_other_output():
    log = [
        "make: building",
        "ok",
        "TAP version 14",
        "# Subtest: group",
        "    ok 1 - inner # time=3ms",
        "    not ok 2 - broken",
        "      ---",
        "      output: |",
        "        ok 1 - quoted",
        "      ...",
        "    1..2",
        "not ok 1 - group",
        "\x1b[32mok 2 issue \\#5 in 12ms\x1b[0m",
        "ok 3 - later # skip not yet",
        "not ok 4 - planned # TODO",
        "ok 5",
        "1..5",
    ]
    assert parse_report("\r\n".join(log)) == CheckReport(
        {
            "group": "failed",
            "group > inner": "passed",
            "group > broken": "failed",
            "issue #5": "passed",
            "later": "skipped",
            "planned": "skipped",
            "5": "passed",
        }
    )


@pytest.mark.parametrize(
    "log",
    [
        "1..2\nok 1 a",
        "1..1",
        "TAP version 13\nok 1 a",
        "1..1\nok 1 a\nBail out!",
        "1..2\nok 1 a\n1..1\nok 1 b",
    ],
)
def test_incomplete_tap_plan_is_an_early_exit(log):
    assert parse_report(log).has_exited_early


@pytest.mark.parametrize("log", ["", "ok\n", "ok 3 files\nrange 1..5\n", b"\xff\x00 1..2"])
def test_ordinary_output_is_not_tap(log):
    assert parse_report(log) is None


def test_tap_that_a_failed_pytest_test_printed_is_not_counted(run_verify_command):
    files = {"test_a.py": "def test_a(): print('1..2\\nok 1 inner'); assert False"}
    report = run_verify_command("pytest; printf '1..1\\nok 1 outer\\n'", files).report
    assert (report.outcomes, report.has_exited_early) == (
        {"test_a.py::test_a": "failed", "outer": "passed"},
        False,
    )


def test_replayed_output_may_run_to_the_end_of_the_log():
    assert parse_report("---- Captured stdout call ----\n1..1\nok 1 inner\n") is None


@pytest.mark.parametrize("command", ["prove", "prove -v"])
def test_prove_names_each_script(run_verify_command, require_program, command):
    require_program("prove")
    files = {
        "t/a.t": "use Test::More tests => 1; ok(1, 'same');",
        "t/b.t": "use Test::More; ok(0, 'same'); done_testing;",
        "t/c.t": "use Missing;",
    }
    report = run_verify_command(command, files).report
    assert report.outcomes == {"t/a.t > same": "passed", "t/b.t > same": "failed"}
    assert (report.load_errors, report.has_exited_early) == ({"t/c.t"}, False)


@given(st.lists(st.tuples(st.lists(st.booleans(), max_size=4), st.booleans(), st.booleans()), min_size=1))
def test_consecutive_tap_streams_are_all_counted(streams):
    lines, expected = [], {}
    for index, (results, has_version, is_plan_first) in enumerate(streams):
        points = [
            f"{'' if has_passed else 'not '}ok {number} - test {index}.{number}"
            for number, has_passed in enumerate(results, 1)
        ]
        expected |= {
            f"test {index}.{number}": "passed" if has_passed else "failed"
            for number, has_passed in enumerate(results, 1)
        }
        plan = [f"1..{len(results)}"]
        lines += ["TAP version 13"] * has_version + (plan + points if is_plan_first else points + plan)
    assert parse_report("\n".join(lines)) == CheckReport(expected)


@given(
    st.lists(st.sampled_from([b"ok", b"not ", b" 1", b"1..", b"2", b"\n", b"    ", b"  ---", b"#", b"\xff"]))
)
def test_arbitrary_log_is_parsed_without_error(fragments):
    report = parse_report(b"1..9999\n" + b"".join(fragments))
    assert report.has_exited_early


def test_junit_xml_is_found_in_untracked_directories_except_fixtures():
    files = {
        "target/surefire-reports/TEST-a.xml": SUREFIRE_XML,
        "target/test-classes/fixture.xml": SUREFIRE_XML.replace("ATest", "Fixture"),
        "target/coverage.xml": "<coverage><testsuite/></coverage>",
        "tracked.xml": SUREFIRE_XML.replace("ATest", "Tracked"),
    }
    assert parse_report(files=files, untracked_paths=["target/", "missing.xml"]) == CheckReport(
        {
            "com.example.ATest.passes": "passed",
            "com.example.ATest.fails": "failed",
            "com.example.ATest.errs": "failed",
            "com.example.ATest.skipped": "skipped",
        }
    )


def test_junit_file_attribute_distinguishes_tests_with_same_name():
    cases = "".join(f'<testcase name="same" file="{file}"/>' for file in ("./a.rb", "b.rb"))
    report = parse_report(files={"out.xml": f"<testsuites><testsuite>{cases}</testsuite></testsuites>"})
    assert report.files_by_test == {"a.rb::same": "a.rb", "b.rb::same": "b.rb"}


def test_truncated_junit_xml_is_an_early_exit():
    assert parse_report(files={"out.xml": SUREFIRE_XML[:200]}).has_exited_early
