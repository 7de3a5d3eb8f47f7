"""Restores a goal's metric and its search tasks from the journal and the result branch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.journal.metric_events import MetricMeasured, is_search_task_id
from loomwork.orchestrator.journal.queries import AttemptRecord, GoalHistory
from loomwork.orchestrator.landing.commits import Landing
from loomwork.orchestrator.run.metric_audit import is_same_metric
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.metric_state import MetricProgress
from loomwork.orchestrator.supervisor.search import create_search_task
from loomwork.orchestrator.supervisor.search_transitions import DISCARDED_KINDS, DISCARDED_NOTE
from loomwork.orchestrator.supervisor.state import TaskOrigin, TaskState


def restore_metric_progress(config: RunConfig, history: GoalHistory) -> MetricProgress | None:
    if not (definition := config.goal.metric):
        return None
    event, last_run = history.metric and history.metric.event, history.last_run
    if not (event and is_same_metric(event, definition)):
        return MetricProgress(definition)
    if last_run and last_run.end_time and not last_run.is_met:  # like a failed task, it gets new attempts
        event = replace(event, attempts_without_gain=0)
    return MetricProgress(definition, event)


def create_search_tasks(goal: Goal, history: GoalHistory, landings: Sequence[Landing]) -> Iterator[TaskState]:
    """Yield the search tasks of earlier runs. A fresh clone has only their commits."""
    if not goal.metric:
        return
    listed_ids = {task.id for task in goal.tasks}
    for task_id in dict.fromkeys([*history.tasks_by_id, *(landing.task for landing in landings)]):
        if task_id not in listed_ids and is_search_task_id(task_id):
            record = history.tasks_by_id.get(task_id)
            yield create_search_task(task_id, record.title if record else goal.title)


def forget_discarded_change(task_state: TaskState, attempts: Sequence[AttemptRecord]) -> None:
    if task_state.origin is TaskOrigin.SEARCH and attempts and attempts[-1].verdict in DISCARDED_KINDS:
        task_state.previous_snapshot, task_state.prompt_notes = None, (DISCARDED_NOTE,)


def recover_measurement(landing: Landing) -> Iterator[MetricMeasured]:
    """Yield the event of a landing that a killed run did not journal."""
    if landing.metric_values:
        before, after = landing.metric_values
        yield MetricMeasured(
            landing.task, landing.attempt, before.number, after.number, after.unit, is_kept=True
        )
