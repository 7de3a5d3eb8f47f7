"""Builds the verdict for a candidate whose checks pass: its proof, and the lines that no test executes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.evidence import GateEvidence
from loomwork.graders.gate.verdicts import AcceptedVerdict, ProofLevel, RejectedVerdict
from loomwork.graders.inspection.inspector import ChangeInspection
from loomwork.graders.proof.coverage import combine_unexecuted_lines
from loomwork.graders.proof.search import ProofInputs, find_proof, has_independent_proof
from loomwork.graders.proof.statements import list_proof_statements


def build_accepted_verdict(evidence: GateEvidence, objections: Sequence[RejectedVerdict]) -> AcceptedVerdict:
    candidate, policy = evidence.candidate, evidence.policy
    inputs = ProofInputs(
        candidate.proof_plan,
        candidate.parent,
        candidate.revision,
        partial(_evaluate_check, evidence),
        evidence.flaky_tests,
        is_hollow=candidate.inspection.hollow_change is not None,
        confirmed_failures=policy.confirmed_failures,
    )
    # The proof decides whether a finding of the inspection is another objection.
    needs_proof = candidate.inspection != ChangeInspection() or all(
        objection.approver <= policy.max_approver for objection in objections
    )
    proof = find_proof(inputs, policy.verify, policy.task_verify) if needs_proof else None
    proof_tests = tuple(sorted(proof.tests)) if proof else ()
    inputs = replace(inputs, confirmed_failures=inputs.confirmed_failures.union(proof_tests))
    suite_evaluation = evidence.evaluate_check(candidate.revision, policy.verify)
    task_evaluation = evidence.evaluate_check(candidate.revision, policy.task_verify or policy.verify)
    statements = list_proof_statements(
        proof_tests,
        evidence.evaluate_check(candidate.parent, policy.verify),
        suite_evaluation,
        has_task_proof=policy.has_task_proof,
    )
    return AcceptedVerdict(
        proofs=tuple(statements),
        is_passing=suite_evaluation.is_passing,
        has_independent_proof=bool(
            policy.task_verify
            and policy.can_skip_review
            and not objections  # only a review or the user can waive them
            and has_independent_proof(inputs, policy.task_verify, candidate.changed_paths, candidate.control)
        ),
        flaky_tests=tuple(sorted(evidence.flaky_tests)),
        objections=tuple(objections),
        proof_level=ProofLevel.TESTED if proof else ProofLevel.UNPROVED,
        proof_tests=proof_tests,
        unexecuted_lines=combine_unexecuted_lines(
            candidate.changed_lines, suite_evaluation.result, task_evaluation.result
        ),
    )


def _evaluate_check(evidence: GateEvidence, check: Check) -> CheckEvaluation:
    if check.selection:
        return evidence.evaluate_checks([check])[0]
    return evidence.evaluate_check(check.revision, check.command, is_rerun=check.is_rerun)
