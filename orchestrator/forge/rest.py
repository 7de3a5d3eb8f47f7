"""The operations whose requests are the same on GitHub and Gitea."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.credentials import add_git_credentials
from loomwork.orchestrator.forge.errors import ForgeRequestError, ignore_status
from loomwork.orchestrator.forge.models import (
    CommentKind,
    FailedForgeCheck,
    ForgeComment,
    ForgeRepository,
    Issue,
    PullRequest,
)
from loomwork.orchestrator.forge.payloads import (
    DELETED_USER,
    CommentPayload,
    IdentifiedPayload,
    IssuePayload,
    PermissionPayload,
    PullRequestPayload,
    RepositoryPayload,
)
from loomwork.orchestrator.forge.text import truncate_body, truncate_title
from loomwork.orchestrator.forge.transport import ForgeTransport
from loomwork.workers.git.client import Git

type QueryParameters = Mapping[str, str | int]


@dataclass(frozen=True)
class ListRequest[Item]:
    url: str
    parameters: QueryParameters
    parse_page: Callable[[str], list[Item]]
    version: str | None  # the `cache_version` of the object that the items belong to

    def format_url(self, **paging_parameters: int) -> str:
        return f"{self.url}?{urlencode({**self.parameters, **paging_parameters})}"


class RestForge(ABC):
    """A partial implementation of `Forge`, which documents the methods."""

    def __init__(
        self, repository: ForgeRepository, token: str, cache: ForgeCache, transport: ForgeTransport
    ) -> None:
        self.repository = repository
        self._token = token
        self._cache = cache
        self._transport = transport
        self._path = f"/repos/{repository.full_name}"

    def close(self) -> None:
        self._transport.close()

    def authenticate_git(self, git: Git) -> Git:
        return add_git_credentials(git, self.repository.server_url, self._token)

    def get_default_branch(self) -> str:
        return self._transport.get(self._path, RepositoryPayload).default_branch

    def has_write_access(self, login: str) -> bool:
        if login != DELETED_USER:
            with ignore_status(404):
                path = f"{self._path}/collaborators/{quote(login, safe='')}/permission"
                return self._transport.get(path, PermissionPayload).permission in ("write", "admin", "owner")
        return False

    def get_issue(self, number: int) -> Issue:
        with ignore_status(404, 410):
            payload = self._transport.get(f"{self._path}/issues/{number}", IssuePayload)
            if payload.pull_request is None:
                return payload.to_issue()
        self.get_default_branch()  # a repository that the token cannot access gets its own error
        raise ForgeRequestError(
            f"{self.repository.full_name} has no issue #{number}.",
            status_code=404,
            next_step="Give the number of an issue, not of a pull request.",
        )

    def get_pull_request(self, number: int) -> PullRequest:
        return self._convert_pull_request(
            self._transport.get(f"{self._path}/pulls/{number}", PullRequestPayload)
        )

    def create_pull_request(
        self, *, head_branch: str, base_branch: str, title: str, body: str, is_draft: bool = False
    ) -> PullRequest:
        fields = {
            "head": head_branch,
            "base": base_branch,
            "title": self._format_title(title, is_draft=is_draft),
            "body": truncate_body(body),
            "draft": is_draft,  # Gitea ignores it, and reads the title's prefix
        }
        return self._write_pull_request("POST", "/pulls", fields)

    def update_pull_request(
        self,
        pull_request: PullRequest,
        *,
        title: str | None = None,
        body: str | None = None,
        base_branch: str | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        fields = {
            "title": title and self._format_title(title, is_draft=pull_request.is_draft),
            "body": body and truncate_body(body),
            "base": base_branch,
            "state": None if is_open is None else "open" if is_open else "closed",
        }
        return self._write_pull_request("PATCH", f"/pulls/{pull_request.number}", fields)

    def read_check_log(self, check: FailedForgeCheck) -> str:
        return (
            self._transport.read_log(f"{self._path}/actions/jobs/{check.job_id}/logs") if check.job_id else ""
        )

    def list_comments(self, subject: Issue | PullRequest) -> list[ForgeComment]:
        path = f"/issues/{subject.number}/comments"
        comments = [
            item.to_comment() for item in self._list(path, CommentPayload, version=subject.cache_version)
        ]
        if isinstance(subject, PullRequest):
            comments += self._list_review_feedback(subject)
        return sorted(comments, key=lambda comment: comment.created_at)

    def create_comment(
        self, subject: Issue | PullRequest, body: str, *, reply_to: ForgeComment | None = None
    ) -> ForgeComment:
        body = truncate_body(body)
        if reply_to and reply_to.kind is CommentKind.REVIEW_COMMENT:
            return self._reply_in_thread(subject.number, reply_to, body)
        path = f"{self._path}/issues/{subject.number}/comments"
        return self._transport.write("POST", path, {"body": body}, CommentPayload).to_comment()

    def _list_labelled_issues(self, label: str, parameters: QueryParameters) -> list[Issue]:
        # The filter treats a comma as a separator, and Gitea ignores it if it names no repository label.
        parameters = {"state": "open", **parameters, **({} if "," in label else {"labels": label})}
        issues = self._list_open_issues("/issues", parameters)
        return [issue for issue in issues if issue.has_label(label)]

    def _list_open_issues(
        self, path: str, parameters: QueryParameters | None = None, version: str | None = None
    ) -> list[Issue]:
        payloads = sorted(self._list(path, IssuePayload, parameters, version), key=lambda item: item.id)
        return [item.to_issue() for item in payloads if item.pull_request is None and item.state == "open"]

    def _write_pull_request(self, method: str, path: str, fields: dict[str, Any]) -> PullRequest:
        return self._convert_pull_request(
            self._transport.write(method, self._path + path, fields, PullRequestPayload)
        )

    def _convert_pull_request(self, payload: PullRequestPayload) -> PullRequest:
        return payload.to_pull_request()

    def _format_title(self, title: str, *, is_draft: bool) -> str:
        return truncate_title(title)

    def _list[Item: IdentifiedPayload](
        self,
        path: str,
        item_type: type[Item],
        parameters: QueryParameters | None = None,
        version: str | None = None,
        field: str | None = None,
    ) -> Iterable[Item]:
        """Return the items of all pages at `path` in the repository. `field` contains a page's items."""

        def parse_page(text: str) -> list[Item]:
            if field:
                text = json.dumps(self._transport.parse(text, dict[str, Any]).get(field))
            return self._transport.parse(text, list[item_type] | None) or []  # type: ignore[valid-type, arg-type]

        url = f"{self._transport.api_url}{self._path}{path}"
        return self._read_pages(ListRequest(url, parameters or {}, parse_page, version))

    @abstractmethod
    def _read_pages[Item: IdentifiedPayload](self, request: ListRequest[Item]) -> Iterable[Item]: ...

    @abstractmethod
    def _list_review_feedback(self, pull_request: PullRequest) -> list[ForgeComment]: ...

    @abstractmethod
    def _reply_in_thread(self, number: int, comment: ForgeComment, body: str) -> ForgeComment: ...
