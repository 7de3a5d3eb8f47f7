"""Reports a job's outcome on the forge: a pull request, a push with a reply, or a comment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from anyio.to_thread import run_sync

from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.forge.models import CommentKind, ForgeComment
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.operations.publishing.body import PublishedChange
from loomwork.orchestrator.operations.publishing.commits import (
    HistoryEntry,
    read_history_entries,
    read_trailer,
)
from loomwork.orchestrator.operations.publishing.local_result import LocalResult, load_local_result
from loomwork.orchestrator.operations.publishing.markers import format_marker, has_marker
from loomwork.orchestrator.operations.publishing.publisher import (
    PublishedPullRequest,
    PublishOptions,
    publish_result,
)
from loomwork.orchestrator.operations.publishing.remote import GitRemote, PublishRejectedError
from loomwork.orchestrator.operations.watching.feedback import describe_feedback_item
from loomwork.orchestrator.operations.watching.job_goals import JobGoal, find_current_task
from loomwork.orchestrator.operations.watching.notices import (
    NoticeKind,
    NoticeMarker,
    format_failure_notice,
    format_limit_notice,
    format_request_notice,
    format_revision_notice,
)
from loomwork.orchestrator.operations.watching.planning import WatchJob, get_issue_branch
from loomwork.orchestrator.operations.watching.results import IssueReport, IssueStatus, WatchOptions
from loomwork.orchestrator.run.inbox_items import list_inbox_items
from loomwork.orchestrator.run.preparation import PreparedRun

# Has the job's name and the keys of its feedback, so that a machine without the journal can write the reply.
_JOB_TRAILER = "Loomwork-Job"


@dataclass(frozen=True)
class JobOutcome:
    report: IssueReport
    pull_request: PublishedPullRequest | None = None


def find_pushed_entry(job: WatchJob, entries: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """Return the commit that `job` has already pushed, if the process ended before it could report that."""
    return next((entry for entry in reversed(entries) if _read_job_trailer(entry)[:1] == [job.name]), None)


@dataclass(frozen=True)
class JobReporter:
    project: Project
    remote: GitRemote
    options: WatchOptions
    report_progress: ProgressCallback

    async def report_limit(self, job: WatchJob) -> JobOutcome:
        text = format_limit_notice(self.options.max_rounds)
        return await self._post_notice(job, NoticeMarker(NoticeKind.LIMIT, job.name), text)

    async def report_run(self, job: WatchJob, job_goal: JobGoal, history: GoalHistory) -> JobOutcome:
        run, registry = history.last_run, job_goal.registry
        assert run
        marker = NoticeMarker(
            NoticeKind.FAILED, job.name, tuple(job_goal.read_record().delivered_keys), run.start_time
        )
        if run.is_met:
            return await self._publish_result(job, await load_local_result(registry, run), marker)
        if items := list_inbox_items(history, registry.get_goal_argument(run)):
            kind, text = format_request_notice(items[0])
            return await self._post_notice(job, replace(marker, kind=kind), text)
        task = find_current_task(history)
        attempt = next(reversed(history.list_retained_attempts(task.id) if task else []), None)
        text = format_failure_notice(
            (task and task.reason) or run.reason or "the goal is not met",
            (attempt and attempt.evidence) or "",
            (attempt and attempt.explanation) or "",
        )
        return await self._post_notice(job, marker, text)

    async def report_pushed_entry(
        self, job: WatchJob, entry: HistoryEntry, prepared_run: PreparedRun
    ) -> JobOutcome:
        result = LocalResult(
            entry.goal or job.name,
            prepared_run.config.goal,
            get_issue_branch(job.issue.number),
            prepared_run.settings,
            entry.own_parent,
            entry.revision,
            is_met=True,
        )
        marker = NoticeMarker(NoticeKind.FAILED, job.name, tuple(_read_job_trailer(entry)[1:]))
        return await self._publish_result(job, result, marker)

    async def _publish_result(
        self, job: WatchJob, result: LocalResult, failure_marker: NoticeMarker
    ) -> JobOutcome:
        number, handled_keys = job.issue.number, failure_marker.handled_keys
        result = replace(result, branch=get_issue_branch(number), goal=replace(result.goal, brief=""))
        options = PublishOptions(
            is_draft=self.options.is_draft,
            base_branch=await run_sync(self.resolve_base_branch, job),
            issue_numbers_by_task={task.id: number for task in result.goal.tasks},
            watched_issue_number=number,
            trailers={_JOB_TRAILER: " ".join([job.name, *handled_keys])},
        )
        try:
            published = await publish_result(self.project, self.remote, result, options, self.report_progress)
        except PublishRejectedError as error:
            reason = error.problem.removeprefix("Nothing was pushed. ")
            return await self._post_notice(job, failure_marker, format_failure_notice(reason, error.evidence))
        if not published.pull_requests:
            text = format_failure_notice("the base branch already has the change")
            return await self._post_notice(job, failure_marker, text)
        pull_request = published.pull_requests[0]
        if not job.pull_request:
            return JobOutcome(IssueReport(number, IssueStatus.OPENED, pull_request.url), pull_request)
        earlier_comments = (comment for comment in job.context if not has_marker(comment.body))
        items = (item for item in (*earlier_comments, *job.feedback) if item.key in handled_keys)
        subjects = list(map(describe_feedback_item, items))
        change = await run_sync(self._read_change, result)
        text = format_revision_notice(pull_request.head_commit, subjects, change)
        outcome = await self._post_notice(job, replace(failure_marker, kind=NoticeKind.REVISED), text)
        return replace(outcome, pull_request=pull_request)

    def _read_change(self, result: LocalResult) -> PublishedChange:
        assert result.base
        assert result.tip
        entries = read_history_entries(self.remote.repository, result.tip, result.base)
        entry = next(entry for entry in reversed(entries) if entry.landing and not entry.is_merge)
        task = next((task for task in result.tasks if task.commit == entry.revision.commit), None)
        return PublishedChange.from_entry(entry, task, is_modified=False)

    def resolve_base_branch(self, job: WatchJob) -> str:
        if job.pull_request:
            return job.pull_request.base_branch
        return self.options.base_branch or self.remote.forge.get_default_branch()

    async def _post_notice(self, job: WatchJob, marker: NoticeMarker, text: str) -> JobOutcome:
        comment = await run_sync(
            partial(
                self.remote.forge.create_comment,
                job.subject,
                f"{format_marker(marker)}\n{text}",
                reply_to=_find_reply_target(job, marker),
            )
        )
        return JobOutcome(IssueReport(job.issue.number, IssueStatus(marker.kind), comment.url))


def _read_job_trailer(entry: HistoryEntry) -> list[str]:
    return (read_trailer(entry.message, _JOB_TRAILER) or "").split() if entry.landing else []


def _find_reply_target(job: WatchJob, marker: NoticeMarker) -> ForgeComment | None:
    """Return a review comment if all of the handled feedback is in its thread."""
    items = [item for item in job.feedback if item.key in marker.handled_keys]
    comments = [
        item for item in items if isinstance(item, ForgeComment) and item.kind is CommentKind.REVIEW_COMMENT
    ]
    is_one_thread = len(comments) == len(items) and len({comment.thread_id for comment in comments}) == 1
    return comments[-1] if is_one_thread else None
