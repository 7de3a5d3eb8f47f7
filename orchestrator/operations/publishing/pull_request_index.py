"""Finds a goal's pull requests on the forge, by the markers in their bodies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from loomwork.orchestrator.forge.models import PullRequest, PullRequestState
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.orchestrator.operations.publishing.markers import PullRequestMarker, read_marker
from loomwork.orchestrator.operations.publishing.planning import is_stack_branch
from loomwork.workers.base.errors import InvalidRequestError


@dataclass(frozen=True)
class ManagedPullRequest:
    pull_request: PullRequest
    marker: PullRequestMarker

    @property
    def is_open(self) -> bool:
        return self.pull_request.state is PullRequestState.OPEN

    @property
    def is_merged(self) -> bool:
        return self.pull_request.state is PullRequestState.MERGED


def identify_pull_request(forge: Forge, pull_request: PullRequest | None) -> ManagedPullRequest | None:
    """Return `pull_request` with its marker, or None if Loomwork did not open it as the current user."""
    marker = pull_request and read_marker(PullRequestMarker, pull_request, forge.get_current_user())
    return ManagedPullRequest(pull_request, marker) if pull_request and marker else None


class PullRequestIndex:
    """The pull requests of one result branch, read once."""

    def __init__(self, forge: Forge, result_branch: str) -> None:
        self._forge = forge
        self._result_branch = result_branch
        self._open_by_branch = {
            pull_request.head_branch: pull_request for pull_request in forge.list_open_pull_requests()
        }
        # By head branch, oldest first.
        self.open_pull_requests = {
            branch: managed
            for branch, pull_request in self._open_by_branch.items()
            if (managed := identify_pull_request(forge, pull_request))
            and managed.marker.result_branch == result_branch
        }

    def find_base_branch(self) -> str | None:
        """Return the first branch below the open pull requests that is not part of their stack."""
        branch = next(iter(self.open_pull_requests), None)
        visited_branches = set()
        while branch and branch not in visited_branches:
            visited_branches.add(branch)
            if not (managed := self.open_pull_requests.get(branch)) and is_stack_branch(
                self._result_branch, branch
            ):
                managed = identify_pull_request(self._forge, self._forge.find_pull_request(branch))
            if not managed:
                return branch
            branch = managed.pull_request.base_branch
        return None

    def find_latest_pull_requests(self, branches: Iterable[str]) -> Mapping[str, ManagedPullRequest]:
        """Return the open or else the newest pull request of each of `branches` that has one."""
        remaining_branches = [
            branch for branch in dict.fromkeys(branches) if branch not in self.open_pull_requests
        ]
        for branch in remaining_branches:
            if foreign_pull_request := self._open_by_branch.get(branch):
                raise InvalidRequestError(
                    f"The branch {branch} has the open pull request {foreign_pull_request.url}, which "
                    f"Loomwork did not open for this goal as {self._forge.get_current_user()}.",
                    next_step="Close that pull request, or run the goal again with --branch NAME.",
                )
        return self.open_pull_requests | {
            branch: managed
            for branch, pull_request in self._forge.find_closed_pull_requests(remaining_branches).items()
            if (managed := identify_pull_request(self._forge, pull_request))
        }
