"""The verdicts that the gate returns for a candidate."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from loomwork.graders.checks import Check
from loomwork.graders.metrics.comparison import MetricComparison
from loomwork.graders.results.line_map import FileLines


class RejectionKind(StrEnum):
    CONFLICT = "conflict"
    NO_CHANGE = "no change"
    INVALID_CONTENT = "unfit"  # it contains something that must never land
    CHECK_FAILED = "red"
    PROTECTED = "protected"
    REVIEW = "review"
    SUPERSEDED = "outdone"  # by a competing attempt at the same task
    UNREVIEWED = "unreviewed"  # the reviewer gave no answer, which does not count as approval
    SUSPECT = "suspect"  # a hollow change, or code that is written to the tests
    UNPROVED = "unproved"  # no test shows that the task is done, and that is required
    NO_GAIN = "no gain"  # the metric is worse, or it is not better and that is required
    NO_VALUE = "no value"  # the metric command failed, or its value cannot be trusted

    @property
    def is_neutral(self) -> bool:
        """Whether a rejection of this kind says nothing about the quality of the change."""
        return self in (RejectionKind.CONFLICT, RejectionKind.SUPERSEDED, RejectionKind.UNREVIEWED)


class ProofLevel(StrEnum):
    """What shows that a task was done, strongest first."""

    # A test or the task's own verify fails on the parent and passes on the candidate, or the metric improves.
    TESTED = "tested"
    REVIEWED = "reviewed"  # a reviewer or the user approved it
    UNPROVED = "unproved"  # verify only kept passing


class Approver(IntEnum):
    """Who can waive a rejection."""

    NOBODY = 0
    REVIEWER = 1  # or the user
    USER = 2


@dataclass(frozen=True)
class RejectedVerdict:
    kind: RejectionKind
    reason: str  # one line
    evidence: str = ""
    paths: tuple[str, ...] = ()  # the conflicted files, or those that an `allow:` line would have to name
    unresolved_paths: tuple[str, ...] = ()  # conflicts that an agent received and did not resolve
    approver: Approver = Approver.NOBODY
    can_agent_fix: bool = True  # if False, the task gets no further attempt
    # The files of all objections, for the user to review. Empty if an objection concerns the whole change.
    disputed_paths: tuple[str, ...] = ()
    edit_digests: tuple[str, ...] = ()  # of the protected edits that an approval would permit
    failing_tests: tuple[str, ...] = ()  # sorted; the tests that `reason` names
    metric_comparison: MetricComparison | None = None


@dataclass(frozen=True)
class AcceptedVerdict:
    proofs: tuple[str, ...]  # if empty, the task lands but is not done
    is_passing: bool  # whether the goal's verify passes
    has_independent_proof: bool = False  # the task's verify fails on the parent and passes now
    flaky_tests: tuple[str, ...] = ()
    # The candidate lands only if the approver of each of these waives it.
    objections: tuple[RejectedVerdict, ...] = ()
    proof_level: ProofLevel = ProofLevel.UNPROVED  # the gate sets TESTED, and an approval sets REVIEWED
    proof_tests: tuple[str, ...] = ()  # the tests that fail on the parent and pass on the candidate
    review_score: int = 0
    unexecuted_lines: tuple[FileLines, ...] = ()  # changed lines that no test executes, where known
    metric_comparison: MetricComparison | None = None

    @property
    def is_tested(self) -> bool:
        return self.proof_level is ProofLevel.TESTED

    @property
    def permitted_paths(self) -> tuple[str, ...]:
        """The protected files whose edits need an approval."""
        edits = (objection for objection in self.objections if objection.kind is RejectionKind.PROTECTED)
        return tuple(dict.fromkeys(path for edit in edits for path in edit.paths))


@dataclass(frozen=True)
class RewrittenVerdict:
    """The verify command changed tracked files, as a formatter does, so `tree` must be graded instead."""

    tree: str


@dataclass(frozen=True)
class PendingVerdict:
    checks: tuple[Check, ...]
    is_likely_failing: bool = False


type Verdict = AcceptedVerdict | RejectedVerdict | RewrittenVerdict | PendingVerdict
