"""Runs the real supervisor, scheduler, merge train and gate on a virtual clock, without git or agents.

A simulated tree is a set of change ids, each of the form `TASK.ATTEMPT`.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import trio
from trio.testing import MockClock

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.candidates import Candidate, ProtectedEdit
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.review.responses import QueryResult
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.journal.events import AttemptStarted, CandidateRejected, TaskChanged, TaskStatus
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import QueryOutcome
from loomwork.orchestrator.supervisor.loop import Supervisor
from loomwork.orchestrator.supervisor.state import RunState, TaskState
from loomwork.workers.agents.base import AgentExitStatus, AgentResult
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.git.models import MergeResult, Revision, Snapshot
from loomwork.workers.pool.snapshots import SnapshotResult
from loomwork.workers.processes.cpu import CpuUsage
from tests.support.simulated_suite import (
    TEST_SUFFIX,
    SimulatedProcessor,
    SimulatedSuite,
    get_task_id,
    get_test_path,
)

_TIMEOUT_SECONDS = 10**7


@dataclass(frozen=True)
class ScriptedAttempt:
    """The behaviour of one attempt. Attempts beyond a task's script use the defaults, which succeed."""

    duration_seconds: float = 1
    is_failing: bool = False
    incompatible_task: str | None = None  # verify fails if the tree also has a change of this task
    shared_file: str | None = None  # concurrent changes to the same file conflict
    exit_status: AgentExitStatus = AgentExitStatus.FINISHED
    is_approved: bool = True
    has_test: bool = False  # it adds a test file
    tested_task: str | None = None  # its test passes only with a change of this task, instead of its own
    broken_task: str | None = None  # its code breaks the test of this task
    does_test_mask_breakage: bool = False  # its test file makes the test of `broken_task` pass regardless
    excused_task: str | None = None  # its test file makes verify pass although this task `is_failing`

    def is_masked(self, change_id, tested_change_ids):
        return self.does_test_mask_breakage and change_id in tested_change_ids


def create_revision(*change_ids):
    tree = " ".join(sorted(change_ids))
    return Revision(tree, tree)


def get_change_ids(revision):
    return {entry for entry in _get_entries(revision) if TEST_SUFFIX not in entry}


def _get_entries(revision):
    return set(revision.tree.split())


def get_task_ids(revision):
    return set(map(get_task_id, get_change_ids(revision)))


def create_independent_tasks(task_count):
    return [Task(f"t{number}", "") for number in range(task_count)]


def create_config(tasks, rubric=(), **config_fields):
    return RunConfig(
        Goal(Path("goal.md"), "", tasks=tuple(tasks), rubric=rubric), "verify", "agent", **config_fields
    )


def create_run_state(config):
    run_state = RunState(create_revision(), create_revision(), config.max_attempts)
    for task in config.goal.tasks:
        run_state.add_task(TaskState(task))
    return run_state


