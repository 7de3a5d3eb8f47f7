"""Decides what a labelled issue needs next. The forge's state decides, so all machines agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from loomwork.orchestrator.forge.models import ForgeComment, Issue, PullRequest, PullRequestState, ReviewState
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.orchestrator.forge.trust import find_trust_problem
from loomwork.orchestrator.operations.publishing.markers import read_marker
from loomwork.orchestrator.operations.publishing.pull_request_index import identify_pull_request
from loomwork.orchestrator.operations.watching.feedback import FeedbackItem
from loomwork.orchestrator.operations.watching.notices import NoticeKind, NoticeMarker

_APP_SUFFIX = "[bot]"  # an app is not a user, and GitHub counts each failed lookup of its permission
_REQUEST_KINDS = (NoticeKind.QUESTION, NoticeKind.APPROVAL)  # a response resumes the same job


def get_issue_branch(issue_number: int) -> str:
    return f"loomwork/issue-{issue_number}"


def find_issue_pull_requests(forge: Forge, issues: Sequence[Issue]) -> dict[str, PullRequest]:
    """Return pull requests by head branch, including the latest one of each of `issues`."""
    if not issues:
        return {}
    open_by_branch = {
        pull_request.head_branch: pull_request for pull_request in forge.list_open_pull_requests()
    }
    numbers = [issue.number for issue in issues if get_issue_branch(issue.number) not in open_by_branch]
    # A pull request is newer than its issue, and both take their numbers from one sequence.
    branches, min_number = list(map(get_issue_branch, numbers)), min(numbers, default=0)
    return open_by_branch | forge.find_closed_pull_requests(branches, min_number)


@dataclass(frozen=True)
class WatchJob:
    """One goal: the first solution of an issue, or one round of revision of its pull request."""

    name: str
    issue: Issue
    pull_request: PullRequest | None = None  # set for a revision
    feedback: Sequence[FeedbackItem] = ()  # no notice has handled these
    # What a machine that lacks the job's goal must also tell the agent: earlier comments and questions.
    context: Sequence[ForgeComment] = ()
    reported_run_time: float = 0  # the start of the last run that has a notice
    is_over_limit: bool = False

    @property
    def subject(self) -> Issue | PullRequest:
        return self.pull_request or self.issue


@dataclass(frozen=True)
class IssueWait:
    reason: str


@dataclass(frozen=True)
class _Notice:
    comment: ForgeComment
    marker: NoticeMarker


@dataclass(frozen=True)
class _Conversation:
    comments: Sequence[ForgeComment]
    notices: Sequence[_Notice]
    handled_keys: frozenset[str]
    new_comments: Sequence[ForgeComment]  # unhandled, and by users with write access

    def has_response(self, notice: _Notice) -> bool:
        return any(comment.created_at >= notice.comment.created_at for comment in self.new_comments)

    def list_context(self, notices: Sequence[_Notice]) -> list[ForgeComment]:
        """Return `notices`, and the comments that they handled."""
        keys = {key for notice in notices for key in (notice.comment.key, *notice.marker.handled_keys)}
        return [comment for comment in self.comments if comment.key in keys]


@dataclass(frozen=True)
class JobPlanner:
    """Reads each user's permission once, so each poll needs a new instance."""

    forge: Forge
    label: str
    max_rounds: int
    # The keys of the comments whose authors had no write access. Polls share it, to stay in the rate limit.
    untrusted_keys: set[str]

    @cached_property
    def _has_write_access(self) -> Callable[[str], bool]:
        return cache(self.forge.has_write_access)

    def plan_job(
        self,
        issue: Issue,
        pull_request: PullRequest | None,
        has_local_progress: Callable[[NoticeMarker], bool],
    ) -> WatchJob | IssueWait | None:
        """Return the job to run or report on, or why the issue waits, or None if it needs nothing.

        `pull_request` is the latest one from the issue's branch. `has_local_progress` tells whether the user
        has responded to a notice with a local command, such as `approve`.
        """
        name = f"issue-{issue.number}"
        if pull_request and pull_request.state is PullRequestState.OPEN:
            managed = identify_pull_request(self.forge, pull_request)
            if not managed or managed.marker.issue_number != issue.number:
                return IssueWait(
                    f"Its branch has the pull request {pull_request.url}, which `watch` did not open."
                )
            return self._plan_revision(
                f"{name}-pr-{pull_request.number}", issue, pull_request, has_local_progress
            )
        if pull_request:
            labelling = self.forge.get_issue_history(issue, self.label).labelling
            if not (labelling and pull_request.closed_at and labelling.time > pull_request.closed_at):
                return IssueWait(
                    f"{pull_request.url} is {pull_request.state}. To start again, add the label again."
                )
            name += f"-after-{pull_request.number}"
        return self._plan_solution(name, issue, has_local_progress)

    def _plan_solution(
        self, name: str, issue: Issue, has_local_progress: Callable[[NoticeMarker], bool]
    ) -> WatchJob | IssueWait:
        conversation = self._read_conversation(issue)
        notices = [notice for notice in conversation.notices if notice.marker.job_name == name]
        if notices and not (conversation.has_response(notices[-1]) or has_local_progress(notices[-1].marker)):
            return _wait_for_response(notices[-1])
        if problem := find_trust_problem(self.forge, issue, self.label, self._has_write_access):
            return IssueWait(problem)
        if dependencies := self.forge.list_dependencies(issue):
            return IssueWait(f"It depends on {', '.join(dependency.url for dependency in dependencies)}.")
        return WatchJob(
            name,
            issue,
            None,
            conversation.new_comments,
            conversation.list_context(notices),
            notices[-1].marker.run_time if notices else 0,
        )

    def _plan_revision(
        self,
        name_prefix: str,
        issue: Issue,
        pull_request: PullRequest,
        has_local_progress: Callable[[NoticeMarker], bool],
    ) -> WatchJob | IssueWait | None:
        conversation = self._read_conversation(pull_request)
        notices = [notice for notice in conversation.notices if notice.marker.kind is not NoticeKind.LIMIT]
        checks = self.forge.list_failed_checks(pull_request)
        feedback: list[FeedbackItem] = [
            *(check for check in checks if check.key not in conversation.handled_keys),
            *conversation.new_comments,
        ]
        context: list[ForgeComment] = []
        if notices and (last_marker := notices[-1].marker).kind is not NoticeKind.REVISED:
            context = conversation.list_context(
                [notice for notice in notices if notice.marker.job_name == last_marker.job_name]
            )
            is_request = last_marker.kind in _REQUEST_KINDS
            if has_local_progress(last_marker) or (is_request and conversation.has_response(notices[-1])):
                return WatchJob(
                    last_marker.job_name, issue, pull_request, feedback, context, last_marker.run_time
                )
            if is_request:
                return _wait_for_response(notices[-1])
        if not feedback:
            return None
        round_count = len({notice.marker.job_name for notice in notices})
        is_over_limit = round_count >= self.max_rounds
        if is_over_limit and any(
            notice.marker.kind is NoticeKind.LIMIT for notice in conversation.notices[-1:]
        ):
            return IssueWait(f"{pull_request.url} has reached its limit of revision rounds.")
        name = f"{name_prefix}-round-{round_count + 1}"
        return WatchJob(name, issue, pull_request, feedback, context, is_over_limit=is_over_limit)

    def _read_conversation(self, subject: Issue | PullRequest) -> _Conversation:
        comments, current_user = self.forge.list_comments(subject), self.forge.get_current_user()
        notices = [
            _Notice(comment, marker)
            for comment in comments
            if (marker := read_marker(NoticeMarker, comment, current_user))
        ]
        handled_keys = frozenset(key for notice in notices for key in notice.marker.handled_keys)
        skipped_keys = handled_keys | {notice.comment.key for notice in notices}
        dismissed_ids = {comment.id for comment in comments if comment.review_state is ReviewState.DISMISSED}
        candidates = [
            comment
            for comment in comments
            if comment.key not in skipped_keys
            and comment.key not in self.untrusted_keys
            and comment.body.strip()
            and not comment.author.endswith(_APP_SUFFIX)
            and comment.review_state not in (ReviewState.APPROVED, ReviewState.DISMISSED)
            and comment.review_id not in dismissed_ids
        ]
        writers = set(filter(self._has_write_access, {comment.author for comment in candidates}))
        self.untrusted_keys.update(comment.key for comment in candidates if comment.author not in writers)
        new_comments = [comment for comment in candidates if comment.author in writers]
        return _Conversation(comments, notices, handled_keys, new_comments)


def _wait_for_response(notice: _Notice) -> IssueWait:
    return IssueWait(f"It waits for a response to {notice.comment.url}")
