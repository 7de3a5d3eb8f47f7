"""Brings the slots, the goal file, the result branch and the journal into agreement at the start of a run."""

from dataclasses import dataclass, replace

from loomwork.orchestrator.inbox.command_inbox import CommandInbox
from loomwork.orchestrator.journal.events import CommandAction
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.landing.checkout import (
    commit_uncommitted_changes,
    skip_uncommitted_changes_commit,
)
from loomwork.orchestrator.landing.rebase import replay_commits
from loomwork.orchestrator.landing.result_branch import ResultBranch, get_start_ref
from loomwork.orchestrator.run.config_builder import RunMode
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.preparation import PreparedRun
from loomwork.orchestrator.run.start_point import RunStartPoint, find_start_point
from loomwork.orchestrator.run.state_restoration import restore_run_state
from loomwork.orchestrator.supervisor.state import CATCH_UP_ID_PREFIX, RunState, is_generated_task_id
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.pool.pool import WorktreePool


@dataclass(frozen=True)
class RestoredRun:
    run_state: RunState
    start_point: RunStartPoint
    ticked_task_ids: set[str]  # the checkboxes that are ticked now
    replayed_commits: dict[str, str]  # the new commit id by the old one, if the branch is rebased
    notices: list[str]


def restore_run(
    prepared_run: PreparedRun,
    pool: WorktreePool,
    branch: ResultBranch,
    history: GoalHistory,
    goal_tracker: GoalTracker,
    inbox: CommandInbox,
) -> RestoredRun:
    """Save the work left in slots, and reconcile the goal file, the branch and the journal."""
    config, is_review = prepared_run.config, prepared_run.request.mode is RunMode.REVIEW
    branch.clear_stale_locks()
    notices = [
        f"The work in {slot} could not be saved, so that slot is kept." for slot in pool.recover_slots()
    ]
    is_apply = prepared_run.request.mode is RunMode.APPLY
    start = None if is_apply else pool.repository.resolve_revision(get_start_ref(branch.goal))
    head = start or pool.repository.resolve_head()
    if prepared_run.settings.dirty == "include" and prepared_run.uncommitted.changed_paths:
        head = commit_uncommitted_changes(pool.repository, head, prepared_run.uncommitted.changed_paths)
    elif (
        is_review
        and branch.base
        and skip_uncommitted_changes_commit(pool.repository, branch.base).commit == head.commit
    ):
        head = branch.base  # the last run may have included uncommitted changes
    start_point = find_start_point(branch, head, config.goal, history, prepared_run.request.recovery)
    if is_review and not _is_catch_up_reviewed(history):
        # The user's new commits must not prevent a review. `apply` or the next run grades that merge.
        start_point = replace(start_point, catch_up_snapshot=None, removed_base=None)
    # These commands are stored before the branch is adopted, which erases the evidence of the rebase.
    for landing in start_point.rejected_landings:
        inbox.enqueue_command(TaskCommand(CommandAction.REJECT, landing.task, commit=landing.commit))
    run_state = restore_run_state(branch, config, goal_tracker, head, start_point, history)
    goal_tracker.save_text_hashes(run_state.tasks.values())
    replayed_commits: dict[str, str] = {}
    if removed_base := start_point.removed_base:
        branch.replayed_tip, replayed_commits = replay_commits(
            pool.repository, removed_base, start_point.tip, head
        )
        notices.append(
            f"HEAD no longer contains {removed_base.commit[:7]}, the base of {branch.name}. "
            "Only the branch's own commits are replayed onto HEAD."
        )
    if not prepared_run.is_remote:
        task_count = max(1, len(run_state.unlanded_task_ids))
        pool.check_disk_space(min(config.worker_count, task_count), min(config.lane_count, task_count))
    # A first run skips this: the supervisor creates its branch after validating the base and the goal.
    if branch.tip or start_point.dropped_task_ids:
        goal_tracker.sync_checkboxes(run_state.done_task_ids)
        branch.reset_branch(start_point.base, start_point.tip)
    if branch.tip:
        ticked_task_ids = set(run_state.done_task_ids)
    else:
        ticked_task_ids = {task.id for task in config.goal.tasks if task.is_ticked}
    return RestoredRun(run_state, start_point, ticked_task_ids, replayed_commits, notices)


def _is_catch_up_reviewed(history: GoalHistory) -> bool:
    """Return whether the merge with the user's commits is itself what the user is asked to approve."""
    return any(
        is_generated_task_id(task_id, CATCH_UP_ID_PREFIX)
        and task_id in history.tasks_by_id
        and review.request
        for task_id, review in history.user_reviews_by_task.items()
    )
