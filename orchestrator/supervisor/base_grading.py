"""Grades the commit that a run starts from, before any agent is called."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from loomwork.graders.baseline import (
    EXIT_CODE_ONLY,
    describe_exit_code_grading,
    rerun_without_port,
    run_baseline,
    validate_baseline,
)
from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import CandidateSpec
from loomwork.orchestrator.journal.events import BaseGraded
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.interfaces import JobRunner
from loomwork.orchestrator.supervisor.jobs import JobResults
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Snapshot

_BASELINE_FAILURE_LINE_COUNT = 5
_MAX_NOTICE_LINE_LENGTH = 200
_PORT_NOTICE = (
    "The verify command fails if $PORT is set, so this run sets only $LOOMWORK_PORT. "
    "If the tests listen on a fixed port, pass --lanes 1."
)
_TIMESTAMP_RESOLUTION_SECONDS = 1


@dataclass(frozen=True)
class BaseGrader:
    run_state: RunState
    config: RunConfig
    job_runner: JobRunner
    job_results: JobResults
    run_check: Callable[[Check], Awaitable[CheckResult]]  # also journals the check

    async def grade_base(self) -> CheckEvaluation:
        run_state, verify = self.run_state, self.config.verify
        result = await run_baseline(self.run_check, verify, run_state.tip, run_state.base)
        evaluation = CheckEvaluation(result, self.config.goal.known_failing)
        validate_baseline(verify, evaluation)
        base_check = Check(run_state.tip, verify)
        if portless_result := await rerun_without_port(
            self.run_check, self.job_runner.has_word, base_check, evaluation
        ):
            self.job_runner.disable_port_variable()
            run_state.add_notice(_PORT_NOTICE)
            result = portless_result
            evaluation = CheckEvaluation(result, self.config.goal.known_failing)
        self.job_results.check_results[base_check] = result
        run_state.baseline_revision = run_state.tip
        run_state.baseline_failures = frozenset(
            () if evaluation.is_passing else evaluation.failing_tests or {verify}
        )
        if result.instrumentation_fault:
            self.job_runner.disable_instrumentation()
        if notice := describe_exit_code_grading(verify, result):
            run_state.add_proof_caveat(EXIT_CODE_ONLY)
            run_state.add_notice(notice)
        if result.rewritten_tree and not result.exit.termination_reason:
            await self._detect_volatile_files(result.rewritten_tree)
        return evaluation

    def report_evaluation(self, evaluation: CheckEvaluation) -> None:
        run_state, failing_tests = self.run_state, tuple(sorted(evaluation.failing_tests))
        summary = "passes" if evaluation.is_passing else evaluation.describe_failure()
        summary += " (reused from the check cache)" if evaluation.result.is_reused else ""
        run_state.add_events(BaseGraded(run_state.tip.commit, evaluation.is_passing, summary, failing_tests))
        if not (evaluation.is_passing or failing_tests):
            # The environment may be the cause, so show the output before any agent is paid.
            for line in evaluation.result.output.strip().splitlines()[-_BASELINE_FAILURE_LINE_COUNT:]:
                run_state.add_notice(f"  {line[:_MAX_NOTICE_LINE_LENGTH]}")

    async def _detect_volatile_files(self, first_tree: str) -> None:
        """Run verify again on `first_tree`, its own output, to distinguish a timestamp from a formatter."""
        tip = self.run_state.tip
        candidate = await self.job_runner.build_candidate(
            CandidateSpec(Snapshot(tip, tip), tip, rewritten_tree=first_tree)
        )
        await anyio.sleep(_TIMESTAMP_RESOLUTION_SECONDS)
        result = await self.run_check(Check(candidate.revision, self.config.verify))
        if result.rewritten_tree:
            await self.job_runner.exclude_volatile_lines(
                tip.tree, candidate.revision.tree, result.rewritten_tree
            )
            self.run_state.add_notice(
                f"The verify command rewrites these files on every run: {format_list(result.rewritten_paths)}"
            )
