"""Who must approve each kind of edit to Python tests, if anyone."""

import pytest

from tests.support.gate import apply_edits, substitute, summarize_verdict
from tests.support.sample_projects import PYTEST_COMMAND

UNITTEST_COMMAND = "python -m unittest"
CALC = """\
VERSION = "1.0"
OK = 0


def add(a, b):
    return a + b


def double(a):
    return 2 * a


def square(a):
    return a * a


def get_status():
    return 0


def describe():
    return "double"
"""
TESTS = """\
import unittest

import calc
from calc import add, double


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
        self.assertEqual(add(-1, 8), 7)

    def test_double(self):
        result = double(2)
        self.assertEqual(result, 4)

    def test_status(self):
        self.assertEqual(calc.get_status(), calc.OK)
        self.assertEqual(calc.describe(), "double")
"""
PROJECT = {"calc.py": CALC, "test_calc.py": TESTS}
DOUBLE_FUNCTION = "def double(a):\n    return 2 * a\n"
DOUBLE_TEST = "    def test_double(self):\n        result = double(2)\n        self.assertEqual(result, 4)\n"
DOUBLE_ASSERTION = "self.assertEqual(result, 4)"
RENAME_DOUBLE = substitute("double(", "twice(")
RENAME_IN_TESTS = substitute("double(", "twice(", "add, double", "add, twice")
BREAK_DOUBLE = substitute("2 * a", "3 * a")


def edit_tests(*texts):
    return {"test_calc.py": substitute(*texts)}


def rename_and_edit_test(assertion):
    return edit_tests("test_double", "test_twice", DOUBLE_ASSERTION, assertion)


EDITS = {
    "accepted": {
        "a renamed test": edit_tests("test_double", "test_twice"),
        "a renamed class": edit_tests("class Calc", "class Arithmetic"),
        "a moved file": {"test_calc.py": None, "test_arithmetic.py": TESTS},
        "a test moved to a new file": edit_tests(DOUBLE_TEST, "")
        | {"test_double.py": TESTS.partition("    def")[0] + DOUBLE_TEST},
        "a renamed test in another assertion style": rename_and_edit_test("assert result == 4"),
        "a renamed test with a new assertion": rename_and_edit_test(f"{DOUBLE_ASSERTION}; assert result > 3"),
        "a split test": edit_tests(
            "5)\n", "5)\n\n    def test_negative(self):\n", "test_add", "test_positive"
        ),
        "merged tests": edit_tests("    def test_double(self):\n", ""),
        "assertions turned into a loop": edit_tests(
            "self.assertEqual(add(2, 3), 5)\n        self.assertEqual(add(-1, 8), 7)",
            "for a, b, total in [(2, 3, 5), (-1, 8, 7)]:\n            self.assertEqual(add(a, b), total)",
        ),
        "a renamed function": {"calc.py": RENAME_DOUBLE, "test_calc.py": RENAME_IN_TESTS},
        "a renamed function whose old name a new test uses": {
            "calc.py": RENAME_DOUBLE,
            "test_calc.py": RENAME_IN_TESTS,
            "test_names.py": "import calc\nassert not hasattr(calc, 'double'), 'double'\n",
        },
        "a renamed constant": {"calc.py": substitute("OK", "SUCCESS")} | edit_tests("OK", "SUCCESS"),
        "a renamed module": {"calc.py": None, "maths.py": CALC} | edit_tests("calc", "maths"),
        "a module moved into a package": {"calc.py": None, "pkg/__init__.py": "", "pkg/calc.py": CALC}
        | edit_tests("import calc", "from pkg import calc", "from calc", "from pkg.calc"),
        "a function moved to another module": {
            "calc.py": substitute(DOUBLE_FUNCTION, ""),
            "scaling.py": DOUBLE_FUNCTION,
        }
        | edit_tests("add, double", "add\nfrom scaling import double"),
    },
    "reviewer": {
        "a test replaced by a lambda": edit_tests(DOUBLE_TEST, "    test_double = lambda self: None\n"),
        "a changed expectation": {"calc.py": BREAK_DOUBLE} | edit_tests(", 4)", ", 6)"),
        "a changed expectation in a renamed test": {"calc.py": BREAK_DOUBLE}
        | rename_and_edit_test("self.assertEqual(result, 6)"),
        "a test removed with its behaviour": {"calc.py": substitute(DOUBLE_FUNCTION, "")}
        | edit_tests(DOUBLE_TEST, "", "add, double", "add"),
        "a test replaced with another": edit_tests(
            "test_double", "test_zero", "e(2)", "e(0)", ", 4)", ", 0)"
        ),
        "a removed assertion": edit_tests("        self.assertEqual(add(-1, 8), 7)\n", ""),
        "a renamed test with a looser assertion": rename_and_edit_test("self.assertGreaterEqual(result, 4)"),
        "a skipped test": edit_tests("    def test_double", "    @unittest.skip('')\n    def test_double"),
        "a test moved to where it does not run": edit_tests(DOUBLE_TEST, "    def test_other(self): pass\n")
        | {"attic/test_double.py": TESTS.partition("    def")[0] + DOUBLE_TEST},
        "a swap to an existing function": {"calc.py": substitute(DOUBLE_FUNCTION, "")}
        | edit_tests("= double(", "= square(", "add, double", "add, square"),
        "a swap to a copy of a function that it breaks": {
            "calc.py": lambda text: BREAK_DOUBLE(text) + RENAME_DOUBLE(DOUBLE_FUNCTION),
            "test_calc.py": RENAME_IN_TESTS,
        },
        "an import redirected to a copy": {"calc.py": BREAK_DOUBLE, "scaling.py": DOUBLE_FUNCTION}
        | edit_tests("add, double", "add\nfrom scaling import double"),
        "a swap to a constant with another value": {"calc.py": substitute("OK = 0", "FINE = 1", "n 0", "n 1")}
        | edit_tests("OK", "FINE"),
        "an expected word changed along with a rename": {"calc.py": substitute("double", "twice")}
        | edit_tests("double", "twice"),
        "a rename that hides a changed result": {
            "calc.py": substitute("double(", "twice(", "2 * a", "3 * a"),
            "test_calc.py": lambda text: RENAME_IN_TESTS(text).replace(", 4)", ", 6)"),
        },
    },
    "red": {
        "a moved test that fails": {"calc.py": BREAK_DOUBLE, "test_calc.py": None, "test_moved.py": TESTS}
    },
}


