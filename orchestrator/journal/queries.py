"""Read-only journal queries for runs, tasks and attempts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import (
    InputRequested,
    QueryAnswered,
    RunStarted,
    TaskStatus,
)
from loomwork.orchestrator.journal.metric_events import is_search_task_id
from loomwork.orchestrator.journal.metric_queries import MetricRecord, read_metric_record
from loomwork.orchestrator.journal.review_queries import read_user_reviews
from loomwork.orchestrator.journal.reviews import ReviewStage, UserReview
from loomwork.orchestrator.journal.rows import IS_IN_GOAL, match_kinds, select_events, select_records
from loomwork.workers.agents.base import AgentUsage
from loomwork.workers.base.serialization import alias

LANDED_VERDICT = "landed"  # the verdict of a successful attempt


@dataclass(frozen=True)
class RunRecord:
    id: int
    goal: str
    path: str
    branch: str
    command: str
    settings: Mapping[str, Any]
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(metadata=alias("ended"))
    is_met: bool = field(metadata=alias("met"))
    reason: str | None
    cost_usd: float
    token_count: int = field(metadata=alias("tokens"))


@dataclass(frozen=True)
class ReviewRecord:
    time: float
    is_approved: bool | None = field(metadata=alias("approves"))  # None if the reviewer gave no verdict
    remarks: str


@dataclass(frozen=True)
class TaskRecord:
    id: str
    title: str
    state: TaskStatus
    after: Sequence[str]  # the ids of its prerequisites
    commit: str | None = None
    reason: str | None = None
    proofs: Sequence[str] = ()
    paths_to_allow: Sequence[str] = field(default=(), metadata=alias("allow"))
    proof_level: str | None = None  # a `ProofLevel` value; None unless a commit of the task has landed
    proof_tests: Sequence[str] = ()
    # A `GoalReport` fills these two from the attempt that landed, or else from the latest one.
    explanation: str | None = None  # the agent's last message
    review: ReviewRecord | None = None
    handle: str = ""  # the short form of `id`, from which it is always derived

    def __post_init__(self) -> None:
        object.__setattr__(self, "handle", get_task_handle(self.id))


@dataclass(frozen=True)
class AttemptRecord:
    task: str
    number: int
    run: int
    agent: str
    ref: str
    directory: str = field(metadata=alias("folder"))
    # The input of `parse_conflicts`.
    conflicted_paths: Sequence[str | dict[str, Any]] = field(metadata=alias("conflicted"))
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(metadata=alias("ended"))
    exit_status: str | None = field(metadata=alias("ending"))
    verdict: str | None
    reason: str | None
    evidence: str | None
    explanation: str | None = None


@dataclass(frozen=True)
class GoalHistory:
    """The last run, tasks and attempts recorded for one goal."""

    last_run: RunRecord | None = None
    tasks_by_id: Mapping[str, TaskRecord] = field(default_factory=dict)  # in the goal's order
    attempts_by_task: Mapping[str, list[AttemptRecord]] = field(default_factory=dict)  # by task, oldest first
    # Oldest first. The key None has the reviews of the whole result.
    reviews_by_task: Mapping[str | None, list[ReviewRecord]] = field(default_factory=dict)
    user_reviews_by_task: Mapping[str, UserReview] = field(default_factory=dict)
    metric: MetricRecord | None = None
    total_usage: AgentUsage = field(default_factory=AgentUsage)  # of all runs

    def get_pending_request(self, task: TaskRecord) -> InputRequested | None:
        """Return what `task` waits for from the user, or None."""
        review = self.user_reviews_by_task.get(task.id, UserReview())
        is_waiting = task.state is TaskStatus.BLOCKED and review.stage is ReviewStage.WAITING
        return review.request if is_waiting else None

    @property
    def landed_task_ids(self) -> set[str]:
        return {task.id for task in self.tasks_by_id.values() if task.state.has_landed}

    def is_optional_task(self, task: TaskRecord) -> bool:
        """Return whether `task` is a search for a gain that has not landed, which the goal does not need."""
        return self.metric is not None and is_search_task_id(task.id) and not task.state.has_landed

    def list_retained_attempts(self, task_id: str) -> list[AttemptRecord]:
        """Return the task's attempts, oldest first, without those that lost to a competing attempt."""
        task_attempts = self.attempts_by_task.get(task_id, [])
        return [attempt for attempt in task_attempts if attempt.verdict != RejectionKind.SUPERSEDED]

    def find_landed_attempt(self, task_id: str) -> AttemptRecord | None:
        """Return the task's attempt that landed last."""
        task_attempts = reversed(self.attempts_by_task.get(task_id, []))
        return next((attempt for attempt in task_attempts if attempt.verdict == LANDED_VERDICT), None)


