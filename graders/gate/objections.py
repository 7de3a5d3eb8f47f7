"""Builds an objection to a candidate's protected edits: who can waive it, its evidence and its next step."""

from collections.abc import Collection, Iterable

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.checks import CheckEvaluation
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.verdicts import Approver, RejectedVerdict, RejectionKind
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.graders.results.report import CaseOutcome

_APPROVAL_STEP = (
    "If the task requires this change to the tests, it needs one approval: a reviewer's, `loomwork approve`, "
    "or an `allow:` line. Otherwise restore the tests."
)
_RESTORE_STEP = (
    "Restore what the tests checked, and make the code pass. If the task requires this change to the tests, "
    "explain why: a reviewer or the user can approve it."
)
_USER_STEP = (
    "Revert these edits, and make the code pass without them. Only the user can approve a change to a test "
    "that failed before, or to the scripts and configuration that run the tests."
)


def build_objection(
    reason: str,
    paths: Iterable[str],
    details: Iterable[str],
    approver: Approver,
    *,
    can_agent_fix: bool = False,
) -> RejectedVerdict:
    """An edit that only the user can approve is always one that the agent could do without."""
    if approver is Approver.USER:
        next_step, can_agent_fix = _USER_STEP, True
    else:
        next_step = _RESTORE_STEP if can_agent_fix else _APPROVAL_STEP
    return RejectedVerdict(
        RejectionKind.PROTECTED,
        reason,
        "\n\n".join([*(format_excerpt(detail) for detail in details if detail), next_step]),
        tuple(sorted(set(paths))),
        approver=approver,
        can_agent_fix=can_agent_fix,
    )


def format_file_diffs(candidate: Candidate, paths: Collection[str]) -> str:
    diffs_by_path = candidate.suite_edits.diffs_by_path
    return "\n".join(
        f"--- {path}\n{diffs_by_path[path]}" for path in sorted(paths) if diffs_by_path.get(path)
    )


def list_harness_edits(candidate: Candidate) -> list[str]:
    """Return the changed scripts and configuration. The fixtures in a conftest.py are test code."""
    return [
        edit.path
        for edit in candidate.protected_edits
        if edit.kind is not ProtectionKind.TEST and edit.path not in candidate.suite_edits.fixture_paths
    ]


def is_specification(test_name: str, parent_evaluation: CheckEvaluation) -> bool:
    """Whether `test_name` failed on the parent, or may have, since the parent did not reach it."""
    report = parent_evaluation.report
    if test_name not in report.outcomes:
        return test_name in report.load_errors or not parent_evaluation.is_passing
    return report.outcomes[test_name] is CaseOutcome.FAILED or test_name in report.expected_failures


def select_approver(is_user_only: bool) -> Approver:
    return Approver.USER if is_user_only else Approver.REVIEWER
