import subprocess

import pytest

from loomwork.workers.processes.scripts import (
    MULTIPLE_FAILURES_EXIT_CODE,
    make_continue_on_error,
    make_fail_fast,
)


def get_exit_code(script):
    return subprocess.run(["/bin/sh", "-c", script], capture_output=True).returncode


@pytest.mark.parametrize(
    ("script", "is_success"),
    [
        ("true\n# a comment\n\ntrue", True),
        ("false\ntrue", False),
        ("! true\ntrue", False),
        ("false && true\ntrue", False),
        ("false || true\ntrue # why", True),
        ("x=1\ntest $x = 1", True),
        ("for x in 1 2; do\n  test $x = 2\ndone\ntrue", False),
        ("test 'a\nb' != a\ntrue", True),
        ("test 1 = \\\n 1\ntrue", True),
    ],
)
def test_fail_fast_script_fails_if_any_line_fails(script, is_success):
    assert (get_exit_code(make_fail_fast(script)) == 0) == is_success


@pytest.mark.parametrize(
    ("script", "expected_exit_code"),
    [
        ("true && true", 0),
        ("false && true", 1),
        ("false && false", MULTIPLE_FAILURES_EXIT_CODE),
        ("test 'a&&b'", 0),
    ],
)
def test_continue_on_error_distinguishes_multiple_failures(script, expected_exit_code):
    assert get_exit_code(make_continue_on_error(script)) == expected_exit_code
