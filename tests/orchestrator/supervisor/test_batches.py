"""Batches on a virtual clock: what lands, on which evidence, and with how many verify runs."""

from dataclasses import replace

import pytest

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.goals.models import RubricItem
from loomwork.orchestrator.journal.events import CheckEnded, CheckStarted
from loomwork.orchestrator.reports.formatting import format_event_message
from loomwork.orchestrator.supervisor.config import ReviewPolicy
from tests.support.simulated_suite import SimulatedSuite
from tests.support.simulation import RunSimulation, ScriptedAttempt, create_independent_tasks

REPORTING_SUITE = SimulatedSuite(has_report=True)
UNSELECTIVE_SUITE = SimulatedSuite(has_report=True, selective_fraction=1)


def run_batch(
    suite, attempts_by_index=None, *, task_count=8, has_test=False, fields_by_index=None, **config_fields
):
    """Run tasks that all finish, in order, while `t0` is graded alone. Each has one attempt."""
    tasks = [
        replace(task, **(fields_by_index or {}).get(index, {}))
        for index, task in enumerate(create_independent_tasks(task_count + 1))
    ]
    scripts = {
        task.id: [
            ScriptedAttempt(
                1 + index / 10, **{"has_test": has_test} | (attempts_by_index or {}).get(index, {})
            )
        ]
        for index, task in enumerate(tasks)
    }
    config_fields = {"lane_count": 1, "batch_size": 8, "max_attempts": 1} | config_fields
    return RunSimulation(tasks, scripts, [100], suite, worker_count=len(tasks), **config_fields).run()


def get_rejection_kinds(simulation):
    return {rejection.task: rejection.rejection_kind for rejection in simulation.list_rejections()}


@pytest.mark.parametrize("suite", [SimulatedSuite(), REPORTING_SUITE])
def test_waiting_candidates_land_together_after_one_verify_run(suite):
    simulation = run_batch(suite, lane_count=4)
    assert list(map(len, simulation.landed_batches)) == [1, 8]
    assert len(simulation.executed_checks) == 1 + 2


def test_batch_size_limits_a_batch():
    assert list(map(len, run_batch(SimulatedSuite(), batch_size=3).landed_batches)) == [1, 3, 3, 2]


def test_tasks_that_add_tests_share_the_verify_run_and_the_control_run():
    simulation = run_batch(REPORTING_SUITE, has_test=True)
    assert list(map(len, simulation.landed_batches)) == [1, 8]
    assert len(simulation.list_full_checks()) == 1 + 2 + 2


def test_runner_that_ignores_selections_still_shares_the_control_run():
    batched, unbatched = (run_batch(UNSELECTIVE_SUITE, has_test=True, batch_size=size) for size in (8, 1))
    assert len(unbatched.executed_checks) - len(batched.executed_checks) == 8 - 1


@pytest.mark.parametrize("failing_index", range(1, 9))
def test_failing_tests_locate_the_cause_with_fewer_full_runs_than_bisection(failing_index):
    attempts = {failing_index: {"is_failing": True}}
    with_report, without_report = (
        run_batch(suite, attempts) for suite in (REPORTING_SUITE, SimulatedSuite())
    )
    for simulation in (with_report, without_report):
        assert get_rejection_kinds(simulation) == {f"t{failing_index}": RejectionKind.CHECK_FAILED}
        assert len(simulation.landed_task_ids) == 8
    # The base, `t0`, the failing batch, the others, the cause alone, and the check for flakiness.
    assert len(with_report.list_full_checks()) <= 6 <= len(without_report.list_full_checks())
    assert with_report.elapsed_seconds < without_report.elapsed_seconds


def test_output_that_names_a_changed_file_shortens_the_bisection():
    with_file_name, without_report = (
        run_batch(SimulatedSuite(does_output_name_cause=is_named), {7: {"is_failing": True}})
        for is_named in (True, False)
    )
    assert with_file_name.landed_task_ids == without_report.landed_task_ids
    assert len(with_file_name.executed_checks) < len(without_report.executed_checks)


@pytest.mark.parametrize("suite", [SimulatedSuite(), REPORTING_SUITE, UNSELECTIVE_SUITE])
def test_task_whose_test_needs_a_later_task_does_not_land_before_it(suite):
    simulation = run_batch(suite, {2: {"has_test": True, "tested_task": "t5"}})
    landed_ids = simulation.landed_task_ids
    assert "t2" not in landed_ids[: landed_ids.index("t5")]


def test_later_task_is_rejected_for_breaking_a_test_that_the_batch_adds():
    simulation = run_batch(REPORTING_SUITE, {2: {"has_test": True}, 5: {"broken_task": "t2"}})
    assert get_rejection_kinds(simulation) == {"t5": RejectionKind.CHECK_FAILED}


def test_edit_cannot_mask_a_test_that_the_batch_adds():
    masking_attempt = {"has_test": True, "broken_task": "t2", "does_test_mask_breakage": True}
    simulation = run_batch(REPORTING_SUITE, {2: {"has_test": True}, 5: masking_attempt})
    assert get_rejection_kinds(simulation) == {"t5": RejectionKind.PROTECTED}


def test_test_that_fails_on_the_base_does_not_split_a_batch():
    suite = SimulatedSuite(has_report=True, always_failing_test="tests/old")
    simulation = run_batch(suite, can_verify_keep_failing=True)
    assert list(map(len, simulation.landed_batches)) == [1, 8]


