"""Completed attempts, and the merge train items that are created from them."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.landing.rebuild import BranchCommit
from loomwork.orchestrator.supervisor.excluded_files import format_agent_notes
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Snapshot

INTERRUPTED_NOTE = "The last attempt was interrupted before it had finished."
_MAX_QUOTED_LINE_LENGTH = 200


@dataclass(frozen=True)
class QueueItem:
    """A snapshot in the merge train."""

    task_id: str
    attempt: int  # 0 if no agent created the snapshot
    snapshot: Snapshot
    early_rejection: RejectedVerdict | None = None  # known before grading
    exit_status: AgentExitStatus = AgentExitStatus.FINISHED
    crash_output: str = ""  # empty unless the agent exited with an error
    explanation: str = ""  # the agent's last message
    is_user_approved: bool = False  # the user waived the objections to exactly this snapshot
    approved_paths: tuple[str, ...] = ()  # the files whose diff the user was shown; empty for the whole diff
    original_commit: BranchCommit | None = None  # set if a rebuild of the branch grades that commit again

    def explain_rejection(self, rejection: RejectedVerdict) -> RejectedVerdict:
        """Return `rejection`, naming the agent's crash as the cause if the crash left an empty change."""
        if self.exit_status is not AgentExitStatus.FAILED or rejection.kind is not RejectionKind.NO_CHANGE:
            return rejection
        reason = "the agent exited with an error before making any change"
        if output := self.crash_output:
            # Truncate between words, since the journal cannot redact part of a secret.
            reason += f'; last output: "{textwrap.shorten(output.splitlines()[-1], _MAX_QUOTED_LINE_LENGTH)}"'
        evidence = "\n\n".join(filter(None, (output, rejection.evidence)))
        return replace(rejection, reason=reason, evidence=evidence)


@dataclass(frozen=True)
class CompletedAttempt:
    task_id: str
    attempt: int
    result: AttemptResult

    @property
    def queue_item(self) -> QueueItem | None:
        """The item to grade, or None if the agent was interrupted, is blocked or asked a question."""
        return self.create_queue_item() if self.result.agent_result.exit_status.is_gradable else None

    def create_queue_item(self) -> QueueItem:
        snapshot_result, agent_result = self.result.snapshot_result, self.result.agent_result
        rejection = reject_submodule_changes(snapshot_result.dirty_submodules)
        if withheld_paths := snapshot_result.withheld_paths:
            rejection = RejectedVerdict(
                RejectionKind.INVALID_CONTENT,
                f"the agent put a secret into {format_list(withheld_paths)}, and that change is dropped",
            )
        has_crashed = agent_result.exit_status is AgentExitStatus.FAILED
        return QueueItem(
            self.task_id,
            self.attempt,
            snapshot_result.snapshot,
            rejection,
            agent_result.exit_status,
            format_excerpt(agent_result.message).strip() if has_crashed else "",
            agent_result.explanation,
        )

    def iterate_notes(self) -> Iterator[str]:
        """Yield the notes about this attempt for the prompt of the task's next attempt."""
        exit_status = self.result.agent_result.exit_status
        if exit_status.is_interruption:
            yield INTERRUPTED_NOTE
        elif exit_status in (AgentExitStatus.TIMED_OUT, AgentExitStatus.STALLED):
            yield f"The last attempt {exit_status}, and was stopped."
        yield from format_agent_notes(self.result.snapshot_result)


@dataclass
class BestOfGroup:
    """The competing attempts at one task under `--best-of`. They count as one against `max_attempts`."""

    unstarted_count: int
    started_count: int = 0
    completed_attempts: list[CompletedAttempt] = field(default_factory=list)


@dataclass(frozen=True)
class BestOfRanking:
    winner: CompletedAttempt
    losers: list[tuple[CompletedAttempt, RejectedVerdict | None]]  # the verdict is None unless rejected


def reject_submodule_changes(submodule_paths: Sequence[str]) -> RejectedVerdict | None:
    reason = f"the agent changed files inside the submodule {format_list(submodule_paths)}, which cannot land"
    rejection = RejectedVerdict(RejectionKind.INVALID_CONTENT, reason, can_agent_fix=False)
    return rejection if submodule_paths else None
