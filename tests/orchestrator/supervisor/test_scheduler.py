"""Task priority, readiness and the number of free slots."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.scheduler import (
    compute_priority_order,
    count_free_slots,
    iterate_ready_tasks,
    list_concurrent_tasks,
    list_tasks_to_predict,
)
from loomwork.orchestrator.supervisor.state import TaskOrigin, TaskState
from loomwork.orchestrator.supervisor.train_transitions import record_rejection
from loomwork.workers.git.models import Snapshot
from tests.support.simulation import (
    RunSimulation,
    ScriptedAttempt,
    create_config,
    create_independent_tasks,
    create_revision,
    create_run_state,
)

PATHS = st.sampled_from("xyz")
CHAIN_TASKS = [Task("alone", ""), Task("a", ""), Task("b", "", after=("a",)), Task("c", "", after=("b",))]


def create_state(*tasks):
    return create_run_state(create_config(tasks))


def list_ready_ids(run_state, best_of=1):
    return [
        task_state.task.id for task_state in iterate_ready_tasks(run_state, list(run_state.tasks), best_of)
    ]


def enqueue_task(run_state, task_id):
    item = QueueItem(task_id, 1, Snapshot(create_revision(task_id), run_state.tip))
    run_state.enqueue_item(item)
    return item


def test_longest_critical_path_has_priority_and_ties_keep_file_order():
    config = create_config(CHAIN_TASKS)
    assert compute_priority_order(create_run_state(config), config) == ["a", "b", "alone", "c"]


def test_landed_tasks_do_not_lengthen_the_critical_path():
    config = create_config(CHAIN_TASKS)
    run_state = create_run_state(config)
    for task_id in "bc":
        run_state.set_status(run_state.tasks[task_id], TaskStatus.DONE)
    assert compute_priority_order(run_state, config)[:2] == ["alone", "a"]


def test_serial_run_uses_file_order():
    config = create_config(CHAIN_TASKS, is_serial=True)
    assert compute_priority_order(create_run_state(config), config) == ["alone", "a", "b", "c"]


@pytest.mark.parametrize("status", [TaskStatus.LANDED, TaskStatus.DONE])
def test_task_is_ready_only_after_its_prerequisite_has_landed(status):
    run_state = create_state(*CHAIN_TASKS)
    assert list_ready_ids(run_state) == ["alone", "a"]
    run_state.set_status(run_state.tasks["a"], status)
    assert list_ready_ids(run_state) == ["alone", "b"]


def test_running_queued_held_and_failed_tasks_are_not_ready():
    run_state = create_state(
        *(Task(task_id, "") for task_id in ("running", "queued", "held", "failed", "open"))
    )
    run_state.start_attempt("running", best_of=1)
    enqueue_task(run_state, "queued")
    run_state.hold_task(run_state.tasks["held"], "not selected")
    run_state.fail_task(run_state.tasks["failed"], TaskStatus.FAILED, "no attempts left")
    assert list_ready_ids(run_state) == ["open"]


def test_tasks_that_declare_the_same_file_do_not_run_concurrently():
    run_state = create_state(
        Task("a", "", files=("x",)), Task("b", "", files=("x",)), Task("c", "", files=("y",))
    )
    assert list_ready_ids(run_state) == ["a", "c"]
    run_state.start_attempt("a", best_of=1)
    assert list_ready_ids(run_state) == ["c"]


def test_retry_after_a_conflict_claims_the_conflicting_files():
    run_state = create_state(Task("a", ""), Task("b", "", files=("x",)))
    conflict = RejectedVerdict(RejectionKind.CONFLICT, "conflict", paths=("x",))
    record_rejection(run_state, enqueue_task(run_state, "a"), conflict, digest="a")
    assert list_ready_ids(run_state) == ["a"]


def test_catch_up_task_blocks_all_other_tasks():
    run_state = create_state()
    run_state.add_task(catch_up_task := TaskState(Task("merge", ""), TaskOrigin.CATCH_UP))
    run_state.add_task(TaskState(Task("a", "")))
    assert list_ready_ids(run_state) == ["merge"]
    run_state.set_status(catch_up_task, TaskStatus.DONE)
    assert list_ready_ids(run_state) == ["a"]


def test_incomplete_best_of_group_has_priority_over_new_tasks():
    run_state = create_state(Task("a", ""), Task("b", ""))
    run_state.start_attempt("b", best_of=3)
    assert list_ready_ids(run_state, best_of=3) == ["b", "b", "a", "a", "a"]


@pytest.mark.parametrize(
    ("is_serial", "running_count", "queued_count", "expected"),
    [
        (False, 0, 0, 2),
        (False, 1, 3, 1),
        (False, 1, 4, 0),
        (False, 0, 6, 0),
        (True, 0, 1, 1),
        (True, 1, 1, 0),
    ],
)
def test_running_attempts_and_train_length_limit_the_free_slots(
    is_serial, running_count, queued_count, expected
):
    tasks = [Task(f"t{number}", "") for number in range(running_count + queued_count)]
    config = create_config(tasks, worker_count=2, lane_count=1, is_serial=is_serial)
    run_state = create_run_state(config)
    for task in tasks[:running_count]:
        run_state.start_attempt(task.id, best_of=1)
    for task in tasks[running_count:]:
        enqueue_task(run_state, task.id)
    assert count_free_slots(run_state, config) == expected


def create_predicted_state(**predictions):
    run_state = create_state(*(Task(task_id, "") for task_id in predictions))
    run_state.predicted_changes |= predictions
    return run_state


def test_task_that_probably_overlaps_starts_after_other_ready_tasks():
    run_state = create_predicted_state(a={"x": 0.8}, b={"x": 0.7}, c={"x": 0.05, "y": 0.9}, d={})
    assert list_ready_ids(run_state) == ["a", "c", "d", "b"]
    enqueue_task(run_state, "a")
    assert list_ready_ids(run_state) == ["c", "d", "b"]
    run_state.dequeue_task("a")
    run_state.set_status(run_state.tasks["a"], TaskStatus.DONE)
    assert list_ready_ids(run_state) == ["b", "c", "d"]


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("uvwxyz"), max_size=2), st.dictionaries(PATHS, st.floats(0, 1))),
        max_size=25,
    )
)
def test_predictions_never_change_the_set_of_ready_tasks(files_and_predictions):
    run_state = create_state(
        *(Task(str(index), "", files=tuple(files)) for index, (files, _) in enumerate(files_and_predictions))
    )
    expected_ids = sorted(list_ready_ids(run_state))
    run_state.predicted_changes |= {str(index): pair[1] for index, pair in enumerate(files_and_predictions)}
    assert sorted(list_ready_ids(run_state)) == expected_ids


@pytest.mark.parametrize(
    ("task_count", "config_fields", "expected_count"),
    [(4, {}, 0), (5, {}, 5), (1000, {}, 12), (5, {"is_serial": True}, 0), (5, {"worker_count": 1}, 0)],
)
def test_predictions_are_requested_only_for_a_bounded_choice(task_count, config_fields, expected_count):
    config = create_config(create_independent_tasks(task_count), **{"worker_count": 4} | config_fields)
    run_state = create_run_state(config)
    tasks = list_tasks_to_predict(run_state, config, list(run_state.tasks))
    assert len(tasks) == expected_count
    run_state.predicted_changes |= {task.id: {} for task in tasks}
    assert not list_tasks_to_predict(run_state, config, list(run_state.tasks))


def test_predictions_avoid_a_conflict_and_keep_every_worker_busy():
    class PredictingSimulation(RunSimulation):
        async def predict_changes(self, task, revision):
            return {"x": 0.6} if task.id in scripts else {}

    scripts = {task_id: [ScriptedAttempt(shared_file="x")] for task_id in ("t0", "t1")}
    scripts["t0"] = [ScriptedAttempt(duration_seconds=0.5, shared_file="x")]
    plain_run, predicting_run = (
        simulation_type(create_independent_tasks(5), scripts, [0.1], worker_count=2).run()
        for simulation_type in (RunSimulation, PredictingSimulation)
    )
    assert [rejection.rejection_kind for rejection in plain_run.list_rejections()] == [RejectionKind.CONFLICT]
    assert not predicting_run.list_rejections() and predicting_run.peak_concurrency["attempts"] == 2
    assert predicting_run.elapsed_seconds < plain_run.elapsed_seconds


def test_concurrent_tasks_are_the_others_in_flight_with_their_snapshots():
    run_state = create_state(*(Task(task_id, "") for task_id in ("own", "queued", "running", "waiting")))
    for task_id in ("own", "running"):
        run_state.start_attempt(task_id, best_of=1)
    item = enqueue_task(run_state, "queued")
    concurrent_tasks = list_concurrent_tasks(run_state, "own")
    assert [(entry.task.id, entry.snapshot) for entry in concurrent_tasks] == [
        ("queued", item.snapshot),
        ("running", None),
    ]
