"""Builds the initial `RunState` from the goal file, git and the journal, for a first run or a restart."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from loomwork.graders.gate.verdicts import ProofLevel, RejectedVerdict, RejectionKind
from loomwork.graders.merge.conflicts import parse_conflicts
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.task_lookup import build_unknown_task_error, find_task_id
from loomwork.orchestrator.journal.events import CandidateLanded, TaskStatus
from loomwork.orchestrator.journal.queries import LANDED_VERDICT, AttemptRecord, GoalHistory, TaskRecord
from loomwork.orchestrator.landing.commits import Landing, has_new_verify
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.run.goal_tracker import GoalTracker, create_goal_task
from loomwork.orchestrator.run.metric_restoration import (
    create_search_tasks,
    forget_discarded_change,
    recover_measurement,
    restore_metric_progress,
)
from loomwork.orchestrator.run.review_restoration import (
    ReviewRestorer,
    create_attempt_item,
    hash_approval_settings,
)
from loomwork.orchestrator.run.start_point import RunStartPoint
from loomwork.orchestrator.run.tick_audit import REVERTED_REASON, TickAudit, audit_ticks
from loomwork.orchestrator.supervisor.attempt_results import INTERRUPTED_NOTE, QueueItem
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.plan_steps import expand_task_steps
from loomwork.orchestrator.supervisor.state import (
    CATCH_UP_ID_PREFIX,
    RunState,
    TaskOrigin,
    TaskState,
    build_generated_task_id,
)
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository

# A snapshot is graded again, without a new attempt, if it has no verdict, or one that a new `allow:` line,
# a working reviewer or another setting may change.
_REGRADABLE_VERDICTS = (
    None,
    RejectionKind.INVALID_CONTENT,
    RejectionKind.PROTECTED,
    RejectionKind.UNREVIEWED,
    RejectionKind.SUSPECT,
    RejectionKind.UNPROVED,
)


def restore_run_state(
    branch: ResultBranch,
    config: RunConfig,
    goal_tracker: GoalTracker,
    head: Revision,
    start_point: RunStartPoint,
    history: GoalHistory,
) -> RunState:
    repository, catch_up_snapshot = branch.repository, start_point.catch_up_snapshot
    audit = audit_ticks(branch, head, start_point, history, config.goal.tasks)
    base, tip = (head, head) if catch_up_snapshot else (start_point.base, start_point.tip)
    run_state = RunState(
        base,
        tip,
        config.max_attempts,
        landings=start_point.landings,
        is_goal_judged=bool(history.attempts_by_task),
        settings_hash=hash_approval_settings(config),
        metric=restore_metric_progress(config, history),
    )
    landings_by_task = {landing.task: landing for landing in start_point.landings}
    task_states = list(create_task_states(config, goal_tracker, history))
    task_states += create_search_tasks(config.goal, history, start_point.landings)
    if catch_up_snapshot:
        catch_up_task = _create_catch_up_task(repository, head, start_point.tip, catch_up_snapshot)
        task_states.insert(0, TaskState(catch_up_task, TaskOrigin.CATCH_UP))
    review_restorer = ReviewRestorer(
        branch, history, run_state, start_point, has_workers=bool(config.worker_count)
    ).adopt_renumbered_rejections(task_states)
    task_states += review_restorer.create_generated_tasks({task_state.task.id for task_state in task_states})
    queue_items: list[QueueItem] = []
    for task_state in task_states:
        task_id = task_state.task.id
        landing, record = landings_by_task.get(task_id), history.tasks_by_id.get(task_id)
        task_state.review = review_restorer.find_review(task_state)
        if landing and (removal := task_state.review.removal) and landing.attempt < removal.attempt:
            landing = None  # an earlier commit of a task whose last commit has left the branch
        all_attempts = history.attempts_by_task.get(task_id, [])
        attempts = [attempt for attempt in all_attempts if attempt.verdict != RejectionKind.SUPERSEDED]
        task_state.last_attempt_number = max((attempt.number for attempt in all_attempts), default=0)
        is_changed = task_id in audit.changed_task_ids or _has_task_changed(task_state, landing, record)
        if task_id not in start_point.dropped_task_ids and not is_changed:
            _restore_task_status(task_state, landing, record, audit)
        if not task_state.status.has_landed:
            can_regrade = not review_restorer.is_decided_by_user(task_state)
            item = _restore_snapshot(repository, task_state, attempts, can_regrade=can_regrade)
            forget_discarded_change(task_state, attempts)
            review_restorer.restore_task(task_state, is_changed=is_changed)
            is_catch_up = task_state.origin is TaskOrigin.CATCH_UP
            if (
                is_catch_up
                and catch_up_snapshot
                and (can_regrade or not config.worker_count)
                and task_id not in run_state.saved_items
                and not (task_state.previous_snapshot and config.worker_count)
            ):
                queue_items.append(QueueItem(task_id, 0, catch_up_snapshot))
            elif (
                item
                and config.worker_count
                and not is_changed
                and goal_tracker.is_attempt_current(task_state, item.attempt)
            ):
                queue_items.append(item)
        run_state.add_task(task_state)
        if landing and _is_landing_unjournaled(landing, attempts):
            run_state.add_events(
                *recover_measurement(landing), CandidateLanded(task_id, landing.attempt, landing.commit)
            )
        elif landing and task_state.status.has_landed and task_state.review.is_unlanded:
            run_state.add_events(CandidateLanded(task_id, 0, landing.commit))
    review_restorer.sort_saved_items()
    if config.selected_tasks:
        _hold_unselected_tasks(run_state, config.selected_tasks)
    for item in queue_items:
        task_state = run_state.tasks[item.task_id]
        if run_state.unlanded_task_ids.isdisjoint(task_state.task.after) and not task_state.is_held:
            run_state.enqueue_item(item)
    run_state.recompute_skipped_tasks()
    return run_state


def _is_landing_unjournaled(landing: Landing, attempts: Sequence[AttemptRecord]) -> bool:
    """Return whether the last run was killed after it moved the branch, but before it journaled that."""
    return (
        bool(attempts) and attempts[-1].number == landing.attempt and attempts[-1].verdict != LANDED_VERDICT
    )


def create_task_states(
    config: RunConfig, goal_tracker: GoalTracker, history: GoalHistory
) -> Iterator[TaskState]:
    """Yield the tasks of the goal and of its saved plans. Yield none if the run has yet to plan the goal."""
    goal_task = create_goal_task(config.goal)
    planned_tasks = () if config.goal.tasks or config.goal.metric else goal_tracker.get_plan_steps(goal_task)
    for task_state in (
        *map(TaskState, config.goal.tasks),
        *(TaskState(task, TaskOrigin.PLANNED) for task in planned_tasks),
    ):
        if task_state.task.id in history.attempts_by_task and (
            steps := goal_tracker.get_plan_steps(task_state.task)
        ):
            subtasks, task_state.task = expand_task_steps(task_state.task, steps)
            task_state.can_split = False
            yield from subtasks
        yield task_state
    needs_plan = config.task_to_plan and (config.is_plan_only or goal_task.id not in history.attempts_by_task)
    if not (config.goal.tasks or planned_tasks or needs_plan or config.goal.metric):
        yield TaskState(goal_task, TaskOrigin.WHOLE_GOAL, can_split=False)


def _hold_unselected_tasks(run_state: RunState, selected_names: Iterable[str]) -> None:
    """Hold each unlanded task that is neither in `selected_names` nor a prerequisite of such a task."""
    titles_by_task = {task_id: task_state.task.title for task_id, task_state in run_state.tasks.items()}
    pending_ids, selected_ids = [], set()
    for name in selected_names:
        if not (task_id := find_task_id(name, titles_by_task)):
            raise build_unknown_task_error(name, titles_by_task)
        pending_ids.append(task_id)
    while pending_ids:
        if (task_id := pending_ids.pop()) not in selected_ids and task_id in run_state.unlanded_task_ids:
            selected_ids.add(task_id)
            pending_ids += run_state.tasks[task_id].task.after
    unselected_ids = run_state.unlanded_task_ids - selected_ids
    for task_id, task_state in run_state.tasks.items():
        if task_id in unselected_ids and task_state.origin is not TaskOrigin.CATCH_UP:
            run_state.hold_task(task_state, "--only excludes the task")


def _create_catch_up_task(repository: Repository, head: Revision, tip: Revision, snapshot: Snapshot) -> Task:
    changes = repository.list_changes(snapshot.parent.tree, snapshot.work.tree)
    digest = hashlib.sha256((head.commit + tip.commit).encode()).hexdigest()
    return Task(
        build_generated_task_id(CATCH_UP_ID_PREFIX, digest),
        f"Merge the work so far with commit {head.commit[:7]}",
        details="HEAD has the user's newest commits, and the work done so far on this goal is on top of it. "
        "Make the two work together. Start nothing new.",
        # The branch's changes to protected files passed the tamper check when they landed.
        allow=tuple(f"/{change.path}" for change in changes),
    )


def _has_task_changed(task_state: TaskState, landing: Landing | None, record: TaskRecord | None) -> bool:
    """Return whether an unticked task differs from the one that `landing` or `record` was made for.

    The id alone cannot tell: an explicit id survives edits, and renumbering moves ids to other tasks.
    """
    task = task_state.task
    if task.is_ticked:
        return False
    if landing:
        return landing.text_hash not in (None, task_state.text_hash) or has_new_verify(task, landing)
    if record is None or record.title == task.title:
        return False
    return record.title != SecretRedactor(os.environ).redact_text(task.title)  # the journal redacts titles


def _restore_task_status(
    task_state: TaskState, landing: Landing | None, record: TaskRecord | None, audit: TickAudit
) -> None:
    """Set the status of `task_state` from the branch's `landing`, the journal's `record` and `audit`."""
    task = task_state.task
    if task.id in audit.reverted_by_task:
        # The landing stays in the journal, so that a revert of the revert is recognized.
        task_state.landing, task_state.reason = audit.reverted_by_task[task.id], REVERTED_REASON
        task_state.prompt_notes = (f"Commit {task_state.commit} did this task, and has been reverted.",)
        return
    if task.id in audit.reapplied_by_task and not (record and record.state.has_landed):
        task_state.landing, task_state.status = audit.reapplied_by_task[task.id], TaskStatus.LANDED
        return
    if task.id in audit.user_ticked_task_ids:
        task_state.status = TaskStatus.DONE
        return
    is_unticked = task.can_be_ticked and not task.is_ticked
    if record and record.commit and not landing and (not is_unticked or record.state is TaskStatus.LANDED):
        landing = Landing(  # the commit has been merged into HEAD
            task.id,
            0,
            (),
            commit=record.commit,
            proof_level=ProofLevel(record.proof_level or ProofLevel.UNPROVED),
            proof_tests=tuple(record.proof_tests),
        )
    if not landing:
        task_state.status = TaskStatus.DONE if task.is_ticked else TaskStatus.OPEN
    elif not record or record.commit != landing.commit:
        task_state.landing = landing
        task_state.status = TaskStatus.DONE if landing.proofs else TaskStatus.LANDED
    else:
        # Only the journal records that a task was proved, reviewed or reopened after it landed.
        proof_level = ProofLevel(record.proof_level or landing.proof_level)
        task_state.landing = replace(landing, proofs=tuple(record.proofs), proof_level=proof_level)
        task_state.reason = record.reason
        if record.state.has_landed:
            task_state.status = record.state
        else:
            task_state.last_rejection = RejectedVerdict(
                RejectionKind.CHECK_FAILED, record.reason or "the task's verify no longer passes"
            )


def _restore_snapshot(
    repository: Repository, task_state: TaskState, attempts: Sequence[AttemptRecord], *, can_regrade: bool
) -> QueueItem | None:
    """Set the latest snapshot and rejection of `task_state` from `attempts`, which is oldest first.

    Return a queue item if `can_regrade` is true and that snapshot can be graded without a new attempt.
    """
    for attempt in reversed(attempts):
        if attempt.verdict == LANDED_VERDICT:
            break
        was_finished = (
            attempt.exit_status is not None and not AgentExitStatus(attempt.exit_status).is_interruption
        )
        if not task_state.previous_snapshot and (snapshot := repository.resolve_snapshot(attempt.ref)):
            snapshot = replace(snapshot, conflicts=parse_conflicts(attempt.conflicted_paths))
            task_state.previous_snapshot = snapshot
            is_gradable = was_finished and AgentExitStatus(attempt.exit_status or "").is_gradable
            if can_regrade and is_gradable and attempt.verdict in _REGRADABLE_VERDICTS:
                return create_attempt_item(attempt, snapshot)
            task_state.prompt_notes = () if was_finished else (INTERRUPTED_NOTE,)
        if attempt.verdict:
            task_state.last_rejection = RejectedVerdict(
                RejectionKind(attempt.verdict), attempt.reason or "", attempt.evidence or ""
            )
        if attempt.verdict and task_state.previous_snapshot:
            break
    return None