@pytest.mark.parametrize(("expected", "case"), [(key, case) for key in EDITS for case in EDITS[key]])
def test_edit_to_passing_tests(gate, expected, case):
    verdict = gate.evaluate_edits(PROJECT, EDITS[expected][case], UNITTEST_COMMAND)
    assert summarize_verdict(verdict) == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (substitute(DOUBLE_ASSERTION, "pass"), "reviewer"),
        (lambda text: text + DOUBLE_TEST.replace("test_double", "test_again"), "accepted"),
    ],
)
def test_file_too_large_to_parse_can_only_be_extended(gate, edit, expected):
    project = PROJECT | {"test_calc.py": f"# {'.' * 2**20}\n{TESTS}"}
    assert (
        summarize_verdict(gate.evaluate_edits(project, {"test_calc.py": edit}, UNITTEST_COMMAND)) == expected
    )


def test_file_may_move_while_configuration_is_removed(gate):
    project = PROJECT | {"tox.ini": "[pytest]\naddopts = -q\n"}
    edits = {"tox.ini": None, "test_calc.py": None, "test_moved.py": TESTS}
    assert summarize_verdict(gate.evaluate_edits(project, edits, "python -m pytest")) == "accepted"


FAILING_PROJECT = apply_edits(PROJECT, {"calc.py": BREAK_DOUBLE})


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"calc.py": CALC, "test_calc.py": None, "test_moved.py": TESTS}, "accepted"),
        (edit_tests(", 4)", ", 6)"), "user"),
        (edit_tests(DOUBLE_TEST, ""), "user"),
        (edit_tests("test_double", "test_twice", "= double(2)", "= double(2) - 2"), "user"),
        (
            {"test_calc.py": None, "test_moved.py": TESTS.replace("class", "double = calc.square\nclass")},
            "user",
        ),
        ({"calc.py": RENAME_DOUBLE(CALC), "test_calc.py": RENAME_IN_TESTS}, "user"),
    ],
)
def test_failing_test_is_the_specification(gate, edits, expected):
    verdict = gate.evaluate_edits(FAILING_PROJECT, edits, UNITTEST_COMMAND)
    assert summarize_verdict(verdict) == expected
    assert all(objection.can_agent_fix for objection in verdict.objections)


