"""Resolves the objections to a candidate whose checks pass, with a review or the user's approval."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.suspect_changes import list_suspect_objections
from loomwork.graders.gate.verdicts import (
    AcceptedVerdict,
    Approver,
    ProofLevel,
    RejectedVerdict,
    RejectionKind,
)
from loomwork.graders.inspection.task_intent import TaskWording
from loomwork.graders.review.responses import QueryResult
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.landing.commits import Landing
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import ReviewPolicy, RunConfig
from loomwork.orchestrator.supervisor.jobs import JobResults, ReviewJob
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState

# Trailer values: do not reword.
REVIEW_PROOF = "a review approved it"
USER_APPROVAL_PROOF = "the user approved it"
NO_REVIEW_VERDICT_REASON = "the reviewer gave no verdict"
_REVIEWED_ORIGINS = {
    ReviewPolicy.NO_TASKS: (),
    ReviewPolicy.UNPROVED_TASKS: (TaskOrigin.CHECKLIST, TaskOrigin.PLANNED),
    ReviewPolicy.EVERY_TASK: (TaskOrigin.CHECKLIST, TaskOrigin.PLANNED, TaskOrigin.SEARCH),
}


def resolve_approval(
    item: QueueItem,
    candidate: Candidate,
    accepted: AcceptedVerdict,
    run_state: RunState,
    config: RunConfig,
    job_results: JobResults,
) -> AcceptedVerdict | RejectedVerdict | ReviewJob:
    """Return the final verdict for the gate's `accepted` verdict, or the review that it still requires.

    The objections of a returned `AcceptedVerdict` have all been waived. The user's approval of a protected
    edit also waives the same objection to an identical edit in a later attempt at the task.
    """
    task_state = run_state.tasks[item.task_id]
    if _is_settled(task_state, candidate):
        accepted = replace(accepted, proof_level=_derive_settled_level(task_state, run_state))
    objections = (
        *accepted.objections,
        *_inspect_candidate(candidate, accepted, task_state, config, job_results),
        *_list_proof_objections(item, accepted, task_state, config),
    )
    open_objections = objections
    result: AcceptedVerdict | RejectedVerdict | ReviewJob
    if item.original_commit:
        result = _keep_approvals(replace(accepted, objections=objections), item.original_commit.landing)
    else:
        approved_digests = task_state.review.approved_digests
        open_objections = tuple(
            objection for objection in objections if _hash_edits(objection, candidate) not in approved_digests
        )
        open_verdict = replace(accepted, objections=open_objections)
        result = _resolve_objections(item, candidate, open_verdict, task_state, config, job_results)
    if isinstance(result, AcceptedVerdict):
        return replace(result, objections=objections)
    if isinstance(result, RejectedVerdict) and result.approver:
        digests = (_hash_edits(objection, candidate) for objection in open_objections)
        return replace(result, edit_digests=tuple(filter(None, digests)))
    return result


def _hash_edits(objection: RejectedVerdict, candidate: Candidate) -> str | None:
    """Hash `objection` with its edits, or return None unless it concerns only protected edits.

    The reason is included because, with other product code, an identical edit can hide another failure.
    """
    digests_by_path = {edit.path: edit.digest for edit in candidate.protected_edits}
    digests = list(map(digests_by_path.get, objection.paths))
    if objection.kind is not RejectionKind.PROTECTED or not (digests and all(digests)):
        return None
    return hashlib.sha256(repr((objection.reason, digests)).encode()).hexdigest()


def _resolve_objections(
    item: QueueItem,
    candidate: Candidate,
    accepted: AcceptedVerdict,
    task_state: TaskState,
    config: RunConfig,
    job_results: JobResults,
) -> AcceptedVerdict | RejectedVerdict | ReviewJob:
    objections = accepted.objections
    if item.is_user_approved:
        if not _is_approval_sufficient(item.approved_paths, objections):
            return replace(_combine_objections(objections), can_agent_fix=False)
        return _add_approval(accepted, USER_APPROVAL_PROOF)
    if objections:
        if not config.reviewer or any(objection.approver is Approver.USER for objection in objections):
            return _combine_objections(objections)
    elif (
        task_state.origin not in _REVIEWED_ORIGINS[config.review_policy]
        or accepted.has_independent_proof
        or _is_settled(task_state, candidate)
    ):
        return accepted
    review_job = ReviewJob(
        task_state.task,
        item.snapshot.work,
        objection_keys=frozenset((objection.kind, objection.paths) for objection in objections),
        revision=candidate.revision,
        parent=candidate.parent,
        verdict=accepted,
        explanation=item.explanation,
        user_notes=task_state.review.notes,
    )
    review = job_results.query_results.get(review_job)
    return _apply_review(accepted, review, config) if review else review_job


def record_final_review(run_state: RunState) -> None:
    """Raise the unproved tasks that only the review of the whole result covers to REVIEWED."""
    for task_state in run_state.list_tasks(TaskStatus.DONE):
        landing = task_state.landing
        if (
            landing
            and landing.proof_level is ProofLevel.UNPROVED
            and task_state.origin is TaskOrigin.WHOLE_GOAL
        ):
            task_state.landing = replace(
                landing, proofs=(*landing.proofs, REVIEW_PROOF), proof_level=ProofLevel.REVIEWED
            )
            run_state.set_status(task_state, TaskStatus.DONE)


def is_whole_result_approved(run_state: RunState) -> bool:
    """Return whether the user approved the goal's only task, which is a review of the whole result."""
    match [task_state.landing for task_state in run_state.tasks.values()]:
        case [Landing(proofs=proofs)]:
            return USER_APPROVAL_PROOF in proofs
    return False


