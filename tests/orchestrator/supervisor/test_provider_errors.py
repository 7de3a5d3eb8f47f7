"""The supervisor's response to each kind of provider error, for workers and for the reviewer."""

from dataclasses import replace

import pytest

from loomwork.graders.review.responses import build_unanswered_result
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.supervisor.config import ReviewPolicy
from loomwork.orchestrator.supervisor.jobs import QueryOutcome
from loomwork.workers.agents.base import AgentExitStatus, AgentResult, AgentSession
from loomwork.workers.base.errors import convert_to_user_error
from tests.support.simulation import RunSimulation, create_independent_tasks

RATE_LIMITED, UNAVAILABLE, REFUSED = (
    AgentExitStatus.RATE_LIMITED,
    AgentExitStatus.UNAVAILABLE,
    AgentExitStatus.REFUSED,
)
REVIEW_CONFIG = {"reviewer": "reviewer", "review_policy": ReviewPolicy.EVERY_TASK}


class ProviderSimulation(RunSimulation):
    """Each agent's calls end with its statuses in `statuses_by_agent`, in order, and then succeed."""

    retry_after_seconds = None

    def __init__(self, statuses_by_agent, task_count=1, **config_fields):
        super().__init__(create_independent_tasks(task_count), {}, [1], max_attempts=1, **config_fields)
        self._statuses_by_agent = {agent: iter(statuses) for agent, statuses in statuses_by_agent.items()}
        self.called_agents, self.resumed_sessions = [], []

    def _create_error_result(self, agent):
        self.called_agents.append(agent)
        status = next(self._statuses_by_agent.get(agent, iter(())), None)
        return status and AgentResult(
            status,
            f"Error for\n{agent}",
            retry_after_seconds=self.retry_after_seconds,
            session=AgentSession(agent, "id", ()),
        )

    async def run_attempt(self, attempt_spec, starting_tree, on_action):
        error_result = self._create_error_result(attempt_spec.agent)
        self.resumed_sessions.append(attempt_spec.agent_session)
        result = await super().run_attempt(attempt_spec, starting_tree, on_action)
        return replace(result, agent_result=error_result or result.agent_result)

    async def run_query(self, review_job, reservation, on_action):
        if error_result := self._create_error_result(reservation.agent):
            return QueryOutcome(build_unanswered_result(error_result), error_result)
        return await super().run_query(review_job, reservation, on_action)


def run_until_error(simulation):
    with pytest.raises(ExceptionGroup) as exception_info:
        simulation.run()
    return convert_to_user_error(exception_info.value)


@pytest.mark.parametrize("status", [RATE_LIMITED, UNAVAILABLE, REFUSED])
def test_worker_uses_the_fallback_without_using_an_attempt(status):
    simulation = ProviderSimulation({"agent": [status]}, fallback_agent="fallback").run()
    assert simulation.called_agents == ["agent", "fallback"]
    assert simulation.landed_task_ids == ["t0"] and simulation.elapsed_seconds < 30


@pytest.mark.parametrize("status", [RATE_LIMITED, UNAVAILABLE, REFUSED])
def test_reviewer_uses_the_fallback(status):
    simulation = ProviderSimulation(
        {"reviewer": [status]},
        fallback_agent="fallback",
        replaceable_query_agents=frozenset({"reviewer"}),
        **REVIEW_CONFIG,
    ).run()
    assert simulation.called_agents == ["agent", "reviewer", "fallback"]
    assert simulation.landed_task_ids == ["t0"] and simulation.elapsed_seconds < 30


def test_reviewer_that_the_fallback_cannot_replace_waits():
    simulation = ProviderSimulation({"reviewer": [RATE_LIMITED]}, fallback_agent="fallback", **REVIEW_CONFIG)
    assert simulation.run().called_agents == ["agent", "reviewer", "reviewer"]


def test_unavailable_agent_is_not_called_again_and_is_quoted_once():
    simulation = ProviderSimulation(
        {"agent": [UNAVAILABLE] * 2}, 4, worker_count=2, fallback_agent="fallback"
    )
    assert simulation.run().called_agents == ["agent"] * 2 + ["fallback"] * 4
    assert simulation.run_state.warnings == ['The agent `agent` is disabled for this run: "Error for agent"']


def test_paused_agent_is_quoted_once():
    simulation = ProviderSimulation({"agent": [RATE_LIMITED] * 3}).run()
    assert simulation.run_state.warnings == ['The agent `agent` was paused: "Error for agent"']


def test_run_stops_and_quotes_each_provider_when_no_agent_is_left():
    statuses_by_agent = {"agent": [UNAVAILABLE], "fallback": [UNAVAILABLE]}
    error = run_until_error(ProviderSimulation(statuses_by_agent, fallback_agent="fallback"))
    assert error.exit_code == 3 and error.problem == (
        'The worker `agent` cannot run: "Error for agent"; '
        'the fallback `fallback` cannot run: "Error for fallback".'
    )


def test_second_refusal_blocks_only_its_task():
    simulation = ProviderSimulation({"agent": [REFUSED] * 2}, 2).run()
    task_state = simulation.run_state.tasks["t0"]
    assert (task_state.status, task_state.counted_attempts) == (TaskStatus.BLOCKED, 0)
    assert task_state.reason.endswith('refused the request: "Error for agent"')
    assert simulation.resumed_sessions == [None] * 3
    assert simulation.landed_task_ids == ["t1"]


def test_review_that_is_refused_twice_is_not_a_pass():
    simulation = ProviderSimulation({"reviewer": [REFUSED] * 9}, **REVIEW_CONFIG).run()
    assert simulation.called_agents == ["agent", "reviewer", "reviewer"]
    assert not simulation.landed_task_ids
    assert "Error for\nreviewer" in simulation.list_rejections()[0].evidence


@pytest.mark.parametrize("retry_after_seconds", [None, 0, -3600])
def test_rate_limit_without_a_future_reset_time_is_bounded(retry_after_seconds):
    simulation = ProviderSimulation({"agent": [RATE_LIMITED] * 99})
    simulation.retry_after_seconds = retry_after_seconds
    error = run_until_error(simulation)
    assert error.exit_code == 3 and "30 times in a row. Error for agent" in error.problem
    assert len(simulation.called_agents) == 31


def test_fallback_continues_after_the_last_pause_of_the_agent():
    statuses_by_agent = {"agent": [RATE_LIMITED] * 99, "fallback": [RATE_LIMITED] * 30}
    simulation = ProviderSimulation(statuses_by_agent, fallback_agent="fallback").run()
    assert simulation.landed_task_ids == ["t0"] and simulation.called_agents.count("agent") == 31
    assert simulation.run_state.warnings[-1].startswith("The agent `agent` is disabled for this run")


def test_refusal_that_delegates_a_review_to_the_fallback_is_reported():
    simulation = ProviderSimulation(
        {"reviewer": [REFUSED]},
        fallback_agent="fallback",
        replaceable_query_agents=frozenset({"reviewer"}),
        **REVIEW_CONFIG,
    ).run()
    assert simulation.run_state.warnings == [
        'The provider of the reviewer `reviewer` refused a request: "Error for reviewer"'
    ]
