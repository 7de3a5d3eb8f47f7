"""The objects that all forges have in common. Their text comes from the forge's users, and is untrusted."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


class ForgeKind(StrEnum):
    GITHUB = "github"
    GITEA = "gitea"  # includes Forgejo


@dataclass(frozen=True)
class ForgeRepository:
    kind: ForgeKind
    server_url: str  # has no credentials and no trailing slash
    owner: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def url(self) -> str:
        return f"{self.server_url}/{self.full_name}"


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    author: str
    labels: tuple[str, ...]
    is_open: bool
    updated_at: datetime
    # While this value is unchanged, a client may serve the issue's details from its cache.
    cache_version: str | None = field(default=None, compare=False, repr=False)

    def has_label(self, label: str) -> bool:
        return label.casefold() in map(str.casefold, self.labels)


@dataclass(frozen=True)
class IssueEvent:
    actor: str
    time: datetime


@dataclass(frozen=True)
class IssueHistory:
    labelling: IssueEvent | None  # the last time that the label was added
    edits: tuple[IssueEvent, ...]  # the changes of the title or body that cannot be ruled out, oldest first


class PullRequestState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"  # without a merge
    MERGED = "merged"


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    title: str
    body: str
    author: str
    state: PullRequestState
    is_draft: bool
    head_branch: str
    head_commit: str
    base_branch: str
    merge_commit: str | None = None  # set only if the state is MERGED
    closed_at: datetime | None = None  # also set by a merge
    # While this value is unchanged, a client may serve comments and checks from its cache.
    cache_version: str | None = field(default=None, compare=False, repr=False)


class CommentKind(StrEnum):
    COMMENT = "comment"  # in the conversation of an issue or a pull request
    REVIEW = "review"  # the summary of a submitted review, which may be empty
    REVIEW_COMMENT = "review_comment"  # on a line of the diff


class ReviewState(StrEnum):
    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"
    COMMENTED = "commented"
    DISMISSED = "dismissed"


@dataclass(frozen=True)
class ForgeComment:
    kind: CommentKind
    id: int  # unique within `kind`
    url: str
    author: str
    body: str
    created_at: datetime
    review_state: ReviewState | None = None  # set for a REVIEW
    # The remaining fields are set for a REVIEW_COMMENT.
    review_id: int | None = None
    thread_id: int | None = None  # the id of the thread's first comment
    path: str | None = None
    line: int | None = None
    is_on_old_side: bool = False  # whether `line` refers to the base's version of `path`
    diff_hunk: str = ""

    @property
    def key(self) -> str:
        """An identifier that is unique within the repository."""
        return f"{self.kind}-{self.id}"


@dataclass(frozen=True)
class FailedForgeCheck:
    """A commit status or check run whose latest result is a failure."""

    key: str  # unique within the repository; a rerun gets a new key
    name: str
    summary: str
    url: str
    job_id: int | None = None  # the forge's own CI job, if it has a log
