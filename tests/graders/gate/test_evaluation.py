"""The gate's verdict, given a candidate and the check results that have arrived."""

from dataclasses import replace

import pytest

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate, ProtectedEdit
from loomwork.graders.gate.evaluation import evaluate_candidate
from loomwork.graders.gate.evidence import GatePolicy
from loomwork.graders.gate.screening import ContentViolation
from loomwork.graders.gate.verdicts import (
    AcceptedVerdict,
    Approver,
    PendingVerdict,
    RejectionKind,
    RewrittenVerdict,
)
from loomwork.graders.proof.statements import SUITE_STILL_PASSING_PROOF, TASK_VERIFY_PROOF
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.graders.results.selection import CaseSelection
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit

PARENT, CHANGED, CONTROL = (Revision(name, name) for name in ("parent", "changed", "control"))
CANDIDATE = Candidate(CHANGED, PARENT, frozenset(["app.py"]))
POLICY = GatePolicy("verify")
TASK_POLICY = GatePolicy("verify", "task-verify")


def create_result(passed="", failed="", skipped=""):
    """Return the result of a test run. Each character of an argument is the name of a test."""
    outcomes = (
        dict.fromkeys(passed, CaseOutcome.PASSED)
        | dict.fromkeys(failed, CaseOutcome.FAILED)
        | dict.fromkeys(skipped, CaseOutcome.SKIPPED)
    )
    report = CheckReport(outcomes, files_by_test=dict.fromkeys(outcomes, "test_app.py"))
    return CheckResult(ProcessExit(1 if failed else 0), report=report)


def create_results(parent_result, candidate_result, parent_rerun_result=None):
    return {
        Check(PARENT, "verify"): parent_result,
        Check(PARENT, "verify", is_rerun=True): parent_rerun_result or parent_result,
        Check(CHANGED, "verify"): candidate_result,
    }


def test_all_missing_checks_are_requested_at_once():
    verdict = evaluate_candidate(CANDIDATE, TASK_POLICY, {})
    assert verdict == PendingVerdict(
        (Check(PARENT, "verify"), Check(CHANGED, "verify"), Check(CHANGED, "task-verify"))
    )


@pytest.mark.parametrize(
    ("candidate_fields", "expected_kind"),
    [
        ({"conflicts": ("app.py",)}, RejectionKind.CONFLICT),
        ({"violations": (ContentViolation("app.py", "a secret"),)}, RejectionKind.INVALID_CONTENT),
        ({"erasures_by_path": {"app.py": "a landed line"}}, RejectionKind.INVALID_CONTENT),
        ({"is_empty": True}, RejectionKind.NO_CHANGE),
    ],
)
def test_static_rejection_requires_no_check(candidate_fields, expected_kind):
    assert evaluate_candidate(replace(CANDIDATE, **candidate_fields), POLICY, {}).kind is expected_kind


def test_deleting_a_test_file_is_an_objection_to_an_evaluated_candidate():
    edit = ProtectedEdit("test_app.py", ProtectionKind.TEST, is_deletion=True)
    results = create_results(create_result("ab"), CheckResult(ProcessExit(0)))
    results[Check(CONTROL, "verify")] = create_result("ab")
    verdict = evaluate_candidate(
        replace(CANDIDATE, protected_edits=(edit,), control=CONTROL), POLICY, results
    )
    [objection] = verdict.objections
    assert (objection.kind, objection.paths) == (RejectionKind.PROTECTED, ("test_app.py",))


def test_passing_candidate_is_accepted_without_a_rerun():
    results = {Check(PARENT, "verify"): create_result("a"), Check(CHANGED, "verify"): create_result("ab")}
    verdict = evaluate_candidate(CANDIDATE, POLICY, results)
    assert verdict == AcceptedVerdict(proofs=(SUITE_STILL_PASSING_PROOF,), is_passing=True)


def test_fixed_test_is_named_in_the_proof():
    results = create_results(create_result("a", failed="b"), create_result("ab"))
    [rerun] = evaluate_candidate(CANDIDATE, POLICY, results).checks
    assert (rerun.revision, rerun.is_rerun) == (CANDIDATE.parent, True)
    results[rerun] = create_result("a", failed="b")
    assert evaluate_candidate(CANDIDATE, POLICY, results).proofs == ("red to green: b",)


