"""Enforces the cost and token limits, pauses rate limited agents, and disables unavailable ones."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.workers.agents.base import MIN_BUDGET_USD, AgentExitStatus, AgentResult, AgentUsage

_MIN_PAUSE_SECONDS = 1.0
_INITIAL_BACKOFF_SECONDS = 30.0
_MAX_BACKOFF_SECONDS = 15 * 60.0
_MAX_BACKOFF_COUNT = 30  # about six hours in total, which is longer than a five-hour usage window


@dataclass(frozen=True)
class BudgetReservation:
    agent: str
    budget_usd: float | None


class BudgetTracker:
    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._total_usage = AgentUsage()
        self._reservations_usd: dict[Hashable, float] = {}
        self._resume_times: dict[str, float] = {}  # by agent
        self._consecutive_pause_counts: Counter[str] = Counter()
        self.errors_by_disabled_agent: dict[str, str] = {}

    @property
    def exhaustion_reason(self) -> str | None:
        """A description of the limit that has been reached, or None."""
        budget_usd, max_tokens = self._config.budget_usd, self._config.max_tokens
        if budget_usd is not None and budget_usd - self._total_usage.cost_usd < MIN_BUDGET_USD:
            return f"the budget of ${budget_usd:g} is spent"
        if max_tokens is not None and self._total_usage.tokens >= max_tokens:
            return f"the limit of {max_tokens:,} tokens is reached"
        return None

    def reserve_budget(
        self, call_key: Hashable, agents: Sequence[str], now: float, concurrent_call_count: int = 0
    ) -> BudgetReservation | None:
        """Reserve budget for the first of `agents` that is not paused, or return None if no call may start.

        A call reports its cost only when it ends, so each gets an exclusive share of the budget.
        `concurrent_call_count` is the number of further calls that may start while this call runs.
        """
        enabled_agents = (agent for agent in agents if agent not in self.errors_by_disabled_agent)
        agent = next((agent for agent in enabled_agents if not self._is_paused(agent, now)), None)
        if agent is None or self.exhaustion_reason:
            return None
        if self._config.budget_usd is None:
            return BudgetReservation(agent, None)
        reserved_usd = sum(self._reservations_usd.values())
        available_usd = self._config.budget_usd - self._total_usage.cost_usd - reserved_usd
        if available_usd < MIN_BUDGET_USD:
            return None
        self._reservations_usd[call_key] = max(available_usd / (concurrent_call_count + 1), MIN_BUDGET_USD)
        return BudgetReservation(agent, self._reservations_usd[call_key])

    def settle_reservation(
        self, call_key: Hashable, agent: str, agent_result: AgentResult, now: float
    ) -> float | None:
        """Charge the call's usage. Return the pause in seconds if `agent_result` newly pauses `agent`."""
        self._reservations_usd.pop(call_key, None)
        self._total_usage += agent_result.usage
        if agent_result.exit_status is AgentExitStatus.UNAVAILABLE:
            self.errors_by_disabled_agent.setdefault(agent, agent_result.message)
        if agent_result.exit_status is not AgentExitStatus.RATE_LIMITED:
            self._consecutive_pause_counts[agent] = 0
            return None
        was_paused = self._is_paused(agent, now)
        retry_after_seconds = agent_result.retry_after_seconds
        if retry_after_seconds is not None and retry_after_seconds > 0:
            pause_seconds = max(retry_after_seconds, _MIN_PAUSE_SECONDS)
        elif was_paused:  # a concurrent call hit the same rate limit
            return None
        elif (pause_count := self._consecutive_pause_counts[agent]) >= _MAX_BACKOFF_COUNT:
            message = f"Rate limited or unreachable {pause_count} times in a row. {agent_result.message}"
            self.errors_by_disabled_agent.setdefault(agent, message.strip())
            return None
        else:
            self._consecutive_pause_counts[agent] += 1
            # A reset time in the past justifies one immediate retry. If that fails too, the time is wrong.
            pause_seconds = (
                _MIN_PAUSE_SECONDS
                if retry_after_seconds is not None and not pause_count
                else min(_INITIAL_BACKOFF_SECONDS * 2.0**pause_count, _MAX_BACKOFF_SECONDS)
            )
        self._resume_times[agent] = max(now + pause_seconds, self._resume_times.get(agent, now))
        return None if was_paused else pause_seconds

    def get_next_resume_time(self, now: float) -> float | None:
        return min((time for time in self._resume_times.values() if time > now), default=None)

    def _is_paused(self, agent: str, now: float) -> bool:
        return self._resume_times.get(agent, now) > now
