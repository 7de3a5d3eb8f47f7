"""The state of a run, rebuilt from its journal entries. Every renderer reads it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import JournalEntry, TaskStatus
from loomwork.orchestrator.journal.metric_events import MetricChanged, MetricMeasured, is_search_task_id
from loomwork.orchestrator.journal.queries import LANDED_VERDICT
from loomwork.workers.agents.base import AgentExitStatus, AgentUsage
from loomwork.workers.base.serialization import alias

FAILURE_STATUSES = (TaskStatus.FAILED, TaskStatus.BLOCKED)
_MAX_NOTICE_COUNT = 100


@dataclass
class AttemptView:
    task: str
    number: int
    agent: str
    slot: int  # the display row, which is unrelated to the pool's worktree number
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(default=None, metadata=alias("ended"))
    exit_status: AgentExitStatus | None = field(default=None, metadata=alias("ending"))
    action: str = ""
    action_time: float | None = field(default=None, metadata=alias("acted"))
    cost_usd: float = 0.0
    token_count: int = field(default=0, metadata=alias("tokens"))
    verdict: str | None = None
    verdict_time: float | None = field(default=None, metadata=alias("decided"))
    reason: str | None = None
    evidence: str = ""
    explanation: str = ""

    def get_duration_seconds(self, now: float) -> float:
        return (self.end_time or now) - self.start_time


@dataclass
class CheckView:
    task: str | None
    lane: int
    commit: str
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(default=None, metadata=alias("ended"))
    is_passing: bool | None = field(default=None, metadata=alias("is_green"))
    is_control: bool = field(default=False, metadata=alias("control"))


@dataclass
class TaskView:
    id: str
    title: str
    after: tuple[str, ...] = ()
    state: TaskStatus = TaskStatus.OPEN
    commit: str | None = None
    reason: str | None = None
    proofs: tuple[str, ...] = ()
    proof_level: str | None = None
    proof_tests: tuple[str, ...] = ()
    cost_usd: float = 0.0
    token_count: int = field(default=0, metadata=alias("tokens"))
    attempts_by_number: dict[int, AttemptView] = field(default_factory=dict, metadata=alias("attempts"))

    def get_duration_seconds(self, now: float) -> float:
        """Return the total duration of the task's attempts."""
        return sum(attempt.get_duration_seconds(now) for attempt in self.attempts_by_number.values())

    @property
    def evidence(self) -> str:
        return next(
            (attempt.evidence for attempt in reversed(self.attempts_by_number.values()) if attempt.evidence),
            "",
        )


