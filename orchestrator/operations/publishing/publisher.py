"""Pushes the planned branches, and creates or updates their pull requests. Each step is idempotent."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import anyio
from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectedVerdict
from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.forge.models import PullRequest
from loomwork.orchestrator.goals.task_lookup import format_task_handles
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.landing.result_branch import get_private_ref_prefix
from loomwork.orchestrator.operations.publishing.body import (
    PublishedChange,
    PullRequestDescription,
    format_sections,
)
from loomwork.orchestrator.operations.publishing.branches import BranchPlan, BranchPlanner, PlannedBranch
from loomwork.orchestrator.operations.publishing.grading import TreeGrader
from loomwork.orchestrator.operations.publishing.local_result import LocalResult
from loomwork.orchestrator.operations.publishing.markdown import format_plain_text
from loomwork.orchestrator.operations.publishing.markers import (
    PullRequestMarker,
    format_marker,
    remove_markers,
)
from loomwork.orchestrator.operations.publishing.pull_request_index import PullRequestIndex
from loomwork.orchestrator.operations.publishing.remote import BranchUpdate, GitRemote
from loomwork.orchestrator.operations.publishing.replay import GradingFunction
from loomwork.orchestrator.operations.publishing.template import insert_sections, read_template
from loomwork.orchestrator.supervisor.state import CATCH_UP_ID_PREFIX, is_generated_task_id
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.models import Revision, Snapshot

_REPLACED_HEADS_NAMESPACE = "replaced"


@dataclass(frozen=True)
class PublishOptions:
    is_stack: bool = False
    is_draft: bool = False  # applies to new pull requests
    base_branch: str | None = None
    issue_numbers_by_task: Mapping[str, int] = field(default_factory=dict)  # a done task closes its issue
    watched_issue_number: int | None = None  # set if `watch` follows the pull request
    trailers: Mapping[str, str] = field(default_factory=dict)  # added to the tasks' commits


@dataclass(frozen=True)
class PublishedPullRequest:
    number: int
    url: str
    task_ids: list[str] = field(metadata=alias("tasks"))
    head_branch: str = field(metadata=alias("branch"))
    base_branch: str = field(metadata=alias("base"))
    head_commit: str = field(metadata=alias("commit"))
    status: str  # opened, updated or unchanged


@dataclass(frozen=True)
class PublishResult:
    pull_requests: list[PublishedPullRequest]  # from the bottom of the stack
    closed_numbers: list[int] = field(default_factory=list, metadata=alias("closed"))
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{item.status.title()}: {item.url} ({format_task_handles(item.task_ids)})"
            for item in self.pull_requests
        ]
        lines += (f"Closed #{number}, which has no unmerged task left." for number in self.closed_numbers)
        return "\n".join([*(lines or ["The base branch has all of the goal's work."]), *self.notes])


async def publish_result(
    project: Project,
    remote: GitRemote,
    result: LocalResult,
    options: PublishOptions,
    report_progress: ProgressCallback,
) -> PublishResult:
    """Publish `result`. Nothing is pushed unless every branch could be built, graded and signed."""
    grader = TreeGrader(project, result, report_progress)

    def grade_snapshot(
        snapshot: Snapshot, onto: Revision, task_ids: Collection[str], must_pass: bool
    ) -> str | RejectedVerdict:
        return anyio.from_thread.run(grader.grade_snapshot, snapshot, onto, task_ids, must_pass)

    return await run_sync(_Publisher(remote, result, options).publish_branches, grade_snapshot)


def resolve_base_branch(remote: GitRemote, result_branch: str | None = None) -> str:
    """Return the branch that the user's current branch tracks, or else the repository's default branch."""
    branch = remote.find_upstream_branch()
    if branch and branch != result_branch and not branch.startswith("loomwork/"):
        return branch
    return remote.forge.get_default_branch()


class _Publisher:
    def __init__(self, remote: GitRemote, result: LocalResult, options: PublishOptions) -> None:
        self._remote, self._forge, self._repository = remote, remote.forge, remote.repository
        self._result, self._options = result, options
        self._is_stack = options.is_stack
        self._read_template = cache(partial(read_template, remote.repository))

    def publish_branches(self, grade_snapshot: GradingFunction) -> PublishResult:
        result, options = self._result, self._options
        index = PullRequestIndex(self._forge, result.branch)
        self._is_stack |= bool(index.open_pull_requests.keys() - {result.branch})
        if self._is_stack and (managed := index.open_pull_requests.get(result.branch)):
            raise InvalidRequestError(
                f"The goal already has one pull request for all of its tasks: {managed.pull_request.url}",
                next_step="Close that pull request before you publish a stack, or omit --stack.",
            )
        base_branch = (
            options.base_branch
            or index.find_base_branch()
            or resolve_base_branch(self._remote, result.branch)
        )
        planner = BranchPlanner(self._remote, result, index, base_branch, is_stack=self._is_stack)
        plan = planner.plan_branches(grade_snapshot, options.trailers)
        notes = plan.notes + self._save_replaced_heads(plan)
        self._push_branches(plan, base_branch)
        published: list[PublishedPullRequest] = []
        for branch in plan.branches:
            published.append(
                self._write_pull_request(plan, branch, published[-1].number if published else None)
            )
        for managed in plan.emptied_pull_requests:
            self._forge.update_pull_request(managed.pull_request, is_open=False)
        return PublishResult(
            published, [managed.pull_request.number for managed in plan.emptied_pull_requests], notes
        )

    def _save_replaced_heads(self, plan: BranchPlan) -> list[str]:
        prefix = f"{get_private_ref_prefix(self._result.goal_name)}/{_REPLACED_HEADS_NAMESPACE}"
        refs_by_commit = {commit: f"{prefix}/{commit[:12]}" for commit in plan.heads_to_save}
        if refs_by_commit:
            self._repository.update_refs(
                *(f"update {ref} {commit}" for commit, ref in refs_by_commit.items())
            )
        return [
            f"A branch with someone else's changes was rebuilt. Its old head is kept as {ref}"
            for ref in refs_by_commit.values()
        ]

    def _push_branches(self, plan: BranchPlan, base_branch: str) -> None:
        updates_by_branch = {
            branch.name: BranchUpdate(
                branch.head.commit, branch.remote_head.commit if branch.remote_head else None
            )
            for branch in plan.branches
            if not branch.remote_head or branch.remote_head.commit != branch.head.commit
        }
        for branch in plan.branches:
            old_base = branch.pull_request and branch.pull_request.pull_request.base_branch
            # A forge treats a pull request as merged once its base contains its head, as in a reordering.
            if branch.pull_request and old_base != branch.base_branch and old_base in updates_by_branch:
                self._forge.update_pull_request(branch.pull_request.pull_request, base_branch=base_branch)
        self._remote.push_branches(updates_by_branch)

    def _write_pull_request(
        self, plan: BranchPlan, branch: PlannedBranch, parent_number: int | None
    ) -> PublishedPullRequest:
        managed, options = branch.pull_request, self._options
        usage_by_goal = {**(managed.marker.usage_by_goal if managed else {}), **self._result.usage_by_goal}
        description = self._describe_branch(plan, branch, usage_by_goal, parent_number)
        marker = PullRequestMarker(
            self._result.branch,
            {
                key: plan.local_entries[key].abbreviated_id if key in plan.local_entries else ""
                for key in (entry.commit_key for entry in branch.entries)
            },
            tuple(sorted(plan.merged_keys)),
            branch.head.tree if branch.is_graded else None,
            usage_by_goal,
            options.watched_issue_number or (managed.marker.issue_number if managed else None),
        )

        def format_body(existing_text: str) -> str:
            return format_marker(marker) + insert_sections(
                remove_markers(existing_text), format_sections(description)
            )

        pull_request: PullRequest
        if managed:
            # The body may have been edited during grading.
            pull_request = self._forge.get_pull_request(managed.pull_request.number)
            body = format_body(pull_request.body)
            is_retargeted = pull_request.base_branch != branch.base_branch
            is_changed = is_retargeted or body != pull_request.body
            if is_changed:
                self._forge.update_pull_request(
                    pull_request, body=body, base_branch=branch.base_branch if is_retargeted else None
                )
            status = "updated" if is_changed else "unchanged"
        else:
            changes = description.changes
            pull_request = self._forge.create_pull_request(
                head_branch=branch.name,
                base_branch=branch.base_branch,
                title=format_plain_text(
                    self._select_title(branch)
                    if self._is_stack or len(changes) == 1
                    else self._result.goal.title
                ),
                body=format_body(self._read_template(plan.base_tip.tree)),
                is_draft=options.is_draft,
            )
            status = "opened"
        task_ids = list(dict.fromkeys(change.task_id for change in description.changes))
        return PublishedPullRequest(
            pull_request.number,
            pull_request.url,
            task_ids,
            branch.name,
            branch.base_branch,
            branch.head.commit,
            status,
        )

    @staticmethod
    def _select_title(branch: PlannedBranch) -> str:
        """Return the subject of the first task's commit, preferring one that has a change."""
        landings = (entry for entry in branch.entries if entry.landing)
        return min(landings, key=lambda entry: entry.is_empty or entry.is_merge).subject

    def _describe_branch(
        self,
        plan: BranchPlan,
        branch: PlannedBranch,
        usage_by_goal: Mapping[str, tuple[float, int]],
        parent_number: int | None,
    ) -> PullRequestDescription:
        result, repository = self._result, self._repository
        tasks_by_commit = {task.commit: task for task in result.tasks}
        changes = []
        for entry in branch.entries:
            if entry.landing and not is_generated_task_id(entry.landing.task, CATCH_UP_ID_PREFIX):
                task = tasks_by_commit.get(plan.local_entries.get(entry.commit_key, entry).revision.commit)
                changes.append(
                    PublishedChange.from_entry(
                        entry, task, is_modified=entry.commit_key in branch.modified_keys
                    )
                )
        # A task's last commit decides whether it is done.
        done_task_ids = {
            task_id
            for task_id, change in {change.task_id: change for change in changes}.items()
            if change.is_done
        } - {task.id for task in result.tasks if task.state is not TaskStatus.DONE}
        issue_numbers = self._options.issue_numbers_by_task
        fork_point = repository.find_merge_base(branch.parent.commit, branch.head.commit) or branch.parent
        return PullRequestDescription(
            brief=result.goal.brief,
            diffstat=repository.format_diffstat(fork_point.tree, branch.head.tree),
            changes=changes,
            other_subjects=[
                entry.subject for entry in branch.entries if not (entry.landing or entry.is_merge)
            ],
            omitted_tasks=[
                task
                for task in result.tasks
                if not task.state.has_landed and all(change.task_id != task.id for change in changes)
            ],
            verify=str(result.settings.verify),
            head_commit=branch.head.commit,
            is_head_graded=branch.is_graded,
            usage_by_goal=usage_by_goal,
            closed_issues={issue_numbers[task_id] for task_id in done_task_ids & issue_numbers.keys()},
            is_stacked=self._is_stack,
            parent_number=parent_number,
            metric_command=result.goal.metric.command if result.goal.metric else None,
        )
