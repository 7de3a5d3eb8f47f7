"""Builds the `RunConfig` from a goal and its settings."""

from dataclasses import replace
from enum import StrEnum

from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.run.goal_tracker import create_goal_task
from loomwork.orchestrator.settings import DISABLED, Settings
from loomwork.orchestrator.supervisor.config import ReviewPolicy, RunConfig
from loomwork.orchestrator.workflow.classifier import classify_request
from loomwork.orchestrator.workflow.phases import TaskTier
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.processes.cpu import count_available_cores

# The part of `--for` that a search leaves for measuring and reviewing its result.
_FINAL_EVALUATION_FRACTION, _MAX_FINAL_EVALUATION_SECONDS = 0.2, 30 * 60


class RunMode(StrEnum):
    FAN = "fan"
    LOOP = "loop"
    ORCHESTRATE = "orchestrate"
    APPLY = "apply"  # grades a merge, and starts no agent
    REVIEW = "review"  # lands what the user approved or rebuilds the branch, and starts no agent

    @property
    def has_workers(self) -> bool:
        return self not in (RunMode.APPLY, RunMode.REVIEW)


def build_run_config(
    goal: Goal,
    settings: Settings,
    mode: RunMode,
    *,
    selected_tasks: tuple[str, ...] = (),
    is_plan_only: bool = False,
) -> RunConfig:
    if not mode.has_workers:
        is_proof_required = mode is RunMode.REVIEW and settings.require_proof
        return replace(build_grading_config(goal, settings), is_proof_required=is_proof_required)
    assert settings.verify
    # An agent that is a model is also the default reviewer, planner and judge.
    model_agent = settings.agent if _is_model(settings.agent, settings) else None
    reviewer = _select_agent(settings.reviewer, model_agent)
    is_orchestrated = mode is RunMode.ORCHESTRATE
    planner = _select_agent(settings.planner, model_agent) if is_orchestrated else None
    worker_count = 1 if mode is RunMode.LOOP else settings.workers
    if is_plan_only:
        _validate_plan_only(goal, planner)
    is_pure_search = bool(goal.metric and not goal.tasks)  # the metric says what to do and when to stop
    can_search = (
        is_orchestrated and goal.metric and (is_pure_search or goal.metric.target) and not selected_tasks
    )
    final_seconds = min(settings.run_for * _FINAL_EVALUATION_FRACTION, _MAX_FINAL_EVALUATION_SECONDS)
    needs_plan = is_plan_only or (
        planner
        and worker_count > 1
        and not (goal.tasks or goal.metric)
        and (settings.planner or not _is_trivial(goal))
    )
    return RunConfig(
        goal,
        settings.verify,
        project_directory=settings.project_directory or "",
        agent=settings.agent,
        fallback_agent=settings.fallback_agent,
        replaceable_query_agents=_select_replaceable_agents((model_agent, reviewer, planner), settings),
        retry_agent=settings.retry_agent,
        competing_agents=settings.rival,
        best_of=settings.best_of or 1 + len(settings.rival),
        planner=planner,
        task_to_plan=create_goal_task(goal) if needs_plan else None,
        is_plan_only=is_plan_only,
        selected_tasks=selected_tasks,
        reviewer=reviewer,
        review_policy=_select_review_policy(reviewer, settings),
        is_reviewer_model=_is_model(reviewer, settings),
        is_proof_required=settings.require_proof,
        judge=model_agent if is_orchestrated and not is_pure_search else None,
        allow_patterns=settings.allow,
        worker_count=worker_count,
        lane_count=settings.lanes or worker_count,
        # Worker nodes set their own number of lanes.
        core_count=None if settings.lanes or settings.temporal else count_available_cores(),
        batch_size=settings.batch,
        max_attempts=settings.attempts,
        is_serial=mode is RunMode.LOOP,
        max_cycles=settings.max_cycles if is_orchestrated else None,
        search_seconds=settings.run_for - final_seconds if can_search else None,
        budget_usd=settings.budget,
        max_tokens=settings.max_tokens,
    )


def build_grading_config(
    goal: Goal, settings: Settings, *, is_reviewed: bool = False, can_verify_keep_failing: bool = False
) -> RunConfig:
    """Return a configuration with no workers, for grading existing work.

    If `is_reviewed` is true, the reviewer in `settings`, if there is one, reviews that work.
    """
    assert settings.verify
    reviewer = _select_agent(settings.reviewer, None) if is_reviewed else None
    return RunConfig(
        goal,
        settings.verify,
        fallback_agent=settings.fallback_agent if reviewer else None,
        replaceable_query_agents=_select_replaceable_agents((reviewer,), settings),
        can_verify_keep_failing=can_verify_keep_failing,
        reviewer=reviewer,
        review_policy=_select_review_policy(reviewer, settings),
        is_reviewer_model=_is_model(reviewer, settings),
        is_proof_required=is_reviewed and settings.require_proof,
        allow_patterns=settings.allow,
        worker_count=0,
        lane_count=settings.lanes or settings.workers,
        core_count=None if settings.lanes else count_available_cores(),
        batch_size=settings.batch,
    )


def _select_agent(configured_agent: str | None, default_agent: str | None) -> str | None:
    return None if configured_agent == DISABLED else configured_agent or default_agent


def _select_review_policy(reviewer: str | None, settings: Settings) -> ReviewPolicy:
    """A reviewer that the user configured reviews every task, and the default only the unproved ones."""
    if not reviewer:
        return ReviewPolicy.NO_TASKS
    return ReviewPolicy.EVERY_TASK if settings.reviewer else ReviewPolicy.UNPROVED_TASKS


def _select_replaceable_agents(agents: tuple[str | None, ...], settings: Settings) -> frozenset[str]:
    if not _is_model(settings.fallback_agent, settings):
        return frozenset()
    return frozenset(agent for agent in agents if agent and _is_model(agent, settings))


def _is_model(agent: str | None, settings: Settings) -> bool:
    return bool(agent and settings.agent_registry.get_agent(agent).is_model)


def _is_trivial(goal: Goal) -> bool:
    return classify_request(f"{goal.title}\n{goal.brief}").tier is TaskTier.TRIVIAL


def _validate_plan_only(goal: Goal, planner: str | None) -> None:
    if goal.tasks:
        raise InvalidRequestError(
            f"--plan-only needs a goal in prose, but {goal.path} already has tasks.",
            next_step="List the tasks with --dry-run.",
        )
    if goal.metric:
        raise InvalidRequestError(
            f"--plan-only needs a goal in prose, but {goal.path} has a metric, which needs no plan.",
            next_step="Run the goal without --plan-only.",
        )
    if not planner:
        raise InvalidRequestError(
            "--plan-only needs a planner, and none is configured.",
            next_step="Set the planner with --planner, such as --planner claude.",
        )
