"""Grades a tree that no run has graded, with the same merge train and gate as a run."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.executors.local import LocalExecutor
from loomwork.orchestrator.executors.pools import create_reuse_policy, open_pool
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import CheckStarted, JournalEvent, TaskStatus
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.operations.publishing.local_result import LocalResult
from loomwork.orchestrator.run.config_builder import build_grading_config
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.supervisor_factory import create_supervisor
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.state import RunState, TaskOrigin, TaskState
from loomwork.workers.git.models import Revision, Snapshot

_TASK = Task("pull request", "Grade the pull request")  # no task of a goal file has a space in its id


@dataclass(frozen=True)
class TreeGrader:
    project: Project
    result: LocalResult
    report_progress: ProgressCallback

    async def grade_snapshot(
        self, snapshot: Snapshot, onto: Revision, task_ids: Collection[str], must_pass: bool
    ) -> str | RejectedVerdict:
        """Merge `snapshot` onto `onto`, and return the graded tree or the rejection.

        The `verify` of each done task in `task_ids` must pass. The goal's must pass if `must_pass` is true,
        and may otherwise fail as it does on `onto`.
        """
        result, settings = self.result, self.result.settings
        done_ids = {task.id for task in result.tasks if task.state is TaskStatus.DONE and task.id in task_ids}
        done_tasks = [replace(task, after=()) for task in result.task_definitions if task.id in done_ids]
        goal = replace(result.goal, tasks=(*done_tasks, _TASK), metric=None)
        config = build_grading_config(goal, settings, can_verify_keep_failing=not must_pass)
        run_state = RunState(onto, onto, config.max_attempts)
        for task in done_tasks:
            run_state.add_task(TaskState(task, status=TaskStatus.DONE))
        run_state.add_task(task_state := TaskState(_TASK, TaskOrigin.WHOLE_GOAL))
        # The change has landed, or its author has write access, so only a check can reject it.
        run_state.enqueue_item(QueueItem(_TASK.id, 0, snapshot, is_user_approved=True))
        with open_pool(self.project, settings, self.project.pool_directory, goal_path=str(goal.path)) as pool:
            branch = ResultBranch(pool.repository, f"{result.goal_name}/regrade", None)
            branch.clear_stale_locks()
            reuse_policy = create_reuse_policy(self.project, settings, pool, goal.known_failing)
            try:
                outcome = await create_supervisor(
                    run_state,
                    config,
                    settings,
                    executor=LocalExecutor(pool, reuse_policy),
                    event_sink=self,
                    branch=branch,
                    initial_base=onto,
                    initial_tip=onto,
                    redactor=pool.runner.secrets,
                    run_directory=self.project.get_goal_directory(result.goal_name) / f"pr-{time.time_ns()}",
                    goal_tracker=GoalTracker(None, None),
                ).run()
            finally:
                await run_sync(_delete_private_refs, branch)
        if not (task_state.landing and (evaluation := outcome.final_evaluation)):
            return task_state.last_rejection or RejectedVerdict(
                RejectionKind.UNREVIEWED, outcome.reason or ""
            )
        rejections = (
            *evaluation.regressions_by_task.values(),
            evaluation.goal_rejection if must_pass else None,
        )
        return next(filter(None, rejections), run_state.tip.tree)

    async def record_events(self, events: Sequence[JournalEvent]) -> None:
        for event in events:
            if isinstance(event, CheckStarted):
                await self.report_progress(f"Grading {event.commit[:7]}")


def _delete_private_refs(branch: ResultBranch) -> None:
    refs = branch.repository.list_refs(branch.private_ref_prefix)
    branch.repository.update_refs(*(f"delete {ref}" for ref in refs))
