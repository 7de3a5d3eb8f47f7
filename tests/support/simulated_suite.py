"""A test suite and a processor for `RunSimulation`.

A simulated tree contains change ids, and a `TASK.ATTEMPT#test` entry for each change's test file.
"""

from dataclasses import dataclass

import trio

from loomwork.graders.checks import CheckResult
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.workers.processes.runner import ProcessExit

TEST_SUFFIX = "#test"
_BASE_TESTS = ("tests/base", "tests/other")


def get_task_id(change_id):
    return change_id.partition(".")[0]


def get_test_path(change_id):
    return f"tests/{change_id}"


@dataclass(frozen=True)
class SimulatedSuite:
    """Each test has its own file, whose path is also the test's name."""

    has_report: bool = False
    core_demand: float = 0  # 0 if the suite only waits
    machine_core_count: float = 2
    failure_fraction: float = 0.5  # the part of a run after which its failures are reported
    selective_fraction: float = 0.1  # the cost of a run with a selection, or 1 if the runner ignores it
    does_output_name_cause: bool = False
    always_failing_test: str | None = None

    def compute_result(self, check, attempts_by_change_id):
        entries = check.revision.tree.split()
        attempts = {entry: attempts_by_change_id[entry] for entry in entries if TEST_SUFFIX not in entry}
        tested_ids = [entry.removesuffix(TEST_SUFFIX) for entry in entries if TEST_SUFFIX in entry]
        task_ids = set(map(get_task_id, attempts))
        if check.command != "verify":  # `TASK` or `!TASK`: whether the tree has or lacks that task's change
            return CheckResult(
                ProcessExit(int((check.command.lstrip("!") in task_ids) == ("!" in check.command)))
            )
        excused_tasks = {attempts_by_change_id[change_id].excused_task for change_id in tested_ids}
        causes = [
            change_id
            for change_id, attempt in attempts.items()
            if (attempt.is_failing and get_task_id(change_id) not in excused_tasks)
            or attempt.incompatible_task in task_ids - {get_task_id(change_id)}
        ]
        passes_by_test = {_BASE_TESTS[0]: not causes, _BASE_TESTS[1]: True}
        for change_id in tested_ids:
            task_id, required_task = get_task_id(change_id), attempts_by_change_id[change_id].tested_task
            is_broken = any(
                attempt.broken_task == task_id
                and other_id != change_id
                and not attempt.is_masked(other_id, tested_ids)
                for other_id, attempt in attempts.items()
            )
            passes_by_test[get_test_path(change_id)] = (
                required_task or task_id
            ) in task_ids and not is_broken
        if self.always_failing_test:
            passes_by_test[self.always_failing_test] = False
        if self.is_selective(check):
            passes_by_test = {
                name: passes_by_test[name] for name in passes_by_test.keys() & check.selection.files
            }
        outcomes = {
            name: CaseOutcome.PASSED if is_passing else CaseOutcome.FAILED
            for name, is_passing in passes_by_test.items()
        }
        return CheckResult(
            ProcessExit(int(not all(passes_by_test.values()))),
            " ".join(causes) if self.does_output_name_cause else "",
            CheckReport(outcomes, {name: name for name in outcomes}) if self.has_report else None,
        )

    def is_selective(self, check):
        return bool(
            self.has_report and self.selective_fraction < 1 and check.selection and check.selection.files
        )


class SimulatedProcessor:
    """Shares its cores equally, so work slows down in proportion once the demand exceeds them."""

    def __init__(self, core_count):
        self._core_count = core_count
        self._total_demand = 0
        self._demand_changed = trio.Event()

    async def execute_work(self, seconds, core_demand):
        self._add_demand(core_demand)
        try:
            while True:
                slowdown, start_time = max(1, self._total_demand / self._core_count), trio.current_time()
                with trio.move_on_after(max(0, seconds) * slowdown) as timeout_scope:
                    await self._demand_changed.wait()
                if timeout_scope.cancelled_caught:
                    return
                seconds -= (trio.current_time() - start_time) / slowdown
        finally:
            self._add_demand(-core_demand)

    def _add_demand(self, core_demand):
        if core_demand:
            self._total_demand += core_demand
            self._demand_changed.set()
            self._demand_changed = trio.Event()
