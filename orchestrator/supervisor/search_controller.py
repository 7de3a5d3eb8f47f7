"""Keeps the metric's value current, and runs the search for gains until its deadline."""

from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.dispatcher import JobDispatcher
from loomwork.orchestrator.supervisor.jobs import (
    JobResults,
    SupervisorJob,
)
from loomwork.orchestrator.supervisor.metric_transitions import refresh_metric_points
from loomwork.orchestrator.supervisor.search import update_search
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.processes.clock import get_real_time


class SearchController:
    def __init__(
        self, run_state: RunState, config: RunConfig, job_results: JobResults, dispatcher: JobDispatcher
    ) -> None:
        self._run_state = run_state
        self._config = config
        self._job_results = job_results
        self._dispatcher = dispatcher
        # None if there is no search, or once `check_deadline` has seen it pass.
        self.deadline = get_real_time() + config.search_seconds if config.search_seconds else None

    def check_deadline(self) -> None:
        """Call this after each wait, so that the loop wakes for the deadline exactly once."""
        if self.deadline and get_real_time() >= self.deadline:
            self.deadline = None

    def update_metric(self) -> list[SupervisorJob]:
        """Return the checks that the metric's value requires. If there is none, advance the search."""
        if required_jobs := refresh_metric_points(self._run_state, self._job_results):
            return required_jobs
        for task_id in update_search(
            self._run_state,
            self._config,
            is_expired=self._config.can_search and not self.deadline,
            budget_reason=self._dispatcher.agent_calls.budget_tracker.exhaustion_reason,
        ):
            self._dispatcher.cancel_attempts(task_id)
        return []
