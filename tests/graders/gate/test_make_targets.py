"""A change must not stop make from running the verify command's recipe."""

import pytest

from tests.support.gate import summarize_verdict

MAKEFILE = "test:\n\tgrep -q hello greeting\n"
NEW_TEST = {"test/greeting.sh": "grep -q hello greeting\n"}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [(NEW_TEST, "user"), (NEW_TEST | {"Makefile": f".PHONY: test\n{MAKEFILE}"}, "accepted")],
)
def test_new_directory_with_target_name_needs_phony_target(gate, require_program, edits, expected):
    require_program("make")
    verdict = gate.evaluate_edits({"Makefile": MAKEFILE, "greeting": "hello\n"}, edits, "make test")
    assert summarize_verdict(verdict) == expected
