"""The gate: a pure function from a candidate and check results to a verdict, or to the checks it needs."""

from collections.abc import Mapping, Sequence

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.acceptance import build_accepted_verdict
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.evidence import GateEvidence, GatePolicy, ResultsPendingError
from loomwork.graders.gate.expectations import ExpectationAudit
from loomwork.graders.gate.flakiness import repeat_failed_tests
from loomwork.graders.gate.matching import find_case_changes
from loomwork.graders.gate.structural_merge import reject_conflicts, reject_failed_merge
from loomwork.graders.gate.tampering import find_tampering
from loomwork.graders.gate.verdicts import (
    Approver,
    RejectedVerdict,
    RejectionKind,
    RewrittenVerdict,
    Verdict,
)
from loomwork.graders.results.report import CaseOutcome
from loomwork.workers.base.text import format_list, format_test_names

_UNCHANGED_OBJECTION = RejectedVerdict(
    RejectionKind.UNPROVED,
    "the agent changed nothing, and verify cannot confirm the check that the task asks for",
    approver=Approver.REVIEWER,
    can_agent_fix=False,
)


def evaluate_candidate(
    candidate: Candidate, policy: GatePolicy, results: Mapping[Check, CheckResult]
) -> Verdict:
    try:
        verdict = _check_statically(candidate, policy) or _evaluate_results(
            GateEvidence(candidate, policy, results)
        )
    except ResultsPendingError as error:
        return error.pending
    if isinstance(verdict, RejectedVerdict) and candidate.structurally_merged_paths:
        return reject_failed_merge(candidate.structurally_merged_paths, verdict)
    return verdict


def build_check_rejection(command: str, evaluation: CheckEvaluation) -> RejectedVerdict:
    return RejectedVerdict(
        RejectionKind.CHECK_FAILED,
        f"`{command}` {evaluation.describe_failure()}",
        evaluation.result.output,
        failing_tests=tuple(sorted(evaluation.failing_tests)),
    )


def _check_statically(candidate: Candidate, policy: GatePolicy) -> RejectedVerdict | None:
    if candidate.conflicts:
        return reject_conflicts(candidate.conflicts, candidate.merge_failure)
    if candidate.violations:
        return RejectedVerdict(
            RejectionKind.INVALID_CONTENT,
            "; ".join(violation.reason for violation in candidate.violations[:5]),
            unresolved_paths=tuple(
                violation.path for violation in candidate.violations if violation.is_conflict
            ),
        )
    if erasures := candidate.erasures_by_path:
        return RejectedVerdict(
            RejectionKind.INVALID_CONTENT,
            f"its conflict resolution discards work that has landed in {format_list(erasures)}",
            "\n\n".join(f"{path}: {evidence}" for path, evidence in erasures.items())
            + "\n\nHEAD has the other side's version. Keep both changes.",
        )
    if candidate.is_empty and not (policy.accepts_empty_change or policy.is_change_optional):
        return RejectedVerdict(RejectionKind.NO_CHANGE, "the agent changed nothing")
    return None


def _evaluate_results(evidence: GateEvidence) -> Verdict:
    candidate, policy = evidence.candidate, evidence.policy
    verify_commands = [policy.verify, *filter(None, [policy.task_verify])]
    commands = [*verify_commands, *policy.rubric_commands]
    # These decide nothing if the candidate fails, so a rejection does not wait for them.
    acceptance_checks = [
        *(Check(candidate.control, command) for command in verify_commands if candidate.control),
        *(Check(candidate.parent, command) for command in verify_commands if policy.can_skip_review),
    ]
    evidence.require_results(
        Check(candidate.parent, policy.verify),
        *(
            Check(candidate.revision, command, traced_lines=candidate.changed_lines)
            for command in verify_commands
        ),
        *(Check(candidate.revision, command) for command in policy.rubric_commands),
        prefetched_checks=acceptance_checks,
    )
    if early_verdict := _examine_first_runs(evidence, commands):
        return early_verdict
    evaluations_by_command = {
        command: evidence.evaluate_check(candidate.revision, command) for command in commands
    }
    candidate_evaluation, parent_evaluation = (
        evaluations_by_command[policy.verify],
        evidence.evaluate_check(candidate.parent, policy.verify),
    )
    if policy.task_verify and not evaluations_by_command[policy.task_verify].is_passing:
        check_rejection = build_check_rejection(
            policy.task_verify, evaluations_by_command[policy.task_verify]
        )
        if candidate.is_empty:
            return RejectedVerdict(
                RejectionKind.NO_CHANGE,
                f"the agent changed nothing, and {check_rejection.reason}",
                check_rejection.evidence,
            )
        return check_rejection
    missing_tests = _find_regression(evidence, parent_evaluation, candidate_evaluation)
    if isinstance(missing_tests, RejectedVerdict):
        return missing_tests
    evidence.require_results(*acceptance_checks)
    objections = ExpectationAudit(evidence).list_objections(missing_tests)
    objections += filter(
        None, (find_tampering(evidence, command, missing_tests) for command in dict.fromkeys(verify_commands))
    )
    if candidate.is_empty and not policy.accepts_empty_change:
        objections.append(_UNCHANGED_OBJECTION)
    for command in policy.rubric_commands:
        if not evaluations_by_command[command].is_passing and (
            policy.is_last_task
            or evidence.evaluate_check(candidate.parent, command, is_likely_failing=True).is_passing
        ):
            return build_check_rejection(command, evaluations_by_command[command])
    return build_accepted_verdict(evidence, objections)