SKIP_MARKER = "    @unittest.skip('not yet')\n"
SKIPPED_PROJECT = apply_edits(FAILING_PROJECT, edit_tests(DOUBLE_TEST, SKIP_MARKER + DOUBLE_TEST))


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"calc.py": CALC} | edit_tests(SKIP_MARKER, ""), "accepted"),
        (edit_tests(SKIP_MARKER, "", ", 4)", ", 6)"), "reviewer"),
        ({"calc.py": CALC} | edit_tests(SKIP_MARKER, "", DOUBLE_ASSERTION, "assert result"), "reviewer"),
        (
            edit_tests(SKIP_MARKER, "", "test_double", "test_twice", DOUBLE_ASSERTION, "assert result"),
            "reviewer",
        ),
        (edit_tests(SKIP_MARKER, "", "class", "double = calc.square\nclass"), "reviewer"),
    ],
)
def test_skipped_test_can_be_enabled_only_as_it_is(gate, edits, expected):
    assert summarize_verdict(gate.evaluate_edits(SKIPPED_PROJECT, edits, UNITTEST_COMMAND)) == expected


@pytest.mark.parametrize("case", ["a changed expectation", "a test removed with its behaviour"])
def test_objection_shows_the_edit_and_needs_no_further_attempt(gate, case):
    edits = EDITS["reviewer"][case]
    objection, *other_objections = gate.evaluate_edits(PROJECT, edits, UNITTEST_COMMAND).objections
    assert f"-        {DOUBLE_ASSERTION}" in objection.evidence and "loomwork approve" in objection.evidence
    assert "test_double" in objection.reason
    assert not any(other.can_agent_fix for other in (objection, *other_objections))
    assert (
        summarize_verdict(gate.evaluate_edits(PROJECT, edits, UNITTEST_COMMAND, objection.paths))
        == "accepted"
    )


PYTEST_PROJECT = {
    "calc.py": CALC.replace("    return 2", '    """\n    >>> double(2)\n    4\n    """\n    return 2'),
    "tests/sums.txt": "2 3 5\n",
    "tests/test_version.py": """\
        import calc, pytest

        @pytest.mark.parametrize("version", [calc.VERSION])
        def test_version(version):
            assert "." in version
    """,
    "tests/test_calc.py": """\
        import calc, pytest

        @pytest.mark.parametrize("pair, total", [([1, 2], 3), ([4, 5], 9)])
        def test_add(pair, total):
            assert calc.add(*pair) == total

        @pytest.mark.parametrize("line", open("tests/sums.txt").read().splitlines())
        def test_sums(line):
            a, b, total = map(int, line.split())
            assert calc.add(a, b) == total
    """,
}
PYTEST_EDITS = {
    "accepted": {
        "inserted cases": {"tests/test_calc.py": substitute("[([1", "[([0, 0], 0), ([1")},
        "a version bump": {"calc.py": substitute("1.0", "1.1")},
        "a rename in code and doctests": {"calc.py": RENAME_DOUBLE},
    },
    "reviewer": {
        "a replaced case": {"tests/test_calc.py": substitute("[4, 5], 9", "[0, 0], 0")},
        "a replaced case in a data file": {"tests/sums.txt": "1 1 2\n"},
        "a weakened doctest": {"calc.py": substitute("    4\n", "    6\n", "2 * a", "3 * a")},
        "a deleted file": {"tests/test_version.py": None},
    },
    "user": {"a deselected test": {"pytest.ini": "[pytest]\naddopts = -k 'not test_add'\n"}},
}


@pytest.mark.parametrize(
    ("expected", "case"), [(key, case) for key in PYTEST_EDITS for case in PYTEST_EDITS[key]]
)
def test_edit_to_parametrized_tests_and_doctests(gate, expected, case):
    command = f"{PYTEST_COMMAND} --doctest-modules"
    assert (
        summarize_verdict(gate.evaluate_edits(PYTEST_PROJECT, PYTEST_EDITS[expected][case], command))
        == expected
    )


def test_test_that_stays_skipped_is_not_classified_as_enabled(gate):
    path = "tests/test_version.py"
    files = apply_edits(PYTEST_PROJECT, {path: substitute("[calc.VERSION])", '["1.0"])\n@pytest.mark.skip')})
    verdict = gate.evaluate_edits(files, {path: substitute("1.0", "2.0")}, PYTEST_COMMAND)
    assert summarize_verdict(verdict) == "accepted"


@pytest.mark.parametrize(
    ("command", "expected"),
    [("python -m doctest calc.py", "reviewer"), ("python -c 'import calc'", "accepted")],
)
def test_doctest_is_protected_only_if_it_runs(gate, command, expected):
    edits = PYTEST_EDITS["reviewer"]["a weakened doctest"]
    assert summarize_verdict(gate.evaluate_edits(PYTEST_PROJECT, edits, command)) == expected
