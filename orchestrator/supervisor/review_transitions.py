"""The transitions of `RunState` for work that lands without an agent: approved snapshots, and rebuilds."""

from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.task_lookup import format_task_handles
from loomwork.orchestrator.journal.events import LandingRemoved, TaskStatus, WaitKind
from loomwork.orchestrator.journal.reviews import ReviewStage
from loomwork.orchestrator.landing.rebuild import BranchCommit, RebuildPlan
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.state import (
    KEPT_COMMIT_ID_PREFIX,
    LANDED_REASON,
    RunState,
    TaskOrigin,
    TaskState,
    build_generated_task_id,
)

REPLAY_REASON = "the task's commit is graded again, since the result branch is being rebuilt"
_MANUAL_REASON = "this task is yours to do"


def create_kept_commit_task(commit: BranchCommit) -> TaskState:
    """Return a task for a commit that belongs to none, so that a rebuild cannot drop the commit unnoticed."""
    short_id = commit.snapshot.work.commit[:7]
    task = Task(
        build_generated_task_id(KEPT_COMMIT_ID_PREFIX, commit.snapshot.work.commit),
        f"Keep commit {short_id}: {commit.subject}",
        details="That commit was on the result branch, from which the user has since removed other work. "
        "Make its change work without that work. Start nothing new.",
        allow=tuple(f"/{path}" for path in commit.changed_paths),
    )
    return TaskState(task, TaskOrigin.WHOLE_GOAL, can_split=False)


def create_replay_item(task_id: str, commit: BranchCommit) -> QueueItem:
    # The attempt is 0, so that the verdict does not replace that of the attempt which first landed.
    return QueueItem(task_id, 0, commit.snapshot, original_commit=commit)


def start_rebuild(run_state: RunState, task_id: str, plan: RebuildPlan) -> None:
    """Move the tip to `plan.tip`, and reopen the task and the tasks of the later commits."""
    if catch_up_task := run_state.catch_up_task:
        run_state.dequeue_task(catch_up_task.task.id)
        run_state.set_status(catch_up_task, TaskStatus.DONE, "the result branch is rebuilt on that commit")
    run_state.base, run_state.tip = plan.base, plan.tip
    run_state.landings = list(plan.remaining_landings)
    for landing in plan.remaining_landings:
        task_state = run_state.tasks.get(landing.task)
        if (
            task_state
            and task_state.status is TaskStatus.DONE
            and task_state.commit == landing.commit
            and not landing.proofs
        ):
            # It was ticked when a later commit made the goal's verify pass.
            task_state.landing = landing
            run_state.set_status(task_state, TaskStatus.LANDED, LANDED_REASON)
    if task_id in run_state.tasks:
        _remove_landing(run_state, run_state.tasks[task_id], plan.removed_commit, None)
    replay_items = [_create_item_and_task(run_state, commit) for commit in plan.later_commits]
    # An earlier rebuild may still be in progress. Its remaining commits come after these.
    earlier_items = (*run_state.merge_train, *run_state.saved_items.values())
    replay_items += (item for item in earlier_items if item.original_commit)
    items_by_task = {item.task_id: item for item in replay_items}
    run_state.merge_train = [item for item in run_state.merge_train if not item.original_commit]
    run_state.saved_items = items_by_task | run_state.saved_items
    run_state.deferred_task_ids, run_state.has_rebuilt = set(), True
    for index, item in enumerate(items_by_task.values()):
        assert item.original_commit
        _remove_landing(run_state, run_state.tasks[item.task_id], item.original_commit, index)


def _create_item_and_task(run_state: RunState, commit: BranchCommit) -> QueueItem:
    if commit.landing:
        return create_replay_item(commit.landing.task, commit)
    task_state = create_kept_commit_task(commit)
    if task_state.task.id not in run_state.tasks:
        run_state.add_task(task_state)
    return create_replay_item(task_state.task.id, commit)


