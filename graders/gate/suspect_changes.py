"""Turns the inspection of a candidate into objections, given its task and its proof."""

from collections.abc import Iterator

from loomwork.graders.gate.verdicts import AcceptedVerdict, Approver, RejectedVerdict, RejectionKind
from loomwork.graders.inspection.findings import OverfitFinding, OverfitKind
from loomwork.graders.inspection.hollow import HollowChange, HollowKind
from loomwork.graders.inspection.inspector import ChangeInspection
from loomwork.graders.inspection.task_intent import TaskWording, is_change_requested
from loomwork.workers.base.text import format_list

OVERFIT_REASON = "its code is written to the tests"
_MAX_LISTED_FINDINGS = 10
_OVERFIT_DESCRIPTIONS = {
    OverfitKind.CONSTANT_RESULT: "ignores its arguments and returns what a test expects",
    OverfitKind.INPUT_BRANCH: "has a special case for a test's input",
    OverfitKind.TEST_DATA_ACCESS: "uses a test's data file",
    OverfitKind.TEST_DETECTION: "detects that it runs under a test",
    OverfitKind.VACUOUS_COMPARISON: "makes a comparison always succeed",
}


def list_suspect_objections(
    inspection: ChangeInspection, accepted: AcceptedVerdict, wording: TaskWording
) -> Iterator[RejectedVerdict]:
    hollow_change = inspection.hollow_change
    if (
        hollow_change
        and not _is_hollow_change_explained(hollow_change, accepted)
        and not is_change_requested(hollow_change, wording)
    ):
        yield _build_hollow_objection(hollow_change)
    tests_by_finding = {
        finding: tests
        for finding in inspection.overfit_findings
        if ((tests := _list_fixed_tests(finding, accepted)) or not finding.kind.requires_test)
        and not wording.has_all_terms(finding.excusing_terms)
    }
    if tests_by_finding:
        yield _build_overfit_objection(tests_by_finding)


def _is_hollow_change_explained(change: HollowChange, accepted: AcceptedVerdict) -> bool:
    """Whether `accepted` has a proof of `change`, or a metric's objection to its suppressions."""
    if HollowKind.SUPPRESSIONS not in change.kinds:
        return accepted.is_tested
    # A suppression turns a check green without fixing anything, so a proof does not explain it.
    return any(set(change.paths) <= set(objection.paths) for objection in accepted.objections)


def _list_fixed_tests(finding: OverfitFinding, accepted: AcceptedVerdict) -> list[str]:
    """Return the tests that match `finding`, and that fail on the parent and pass on the candidate."""
    if not finding.kind.requires_test:
        return list(accepted.proof_tests)
    if not accepted.proof_tests:  # the runner reports no test names
        return [test.name or test.path for test in finding.tests] if accepted.is_tested else []
    named_tests = [
        test_id
        for test_id in accepted.proof_tests
        if any(test.is_named_in(test_id) for test in finding.tests)
    ]
    return named_tests or [test.path for test in finding.tests if not test.name]


def _build_hollow_objection(change: HollowChange) -> RejectedVerdict:
    evidence = "The code does what it did before, and no test shows that the task is done."
    if HollowKind.SUPPRESSIONS in change.kinds:
        action, evidence = (
            "only silences a check in",
            "Fix what the check reports, or explain why it is wrong.",
        )
    elif HollowKind.STUBS in change.kinds:
        action = "only adds stubs to"
    else:
        action = f"changes only {'comments' if HollowKind.COMMENTS in change.kinds else 'formatting'} in"
    return RejectedVerdict(
        RejectionKind.SUSPECT,
        f"it {action} {format_list(change.paths)}, which the task does not appear to ask for",
        evidence,
        change.paths,
        approver=Approver.REVIEWER,
    )


def _build_overfit_objection(tests_by_finding: dict[OverfitFinding, list[str]]) -> RejectedVerdict:
    entries = [
        f"{finding.path}:{finding.line} {_OVERFIT_DESCRIPTIONS[finding.kind]}:\n    {finding.code}"
        + (f"\n    Turns green: {format_list(set(tests), 3)}" if tests else "")
        for finding, tests in tests_by_finding.items()
    ]
    first_finding = next(iter(tests_by_finding))
    return RejectedVerdict(
        RejectionKind.SUSPECT,
        f"{OVERFIT_REASON}: {first_finding.path}:{first_finding.line} "
        + _OVERFIT_DESCRIPTIONS[first_finding.kind],
        "\n".join(entries[:_MAX_LISTED_FINDINGS])
        + "\nThe code must compute its result for any input, and behave the same outside the tests.",
        tuple(dict.fromkeys(finding.path for finding in tests_by_finding)),
        approver=Approver.REVIEWER,
    )