def _examine_first_runs(
    evidence: GateEvidence, commands: Sequence[str]
) -> RejectedVerdict | RewrittenVerdict | None:
    """Handle a failed setup, rewritten files and flaky tests, after which the results can be compared."""
    candidate = evidence.candidate
    for command in dict.fromkeys(commands):
        evaluation = evidence.evaluate_check(candidate.revision, command)
        if evaluation.result.has_setup_failed:
            return build_check_rejection(command, evaluation)
        rewritten_tree = None if candidate.is_empty else evaluation.result.rewritten_tree
        if rewritten_tree and not _is_recurring_rewrite(evidence, command, evaluation):
            return RewrittenVerdict(rewritten_tree)
    for command in dict.fromkeys(commands):
        if rejection := repeat_failed_tests(evidence, command):
            return rejection
        if not evidence.evaluate_check(candidate.revision, command).is_passing:
            break  # the other commands' failures need no repetition
    return None


def _is_recurring_rewrite(evidence: GateEvidence, command: str, evaluation: CheckEvaluation) -> bool:
    """Whether `command` rewrites its own result only in files that it also rewrites without the change."""
    candidate = evidence.candidate
    if not candidate.includes_rewrite:
        return False
    # A timestamp with a resolution of minutes may not have changed in the parent's first run.
    parent_results = (
        evidence.evaluate_check(candidate.parent, command, is_rerun=is_rerun).result
        for is_rerun in (False, True)
    )
    return any(
        set(evaluation.result.rewritten_paths) <= set(result.rewritten_paths) for result in parent_results
    )


def _find_regression(
    evidence: GateEvidence, parent_evaluation: CheckEvaluation, candidate_evaluation: CheckEvaluation
) -> RejectedVerdict | set[str]:
    """Reject a candidate that fails where its parent passed. Otherwise return the tests that it omits."""
    policy = evidence.policy
    check_rejection = build_check_rejection(policy.verify, candidate_evaluation)
    new_names = evidence.match_candidate_tests(policy.verify)
    missing_tests = evidence.exclude_allowed_tests(
        parent_evaluation.executed_tests - candidate_evaluation.executed_tests - new_names.keys(),
        parent_evaluation,
    )
    new_load_errors = candidate_evaluation.report.load_errors - parent_evaluation.report.load_errors
    if (candidate_evaluation.is_incomplete and not parent_evaluation.is_incomplete) or (
        new_load_errors and missing_tests
    ):
        return check_rejection
    previously_passed = {new_names.get(name, name) for name in parent_evaluation.passed_tests}
    if broken_tests := evidence.exclude_flaky_tests(
        candidate_evaluation.failing_tests & previously_passed - evidence.flaky_tests, policy.verify
    ):
        return RejectedVerdict(
            RejectionKind.CHECK_FAILED,
            f"it breaks {format_test_names(broken_tests)}",
            candidate_evaluation.result.output,
            failing_tests=tuple(sorted(broken_tests)),
        )
    # The command failed before it reached any test.
    if (
        missing_tests
        and not candidate_evaluation.executed_tests
        and candidate_evaluation.result.exit.code != 0
    ):
        return check_rejection
    # A rerun of the parent shows which names are random. It is not needed if the definition changed.
    edits = evidence.candidate.suite_edits
    edited_tests = {
        name
        for name in missing_tests
        if any(change.diff for change in find_case_changes(edits, name, parent_evaluation).values())
    }
    missing_tests = (
        edited_tests
        | evidence.exclude_flaky_tests(missing_tests - edited_tests, policy.verify)
        | _find_skipped_after_load_error(evidence, parent_evaluation, candidate_evaluation)
    )
    failing_tests = candidate_evaluation.failing_tests
    if candidate_evaluation.is_passing or (failing_tests and failing_tests <= evidence.flaky_tests):
        return missing_tests
    if parent_evaluation.is_passing:
        has_tests = candidate_evaluation.executed_tests or failing_tests or missing_tests
        return check_rejection if has_tests or not _is_command_flaky(evidence) else missing_tests
    return check_rejection if policy.is_last_task and not policy.has_task_proof else missing_tests


def _is_command_flaky(evidence: GateEvidence) -> bool:
    command = evidence.policy.verify
    rerun = evidence.evaluate_check(evidence.candidate.parent, command, is_rerun=True, is_likely_failing=True)
    if not rerun.is_passing:
        evidence.flaky_tests.add(command)
    return not rerun.is_passing


def _find_skipped_after_load_error(
    evidence: GateEvidence, parent_evaluation: CheckEvaluation, candidate_evaluation: CheckEvaluation
) -> set[str]:
    """Return the skipped tests of each file that did not load on the parent and now executes no test."""
    report = candidate_evaluation.report
    unexecuted_files = _get_unloaded_files(parent_evaluation) - {
        report.files_by_test.get(name) for name in candidate_evaluation.executed_tests | report.load_errors
    }
    skipped_tests = {
        name
        for name in report.get_test_names(CaseOutcome.SKIPPED)
        if report.files_by_test.get(name) in unexecuted_files
    }
    return evidence.exclude_allowed_tests(skipped_tests, candidate_evaluation)


def _get_unloaded_files(evaluation: CheckEvaluation) -> set[str]:
    report = evaluation.report
    return {report.files_by_test[name] for name in report.load_errors if name in report.files_by_test}
