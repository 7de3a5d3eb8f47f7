"""The protocols through which the supervisor performs all of its I/O."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.graders.runner import FailureCallback
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import AttemptStarted, JournalEvent
from loomwork.orchestrator.landing.commits import Landing, LandingRequest
from loomwork.orchestrator.landing.rebuild import RebuildPlan, RebuildRequest
from loomwork.orchestrator.supervisor.budget import BudgetReservation
from loomwork.orchestrator.supervisor.jobs import AttemptSpec, QueryJob, QueryOutcome
from loomwork.orchestrator.supervisor.operator_commands import OperatorCommand
from loomwork.workers.agents.base import ActionCallback
from loomwork.workers.attempt import AttemptResult
from loomwork.workers.git.models import MergeConflict, MergeResult, Revision, Snapshot


class JobRunner(Protocol):
    """Runs attempts, candidate builds, checks and agent queries."""

    async def prepare_slots(self, revision: Revision, slot_count: int) -> None:
        """Check out and set up `slot_count` slots before the first attempts start."""

    async def predict_changes(self, task: Task, revision: Revision) -> Mapping[str, float]:
        """Return the files that `task` may change, each with its probability."""

    async def build_starting_tree(self, attempt_spec: AttemptSpec) -> MergeResult:
        """Merge the previous attempt's snapshot, if any, onto `attempt_spec.parent`."""

    def create_started_event(
        self, attempt_spec: AttemptSpec, conflicts: Sequence[MergeConflict]
    ) -> AttemptStarted:
        """Return the event that records the attempt's ref and log directory."""

    async def run_attempt(
        self, attempt_spec: AttemptSpec, starting_tree: MergeResult, on_action: ActionCallback
    ) -> AttemptResult: ...

    async def find_saved_snapshot(self, attempt_spec: AttemptSpec) -> Snapshot | None:
        """Return the snapshot that a cancelled attempt saved, or None."""

    async def build_candidate(self, spec: CandidateSpec) -> Candidate: ...

    def get_check_log_path(self, check: Check, check_number: int) -> Path: ...

    async def run_check(
        self, check: Check, check_number: int, on_failure: FailureCallback | None = None
    ) -> CheckResult:
        """`on_failure` receives the name of each test that fails, while the check runs."""

    def disable_instrumentation(self) -> None:
        """Run all later checks without the hooks that report individual tests."""

    def disable_port_variable(self) -> None:
        """Run all later checks and agents without a worktree's own `$PORT`."""

    async def has_word(self, revision: Revision, word: str) -> bool:
        """Whether any text file of `revision` contains `word`."""

    async def exclude_volatile_lines(self, base_tree: str, first_tree: str, second_tree: str) -> None:
        """Exclude from later candidates the lines that two consecutive verify runs both rewrote."""

    async def run_query(
        self, query_job: QueryJob, reservation: BudgetReservation, on_action: ActionCallback
    ) -> QueryOutcome: ...


class EventSink(Protocol):
    async def record_events(self, events: Sequence[JournalEvent]) -> None:
        """Record `events`. The supervisor starts no attempt before its event has been recorded."""


class TargetBranch(Protocol):
    """The branch on which accepted candidates land."""

    async def initialize_branch(self) -> None:
        """Create or reset the branch. Called after the base has been graded and the goal judged."""

    async def land_candidates(self, requests: Sequence[LandingRequest], parent: Revision) -> list[Landing]:
        """Create one commit for each request, and advance the branch from `parent` to the last atomically.

        Return the landings with the ids of their commits.
        """

    async def plan_rebuild(self, request: RebuildRequest) -> RebuildPlan | None:
        """Return None if the task has no commit to remove. Raise `InvalidRequestError` to refuse."""

    async def rewind_branch(self, base: Revision, tip: Revision) -> None:
        """Reset the branch to an earlier commit, and keep the later commits under a ref."""


class CommandSource(Protocol):
    async def poll_commands(self, *, is_final_poll: bool = False) -> Sequence[OperatorCommand]:
        """Return the new commands. If `is_final_poll` is true, the run may end next, so defer none."""