def read_last_runs(connection: Connection) -> dict[str, RunRecord]:
    """Return each goal's last run by goal name, newest first."""
    query = "SELECT * FROM runs WHERE id IN (SELECT max(id) FROM runs GROUP BY goal) ORDER BY id DESC"
    return {run.goal: run for run in select_records(connection, RunRecord, query)}


def read_last_run_except_apply(connection: Connection, goal: str) -> RunRecord:
    """Return the last run of `goal` that had workers or applied a review: `apply` only grades a merge."""
    query = f"""
        SELECT * FROM runs WHERE goal = :goal AND EXISTS (
            SELECT * FROM events WHERE run = runs.id AND {match_kinds(RunStarted)}
            AND (json_extract(fields, '$.workers') > 0 OR json_extract(fields, '$.review'))
        ) ORDER BY id DESC LIMIT 1
    """
    return select_records(connection, RunRecord, query, goal=goal)[0]


def read_goal_runs(connection: Connection, goal: str, last_id: int) -> list[RunRecord]:
    """Return the runs of `goal` up to the run `last_id`, oldest first."""
    query = "SELECT * FROM runs WHERE goal = :goal AND id <= :last_id ORDER BY id"
    return select_records(connection, RunRecord, query, goal=goal, last_id=last_id)


def read_run_title(connection: Connection, run_id: int) -> str:
    rows = select_events(connection, RunStarted, "run = :run LIMIT 1", run=run_id)
    return next((event.title for *_, event in rows), "")


def read_last_event_id(connection: Connection, run_id: int) -> int:
    return connection.execute("SELECT max(id) FROM events WHERE run = ?", (run_id,)).fetchone()[0] or 0


def read_task_status(connection: Connection, goal: str, task_id: str) -> TaskStatus | None:
    """Return the status of `task_id`, or None if `goal` has no such task."""
    row = connection.execute("SELECT state FROM tasks WHERE goal = ? AND id = ?", (goal, task_id)).fetchone()
    return TaskStatus(row[0]) if row else None


def read_task_attempts(connection: Connection, goal: str, task_id: str) -> list[AttemptRecord]:
    """Return the attempts from all runs of `goal`, oldest first."""
    query = "SELECT * FROM attempts WHERE goal = :goal AND task = :task ORDER BY id"
    return select_records(connection, AttemptRecord, query, goal=goal, task=task_id)


def read_attempt_ref(connection: Connection, goal: str, task_id: str, number: int | None) -> str | None:
    """Return the snapshot ref of the attempt `number` or, if None, of the last retained one that ended."""
    for attempt in reversed(read_task_attempts(connection, goal, task_id)):
        is_retained = attempt.end_time is not None and attempt.verdict != RejectionKind.SUPERSEDED
        if attempt.number == number if number else is_retained:
            return attempt.ref
    return None


def read_history(connection: Connection, goal: str) -> GoalHistory:
    def select_goal_records[Record](record_type: type[Record], table: str, order: str) -> list[Record]:
        query = f"SELECT * FROM {table} WHERE goal = :goal ORDER BY {order}"
        return select_records(connection, record_type, query, goal=goal)

    attempts_by_task: dict[str, list[AttemptRecord]] = {}
    for attempt in select_goal_records(AttemptRecord, "attempts", "id"):
        attempts_by_task.setdefault(attempt.task, []).append(attempt)
    return GoalHistory(
        next(iter(select_goal_records(RunRecord, "runs", "id DESC LIMIT 1")), None),
        {task.id: task for task in select_goal_records(TaskRecord, "tasks", "position")},
        attempts_by_task,
        _read_reviews(connection, goal),
        read_user_reviews(connection, goal),
        read_metric_record(connection, goal),
        _sum_usage(connection, goal),
    )


def _sum_usage(connection: Connection, goal: str) -> AgentUsage:
    query = "SELECT sum(cost_usd), sum(tokens) FROM runs WHERE goal = ?"
    cost_usd, token_count = connection.execute(query, (goal,)).fetchone()
    return AgentUsage(cost_usd or 0.0, token_count or 0)


def _read_reviews(connection: Connection, goal: str) -> dict[str | None, list[ReviewRecord]]:
    reviews_by_task: dict[str | None, list[ReviewRecord]] = {}
    for _, time, answer in select_events(connection, QueryAnswered, f"{IS_IN_GOAL} ORDER BY id", goal=goal):
        if answer.role == "reviewer":
            review = ReviewRecord(time, answer.is_approved, answer.comments)
            reviews_by_task.setdefault(answer.task, []).append(review)
    return reviews_by_task
