"""Keeps one open task for each agent that searches for a gain in the goal's metric. No I/O.

A search task is attempted until one of its changes lands, so each gain has its own task and commit.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import TaskStatus, WaitKind
from loomwork.orchestrator.journal.metric_events import SEARCH_ID_PREFIX
from loomwork.orchestrator.journal.reviews import ReviewStage
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import AttemptSpec
from loomwork.orchestrator.supervisor.metric_state import (
    ConcurrentSearch,
    MetricBriefing,
    MetricProgress,
)
from loomwork.orchestrator.supervisor.review_transitions import is_rebuilding
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState

_MAX_FOCUS_PATHS = 10
_TARGET_REASON = "the metric has reached its target"
_OPTIMUM_REASON = "the metric has its best possible value"
_TIME_LIMIT_REASON = "the time for the search has expired"


def create_search_task(task_id: str, title: str) -> TaskState:
    return TaskState(Task(task_id, title), TaskOrigin.SEARCH, can_split=False)


def update_search(
    run_state: RunState, config: RunConfig, *, is_expired: bool, budget_reason: str | None
) -> list[str]:
    """Open or skip search tasks. Return the ids of the tasks whose attempts must be cancelled."""
    progress = run_state.metric
    if not progress or is_rebuilding(run_state):
        return []
    success_reason = (
        _TARGET_REASON if progress.is_at_target else _OPTIMUM_REASON if progress.is_at_optimum else None
    )
    stop_reason = success_reason or (_TIME_LIMIT_REASON if is_expired else None)
    remaining_count = config.max_attempts * config.worker_count - progress.attempts_without_gain
    stall_reason = (
        f"{progress.attempts_without_gain} attempts in a row brought no gain"
        if remaining_count <= 0
        else None
    )
    end_reason = stop_reason or budget_reason or stall_reason
    progress.end_reason = end_reason if config.can_search else None
    is_active = config.can_search and not (end_reason or run_state.unlanded_required_ids)
    vacancy_count = min(config.worker_count, remaining_count) if is_active else 0
    can_retry = config.can_search and not (stop_reason or budget_reason)
    busy_ids = run_state.in_flight_task_ids.union(run_state.saved_items)
    user_item_ids = {item.task_id for item in run_state.merge_train if item.is_user_approved}.union(
        run_state.saved_items
    )
    cancelled_ids = []
    skip_reason = progress.end_reason or "no further search is needed now"
    for task_state in sorted(_list_search_tasks(run_state), key=lambda state: state.task.id not in busy_ids):
        task_id = task_state.task.id
        if stop_reason and task_id in busy_ids - user_item_ids:
            run_state.dequeue_task(task_id)
            run_state.set_status(task_state, TaskStatus.SKIPPED, skip_reason)
            cancelled_ids.append(task_id)
        elif (
            task_id in busy_ids
            or vacancy_count > 0
            or (can_retry and task_state.review.stage is ReviewStage.RETRY)
        ):
            vacancy_count -= 1
        elif (rejection := task_state.last_rejection) and task_state.approvable_item and not success_reason:
            run_state.request_input(task_state, WaitKind.APPROVAL, rejection.reason)
        else:
            run_state.set_status(task_state, TaskStatus.SKIPPED, skip_reason)
    if not _can_busy_tasks_suffice(progress, run_state, busy_ids):
        for _ in range(vacancy_count):
            _open_task(run_state, config)
    _assign_focus_paths(progress, _list_search_tasks(run_state), busy_ids)
    return cancelled_ids


def _list_search_tasks(run_state: RunState, status: TaskStatus = TaskStatus.OPEN) -> list[TaskState]:
    task_states = run_state.iterate_unblocked_tasks(run_state.search_task_ids)
    return [task_state for task_state in task_states if task_state.status is status]


def _can_busy_tasks_suffice(progress: MetricProgress, run_state: RunState, busy_ids: set[str]) -> bool:
    """Return whether a new task may be wasted.

    For a linter, each file with findings belongs to a busy task. For another metric, a change that is being
    graded may reach the target.
    """
    reading = progress.tip.reading
    if not (reading and reading.is_linter_summary and reading.named_paths):
        return progress.target is not None and bool(run_state.merge_train)
    assigned_paths = {
        path
        for state in _list_search_tasks(run_state)
        if state.task.id in busy_ids
        for path in state.focus_paths
    }
    return assigned_paths.issuperset(reading.named_paths)


def _open_task(run_state: RunState, config: RunConfig) -> None:
    if skipped_states := _list_search_tasks(run_state, TaskStatus.SKIPPED):
        run_state.set_status(skipped_states[0], TaskStatus.OPEN)
        return
    task_ids = (f"{SEARCH_ID_PREFIX}{number}" for number in count(len(run_state.search_task_ids) + 1))
    task_id = next(task_id for task_id in task_ids if task_id not in run_state.tasks)
    run_state.add_task(create_search_task(task_id, config.goal.title))


def _assign_focus_paths(
    progress: MetricProgress, task_states: Sequence[TaskState], busy_ids: set[str]
) -> None:
    """Divide the files that the metric's output names, so that two agents do not find the same gain."""
    new_states = [
        state for state in task_states if state.task.id not in busy_ids and not state.previous_snapshot
    ]
    if not new_states:
        return
    named_paths = progress.tip.reading.named_paths if progress.tip.reading else ()
    for task_state in new_states:
        task_state.focus_paths = ()
    claimed_paths = {path for state in task_states for path in (*state.focus_paths, *state.reserved_paths)}
    free_paths = sorted(
        (path for path in named_paths if path not in claimed_paths),
        key=progress.failure_counts_by_path.__getitem__,
    )
    share_size = min(_MAX_FOCUS_PATHS, math.ceil(len(named_paths) / len(task_states)))
    for index, task_state in enumerate(new_states):
        task_state.focus_paths = tuple(free_paths[index :: len(new_states)][:share_size])


def add_metric_briefing(run_state: RunState, spec: AttemptSpec) -> AttemptSpec:
    if not (progress := run_state.metric):
        return spec
    task_state = run_state.tasks[spec.task.id]
    briefing = MetricBriefing(
        progress.create_event(), progress.tip.reading.output if progress.tip.reading else ""
    )
    if task_state.origin is not TaskOrigin.SEARCH:
        return replace(spec, metric_briefing=briefing)
    activities = progress.actions_by_task | {item.task_id: item.explanation for item in run_state.merge_train}
    open_states = _list_search_tasks(run_state)
    briefing = replace(
        briefing,
        is_search=True,
        focus_paths=task_state.focus_paths,
        agent_index=open_states.index(task_state),
        concurrent_searches=tuple(
            ConcurrentSearch(state.task.id, state.focus_paths, activities.get(state.task.id, ""))
            for state in open_states
            if state is not task_state
        ),
    )
    # All search tasks have the same text, from which `concurrent_tasks` would predict the same files.
    return replace(spec, metric_briefing=briefing, is_last_task=False, concurrent_tasks=())
