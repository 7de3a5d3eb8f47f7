"""Merges a result branch into the user's checked-out branch, on request. A run never does this."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord, read_last_run_except_apply
from loomwork.orchestrator.landing.checkout import commit_uncommitted_changes, find_uncommitted_changes
from loomwork.orchestrator.landing.fast_forward import fast_forward_checkout
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, ProjectSource, open_goal_registry
from loomwork.orchestrator.operations.review_runs import execute_grading_run, finish_review
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.preparation import get_exempt_paths
from loomwork.orchestrator.run.start_point import locate_work
from loomwork.orchestrator.run.tick_audit import audit_ticks, read_current_tasks
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.client import Git
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository

if TYPE_CHECKING:
    from loomwork.orchestrator.run.lifecycle import JournalEntryCallback
    from loomwork.orchestrator.supervisor.final_evaluation import FinalEvaluation


@dataclass(frozen=True)
class ApplyResult:
    branch: str
    commit: str  # HEAD after the operation
    was_applied: bool = field(metadata=alias("applied"))  # False if HEAD already contained the work
    was_regraded: bool = field(metadata=alias("regraded"))
    # Ids of the goal's tasks that are not done.
    unfinished_task_ids: list[str] = field(metadata=alias("unfinished"))

    def __str__(self) -> str:
        regrade_note = ", graded with your new commits" if self.was_regraded else ""
        lines = [
            f"Merged {self.branch}{regrade_note}. HEAD is {self.commit[:7]}."
            if self.was_applied
            else f"The work of {self.branch} is in HEAD already."
        ]
        if task_count := len(self.unfinished_task_ids):
            lines.append(f"{task_count} of the goal's tasks are not done; see `loomwork status`.")
        return "\n".join(lines)


async def apply_result_branch(
    source: ProjectSource, goal: str | None, on_entry: JournalEntryCallback, stop_event: anyio.Event
) -> ApplyResult:
    async with open_goal_registry(source) as registry:
        run, repository = registry.find_last_run(goal), registry.project.repository
        run = await finish_review(registry, run, on_entry, stop_event)
        with registry.project.lock_goal(run.goal):
            branch, history = registry.read_result_branch(run), await registry.load_history(run)
            head = branch.repository.resolve_head()
            start_point = locate_work(branch, head, history, history.landed_task_ids)
            reopened_task_ids = audit_ticks(
                branch, head, start_point, history, read_current_tasks(repository.root / run.path)
            ).reasons_by_task
        if (tip := start_point.tip).commit == head.commit:
            if start_point.dropped_task_ids or not any(task.commit for task in history.tasks_by_id.values()):
                raise InvalidRequestError(
                    f"Nothing has landed on {run.branch}.", next_step=f"Run the goal: {run.command}"
                )
            return ApplyResult(
                run.branch,
                head.commit,
                was_applied=False,
                was_regraded=False,
                unfinished_task_ids=_list_unfinished_tasks(history, reopened_task_ids),
            )
        was_met = (await registry.store.run_query(partial(read_last_run_except_apply, goal=run.goal))).is_met
        needs_regrade = (
            was_met != run.is_met  # an earlier `apply` was interrupted or rejected the merge
            or bool(start_point.removed_base or history.landed_task_ids.intersection(reopened_task_ids))
            or not (branch.tip and branch.tip.commit == tip.commit == branch.get_commit_and_worktree()[0])
            or not branch.repository.is_ancestor(head.commit, tip.commit)
        )
        if needs_regrade:
            # The merge with HEAD goes through the merge train, and lands on the result branch.
            result = await execute_grading_run(registry, run, RunMode.APPLY, on_entry, stop_event)
            final_evaluation = result.outcome.final_evaluation
            assert final_evaluation
            branch, history = registry.read_result_branch(run), await registry.load_history(run)
            _require_passing_evaluation(final_evaluation, run, history, reopened_task_ids, was_met=was_met)
        assert branch.tip
        with registry.project.lock_goal(run.goal):
            _require_unchanged_state(registry, run, head, branch.tip)
            _fast_forward_head(repository, head, branch.tip, run)
    return ApplyResult(
        run.branch,
        branch.tip.commit,
        was_applied=True,
        was_regraded=needs_regrade,
        unfinished_task_ids=_list_unfinished_tasks(history, reopened_task_ids),
    )


def _require_unchanged_state(registry: GoalRegistry, run: RunRecord, head: Revision, tip: Revision) -> None:
    branch = registry.read_result_branch(run)
    if branch.repository.resolve_head().commit != head.commit:
        reason = "HEAD moved"
    elif branch.tip != tip:
        reason = f"{run.branch} moved"
    elif any(command.action.is_immediate for command in registry.get_command_inbox(run).list_commands()):
        reason = "you approved or rejected a task"
    else:
        return
    raise LoomworkError(
        f"Nothing was merged: {reason} during the operation.", next_step="Run `loomwork apply` again."
    )


def _list_unfinished_tasks(history: GoalHistory, reopened_task_ids: Collection[str]) -> list[str]:
    return [
        task.id
        for task in history.tasks_by_id.values()
        if (task.state is not TaskStatus.DONE and not history.is_optional_task(task))
        or task.id in reopened_task_ids
    ]


def _require_passing_evaluation(
    final_evaluation: FinalEvaluation,
    run: RunRecord,
    history: GoalHistory,
    reopened_task_ids: Collection[str],
    *,
    was_met: bool,
) -> None:
    """Raise if the merge is rejected. The goal's checks and its metric must pass only if `was_met`.

    The tasks in `reopened_task_ids` are exempt, since the user reverted or changed them.
    """
    rejections = [
        *final_evaluation.regressions_by_task.values(),
        final_evaluation.goal_rejection if was_met or not final_evaluation.contains_user_head else None,
    ]
    if was_met:
        broken_tasks = (
            task for task in history.tasks_by_id.values() if task.commit and not task.state.has_landed
        )
        rejections += (
            RejectedVerdict(
                RejectionKind.CHECK_FAILED, f"the task {get_task_handle(task.id)} no longer passes"
            )
            for task in broken_tasks
            if task.id not in reopened_task_ids
        )
        if shortfall := final_evaluation.metric_shortfall:
            rejections.append(RejectedVerdict(RejectionKind.NO_GAIN, shortfall))
    if rejection := next(filter(None, rejections), None):
        raise LoomworkError(
            f"Nothing was merged. With your new commits, {run.branch} does not pass: {rejection.reason}.",
            evidence=rejection.evidence,
            next_step=f"Let an agent fix the failure: {run.command}",
        )


def _fast_forward_head(repository: Repository, head: Revision, tip: Revision, run: RunRecord) -> None:
    changed_paths = find_uncommitted_changes(repository, get_exempt_paths(run.path)).changed_paths
    uncommitted_revision = (
        commit_uncommitted_changes(repository, head, changed_paths) if changed_paths else head
    )
    if uncommitted_revision == head or not repository.is_ancestor(uncommitted_revision.commit, tip.commit):
        fast_forward_checkout(repository.root, tip)
        return
    # `tip` already contains exactly these uncommitted changes. Move HEAD onto them so that git can merge.
    git = Git(repository.root, options=())
    index_tree = git.read_output("write-tree")
    git.run("reset", "--quiet", "--mixed", uncommitted_revision.commit)
    try:
        fast_forward_checkout(repository.root, tip)
    except LoomworkError:
        git.run("reset", "--quiet", "--soft", head.commit)
        git.run("read-tree", "--reset", index_tree)
        raise
