"""The events of a run. Each is written to the journal before it is acted on or reported.

Each `kind`, and each field's name or alias, is stored in the database and published in the JSON log.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from loomwork.graders.gate.verdicts import ProofLevel, RejectionKind
from loomwork.orchestrator.journal.metric_events import MetricChanged, MetricMeasured
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.base.serialization import alias


class TaskStatus(StrEnum):
    OPEN = "open"
    DONE = "done"  # landed and verified, so its checkbox is ticked
    LANDED = "landed"  # on the result branch, but not yet verified
    FAILED = "failed"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    REJECTED = "rejected"  # by the user; no run starts it until the user retries it

    @property
    def has_landed(self) -> bool:
        return self in (TaskStatus.DONE, TaskStatus.LANDED)


class WaitKind(StrEnum):
    """What a blocked task needs from the user."""

    APPROVAL = "approval"
    QUESTION = "question"
    MANUAL = "manual"


class CommandAction(StrEnum):
    """A user's command for one task. The value is also the extension of the command's file."""

    APPROVE = "approve"
    ANSWER = "answer"
    REJECT = "reject"
    RETRY = "retry"
    CANCEL = "cancel"

    @property
    def is_immediate(self) -> bool:
        """Whether the command needs no agent, and so takes effect even if its goal is not running."""
        return self in (CommandAction.APPROVE, CommandAction.REJECT)


@dataclass(frozen=True)
class RunStarted:
    kind = "run_started"

    goal_path: str = field(metadata=alias("goal"))
    title: str
    branch: str
    worker_count: int = field(metadata=alias("workers"))
    lane_count: int = field(metadata=alias("lanes"))
    is_review: bool = field(default=False, metadata=alias("review"))  # started by `approve` or `reject`
    has_final_review: bool = field(default=False, metadata=alias("final_review"))  # of the whole result
    has_metric: bool = field(default=False, metadata=alias("metric"))


@dataclass(frozen=True)
class NoticeEvent:
    kind = "notice"

    text: str


@dataclass(frozen=True)
class BaseGraded:
    kind = "base_graded"

    commit: str
    is_passing: bool = field(metadata=alias("is_green"))
    summary: str
    failing_tests: tuple[str, ...] = field(metadata=alias("failing"))


@dataclass(frozen=True)
class TaskAdded:
    kind = "task_added"

    task: str
    position: int
    title: str
    after: tuple[str, ...]  # the ids of its prerequisites


@dataclass(frozen=True)
class TaskChanged:
    kind = "task_changed"

    task: str
    state: TaskStatus
    commit: str | None
    reason: str | None
    proofs: tuple[str, ...]
    # The paths that an `allow:` line would have to name.
    paths_to_allow: tuple[str, ...] = field(metadata=alias("allow"))
    proof_level: ProofLevel | None = None  # None unless a commit of the task has landed
    proof_tests: tuple[str, ...] = ()


@dataclass(frozen=True)
class AttemptStarted:
    kind = "attempt_started"

    task: str
    attempt: int
    agent: str
    ref: str
    directory: str = field(metadata=alias("folder"))
    conflicted_paths: tuple[str, ...] = field(metadata=alias("conflicted"))
    conflicts: tuple[dict[str, Any], ...] = ()  # the serialized `MergeConflict` records of those paths


@dataclass(frozen=True)
class AgentActionReported:
    """An agent's latest action. These events are rate-limited, so some actions are omitted."""

    kind = "agent_acted"

    task: str
    attempt: int
    action: str
    # The attempt's running totals, if the agent reports them.
    token_count: int = field(metadata=alias("tokens"))
    cost_usd: float | None = None


@dataclass(frozen=True)
class AttemptEnded:
    kind = "attempt_ended"

    task: str
    attempt: int
    exit_status: AgentExitStatus = field(metadata=alias("ending"))
    snapshot: str  # a commit id
    explanation: str = ""  # the agent's last message


@dataclass(frozen=True)
class CheckStarted:
    kind = "check_started"

    check_number: int = field(metadata=alias("check"))  # the sequence number within the run
    task: str | None  # None for the base or the tip
    commit: str
    command: str
    tree: str = ""  # a landed commit has the tree of its candidate, but another id
    log_path: str = field(default="", metadata=alias("log"))
    # The tree is not the task's candidate, but one to compare it with, such as its tests on the old code.
    is_control: bool = field(default=False, metadata=alias("control"))


