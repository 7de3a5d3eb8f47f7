import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.orchestrator.goals.checkpoints import mark_checkpoints
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.orchestrator.goals.writer import render_plan
from loomwork.workers.base.errors import InvalidRequestError

MARKDOWN_FRAGMENTS = re.split(
    "¦",
    "- [ ] ¦- [x] T001 [P] ¦1. ¦[ ]* ¦# ¦## Rubric¦## Optional¦### Task 1: ¦> ¦- ¦```¦```yaml task¦~~~¦`¦"
    "<!--¦-->¦<pre>¦---¦...¦===¦**¦\\¦\"¦'¦: ¦VERIFY: ¦SETUP: x¦verify: ¦after: ¦id: ¦files: ¦allow: *¦"
    "agent: ¦none¦#¦[]¦\n¦\n¦\n\n¦\n  ¦\n    ¦\r¦\t¦ ¦ ¦,¦\xa0¦\0¦\u2028¦\x85¦\ufeff¦\ud800¦word¦the end¦"
    "a.py¦src/b.py¦é日本¦Write a failing test¦## Validation Commands",
)
TEXT = st.lists(st.sampled_from(MARKDOWN_FRAGMENTS) | st.characters(), max_size=8).map("".join)
NON_BLANK_TEXT = TEXT.filter(str.strip).map(str.strip)
IDS = NON_BLANK_TEXT.map(lambda text: "".join(text.replace(",", "_").split())) | st.sampled_from(
    ["a", "T001", "none"]
)
NAMES = st.lists(NON_BLANK_TEXT, max_size=2, unique=True).map(tuple)


@st.composite
def generate_plans(draw):
    ids = draw(st.lists(IDS, min_size=1, max_size=3, unique=True))
    tasks = [
        Task(
            task_id,
            " ".join(draw(NON_BLANK_TEXT).split()),
            details=draw(TEXT).strip(),
            after=tuple(earlier_id for earlier_id in ids[:index] if draw(st.booleans())),
            verify=draw(st.none() | NON_BLANK_TEXT),
            files=draw(NAMES),
        )
        for index, task_id in enumerate(ids)
    ]
    return (
        " ".join(draw(NON_BLANK_TEXT).split()),
        draw(TEXT).strip(),
        draw(st.none() | NON_BLANK_TEXT),
        draw(st.permutations(tasks)),
    )


@settings(max_examples=200)
@given(generate_plans())
def test_rendered_plan_round_trips_arbitrary_text(plan):
    title, brief, verify, tasks = plan
    goal = parse_goal(render_plan(*plan).encode(), Path("fix_plan.md"))
    assert (goal.title, goal.brief, goal.settings) == (title, brief, {"verify": verify} if verify else {})
    assert [replace(task, line=0, context=()) for task in goal.tasks] == list(mark_checkpoints(tasks))
    assert (goal.rubric, goal.known_failing, goal.suggested_verify) == ((), (), None)


def test_plain_text_is_rendered_as_plain_markdown():
    tasks = [
        Task("a", "Add\n a bucket ", details="Mind the clock.\n", files=("limits.py",), verify="pytest -k a"),
        Task("b", "Use it", after=("a",), details="- [ ] here\n- [ ] there"),
    ]
    assert render_plan("Limits", "Be fair.", "pytest", tasks) == (
        "---\ndialect: plain\n---\n\n# Limits\n\nVERIFY: pytest\n\nBe fair.\n\n## Tasks\n\n"
        "- [ ] Add a bucket\n  - id: a\n  - files: `limits.py`\n  - verify: `pytest -k a`\n\n"
        "  Mind the clock.\n\n"
        "- [ ] Use it\n  - id: b\n  - after: a\n\n"
        "  ```yaml task\n  details: |-\n    - [ ] here\n    - [ ] there\n  ```\n\n"
    )


@pytest.mark.parametrize(
    ("tasks", "expected_message"),
    [
        ([Task("a", " ")], "no title"),
        ([Task("a b", "x")], "space"),
        ([Task("a", "x"), Task("a", "y")], "already used"),
        ([Task("a", "x"), Task("b", "y", after=("x",))], "no task has that id"),
        ([Task("a", "x", after=("b",)), Task("b", "y", after=("a",))], "cycle"),
    ],
)
def test_invalid_tasks_are_rejected(tasks, expected_message):
    with pytest.raises(InvalidRequestError, match=expected_message):
        render_plan("T", "", None, tasks)


def test_title_and_brief_cannot_declare_metric():
    title, brief = "MINIMIZE: touch x && true", "MAXIMIZE: touch y && true"
    goal = parse_goal(render_plan(title, brief, None, [Task("a", "A task")]), Path("plan.md"))
    assert (goal.title, goal.brief, goal.metric) == (title, brief, None)
