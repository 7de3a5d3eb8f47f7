"""The supervisor loop under arbitrary orders of completions, failures and conflicts."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import AttemptStarted, CheckEnded, CheckStarted, TaskStatus
from loomwork.orchestrator.supervisor.config import ReviewPolicy
from loomwork.orchestrator.supervisor.state import MAX_UNCOUNTED_CONFLICTS
from loomwork.workers.agents.base import AgentExitStatus
from tests.support.simulated_suite import TEST_SUFFIX, SimulatedSuite
from tests.support.simulation import RunSimulation, ScriptedAttempt, create_independent_tasks, create_revision

DURATIONS = st.sampled_from([0, 1, 2, 3, 10, 60])
RARELY_TRUE = st.sampled_from([False, False, False, True])


@st.composite
def generate_simulations(draw):
    task_ids = [f"t{number}" for number in range(draw(st.integers(1, 9)))]
    tasks = [
        Task(task_id, task_id, after=tuple(earlier for earlier in task_ids[:index][-3:] if draw(RARELY_TRUE)))
        for index, task_id in enumerate(task_ids)
    ]
    attempts = st.builds(
        ScriptedAttempt,
        duration_seconds=DURATIONS,
        is_failing=RARELY_TRUE,
        incompatible_task=st.none() | st.sampled_from(task_ids),
        shared_file=st.sampled_from([None, "a.py", "b.py"]),
        exit_status=st.sampled_from(
            [AgentExitStatus.FINISHED] * 5
            + [AgentExitStatus.TIMED_OUT, AgentExitStatus.RATE_LIMITED, AgentExitStatus.BLOCKED]
        ),
        is_approved=RARELY_TRUE.map(lambda is_rejected: not is_rejected),
        has_test=st.booleans(),
    )
    suite = st.builds(
        SimulatedSuite,
        has_report=st.booleans(),
        core_demand=st.sampled_from([0, 1, 4]),
        failure_fraction=st.sampled_from([0, 0.5, 1]),
        selective_fraction=st.sampled_from([0.1, 1]),
        does_output_name_cause=st.booleans(),
    )
    is_reviewed = draw(RARELY_TRUE)
    return RunSimulation(
        draw(st.permutations(tasks)),
        {task_id: draw(st.lists(attempts, max_size=3)) for task_id in task_ids},
        draw(st.lists(DURATIONS, min_size=1, max_size=4)),
        draw(suite),
        batch_size=draw(st.sampled_from([1, 2, 3, 8])),
        core_count=draw(st.sampled_from([None, 1, 2])),
        worker_count=draw(st.integers(1, 5)),
        lane_count=draw(st.integers(1, 5)),
        max_attempts=draw(st.integers(1, 4)),
        reviewer="reviewer" if is_reviewed else None,
        review_policy=ReviewPolicy.EVERY_TASK if is_reviewed else ReviewPolicy.NO_TASKS,
    )


@settings(max_examples=300)
@given(generate_simulations())
def test_every_task_lands_once_or_ends_with_a_reason_and_a_snapshot(simulation):
    run_state, config = simulation.run().run_state, simulation.config
    assert simulation.is_passing(simulation.tip)
    assert (simulation.outcome.reason is None) == (len(simulation.landed_task_ids) == len(run_state.tasks))
    assert run_state.done_task_ids == set(simulation.landed_task_ids)
    assert not (run_state.merge_train or run_state.running_attempts)
    for task_id, task_state in run_state.tasks.items():
        if task_state.status is TaskStatus.SKIPPED:
            assert not run_state.done_task_ids.issuperset(task_state.task.after)
        elif task_id not in run_state.done_task_ids:
            assert task_state.reason and task_state.previous_snapshot
            assert (
                task_state.status is TaskStatus.BLOCKED or task_state.counted_attempts == config.max_attempts
            )
    assert simulation.peak_concurrency["attempts"] <= config.worker_count
    assert simulation.peak_concurrency["checks"] <= config.lane_count
    started_checks = [event.check_number for event in simulation.events if isinstance(event, CheckStarted)]
    ended_checks = [event.check_number for event in simulation.events if isinstance(event, CheckEnded)]
    assert sorted(ended_checks) == started_checks


@settings(max_examples=300)
@given(generate_simulations())
def test_no_attempt_is_rejected_because_of_a_change_that_never_landed(simulation):
    simulation.run()
    landed_attempts = [
        simulation.get_scripted_attempt(landing.task, landing.attempt)
        for landing in simulation.run_state.landings
    ]
    for rejection in simulation.list_rejections():
        attempt = simulation.get_scripted_attempt(rejection.task, rejection.attempt)
        if rejection.rejection_kind is RejectionKind.CHECK_FAILED:
            assert (
                attempt.is_failing
                or attempt.incompatible_task in simulation.landed_task_ids
                or any(landed.incompatible_task == rejection.task for landed in landed_attempts)
            )
        elif rejection.rejection_kind is RejectionKind.CONFLICT:
            assert any(landed.shared_file == attempt.shared_file for landed in landed_attempts)


@st.composite
def generate_interacting_tests(draw):
    """Tasks that finish together, and whose tests depend on, are broken by, or are masked by one another."""
    tasks = create_independent_tasks(draw(st.integers(3, 8)))
    other_tasks = st.sampled_from([None] * len(tasks) + [task.id for task in tasks])
    attempts = st.builds(
        ScriptedAttempt,
        duration_seconds=st.sampled_from([1, 2, 3]),
        has_test=st.booleans(),
        tested_task=other_tasks,
        broken_task=other_tasks,
        does_test_mask_breakage=st.booleans(),
    )
    return RunSimulation(
        tasks,
        {task.id: [draw(attempts)] for task in tasks},
        [60],
        SimulatedSuite(has_report=True, failure_fraction=draw(st.sampled_from([0, 1]))),
        worker_count=len(tasks),
        lane_count=draw(st.integers(1, 4)),
        batch_size=8,
    )


@settings(max_examples=100)
@given(generate_interacting_tests())
def test_each_commit_of_a_batch_passes_with_and_without_its_own_test(simulation):
    for landing in simulation.run().run_state.landings:
        entries = set(landing.commit.split())
        revision = create_revision(*entries)
        control = create_revision(*entries - {f"{landing.task}.{landing.attempt}{TEST_SUFFIX}"})
        assert simulation.is_passing(revision) and simulation.is_passing(control)


def test_conflict_does_not_use_an_attempt():
    scripts = {task_id: [ScriptedAttempt(shared_file="a.py")] * 3 for task_id in ("t0", "t1", "t2")}
    simulation = RunSimulation(
        create_independent_tasks(3), scripts, [1], worker_count=3, max_attempts=1
    ).run()
    assert len(simulation.landed_task_ids) == 3
    assert len(simulation.list_rejections()) == 2


def test_conflicts_beyond_their_own_bound_use_attempts():
    # Each attempt of `slow` overlaps a landing in another file, which its earlier conflicts did not reserve.
    tasks = [Task("slow", ""), *(Task(f"t{n}", "", after=(f"t{n - 1}",) if n else ()) for n in range(6))]
    scripts = {f"t{n}": [ScriptedAttempt(99, shared_file=f"{n}.py")] for n in range(6)}
    scripts["slow"] = [ScriptedAttempt(100, shared_file=f"{n}.py") for n in range(6)]
    simulation = RunSimulation(tasks, scripts, [0], worker_count=2, max_attempts=2).run()
    assert simulation.run_state.tasks["slow"].status is TaskStatus.FAILED
    assert len(simulation.list_rejections()) == MAX_UNCOUNTED_CONFLICTS + 2


def test_retries_on_different_files_run_concurrently_without_waiting_for_the_head():
    scripts = {
        "t0": [ScriptedAttempt(1, shared_file="a.py")],
        "t1": [ScriptedAttempt(1, shared_file="b.py")],
        "t2": [ScriptedAttempt(150)],  # the head from then on, for 100 s
        "t3": [ScriptedAttempt(160, shared_file="a.py"), ScriptedAttempt(500, shared_file="a.py")],
        "t4": [ScriptedAttempt(160, shared_file="b.py"), ScriptedAttempt(500, shared_file="b.py")],
    }
    simulation = RunSimulation(
        create_independent_tasks(5), scripts, [100], worker_count=5, lane_count=2
    ).run()
    assert simulation.elapsed_seconds == pytest.approx(100 + 160 + 500 + 100, abs=0.1)


def test_candidates_behind_a_failing_candidate_are_rebuilt_without_new_attempts():
    scripts = {
        "t0": [ScriptedAttempt(1, is_failing=True)],
        "t1": [ScriptedAttempt(2)],
        "t2": [ScriptedAttempt(3)],
    }
    tasks = create_independent_tasks(3)
    simulation = RunSimulation(tasks, scripts, [100], worker_count=3, lane_count=3, max_attempts=1).run()
    assert simulation.landed_task_ids == ["t1", "t2"]
    assert sum(isinstance(event, AttemptStarted) for event in simulation.events) == 3


def test_slot_starts_its_next_task_while_the_previous_task_is_graded():
    simulation = RunSimulation(create_independent_tasks(3), {}, [100], worker_count=1, lane_count=3).run()
    assert simulation.elapsed_seconds == pytest.approx(100 + 3 + 100, abs=0.1)
    assert len(simulation.executed_checks) == 1 + 3


@pytest.mark.parametrize("worker_count", [4, 16])
def test_merge_train_is_not_the_bottleneck(worker_count):
    generator, tasks = random.Random(worker_count), create_independent_tasks(12 * worker_count)
    scripts = {
        task.id: [
            *[ScriptedAttempt(generator.uniform(60, 600), is_failing=True)] * (generator.random() < 0.1),
            ScriptedAttempt(generator.uniform(60, 600)),
        ]
        for task in tasks
    }
    simulation = RunSimulation(
        tasks, scripts, [120], worker_count=worker_count, lane_count=worker_count
    ).run()
    agent_seconds = sum(attempt.duration_seconds for script in scripts.values() for attempt in script)
    assert len(simulation.landed_task_ids) == len(tasks)
    assert simulation.elapsed_seconds < 1.2 * (agent_seconds / worker_count + 2 * 120)


def test_rate_limit_pauses_all_workers_with_exponential_backoff():
    script = [ScriptedAttempt(0, exit_status=AgentExitStatus.RATE_LIMITED)] * 3
    tasks = create_independent_tasks(2)
    simulation = RunSimulation(tasks, {"t0": script, "t1": script}, [0], worker_count=2, max_attempts=1).run()
    assert len(simulation.landed_task_ids) == 2
    assert simulation.elapsed_seconds == pytest.approx(30 + 60 + 120 + 1, abs=0.1)