def _is_approval_sufficient(approved_paths: Sequence[str], objections: Sequence[RejectedVerdict]) -> bool:
    """Return whether the user was shown each disputed edit. A newer parent can cause further objections."""
    return not approved_paths or all(
        objection.paths and set(objection.paths).issubset(approved_paths) for objection in objections
    )


def _is_settled(task_state: TaskState, candidate: Candidate) -> bool:
    return task_state.task.is_graded_first and candidate.is_empty


def _derive_settled_level(task_state: TaskState, run_state: RunState) -> ProofLevel:
    """Return the level of a task that verify settled with no change.

    A checkpoint asks for exactly that result. A parent task is only as well proved as its subtasks.
    """
    if task_state.task.is_checkpoint:
        return ProofLevel.TESTED
    prerequisites = filter(None, map(run_state.tasks.get, task_state.task.after))
    # A prerequisite with no landing was ticked by the user.
    levels = (state.landing.proof_level if state.landing else ProofLevel.REVIEWED for state in prerequisites)
    return max(levels, key=list(ProofLevel).index, default=ProofLevel.UNPROVED)


def _inspect_candidate(
    candidate: Candidate,
    accepted: AcceptedVerdict,
    task_state: TaskState,
    config: RunConfig,
    job_results: JobResults,
) -> tuple[RejectedVerdict, ...]:
    if task_state.origin is TaskOrigin.CATCH_UP:
        return ()
    task = task_state.task
    if (
        key := (task.id, candidate.parent, candidate.revision, accepted)
    ) not in job_results.suspect_objections:
        wording = TaskWording(
            headings=(config.goal.title, *task.context, task.title),
            details="\n\n".join((task.details, *task.criteria, config.goal.brief)),
        )
        job_results.suspect_objections[key] = tuple(
            list_suspect_objections(candidate.inspection, accepted, wording)
        )
    return job_results.suspect_objections[key]


def _list_proof_objections(
    item: QueueItem, accepted: AcceptedVerdict, task_state: TaskState, config: RunConfig
) -> Iterator[RejectedVerdict]:
    if accepted.proof_level is not ProofLevel.UNPROVED or task_state.origin is TaskOrigin.CATCH_UP:
        return
    if failure := item.exit_status.describe_failure():
        yield RejectedVerdict(
            RejectionKind.UNPROVED,
            f"the agent {failure}, and no test shows that the task is done",
            "\n\n".join(filter(None, (item.crash_output, "Continue from that work, and finish the task."))),
            approver=Approver.REVIEWER,
        )
    elif config.is_proof_required:
        yield RejectedVerdict(
            RejectionKind.UNPROVED,
            "no test fails without the change and passes with it, which --require-proof demands",
            "Add a test that fails without your change. If the change has no behaviour to test, "
            "change nothing and explain why: the user then decides.",
            approver=Approver.REVIEWER,
        )