class RunSimulation:
    """Implements all of the supervisor's interfaces, and asserts their preconditions on every call."""

    poll_interval_seconds = None

    def __init__(self, tasks, scripts_by_task, verify_durations, suite=None, **config_fields):
        """Checks cycle through `verify_durations`."""
        self.config = create_config(tasks, **config_fields)
        self.run_state = create_run_state(self.config)
        self.tip = self.run_state.tip
        self.events = []
        self.landed_task_ids = []
        self.landed_batches = []  # the task ids of each update of the branch
        self.executed_checks = []
        self.finished_checks = []
        self.suite = suite or SimulatedSuite()
        self._processor = SimulatedProcessor(self.suite.machine_core_count)
        self.peak_concurrency = Counter()
        self._scripts_by_task = scripts_by_task
        self._verify_durations = verify_durations
        self._concurrency = Counter()
        self._attempts_by_change_id = {}
        self._approved_change_ids = set()

    def run(self):
        supervisor = Supervisor(
            self.run_state,
            self.config,
            job_runner=self,
            event_sink=self,
            target_branch=self,
            command_source=self,
        )

        async def run_supervisor():
            with trio.fail_after(_TIMEOUT_SECONDS):
                self.outcome = await supervisor.run(self.poll_interval_seconds)
            self.elapsed_seconds = trio.current_time()
            await supervisor.flush_events()

        trio.run(run_supervisor, clock=MockClock(autojump_threshold=0))
        return self

    def is_passing(self, revision):
        """Whether verify passes on `revision`, apart from the suite's `always_failing_test`."""
        suite = replace(self.suite, always_failing_test=None)
        return suite.compute_result(Check(revision, "verify"), self._attempts_by_change_id).exit.code == 0

    def list_full_checks(self):
        return [check for check in self.executed_checks if not self.suite.is_selective(check)]

    def list_rejections(self):
        return [event for event in self.events if isinstance(event, CandidateRejected)]

    def get_scripted_attempt(self, task_id, attempt):
        return self._attempts_by_change_id[f"{task_id}.{attempt}"]

    @contextmanager
    def _count_concurrency(self, kind):
        self._concurrency[kind] += 1
        self.peak_concurrency |= self._concurrency
        try:
            yield
        finally:
            self._concurrency[kind] -= 1

    # EventSink

    async def record_events(self, events):
        for event in events:
            if isinstance(event, TaskChanged) and event.state is TaskStatus.DONE:
                assert event.task in self.landed_task_ids, "a task is done, but its work has not landed"
        self.events += events
        await trio.lowlevel.checkpoint()

    # CommandSource

    async def poll_commands(self, *, is_final_poll=False):
        return []

    # JobRunner

    async def prepare_slots(self, revision, slot_count):
        pass

    async def predict_changes(self, task, revision):
        return {}

    async def build_starting_tree(self, attempt_spec):
        return MergeResult(attempt_spec.parent.tree)

    def create_started_event(self, attempt_spec, conflicts):
        return AttemptStarted(
            attempt_spec.task.id, attempt_spec.attempt, attempt_spec.agent, "", "", conflicts
        )

    async def run_attempt(self, attempt_spec, starting_tree, on_action):
        task, parent, attempt = attempt_spec.task, attempt_spec.parent, attempt_spec.attempt
        assert set(task.after) <= get_task_ids(parent), "a prerequisite has not landed"
        assert self.create_started_event(attempt_spec, ()) in self.events, "the attempt is not journaled"
        assert (attempt_spec.previous_snapshot is not None) == (attempt > 1), "the previous snapshot is lost"
        remaining_script = self._scripts_by_task.get(task.id, [])[attempt - 1 :]
        scripted_attempt = remaining_script[0] if remaining_script else ScriptedAttempt()
        change_id = f"{task.id}.{attempt}"
        self._attempts_by_change_id[change_id] = scripted_attempt
        with self._count_concurrency("attempts"):
            await trio.sleep(scripted_attempt.duration_seconds)
        new_entries = [change_id, *[change_id + TEST_SUFFIX] * scripted_attempt.has_test]
        snapshot = Snapshot(create_revision(*_get_entries(parent), *new_entries), parent)
        return AttemptResult(AgentResult(scripted_attempt.exit_status), SnapshotResult(snapshot))

    async def build_candidate(self, spec):
        await trio.sleep(0.001)
        new_entries = _get_entries(spec.snapshot.work) - _get_entries(spec.snapshot.parent)
        test_entries = {entry for entry in new_entries if TEST_SUFFIX in entry}
        change_ids = new_entries - test_entries
        paths = {self._attempts_by_change_id[change_id].shared_file or change_id for change_id in change_ids}
        concurrent_ids = get_change_ids(spec.onto) - get_change_ids(spec.snapshot.parent)
        digest = " ".join(sorted(change_ids))
        if conflicts := paths & {
            self._attempts_by_change_id[other_id].shared_file for other_id in concurrent_ids
        }:
            return Candidate(spec.onto, spec.onto, digest=digest, conflicts=tuple(conflicts))
        paths_by_entry = {entry: get_test_path(entry.removesuffix(TEST_SUFFIX)) for entry in test_entries}
        protected_entries = {
            entry for entry, path in paths_by_entry.items() if not is_path_allowed(path, spec.allow_patterns)
        }
        entries = _get_entries(spec.onto) | new_entries
        return Candidate(
            create_revision(*entries),
            spec.onto,
            frozenset([*paths, *paths_by_entry.values()]),
            digest,
            protected_edits=tuple(
                ProtectedEdit(paths_by_entry[entry], ProtectionKind.TEST, is_addition=True)
                for entry in sorted(protected_entries)
            ),
            control=create_revision(*entries - protected_entries) if protected_entries else None,
        )

    async def has_word(self, revision, word):
        return False

    def get_check_log_path(self, check, check_number):
        return f"{check_number}.log"

    async def run_check(self, check, check_number, on_failure=None):
        self.executed_checks.append(check)
        suite, start_time = self.suite, trio.current_time()
        seconds = self._verify_durations[len(self.executed_checks) % len(self._verify_durations)]
        seconds *= suite.selective_fraction if suite.is_selective(check) else 1
        result = suite.compute_result(check, self._attempts_by_change_id)
        with self._count_concurrency("checks"):
            await self._processor.execute_work(seconds * suite.failure_fraction, suite.core_demand)
            for test_name in sorted(CheckEvaluation(result, ()).failing_tests) if on_failure else ():
                on_failure(test_name)
            await self._processor.execute_work(seconds * (1 - suite.failure_fraction), suite.core_demand)
        self.finished_checks.append(check)
        cpu_usage = CpuUsage(trio.current_time() - start_time, suite.core_demand)
        return replace(result, exit=replace(result.exit, cpu_usage=cpu_usage))

    async def run_query(self, review_job, reservation, on_action):
        await trio.sleep(2)
        (change_id,) = get_change_ids(review_job.revision) - get_change_ids(review_job.parent)
        if is_approved := self._attempts_by_change_id[change_id].is_approved:
            self._approved_change_ids.add(change_id)
        query_result = QueryResult(is_approved, permits_edits=is_approved)
        return QueryOutcome(query_result, AgentResult(AgentExitStatus.FINISHED))

    # TargetBranch

    async def initialize_branch(self):
        pass

    async def land_candidates(self, requests, parent):
        new_tip = requests[-1].revision
        assert Check(new_tip, "verify") in self.finished_checks, "verify has not run on this exact tree"
        assert self.is_passing(new_tip) or self.suite.always_failing_test
        assert parent == self.tip
        assert len(requests) <= self.config.batch_size
        for request in requests:
            landing = request.landing
            change_id = f"{landing.task}.{landing.attempt}"
            assert landing.verified_tree == new_tip.tree
            assert get_change_ids(request.revision) == get_change_ids(self.tip) | {change_id}
            assert landing.task not in self.landed_task_ids, "the task landed twice"
            assert change_id in self._approved_change_ids or not self.config.reviewer
            self.landed_task_ids.append(landing.task)
            self.tip = request.revision
        self.landed_batches.append([request.landing.task for request in requests])
        await trio.sleep(0.001)
        return [replace(request.landing, commit=request.revision.commit) for request in requests]