def test_regression_is_rejected_only_after_reruns():
    results = create_results(create_result("ab"), create_result("a", failed="b"))
    selection = CaseSelection(("test_app.py",), ("b",))
    results[Check(CHANGED, "verify", is_rerun=True, selection=selection)] = create_result(failed="b")
    verdict = evaluate_candidate(CANDIDATE, POLICY, results)
    assert (verdict.kind, verdict.reason) == (RejectionKind.CHECK_FAILED, "it breaks b")
    rerun = Check(PARENT, "verify", is_rerun=True)
    del results[rerun]
    assert evaluate_candidate(CANDIDATE, POLICY, results) == PendingVerdict((rerun,), is_likely_failing=True)


def test_failure_that_recurs_on_the_parent_is_flaky_and_proves_nothing():
    failing_result = create_result("a", failed="b")
    results = create_results(create_result("ab"), failing_result, parent_rerun_result=failing_result)
    verdict = evaluate_candidate(CANDIDATE, POLICY, results)
    assert verdict == AcceptedVerdict(proofs=(), is_passing=False, flaky_tests=("b",))


@pytest.mark.parametrize("candidate_result", [create_result("a"), create_result("a", skipped="b")])
def test_removing_or_skipping_a_test_requires_an_approval_or_an_allow_pattern(candidate_result):
    results = create_results(create_result("ab"), candidate_result)
    [objection] = evaluate_candidate(CANDIDATE, POLICY, results).objections
    assert (objection.kind, objection.paths) == (RejectionKind.PROTECTED, ("test_app.py",))
    verdict = evaluate_candidate(CANDIDATE, replace(POLICY, allow_patterns=("test_app.py",)), results)
    assert verdict.is_passing and not verdict.objections


def test_existing_failure_is_tolerated_until_the_last_task():
    results = create_results(create_result("a", failed="b"), create_result("a", failed="b"))
    assert evaluate_candidate(CANDIDATE, POLICY, results) == AcceptedVerdict(proofs=(), is_passing=False)
    verdict = evaluate_candidate(CANDIDATE, replace(POLICY, is_last_task=True), results)
    assert verdict.kind is RejectionKind.CHECK_FAILED


def test_known_failing_test_does_not_fail_the_last_task():
    results = create_results(create_result("a", failed="b"), create_result("a", failed="b"))
    policy = replace(POLICY, is_last_task=True, known_failing=("b",))
    assert evaluate_candidate(CANDIDATE, policy, results).is_passing


def test_failing_task_verify_is_rejected_although_the_suite_passes():
    results = create_results(create_result("a"), create_result("a"))
    results[Check(CHANGED, "task-verify")] = CheckResult(ProcessExit(1), "assertion failed")
    verdict = evaluate_candidate(CANDIDATE, TASK_POLICY, results)
    assert (verdict.kind, verdict.evidence) == (RejectionKind.CHECK_FAILED, "assertion failed")


@pytest.mark.parametrize(("is_planned", "expected_proofs"), [(False, (TASK_VERIFY_PROOF,)), (True, ())])
def test_task_verify_is_a_proof_unless_a_planner_wrote_it(is_planned, expected_proofs):
    results = create_results(create_result("a", failed="b"), create_result("a", failed="b"))
    results[Check(CHANGED, "task-verify")] = CheckResult(ProcessExit(0))
    for is_rerun in (False, True):
        results[Check(PARENT, "task-verify", is_rerun)] = CheckResult(ProcessExit(1))
    policy = replace(TASK_POLICY, is_planned=is_planned)
    assert evaluate_candidate(CANDIDATE, policy, results).proofs == expected_proofs


def test_pass_that_depends_on_editing_a_failing_test_is_rejected():
    edit = ProtectedEdit("test_app.py", ProtectionKind.TEST)
    candidate = replace(CANDIDATE, protected_edits=(edit,), control=CONTROL)
    results = create_results(create_result("a", failed="b"), create_result("ab"))
    results[Check(CONTROL, "verify")] = create_result("a", failed="b")
    verdict = evaluate_candidate(candidate, replace(POLICY, confirmed_failures=frozenset("b")), results)
    [objection] = verdict.objections
    assert (objection.kind, objection.paths) == (RejectionKind.PROTECTED, ("test_app.py",))
    assert objection.approver is Approver.USER


def test_tree_that_verify_rewrote_must_be_graded_again():
    results = create_results(create_result("a"), replace(create_result("a"), rewritten_tree="formatted"))
    assert evaluate_candidate(CANDIDATE, POLICY, results) == RewrittenVerdict("formatted")
