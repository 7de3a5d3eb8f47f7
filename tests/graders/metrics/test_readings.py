import pytest

from loomwork.graders.metrics.readings import (
    UnreadableValueError,
    create_profile,
    has_extra_number,
    parse_reading,
    read_value,
)

TRACEBACK = 'Traceback (most recent call last):\n  File "bench.py", line 3\nIndexError: 7\n'


def read_after_base(base, stdout, exit_code=0, stderr="", command="./measure"):
    """`base` is the base's stdout and exit code."""
    profile = create_profile(command, parse_reading(command, base[1], base[0], ""))
    return read_value(parse_reading(command, exit_code, stdout, stderr), profile)


@pytest.mark.parametrize(
    ("stdout", "exit_code", "expected"),
    [
        ("2\tF401\t[*] unused-import\nFound 7 errors.\n[*] 3 fixable with `--fix`.\n", 1, 7),
        ("Found 1 error.\nNo fixes available (2 hidden fixes can be enabled).\n", 1, 1),
        ("All checks passed!\n", 0, 0),
        (
            "a.py:3: error: x\n\x1b[1m\x1b[31mFound 3 errors in 2 files (checked 10 source files)\x1b[m\n",
            1,
            3,
        ),
        ("Success: no issues found in 10 source files\n", 0, 0),
        ("Found 4 errors in 2 files.\n\nErrors  Files\n     3  a.ts:1\n     1  b.ts:9\n", 2, 4),
        ("\u2716 9 problems (8 errors, 1 warning)\n  2 errors potentially fixable with `--fix`.\n\n", 1, 9),
        ("5 errors, 1 warning, 0 informations\n", 1, 5),
        ("Found 7 errors.\n42\n", 0, 42),
        ("0\n", 1, 0),
        ("10%\r55%\r\x1b[32m1,250\x1b[0m rows\ndone\n", 0, 1250),
        ("TOTAL 120 10 92%\n", 2, 92),
    ],
)
def test_value_is_read_from_real_output(stdout, exit_code, expected):
    assert read_after_base((stdout, exit_code), stdout, exit_code) == expected


@pytest.mark.parametrize(
    ("stdout", "exit_code", "stderr", "problem"),
    [
        ("", 0, "12", "printed no number"),
        ("time: nan\n", 0, "", "not finite"),
        ("3\n-inf\n", 0, "", "not finite"),
        ("time: 12,5\n", 0, "", "ambiguous comma"),
        ("3\n", 1, TRACEBACK, "failed with 'Traceback"),
        (TRACEBACK, 1, "", "failed with 'Traceback"),
        ("IndexError: 7\n", 0, "", "failed with 'IndexError"),
        ("0\n", 1, "cat: app.py: No such file or directory\n", "No such file"),
        ("0\n", 0, "/bin/sh: 2: ruff: not found\n", "not found"),
        ("Found 1 error in 1 file (errors prevented further checking)\n", 2, "", "further checking"),
        ("error: 2 files are missing\n", 1, "", "exited with 1"),
        ("3\n", 139, "", "exited with 139"),
        ("3\n", -9, "", "exited with -9"),
    ],
)
@pytest.mark.parametrize("base_exit_code", [0, 1])
def test_failure_is_never_value(stdout, exit_code, stderr, problem, base_exit_code):
    with pytest.raises(UnreadableValueError, match=problem):
        read_after_base(("10\n", base_exit_code), stdout, exit_code, stderr)


def test_nonzero_exit_is_accepted_only_if_base_has_one():
    assert read_after_base(("10 findings", 1), "5 findings", 1) == 5
    with pytest.raises(UnreadableValueError, match="exited with 1"):
        read_after_base(("10 findings", 0), "5 findings", 1)


def test_linter_that_stops_before_its_summary_has_no_value():
    base = "Found 30 errors in 2 files (checked 9 source files)\n", 1
    with pytest.raises(UnreadableValueError, match="exited with 2"):
        read_after_base(base, "a.py:3: note: please use --show-traceback to print a traceback\n", 2)


def test_linter_summary_is_not_duration():
    with pytest.raises(UnreadableValueError, match="linter's summary"):
        read_after_base(("All checks passed!\n120 ms\n", 0), "All checks passed!\n")


def test_silence_is_zero_only_for_linter():
    assert read_after_base(("Found 3 errors.\n", 1), "") == 0
    assert read_after_base(("", 0), "", command="ruff check --statistics") == 0
    with pytest.raises(UnreadableValueError, match="no number"):
        read_after_base(("3\n", 1), "")


def test_value_is_converted_to_unit_of_base():
    assert read_after_base(("best of 5: 999 usec per loop", 0), "best of 5: 1.2 msec per loop") == 1200
    with pytest.raises(UnreadableValueError, match="in MB"):
        read_after_base(("999 ms", 0), "1 MB")


@pytest.mark.parametrize(
    ("parent_stdout", "stdout", "expected"),
    [
        ("time: 9 ms\n", "time: 9 ms\n0\n", True),
        ("9\n", "9\n0\n", True),
        ("time: 9 ms\n", "loaded 3 files\ntime: 1.2 s\n", False),
        ("2 errors\n", "1 error\n", False),
        ("7\n8\n", "5\n6\n4\n", False),
    ],
)
def test_number_after_value_is_detected(parent_stdout, stdout, expected):
    readings = (parse_reading("./measure", 0, text, "") for text in (stdout, parent_stdout))
    assert has_extra_number(*readings) is expected
