"""The worker's and the planner's prompts."""

from dataclasses import replace
from pathlib import Path

import pytest

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.run.prompts.briefing import format_concurrent_task
from loomwork.orchestrator.run.prompts.planner import build_planner_prompt
from loomwork.orchestrator.run.prompts.worker_prompt import FACT_PREFIX, build_worker_prompt
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.jobs import AttemptSpec, PlanningJob
from loomwork.workers.agents.base import BLOCKED_PREFIX, QUESTION_PREFIX
from loomwork.workers.git.models import MergeResult, Revision, Snapshot
from loomwork.workers.git.repository import Repository

TASK = Task("remove", "Remove the cache with its tests")
CONFIG = RunConfig(Goal(Path("goal.md"), "The goal", tasks=(TASK,)), "pytest")
TIP = Revision("tree", "commit")
SPEC = AttemptSpec(TASK, 1, "agent", None, TIP, None, None)
FAILURE = RejectedVerdict(RejectionKind.CHECK_FAILED, "`pytest` failed in test_add", "assert -1 == 5")


def build_prompt(config=CONFIG, **spec_fields):
    return build_worker_prompt(config, replace(SPEC, **spec_fields), MergeResult(TIP.tree), None)


def test_prompt_names_who_approves_test_edits():
    assert "the user for approval" in build_prompt()
    assert "a reviewer for approval" in build_prompt(replace(CONFIG, reviewer="claude"))


def test_task_with_the_goal_title_states_it_once():
    config = replace(CONFIG, goal=replace(CONFIG.goal, title=TASK.title, brief="Keep the API."))
    prompt = build_prompt(config)
    assert prompt.count(TASK.title) == prompt.count("Keep the API.") == 1
    assert CONFIG.goal.title in build_prompt().partition("## The goal that it serves")[2]


def test_truncated_title_of_concurrent_task_ends_with_ellipsis():
    assert format_concurrent_task("word " * 30, "is changing", ["a.py"]).endswith("…: is changing a.py")


def test_echoed_prompt_contains_no_directive_line():
    prompt = build_prompt()
    assert BLOCKED_PREFIX in prompt and QUESTION_PREFIX in prompt and FACT_PREFIX in prompt
    assert not [line for line in prompt.splitlines() if line.strip(" *`").startswith("LOOMWORK_")]


def test_worker_and_planner_see_an_existing_failure():
    planner_prompt = build_planner_prompt("The goal", CONFIG, PlanningJob(TASK, TIP, None, FAILURE))
    for prompt in (build_prompt(parent_failure=FAILURE), planner_prompt):
        assert "already fails" in prompt and FAILURE.reason in prompt and FAILURE.evidence in prompt
    assert "already fails" not in build_prompt()


@pytest.mark.parametrize("is_last_task", [True, False])
def test_only_the_last_task_must_fix_every_failure(is_last_task):
    prompt = build_prompt(parent_failure=FAILURE, is_last_task=is_last_task)
    assert ("must pass when you are done" in prompt) is is_last_task


@pytest.mark.parametrize("kind", sorted(set(RejectionKind) - {RejectionKind.CONFLICT}))
def test_rejection_is_followed_by_a_next_step(kind):
    prompt = build_prompt(last_rejection=RejectedVerdict(kind, "the reason", "the evidence"))
    assert prompt.index("the reason") < prompt.index("the evidence") < prompt.index("Next step: ")


@pytest.mark.parametrize(
    ("paths", "allow", "is_shown"),
    [(("tests/a.py",), (), True), (("tests/a.py",), ("tests/",), False), (("tests/a.py", "b"), ("b",), True)],
)
def test_rejection_that_an_allow_line_settles_is_dropped(paths, allow, is_shown):
    rejection = RejectedVerdict(RejectionKind.PROTECTED, "it removes test_a", paths=paths)
    prompt = build_prompt(task=replace(TASK, allow=allow), last_rejection=rejection)
    assert ("test_a" in prompt) is ("What happened before" in prompt) is is_shown


def test_conflict_sides_are_labelled_with_their_tasks(harness):
    commits = [
        harness.commit_files({path: message}, message)
        for path, message in [("list", "Start"), ("list", "Add apples"), ("other", "Add pears")]
    ]
    repository = Repository.from_directory(harness.root)
    start, _, tip = map(repository.resolve_revision, commits)
    for previous_parent in (start, tip):
        spec = replace(SPEC, parent=tip, previous_snapshot=Snapshot(start, previous_parent))
        prompt = build_worker_prompt(CONFIG, spec, MergeResult("merged", ("list",)), repository)
        assert '- list: the landed side is from "Add apples"' in prompt and f'"{TASK.title}"' in prompt
        conflict_text = prompt.partition("The work conflicts")[2]
        assert "Add pears" not in conflict_text and '"Start"' not in prompt


def test_retry_prompt_lists_what_has_landed_since_its_work_started(harness):
    commits = [harness.commit_files({f"{index}.py": ""}, f"Add module {index}") for index in range(10)]
    repository = Repository.from_directory(harness.root)
    first, eighth, tip = (repository.resolve_revision(commits[index]) for index in (0, 7, 9))

    def build_retry_prompt(previous_parent):
        spec = replace(SPEC, parent=tip, previous_snapshot=Snapshot(first, previous_parent))
        return build_worker_prompt(CONFIG, spec, MergeResult("merged"), repository)

    assert build_retry_prompt(eighth).endswith(
        f'is in HEAD:\n- "Add module 9" (git show {commits[9][:10]}): 9.py\n'
        f'- "Add module 8" (git show {commits[8][:10]}): 8.py\n'
    )
    assert build_retry_prompt(first).endswith(f"2.py\n- and more: see `git log {commits[0][:10]}..HEAD`\n")
    assert "has landed since" not in build_retry_prompt(tip)


def test_attempt_with_existing_work_is_asked_to_describe_the_whole_change():
    assert "describe the whole change" in build_worker_prompt(CONFIG, SPEC, MergeResult("merged"), None)
    assert "describe the whole change" not in build_prompt()


def test_prompt_names_the_port_variable_that_is_always_set():
    assert "$LOOMWORK_PORT" in build_prompt() and "$PORT" not in build_prompt()


def test_prompt_states_that_an_installed_package_must_be_declared():
    assert "Declare a new dependency" in build_prompt()
    assert "undeclared package" in build_prompt(last_rejection=FAILURE)
