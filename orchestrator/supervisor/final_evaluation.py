"""Grades the tip once no task is in flight, and turns the remaining failures into further work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.candidates import CandidateSpec
from loomwork.graders.gate.evaluation import build_check_rejection
from loomwork.graders.gate.evidence import GateEvidence, ResultsPendingError
from loomwork.graders.gate.tampering import find_tampering
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.proof.statements import SUITE_FIXED_PROOF, TASK_VERIFY_PROOF
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.supervisor.approval import NO_REVIEW_VERDICT_REASON, record_final_review
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.final_measurement import describe_metric_shortfall
from loomwork.orchestrator.supervisor.jobs import JobResults, ReviewJob, SupervisorJob
from loomwork.orchestrator.supervisor.state import (
    FOLLOW_UP_ID_PREFIX,
    RunState,
    TaskOrigin,
    TaskState,
    build_generated_task_id,
)
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Snapshot


@dataclass(frozen=True)
class FinalEvaluation:
    is_passing: bool = False  # the goal's verify passes on the tip
    goal_rejection: RejectedVerdict | None = None  # from the goal's verify, the rubric or the final review
    # The landed tasks whose own verify now fails.
    regressions_by_task: dict[str, RejectedVerdict] = field(default_factory=dict)
    has_only_flaky_failures: bool = False
    contains_user_head: bool = True  # the tip contains the user's HEAD
    is_review_approved: bool = False  # the reviewer approved the whole result
    metric_shortfall: str | None = None  # why the metric keeps the goal from being met


def evaluate_goal(
    run_state: RunState, config: RunConfig, job_results: JobResults
) -> FinalEvaluation | list[SupervisorJob]:
    """Return the evaluation of the tip, or the jobs that it still requires."""
    if run_state.catch_up_task:
        return FinalEvaluation(
            goal_rejection=run_state.catch_up_task.last_rejection, contains_user_head=False
        )
    task_commands = {
        task_state.task.id: task_state.task.verify
        for task_state in run_state.list_tasks(TaskStatus.DONE, TaskStatus.LANDED)
        if task_state.task.verify
    }
    rubric_commands = () if run_state.unlanded_required_ids else config.rubric_commands
    checks = {
        command: Check(run_state.tip, command)
        for command in (config.verify, *task_commands.values(), *rubric_commands)
    }
    results, known_failing = job_results.check_results, config.goal.known_failing
    if missing_checks := [check for check in checks.values() if check not in results]:
        return list(missing_checks)
    evaluations = {
        command: CheckEvaluation(results[check], known_failing) for command, check in checks.items()
    }
    # A test that fails in a task's verify and passes in the goal's, on the same tree, is flaky too.
    flaky_tests = run_state.flaky_tests | evaluations[config.verify].passed_tests
    # If the runner reports no test names, the command itself is recorded as the flaky test.
    reruns = {
        command: Check(run_state.tip, command, is_rerun=True)
        for command, evaluation in evaluations.items()
        if not evaluation.is_passing and (evaluation.failing_tests or {command}) <= flaky_tests
    }
    if missing_checks := [rerun for rerun in reruns.values() if rerun not in results]:
        return list(missing_checks)  # exactly once: repeating until it passes would prove nothing
    evaluations |= {
        command: CheckEvaluation(results[rerun], known_failing) for command, rerun in reruns.items()
    }
    rejections = {
        command: build_check_rejection(command, evaluation)
        for command, evaluation in evaluations.items()
        if not evaluation.is_passing
    }
    passing_commands = [command for command in checks if command not in rejections]
    tampering = _find_tampered_passes(passing_commands, run_state, config, job_results)
    if isinstance(tampering, list):
        return tampering
    rejections |= tampering
    final_evaluation = FinalEvaluation(
        is_passing=config.verify not in rejections,
        goal_rejection=next(filter(None, map(rejections.get, (config.verify, *rubric_commands))), None),
        regressions_by_task={
            task_id: _mark_as_regression(rejections[command])
            for task_id, command in task_commands.items()
            if command in rejections
        },
        has_only_flaky_failures=config.verify in reruns and not evaluations[config.verify].is_passing,
        metric_shortfall=describe_metric_shortfall(run_state, config),
    )
    if final_evaluation.metric_shortfall or (run_state.metric and run_state.tip == run_state.base):
        return final_evaluation
    if rejections or run_state.unlanded_required_ids or not (config.max_cycles and config.reviewer):
        return final_evaluation
    return _apply_final_review(final_evaluation, run_state, job_results)


def _apply_final_review(
    final_evaluation: FinalEvaluation, run_state: RunState, job_results: JobResults
) -> FinalEvaluation | list[SupervisorJob]:
    review_job = ReviewJob(
        task=None,
        work=run_state.tip,
        revision=run_state.tip,
        parent=run_state.base,
        user_notes=tuple(
            f'On the task "{task_state.task.title}":\n\n{note}'
            for task_state in run_state.tasks.values()
            for note in task_state.review.notes
        ),
    )
    if not (review := job_results.query_results.get(review_job)):
        return [review_job]
    if review.is_approved:
        return replace(final_evaluation, is_review_approved=True)
    if review.is_approved is None:
        kind, reason = RejectionKind.UNREVIEWED, NO_REVIEW_VERDICT_REASON
    else:
        kind, reason = RejectionKind.REVIEW, "the reviewer rejected the combined result"
    return replace(final_evaluation, goal_rejection=RejectedVerdict(kind, reason, review.comments))


def _find_tampered_passes(
    passing_commands: Sequence[str], run_state: RunState, config: RunConfig, job_results: JobResults
) -> dict[str, RejectedVerdict] | list[SupervisorJob]:
    """Return a rejection for each command that passes only because of edits to protected files.

    One task may weaken a test without effect, and a later task pass because of that edit. So the tamper
    check also compares the tip with the base. Return the required jobs instead if any result is missing.
    """
    edited_paths = {path for landing in run_state.landings for path in landing.edited_paths}
    if not edited_paths or len(run_state.landings) < 2 or not passing_commands:
        return {}
    allow_patterns = {pattern for task in config.goal.tasks for pattern in task.allow}
    allow_patterns.update(f"/{path}" for landing in run_state.landings for path in landing.permitted_paths)
    policy = config.build_gate_policy(Task("", "", allow=tuple(sorted(allow_patterns))), is_last=False)
    policy = replace(policy, is_whole_goal=True, confirmed_failures=run_state.baseline_failures)
    spec = CandidateSpec(
        Snapshot(run_state.tip, run_state.base),
        run_state.base,
        policy.allow_patterns,
        history=tuple(landing.commit for landing in run_state.landings if landing.edited_paths),
    )
    if not (candidate := job_results.candidates.get(spec)):
        return [spec]
    # A protected edit that no landing made is the user's, so it is allowed.
    if user_patterns := tuple(
        f"/{edit.path}" for edit in candidate.protected_edits if edit.path not in edited_paths
    ):
        policy = replace(policy, allow_patterns=policy.allow_patterns + user_patterns)
        spec = replace(spec, allow_patterns=policy.allow_patterns)
        if not (candidate := job_results.candidates.get(spec)):
            return [spec]
    if all(edit.is_addition for edit in candidate.protected_edits):
        return {}
    advice = f"Restore these files from commit {run_state.base.commit}, and make the check pass with them."
    rejections: dict[str, RejectedVerdict] = {}
    required_jobs: list[SupervisorJob] = []
    for command in passing_commands:
        try:
            if objection := find_tampering(
                GateEvidence(candidate, policy, job_results.check_results), command
            ):
                rejections[command] = replace(objection, evidence=f"{advice}\n\n{objection.evidence}")
        except ResultsPendingError as error:
            required_jobs += error.pending.checks
    return required_jobs or rejections


def _mark_as_regression(rejection: RejectedVerdict) -> RejectedVerdict:
    return replace(rejection, reason=f"on the current result branch, {rejection.reason}")


def apply_final_evaluation(run_state: RunState, config: RunConfig, final_evaluation: FinalEvaluation) -> bool:
    """Update the tasks' statuses, and start another cycle if needed. Return whether there is new work."""
    _update_landed_tasks(run_state, final_evaluation)
    if not config.worker_count:
        return False
    if any(
        run_state.tasks[task_id].status is TaskStatus.OPEN for task_id in final_evaluation.regressions_by_task
    ):
        return True
    rejection = final_evaluation.goal_rejection
    can_start_cycle = run_state.cycle < (config.max_cycles or 0)
    if run_state.unlanded_required_ids:
        retryable_tasks = [
            task_state for task_state in run_state.list_tasks(TaskStatus.FAILED) if not task_state.is_stuck
        ]
        if not (can_start_cycle and retryable_tasks):
            return False
        run_state.start_cycle(rejection.reason if rejection else "some tasks failed")
        run_state.retry_tasks(retryable_tasks)
        return True
    if (
        not rejection
        or rejection.kind is RejectionKind.UNREVIEWED
        or final_evaluation.has_only_flaky_failures
    ):
        return False  # the goal is met, or no agent can fix the failure
    if unproved_task := _find_last_unproved_task(run_state):
        run_state.reopen_task(unproved_task, _mark_as_regression(rejection))
        return True
    if can_start_cycle:
        run_state.start_cycle(rejection.reason)
        follow_up_task = _create_follow_up_task(run_state, config, rejection)
        run_state.add_task(TaskState(follow_up_task, TaskOrigin.WHOLE_GOAL))
    return can_start_cycle


