"""The client for Gitea and Forgejo."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from urllib.parse import urlsplit

from pydantic import AliasPath, AwareDatetime, BaseModel, Field

from loomwork.orchestrator.forge.cache import ForgeCache, hash_text
from loomwork.orchestrator.forge.errors import ForgeRequestError, ignore_status
from loomwork.orchestrator.forge.models import (
    FailedForgeCheck,
    ForgeComment,
    ForgeRepository,
    Issue,
    IssueEvent,
    IssueHistory,
    PullRequest,
)
from loomwork.orchestrator.forge.payloads import (
    AuthoredPayload,
    IdentifiedPayload,
    PullRequestPayload,
    ReviewCommentPayload,
    ReviewPayload,
    StatusPayload,
)
from loomwork.orchestrator.forge.rest import ListRequest, QueryParameters, RestForge
from loomwork.orchestrator.forge.text import truncate_title
from loomwork.orchestrator.forge.transport import ForgeTransport

_PAGE_SIZE = 50
_DRAFT_PREFIX = re.compile(r"\A(?:WIP:|\[WIP\])\s*", re.IGNORECASE)


class _GiteaUser(BaseModel):
    login: str


class _GiteaIssueVersion(BaseModel):
    content_version: int | None = None  # the number of edits of the body, which Gitea 1.25 does not report


class _GiteaTimelineEvent(AuthoredPayload):
    type: str
    created_at: AwareDatetime
    label: str = Field(default="", validation_alias=AliasPath("label", "name"))


class _GiteaReviewComment(ReviewCommentPayload):
    position: int = 0  # the line in the new version of the file, or 0
    original_position: int = 0  # the line in the old version, or 0

    def to_review_comment(self, thread_id: int | None) -> ForgeComment:
        line = self.position or self.original_position or None
        return self.to_thread_comment(thread_id, line, is_on_old_side=bool(self.original_position))


class _GiteaJob(IdentifiedPayload):
    html_url: str


class _LabelledBody(BaseModel):
    """The body that an issue had when a labelling event was its latest change."""

    event_id: int
    body_hash: str


class GiteaForge(RestForge):
    def __init__(self, repository: ForgeRepository, token: str, cache: ForgeCache) -> None:
        transport = ForgeTransport(f"{repository.server_url}/api/v1", token, cache)
        super().__init__(repository, token, cache, transport)
        self._current_user: str | None = None

    def get_current_user(self) -> str:
        self._current_user = self._current_user or self._transport.get("/user", _GiteaUser).login
        return self._current_user

    def has_write_access(self, login: str) -> bool:
        with ignore_status(403):  # only a repository's administrators may ask
            return super().has_write_access(login)
        with ignore_status(405):  # the owner is a user, not an organization
            self._transport.get(f"{self._path}/teams", object)
            raise ForgeRequestError(
                f"The token cannot read who has write access to {self.repository.full_name}.",
                status_code=403,
                next_step="Make the token's user an administrator of the repository.",
            )
        # In a user's repository, exactly the writers can be assigned. In an organization's, readers can too.
        assignees = self._transport.get(f"{self._path}/assignees", list[_GiteaUser])
        return any(user.login == login for user in assignees)

    def list_issues(self, label: str) -> list[Issue]:
        return self._list_labelled_issues(label, {"type": "issues"})

    def list_dependencies(self, issue: Issue) -> list[Issue]:
        with ignore_status(404):  # the repository has dependencies disabled
            return self._list_open_issues(f"/issues/{issue.number}/dependencies")
        return []

    def get_issue_history(self, issue: Issue, label: str) -> IssueHistory:
        labelling, edits = None, []
        for event in self._list(f"/issues/{issue.number}/timeline", _GiteaTimelineEvent):
            if event.type == "label" and event.label.casefold() == label.casefold():
                labelling = event if event.body else None  # the body of a removal is empty
            elif event.type == "change_title":
                edits.append(IssueEvent(event.author, event.created_at))
        if not labelling:
            return IssueHistory(None, tuple(edits))
        if not self._is_body_unchanged(issue, labelling.id, labelling.created_at):
            # The API does not list edits of the body. Besides writers, only the author can make one.
            edits.append(IssueEvent(issue.author, issue.updated_at))
        return IssueHistory(IssueEvent(labelling.author, labelling.created_at), tuple(edits))

    def find_pull_request(self, head_branch: str, min_number: int = 0) -> PullRequest | None:
        matches = self._search_pull_requests({"state": "open"}, [head_branch], min_number)
        return (matches or self.find_closed_pull_requests([head_branch], min_number)).get(head_branch)

    def find_closed_pull_requests(
        self, head_branches: Collection[str], min_number: int = 0
    ) -> dict[str, PullRequest]:
        if not head_branches:
            return {}
        parameters = {"state": "closed", "poster": self.get_current_user()}
        return self._search_pull_requests(parameters, head_branches, min_number)

    def list_open_pull_requests(self) -> list[PullRequest]:
        return sorted(self._iterate_pull_requests({"state": "open"}), key=lambda item: item.number)

    def list_failed_checks(self, pull_request: PullRequest) -> list[FailedForgeCheck]:
        commit = pull_request.head_commit
        statuses = self._list(f"/commits/{commit}/status", StatusPayload, field="statuses")
        return [
            # A status id is unique only within its commit.
            replace(
                status.to_failed_check(self._find_job_id(commit, status.target_url)),
                key=f"status-{commit}-{status.id}",
            )
            for status in sorted(statuses, key=lambda status: status.id)
            if status.is_failed
        ]

    def _is_body_unchanged(self, issue: Issue, event_id: int, labelling_time: datetime) -> bool:
        key = f"labelled body {issue.url}"
        current_body = _LabelledBody(event_id=event_id, body_hash=hash_text(issue.body))
        if self._cache.read(key, _LabelledBody) == current_body:
            return True
        if issue.updated_at > labelling_time:
            version = self._transport.get(f"{self._path}/issues/{issue.number}", _GiteaIssueVersion)
            if version.content_version != 0:
                return False
        self._cache.write(key, current_body)
        return True

    def _find_job_id(self, commit: str, target_url: str) -> int | None:
        """Return the Actions job that a status links to. The numbers in the link are not always ids."""
        if not target_url.startswith(f"{urlsplit(self.repository.url).path}/actions/runs/"):
            return None
        with ignore_status(403, 404):  # Gitea 1.25 lists runs only for the owner, and older ones not at all
            for run in self._list(
                "/actions/runs", IdentifiedPayload, {"head_sha": commit}, field="workflow_runs"
            ):
                for job in self._list(f"/actions/runs/{run.id}/jobs", _GiteaJob, field="jobs"):
                    if job.html_url.endswith(target_url):
                        return job.id
        return None

    def _search_pull_requests(
        self, parameters: QueryParameters, head_branches: Collection[str], min_number: int
    ) -> dict[str, PullRequest]:
        """Return the newest pull request of each of `head_branches`. Read only the pages that are needed."""
        matches: dict[str, PullRequest] = {}
        remaining_branches = set(head_branches)
        for pull_request in self._iterate_pull_requests(parameters):
            if pull_request.number < min_number:
                break
            if pull_request.head_branch in remaining_branches:
                matches[pull_request.head_branch] = pull_request
                remaining_branches.remove(pull_request.head_branch)
                if not remaining_branches:
                    break
        return matches

    def _iterate_pull_requests(self, parameters: QueryParameters) -> Iterator[PullRequest]:
        """Yield the pull requests that are not from forks, newest first."""
        payloads = self._list("/pulls", PullRequestPayload, parameters)
        return (self._convert_pull_request(payload) for payload in payloads if not payload.is_from_fork)

    def _convert_pull_request(self, payload: PullRequestPayload) -> PullRequest:
        title = _DRAFT_PREFIX.sub("", payload.title)
        return replace(
            payload.to_pull_request(), title=title, is_draft=payload.draft or title != payload.title
        )

    def _format_title(self, title: str, *, is_draft: bool) -> str:
        return ("WIP: " if is_draft else "") + truncate_title(title)

    def _read_pages[Item: IdentifiedPayload](self, request: ListRequest[Item]) -> Iterator[Item]:
        # Some endpoints send no Link header, some a wrong total, and some ignore `page`. The server may also
        # reduce `limit`. A page without a new item is the only end marker that they all have.
        seen_ids: set[int] = set()
        for page in itertools.count(1):
            response = self._transport.send("GET", request.format_url(limit=_PAGE_SIZE, page=page))
            items = [item for item in request.parse_page(response.text) if item.id not in seen_ids]
            yield from items
            if not items or (response.links and "next" not in response.links):
                return
            seen_ids.update(item.id for item in items)

    def _list_review_feedback(self, pull_request: PullRequest) -> list[ForgeComment]:
        comments: list[ForgeComment] = []
        payloads: list[_GiteaReviewComment] = []
        for review in self._list(f"/pulls/{pull_request.number}/reviews", ReviewPayload):
            if summary := review.to_comment():
                comments.append(summary)
                if review.comments_count:
                    payloads += self._list_review_comments(pull_request.number, review.id)
        thread_ids: dict[tuple[str, int, int], int] = {}  # the comments on one line form a thread
        for payload in sorted(payloads, key=lambda payload: payload.id):
            location = (payload.path, payload.position, payload.original_position)
            comments.append(payload.to_review_comment(thread_ids.setdefault(location, payload.id)))
        return comments

    def _list_review_comments(self, number: int, review_id: int) -> list[_GiteaReviewComment]:
        path = f"{self._path}/pulls/{number}/reviews/{review_id}/comments"
        return self._transport.get(path, list[_GiteaReviewComment])

    def _reply_in_thread(self, number: int, comment: ForgeComment, body: str) -> ForgeComment:
        side = "old_position" if comment.is_on_old_side else "new_position"
        fields = {"event": "COMMENT", "comments": [{"path": comment.path, side: comment.line, "body": body}]}
        review = self._transport.write("POST", f"{self._path}/pulls/{number}/reviews", fields, ReviewPayload)
        reply = max(self._list_review_comments(number, review.id), key=lambda payload: payload.id)
        return reply.to_review_comment(comment.thread_id)
