"""The transitions of `RunState` that follow the merge train's verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.metrics.quantities import Quantity
from loomwork.graders.proof.statements import SUITE_FIXED_PROOF
from loomwork.orchestrator.journal.events import CandidateLanded, CandidateRejected, TaskStatus, WaitKind
from loomwork.orchestrator.landing.commits import (
    MAX_RECORDED_TESTS,
    Landing,
    LandingRequest,
    hash_verify_command,
)
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.metric_transitions import record_metric_landing, record_metric_rejection
from loomwork.orchestrator.supervisor.search_transitions import (
    count_attempt_without_gain,
    discard_search_change,
)
from loomwork.orchestrator.supervisor.state import (
    LANDED_REASON,
    MAX_UNCOUNTED_CONFLICTS,
    RunState,
    TaskOrigin,
)
from loomwork.orchestrator.supervisor.train_actions import AcceptedItem
from loomwork.workers.git.models import Revision

_MAX_REPEATED_FAILURES = 2
_MAX_REPEATED_EMPTY_FAILURES = 3  # higher, since an empty change may be due to a transient crash


def record_rejection(run_state: RunState, item: QueueItem, rejection: RejectedVerdict, digest: str) -> None:
    """Remove `item`, and fail its task if no attempt is left or the same failure keeps recurring.

    `digest` identifies the rejected change, and is empty for an empty change.
    """
    task_state = run_state.tasks[item.task_id]
    run_state.merge_train.remove(item)
    failure_key = digest, rejection.reason  # without the crash output, which may differ each time
    rejection = item.explain_rejection(rejection)
    record_metric_rejection(run_state, item, rejection)
    run_state.add_events(
        CandidateRejected(
            item.task_id,
            item.attempt,
            rejection.kind,
            rejection.reason,
            rejection.evidence,
            rejection.failing_tests[:MAX_RECORDED_TESTS],
        )
    )
    task_state.previous_snapshot, task_state.last_rejection = item.snapshot, rejection
    if rejection.kind is RejectionKind.CONFLICT:
        task_state.reserved_paths |= frozenset(rejection.paths)
    elif item.attempt:
        count_attempt_without_gain(run_state, task_state)
    if task_state.counted_attempts:  # a snapshot from an earlier run does not count as a repeat
        task_state.failure_counts[failure_key] += 1
        if (
            rejection.kind is RejectionKind.CONFLICT
            and task_state.uncounted_conflicts < MAX_UNCOUNTED_CONFLICTS
        ):
            task_state.uncounted_conflicts += 1
            task_state.counted_attempts -= 1
    max_failures = _MAX_REPEATED_FAILURES if digest else _MAX_REPEATED_EMPTY_FAILURES
    is_repeat = task_state.failure_counts[failure_key] >= max_failures
    task_state.is_stuck = is_repeat or not rejection.can_agent_fix
    task_state.approvable_item = item if rejection.approver else None
    reason = rejection.reason + (", again and with the same change" if is_repeat and digest else "")
    discard_search_change(run_state, task_state, rejection)
    if run_state.has_attempts_left(task_state) and not task_state.is_stuck:
        if item.original_commit or item.is_user_approved:
            run_state.set_status(task_state, TaskStatus.OPEN, reason)
    elif rejection.approver:
        run_state.request_input(task_state, WaitKind.APPROVAL, reason)
    else:
        is_protected = rejection.kind is RejectionKind.PROTECTED
        run_state.fail_task(task_state, TaskStatus.BLOCKED if is_protected else TaskStatus.FAILED, reason)


def create_landing_request(run_state: RunState, accepted: AcceptedItem, verified_tree: str) -> LandingRequest:
    item, candidate, verdict = accepted.queue_item, accepted.candidate, accepted.verdict
    task_state = run_state.tasks[item.task_id]
    landing = Landing(
        item.task_id,
        item.attempt,
        proofs=verdict.proofs and (*verdict.proofs, *run_state.proof_caveats),
        edited_paths=tuple(edit.path for edit in candidate.protected_edits),
        permitted_paths=verdict.permitted_paths,
        structurally_merged_paths=candidate.structurally_merged_paths,
        text_hash=task_state.text_hash,
        verify_hash=hash_verify_command(task_state.task),
        proof_level=verdict.proof_level,
        proof_tests=verdict.proof_tests[:MAX_RECORDED_TESTS],
        explanation=item.explanation,
        verified_tree=verified_tree,
    )
    title = task_state.task.title
    if comparison := verdict.metric_comparison:
        values = Quantity(comparison.before, comparison.unit), Quantity(comparison.after, comparison.unit)
        landing = replace(landing, metric_values=values)
        title += f" ({values[0]} to {values[1]})" if task_state.origin is TaskOrigin.SEARCH else ""
    if original := item.original_commit:
        landing = replace(
            landing,
            attempt=original.landing.attempt if original.landing else 0,
            original_commit=original.snapshot.work.commit,
            has_trailers=bool(original.landing),
        )
    return LandingRequest(landing, title, candidate.revision)


def record_landings(
    run_state: RunState, accepted_items: Sequence[AcceptedItem], landings: Sequence[Landing]
) -> None:
    for accepted, landing in zip(accepted_items, landings, strict=True):
        tip = Revision(accepted.candidate.revision.tree, landing.commit)
        record_metric_landing(run_state, accepted)
        _record_landing(run_state, accepted, landing, tip)
        run_state.record_flaky_tests(accepted.verdict.flaky_tests)
    # After any edit to protected files, a pass counts only once `evaluate_goal` has ruled out tampering.
    if accepted_items[-1].verdict.is_passing and not any(
        recorded_landing.edited_paths for recorded_landing in run_state.landings
    ):
        run_state.promote_landed_tasks(SUITE_FIXED_PROOF)


def _record_landing(run_state: RunState, accepted: AcceptedItem, landing: Landing, tip: Revision) -> None:
    item, flaky_tests = accepted.queue_item, accepted.verdict.flaky_tests[:MAX_RECORDED_TESTS]
    task_state = run_state.tasks[item.task_id]
    run_state.merge_train.remove(item)
    run_state.tip = tip
    run_state.landings.append(landing)
    run_state.add_events(CandidateLanded(item.task_id, item.attempt, landing.commit, flaky_tests))
    task_state.landing, task_state.reserved_paths = landing, frozenset()
    run_state.clear_previous_attempt(task_state)
    if landing.original_commit:
        run_state.remap_landing_commits({landing.original_commit: landing.commit})
    if landing.proofs:
        run_state.set_status(task_state, TaskStatus.DONE)
    else:
        run_state.set_status(task_state, TaskStatus.LANDED, LANDED_REASON)
