"""Selects which of a task's `--best-of` attempts enters the merge train."""

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.verdicts import AcceptedVerdict, RejectedVerdict
from loomwork.orchestrator.supervisor.attempt_results import BestOfRanking
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.item_evaluation import ItemEvaluation, evaluate_item
from loomwork.orchestrator.supervisor.jobs import JobResults, SupervisorJob
from loomwork.orchestrator.supervisor.state import RunState


def rank_best_of_group(
    task_id: str, run_state: RunState, config: RunConfig, job_results: JobResults
) -> BestOfRanking | list[SupervisorJob]:
    """Return the ranking, or the jobs that it still requires, which may be none while attempts run.

    Each attempt is graded on the commit that it started from.
    """
    best_of_group = run_state.best_of_groups[task_id]
    is_last = len(run_state.unlanded_task_ids) == 1
    evaluations = {
        completed_attempt.attempt: evaluate_item(
            item, item.snapshot.parent, run_state, config, job_results, is_last=is_last
        )
        for completed_attempt in best_of_group.completed_attempts
        if (item := completed_attempt.queue_item)
    }
    required_jobs = [job for evaluation in evaluations.values() for job in evaluation.required_jobs]
    is_running = any(running_id == task_id for running_id, _ in run_state.running_attempts)
    if required_jobs or best_of_group.unstarted_count or is_running:
        return required_jobs
    winner, *losers = sorted(
        best_of_group.completed_attempts,
        key=lambda completed_attempt: _compute_sort_key(
            evaluations.get(completed_attempt.attempt), config, job_results
        ),
        reverse=True,
    )
    rejections = {
        attempt: evaluation.verdict
        for attempt, evaluation in evaluations.items()
        if isinstance(evaluation.verdict, RejectedVerdict)
    }
    return BestOfRanking(winner, [(loser, rejections.get(loser.attempt)) for loser in losers])


def _compute_sort_key(
    evaluation: ItemEvaluation | None, config: RunConfig, job_results: JobResults
) -> tuple[float, ...]:
    """Rank by acceptance, then proof, gain, review score, fewest failing tests and fewest files."""
    if not evaluation or not (candidate := evaluation.candidate):
        return ()
    result = job_results.check_results.get(Check(candidate.revision, config.verify))
    failing_count = len(CheckEvaluation(result, config.goal.known_failing).failing_tests) if result else 0
    accepted_verdict = evaluation.verdict if isinstance(evaluation.verdict, AcceptedVerdict) else None
    metric, comparison = config.goal.metric, accepted_verdict.metric_comparison if accepted_verdict else None
    return (
        accepted_verdict is not None,
        bool(accepted_verdict and accepted_verdict.proofs),
        not candidate.is_empty,
        result is not None,
        bool(accepted_verdict and accepted_verdict.is_tested),
        metric.direction.compute_gain(comparison.before, comparison.after) if metric and comparison else 0,
        accepted_verdict.review_score if accepted_verdict else 0,
        -failing_count,
        -len(candidate.changed_paths),
    )
