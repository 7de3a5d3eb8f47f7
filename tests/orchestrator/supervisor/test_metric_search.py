"""The real supervisor on a virtual clock, with a simulated metric."""

import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import trio

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.metric_evaluation import MAX_PAIRS_BESIDE_AGENTS
from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity
from loomwork.graders.metrics.readings import MetricReading
from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.metric_events import MetricChanged, MetricMeasured
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.metric_state import MetricPoint, MetricProgress
from loomwork.orchestrator.supervisor.search import create_search_task, update_search
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.agents.base import AgentExitStatus, AgentResult, AgentUsage
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.git.models import Snapshot
from loomwork.workers.pool.snapshots import SnapshotResult
from loomwork.workers.processes.runner import ProcessExit
from tests.support.simulation import RunSimulation, ScriptedAttempt, create_revision, get_change_ids

BASE_VALUE = 100


class MetricSimulation(RunSimulation):
    """Each attempt takes the next of `changes`, a (name, gain) pair. A name's gain counts once in a tree."""

    def __init__(self, changes, target=None, noise=0.0, seed=0, **config_fields):
        config_fields = {"worker_count": 4, "lane_count": 4, "search_seconds": 10**6} | config_fields
        super().__init__([], {}, [1], max_cycles=1, **config_fields)
        definition = MetricDefinition(
            "measure", MetricDirection.MINIMIZE, None if target is None else Quantity(target)
        )
        self.config = replace(self.config, goal=replace(self.config.goal, metric=definition))
        self.run_state.metric = MetricProgress(definition)
        self.attempt_specs = []
        self.noise = noise
        self.is_pair_running = False
        self.agent_counts_by_pair_index = {}
        self._pending_changes = iter(changes)
        self._changes_by_id = {}
        self._generator = random.Random(seed)

    def compute_true_value(self, revision):
        return BASE_VALUE - sum(dict(map(self._changes_by_id.get, sorted(get_change_ids(revision)))).values())

    def list_measurements(self, *, is_kept):
        return [
            event for event in self.events if isinstance(event, MetricMeasured) and event.is_kept is is_kept
        ]

    async def run_attempt(self, attempt_spec, starting_tree, on_action):
        self.attempt_specs.append(attempt_spec)
        change_id, parent = f"{attempt_spec.task.id}.{attempt_spec.attempt}", attempt_spec.parent
        self._changes_by_id[change_id] = name, _ = next(self._pending_changes, (change_id, 0))
        self._attempts_by_change_id[change_id] = ScriptedAttempt(is_failing=name == "broken")
        on_action(f"Trying {name}", AgentUsage())
        with self._count_concurrency("attempts"):
            await trio.sleep(self._generator.uniform(50, 70))
        snapshot = Snapshot(create_revision(*get_change_ids(parent), change_id), parent)
        return AttemptResult(
            AgentResult(AgentExitStatus.FINISHED, usage=AgentUsage(tokens=1)), SnapshotResult(snapshot)
        )

    async def find_saved_snapshot(self, attempt_spec):
        return None

    async def run_check(self, check, check_number, on_failure=None):
        assert not self.is_pair_running, "a check started beside a pair"
        if not check.measurement:
            return await super().run_check(check, check_number, on_failure)
        if reference := check.measurement.reference:
            assert not self._concurrency["checks"], "a pair started beside a check"
            self.agent_counts_by_pair_index[check.repetition] = self._concurrency["attempts"]
        self.is_pair_running = bool(reference)
        try:
            with self._count_concurrency("checks"):
                await trio.sleep(0.5)
        finally:
            self.is_pair_running = False
        reference_reading = reference and self.create_reading(reference)
        return CheckResult(
            ProcessExit(0), reading=self.create_reading(check.revision), reference_reading=reference_reading
        )

    def create_reading(self, revision):
        return MetricReading(
            0, Quantity(self.compute_true_value(revision) * self._generator.gauss(1, self.noise))
        )


