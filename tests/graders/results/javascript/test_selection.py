"""Running only some tests of an unchanged JavaScript verify command."""

import pytest

from loomwork.graders.results.report import CaseOutcome
from loomwork.graders.results.selection import CaseSelection

SUITE = """
    describe('group (1)', () => { it('a > b?', () => {}); });
    it('fails', () => { throw new Error('deliberate'); });
"""
SELECTED_TEST = "second/b.test.js > group (1) > a > b?"


def list_executed_tests(report):
    return {name for name, outcome in report.outcomes.items() if outcome is not CaseOutcome.SKIPPED}


@pytest.mark.parametrize(
    ("runner", "command"),
    [
        ("node-26", "node --test DIRECTORY/*.js"),
        ("jest-30", "jest -i DIRECTORY"),
        ("jest-29", "jest -i DIRECTORY"),
        ("vitest-5", "vitest run DIRECTORY --globals"),
        ("vitest-4", "vitest run DIRECTORY --globals"),
        ("mocha-12", "mocha DIRECTORY"),
    ],
)
def test_only_the_selection_runs_after_a_step_without_selected_tests(verify_with, runner, command):
    header = "const { describe, it } = require('node:test');" if runner == "node-26" else ""
    paths = ["first/a.test.js", "second/b.test.js", "second/c.test.js"]
    files = {"package.json": "{}"} | dict.fromkeys(paths, header + SUITE)
    if runner == "mocha-12":  # it selects by title alone
        files["second/c.test.js"] = "it('other', () => {});"
    first_step, second_step = (command.replace("DIRECTORY", name) for name in ("first", "second"))
    run_verify = verify_with(runner)
    result = run_verify(f"{first_step} && {second_step}", files, CaseSelection(("second/b.test.js",)))
    assert list_executed_tests(result.report) == {SELECTED_TEST, "second/b.test.js > fails"}, result.output
    assert result.early_failures == ["second/b.test.js > fails"]
    assert not (result.report.has_exited_early or result.report.load_errors)
    result = run_verify(second_step, files, CaseSelection(("second/b.test.js",), (SELECTED_TEST,)))
    assert list_executed_tests(result.report) == {SELECTED_TEST}, result.output
    assert (result.exit_code, result.report.has_exited_early) == (0, False)
