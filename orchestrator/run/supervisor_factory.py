"""Assembles a supervisor, for a goal's run or for merging a team's work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.graders.gate.candidates import CandidateBuilder
from loomwork.orchestrator.executors.base import Executor
from loomwork.orchestrator.landing.commits import Landing, LandingRequest
from loomwork.orchestrator.landing.rebuild import RebuildPlan, RebuildRequest, plan_rebuild
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.run.failed_approaches import FailedApproachLog
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.job_runner import RunJobRunner
from loomwork.orchestrator.run.provisioner import AttemptProvisioner
from loomwork.orchestrator.settings import Settings
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.interfaces import CommandSource, EventSink
from loomwork.orchestrator.supervisor.loop import Supervisor
from loomwork.orchestrator.supervisor.operator_commands import OperatorCommand
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Revision


def create_supervisor(
    run_state: RunState,
    config: RunConfig,
    settings: Settings,
    *,
    executor: Executor,
    event_sink: EventSink,
    branch: ResultBranch,
    initial_base: Revision,
    initial_tip: Revision,
    redactor: SecretRedactor,
    run_directory: Path,
    goal_tracker: GoalTracker,
    tracked_goal_path: str | None = None,
    provisioner: AttemptProvisioner | None = None,
    command_source: CommandSource | None = None,
    failed_approaches: FailedApproachLog | None = None,
) -> Supervisor:
    """Return a supervisor that resets `branch` to `initial_base` and `initial_tip`, then lands on it.

    `tracked_goal_path` is the goal file's path from the repository root, if it is inside the repository.
    `provisioner` is required if `config` has workers.
    """
    job_runner = RunJobRunner(
        config=config,
        settings=settings,
        executor=executor,
        candidate_builder=CandidateBuilder(
            branch.repository,
            redactor,
            config.commands,
            tracked_goal_path,
            metric_command=config.metric_command,
        ),
        repository=branch.repository,
        attempt_ref_prefix=f"{branch.private_ref_prefix}/attempts/{run_directory.name}",
        run_directory=run_directory,
        goal_tracker=goal_tracker,
        provisioner=provisioner,
        failed_approaches=failed_approaches,
    )
    return Supervisor(
        run_state,
        config,
        job_runner=job_runner,
        event_sink=event_sink,
        target_branch=_GitTargetBranch(branch, initial_base, initial_tip, redactor),
        command_source=command_source or _EmptyCommandSource(),
    )


@dataclass
class _GitTargetBranch:
    branch: ResultBranch
    initial_base: Revision
    initial_tip: Revision
    redactor: SecretRedactor

    async def initialize_branch(self) -> None:
        await run_sync(self.branch.reset_branch, self.initial_base, self.initial_tip)

    async def land_candidates(self, requests: Sequence[LandingRequest], parent: Revision) -> list[Landing]:
        redacted_requests = [
            replace(request, title=self.redactor.redact_credentials_text(request.title))
            for request in requests
        ]
        return await run_sync(self.branch.commit_landings, redacted_requests, parent)

    async def plan_rebuild(self, request: RebuildRequest) -> RebuildPlan | None:
        return await run_sync(plan_rebuild, self.branch, request)

    async def rewind_branch(self, base: Revision, tip: Revision) -> None:
        self.initial_base, self.initial_tip = base, tip  # a command can precede `initialize_branch`
        await run_sync(self.branch.rewind_branch, base, tip)


class _EmptyCommandSource:
    async def poll_commands(self, *, is_final_poll: bool = False) -> Sequence[OperatorCommand]:
        return []
