"""The use of lanes on a virtual clock: their number, early failures, and the bottleneck note."""

import pytest

from loomwork.graders.checks import Check
from tests.support.simulated_suite import SimulatedSuite
from tests.support.simulation import (
    RunSimulation,
    ScriptedAttempt,
    create_independent_tasks,
    create_revision,
)


def run_tasks(suite, scripts=None, *, task_count=8, verify_seconds=100, **config_fields):
    config_fields = {"worker_count": 4, "lane_count": 4} | config_fields
    tasks = create_independent_tasks(task_count)
    return RunSimulation(tasks, scripts or {}, [verify_seconds], suite, **config_fields).run()


@pytest.mark.parametrize(
    ("core_demand", "core_count", "expected_lane_count"),
    [
        (1, 2, 2),
        (1.2, 2, 2),
        (2, 2, 1),
        (8, 2, 1),
        (1, 0.5, 1),
        (0.7, 2, 3),
        (0.05, 2, 4),
        (1, 16, 4),
        (1, None, 4),
    ],
)
def test_lane_count_follows_the_measured_demand(core_demand, core_count, expected_lane_count):
    simulation = run_tasks(SimulatedSuite(core_demand=core_demand), core_count=core_count)
    assert simulation.peak_concurrency["checks"] == expected_lane_count


def test_head_does_not_wait_for_a_core():
    scripts = {f"t{index}": [ScriptedAttempt(1 + index, is_failing=not index)] for index in range(3)}
    suite = SimulatedSuite(core_demand=1)
    simulation = run_tasks(suite, scripts, task_count=3, core_count=2, max_attempts=1)
    assert simulation.executed_checks[3] == Check(create_revision(), "verify", is_rerun=True)
    assert simulation.landed_task_ids == ["t1", "t2"]


def test_first_failing_test_cancels_the_checks_behind_the_candidate():
    scripts = {f"t{index}": [ScriptedAttempt(1 + index, is_failing=not index)] for index in range(3)}
    suite = SimulatedSuite(has_report=True, failure_fraction=0.1)
    simulation = run_tasks(suite, scripts, task_count=3, max_attempts=1)
    obsolete_check = Check(create_revision("t0.1", "t1.1"), "verify")
    assert obsolete_check in simulation.executed_checks
    assert obsolete_check not in simulation.finished_checks
    # The rebuilt candidates finish before the check for flakiness, which starts when `t0`'s verify ends.
    assert simulation.finished_checks[-1].is_rerun
    assert simulation.landed_task_ids == ["t1", "t2"]


def test_control_run_of_a_failing_candidate_is_cancelled_permanently():
    scripts = {"t0": [ScriptedAttempt(is_failing=True, has_test=True)]}
    simulation = run_tasks(SimulatedSuite(has_report=True), scripts, task_count=1, max_attempts=1)
    control_check = Check(create_revision("t0.1"), "verify")
    assert simulation.executed_checks.count(control_check) == 1
    assert control_check not in simulation.finished_checks


def test_test_that_fails_on_the_parent_cancels_nothing():
    suite = SimulatedSuite(has_report=True, always_failing_test="tests/old")
    simulation = run_tasks(suite, task_count=4, max_attempts=1, can_verify_keep_failing=True)
    assert len(simulation.landed_task_ids) == 4
    assert len(simulation.executed_checks) == len(simulation.finished_checks) == 1 + 4


@pytest.mark.parametrize(
    ("agent_seconds", "verify_seconds", "batch_size", "is_bottleneck"),
    [(1, 100, 1, True), (1000, 100, 1, False), (0, 0.4, 1, False), (1, 100, 8, False)],
)
def test_summary_names_the_batch_flag_only_if_verify_is_the_bottleneck(
    agent_seconds, verify_seconds, batch_size, is_bottleneck
):
    scripts = {f"t{index}": [ScriptedAttempt(agent_seconds)] for index in range(16)}
    simulation = run_tasks(
        SimulatedSuite(),
        scripts,
        task_count=16,
        verify_seconds=verify_seconds,
        lane_count=2,
        batch_size=batch_size,
    )
    assert ["--batch 8" in warning for warning in simulation.run_state.warnings] == [True] * is_bottleneck
