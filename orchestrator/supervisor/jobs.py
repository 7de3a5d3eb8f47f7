"""The jobs that the supervisor can request, and the store of their results."""

from collections import ChainMap
from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import dataclass, field

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.graders.gate.evaluation import build_check_rejection, evaluate_candidate
from loomwork.graders.gate.evidence import GatePolicy
from loomwork.graders.gate.verdicts import (
    AcceptedVerdict,
    PendingVerdict,
    RejectedVerdict,
    RejectionKind,
    Verdict,
)
from loomwork.graders.review.responses import QueryResult
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.supervisor.batch_evidence import BatchEvidence
from loomwork.orchestrator.supervisor.metric_state import MetricBriefing
from loomwork.workers.agents.base import AgentResult, AgentSession
from loomwork.workers.git.models import Revision, Snapshot


@dataclass(frozen=True)
class LandedPrerequisite:
    title: str
    commit: str


@dataclass(frozen=True)
class ConcurrentTask:
    task: Task
    snapshot: Snapshot | None  # None until one of its attempts has ended


@dataclass(frozen=True)
class AttemptSpec:
    """The inputs of one attempt."""

    task: Task
    attempt: int
    agent: str
    budget_usd: float | None
    parent: Revision
    previous_snapshot: Snapshot | None
    last_rejection: RejectedVerdict | None  # why `previous_snapshot` did not land
    prompt_notes: tuple[str, ...] = ()  # about the previous attempt, and from the user
    agent_session: AgentSession | None = None  # the previous attempt's conversation, to resume
    prerequisites: tuple[LandedPrerequisite, ...] = ()
    concurrent_tasks: tuple[ConcurrentTask, ...] = ()
    parent_failure: RejectedVerdict | None = None  # of the goal's verify on `parent`
    is_last_task: bool = False  # no other task remains that could make the goal's verify pass
    metric_briefing: MetricBriefing | None = None


@dataclass(frozen=True)
class JudgeJob:
    """Ask whether the goal is clear enough to work on."""

    revision: Revision


@dataclass(frozen=True)
class ReviewJob:
    """Review the change for `task`, or the entire result if `task` is None.

    Equality ignores `revision` and `parent`, so a rebuilt candidate reuses the review.
    """

    task: Task | None
    work: Revision
    revision: Revision = field(compare=False)
    parent: Revision = field(compare=False)
    objection_keys: frozenset[tuple[RejectionKind, tuple[str, ...]]] = frozenset()  # kinds and paths
    verdict: AcceptedVerdict | None = field(default=None, compare=False)  # the gate's proof and objections
    explanation: str = field(default="", compare=False)  # the agent's last message
    user_notes: tuple[str, ...] = ()  # the user's notes and answers, as the agents got them


@dataclass(frozen=True)
class PlanningJob:
    """Plan a prose goal or, if `last_rejection` is set, split a task that keeps failing."""

    task: Task
    revision: Revision = field(compare=False)
    last_rejection: RejectedVerdict | None = field(default=None, compare=False)
    parent_failure: RejectedVerdict | None = field(default=None, compare=False)  # of verify on `revision`


type QueryJob = JudgeJob | ReviewJob | PlanningJob
type BatchKey = tuple[Revision, ...]  # the parent and the candidates
type InspectionKey = tuple[str, Revision, Revision, AcceptedVerdict]  # task id, parent, candidate, verdict
type SupervisorJob = CandidateSpec | Check | QueryJob


@dataclass(frozen=True)
class QueryOutcome:
    query_result: QueryResult
    agent_result: AgentResult
    plan_steps: tuple[Task, ...] = ()  # only for a `PlanningJob`; empty if there is no usable plan


