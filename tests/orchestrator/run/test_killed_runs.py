"""The usage that the journal of a killed run still yields."""

from dataclasses import replace

import trio

from loomwork.orchestrator.executors.base import PENDING_JOBS_DIRECTORY
from loomwork.orchestrator.journal.events import (
    AgentActionReported,
    JournalEntry,
    QueryUsageReported,
    UsageRecorded,
)
from loomwork.orchestrator.run.killed_runs import recover_usage
from loomwork.orchestrator.supervisor.config import ReviewPolicy
from loomwork.workers.agents.base import AgentUsage
from tests.support.simulation import RunSimulation, create_independent_tasks


class ReviewUsageSimulation(RunSimulation):
    """Each review reports 100 and then 200 tokens, and ends with 300."""

    async def run_query(self, review_job, reservation, on_action):
        for token_count in (100, 200):
            on_action("", AgentUsage(tokens=token_count))
            await trio.sleep(5)
        outcome = await super().run_query(review_job, reservation, on_action)
        return replace(outcome, agent_result=replace(outcome.agent_result, usage=AgentUsage(tokens=300)))


def test_kill_at_any_event_charges_each_review_once_for_its_reported_usage(tmp_path):
    simulation = ReviewUsageSimulation(
        create_independent_tasks(2), {}, [1], reviewer="reviewer", review_policy=ReviewPolicy.EVERY_TASK
    ).run()
    totals_by_task = {"t0": [], "t1": []}
    for event_count in range(len(simulation.events) + 1):
        events = simulation.events[:event_count]
        events += recover_usage([JournalEntry(1, 0, event) for event in events], tmp_path)
        usages = [event for event in events if isinstance(event, UsageRecorded) and event.role == "reviewer"]
        for task_id, totals in totals_by_task.items():
            totals.append(sum(usage.token_count for usage in usages if usage.task == task_id))
    for totals in totals_by_task.values():
        assert totals == sorted(totals) and set(totals) == {0, 100, 200, 300}


def test_query_is_charged_while_an_attempt_continues_on_a_worker_node(tmp_path):
    (tmp_path / PENDING_JOBS_DIRECTORY).mkdir()
    (tmp_path / PENDING_JOBS_DIRECTORY / "job.json").touch()
    events = [AgentActionReported("t0", 1, "edit", 50), QueryUsageReported(1, "reviewer", "t1", 0.5, 100)]
    entries = [JournalEntry(1, 0, event) for event in events]
    assert recover_usage(entries, tmp_path) == [UsageRecorded("reviewer", "t1", 0.5, 100)]