def _update_landed_tasks(run_state: RunState, final_evaluation: FinalEvaluation) -> None:
    for task_id, task_rejection in final_evaluation.regressions_by_task.items():
        run_state.reopen_task(run_state.tasks[task_id], task_rejection)
    rejection = final_evaluation.goal_rejection
    if final_evaluation.is_passing:
        run_state.promote_landed_tasks(SUITE_FIXED_PROOF)
    elif rejection and rejection.kind is RejectionKind.PROTECTED and final_evaluation.contains_user_head:
        # The goal's verify was tampered with, so untick the tasks that have no other proof.
        for task_state in run_state.list_tasks(TaskStatus.DONE):
            if task_state.landing and TASK_VERIFY_PROOF not in task_state.landing.proofs:
                run_state.set_status(task_state, TaskStatus.LANDED, rejection.reason)
    if final_evaluation.is_review_approved:
        record_final_review(run_state)


def get_unmet_reason(run_state: RunState, final_evaluation: FinalEvaluation) -> str | None:
    """Return why the goal is not met, or None if it is met."""
    if run_state.unlanded_required_ids:
        statuses = [run_state.tasks[task_id].status for task_id in run_state.unlanded_required_ids]
        counts = (f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
        return f"tasks are left ({', '.join(counts)})"
    if final_evaluation.has_only_flaky_failures:
        test_names = format_list(run_state.flaky_tests)
        return f"only flaky tests fail ({test_names}); fix them, or list them after KNOWN-FAILING:"
    return (
        final_evaluation.goal_rejection.reason
        if final_evaluation.goal_rejection
        else final_evaluation.metric_shortfall
    )


def _find_last_unproved_task(run_state: RunState) -> TaskState | None:
    """Return the most recently landed task that is not done and has attempts left, or None."""
    landing_indexes = {landing.task: index for index, landing in enumerate(run_state.landings)}
    return max(
        (
            task_state
            for task_state in run_state.list_tasks(TaskStatus.LANDED)
            if run_state.has_attempts_left(task_state) and task_state.origin is not TaskOrigin.SEARCH
        ),
        key=lambda task_state: landing_indexes.get(task_state.task.id, -1),
        default=None,
    )


def _create_follow_up_task(run_state: RunState, config: RunConfig, rejection: RejectedVerdict) -> Task:
    return Task(
        build_generated_task_id(FOLLOW_UP_ID_PREFIX, run_state.tip.commit),
        f"Finish: {config.goal.title}",
        details=f"Work on the goal has landed, but {rejection.reason}. Fix that.\n\n{rejection.evidence}",
        allow=tuple(dict.fromkeys(pattern for task in config.goal.tasks for pattern in task.allow)),
    )
