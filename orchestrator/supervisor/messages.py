"""The messages that background tasks send to the supervisor loop, which alone applies them to the state."""

from collections.abc import Hashable
from dataclasses import dataclass

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.orchestrator.journal.events import AgentActionReported, CheckEnded, QueryUsageReported
from loomwork.orchestrator.supervisor.attempt_results import CompletedAttempt
from loomwork.orchestrator.supervisor.budget import BudgetReservation
from loomwork.orchestrator.supervisor.jobs import QueryJob, QueryOutcome, SupervisorJob
from loomwork.orchestrator.supervisor.operator_commands import OperatorCommand


@dataclass(frozen=True)
class AgentCall:
    """An attempt or a query for which budget has been reserved."""

    key: Hashable  # the `QueryJob`, or the task id and attempt number
    role: str  # worker, judge, planner or reviewer
    task_id: str | None
    reservation: BudgetReservation
    agents: tuple[str, ...]  # all that could have made the call
    query_number: int | None = None  # None for an attempt


@dataclass(frozen=True)
class AttemptFinished:
    call: AgentCall
    completed_attempt: CompletedAttempt


@dataclass(frozen=True)
class CandidateBuilt:
    job: CandidateSpec
    candidate: Candidate


@dataclass(frozen=True)
class CheckFinished:
    job: Check
    result: CheckResult


@dataclass(frozen=True)
class FailureReported:
    """A test has failed in a check that is still running."""

    check: Check
    test_name: str


@dataclass(frozen=True)
class QueryFinished:
    job: QueryJob
    call: AgentCall
    outcome: QueryOutcome


@dataclass(frozen=True)
class JobCancelled:
    job: SupervisorJob


@dataclass(frozen=True)
class CommandReceived:
    command: OperatorCommand


# Each job sends exactly one of these. It is a plain union because `isinstance` uses it.
JobCompletion = CandidateBuilt | CheckFinished | QueryFinished | JobCancelled

type ProgressEvent = AgentActionReported | QueryUsageReported
type SupervisorMessage = (
    JobCompletion | AttemptFinished | FailureReported | CommandReceived | ProgressEvent | CheckEnded
)
