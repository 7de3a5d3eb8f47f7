"""Whether `$PORT` breaks the base, and how many runs it takes to find out."""

import pytest
import trio

from loomwork.graders.baseline import describe_exit_code_grading, rerun_without_port
from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit

CHECK = Check(Revision("commit", "tree"), "verify")


def create_result(outcome, output=""):
    outcomes = {"serves": outcome, "parses": CaseOutcome.PASSED}
    report = CheckReport(outcomes, dict.fromkeys(outcomes, "test_app.py"))
    return CheckResult(ProcessExit(int(outcome is CaseOutcome.FAILED)), output, report)


def run_detection(first_result, portless_result, rerun_result=None):
    """Return the new baseline, and whether each further run was "full" or "selected"."""
    run_kinds = []

    async def run_check(check):
        run_kinds.append("selected" if check.selection else "full")
        return (rerun_result or first_result) if check.has_port else portless_result

    async def has_word(revision, word):
        return True

    evaluation = CheckEvaluation(first_result, ())
    return trio.run(rerun_without_port, run_check, has_word, CHECK, evaluation), run_kinds


@pytest.mark.parametrize(
    ("output", "expected_run_kinds"),
    [("Port: expected 3000", ["full", "selected"]), ("1 != 2", ["selected", "selected", "full"])],
)
def test_first_rerun_is_the_baseline_if_the_failure_mentions_a_port(output, expected_run_kinds):
    passing_result = create_result(CaseOutcome.PASSED)
    detection = run_detection(create_result(CaseOutcome.FAILED, output), passing_result)
    assert detection == (passing_result, expected_run_kinds)


def test_command_without_a_report_runs_once_without_the_port():
    first_result = CheckResult(ProcessExit(1), has_unreported_tests=True)
    baseline, run_kinds = run_detection(first_result, CheckResult(ProcessExit(0)))
    assert (baseline.exit.code, run_kinds) == (0, ["full", "full"])
    assert describe_exit_code_grading("verify", first_result) is None
    assert "passes without reporting any test" in describe_exit_code_grading("verify", baseline)


@pytest.mark.parametrize("outcome", [CaseOutcome.FAILED, CaseOutcome.SKIPPED])
def test_port_is_kept_if_the_test_does_not_pass_without_it(outcome):
    assert run_detection(create_result(CaseOutcome.FAILED), create_result(outcome)) == (None, ["selected"])


def test_port_is_kept_if_the_test_is_flaky():
    passing_result = create_result(CaseOutcome.PASSED)
    assert run_detection(create_result(CaseOutcome.FAILED), passing_result, passing_result)[0] is None
