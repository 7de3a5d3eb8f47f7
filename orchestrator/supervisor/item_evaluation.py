"""Evaluates one queue item on one parent, from the job results that have arrived."""

from dataclasses import dataclass, replace

from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.graders.gate.metric_evaluation import MetricPolicy, evaluate_metric, prefetch_measurements
from loomwork.graders.gate.verdicts import (
    AcceptedVerdict,
    Approver,
    PendingVerdict,
    RejectedVerdict,
    RejectionKind,
    RewrittenVerdict,
    Verdict,
)
from loomwork.orchestrator.supervisor.approval import resolve_approval
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import JobResults, ReviewJob, SupervisorJob
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin
from loomwork.workers.git.models import Revision


@dataclass(frozen=True)
class ItemEvaluation:
    candidate: Candidate | None = None
    verdict: AcceptedVerdict | RejectedVerdict | None = None  # None while `required_jobs` are pending
    required_jobs: tuple[SupervisorJob, ...] = ()
    is_likely_failing: bool = False


def evaluate_item(
    item: QueueItem,
    parent: Revision,
    run_state: RunState,
    config: RunConfig,
    job_results: JobResults,
    *,
    is_last: bool,
) -> ItemEvaluation:
    """Evaluate `item` merged onto `parent`. `is_last` means that no other task would remain unlanded."""
    if item.early_rejection:
        return ItemEvaluation(verdict=item.early_rejection)
    task_state = run_state.tasks[item.task_id]
    policy = config.build_gate_policy(
        task_state.task,
        is_last=is_last and task_state.origin is not TaskOrigin.CATCH_UP,
        is_planned=task_state.origin is TaskOrigin.PLANNED,
    )
    if item.is_user_approved or item.original_commit:
        policy = replace(policy, is_change_optional=True)
    # The first two object to a missing proof, and an earlier approval can waive any approver's objection.
    elif not (
        config.is_proof_required or item.exit_status.describe_failure() or task_state.review.approved_digests
    ):
        policy = replace(policy, max_approver=Approver.REVIEWER if config.reviewer else Approver.NOBODY)
    if parent != run_state.baseline_revision:
        policy = replace(policy, confirmed_failures=run_state.baseline_failures)
    spec = CandidateSpec(item.snapshot, parent, policy.allow_patterns)
    while candidate := job_results.candidates.get(spec):
        verdict = job_results.get_verdict(spec, policy)
        match _apply_metric(item, candidate, verdict, run_state, job_results):
            case PendingVerdict(checks, is_likely_failing):
                return ItemEvaluation(candidate, required_jobs=checks, is_likely_failing=is_likely_failing)
            case RewrittenVerdict(tree) if not spec.rewritten_tree:
                spec = replace(spec, rewritten_tree=tree)
            case RewrittenVerdict():
                reason = "verify rewrites tracked files, and again when it is run on its own result"
                return ItemEvaluation(candidate, RejectedVerdict(RejectionKind.CHECK_FAILED, reason))
            case RejectedVerdict() as rejection:
                return ItemEvaluation(candidate, rejection)
            case AcceptedVerdict() as accepted:
                result = resolve_approval(item, candidate, accepted, run_state, config, job_results)
                if isinstance(result, ReviewJob):
                    return ItemEvaluation(candidate, required_jobs=(result,))
                return ItemEvaluation(
                    candidate, replace(result, metric_comparison=accepted.metric_comparison)
                )
    return ItemEvaluation(required_jobs=(spec,))


def _apply_metric(
    item: QueueItem, candidate: Candidate, verdict: Verdict, run_state: RunState, job_results: JobResults
) -> Verdict:
    if not (progress := run_state.metric):
        return verdict
    task_state = run_state.tasks[item.task_id]
    task = task_state.task
    policy = MetricPolicy(
        progress.definition,
        progress.profile,
        # A replayed commit has shown its gain, and later commits may depend on it.
        is_gain_required=task_state.origin is TaskOrigin.SEARCH and not item.original_commit,
        task_text=f"{task.title}\n{task.details}",
    )
    if isinstance(verdict, PendingVerdict):
        return prefetch_measurements(candidate, verdict, policy, job_results.check_results)
    if isinstance(verdict, AcceptedVerdict):
        return evaluate_metric(candidate, verdict, policy, job_results.check_results)
    return verdict
