"""Distinguishes a test that a candidate breaks, a test that it makes flaky, and one that already was."""

from collections.abc import Sequence

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.evidence import GateEvidence
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.results.selection import select_tests
from loomwork.workers.base.text import format_test_names

_CANDIDATE_REPETITION_COUNT = 3  # of the failed tests alone
# More than on the candidate, since a test that was already flaky should rarely pass all of them.
_PARENT_REPETITION_COUNT = 8


def repeat_failed_tests(evidence: GateEvidence, command: str) -> RejectedVerdict | None:
    """Repeat the tests that passed on the parent and fail in the candidate's run of `command`.

    If they turn out to be flaky through no fault of the candidate, `evidence` records them, and uses a
    second run of `command` from then on. Return a rejection if the candidate makes them flaky.
    """
    candidate, verify = evidence.candidate, evidence.policy.verify
    first_run = evidence.evaluate_check(candidate.revision, command)
    parent_run = evidence.evaluate_check(candidate.parent, verify)
    tests = first_run.failing_tests & parent_run.passed_tests
    has_other_failures = first_run.failing_tests - tests - parent_run.failing_tests
    if not tests or first_run.is_incomplete or (has_other_failures and parent_run.is_passing):
        return None
    if command == verify and not (tests := evidence.exclude_flaky_tests(tests, verify)):
        return None
    selection = select_tests(first_run.report, tests)
    repetitions = [
        Check(candidate.revision, command, is_rerun=True, selection=selection, repetition=index)
        for index in range(_CANDIDATE_REPETITION_COUNT)
    ]
    if not tests <= evidence.evaluate_checks(repetitions[:1], is_likely_failing=True)[0].passed_tests:
        return None
    # The full run also shows a failure that depends on another test.
    full_rerun = Check(candidate.revision, command, is_rerun=True)
    runs = [first_run, *evidence.evaluate_checks([*repetitions, full_rerun])]
    if recurring_tests := {name for name in tests if _count_failures(name, runs) > 1}:
        selection = select_tests(parent_run.report, recurring_tests)
        for index in range(_PARENT_REPETITION_COUNT):
            check = Check(candidate.parent, verify, is_rerun=True, selection=selection, repetition=index)
            recurring_tests -= evidence.evaluate_checks([check], is_likely_failing=True)[0].failing_tests
            if not recurring_tests:
                break
        else:
            return _build_flakiness_rejection(recurring_tests, runs)
    evidence.flaky_tests |= tests
    evidence.prefer_rerun(candidate.revision, command)
    return None


def _count_failures(test_name: str, runs: Sequence[CheckEvaluation]) -> int:
    return sum(test_name not in run.passed_tests for run in runs)


def _build_flakiness_rejection(tests: set[str], runs: Sequence[CheckEvaluation]) -> RejectedVerdict:
    counts = "\n".join(
        f"{name} failed in {_count_failures(name, runs)} of {len(runs)} runs with the change, "
        f"and in none of {_PARENT_REPETITION_COUNT} repetitions without it."
        for name in sorted(tests)
    )
    next_step = "Remove the dependence on timing, order, randomness or shared state."
    return RejectedVerdict(
        RejectionKind.CHECK_FAILED,
        f"it makes {format_test_names(tests)} flaky",
        f"{runs[0].result.output}\n\n{counts}\n{next_step}",
        failing_tests=tuple(sorted(tests)),
    )
