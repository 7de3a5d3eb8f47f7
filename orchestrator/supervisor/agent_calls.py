"""Selects the agent of each attempt and query, reserves its budget, and records its usage."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count

from loomwork.orchestrator.journal.events import (
    AgentPaused,
    JournalEvent,
    UsageRecorded,
)
from loomwork.orchestrator.supervisor.budget import BudgetTracker
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import (
    JudgeJob,
    PlanningJob,
    QueryJob,
)
from loomwork.orchestrator.supervisor.messages import (
    AgentCall,
)
from loomwork.orchestrator.supervisor.provider_errors import append_quote, build_unavailable_error
from loomwork.orchestrator.supervisor.state import RunState, TaskState
from loomwork.workers.agents.base import AgentExitStatus, AgentResult, AgentUsage
from loomwork.workers.processes.clock import get_real_time


class AgentCallTracker:
    def __init__(self, run_state: RunState, config: RunConfig) -> None:
        self.budget_tracker = BudgetTracker(config)
        self._run_state = run_state
        self._config = config
        self._warned_statements: set[str] = set()
        self._unsettled_usage: dict[AgentCall, AgentUsage] = {}  # the last known usage, not yet journaled
        self._query_counter = count(1)

    def reserve_attempt(self, task_state: TaskState) -> AgentCall | None:
        """Reserve budget for the task's next attempt, or return None if no agent may start now."""
        task = task_state.task
        best_of_group = self._run_state.best_of_groups.get(task.id)
        agents = self._config.select_agents(
            task,
            is_retry=task_state.has_failed,
            best_of_index=best_of_group.started_count if best_of_group else 0,
        )
        key = task.id, task_state.last_attempt_number + 1
        return self._reserve_call(key, "worker", task.id, agents, was_refused=task_state.was_refused)

    def track_usage(self, call: AgentCall, usage: AgentUsage) -> None:
        self._unsettled_usage[call] = usage

    def get_usage(self, call: AgentCall) -> AgentUsage:
        return self._unsettled_usage.get(call, AgentUsage())

    def list_unsettled_events(self) -> list[JournalEvent]:
        """Return the usage of the calls that have not been settled."""
        calls = self._unsettled_usage.items()
        return [event for call, usage in calls for event in _create_usage_events(call, usage)]

    def settle_call(self, call: AgentCall, agent_result: AgentResult) -> None:
        """Charge a finished call to the budget, and report its usage and any error from its provider.

        Raise `InfrastructureError` if no agent is left to repeat the call.
        """
        agent, run_state, message = call.reservation.agent, self._run_state, agent_result.message
        errors_by_agent = self.budget_tracker.errors_by_disabled_agent
        pause_seconds = self.budget_tracker.settle_reservation(call.key, agent, agent_result, get_real_time())
        del self._unsettled_usage[call]  # after settling, so that the usage is still journaled if that raises
        run_state.add_events(*_create_usage_events(call, agent_result.usage))
        if pause_seconds:
            run_state.add_events(AgentPaused(agent, pause_seconds))
            self._warn_once(f"The agent `{agent}` was paused", message)
        if agent_result.exit_status is AgentExitStatus.REFUSED:
            self._warn_once(f"The provider of the {call.role} `{agent}` refused a request", message)
        if agent_result.exit_status.is_provider_error and agent in errors_by_agent:
            self._require_enabled_agent(call.role, call.agents)
            self._warn_once(f"The agent `{agent}` is disabled for this run", errors_by_agent[agent])

    def _warn_once(self, statement: str, provider_message: str) -> None:
        if statement not in self._warned_statements:
            self._warned_statements.add(statement)
            self._run_state.add_warning(append_quote(statement, provider_message))

    def _require_enabled_agent(self, role: str, agents: Sequence[str]) -> None:
        errors_by_agent = self.budget_tracker.errors_by_disabled_agent
        if agents and errors_by_agent.keys() >= set(agents):
            raise build_unavailable_error(role, agents, [errors_by_agent[agent] for agent in agents])

    def reserve_query(self, job: QueryJob, *, was_refused: bool) -> AgentCall | None:
        if isinstance(job, JudgeJob):
            role, agent, task = "judge", self._config.judge, None
        elif isinstance(job, PlanningJob):
            role, agent, task = "planner", self._config.planner, job.task
        else:
            role, agent, task = "reviewer", self._config.reviewer, job.task
        assert agent
        task_id = task.id if task and task.id in self._run_state.tasks else None
        agents = self._config.select_query_agents(agent)
        call = self._reserve_call(job, role, task_id, agents, was_refused=was_refused)
        return call and replace(call, query_number=next(self._query_counter))

    def _reserve_call(
        self, key: Hashable, role: str, task_id: str | None, agents: tuple[str, ...], *, was_refused: bool
    ) -> AgentCall | None:
        """Reserve budget for the first of `agents` that can start. After a refusal, prefer the fallback."""
        self._require_enabled_agent(role, agents)
        run_state, config = self._run_state, self._config
        max_call_count = min(
            config.worker_count + bool(config.reviewer), len(run_state.unlanded_task_ids) * config.best_of
        )
        concurrent_call_count = max(0, max_call_count - len(run_state.running_attempts) - 1)
        reservation = self.budget_tracker.reserve_budget(
            key, agents[::-1] if was_refused else agents, get_real_time(), concurrent_call_count
        )
        return AgentCall(key, role, task_id, reservation, agents) if reservation else None


def _create_usage_events(call: AgentCall, usage: AgentUsage) -> list[JournalEvent]:
    if usage == AgentUsage():
        return []
    return [UsageRecorded(call.role, call.task_id, usage.cost_usd, usage.tokens, call.query_number)]
