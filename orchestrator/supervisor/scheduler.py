"""Selects the tasks to start next, and builds the specifications of their attempts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from loomwork.graders.gate.verdicts import RejectedVerdict
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.supervisor.budget import BudgetReservation
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import AttemptSpec, ConcurrentTask, LandedPrerequisite
from loomwork.orchestrator.supervisor.state import RunState, TaskState

MIN_OVERLAP_PROBABILITY = 0.1  # see `benchmarks/overlap.py`
_MAX_DEFERRED_TASKS = 8  # bounds the predictions that one decision needs


def compute_priority_order(run_state: RunState, config: RunConfig) -> list[str]:
    """Return the task ids by descending critical path length, then in file order.

    The critical path bounds the duration of the run. A serial run uses file order alone.
    """
    if config.is_serial:
        return list(run_state.tasks)
    path_lengths = run_state.dependency_graph.compute_path_lengths()
    return sorted(run_state.tasks, key=lambda task_id: -path_lengths[task_id])


def count_free_slots(run_state: RunState, config: RunConfig) -> int:
    """Return the number of attempts that may start now."""
    running_count = len(run_state.running_attempts)
    in_flight_count = running_count + len(run_state.merge_train)
    # Backpressure: work that starts far ahead of grading becomes stale, and conflicts.
    graded_count = config.lane_count + 2 * (config.batch_size - 1)  # one batch fills while another is graded
    max_in_flight = config.worker_count if config.is_serial else 2 * config.worker_count + graded_count
    return max(0, min(config.worker_count - running_count, max_in_flight - in_flight_count))


def iterate_ready_tasks(
    run_state: RunState, priority_order: Sequence[str], best_of: int = 1
) -> Iterator[TaskState]:
    """Yield each ready task, once for each attempt to start.

    A task that will probably overlap with one in flight, or with an earlier one, comes after the others.
    Predictions change only the order, so they never leave a worker idle.
    """
    for task_id, group in run_state.best_of_groups.items():
        yield from [run_state.tasks[task_id]] * group.unstarted_count
    for task_state in _defer_overlapping_tasks(
        run_state, _iterate_startable_tasks(run_state, priority_order)
    ):
        yield from [task_state] * (1 if task_state.can_skip_agent else best_of)


def list_tasks_to_predict(
    run_state: RunState, config: RunConfig, priority_order: Sequence[str]
) -> list[Task]:
    """Return the tasks whose missing `predicted_changes` could change which tasks start now."""
    if config.is_serial or config.worker_count < 2 or not (slot_count := count_free_slots(run_state, config)):
        return []
    start_count = math.ceil(slot_count / config.best_of)
    candidates = list(
        islice(_iterate_startable_tasks(run_state, priority_order), start_count + _MAX_DEFERRED_TASKS)
    )
    if len(candidates) <= start_count:
        return []
    candidates += (run_state.tasks[task_id] for task_id in sorted(run_state.in_flight_task_ids))
    return [state.task for state in candidates if state.task.id not in run_state.predicted_changes]


def estimate_overlap(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """Return the probability that two tasks change a common file, from each one's probabilities by path."""
    return 1 - math.prod(1 - first[path] * second[path] for path in sorted(first.keys() & second.keys()))


def list_concurrent_tasks(run_state: RunState, task_id: str) -> tuple[ConcurrentTask, ...]:
    """Return the other tasks in flight, each with its latest snapshot."""
    snapshots_by_task = {item.task_id: item.snapshot for item in run_state.queue_items}
    return tuple(
        ConcurrentTask(task_state.task, snapshots_by_task.get(other_id, task_state.previous_snapshot))
        for other_id in sorted(run_state.in_flight_task_ids - {task_id})
        if not (task_state := run_state.tasks[other_id]).can_skip_agent
    )


def _defer_overlapping_tasks(run_state: RunState, task_states: Iterator[TaskState]) -> Iterator[TaskState]:
    predictions = run_state.predicted_changes
    active_predictions = [predictions.get(task_id, {}) for task_id in run_state.in_flight_task_ids]
    deferred_states = []
    for task_state in task_states:
        prediction = predictions.get(task_state.task.id, {})
        if task_state.can_skip_agent:
            yield task_state
        elif all(
            estimate_overlap(prediction, other) < MIN_OVERLAP_PROBABILITY for other in active_predictions
        ):
            active_predictions.append(prediction)
            yield task_state
        else:
            deferred_states.append(task_state)
            if len(deferred_states) > _MAX_DEFERRED_TASKS:
                break
    yield from deferred_states
    yield from task_states


def _iterate_startable_tasks(run_state: RunState, priority_order: Sequence[str]) -> Iterator[TaskState]:
    """Yield each task whose prerequisites have landed, and whose files no other task has claimed."""
    in_flight_ids = run_state.in_flight_task_ids
    claimed_paths = {
        path for task_id in in_flight_ids for path in _get_claimed_paths(run_state.tasks[task_id])
    }
    catch_up_task = run_state.catch_up_task
    for task_state in run_state.iterate_unblocked_tasks(
        [catch_up_task.task.id] if catch_up_task else priority_order
    ):
        task_id = task_state.task.id
        if (
            task_state.can_start
            and task_id not in in_flight_ids
            and task_id not in run_state.saved_items
            and claimed_paths.isdisjoint(_get_claimed_paths(task_state))
        ):
            claimed_paths.update(_get_claimed_paths(task_state))
            yield task_state


def build_attempt_spec(
    run_state: RunState,
    config: RunConfig,
    task_state: TaskState,
    reservation: BudgetReservation,
    parent_failure: RejectedVerdict | None = None,
) -> AttemptSpec:
    """Return the specification of the attempt that `RunState.start_attempt` has just registered."""
    return AttemptSpec(
        task=task_state.task,
        attempt=task_state.last_attempt_number,
        agent=reservation.agent,
        budget_usd=reservation.budget_usd,
        parent=run_state.tip,
        previous_snapshot=task_state.previous_snapshot,
        last_rejection=task_state.last_rejection,
        prompt_notes=task_state.prompt_notes + task_state.review.notes,
        # Concurrent best-of attempts cannot share one agent session.
        agent_session=task_state.agent_session if config.best_of == 1 else None,
        prerequisites=tuple(
            LandedPrerequisite(prerequisite.task.title, prerequisite.commit)
            for task_id in task_state.task.after
            if (prerequisite := run_state.tasks.get(task_id)) and prerequisite.commit
        ),
        parent_failure=parent_failure,
        is_last_task=len(run_state.unlanded_task_ids) == 1,
    )


def _get_claimed_paths(task_state: TaskState) -> frozenset[str]:
    return task_state.reserved_paths.union(task_state.task.files)
