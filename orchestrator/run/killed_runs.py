"""Recovers the usage of the agent calls that were running when a run was killed."""

from collections.abc import Iterable
from pathlib import Path

from loomwork.orchestrator.executors.base import PENDING_JOBS_DIRECTORY
from loomwork.orchestrator.journal.events import (
    AgentActionReported,
    AttemptEnded,
    JournalEntry,
    QueryUsageReported,
    UsageRecorded,
)


def recover_usage(entries: Iterable[JournalEntry], goal_directory: Path) -> list[UsageRecorded]:
    """Return the usage that each attempt or query without an end among `entries` had last reported."""
    # Attempts that continue on worker nodes are charged when they are collected. No query is resumed.
    has_pending_jobs = any((goal_directory / PENDING_JOBS_DIRECTORY).glob("*.json"))
    # The key is a query's number, or an attempt's task id and number.
    usage_by_call: dict[int | tuple[str, int], UsageRecorded] = {}
    ended_calls: set[int | tuple[str, int]] = set()
    for entry in entries:
        match event := entry.event:
            case AgentActionReported(task_id, attempt, _, token_count, cost_usd) if not has_pending_jobs:
                usage_by_call[task_id, attempt] = UsageRecorded(
                    "worker", task_id, cost_usd or 0.0, token_count
                )
            case QueryUsageReported(query_number, role, _, _, token_count):
                usage_by_call[query_number] = UsageRecorded(role, event.task, event.cost_usd, token_count)
            case AttemptEnded():
                ended_calls.add((event.task, event.attempt))
            case UsageRecorded(query_number=int(query_number)):
                ended_calls.add(query_number)
    return [
        usage
        for call, usage in usage_by_call.items()
        if call not in ended_calls and (usage.cost_usd or usage.token_count)
    ]
