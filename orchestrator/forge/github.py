"""The client for github.com, GitHub Enterprise Cloud and GitHub Enterprise Server."""

import time
from collections.abc import Collection
from urllib.parse import urlsplit

from pydantic import AliasPath, BaseModel, Field

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.errors import ForgeUnavailableError, ignore_status
from loomwork.orchestrator.forge.github_graphql import (
    EDITS_QUERY,
    PULL_REQUESTS_QUERY,
    TIMELINE_QUERY,
    VIEWER_QUERY,
    EventNode,
    EventsReply,
    GraphqlClient,
    PullRequestsReply,
    ViewerReply,
)
from loomwork.orchestrator.forge.models import (
    FailedForgeCheck,
    ForgeComment,
    ForgeRepository,
    Issue,
    IssueHistory,
    PullRequest,
)
from loomwork.orchestrator.forge.payloads import (
    IdentifiedPayload,
    NullableText,
    PullRequestPayload,
    ReviewCommentPayload,
    ReviewPayload,
    StatusPayload,
)
from loomwork.orchestrator.forge.remotes import is_github_cloud_host
from loomwork.orchestrator.forge.rest import ListRequest, RestForge
from loomwork.orchestrator.forge.transport import OUTAGE_RETRY_SECONDS, ForgeTransport

WRITE_INTERVAL_SECONDS = 1
_PAGE_SIZE = 100
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class _GithubReviewComment(ReviewCommentPayload):
    in_reply_to_id: int | None = None
    line: int | None = None  # null once the line has changed
    original_line: int | None = None
    side: str | None = None

    def to_review_comment(self) -> ForgeComment:
        return self.to_thread_comment(
            self.in_reply_to_id or self.id,
            self.line or self.original_line,
            is_on_old_side=self.side == "LEFT",
        )


class _GithubCheckRun(IdentifiedPayload):
    name: str
    conclusion: str | None
    html_url: NullableText = ""
    app: NullableText = Field(default="", validation_alias=AliasPath("app", "slug"))
    title: NullableText = Field(default="", validation_alias=AliasPath("output", "title"))
    summary: NullableText = Field(default="", validation_alias=AliasPath("output", "summary"))
    text: NullableText = Field(default="", validation_alias=AliasPath("output", "text"))

    def to_failed_check(self) -> FailedForgeCheck:
        summary = "\n\n".join(filter(None, (self.title, self.summary, self.text)))
        job_id = self.id if self.app == "github-actions" else None  # a job and its check run share an id
        return FailedForgeCheck(f"check-run-{self.id}", self.name, summary, self.html_url, job_id)


class _CachedLogin(BaseModel):
    login: str


class _CachedHistory(BaseModel):
    version: str | None
    history: IssueHistory


def get_api_url(server_url: str) -> str:
    host = urlsplit(server_url).netloc
    return f"https://api.{host}" if is_github_cloud_host(host) else f"{server_url}/api/v3"


