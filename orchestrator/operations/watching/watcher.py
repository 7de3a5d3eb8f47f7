"""Polls the forge, and advances each labelled issue by the step that it needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from filelock import FileLock, Timeout

from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback, ProjectResources, open_project_resources
from loomwork.orchestrator.forge.errors import ForgeRequestError, ForgeUnavailableError
from loomwork.orchestrator.forge.models import Issue, PullRequest
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, load_goal_registry
from loomwork.orchestrator.operations.publishing.commits import HistoryEntry, read_history_entries
from loomwork.orchestrator.operations.publishing.connection import open_remote
from loomwork.orchestrator.operations.publishing.publisher import PublishedPullRequest
from loomwork.orchestrator.operations.publishing.remote import GitRemote
from loomwork.orchestrator.operations.watching.job_goals import JobGoal, get_watch_directory
from loomwork.orchestrator.operations.watching.job_runs import (
    JobExecutor,
    RunCollaborators,
    list_own_test_patterns,
)
from loomwork.orchestrator.operations.watching.planning import (
    IssueWait,
    JobPlanner,
    WatchJob,
    find_issue_pull_requests,
    get_issue_branch,
)
from loomwork.orchestrator.operations.watching.reporting import JobOutcome, JobReporter, find_pushed_entry
from loomwork.orchestrator.operations.watching.results import (
    IssueReport,
    IssueStatus,
    WatchOptions,
    WatchResult,
)
from loomwork.orchestrator.run.exit_codes import INTERRUPTED_EXIT_CODE
from loomwork.orchestrator.settings import load_settings
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.durations import format_duration
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError, convert_to_user_error
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Revision

_MAX_BACKOFF_SECONDS = 3600
_VALIDATION_GOAL = "- [ ] Validate the settings\n"


async def watch_issues(
    directory: Path, options: WatchOptions, collaborators: RunCollaborators, report_progress: ProgressCallback
) -> WatchResult:
    """Watch until the stop event is set or the budget is exhausted, or for one pass if `options.is_once`."""
    async with open_project_resources(directory, is_for_run=True) as resources:
        project = resources.project
        settings = load_settings(options.flags, {}, project.repository.root)
        with open_remote(project.repository, settings) as remote, _lock_watch_directory(project):
            executor = JobExecutor(project, settings, options.flags, collaborators)
            validation_path = get_watch_directory(project) / "validation.md"
            write_atomically(validation_path, _VALIDATION_GOAL)
            shared_limits = {"workers": settings.workers}
            for notice in executor.prepare_run(validation_path, validation_path.stem, shared_limits).notices:
                await report_progress(notice)
            watcher = _Watcher(
                resources, remote, executor, options, collaborators.stop_event, report_progress
            )
            return await watcher.watch_issues()


@contextmanager
def _lock_watch_directory(project: Project) -> Iterator[None]:
    get_watch_directory(project).mkdir(exist_ok=True)
    lock = FileLock(get_watch_directory(project) / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InvalidRequestError(
            "`loomwork watch` is already running in this repository.", next_step="Stop that process first."
        ) from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class _Backoff:
    delay_seconds: float
    resume_time: float


class _Watcher:
    def __init__(
        self,
        resources: ProjectResources,
        remote: GitRemote,
        executor: JobExecutor,
        options: WatchOptions,
        stop_event: anyio.Event,
        report_progress: ProgressCallback,
    ) -> None:
        self._resources, self._remote, self._forge, self._executor = resources, remote, remote.forge, executor
        self._options, self._stop_event, self._report_progress = options, stop_event, report_progress
        self._create_planner = partial(JobPlanner, remote.forge, options.label, options.max_rounds, set())
        self._reporter = JobReporter(resources.project, remote, options, report_progress)
        self._job_limiter = anyio.CapacityLimiter(executor.max_job_count)
        self._active_numbers: set[int] = set()
        self._backoffs_by_issue: dict[int, _Backoff] = {}
        self._reports_by_issue: dict[int, IssueReport] = {}
        self._pull_requests_by_number: dict[int, PublishedPullRequest] = {}
        self._last_error: LoomworkError | None = None
        self._has_deferred_job = False  # for lack of budget

    async def watch_issues(self) -> WatchResult:
        fatal_error = None
        async with open_task_group() as task_group:
            while not self._stop_event.is_set():
                delay_seconds = self._options.interval_seconds
                try:
                    await self._start_jobs(task_group)
                except ForgeRequestError as error:  # such as a revoked token; the runs in progress may finish
                    fatal_error = error
                    break
                except ForgeUnavailableError as error:
                    self._last_error = error
                    delay_seconds = max(delay_seconds, error.retry_after_seconds)
                    if not self._options.is_once:
                        await self._report_progress(
                            f"Paused for {format_duration(delay_seconds)}: {error.problem}"
                        )
                if self._options.is_once or (self._executor.exhaustion_reason and self._has_deferred_job):
                    break
                with anyio.move_on_after(delay_seconds):
                    await self._stop_event.wait()
        if fatal_error:
            raise fatal_error
        return self._build_result()

    async def _start_jobs(self, task_group: TaskGroup) -> None:
        issues = await run_sync(self._forge.list_issues, self._options.label)
        issues = [issue for issue in issues if self._is_due(issue.number)]
        pull_requests_by_branch = await run_sync(find_issue_pull_requests, self._forge, issues)
        planner, registry, numbers = self._create_planner(), await load_goal_registry(self._resources), []
        for issue in issues:
            pull_request = pull_requests_by_branch.get(get_issue_branch(issue.number))
            try:
                if await self._plan_job(planner, registry, issue, pull_request):
                    numbers.append(issue.number)
            except ForgeRequestError as error:  # the issue may have been deleted since it was listed
                await self._record_error(issue.number, error)
        # All become active at once, so that the first job leaves budget for the others.
        self._active_numbers.update(numbers)
        for number in numbers:
            task_group.start_soon(self._handle_issue, number)

    def _is_due(self, number: int) -> bool:
        backoff = self._backoffs_by_issue.get(number)
        is_delayed = backoff and backoff.resume_time > anyio.current_time()
        return number not in self._active_numbers and not is_delayed

    async def _plan_job(
        self, planner: JobPlanner, registry: GoalRegistry, issue: Issue, pull_request: PullRequest | None
    ) -> WatchJob | None:
        plan = await run_sync(
            planner.plan_job,
            issue,
            pull_request,
            lambda marker: JobGoal(registry, marker.job_name).has_progress_since(marker.run_time),
        )
        if isinstance(plan, IssueWait):
            await self._record_report(IssueReport(issue.number, IssueStatus.WAITING, plan.reason))
            return None
        return plan

    async def _handle_issue(self, number: int) -> None:
        try:
            async with self._job_limiter:
                # The second step reports on the run of the first, unless the issue was closed meanwhile.
                if await self._advance_issue(number, can_run=True):
                    await self._advance_issue(number, can_run=False)
            self._backoffs_by_issue.pop(number, None)
        except Exception as exception:
            if not (error := convert_to_user_error(exception)):
                raise
            await self._record_error(number, error)
        finally:
            self._active_numbers.discard(number)

    async def _advance_issue(self, number: int, *, can_run: bool) -> bool:
        """Read the issue again, and report on its job or else run it. Return whether the job was run."""
        if self._stop_event.is_set():
            return False
        issue = await run_sync(self._forge.get_issue, number)
        if not (issue.is_open and issue.has_label(self._options.label)):
            return False
        registry = await load_goal_registry(self._resources)
        pull_request = await run_sync(self._forge.find_pull_request, get_issue_branch(number), number)
        if not (job := await self._plan_job(self._create_planner(), registry, issue, pull_request)):
            return False
        if job.is_over_limit:
            await self._record_outcome(await self._reporter.report_limit(job))
            return False
        job_goal = JobGoal(registry, job.name)
        history = await registry.load_history(job_goal.last_run) if job_goal.last_run else GoalHistory()
        if job_goal.has_unreported_outcome(job, history):
            await self._record_outcome(await self._reporter.report_run(job, job_goal, history))
            return False
        return can_run and await self._run_job(job, job_goal, history)

    async def _run_job(self, job: WatchJob, job_goal: JobGoal, history: GoalHistory) -> bool:
        start, entries = await run_sync(self._fetch_start, job)
        if job.pull_request and start.commit != job.pull_request.head_commit:
            return False  # the forge has yet to process a push, so the checks belong to an older commit
        await run_sync(job_goal.deliver_feedback, self._forge, self._options.label, job, history)
        if entry := find_pushed_entry(job, entries):
            prepared_run = await run_sync(self._executor.prepare_run, job_goal.path, job_goal.goal_name)
            await self._record_outcome(await self._reporter.report_pushed_entry(job, entry, prepared_run))
            return False
        patterns = await run_sync(
            list_own_test_patterns, self._remote.repository, entries if job.pull_request else []
        )
        if not self._executor.has_budget:
            self._has_deferred_job = True
            return False
        if await self._executor.run_job(job_goal, start, patterns, len(self._active_numbers)):
            last_run = JobGoal(await load_goal_registry(self._resources), job.name).last_run
            assert last_run
            job_goal.write_record(replace(job_goal.read_record(), final_run_time=last_run.start_time))
        else:
            self._has_deferred_job = True
        return True

    def _fetch_start(self, job: WatchJob) -> tuple[Revision, list[HistoryEntry]]:
        """Return the commit that the job starts from, and the commits of the issue's remote branch."""
        remote, branch = self._remote, get_issue_branch(job.issue.number)
        base_branch = self._reporter.resolve_base_branch(job)
        tips_by_branch = remote.fetch_branches([base_branch, branch])
        base_tip, head = remote.require_branch(tips_by_branch, base_branch), tips_by_branch.get(branch)
        start = remote.require_branch(tips_by_branch, branch) if job.pull_request else base_tip
        return start, read_history_entries(remote.repository, head, base_tip) if head else []

    async def _record_outcome(self, outcome: JobOutcome) -> None:
        if outcome.pull_request:
            self._pull_requests_by_number[outcome.pull_request.number] = outcome.pull_request
        await self._record_report(outcome.report)

    async def _record_error(self, number: int, error: LoomworkError) -> None:
        """Delay the issue's retry. An error that persists, such as a failing setup, doubles the delay."""
        self._last_error, backoff = error, self._backoffs_by_issue.get(number)
        delay_seconds = backoff.delay_seconds * 2 if backoff else self._options.interval_seconds
        delay_seconds = min(delay_seconds, _MAX_BACKOFF_SECONDS)
        if isinstance(error, ForgeUnavailableError):
            delay_seconds = error.retry_after_seconds
        self._backoffs_by_issue[number] = _Backoff(delay_seconds, anyio.current_time() + delay_seconds)
        await self._record_report(IssueReport(number, IssueStatus.ERROR, _describe_error(error)))

    async def _record_report(self, report: IssueReport) -> None:
        if self._reports_by_issue.get(report.number) != report:
            self._reports_by_issue[report.number] = report
            await self._report_progress(str(report))

    def _build_result(self) -> WatchResult:
        reason, exit_code = None, 0
        if self._stop_event.is_set():
            reason, exit_code = (
                "Interrupted. The next `loomwork watch` resumes the work.",
                INTERRUPTED_EXIT_CODE,
            )
        elif self._last_error and self._options.is_once:
            reason, exit_code = _describe_error(self._last_error), self._last_error.exit_code
        elif self._has_deferred_job:
            reason, exit_code = (
                self._executor.exhaustion_reason or "A job used up its share of the budget.",
                1,
            )
        return WatchResult(
            [self._reports_by_issue[number] for number in sorted(self._reports_by_issue)],
            [self._pull_requests_by_number[number] for number in sorted(self._pull_requests_by_number)],
            self._executor.cost_usd,
            self._executor.token_count,
            reason,
            exit_code,
        )


def _describe_error(error: LoomworkError) -> str:
    return SecretRedactor(os.environ).redact_text(str(error))
