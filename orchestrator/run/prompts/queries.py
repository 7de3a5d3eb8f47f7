"""Builds the prompt and the response parser for each judge, review or planning job."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loomwork.graders.review.judge import JudgeResponse, build_judge_prompt, parse_judge_response
from loomwork.graders.review.responses import QueryResult, ResponseSchema
from loomwork.graders.review.reviewer import (
    ReviewMaterial,
    ReviewResponse,
    build_review_prompt,
    parse_command_review,
    parse_review_response,
)
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.prompts.planner import (
    InvalidPlanError,
    PlanProposal,
    build_planner_prompt,
    parse_plan_steps,
)
from loomwork.orchestrator.run.prompts.worker_prompt import describe_goal, describe_task
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import JudgeJob, PlanningJob, QueryJob, ReviewJob
from loomwork.workers.agents.base import AgentResult
from loomwork.workers.git.diffs import list_changed_files
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class AgentQuery:
    name: str
    task: Task | None
    prompt: str
    response_schema: type[ResponseSchema]
    parse_result: Callable[[AgentResult], QueryResult]


def build_agent_query(
    query_job: QueryJob, config: RunConfig, repository: Repository, goal_tracker: GoalTracker
) -> AgentQuery:
    if isinstance(query_job, JudgeJob):
        prompt = build_judge_prompt(describe_goal(config.goal, with_tasks=True), config.verify)
        return AgentQuery("judge", None, prompt, JudgeResponse, parse_judge_response)
    if isinstance(query_job, PlanningJob):
        return _build_planning_query(query_job, config, goal_tracker)
    return _build_review_query(query_job, config, repository)


def _build_planning_query(planning: PlanningJob, config: RunConfig, goal_tracker: GoalTracker) -> AgentQuery:
    task, is_split = planning.task, planning.last_rejection is not None

    def parse_result(agent_result: AgentResult) -> QueryResult:
        try:
            steps = parse_plan_steps(agent_result, parent_task=task if is_split else None)
        except InvalidPlanError as error:
            return QueryResult(None, f"The plan cannot be used: {error}.")
        return QueryResult(
            True, f"The plan is in {goal_tracker.save_plan(task, steps, config.verify, config.goal.brief)}"
        )

    work_description = describe_task(config.goal, task) if is_split else describe_goal(config.goal)
    return AgentQuery(
        "plan",
        task,
        build_planner_prompt(work_description, config, planning),
        PlanProposal,
        parse_result,
    )


def _build_review_query(review: ReviewJob, config: RunConfig, repository: Repository) -> AgentQuery:
    goal, trees = config.goal, (review.parent.tree, review.revision.tree)
    request_description = (
        describe_task(goal, review.task) if review.task else describe_goal(goal, with_tasks=True)
    )
    edited_paths = review.verdict.permitted_paths if review.verdict else ()
    if old_paths := set(edited_paths):  # without its new path, a moved file is shown as deleted
        edited_paths += tuple(
            file.path for file in list_changed_files(repository, *trees) if file.old_path in old_paths
        )
    material = ReviewMaterial(
        request_description,
        [item.text for item in goal.rubric if not item.command],
        repository.format_diff(*trees),
        repository.format_diffstat(*trees),
        review.verdict,
        repository.format_diff(*trees, paths=edited_paths) if edited_paths else "",
        review.explanation,
        review.user_notes,
        goal.metric,
    )
    prompt = build_review_prompt(material, is_reviewer_model=config.is_reviewer_model)

    def parse_result(agent_result: AgentResult) -> QueryResult:
        result = (
            parse_review_response(agent_result)
            if config.is_reviewer_model
            else parse_command_review(agent_result)
        )
        return replace(result, permits_edits=result.permits_edits and material.can_permit_edits)

    return AgentQuery("review", review.task, prompt, ReviewResponse, parse_result)