class GithubForge(RestForge):
    def __init__(self, repository: ForgeRepository, token: str, cache: ForgeCache) -> None:
        api_url = get_api_url(repository.server_url)
        transport = ForgeTransport(
            api_url, token, cache, headers=_HEADERS, write_interval_seconds=WRITE_INTERVAL_SECONDS
        )
        super().__init__(repository, token, cache, transport)
        self._graphql = GraphqlClient(transport)
        self._variables = {"owner": repository.owner, "name": repository.name}

    def get_current_user(self) -> str:
        key = f"user {self.repository.server_url} {self._token}"  # only a key's hash is stored
        if not (entry := self._cache.read(key, _CachedLogin)):
            entry = _CachedLogin(login=self._graphql.run_query(VIEWER_QUERY, ViewerReply).login)
            self._cache.write(key, entry)
        return entry.login

    def list_issues(self, label: str) -> list[Issue]:
        return self._list_labelled_issues(label, {"direction": "asc"})

    def list_dependencies(self, issue: Issue) -> list[Issue]:
        with ignore_status(404):  # older versions of Enterprise Server have no dependencies
            path = f"/issues/{issue.number}/dependencies/blocked_by"
            return self._list_open_issues(path, version=issue.cache_version)
        return []

    def get_issue_history(self, issue: Issue, label: str) -> IssueHistory:
        key = f"history {issue.url} {label}"
        entry = self._cache.read(key, _CachedHistory)
        if entry and issue.cache_version and entry.version == issue.cache_version:
            return entry.history
        # A label can be removed and added again within the second of `updated_at`, with no other trace.
        is_final = time.time() - issue.updated_at.timestamp() > 1
        labelling, edits = None, []
        for node in self._list_events(TIMELINE_QUERY, issue) + self._list_events(EDITS_QUERY, issue):
            if node.label is None:
                edits.append(node.to_event())
            elif node.label.casefold() == label.casefold():
                labelling = node.to_event()
        history = IssueHistory(labelling, tuple(sorted(edits, key=lambda edit: edit.time)))
        if is_final:
            self._cache.write(key, _CachedHistory(version=issue.cache_version, history=history))
        return history

    def find_pull_request(self, head_branch: str, min_number: int = 0) -> PullRequest | None:
        parameters = {"state": "all", "head": f"{self.repository.owner}:{head_branch}"}
        payloads = [
            payload
            for payload in self._list("/pulls", PullRequestPayload, parameters)
            if payload.head.name == head_branch and not payload.is_from_fork
        ]
        match = max(payloads, key=lambda payload: (payload.state == "open", payload.number), default=None)
        return match.to_pull_request() if match else None

    def find_closed_pull_requests(
        self, head_branches: Collection[str], min_number: int = 0
    ) -> dict[str, PullRequest]:
        return {branch: match for branch in head_branches if (match := self.find_pull_request(branch))}

    def list_open_pull_requests(self) -> list[PullRequest]:
        pull_requests = [
            node.to_pull_request(is_complete=not reply.errors)
            for reply in self._graphql.list_pages(PULL_REQUESTS_QUERY, PullRequestsReply, **self._variables)
            for node in reply.page.nodes
            if not node.is_cross_repository
        ]
        return sorted(pull_requests, key=lambda pull_request: pull_request.number)

    def list_failed_checks(self, pull_request: PullRequest) -> list[FailedForgeCheck]:
        path, version = f"/commits/{pull_request.head_commit}", pull_request.cache_version
        statuses = self._list(f"{path}/status", StatusPayload, version=version, field="statuses")
        runs = self._list(f"{path}/check-runs", _GithubCheckRun, version=version, field="check_runs")
        return [status.to_failed_check() for status in statuses if status.is_failed] + [
            run.to_failed_check() for run in runs if run.conclusion in ("failure", "timed_out")
        ]

    def _list_events(self, query: str, issue: Issue) -> list[EventNode]:
        replies = self._graphql.list_pages(query, EventsReply, number=issue.number, **self._variables)
        if any(reply.updated_at < issue.updated_at for reply in replies):  # it could lack the latest edit
            raise ForgeUnavailableError(
                f"GitHub sent an outdated history of issue #{issue.number}.",
                retry_after_seconds=OUTAGE_RETRY_SECONDS,
            )
        return [node for reply in replies for node in reply.page.nodes]

    def _read_pages[Item: IdentifiedPayload](self, request: ListRequest[Item]) -> list[Item]:
        url: str | None = request.format_url(per_page=_PAGE_SIZE)
        items_by_id: dict[int, Item] = {}  # an insertion moves an item to the next page, which repeats it
        while url:
            items, url = self._transport.get_page(
                url, request.parse_page, request.version, lambda page: len(page) == _PAGE_SIZE
            )
            items_by_id |= {item.id: item for item in items}
        return [items_by_id[item_id] for item_id in sorted(items_by_id)]

    def _list_review_feedback(self, pull_request: PullRequest) -> list[ForgeComment]:
        path, version = f"/pulls/{pull_request.number}", pull_request.cache_version
        reviews = self._list(f"{path}/reviews", ReviewPayload, version=version)
        if not reviews:  # every review comment belongs to a review
            return []
        pending_ids = {review.id for review in reviews if review.state == "PENDING"}
        return [summary for review in reviews if (summary := review.to_comment())] + [
            payload.to_review_comment()
            for payload in self._list(f"{path}/comments", _GithubReviewComment, version=version)
            if payload.pull_request_review_id not in pending_ids
        ]

    def _reply_in_thread(self, number: int, comment: ForgeComment, body: str) -> ForgeComment:
        path = f"{self._path}/pulls/{number}/comments/{comment.thread_id}/replies"
        return self._transport.write("POST", path, {"body": body}, _GithubReviewComment).to_review_comment()