def _remove_landing(
    run_state: RunState, task_state: TaskState, commit: BranchCommit, replay_index: int | None
) -> None:
    attempt = commit.landing.attempt if commit.landing else 0
    run_state.add_events(
        LandingRemoved(
            task_state.task.id, commit.snapshot.work.commit, attempt, task_state.text_hash, replay_index
        )
    )
    task_state.landing, task_state.previous_snapshot = None, commit.snapshot
    task_state.counted_attempts, task_state.last_rejection = 0, None
    if replay_index is not None:
        run_state.set_status(task_state, TaskStatus.OPEN, REPLAY_REASON)


def is_rebuilding(run_state: RunState) -> bool:
    """Return whether the tip lacks commits that are about to land again."""
    return any(item.original_commit for item in run_state.merge_train)


def enqueue_saved_items(run_state: RunState, *, has_workers: bool) -> None:
    """Move the saved items whose prerequisites have landed into the merge train.

    Replayed commits go ahead of new work, and keep their order. An item of new work whose prerequisite has
    left the branch is saved until that prerequisite lands again.
    """
    if not run_state.has_rebuilt and not run_state.saved_items:
        return
    for item in list(run_state.merge_train):
        if not run_state.unlanded_task_ids.isdisjoint(run_state.tasks[item.task_id].task.after):
            run_state.merge_train.remove(item)
            run_state.saved_items[item.task_id] = item
    replayed_items = [item for item in run_state.merge_train if item.original_commit]
    other_items = [item for item in run_state.merge_train if not item.original_commit]
    is_revising = has_workers and bool(run_state.deferred_task_ids) and _is_revising(run_state)
    for task_id, item in list(run_state.saved_items.items()):
        task_state = run_state.tasks[task_id]
        missing_ids = run_state.unlanded_task_ids.intersection(task_state.task.after)
        if not missing_ids and not (is_revising and task_id in run_state.deferred_task_ids):
            (replayed_items if item.original_commit else other_items).append(
                run_state.saved_items.pop(task_id)
            )
        elif not missing_ids.isdisjoint(replayed_item.task_id for replayed_item in replayed_items):
            break
        elif missing_ids and task_state.reason != (reason := _describe_missing(missing_ids)):
            run_state.set_status(task_state, TaskStatus.OPEN, reason)
    run_state.merge_train = replayed_items + other_items


def _describe_missing(prerequisite_ids: set[str]) -> str:
    return f"its work is kept, and waits for the prerequisite {format_task_handles(prerequisite_ids)}"


def defer_replay(run_state: RunState, item: QueueItem) -> bool:
    """Save a failing replay until the tasks that are being revised have landed, since it may need them.

    Return False, and change nothing, if `item` is not a replay or no task is being revised.
    """
    if not (item.original_commit and _is_revising(run_state)):
        return False
    run_state.merge_train.remove(item)
    run_state.saved_items[item.task_id] = item
    run_state.deferred_task_ids.add(item.task_id)
    return True


def _is_revising(run_state: RunState) -> bool:
    return any(
        task_state.can_start and (removal := task_state.review.removal) and removal.replay_index is None
        for task_state in run_state.iterate_unblocked_tasks(run_state.unlanded_task_ids)
    )


def request_manual_confirmations(run_state: RunState) -> None:
    """Put each manual task whose prerequisites have landed into the user's inbox."""
    for task_state in run_state.iterate_unblocked_tasks(run_state.manual_task_ids):
        if (
            task_state.status is TaskStatus.OPEN
            and not task_state.is_held
            and task_state.review.stage not in (ReviewStage.APPROVED, ReviewStage.REPLAY)
        ):
            rejection = task_state.last_rejection
            reason = f"{_MANUAL_REASON}, and {rejection.reason}" if rejection else _MANUAL_REASON
            run_state.request_input(task_state, WaitKind.MANUAL, reason)
