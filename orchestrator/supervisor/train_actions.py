"""The actions that the merge train asks the supervisor loop to apply, and what it retains of them."""

from dataclasses import dataclass, field

from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.verdicts import AcceptedVerdict, RejectedVerdict, RejectionKind
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.workers.git.models import Snapshot

# Such a candidate is rejected without a check, so it never joins a batch.
_UNGRADED_REJECTION_KINDS = (RejectionKind.CONFLICT, RejectionKind.NO_CHANGE, RejectionKind.INVALID_CONTENT)


@dataclass(frozen=True)
class AcceptedItem:
    queue_item: QueueItem
    candidate: Candidate
    verdict: AcceptedVerdict


@dataclass(frozen=True)
class LandAction:
    """Land `accepted_items` in one update of the branch. Verify ran on the tree of the last."""

    accepted_items: tuple[AcceptedItem, ...]


@dataclass(frozen=True)
class RejectAction:
    queue_item: QueueItem
    rejection: RejectedVerdict
    digest: str  # identifies the change, to detect an agent that repeats it


@dataclass(frozen=True)
class IsolateAction:
    """Take `queue_items` out of their batch, and grade each alone."""

    queue_items: tuple[QueueItem, ...]


type TrainAction = LandAction | RejectAction | IsolateAction


@dataclass
class TrainHistory:
    isolated_snapshots: set[Snapshot] = field(default_factory=set)
    graded_count: int = 0
    failed_count: int = 0  # the graded items that fail, or would fail, a batch that contains them

    def record_action(self, action: TrainAction) -> None:
        match action:
            case IsolateAction(queue_items):
                self.isolated_snapshots.update(item.snapshot for item in queue_items)
            case RejectAction(_, rejection) if rejection.kind not in _UNGRADED_REJECTION_KINDS:
                self.graded_count += 1
                self.failed_count += 1
            case LandAction(accepted_items):
                self.graded_count += len(accepted_items)
                self.failed_count += sum(accepted.candidate.includes_rewrite for accepted in accepted_items)

    def compute_batch_limit(self, batch_size: int) -> int:
        """Return `batch_size`, or less if failures are so frequent that bisection would cost more runs."""
        # The assumed `batch_size` successes keep one early failure from ending the batches.
        items_per_failure = (self.graded_count - self.failed_count + batch_size) // max(1, self.failed_count)
        return max(1, min(batch_size, items_per_failure))
