"""The transitions of `RunState` that follow the end of an attempt."""

from dataclasses import replace

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.journal.events import AttemptEnded, CandidateRejected, TaskStatus, WaitKind
from loomwork.orchestrator.supervisor.attempt_results import BestOfRanking, CompletedAttempt
from loomwork.orchestrator.supervisor.excluded_files import format_user_warnings, reject_incomplete_snapshot
from loomwork.orchestrator.supervisor.provider_errors import append_quote
from loomwork.orchestrator.supervisor.search_transitions import count_attempt_without_gain
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState
from loomwork.workers.agents.base import AgentExitStatus


def finish_attempt(run_state: RunState, completed_attempt: CompletedAttempt) -> None:
    task_id, attempt, result = (
        completed_attempt.task_id,
        completed_attempt.attempt,
        completed_attempt.result,
    )
    run_state.running_attempts.remove((task_id, attempt))
    if run_state.metric:
        run_state.metric.actions_by_task.pop(task_id, None)
    run_state.add_events(
        AttemptEnded(
            task_id,
            attempt,
            result.agent_result.exit_status,
            result.snapshot_result.snapshot.work.commit,
            result.agent_result.explanation,
        )
    )
    for warning in format_user_warnings(task_id, attempt, result.snapshot_result):
        run_state.add_warning(warning)
    if task_id in run_state.best_of_groups:
        run_state.best_of_groups[task_id].completed_attempts.append(completed_attempt)
    else:
        _apply_attempt_result(run_state, completed_attempt)


def resolve_best_of_group(run_state: RunState, ranking: BestOfRanking) -> None:
    winner = ranking.winner
    del run_state.best_of_groups[winner.task_id]
    for loser, rejection in ranking.losers:
        reason, evidence = f"attempt {winner.attempt} was selected instead", ""
        if rejection and (item := loser.queue_item):
            explained_rejection = item.explain_rejection(rejection)
            reason, evidence = f"{reason}; {explained_rejection.reason}", explained_rejection.evidence
        run_state.add_events(
            CandidateRejected(loser.task_id, loser.attempt, RejectionKind.SUPERSEDED, reason, evidence)
        )
    _apply_attempt_result(run_state, winner)


def _apply_attempt_result(run_state: RunState, completed_attempt: CompletedAttempt) -> None:
    task_state, agent_result = (
        run_state.tasks[completed_attempt.task_id],
        completed_attempt.result.agent_result,
    )
    task_state.previous_snapshot = completed_attempt.result.snapshot_result.snapshot
    task_state.prompt_notes = tuple(completed_attempt.iterate_notes())
    task_state.agent_session = agent_result.session or task_state.agent_session
    was_cancelled_or_retried = (
        task_state.status is not TaskStatus.OPEN or completed_attempt.task_id in run_state.in_flight_task_ids
    )
    if agent_result.exit_status is AgentExitStatus.REFUSED and not was_cancelled_or_retried:
        _record_refusal(run_state, task_state, agent_result.message)
    if agent_result.exit_status.is_interruption or was_cancelled_or_retried:
        return
    task_state.was_refused = False
    task_state.counted_attempts += 1
    if not (item := completed_attempt.queue_item):
        _block_task(run_state, task_state, completed_attempt)
        if task_state.status is TaskStatus.BLOCKED:
            count_attempt_without_gain(run_state, task_state)
        return
    # Only the agent knows whether the excluded work belongs to the task, so it is asked once.
    rejection = reject_incomplete_snapshot(completed_attempt.result.snapshot_result)
    if rejection and not task_state.was_warned_of_excluded_work and run_state.has_attempts_left(task_state):
        task_state.was_warned_of_excluded_work = True
        item = replace(item, early_rejection=item.early_rejection or rejection)
    run_state.enqueue_item(item)


def _record_refusal(run_state: RunState, task_state: TaskState, message: str) -> None:
    """Discard the refused session. A second refusal blocks the task, since it concerns the prompt itself."""
    if task_state.was_refused:
        task_state.last_rejection = None
        reason = append_quote("the agent's provider refused the request", message)
        run_state.fail_task(task_state, TaskStatus.BLOCKED, reason)
        count_attempt_without_gain(run_state, task_state)
    task_state.agent_session, task_state.was_refused = None, not task_state.was_refused


def _block_task(run_state: RunState, task_state: TaskState, completed_attempt: CompletedAttempt) -> None:
    """Block a task whose agent asked a question or reported that it cannot do the task."""
    agent_result, rejection = completed_attempt.result.agent_result, task_state.last_rejection
    if agent_result.exit_status is AgentExitStatus.ASKED:
        task_state.last_rejection = None
        run_state.request_input(task_state, WaitKind.QUESTION, agent_result.message)
        return
    message = agent_result.message
    reason = f"the agent reported: {message}" if message else "the agent gave no reason"
    if rejection and task_state.approvable_item:
        # That earlier snapshot passed its checks, and this attempt may have undone the disputed edits.
        run_state.request_input(task_state, WaitKind.APPROVAL, f"{rejection.reason}; then {reason}")
        return
    task_state.last_rejection, item = None, completed_attempt.create_queue_item()
    if item.snapshot.is_empty and task_state.origin is TaskOrigin.SEARCH:  # it found nothing to improve
        run_state.enqueue_item(
            replace(item, early_rejection=RejectedVerdict(RejectionKind.NO_CHANGE, reason))
        )
    elif item.snapshot.is_empty or item.early_rejection:
        run_state.fail_task(task_state, TaskStatus.BLOCKED, reason)
    else:
        task_state.approvable_item = item
        run_state.request_input(task_state, WaitKind.APPROVAL, reason)