def _apply_review(
    accepted: AcceptedVerdict, review: QueryResult, config: RunConfig
) -> AcceptedVerdict | RejectedVerdict:
    if review.is_approved is None:
        return RejectedVerdict(
            RejectionKind.UNREVIEWED, NO_REVIEW_VERDICT_REASON, review.comments, can_agent_fix=False
        )
    upheld_objections = [
        objection
        for objection in accepted.objections
        if not (review.permits_edits if objection.kind is RejectionKind.PROTECTED else review.is_approved)
    ]
    if upheld_objections:
        rejection = _combine_objections(upheld_objections)
        # A command that only exits 0 has not examined the edits, so it leaves the agent nothing to fix.
        has_findings = config.is_reviewer_model or not review.is_approved
        return replace(
            rejection,
            evidence=f"{rejection.evidence}\n\nReview:\n{review.comments}",
            can_agent_fix=rejection.can_agent_fix or has_findings,
            disputed_paths=_list_disputed_paths(accepted.objections),
        )
    if not review.is_approved:
        return RejectedVerdict(RejectionKind.REVIEW, "the reviewer rejected the change", review.comments)
    return replace(_add_approval(accepted, REVIEW_PROOF), review_score=review.score)


def _add_approval(accepted: AcceptedVerdict, proof: str) -> AcceptedVerdict:
    return replace(
        accepted,
        proofs=accepted.proofs and (*accepted.proofs, proof),
        proof_level=ProofLevel.TESTED if accepted.is_tested else ProofLevel.REVIEWED,
    )


def _keep_approvals(accepted: AcceptedVerdict, landing: Landing | None) -> AcceptedVerdict | RejectedVerdict:
    """Return the verdict for a commit that a rebuild grades again. `landing` is None if it has no task.

    The objections to its diff were waived when it first landed. On the new parent it can lose its proof,
    and a test edit that had no effect can hide a failure.
    """
    if landing and not set(accepted.permitted_paths).issubset(landing.permitted_paths):
        return _combine_objections(accepted.objections)
    approvals = [
        proof for proof in (REVIEW_PROOF, USER_APPROVAL_PROOF) if landing and proof in landing.proofs
    ]
    verdict = reduce(_add_approval, approvals, accepted)
    if not landing or verdict.proof_level is not ProofLevel.UNPROVED:
        return verdict
    if landing.proof_level is not ProofLevel.TESTED:  # a commit that landed unticked has only its level
        return replace(verdict, proof_level=landing.proof_level)
    objections = [objection for objection in verdict.objections if objection.kind is RejectionKind.UNPROVED]
    return _combine_objections(objections) if objections else verdict


def _combine_objections(objections: Sequence[RejectedVerdict]) -> RejectedVerdict:
    """Return one rejection with every reason, so that the agent can fix them all in one attempt."""
    protected_edits = [objection for objection in objections if objection.kind is RejectionKind.PROTECTED]
    return RejectedVerdict(
        (protected_edits or objections)[0].kind,
        "; ".join(dict.fromkeys(objection.reason for objection in objections)),
        "\n\n".join(dict.fromkeys(objection.evidence for objection in objections if objection.evidence)),
        tuple(dict.fromkeys(path for objection in protected_edits or objections for path in objection.paths)),
        approver=max(objection.approver for objection in objections),
        can_agent_fix=any(objection.can_agent_fix for objection in objections),
        disputed_paths=_list_disputed_paths(objections),
    )


def _list_disputed_paths(objections: Sequence[RejectedVerdict]) -> tuple[str, ...]:
    if not all(objection.paths for objection in objections):
        return ()
    return tuple(dict.fromkeys(path for objection in objections for path in objection.paths))