@dataclass(frozen=True)
class CheckEnded:
    kind = "check_ended"

    check_number: int = field(metadata=alias("check"))
    task: str | None
    # None if cancelled because the merge train was rebuilt.
    is_passing: bool | None = field(metadata=alias("is_green"))
    output: str = ""  # a short excerpt, which outlives the log
    is_reused: bool = field(default=False, metadata=alias("reused"))  # from the check cache
    unexecuted_lines: tuple[str, ...] = ()  # changed lines that its tests did not execute, as `app.py:3-5`
    is_control: bool = field(default=False, metadata=alias("control"))  # see `CheckStarted`


@dataclass(frozen=True)
class QueryUsageReported:
    """The running totals of a judge, planner or reviewer call. These events are rate-limited."""

    kind = "query_usage_reported"

    query_number: int = field(metadata=alias("query"))  # the sequence number within the run
    role: str
    task: str | None
    cost_usd: float
    token_count: int = field(metadata=alias("tokens"))


@dataclass(frozen=True)
class QueryAnswered:
    kind = "opinion_given"

    role: str  # judge, planner or reviewer
    task: str | None
    is_approved: bool | None = field(metadata=alias("approves"))
    comments: str = field(metadata=alias("remarks"))


@dataclass(frozen=True)
class CandidateRejected:
    kind = "candidate_rejected"

    task: str
    attempt: int
    rejection_kind: RejectionKind = field(metadata=alias("fault"))
    reason: str
    evidence: str
    failing_tests: tuple[str, ...] = field(default=(), metadata=alias("failing"))


@dataclass(frozen=True)
class CandidateLanded:
    kind = "candidate_landed"

    task: str
    attempt: int
    commit: str
    flaky_tests: tuple[str, ...] = ()  # found while the candidate was graded


@dataclass(frozen=True)
class InputRequested:
    """A task starts to wait for the user."""

    kind = "input_requested"

    task: str
    wait_kind: WaitKind = field(metadata=alias("needs"))
    text: str  # the agent's question, or why the task waits
    text_hash: str = field(metadata=alias("wording"))
    # Of the settings under which the task waits. A run with other settings decides again.
    conditions_hash: str = field(metadata=alias("conditions"))
    attempt: int = 0
    # The change to approve is the difference between these two commits.
    snapshot: str | None = None
    parent: str | None = None
    paths: tuple[str, ...] = ()  # the files whose edits need the approval
    edit_digests: tuple[str, ...] = ()  # of each objection and its protected edits


@dataclass(frozen=True)
class CommandApplied:
    kind = "command_applied"

    task: str
    action: CommandAction
    command_id: str
    text: str  # the user's note or answer
    text_hash: str = field(metadata=alias("wording"))
    refusal: str | None = field(default=None, metadata=alias("reason"))  # why the command had no effect
    is_forwarded: bool = field(default=False, metadata=alias("forwarded"))  # see `TaskCommand`


@dataclass(frozen=True)
class LandingRemoved:
    """A task's commit leaves the result branch, which is being rebuilt."""

    kind = "landing_removed"

    task: str
    commit: str
    attempt: int  # the attempt that the commit came from
    text_hash: str = field(metadata=alias("wording"))
    # The commit's index among those to grade and land again; None if the user rejected or retried the task.
    replay_index: int | None


@dataclass(frozen=True)
class UsageRecorded:
    kind = "spent"

    role: str
    task: str | None
    cost_usd: float
    token_count: int = field(metadata=alias("tokens"))
    query_number: int | None = field(default=None, metadata=alias("query"))  # None for an attempt


@dataclass(frozen=True)
class AgentPaused:
    kind = "agent_paused"

    agent: str
    duration_seconds: float = field(metadata=alias("seconds"))


@dataclass(frozen=True)
class CycleStarted:
    kind = "cycle_started"

    cycle: int
    reason: str


@dataclass(frozen=True)
class RunEnded:
    kind = "run_ended"

    is_met: bool = field(metadata=alias("met"))
    reason: str | None


JournalEvent = (
    RunStarted
    | NoticeEvent
    | BaseGraded
    | TaskAdded
    | TaskChanged
    | AttemptStarted
    | AgentActionReported
    | AttemptEnded
    | CheckStarted
    | CheckEnded
    | QueryUsageReported
    | QueryAnswered
    | CandidateRejected
    | CandidateLanded
    | InputRequested
    | CommandApplied
    | LandingRemoved
    | UsageRecorded
    | AgentPaused
    | CycleStarted
    | MetricChanged
    | MetricMeasured
    | RunEnded
)


@dataclass(frozen=True)
class JournalEntry:
    """An event as stored in the journal."""

    run: int
    time: float
    event: JournalEvent


def get_event_kind(event_type: type[JournalEvent]) -> str:
    return event_type.kind
