"""The interface of a forge client. `connection.open_forge` returns an implementation."""

from collections.abc import Collection
from typing import Protocol

from loomwork.orchestrator.forge.models import (
    FailedForgeCheck,
    ForgeComment,
    ForgeRepository,
    Issue,
    IssueHistory,
    PullRequest,
)
from loomwork.workers.git.client import Git


class Forge(Protocol):
    """One repository on a forge. Calls block, so async code must run them in a thread.

    A call raises `ForgeUnavailableError` or `ForgeRequestError`. Lists are complete and oldest first. Writes
    are not retried after an outage, since they may have been applied: read before writing again.

    To poll cheaply, call `list_issues` and `list_open_pull_requests` once in each pass, and pass their
    results to the other methods. Those then send no request for an object that has not changed.
    """

    @property
    def repository(self) -> ForgeRepository: ...

    def authenticate_git(self, git: Git) -> Git:
        """Return a `Git` that sends the token to this server. Use it only to fetch and push."""

    def get_current_user(self) -> str:
        """Return the login that is the author of everything that this client writes."""

    def get_default_branch(self) -> str: ...

    def has_write_access(self, login: str) -> bool: ...

    def get_issue(self, number: int) -> Issue: ...

    def list_issues(self, label: str) -> list[Issue]:
        """Return the open issues that have `label`, without pull requests."""

    def list_dependencies(self, issue: Issue) -> list[Issue]:
        """Return the open issues, in any repository, that block `issue`."""

    def get_issue_history(self, issue: Issue, label: str) -> IssueHistory: ...

    def get_pull_request(self, number: int) -> PullRequest: ...

    def find_pull_request(self, head_branch: str, min_number: int = 0) -> PullRequest | None:
        """Return the open pull request from this repository's `head_branch`, or else the newest one.

        Gitea cannot filter by branch, so it searches the lists. It skips the numbers below `min_number`, and
        the closed pull requests of other users.
        """

    def find_closed_pull_requests(
        self, head_branches: Collection[str], min_number: int = 0
    ) -> dict[str, PullRequest]:
        """Like `find_pull_request`, for branches that `list_open_pull_requests` lacks. The keys are branches.

        Gitea reads its list once. GitHub also returns a pull request that has been opened since.
        """

    def list_open_pull_requests(self) -> list[PullRequest]:
        """Return the open pull requests, without those from forks."""

    def create_pull_request(
        self, *, head_branch: str, base_branch: str, title: str, body: str, is_draft: bool = False
    ) -> PullRequest: ...

    def update_pull_request(
        self,
        pull_request: PullRequest,
        *,
        title: str | None = None,
        body: str | None = None,
        base_branch: str | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        """Change the fields that are not None."""

    def list_failed_checks(self, pull_request: PullRequest) -> list[FailedForgeCheck]:
        """Return the checks that failed on the head commit."""

    def read_check_log(self, check: FailedForgeCheck) -> str:
        """Return the end of the job's log, or "" if the forge has none. `check.url` is never fetched."""

    def list_comments(self, subject: Issue | PullRequest) -> list[ForgeComment]:
        """Return the comments. For a pull request, they include submitted reviews and review comments."""

    def create_comment(
        self, subject: Issue | PullRequest, body: str, *, reply_to: ForgeComment | None = None
    ) -> ForgeComment:
        """Post `body` in the thread of `reply_to` if it is a review comment, or else in the conversation."""