def create_gains(count, gain=1):
    return [(f"idea-{number}", gain) for number in range(count)]


@pytest.mark.parametrize("config_fields", [{}, {"batch_size": 4}, {"best_of": 2}, {"worker_count": 1}])
@pytest.mark.parametrize("seed", range(8))
def test_only_gains_land_and_each_is_credited_once(seed, config_fields):
    choices = [("a", 5), ("b", 3), ("c", 8), ("d", 1), ("worse", -4), ("neutral", 0), ("broken", 20)]
    simulation = MetricSimulation(
        random.Random(seed).choices(choices, k=20), seed=seed, **config_fields
    ).run()
    kept_measurements = simulation.list_measurements(is_kept=True)
    values = [BASE_VALUE, *(event.after for event in kept_measurements)]
    assert [event.before for event in kept_measurements] == values[:-1]
    assert all(after < before for before, after in pairwise(values))
    assert (
        values[-1] == simulation.compute_true_value(simulation.tip) == simulation.run_state.metric.tip.value
    )
    assert (simulation.outcome.reason is None) == bool(kept_measurements)
    assert {state.status for state in simulation.run_state.tasks.values()} <= {
        TaskStatus.DONE,
        TaskStatus.SKIPPED,
    }


def test_search_stops_after_exact_number_of_attempts_without_gain():
    simulation = MetricSimulation([], max_attempts=3).run()
    assert len(simulation.attempt_specs) == 12
    assert simulation.peak_concurrency["attempts"] == 4
    assert all(spec.previous_snapshot is None for spec in simulation.attempt_specs)
    assert (
        simulation.outcome.reason
        == "the metric has not improved from 100; 12 attempts in a row brought no gain"
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_attempt_starts_while_queued_gains_may_reach_target(seed):
    class SlowGradingSimulation(MetricSimulation):
        async def run_check(self, check, check_number, on_failure=None):
            await trio.sleep(self._generator.uniform(30, 40))  # longer than the spread of the attempts
            return await super().run_check(check, check_number, on_failure)

    simulation = SlowGradingSimulation(create_gains(100), target=96, seed=seed).run()
    assert simulation.outcome.reason is None
    assert len(simulation.attempt_specs) == 4


def test_search_stops_at_target_and_cancels_other_attempts():
    simulation = MetricSimulation(create_gains(100), target=94).run()
    assert (simulation.outcome.reason, simulation.run_state.metric.tip.value) == (None, 94)
    assert simulation.elapsed_seconds < 150


@pytest.mark.parametrize(
    ("limit", "reason"), [({"search_seconds": 200}, "time"), ({"max_tokens": 6}, "6 tokens")]
)
def test_limit_ends_search_and_any_gain_is_met_without_target(limit, reason):
    assert MetricSimulation(create_gains(100), **limit).run().outcome.reason is None
    simulation = MetricSimulation(create_gains(100), target=0, **limit).run()
    assert reason in simulation.outcome.reason
    assert simulation.elapsed_seconds < 210


def test_attempt_receives_current_value_and_other_agents_actions():
    simulation = MetricSimulation(create_gains(2, gain=5), worker_count=2).run()
    briefing = simulation.attempt_specs[2].metric_briefing
    assert briefing.state.best == 95
    assert [search.activity for search in briefing.concurrent_searches] in (
        ["Trying idea-0"],
        ["Trying idea-1"],
    )


@pytest.mark.parametrize("batch_size", [1, 4])
def test_noisy_search_reports_fresh_measurement_of_tip(batch_size):
    simulation = MetricSimulation(create_gains(3, gain=15), noise=0.05, batch_size=batch_size).run()
    progress = simulation.run_state.metric
    assert (simulation.outcome.reason, len(simulation.landed_task_ids)) == (None, 3)
    assert progress.interval[0] < 0.55 * progress.base.value < progress.interval[1]
    assert progress.interval[1] - progress.interval[0] < 6


def test_undecided_test_continues_without_agents():
    simulation = MetricSimulation(create_gains(12, gain=2.5), noise=0.05).run()
    counts_by_index = simulation.agent_counts_by_pair_index
    assert any(counts_by_index[index] for index in range(MAX_PAIRS_BESIDE_AGENTS))
    assert counts_by_index[MAX_PAIRS_BESIDE_AGENTS] == 0


def test_noise_that_base_did_not_show_is_detected_before_any_verdict():
    class CoarseTimerSimulation(MetricSimulation):
        def create_reading(self, revision):
            self.noise = 0.05 * bool(self.attempt_specs)
            return super().create_reading(revision)

    simulation = CoarseTimerSimulation([], worker_count=1).run()
    assert simulation.run_state.metric.profile.is_noisy
    pair_counts = [event.pair_count for event in simulation.events if isinstance(event, MetricMeasured)]
    assert pair_counts and all(pair_counts)
    assert simulation.outcome.reason is not None


@pytest.mark.parametrize(("target", "attempt_count"), [(None, 2), (-1, 5)])
def test_search_stops_at_zero_unless_target_is_lower(target, attempt_count):
    simulation = MetricSimulation(create_gains(2, gain=50), target, worker_count=1, max_attempts=3).run()
    assert len(simulation.attempt_specs) == attempt_count
    assert (simulation.outcome.reason is None) == (target is None)


def run_after_merge(previous_event, **arguments):
    """Run a goal whose earlier gain is in HEAD. `previous_event` is None if the metric has changed since."""
    simulation = MetricSimulation([], **arguments)
    simulation.run_state.add_task(replace(create_search_task("search-1", "Gain"), status=TaskStatus.DONE))
    simulation.run_state.acknowledge_events(len(simulation.run_state.pending_events))
    simulation.run_state.metric.previous_event = previous_event and replace(
        previous_event, base_tree="old base", tree=simulation.run_state.tip.tree
    )
    return simulation.run()


def test_merged_gain_counts_only_for_metric_that_it_improved():
    events = MetricSimulation(create_gains(1)).run().events
    last_event = [event for event in events if isinstance(event, MetricChanged)][-1]
    assert run_after_merge(last_event).outcome.reason is None
    assert run_after_merge(None).outcome.reason.startswith("the metric has not improved from 100")


def test_projected_value_does_not_meet_target_after_merge():
    projected_event = MetricChanged(
        "measure", MetricDirection.MINIMIZE, "", True, 120, 80, 85, None, "", "", 0, has_gain=True
    )
    assert run_after_merge(projected_event, target=85, noise=0.01).outcome.reason is not None


@pytest.mark.parametrize(
    ("named_paths", "is_linter_summary", "expected_task_count"),
    [(("a.py",), True, 1), (("a.py", "b.py"), True, 2), (("a.py",), False, 2), ((), True, 2)],
)
def test_no_search_starts_while_all_findings_are_assigned(
    named_paths, is_linter_summary, expected_task_count
):
    reading = MetricReading(1, is_linter_summary=is_linter_summary, named_paths=named_paths)
    definition = MetricDefinition("lint", MetricDirection.MINIMIZE)
    progress = MetricProgress(definition, tip=MetricPoint(value=2, reading=reading))
    config = RunConfig(Goal(Path("goal.md"), "The goal"), "true", worker_count=2, search_seconds=60)
    run_state = RunState(create_revision(), create_revision(), config.max_attempts, metric=progress)
    run_state.add_task(task_state := create_search_task("search-1", "The goal"))
    task_state.focus_paths = ("a.py",)
    run_state.running_attempts.add(("search-1", 1))
    update_search(run_state, config, is_expired=False, budget_reason=None)
    assert len(run_state.tasks) == expected_task_count

    run_state.running_attempts.clear()
    update_search(run_state, config, is_expired=False, budget_reason=None)
    assert len(run_state.tasks) == 2
