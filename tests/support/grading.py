"""Grades one commit with the real gate and real lanes, without a run or an agent."""

from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import CandidateBuilder, CandidateSpec
from loomwork.graders.gate.evaluation import evaluate_candidate
from loomwork.graders.gate.verdicts import PendingVerdict, Verdict
from loomwork.graders.runner import CheckRequest, run_check
from loomwork.orchestrator.executors.pools import open_runner
from loomwork.workers.git.models import Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.pool import WorktreePool, WorktreeSetup
from loomwork.workers.processes.runner import ProcessTimeouts


@dataclass
class GradedCommit:
    verdict: Verdict
    results: dict[Check, CheckResult]
    proof_checks: list[Check]  # those that only the search for a proof requested


class CommitGrader:
    def __init__(self, pool, log_directory, timeout_seconds):
        self.pool = pool
        self.repository = pool.repository
        self._log = log_directory / "check.log"
        self._timeouts = ProcessTimeouts(timeout_seconds, timeout_seconds)

    def run_check(self, check, on_failure=None):
        request = CheckRequest(check, self._timeouts, self._log)
        return anyio.run(partial(run_check, self.pool, request, on_failure), backend="trio")

    def build_candidate(self, commit, policy):
        work, parent = map(self.repository.resolve_revision, (commit, f"{commit}^"))
        commands = tuple(filter(None, (policy.verify, policy.task_verify)))
        builder = CandidateBuilder(self.repository, self.pool.runner.secrets, commands, None)
        return builder.build_candidate(CandidateSpec(Snapshot(work, parent), parent, policy.allow_patterns))

    def grade_commit(self, commit, policy):
        candidate, results = self.build_candidate(commit, policy), {}
        while isinstance(verdict := evaluate_candidate(candidate, policy, results), PendingVerdict):
            results |= {check: self.run_check(check) for check in verdict.checks}
        proof_checks = [
            check for check in results if check.selection or check.revision == candidate.proof_plan.revision
        ]
        return GradedCommit(verdict, results, proof_checks)


@contextmanager
def open_grader(root, scratch_directory, setup_command=None, timeout_seconds=300):
    setup = WorktreeSetup(setup_command, ProcessTimeouts(600, 600))
    with open_runner(None) as runner:
        repository = Repository.from_directory(root).configure_for_writing(runner.tag.variables)
        with closing(WorktreePool(repository, scratch_directory / "pool", runner, setup)) as pool:
            yield CommitGrader(pool, scratch_directory, timeout_seconds)