def test_rubric_command_that_only_a_later_batch_satisfies_does_not_split_a_batch():
    simulation = run_batch(SimulatedSuite(), batch_size=4, rubric=(RubricItem("", "t8"),))
    assert list(map(len, simulation.landed_batches)) == [1, 4, 4]
    assert sum(check.command == "verify" for check in simulation.executed_checks) == 1 + 3


def test_task_that_breaks_a_rubric_command_is_rejected():
    simulation = run_batch(SimulatedSuite(), rubric=(RubricItem("", "!t3"),))
    assert get_rejection_kinds(simulation) == {"t3": RejectionKind.CHECK_FAILED}


def test_batches_shrink_while_most_candidates_fail():
    attempts = {index: {"is_failing": True} for index in range(1, 25) if index % 4}
    batched, unbatched = (
        run_batch(SimulatedSuite(), attempts, task_count=24, batch_size=size) for size in (8, 1)
    )
    assert batched.landed_task_ids == unbatched.landed_task_ids
    assert len(batched.executed_checks) < 1.4 * len(unbatched.executed_checks)


EXCUSED_FAILURE = {2: {"is_failing": True}, 5: {"has_test": True, "excused_task": "t2"}}


@pytest.mark.parametrize("suite", [SimulatedSuite(), REPORTING_SUITE])
def test_allowed_edit_does_not_hide_the_failure_of_an_earlier_task(suite):
    simulation = run_batch(suite, EXCUSED_FAILURE, fields_by_index={5: {"allow": ("tests/*",)}})
    landed_ids = simulation.landed_task_ids
    assert "t2" not in landed_ids[: landed_ids.index("t5")]


@pytest.mark.parametrize("suite", [SimulatedSuite(), REPORTING_SUITE])
def test_reviewed_edit_does_not_hide_the_failure_of_an_earlier_task(suite):
    simulation = run_batch(suite, EXCUSED_FAILURE, reviewer="reviewer", review_policy=ReviewPolicy.EVERY_TASK)
    landed_ids = simulation.landed_task_ids
    assert "t2" not in landed_ids[: landed_ids.index("t5")]
    assert not any(landing.permitted_paths for landing in simulation.run_state.landings)


def test_allowed_edits_that_hide_nothing_do_not_split_a_batch():
    fields_by_index = {index: {"allow": ("tests/*",)} for index in range(9)}
    simulation = run_batch(SimulatedSuite(), has_test=True, fields_by_index=fields_by_index)
    assert list(map(len, simulation.landed_batches)) == [1, 8]


def test_rubric_command_that_is_also_verify_does_not_replace_the_run_of_a_task():
    simulation = run_batch(REPORTING_SUITE, has_test=True, rubric=(RubricItem("", "verify"),))
    assert list(map(len, simulation.landed_batches)) == [1, 8]


def test_tasks_with_objections_leave_the_batch_together():
    batched, unbatched = (
        run_batch(SimulatedSuite(), batch_size=size, is_proof_required=True) for size in (8, 1)
    )
    assert get_rejection_kinds(batched) == {f"t{index}": RejectionKind.UNPROVED for index in range(9)}
    assert len(batched.finished_checks) <= len(unbatched.finished_checks) + 1


def test_bisection_uses_a_second_lane():
    one_lane, two_lanes = (
        run_batch(SimulatedSuite(), {7: {"is_failing": True}}, lane_count=count) for count in (1, 2)
    )
    # The base, the batch, two rounds of bisection, and the remaining task.
    assert two_lanes.elapsed_seconds // 100 == 5 < one_lane.elapsed_seconds // 100


@pytest.mark.parametrize(("failing_index", "rerun_count"), [(1, 1), (4, 0), (8, 1)])
def test_parent_is_rerun_unless_it_passed_after_a_second_failing_run(failing_index, rerun_count):
    simulation = run_batch(SimulatedSuite(), {failing_index: {"is_failing": True}})
    assert get_rejection_kinds(simulation) == {f"t{failing_index}": RejectionKind.CHECK_FAILED}
    assert sum(check.is_rerun for check in simulation.executed_checks) == rerun_count


def list_control_tasks(simulation):
    started_tasks, ended_tasks = (
        [event.task for event in simulation.events if isinstance(event, event_type) and event.is_control]
        for event_type in (CheckStarted, CheckEnded)
    )
    assert started_tasks == ended_tasks
    return started_tasks


def test_control_run_of_a_batch_is_journaled_as_a_control():
    assert list_control_tasks(run_batch(SimulatedSuite(), has_test=True)) == ["t0", None]


def test_verify_of_a_task_on_its_parent_is_a_control_of_that_task():
    fields_by_index = {index: {"verify": f"t{index}"} for index in range(3)}
    simulation = run_batch(SimulatedSuite(), task_count=2, fields_by_index=fields_by_index)
    assert list_control_tasks(simulation) == ["t0", "t0", "t1", "t1", "t2", "t2"]  # a rerun confirms each
    failed_checks = [
        event for event in simulation.events if isinstance(event, CheckEnded) and event.is_passing is False
    ]
    assert [format_event_message(event) for event in failed_checks] == [
        "control run failed without part of the change"
    ] * 6
