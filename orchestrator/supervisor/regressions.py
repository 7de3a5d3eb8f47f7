"""Finds a candidate's failure sooner than the gate, from an unfinished check or from its descendants."""

from dataclasses import replace
from itertools import takewhile

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.processes.runner import ProcessExit


def create_task_check(item: QueueItem, candidate: Candidate, run_state: RunState) -> Check | None:
    command = run_state.tasks[item.task_id].task.verify
    return Check(candidate.revision, command, traced_lines=candidate.changed_lines) if command else None


def has_failed_task_verify(
    item: QueueItem, candidate: Candidate, run_state: RunState, config: RunConfig, job_results: JobResults
) -> bool:
    check = create_task_check(item, candidate, run_state)
    evaluation = job_results.get_evaluation(check, config.goal.known_failing) if check else None
    return evaluation is not None and not evaluation.is_passing


def find_regression(
    check: Check,
    baseline: CheckEvaluation | None,
    run_state: RunState,
    config: RunConfig,
    job_results: JobResults,
) -> set[str] | None:
    """Return the tests that newly fail in `check`, or None if it is no worse than `baseline` so far.

    The set is empty if the command newly fails outside any test. The result only steers speculation.
    """
    if not baseline:
        return None
    if evaluation := job_results.get_evaluation(check, config.goal.known_failing):
        if baseline.is_passing and not (evaluation.is_passing or evaluation.failing_tests):
            return set()
    else:
        outcomes = dict.fromkeys(job_results.early_failures.get(check, ()), CaseOutcome.FAILED)
        partial_result = CheckResult(ProcessExit(None), report=CheckReport(outcomes))
        evaluation = CheckEvaluation(partial_result, config.goal.known_failing)
    failing_tests = evaluation.failing_tests - run_state.flaky_tests
    # On a failing parent, a candidate may land with new tests that fail.
    return (failing_tests if baseline.is_passing else failing_tests & baseline.passed_tests) or None


def infer_parent_rerun(
    candidate: Candidate, config: RunConfig, job_results: JobResults
) -> dict[Check, CheckResult]:
    """Return the result of the parent's rerun if the bisection of a batch implies it, or else nothing.

    Without test results, the gate reruns the parent of a failing candidate to rule out a flaky command. A
    second failure, on a descendant, shows that better. The parent must have passed after that failure,
    since otherwise the environment may have broken in between.
    """
    results, parent_check = job_results.check_results, Check(candidate.parent, config.verify)
    parent_result = results.get(parent_check)
    if config.batch_size == 1 or not parent_result or parent_result.report or parent_result.is_reused:
        return {}
    revisions = {candidate.revision}
    for other_candidate in job_results.candidates.values():  # each is built after its parent
        if other_candidate.parent in revisions:
            revisions.add(other_candidate.revision)
    descendant_checks = {Check(revision, config.verify) for revision in revisions - {candidate.revision}}
    earlier_checks = takewhile(lambda check: check != parent_check, results)
    if any(check in descendant_checks and results[check].exit.code != 0 for check in earlier_checks):
        return {replace(parent_check, is_rerun=True): parent_result}
    return {}
