"""Measure the supervisor's own CPU time for each task, at 100 and 1,000 tasks.

The clock is virtual, and every job takes constant time: no agent, git command or journal is involved.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import trio
from trio.testing import MockClock

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity
from loomwork.graders.metrics.readings import MetricReading
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.journal.events import AttemptStarted
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.loop import Supervisor
from loomwork.orchestrator.supervisor.metric_state import MetricProgress
from loomwork.orchestrator.supervisor.state import RunState, TaskState
from loomwork.workers.agents.base import AgentExitStatus, AgentResult
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.git.models import MergeResult, Revision, Snapshot
from loomwork.workers.pool.snapshots import SnapshotResult
from loomwork.workers.processes.runner import ProcessExit

TASK_COUNTS = (100, 1_000)
MAX_GROWTH = 1.5  # of the time for each task
PHASE_COUNT = 5


def create_phased_tasks(task_count: int) -> list[Task]:
    task_ids, size = tuple(f"t{index}" for index in range(task_count)), task_count // PHASE_COUNT
    phases = [(), *(task_ids[start : start + size] for start in range(0, task_count, size))]
    return [Task(task_id, "", after=phases[index // size]) for index, task_id in enumerate(task_ids)]


def create_graph_tasks(task_count: int, list_prerequisites: Callable[[int], list[int]]) -> list[Task]:
    return [
        Task(f"t{index}", "", after=tuple(f"t{other}" for other in list_prerequisites(index) if index))
        for index in range(task_count)
    ]


TASK_GENERATORS: dict[str, Callable[[int], list[Task]]] = {
    "independent": lambda count: create_graph_tasks(count, lambda index: []),
    "chain": lambda count: create_graph_tasks(count, lambda index: [index - 1]),
    "phases": create_phased_tasks,
    "metric-checklist": lambda count: create_graph_tasks(count, lambda index: [index // 2]),
    "metric-search": lambda count: [],
}


class ConstantTimeJobs:
    """Implements the supervisor's interfaces. A tree is `COUNT HASH`, and its metric is its change count."""

    def __init__(self) -> None:
        self._generator = random.Random(0)

    async def do_nothing(self, *arguments, **options):
        return {}

    prepare_slots = predict_changes = has_word = find_saved_snapshot = do_nothing
    record_events = initialize_branch = poll_commands = do_nothing

    def get_check_log_path(self, check, check_number):
        return ""

    async def build_starting_tree(self, spec):
        return MergeResult(spec.parent.tree)

    def create_started_event(self, spec, conflicts):
        return AttemptStarted(spec.task.id, spec.attempt, spec.agent, "", "", conflicts)

    async def run_attempt(self, spec, starting_tree, on_action):
        await trio.sleep(self._generator.uniform(30, 90))
        work = Revision(*[f"{spec.task.id}.{spec.attempt}"] * 2)
        snapshot_result = SnapshotResult(Snapshot(work, spec.parent))
        return AttemptResult(AgentResult(AgentExitStatus.FINISHED), snapshot_result)

    async def build_candidate(self, spec):
        change_id = spec.snapshot.work.tree
        tree = f"{count_changes(spec.onto) + 1} {hash((spec.onto.tree, change_id))}"
        return Candidate(Revision(tree, tree), spec.onto, frozenset([change_id]), change_id)

    async def run_check(self, check, check_number, on_failure=None):
        await trio.sleep(1 if check.measurement else 40)
        reading = check.measurement and MetricReading(0, Quantity(count_changes(check.revision)))
        return CheckResult(ProcessExit(0), reading=reading)

    async def land_candidates(self, requests, parent):
        return [replace(request.landing, commit=request.revision.commit) for request in requests]


def count_changes(revision: Revision) -> int:
    return int(revision.tree.split()[0])


def measure_task_ms(scenario: str, task_count: int, batch_size: int) -> float:
    has_metric = scenario.startswith("metric")
    metric = MetricDefinition("count", MetricDirection.MAXIMIZE, Quantity(task_count)) if has_metric else None
    goal = Goal(Path("goal.md"), "", tasks=tuple(TASK_GENERATORS[scenario](task_count)), metric=metric)
    config = RunConfig(
        goal,
        "verify",
        "agent",
        worker_count=4,
        lane_count=2,
        batch_size=batch_size,
        search_seconds=None if goal.tasks else 10**9,
    )
    start_time, base, jobs = time.process_time(), Revision("0", "0"), ConstantTimeJobs()
    run_state = RunState(base, base, config.max_attempts, metric=metric and MetricProgress(metric))
    for task in goal.tasks:
        run_state.add_task(TaskState(task))
    supervisor = Supervisor(
        run_state, config, job_runner=jobs, event_sink=jobs, target_branch=jobs, command_source=jobs
    )
    outcome = trio.run(supervisor.run, clock=MockClock(autojump_threshold=0))
    assert outcome.reason is None and len(run_state.landings) >= task_count
    return 1000 * (time.process_time() - start_time) / task_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=TASK_GENERATORS, help="by default, all")
    max_growth, scenarios = 0.0, parser.parse_args().scenarios or TASK_GENERATORS
    print(f"{'CPU ms for each task':28}{'100':>7}{'1,000':>7}")
    for scenario in scenarios:
        for batch_size in (1, 8):
            small_ms, large_ms = (measure_task_ms(scenario, count, batch_size) for count in TASK_COUNTS)
            print(f"{scenario:18} --batch {batch_size}{small_ms:7.1f}{large_ms:7.1f}", flush=True)
            max_growth = max(max_growth, large_ms / small_ms)
    sys.exit(max_growth > MAX_GROWTH)


if __name__ == "__main__":
    main()
