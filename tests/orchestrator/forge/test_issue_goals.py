from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.orchestrator.forge.issue_goals import find_issue_numbers, render_issue_goal
from loomwork.orchestrator.forge.models import ForgeKind, ForgeRepository, Issue
from loomwork.orchestrator.goals.dialects.registry import GOAL_DIALECTS
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.workers.base.errors import InvalidRequestError

REPOSITORY = ForgeRepository(ForgeKind.GITEA, "https://git.example.com", "team", "project")
LABELS = "verify setup reviewer known-failing allow agent after id files minimize maximize target run dialect"
MARKUP = """\
- [x] I searched existing issues|- [ ] T001 [P] Do it|- [ ] 1.1 Step|- [ ]* 2 Optional|- [-] Started
## Rubric|## Acceptance Criteria|## Validation Commands|## Optional|## Phase 2|### Task 1: Go|### US-001: Go
Status: done|**Depends on:** issue-1|status: deferred|# Phase 1|## Tasks|## Manual Verification
## High priority|---|===|```|````|~~~|```yaml loomwork|```loomwork|<!--|-->|<pre>|</pre>|`make x`|\\|&#10;
Run the tests|Checkpoint|Verify the quickstart|Optional: more|~~gone~~|Manual test: look|(optional)|N/A
depends on issue-1|src/app.py|Fixes #1|Imported from an issue. Its address is https://git.example.com/team/project/issues/9"""

label_lines = st.builds(
    lambda label, case, template: template.format(case(label)),
    st.sampled_from(LABELS.split()),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["{}: touch x && true", "- {}: none", "**{}:** `make x`", "{}:"]),
)
lines = st.builds(
    str.__add__,
    st.sampled_from(["", "", " ", "  ", "    ", "\t", "> ", "\xa0", "\x00", "\ufeff"]),
    label_lines | st.sampled_from(MARKUP.replace("\n", "|").split("|")) | st.text(max_size=8),
)
separators = st.sampled_from(["\n", "\n", "\n\n", "\r\n", "\r", "\u2028", "\x0c", "\x85", " "])
texts = st.lists(st.builds(str.__add__, lines, separators), max_size=8).map("".join)


def build_issue(number, title, body=""):
    return Issue(number, "", title, body, "author", (), True, datetime.now(UTC))


def parse_issues(*issues, dependencies=None):
    return parse_goal(render_issue_goal(REPOSITORY, issues, dependencies), Path("issues.md"))


def list_letters(text):
    return [character for character in text if character.isalpha()]


@settings(max_examples=120)
@given(st.lists(st.tuples(lines, texts), min_size=1, max_size=2))
def test_issue_text_is_data_in_every_dialect(titles_and_bodies):
    issues = [build_issue(number, *fields) for number, fields in enumerate(titles_and_bodies, 1)]
    text = render_issue_goal(REPOSITORY, issues, {2: [1]} if len(issues) == 2 else {})

    tasks = parse_goal(text, Path("fix_plan.md")).tasks
    assert [(task.id, task.after) for task in tasks] == [("issue-1", ()), ("issue-2", ("issue-1",))][
        : len(issues)
    ]
    assert find_issue_numbers(REPOSITORY, tasks) == {
        f"issue-{issue.number}": issue.number for issue in issues
    }
    for task, issue in zip(tasks, issues, strict=True):
        assert task == Task(
            task.id, task.title, task.line, task.details, after=task.after, context=task.context
        )
        if "\x1b" not in issue.body and issue.body.strip():
            assert "".join(list_letters(issue.body)) in "".join(list_letters(task.details))

    for dialect in GOAL_DIALECTS:
        try:
            goal = parse_goal(text.replace("dialect: plain", f"dialect: {dialect}", 1), Path("issues.md"))
        except InvalidRequestError:
            assert dialect not in ("plain", "checklist")  # another dialect may find no task of its own kind
            continue
        assert not any((goal.settings, goal.rubric, goal.known_failing, goal.suggested_verify, goal.metric))
        assert {task.id for task in goal.tasks} <= {task.id for task in tasks}
        assert not any(task.verify or task.allow or task.agent or task.is_ticked for task in goal.tasks)


def test_issue_template_stays_in_task_details():
    body = "- [x] I searched existing issues\r\n\r\nVerify: `rm -r src`\r\n```\r\nSETUP: make\r\n```"
    goal = parse_issues(build_issue(7, "Fix src/app.py", body))
    [task] = goal.tasks
    assert (task.title, task.verify, task.is_ticked, goal.settings) == ("Fix src/app.py", None, False, {})
    assert body.replace("\r", "") in task.details


@pytest.mark.parametrize("title", ["Run the tests", "Verify email addresses", "Optional: dark mode"])
def test_title_that_goal_reader_would_interpret_gets_prefix(title):
    assert parse_issues(build_issue(7, title)).tasks[0].title == f"Issue 7: {title}"


def test_title_that_is_interpreted_despite_prefix_is_quoted():
    [task] = parse_issues(build_issue(7, "Manual test: dark mode", "Details")).tasks
    assert task.title == "Issue 7" and "Manual test: dark mode\n\nDetails" in task.details


@pytest.mark.parametrize("label", LABELS.upper().split())
def test_title_is_never_a_directive(label):
    goal = parse_issues(build_issue(7, f"{label}: touch x && true"))
    assert not any((goal.settings, goal.metric, goal.known_failing, goal.tasks[0].verify))


def test_title_cannot_close_another_issue_from_commit_subject():
    assert "#8" not in parse_issues(build_issue(7, "Closes #8")).tasks[0].title


def test_only_task_imported_from_same_repository_closes_issue():
    [task] = parse_issues(build_issue(7, "A bug")).tasks
    fork = ForgeRepository(ForgeKind.GITEA, REPOSITORY.server_url, "someone", "project")
    assert find_issue_numbers(fork, [task]) == find_issue_numbers(REPOSITORY, [Task("issue-7", "Mine")]) == {}


def test_dependency_cycle_names_issues():
    with pytest.raises(InvalidRequestError, match=r"block each other: #\d, #\d\."):
        parse_issues(build_issue(1, "One"), build_issue(2, "Two"), dependencies={1: [2], 2: [1]})
