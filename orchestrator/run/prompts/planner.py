"""Builds the planner's prompt, and validates the tasks in its response."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from pydantic import Field, ValidationError

from loomwork.graders.review.responses import ResponseSchema, format_code_block
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.run.prompts.feedback import describe_existing_failure, format_bullets
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import PlanningJob
from loomwork.workers.agents.base import AgentExitStatus, AgentResult
from loomwork.workers.base.text import compute_short_hash, format_list, slugify

_MAX_STEP_COUNT = 50
_PLANNING_RULES = (
    "After each task, every test that passed before must still pass. A task that changes behaviour includes "
    "a test that fails without its change, so plan no separate task for those tests.",
    "A task may move or rename tests. If it changes or removes a behaviour, the same task updates or removes "
    "the tests of that behaviour, which needs one approval: say so in its details.",
    "A test that fails now is the specification. Only the user can approve a change to such a test, or to "
    "how tests are run.",
    "Each task must change files and work by itself: none only reads, reviews, runs tests or adds stubs.",
)


class PlanStep(ResponseSchema):
    id: str = Field(description="Short, unique, in-lower-case")
    title: str = Field(description="One line that says what to do")
    details: str = Field(default="", description="All that its agent must know; it sees no other task")
    after: list[str] = Field(default=[], description="Ids of the tasks whose work it needs")
    files: list[str] = Field(default=[], description="The files that it will change")
    verify: str = Field(default="", description="A shell command that passes once it is done, or empty")


class PlanProposal(ResponseSchema):
    tasks: list[PlanStep]


class InvalidPlanError(Exception):
    """The plan is unusable. The message is shown to both the planner and the user."""


def build_planner_prompt(work_description: str, config: RunConfig, planning: PlanningJob) -> str:
    """Ask for a plan of a whole goal or, if `planning` has a rejection, for a split of the failing task."""
    parts = [
        "You are planning work for coding agents, in the repository that you are in. Read what you need, "
        "and change nothing. Each task goes to one agent in a copy of its own, and is merged when done.",
        f"# The work\n\n{work_description.strip()}",
        f"# How it is checked\n\n{format_code_block(config.verify, 'sh')}",
        *([describe_existing_failure(planning.parent_failure)] if planning.parent_failure else []),
        format_bullets(_PLANNING_RULES),
    ]
    if allow_patterns := config.allow_patterns + planning.task.allow:
        parts.append(f"The user has already approved changes to: {format_list(allow_patterns, 50)}")
    if last_rejection := planning.last_rejection:
        parts.append(
            f"# Split it\n\nAgents have failed at this: {last_rejection.reason}.\n\n"
            f"{format_code_block(last_rejection.evidence)}\n\n"
            "Give 2 to 5 smaller tasks, in order. The last one completes the work."
        )
    else:
        parts.append(
            f"# Plan it\n\n{config.worker_count} agents can work at once. "
            "Give as few tasks as keep them usefully busy, "
            f"and at most {_MAX_STEP_COUNT}; one is fine. Tasks that name the same file do not run at once."
        )
    parts.append('Answer as JSON: {"tasks": [{"id", "title", "details", "after", "files", "verify"}]}')
    return "\n\n".join(parts) + "\n"


def parse_plan_steps(agent_result: AgentResult, *, parent_task: Task | None) -> list[Task]:
    """Return the plan's tasks. With `parent_task`, ids derive from its id, which the last task inherits."""
    steps = _parse_proposal(agent_result).tasks
    min_step_count = 2 if parent_task else 1
    if not min_step_count <= len(steps) <= _MAX_STEP_COUNT:
        raise InvalidPlanError(f"expected {min_step_count} to {_MAX_STEP_COUNT} tasks, got {len(steps)}")
    task_ids_by_step_id = {step.id: _build_step_id(step, parent_task) for step in steps}
    if not all(step.title.strip() for step in steps):
        raise InvalidPlanError("each task needs a title")
    if len(set(task_ids_by_step_id.values()) - {""}) < len(steps):
        raise InvalidPlanError("each task needs a unique, non-empty id")
    if unknown_ids := {name for step in steps for name in step.after} - task_ids_by_step_id.keys():
        raise InvalidPlanError(f"`after` contains unknown task ids: {', '.join(sorted(unknown_ids))}")
    tasks = [_create_task(step, task_ids_by_step_id) for step in steps]
    if parent_task:
        tasks[-1] = replace(tasks[-1], after=tuple(task.id for task in tasks[:-1]))
    _validate_acyclic(tasks)
    return [*tasks[:-1], replace(tasks[-1], id=parent_task.id)] if parent_task else tasks


def _parse_proposal(agent_result: AgentResult) -> PlanProposal:
    if agent_result.exit_status is not AgentExitStatus.FINISHED:
        raise InvalidPlanError(f"the planner {agent_result.exit_status}: {agent_result.message[-500:]}")
    if agent_result.answer is None:
        raise InvalidPlanError("no JSON object with `tasks` was found in the answer")
    try:
        return PlanProposal.model_validate(agent_result.answer)
    except ValidationError as error:
        problems = (f"{detail['loc']}: {detail['msg']}" for detail in error.errors()[:5])
        raise InvalidPlanError("; ".join(problems)) from None


def _build_step_id(step: PlanStep, parent_task: Task | None) -> str:
    """Return the task id for `step`. The hash keeps step `docs` of `api` distinct from a task `api-docs`."""
    if not parent_task:
        return slugify(step.id)
    name = f"{parent_task.id} {step.id}"
    return slugify(f"{name[-50:]} {compute_short_hash(name)}")


def _create_task(step: PlanStep, task_ids_by_step_id: dict[str, str]) -> Task:
    return Task(
        task_ids_by_step_id[step.id],
        " ".join(step.title.split()),
        details=step.details.strip(),
        after=tuple(dict.fromkeys(task_ids_by_step_id[name] for name in step.after)),
        verify=step.verify.strip() or None,
        files=tuple(filter(None, map(str.strip, step.files))),
    )


def _validate_acyclic(tasks: Sequence[Task]) -> None:
    try:
        TopologicalSorter({task.id: task.after for task in tasks}).prepare()
    except CycleError as error:
        raise InvalidPlanError(f"the tasks have a dependency cycle: {' > '.join(error.args[1])}") from None