class RunView:
    def __init__(self) -> None:
        self.run_id = 0
        self.start_event = events.RunStarted("", "", "", 0, 0)
        self.end_event: events.RunEnded | None = None
        self.start_time = self.last_event_time = 0.0
        self.base_event: events.BaseGraded | None = None
        self.base_check_number: int | None = None
        self.tasks: dict[str, TaskView] = {}
        self.status_counts: Counter[TaskStatus] = Counter()
        # The next two mappings are keyed by (task id, attempt number).
        self.running_attempts: dict[tuple[str, int], AttemptView] = {}
        self.merge_train: dict[tuple[str, int], AttemptView] = {}
        self.checks: dict[int, CheckView] = {}
        self.running_checks: dict[int, CheckView] = {}
        self.usage_by_role: dict[str, AgentUsage] = {}
        self.resume_times_by_agent: dict[str, float] = {}
        self.notices: list[str] = []
        self.metric: MetricChanged | None = None
        self.metric_events: list[tuple[float, MetricChanged | MetricMeasured]] = []  # with their times
        self._last_ended_attempt: AttemptView | None = None

    @property
    def is_base_graded(self) -> bool:
        return self.base_event is not None

    @property
    def is_searching(self) -> bool:
        return self.metric is not None and any(map(is_search_task_id, self.tasks))

    @property
    def total_usage(self) -> AgentUsage:
        """The recorded usage, plus the tokens that running attempts have reported so far."""
        return sum(
            self.usage_by_role.values(),
            AgentUsage(tokens=sum(attempt.token_count for attempt in self.running_attempts.values())),
        )

    def find_attempt(self, event: object) -> AttemptView | None:
        task = self.tasks.get(getattr(event, "task", ""))
        return task.attempts_by_number.get(getattr(event, "attempt", 0)) if task else None

    def apply_entry(self, entry: JournalEntry) -> None:
        """Update the view. An event of a kind that is not handled here updates only `last_event_time`."""
        now = self.last_event_time = entry.time
        match event := entry.event:
            case events.RunStarted():
                self.run_id, self.start_event, self.start_time = entry.run, event, now
            case events.RunEnded():
                self.end_event = event
                self.mark_stopped()
            case events.NoticeEvent() if len(self.notices) < _MAX_NOTICE_COUNT:
                self.notices.append(event.text)
            case events.BaseGraded():
                self.base_event, self.base_check_number = event, min(self.checks, default=None)
            case events.TaskAdded():
                task = self._get_or_create_task(event.task)
                task.title, task.after = event.title, event.after
            case events.TaskChanged():
                self._apply_task_change(self._get_or_create_task(event.task), event)
            case events.AttemptStarted():
                slot = _find_first_free_row(running.slot for running in self.running_attempts.values())
                attempt = AttemptView(event.task, event.attempt, event.agent, slot, now)
                self._get_or_create_task(event.task).attempts_by_number[event.attempt] = attempt
                self.running_attempts[event.task, event.attempt] = attempt
            case events.CheckStarted():
                lane = _find_first_free_row(running.lane for running in self.running_checks.values())
                self.checks[event.check_number] = CheckView(
                    event.task, lane, event.commit, now, is_control=event.is_control
                )
                self.running_checks[event.check_number] = self.checks[event.check_number]
            case events.CheckEnded() if check := self.running_checks.pop(event.check_number, None):
                check.end_time, check.is_passing = now, event.is_passing
            case events.UsageRecorded():
                self._apply_usage(event)
            case events.AgentPaused():
                self.resume_times_by_agent[event.agent] = now + event.duration_seconds
            case MetricChanged() | MetricMeasured():
                self.metric_events.append((now, event))
                self.metric = event if isinstance(event, MetricChanged) else self.metric
            case _ if event_attempt := self.find_attempt(event):
                self._apply_attempt_event(event_attempt, event, now)

    def mark_stopped(self) -> None:
        """End all running attempts and checks, after the run has ended or been killed."""
        for attempt in self.running_attempts.values():
            attempt.end_time, attempt.exit_status = self.last_event_time, AgentExitStatus.INTERRUPTED
        for check in self.running_checks.values():
            check.end_time = self.last_event_time
        self.running_attempts, self.merge_train, self.running_checks = {}, {}, {}
        self.resume_times_by_agent = {}

    def estimate_remaining_seconds(self, now: float) -> float | None:
        """Estimate from this run's finished tasks. Return None if no task is finished or none is open."""
        finished_durations = [
            task.get_duration_seconds(now)
            for task in self.tasks.values()
            if task.attempts_by_number and task.state is not TaskStatus.OPEN
        ]
        open_count = self.status_counts[TaskStatus.OPEN]
        if self.is_searching:  # the number of tasks is not known in advance
            return None
        if self.end_event or not finished_durations or not open_count:
            return None
        mean_task_seconds = sum(finished_durations) / len(finished_durations)
        queued_task_ids = {task_id for task_id, _ in self.merge_train}
        remaining_durations = [
            max(mean_task_seconds - task.get_duration_seconds(now), mean_task_seconds / 10)
            for task in self.tasks.values()
            if task.state is TaskStatus.OPEN and task.id not in queued_task_ids
        ]
        check_durations = [
            check.end_time - check.start_time for check in self.checks.values() if check.end_time
        ]
        mean_check_seconds = sum(check_durations) / max(1, len(check_durations))
        agent_seconds = max(
            [sum(remaining_durations) / max(1, self.start_event.worker_count), *remaining_durations]
        )
        grading_seconds = open_count * mean_check_seconds / max(1, self.start_event.lane_count)
        return max(agent_seconds + mean_check_seconds, grading_seconds)

    def _get_or_create_task(self, task_id: str) -> TaskView:
        if task_id not in self.tasks:
            self.tasks[task_id] = TaskView(task_id, task_id)
            self.status_counts[TaskStatus.OPEN] += 1
        return self.tasks[task_id]

    def _apply_task_change(self, task: TaskView, event: events.TaskChanged) -> None:
        self.status_counts[task.state] -= 1
        self.status_counts[event.state] += 1
        task.state, task.commit = event.state, event.commit
        task.reason, task.proofs = event.reason, event.proofs
        task.proof_level, task.proof_tests = event.proof_level, event.proof_tests
        for number in task.attempts_by_number:
            self.merge_train.pop((task.id, number), None)

    def _apply_usage(self, event: events.UsageRecorded) -> None:
        self.usage_by_role[event.role] = self.usage_by_role.get(event.role, AgentUsage()) + AgentUsage(
            event.cost_usd, event.token_count
        )
        if task := self.tasks.get(event.task or ""):
            task.cost_usd += event.cost_usd
            task.token_count += event.token_count
        # A worker's usage event has no attempt number, but directly follows that attempt's end event.
        if event.role == "worker" and (attempt := self._last_ended_attempt) and attempt.task == event.task:
            attempt.cost_usd, attempt.token_count = event.cost_usd, event.token_count

    def _apply_attempt_event(self, attempt: AttemptView, event: object, now: float) -> None:
        key = attempt.task, attempt.number
        match event:
            case events.AgentActionReported():
                attempt.action, attempt.action_time, attempt.token_count = (
                    event.action,
                    now,
                    event.token_count,
                )
            case events.AttemptEnded():
                attempt.end_time, attempt.exit_status = now, event.exit_status
                attempt.explanation = event.explanation
                self._last_ended_attempt = attempt
                self.running_attempts.pop(key, None)
                if (
                    not event.exit_status.is_interruption
                    and self.tasks[attempt.task].state is TaskStatus.OPEN
                ):
                    self.merge_train[key] = attempt
            case events.CandidateRejected():
                attempt.verdict, attempt.verdict_time = event.rejection_kind, now
                attempt.reason, attempt.evidence = event.reason, event.evidence
                self.merge_train.pop(key, None)
            case events.CandidateLanded():
                attempt.verdict, attempt.verdict_time = LANDED_VERDICT, now
                self.merge_train.pop(key, None)


def _find_first_free_row(rows: Iterable[int]) -> int:
    used_rows = set(rows)
    return next(row for row in count(1) if row not in used_rows)
