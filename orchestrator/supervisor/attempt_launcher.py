"""Starts the attempts that the scheduler selects, for the supervisor loop."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from itertools import islice

from loomwork.graders.checks import Check
from loomwork.graders.gate.verdicts import RejectedVerdict
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.dispatcher import JobDispatcher
from loomwork.orchestrator.supervisor.interfaces import JobRunner
from loomwork.orchestrator.supervisor.jobs import (
    JobResults,
)
from loomwork.orchestrator.supervisor.review_transitions import (
    is_rebuilding,
)
from loomwork.orchestrator.supervisor.scheduler import (
    build_attempt_spec,
    compute_priority_order,
    count_free_slots,
    iterate_ready_tasks,
    list_concurrent_tasks,
    list_tasks_to_predict,
)
from loomwork.orchestrator.supervisor.search import add_metric_briefing
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.git.models import Snapshot


@dataclass
class SchedulingResult:
    needs_reevaluation: bool = False  # an input of the merge train changed, and no message will follow
    is_waiting_for_agent: bool = False  # a task is ready, but its agents are paused or have no budget


@dataclass
class AttemptLauncher:
    run_state: RunState
    config: RunConfig
    job_runner: JobRunner
    job_results: JobResults
    dispatcher: JobDispatcher
    flush_events: Callable[[], Awaitable[None]]
    _priority_order: list[str] = field(default_factory=list)

    def reset_priority_order(self) -> None:
        """Call this after adding or reopening any task other than a search task."""
        self._priority_order = []

    def _get_priority_order(self) -> list[str]:
        if not self._priority_order:
            self._priority_order = compute_priority_order(self.run_state, self.config)
        # A new search task has no dependants, so it comes last.
        if (known_count := len(self._priority_order)) < len(self.run_state.tasks):
            self._priority_order += islice(self.run_state.tasks, known_count, None)
        return self._priority_order

    def find_tip_failure(self) -> RejectedVerdict | None:
        check = Check(self.run_state.tip, self.config.verify)
        return self.job_results.find_failure(check, self.config.goal.known_failing)

    async def prepare_slots(self) -> None:
        """Set up a slot for each attempt that can start at once."""
        run_state, slot_count = self.run_state, self.config.worker_count
        if run_state.tasks or not self.config.can_search:
            slot_count = len(
                list(islice(iterate_ready_tasks(run_state, self._get_priority_order()), slot_count))
            )
        await self.job_runner.prepare_slots(run_state.tip, slot_count)

    async def start_attempts(self) -> SchedulingResult:
        run_state, config = self.run_state, self.config
        result = SchedulingResult()
        if is_rebuilding(run_state):  # an attempt would start without work that is about to land
            return result
        priority_order = self._get_priority_order()
        for task in list_tasks_to_predict(run_state, config, priority_order):
            run_state.predicted_changes[task.id] = await self.job_runner.predict_changes(task, run_state.tip)
        prepared_attempts = []
        ready_tasks = iterate_ready_tasks(run_state, priority_order, config.best_of)
        for task_state in list(islice(ready_tasks, count_free_slots(run_state, config))):
            task_id = task_state.task.id
            if task_state.can_skip_agent:
                run_state.enqueue_item(QueueItem(task_id, 0, Snapshot(run_state.tip, run_state.tip)))
                result.needs_reevaluation = True
            elif call := self.dispatcher.agent_calls.reserve_attempt(task_state):
                run_state.start_attempt(task_id, config.best_of)
                spec = build_attempt_spec(
                    run_state, config, task_state, call.reservation, self.find_tip_failure()
                )
                starting_tree = await self.job_runner.build_starting_tree(spec)
                started_event = self.job_runner.create_started_event(spec, starting_tree.conflict_records)
                run_state.add_events(started_event)
                prepared_attempts.append((call, spec, starting_tree))
            elif (
                best_of_group := run_state.best_of_groups.get(task_id)
            ) and best_of_group.completed_attempts:
                run_state.drop_unstarted_attempts(task_id)  # completed work does not wait for a paused agent
                result.needs_reevaluation = True
            else:
                result.is_waiting_for_agent = True
        if prepared_attempts:
            await self.flush_events()  # an attempt is journaled before it starts
            result.needs_reevaluation = True  # a partial batch may wait for these attempts
        for call, spec, starting_tree in prepared_attempts:
            spec = replace(spec, concurrent_tasks=list_concurrent_tasks(run_state, spec.task.id))
            self.dispatcher.start_attempt(call, add_metric_briefing(run_state, spec), starting_tree)
        return result
