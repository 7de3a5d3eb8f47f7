"""Grades a result branch again in a fresh checkout, without the check cache."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.graders.baseline import describe_instrumentation_fault, rerun_without_port, run_baseline
from loomwork.graders.checks import Check, CheckEvaluation, CheckResult, Instrumentation
from loomwork.graders.runner import CheckRequest, run_check
from loomwork.orchestrator.executors.pools import get_check_store, open_pool
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.operations.goal_registry import open_goal_registry
from loomwork.orchestrator.operations.metric_recheck import recheck_metric
from loomwork.orchestrator.operations.status import get_goal_report
from loomwork.orchestrator.run.config_builder import build_grading_config
from loomwork.orchestrator.run.goal_report import GoalReport, MetricValues
from loomwork.orchestrator.settings import deserialize_grading_settings, load_settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision
from loomwork.workers.pool.pool import WorktreePool, remove_idle_worktrees
from loomwork.workers.processes.runner import ProcessTimeouts


async def recheck_result_branch(directory: Path, goal_name: str | None) -> GoalReport:
    """Return the goal's report with the new results. The journal and the goal file are not updated."""
    async with open_goal_registry(directory) as registry:
        run = registry.find_last_run(goal_name)
        report, history = await get_goal_report(registry, run), await registry.load_history(run)
    project, repository = registry.project, registry.project.repository
    if not (tip := repository.resolve_revision(f"refs/heads/{run.branch}")):
        raise InvalidRequestError(
            f"There is no branch {run.branch} to grade.", next_step=f"Run the goal: {run.command}"
        )
    goal = read_goal(repository.root / run.path)
    settings = load_settings(deserialize_grading_settings(run.settings), {}, repository.root)
    landed_task_ids = {task.id for task in report.tasks if task.state.has_landed}
    verify_by_task = {
        task.id: task.verify for task in goal.tasks if task.verify and task.id in landed_task_ids
    }
    rubric_commands = [item.command for item in goal.rubric if item.command and run.is_met]
    base = registry.get_result_branch(run).base or repository.resolve_head()
    timeouts = ProcessTimeouts(settings.verify_timeout, settings.idle_timeout)
    log_directory = project.get_goal_directory(run.goal) / "recheck"
    failures_by_command, instrumentation, has_port = {}, Instrumentation.ON, True

    async def run_logged_check(pool: WorktreePool, log_path: Path, check: Check) -> CheckResult:
        check = check if has_port else replace(check, has_port=False)
        return await run_check(pool, CheckRequest(check, timeouts, log_path, bool(goal.known_failing)))

    async def has_word(revision: Revision, word: str) -> bool:
        return await run_sync(repository.has_word, revision.tree, word)

    async def run_verify(pool: WorktreePool, log_path: Path, command: str) -> CheckResult:
        """Run `command` as a run's baseline, which decides whether all later checks get `$PORT`."""
        nonlocal has_port
        result = await run_baseline(partial(run_logged_check, pool, log_path), command, tip, base)
        portless_log_path = log_path.with_suffix(".no-port.log")

        async def execute_check(check: Check) -> CheckResult:
            path = log_path.with_suffix(".rerun.log") if check.is_rerun else portless_log_path
            return await run_logged_check(pool, path, check)

        evaluation = CheckEvaluation(result, goal.known_failing)
        if portless_result := await rerun_without_port(
            execute_check, has_word, Check(tip, command), evaluation
        ):
            has_port = False
            portless_log_path.replace(log_path)
        return portless_result or result

    with tempfile.TemporaryDirectory(
        prefix="recheck-", dir=project.create_worktree_directory()
    ) as pool_directory:
        try:
            with open_pool(project, settings, Path(pool_directory), goal_path=run.path) as pool:
                commands = dict.fromkeys([str(settings.verify), *verify_by_task.values(), *rubric_commands])
                for number, command in enumerate(commands, 1):
                    log_path = log_directory / f"{number}.log"
                    if command == settings.verify:
                        result = await run_verify(pool, log_path, command)
                    else:
                        check = Check(tip, command, instrumentation=instrumentation)
                        result = await run_logged_check(pool, log_path, check)
                    if fault := result.instrumentation_fault:
                        instrumentation = Instrumentation.OFF
                        notice = describe_instrumentation_fault(command, fault)
                        report = replace(report, notes=[*report.notes, notice])
                    if not (evaluation := CheckEvaluation(result, goal.known_failing)).is_passing:
                        # Whatever made this check fail can affect any stored result.
                        get_check_store(project).invalidate_entries()
                        failures_by_command[command] = (
                            f"on a recheck, `{command}` {evaluation.describe_failure()} (see {log_path})"
                        )
                measure_revision = partial(run_logged_check, pool, log_directory / "metric.log")
                metric, shortfall = await recheck_metric(
                    build_grading_config(goal, settings), history, base, tip, measure_revision
                )
        finally:
            remove_idle_worktrees(repository, Path(pool_directory))
    if metric:
        values = MetricValues(metric.base, metric.best, metric.target)
        report = replace(report, metric=values, metric_details=metric)
    if not (failures_by_command or shortfall):
        return replace(
            report, notes=[*report.notes, f"Rechecked {tip.commit[:7]} in a fresh checkout: all checks pass."]
        )
    tasks = [
        replace(task, state=TaskStatus.FAILED, reason=failures_by_command[verify_by_task[task.id]], proofs=())
        if verify_by_task.get(task.id) in failures_by_command
        else task
        for task in report.tasks
    ]
    return replace(
        report,
        is_met=False,
        tasks=tasks,
        reason=next(iter(failures_by_command.values()), f"on a recheck: {shortfall}"),
        next_command=run.command,
    )
