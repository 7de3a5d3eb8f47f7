"""Builds the prompt for an attempt."""

from collections.abc import Iterator, Sequence

from loomwork.graders.review.responses import format_code_block
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.run.prompts.feedback import (
    describe_existing_failure,
    describe_previous_attempt,
    format_bullets,
)
from loomwork.orchestrator.run.prompts.metric_prompt import describe_metric
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import AttemptSpec
from loomwork.workers.agents.base import BLOCKED_PREFIX, QUESTION_PREFIX
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import MergeResult
from loomwork.workers.git.repository import Repository

FACT_PREFIX = "LOOMWORK_FACT:"
_GENERAL_RULES = (
    "Do this task only, and in this directory only.",
    "Leave your work in the files; you need not commit. A file that git ignores needs `git add -f`.",
    "Do not edit the goal file or tick its boxes.",
    "If you need a port, use $LOOMWORK_PORT, or one of the nine after it.",
    "Before you explore an area or debug an error, search the project's memory for it: with the "
    "`memory_recall` tool, or `loomwork memory recall QUERY`.",
    "Save each convention, decision or pitfall that later tasks need and the code does not show: with "
    f"`memory_save`, or in your last message, on a line that starts with {FACT_PREFIX} and states one fact.",
)
# No line starts with a prefix, so an agent that echoes its prompt has given no directive.
_CLOSING_INSTRUCTIONS = (
    "End with a few sentences for the reviewer and the commit message: what the change does, and what you "
    "assumed.",
    "Nobody is watching, so make any sensible choice yourself and state it. Only if a decision is the user's "
    "alone, and a wrong guess would waste the work, end with a line that starts with "
    f"{QUESTION_PREFIX} and asks one question. Your work is kept, and the task waits for the answer.",
    "If the task cannot be done honestly, say so instead of faking it: end with a line that starts with "
    f"{BLOCKED_PREFIX} and gives the reason.",
)


def describe_goal(goal: Goal, *, with_tasks: bool = False) -> str:
    tasks = (f"- {task.title}" + f"\n{task.details}".rstrip().replace("\n", "\n  ") for task in goal.tasks)
    return _join_paragraphs([goal.title, goal.brief, "\n".join(tasks) if with_tasks else ""])


def describe_task(goal: Goal, task: Task) -> str:
    context = "It is listed under: " + " > ".join(task.context) if task.context else ""
    files = "It concerns: " + ", ".join(task.files) if task.files else ""
    criteria = (
        f"When it is done, all of this must be true:\n{format_bullets(task.criteria)}"
        if task.criteria
        else ""
    )
    # A search task, and the task of a goal without a checklist, have the goal's title.
    goal_parts = (
        [goal.brief] if task.title == goal.title else ["## The goal that it serves", describe_goal(goal)]
    )
    return _join_paragraphs([task.title, task.details, criteria, context, files, *goal_parts])


def build_worker_prompt(
    config: RunConfig, attempt_spec: AttemptSpec, starting_tree: MergeResult, repository: Repository
) -> str:
    goal, task = config.goal, attempt_spec.task
    return _join_paragraphs(
        [
            "# Your task",
            describe_task(goal, task),
            *_describe_project_directory(config.project_directory),
            *(["## Rubric", format_bullets([item.text for item in goal.rubric])] if goal.rubric else []),
            *describe_metric(attempt_spec.metric_briefing),
            "## How it is checked",
            *_describe_checks(config, attempt_spec),
            "## Tests",
            format_bullets(list(_describe_test_rules(config, task))),
            "## Rules",
            format_bullets(_GENERAL_RULES),
            "## How to end",
            *_CLOSING_INSTRUCTIONS,
            *describe_previous_attempt(
                attempt_spec, starting_tree, config.allow_patterns + task.allow, repository
            ),
        ]
    )


def _describe_project_directory(directory: str) -> Iterator[str]:
    if directory:
        yield "## Project directory"
        yield (
            f"The goal is for the project in `{directory}/`: look for the files that it names there first. "
            "You start at the repository root, and so do the commands below."
        )


def _describe_checks(config: RunConfig, attempt_spec: AttemptSpec) -> Iterator[str]:
    task, verify_block = attempt_spec.task, format_code_block(config.verify, "sh")
    yield (
        "Your work is merged with that of others and checked in a clean copy, without ignored files or the "
        "packages that you install. Declare a new dependency in the project's manifest and its lock file."
    )
    if task.verify:
        yield f"This must pass:\n{format_code_block(task.verify, 'sh')}"
    if not (failure := attempt_spec.parent_failure):
        yield f"This checks the whole goal, and your work must not make it fail:\n{verify_block}"
    else:
        yield f"This checks the whole goal:\n{verify_block}"
        yield describe_existing_failure(failure)
        yield (
            "No other task remains, so it must pass when you are done."
            if attempt_spec.is_last_task and not task.verify
            else "Fix only the failures that concern your task. All that passes now must still pass."
        )
    if known_failing := config.goal.known_failing:
        yield f"These tests are known to fail, and may keep failing: {format_list(known_failing, 20)}"


def _describe_test_rules(config: RunConfig, task: Task) -> Iterator[str]:
    yield (
        "Where behaviour changes, a test must show it: one that fails without your change and passes with "
        "it. Add such a test unless one exists."
        + (" Without one, the task is done only if it is approved." if config.is_proof_required else "")
    )
    yield (
        "Change an expectation or remove a test only where the task requires it, as when it changes or "
        "removes that behaviour. Then make the edit, and say why at the end: it goes to "
        f"{'a reviewer' if config.reviewer else 'the user'} for approval. Adding, moving and renaming tests "
        "needs no approval."
    )
    yield (
        "A test that fails now is the specification: unless the task says that the test is wrong, make it "
        "pass by changing the code. Only the user can approve a change to such a test, or to how tests "
        "are run."
    )
    if allow_patterns := config.allow_patterns + task.allow:
        yield f"The user has already approved changes to: {format_list(allow_patterns, 50)}"
    yield (
        "Never skip or weaken a test to get a pass, and never write code that recognizes a test or its "
        "inputs. Your work is also checked against the tests as they are now."
    )


def _join_paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"
