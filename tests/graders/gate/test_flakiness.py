"""The verdict for each pattern of failures of a test that passed in the parent's first run."""

from collections import Counter

import pytest

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.evaluation import evaluate_candidate
from loomwork.graders.gate.evidence import GatePolicy
from loomwork.graders.gate.verdicts import PendingVerdict
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit

CANDIDATE = Candidate(Revision("changed", "changed"), Revision("parent", "parent"), frozenset(["app.py"]))
POLICY = GatePolicy("verify")


def evaluate_runs(is_failing, policy=POLICY):
    """Return the verdict and the checks. `is_failing` takes a check and its index among its tree's."""
    results, run_counts = {}, Counter()
    while isinstance(verdict := evaluate_candidate(CANDIDATE, policy, results), PendingVerdict):
        for check in verdict.checks:
            has_failed = is_failing(check, run_counts[check.revision])
            run_counts[check.revision] += 1
            outcomes = {
                "a": CaseOutcome.PASSED,
                "b": CaseOutcome.FAILED if has_failed else CaseOutcome.PASSED,
            }
            report = CheckReport(outcomes, dict.fromkeys(outcomes, "test_app.py"))
            results[check] = CheckResult(ProcessExit(int(has_failed)), report=report)
    return verdict, list(results)


def fail_at(changed, parent=()):
    return lambda check, index: index in (changed if check.revision == CANDIDATE.revision else parent)


@pytest.mark.parametrize(("changed", "parent"), [({0}, ()), ({0, 2}, {5})])
def test_flaky_test_is_reported_and_does_not_fail_the_candidate(changed, parent):
    verdict, _ = evaluate_runs(fail_at(changed, parent))
    assert verdict.is_passing and verdict.proofs and verdict.flaky_tests == ("b",)


def test_broken_test_is_repeated_once_and_alone():
    verdict, checks = evaluate_runs(fail_at(range(99)))
    selections = [check.selection for check in checks if check.revision == CANDIDATE.revision]
    assert verdict.reason == "it breaks b"
    assert [selection and selection.tests for selection in selections] == [None, ("b",)]


def test_change_that_makes_a_test_flaky_is_rejected():
    verdict, _ = evaluate_runs(fail_at(range(0, 99, 2)))
    assert verdict.reason == "it makes b flaky" and "b failed in 3 of 5 runs" in verdict.evidence


def test_test_that_passes_only_alone_is_rejected():
    verdict, _ = evaluate_runs(lambda check, _: check.revision == CANDIDATE.revision and not check.selection)
    assert verdict.reason == "it makes b flaky"


def test_flaky_failure_of_a_task_verify_is_repeated_too():
    verdict, _ = evaluate_runs(
        lambda check, _: (
            check.revision == CANDIDATE.revision and check.command == "task" and not check.is_rerun
        ),
        GatePolicy("verify", "task"),
    )
    assert verdict.is_passing and verdict.flaky_tests == ("b",)
