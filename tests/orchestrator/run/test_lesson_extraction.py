"""The parts of outputs, reviews and diffs that lessons keep."""

import pytest

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.journal.events import CandidateRejected
from loomwork.orchestrator.run.lessons import extraction

UNITTEST_OUTPUT = """
FAIL: test_old (test_cart.CartTest.test_old)
KeyError: 'already failing'
FAIL: test_total (test_cart.CartTest.test_total)
  File "test_cart.py", line 9, in test_total
    self.assertEqual(total(), 5)
AssertionError: -1 != 5
FAILED (failures=2)
"""


@pytest.mark.parametrize(
    ("output", "tests", "expected"),
    [
        (UNITTEST_OUTPUT, ["test_cart.CartTest.test_total"], "AssertionError: -1 != 5"),
        ("E  assert 1 == 2\nFAILED t.py::test_a - assert 1 == 2", ["t.py::test_a"], "test_a - assert 1 == 2"),
        ("Compiling\nerror[E0308]: mismatched types\nerror: could not compile", [], "mismatched types"),
        ("Checking\nThe header is missing\nDone", [], "The header is missing"),
        ("Checking\nToo wide\n", [], "Too wide"),
    ],
)
def test_error_message_belongs_to_the_failure(output, tests, expected):
    assert extraction.find_error_message(output, tests).endswith(expected)


def test_signature_ignores_paths_and_numbers_but_not_the_message():
    def get_signature(output):
        event = CandidateRejected("a", 1, RejectionKind.CHECK_FAILED, "`make` exited with 1", output)
        return extraction.describe_rejection(event)[1]

    signature = get_signature("/lane-1/a.c:10: error: missing header")
    assert signature == get_signature("/lane-2/b.c:72: error: missing header")
    assert signature != get_signature("/lane-1/a.c:10: error: unused variable") != get_signature("")


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ("Score: 4 of 10\n- No docstring\n- No test", ["No docstring", "No test"]),
        ("Score: 4 of 10\n", []),
        ("- No docstring\n```yaml\n- run: make all\n```\n- No test", ["No docstring", "No test"]),
        ("--- a\n+++ b\n@@ -1 +1 @@\n-    old = 1\n+    new = 1\nRun the formatter", ["Run the formatter"]),
        ('Reading the diff\nThe docstring is missing\n{"approved": false}', ["The docstring is missing"]),
    ],
)
def test_findings_exclude_score_and_verdict(comments, expected):
    assert extraction.split_findings(comments) == expected


def test_only_a_small_fix_is_quoted():
    header = "diff --git a/a.sql b/a.sql\n--- a/a.sql\n+++ b/a.sql\n@@ -1 +1 @@ context\n"
    assert extraction.extract_changed_lines(f"{header} same\n--- old\n+  new\n" * 2) == (
        "- -- old + new - -- old + new"
    )
    assert extraction.extract_changed_lines(header + "+line\n" * 5) == ""


@pytest.mark.parametrize(
    ("test_name", "expected"),
    [
        ("tests/test_cart.py::test_total", ("tests/test_cart.py",)),
        ("tests.test_cart.CartTest.test_total", ("tests/test_cart.py",)),
        ("cart > TestTotal", ()),
    ],
)
def test_flaky_test_is_mapped_to_its_file(test_name, expected):
    paths = ["cart.py", "tests/test_cart.py", "tests/test_mail.py"]
    assert extraction.find_test_files(test_name, paths) == expected


def test_long_reason_is_shortened_before_the_error_message():
    event = CandidateRejected("a", 1, RejectionKind.CHECK_FAILED, "word " * 200, "Error: no header")
    text, _ = extraction.describe_rejection(event)
    assert text.endswith("word [...]: Error: no header") and len(text) < 250