@dataclass
class JobResults:
    """Results by job. A job identifies its inputs, so an entry never has to be invalidated."""

    candidates: dict[CandidateSpec, Candidate] = field(default_factory=dict)
    # In the order in which the checks ended.
    check_results: MutableMapping[Check, CheckResult] = field(default_factory=dict)
    query_results: dict[QueryJob, QueryResult] = field(default_factory=dict)
    plan_steps: dict[QueryJob, tuple[Task, ...]] = field(default_factory=dict)
    refused_queries: set[QueryJob] = field(default_factory=set)  # by a provider, once
    running_checks: set[Check] = field(default_factory=set)
    early_failures: dict[Check, set[str]] = field(default_factory=dict)  # reported while the check ran
    # These are only caches, since each pass over the merge train would otherwise compare every test.
    batch_evidence: dict[BatchKey, BatchEvidence] = field(default_factory=dict)
    batch_results: dict[BatchKey, JobResults] = field(default_factory=dict)
    suspect_objections: dict[InspectionKey, tuple[RejectedVerdict, ...]] = field(default_factory=dict)
    _evaluations: dict[Check, CheckEvaluation] = field(default_factory=dict)
    _verdicts: dict[tuple[CandidateSpec, GatePolicy], Verdict] = field(default_factory=dict)

    def add_query_outcome(self, job: QueryJob, outcome: QueryOutcome) -> None:
        self.query_results[job] = outcome.query_result
        self.plan_steps[job] = outcome.plan_steps

    def add_early_failure(self, check: Check, test_name: str) -> None:
        self.early_failures.setdefault(check, set()).add(test_name)

    def has_started(self, check: Check) -> bool:
        """Whether `check` is running, or has produced any evidence."""
        return check in self.check_results or check in self.running_checks or check in self.early_failures

    def create_view(self, inferred_results: dict[Check, CheckResult]) -> JobResults:
        """Return a live view in which `inferred_results` stand in for the checks that have not run."""
        return JobResults(self.candidates, ChainMap(self.check_results, inferred_results), self.query_results)

    def get_evaluation(self, check: Check, known_failing: Sequence[str]) -> CheckEvaluation | None:
        if not (result := self.check_results.get(check)):
            return None
        if check not in self._evaluations:
            self._evaluations[check] = CheckEvaluation(result, known_failing)
        return self._evaluations[check]

    def get_verdict(self, spec: CandidateSpec, policy: GatePolicy) -> Verdict:
        """Return the gate's verdict. It is cached, since the gate compares every test of the suite."""
        verdict = self._verdicts.get((spec, policy))
        if verdict is None or (
            isinstance(verdict, PendingVerdict)
            and any(check in self.check_results for check in verdict.checks)
        ):
            verdict = evaluate_candidate(self.candidates[spec], policy, self.check_results)
            self._verdicts[spec, policy] = verdict
        return verdict

    def find_failure(self, check: Check, known_failing: Sequence[str]) -> RejectedVerdict | None:
        """Return the failure of `check`, or None if it passed or has no result."""
        evaluation = self.get_evaluation(check, known_failing)
        if not evaluation or evaluation.is_passing:
            return None
        return build_check_rejection(check.command, evaluation)

    def prune_results(self, snapshots: Collection[Snapshot], revisions: Collection[Revision]) -> None:
        """Keep only the candidates and checks of `snapshots` and `revisions`, to bound memory use."""
        # The snapshot of an entire batch is the candidate of its last member.
        batch_ends = {
            candidate.revision for spec, candidate in self.candidates.items() if spec.snapshot in snapshots
        }
        self.candidates = {
            spec: candidate
            for spec, candidate in self.candidates.items()
            if spec.snapshot in snapshots or spec.snapshot.work in batch_ends
        }
        live_revisions: set[Revision] = set(revisions)
        for candidate in self.candidates.values():
            live_revisions |= {candidate.parent, *candidate.graded_revisions}
        self.check_results = {
            check: result for check, result in self.check_results.items() if check.revision in live_revisions
        }
        self.early_failures = {
            check: tests for check, tests in self.early_failures.items() if check.revision in live_revisions
        }
        self.batch_evidence, self.batch_results, self._evaluations = {}, {}, {}
        self.suspect_objections = {}
        self._verdicts = {
            (spec, policy): verdict
            for (spec, policy), verdict in self._verdicts.items()
            if spec in self.candidates
        }
