"""The options and the result of `watch`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.orchestrator.operations.publishing.publisher import PublishedPullRequest
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class WatchOptions:
    label: str
    interval_seconds: float
    max_rounds: int
    is_once: bool = False
    is_draft: bool = False
    base_branch: str | None = None
    flags: Mapping[str, object] = field(default_factory=dict)  # settings for the runs


class IssueStatus(StrEnum):
    WAITING = "waiting"
    OPENED = "opened"
    ERROR = "error"
    # The rest have the values of `NoticeKind`.
    REVISED = "revised"
    QUESTION = "question"
    APPROVAL = "approval"
    FAILED = "failed"
    LIMIT = "limit"


@dataclass(frozen=True)
class IssueReport:
    number: int
    status: IssueStatus
    message: str

    def __str__(self) -> str:
        return f"#{self.number} {self.status}: {self.message}"


@dataclass(frozen=True)
class WatchResult:
    issues: list[IssueReport]  # the latest report of each issue that needed something
    pull_requests: list[PublishedPullRequest]  # those that were opened or revised
    cost_usd: float
    token_count: int = field(metadata=alias("tokens"))
    reason: str | None  # why some work was left undone
    exit_code: int

    def __str__(self) -> str:
        return "\n".join(filter(None, [*map(str, self.issues), self.reason])) or "No issue needs anything."
