"""The fields of the REST replies that the clients read. Gitea's API follows GitHub's in all of these."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasChoices, AliasPath, AwareDatetime, BaseModel, BeforeValidator, Field

from loomwork.orchestrator.forge.cache import hash_text
from loomwork.orchestrator.forge.models import (
    CommentKind,
    FailedForgeCheck,
    ForgeComment,
    Issue,
    PullRequest,
    PullRequestState,
    ReviewState,
)

DELETED_USER = ""  # no account has this login
_REVIEW_STATES = {
    "APPROVED": ReviewState.APPROVED,
    "CHANGES_REQUESTED": ReviewState.CHANGES_REQUESTED,
    "REQUEST_CHANGES": ReviewState.CHANGES_REQUESTED,
    "COMMENTED": ReviewState.COMMENTED,
    "COMMENT": ReviewState.COMMENTED,
    "DISMISSED": ReviewState.DISMISSED,
}

type NullableText = Annotated[str, BeforeValidator(lambda value: value or "")]
type NullableList[Item] = Annotated[list[Item], BeforeValidator(lambda value: value or [])]


class IdentifiedPayload(BaseModel):
    id: int


class AuthoredPayload(IdentifiedPayload):
    login: str = Field(default=DELETED_USER, validation_alias=AliasPath("user", "login"))
    # Gitea attributes migrated content to the user who migrated it.
    original_author: NullableText = ""
    body: NullableText = ""
    html_url: str = ""

    @property
    def author(self) -> str:
        return DELETED_USER if self.original_author else self.login


class LabelPayload(BaseModel):
    name: str


class RepositoryPayload(BaseModel):
    default_branch: str


class PermissionPayload(BaseModel):
    permission: str


class IssuePayload(AuthoredPayload):
    number: int
    title: str
    state: str
    labels: NullableList[LabelPayload] = []
    updated_at: AwareDatetime
    pull_request: object = None
    # These fields only contribute to `Issue.cache_version`.
    comments: int = 0
    issue_dependencies_summary: object = None

    def to_issue(self) -> Issue:
        return Issue(
            number=self.number,
            url=self.html_url,
            title=self.title,
            body=self.body,
            author=self.author,
            labels=tuple(label.name for label in self.labels),
            is_open=self.state == "open",
            updated_at=self.updated_at,
            cache_version=hash_text(self.model_dump_json()),
        )


class BranchPayload(BaseModel):
    ref: str
    label: NullableText = ""
    sha: str
    repository_id: int | None = Field(default=None, validation_alias=AliasPath("repo", "id"))

    @property
    def name(self) -> str:
        # Once the branch is deleted, Gitea has its name only in `label`.
        return self.label if self.ref.startswith("refs/pull/") else self.ref


class PullRequestPayload(AuthoredPayload):
    number: int
    title: str
    state: Literal["open", "closed"]
    draft: bool = False
    head: BranchPayload
    base: BranchPayload
    merged_at: AwareDatetime | None = None
    closed_at: AwareDatetime | None = None
    merge_commit_sha: str | None = None  # GitHub also sets it to the test merge of an open pull request

    @property
    def is_from_fork(self) -> bool:
        return self.head.repository_id != self.base.repository_id

    def to_pull_request(self) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.html_url,
            title=self.title,
            body=self.body,
            author=self.author,
            state=PullRequestState.MERGED if self.merged_at else PullRequestState(self.state),
            is_draft=self.draft,
            head_branch=self.head.name,
            head_commit=self.head.sha,
            base_branch=self.base.name,
            merge_commit=self.merge_commit_sha if self.merged_at else None,
            closed_at=self.closed_at or self.merged_at,
        )


class CommentPayload(AuthoredPayload):
    created_at: AwareDatetime

    def to_comment(self, kind: CommentKind = CommentKind.COMMENT) -> ForgeComment:
        return ForgeComment(kind, self.id, self.html_url, self.author, self.body, self.created_at)


class ReviewCommentPayload(CommentPayload):
    pull_request_review_id: int | None
    path: str
    diff_hunk: str = ""

    def to_thread_comment(
        self, thread_id: int | None, line: int | None, *, is_on_old_side: bool
    ) -> ForgeComment:
        return replace(
            self.to_comment(CommentKind.REVIEW_COMMENT),
            review_id=self.pull_request_review_id,
            thread_id=thread_id,
            path=self.path,
            line=line,
            is_on_old_side=is_on_old_side,
            diff_hunk=self.diff_hunk,
        )


class ReviewPayload(AuthoredPayload):
    state: str
    submitted_at: AwareDatetime | None = None
    dismissed: bool = False  # Gitea only
    comments_count: int = 0  # Gitea only

    def to_comment(self) -> ForgeComment | None:
        """Return None for a pending review or a request for one."""
        if self.state not in _REVIEW_STATES or not self.submitted_at:
            return None
        state = ReviewState.DISMISSED if self.dismissed else _REVIEW_STATES[self.state]
        return ForgeComment(
            CommentKind.REVIEW, self.id, self.html_url, self.author, self.body, self.submitted_at, state
        )


class StatusPayload(IdentifiedPayload):
    state: str = Field(validation_alias=AliasChoices("state", "status"))
    context: str
    description: NullableText = ""
    target_url: NullableText = ""

    @property
    def is_failed(self) -> bool:
        return self.state in ("failure", "error")

    def to_failed_check(self, job_id: int | None = None) -> FailedForgeCheck:
        return FailedForgeCheck(f"status-{self.id}", self.context, self.description, self.target_url, job_id)
