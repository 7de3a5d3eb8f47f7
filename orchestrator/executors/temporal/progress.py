"""A job's latest action and usage, as sent in its activity's heartbeats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loomwork.workers.agents.base import AgentUsage


@dataclass
class JobProgress:
    previous_usage: AgentUsage = field(default_factory=AgentUsage)  # of the job's earlier executions
    current_usage: AgentUsage = field(default_factory=AgentUsage)
    action: str = ""

    @classmethod
    def from_details(cls, details: Sequence[Any]) -> JobProgress:
        """Parse heartbeat `details`. Temporal passes the last ones to a retry, so usage accumulates."""
        if not details:
            return cls()
        action, cost_usd, tokens = details
        return cls(AgentUsage(cost_usd, tokens), action=action)

    @property
    def total_usage(self) -> AgentUsage:
        return self.previous_usage + self.current_usage

    @property
    def details(self) -> tuple[str, float, int]:
        usage = self.total_usage
        return self.action, usage.cost_usd, usage.tokens

    def record_action(self, action: str, usage: AgentUsage) -> None:
        self.action, self.current_usage = action or self.action, usage
