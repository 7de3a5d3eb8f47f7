"""How each Markdown dialect is detected, and read as tasks and dependencies."""

import re
import subprocess

import pytest

from loomwork.orchestrator.goals.reader import read_goal
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.markdown_plans import PLAN_PATHS, parse_text


def get_dependencies(goal, key="id"):
    names_by_id = {task.id: getattr(task, key) for task in goal.tasks}
    return {
        names_by_id[task.id]: " ".join(sorted(names_by_id[dependency] for dependency in task.after))
        for task in goal.tasks
    }


def index_tasks_by_id(goal):
    return {task.id: task for task in goal.tasks}


def list_undone_texts(goal):
    return [item.text for item in goal.ignored_items if item.is_left_undone]


@pytest.mark.parametrize("name", PLAN_PATHS)
def test_dialect_detection_ignores_bom_and_line_endings(name):
    data = PLAN_PATHS[name].read_bytes()
    goal = parse_text(data)
    assert (goal.dialect, goal.settings) == (name, {})
    for variant in (b"\xef\xbb\xbf" + data, data.replace(b"\n", b"\r\n"), data.strip()):
        assert parse_text(variant) == goal


@pytest.mark.parametrize("name", PLAN_PATHS)
def test_every_checkbox_is_a_task_or_an_ignored_item(name):
    goal, lines = read_goal(PLAN_PATHS[name]), PLAN_PATHS[name].read_text().split("\n")
    checkbox_lines = {number for number, line in enumerate(lines, 1) if re.search(r"- \[.\]", line)}
    assert {item.line for item in goal.ignored_items} == checkbox_lines - {task.line for task in goal.tasks}


def test_spec_kit_plan_is_ordered_by_phase_and_story():
    goal = read_goal(PLAN_PATHS["spec-kit"])
    assert get_dependencies(goal) == {
        "T001": "",
        "T002": "T001",
        "T003": "T001",
        "T004": "T002 T003",
        "T005": "T002 T003 T004",  # T004 is ticked, so it blocks nothing
        "T006": "T005",
        "T009": "T005",
        "T010": "T005",
        "T011": "T009 T010",
        "T012": "T006 T009",
        "T014": "T006 T011 T012",
    }
    tasks_by_id = index_tasks_by_id(goal)
    assert (tasks_by_id["T010"].title, tasks_by_id["T010"].details) == (
        "Rank by season in seeds/rank.py",
        "- [ ] Spring comes first",
    )
    assert (tasks_by_id["T001"].files, tasks_by_id["T002"].files, tasks_by_id["T003"].files) == (
        (),
        *[("pyproject.toml",)] * 2,
    )
    assert tasks_by_id["T011"].files == ("seeds/api.py",)
    assert re.findall(r"^- \[ \] (T\d+)", tasks_by_id["T006"].details, re.M) == ["T006", "T007", "T008"]
    assert (
        "takes seeds home" in tasks_by_id["T006"].context[0]
        and "works alone" in tasks_by_id["T006"].context[0]
    )
    assert "takes seeds home" not in goal.brief and "specs/004-seeds" in goal.brief
    assert [task.id for task in goal.tasks if task.is_checkpoint] == ["T014"]
    assert [item.text for item in goal.rubric] == ["Every endpoint has a test"]
    assert list_undone_texts(goal) == ["T013 [US3] (Optional) Send a text as well", "Ask about postage"]


def test_failing_test_phase_merges_with_next_phase():
    goal = parse_text(
        "## Phase 3.2: Tests First (TDD)\n- [ ] T001 [P] Contract test A\n- [ ] T002 [P] Contract test B\n"
        "## Phase 3.3: Core\n- [ ] T003 Model\n- [ ] T004 Service\n  - allow: x\n"
        "## Phase 3.4: Polish\n- [ ] T005 [P] Unit tests for the model\n- [ ] T006 [P] Docs\n  - after: T003"
    )
    assert get_dependencies(goal) == {"T001": "", "T005": "T001", "T006": "T001"}
    assert (goal.tasks[0].title, goal.tasks[0].allow) == ("Model (and 3 more)", ("x",))


def test_explicit_dependency_overrides_file_order():
    goal = parse_text("- [ ] T01 a\n- [ ] T02 b (depends on T03-T04, T99)\n- [ ] T03 c\n- [ ] T04 d")
    assert get_dependencies(goal) == {"T01": "", "T02": "T01 T03 T04", "T03": "T01", "T04": "T03"}
    goal = parse_text(
        "- [ ] T01 [P] a\n- [ ] T02 [P] b\n- [ ] T03 [P] c\n\n## Order\nT01 blocks T02; T03 depends on T02"
    )
    assert get_dependencies(goal) == {"T01": "", "T02": "T01", "T03": "T02"}
    for cycle in (
        "- [ ] T01 a (after T02)\n- [ ] T02 b (after T01)",
        "- [ ] T01 a\n  after: T02\n- [ ] T02 b",
    ):
        with pytest.raises(InvalidRequestError, match="cycle"):
            parse_text(cycle)


def test_duplicate_number_is_not_used_as_id():
    assert [task.id[:2] for task in parse_text("- [ ] T01 a\n- [ ] T01 b\n- [ ] T02 c").tasks] == [
        "a-",
        "b-",
        "T0",
    ]


def test_kiro_plan_is_ordered_by_wave_without_optional_tasks():
    goal = read_goal(PLAN_PATHS["kiro"])
    assert get_dependencies(goal) == {
        "1.1": "",
        "1.2": "1.1",
        "2.1": "1.1",
        "2.2": "1.2 2.1",
        "2.3": "1.2 2.1",
        "3": "2.2 2.3",
        "4": "3",
        "4.1": "4",
    }
    tasks_by_id = index_tasks_by_id(goal)
    assert [task.id for task in goal.tasks if task.is_ticked] == ["1.1"]
    assert [task.id for task in goal.tasks if task.is_graded_first] == ["3"]
    assert (tasks_by_id["2.1"].context, tasks_by_id["4"].files) == (("2. Predict",), ("tide/chart.py",))
    assert [text.split()[0] for text in list_undone_texts(goal)] == ["1.3", "2.4", "5.", "5.1"]
    assert goal.brief == ""


@pytest.mark.parametrize(
    ("waves", "expected"),
    [
        ('[["1", "2"], ["3"]]', {"1.1": "", "1.2": "1.1 2", "2": "", "3": "1.2"}),
        ('[["3"], ["1.1", "1.2", "2"]]', {"1.1": "3", "1.2": "3", "2": "3", "3": ""}),
        ("[oops", {"1.1": "", "1.2": "1.1", "2": "1.2", "3": "2"}),
    ],
)
def test_kiro_waves_determine_dependencies(waves, expected):
    checkbox_lines = "- [ ] 1. a\n  - [ ] 1.1 b\n  - [ ] 1.2 c\n- [ ] 2. d\n- [ ] 3. e\n"
    assert get_dependencies(parse_text(f'{checkbox_lines}\n```json\n{{"waves": {waves}}}\n```')) == expected


def test_openspec_tasks_are_sequential():
    goal = read_goal(PLAN_PATHS["openspec"])
    assert get_dependencies(goal) == {"1.1": "", "2.1": "1.1", "2.2": "1.1 2.1"}
    assert goal.tasks[0].title == "Write a failing test for quoted commas; Handle quotes in `csv/split.go`"
    assert get_dependencies(parse_text("- [ ] a\n- [ ] b", "openspec/changes/x/tasks.md"), "title") == {
        "a": "",
        "b": "a",
    }


def test_ralph_tasks_are_ordered_by_priority():
    goal = read_goal(PLAN_PATHS["ralph"])
    dependencies_by_title = get_dependencies(goal, "title")
    assert (
        dependencies_by_title["Stop the crash on an empty cart"]
        == dependencies_by_title["Round prices once"]
        == ""
    )
    assert (
        "Round prices once" in dependencies_by_title["Reformat the logs"]
        and "Stop the crash" in dependencies_by_title["Reformat the logs"]
    )
    assert list_undone_texts(goal) == ["Gift cards", "By mail"]


def test_stories_become_tasks_with_criteria():
    goal = read_goal(PLAN_PATHS["stories"])
    assert get_dependencies(goal) == {"US-001": "", "US-002": "", "US-003": "US-001 US-002"}
    first, second, _ = goal.tasks
    assert (first.title, first.is_ticked) == ("Mark a date", False)
    assert first.details == "**Description:** As a singer, I want to mark a date."
    assert first.criteria == ("A date can be marked", "A past date cannot,\nwhatever the time zone")
    assert second.criteria == ("It fits one page",)
    assert goal.suggested_verify == "npm test && ({ cd web; npx tsc; })"
    assert [item.text for item in goal.rubric] == ["Nobody needs the spreadsheet"]
    assert "As a singer" not in goal.brief and "when they can come" in goal.brief


def test_task_headings_become_tasks_with_steps():
    goal = read_goal(PLAN_PATHS["task-headings"])
    assert get_dependencies(goal) == {"1": "", "2a": "1", "3": "2a"}
    store, guide, _ = goal.tasks
    assert (store.files, store.verify, store.context) == (
        ("kiln/store.py", "kiln/schema.sql"),
        None,
        ("Part one",),
    )
    assert "Verify: it fails" in store.details and store.details.endswith("Make it pass")
    assert (guide.verify, guide.allow) == ("make docs", ("docs/conf.py",))
    assert "**Step 2:** Commit" in guide.details
    assert goal.suggested_verify == "make lint && make test ARGS='-k \"a # b\"'"
    assert list_undone_texts(goal) == ["Buy more clay"]


def test_headings_without_ids_are_tasks_by_their_criteria():
    (issue,) = parse_text("# Dark mode\n\nAdd it.\n\n## Acceptance criteria\n- [ ] a\n- [ ] b").tasks
    assert (issue.title, issue.criteria) == ("Dark mode", ("a", "b"))
    story = "## {}\nAcceptance:\n- [ ] criterion\n"
    goal = parse_text(story.format("A") + story.format("B") + "## C\n- [ ] step\n")
    assert get_dependencies(goal, "title") == {"A": "", "B": "A", "C": "B"}


def test_checklist_supports_phases_criteria_and_optional_sections():
    goal = parse_text(
        "## Phase 1\n- [ ] a\n  - Acceptance criteria:\n    - [ ] criterion\n- [ ] b\n- [-] dropped\n"
        "## Phase 2\n- [ ] Write a failing test\n- [ ] c\n- [ ] Fix the failing test\n"
        "## Nice to have\n- [ ] d\n## Definition of done\n- [ ] `make lint`\n- [ ] `NEWS.md`"
    )
    assert get_dependencies(goal, "title") == {
        "a": "",
        "b": "",
        "Write a failing test; c": "a b",
        "Fix the failing test": "a b",
    }
    assert (goal.dialect, goal.tasks[0].criteria, list_undone_texts(goal)) == (
        "checklist",
        ("criterion",),
        ["dropped", "d"],
    )
    assert [item.command for item in goal.rubric] == ["make lint", None]


def test_after_setting_preserves_order_of_other_phases():
    goal = parse_text(
        "## Phase 1\n- [ ] a\n- [ ] b\n  - after: a\n## Phase 2\n- [ ] c\n  - after: a\n## Phase 3\n- [ ] d"
    )
    assert get_dependencies(goal, "title") == {"a": "", "b": "a", "c": "a", "d": "a b c"}


def test_struck_out_and_done_items_are_skipped():
    goal = parse_text("- [ ] ~~Drop the table~~ (not needed)\n- [ ] ~~Redis~~ Postgres")
    assert [task.title for task in goal.tasks] == ["~~Redis~~ Postgres"]
    goal = parse_text(
        "## [x] Task 1: A\n## Task 2: B \u2705\n## Task 3: Mark as done\n## Task 4: D\n- [ ] step"
    )
    assert get_dependencies(goal) == {"3": "", "4": "3"}


def test_lowercase_directive_applies_to_goal_unless_under_task():
    goal = parse_text("## Tasks\nverify: make test\n\nSetup: by hand\n\n- [ ] 1. a\n- [ ] 2. b")
    assert (goal.dialect, goal.settings) == ("kiro", {"verify": "make test"})
    goal = parse_text("## Task 1: A\nverify: make a\nsetup: make deps\n\n- [ ] step")
    assert (goal.settings, goal.tasks[0].verify) == ({"setup": "make deps"}, "make a")


def test_front_matter_selects_dialect():
    text = "---\ndialect: {}\n---\n- [ ] 1. a\n## Optional\n- [ ] 2. b"
    assert get_dependencies(parse_text(text.format("plain")), "title") == {"1. a": "", "2. b": ""}
    with pytest.raises(InvalidRequestError, match=r"goal.md:2: 'jira' is not a dialect"):
        parse_text(text.format("jira"))


def test_agent_setting_is_inherited_from_parent():
    goal = parse_text(
        "- [ ] p\n  agent: codex\n  - [ ] a\n  - [ ] b\n    - agent: `./x --y`\n- [ ] c\n  - Agent: Backend"
    )
    assert [task.agent for task in goal.tasks] == ["codex", "./x --y", None]


@pytest.mark.parametrize(
    "text",
    [
        "Prose\n\n## Optional\n- [ ] a",
        "Prose\n- [] a\n- [x]b",
        "Prose\n\n[ ] a",
        "Prose\n- [-] a",
        "- [ ]* 1. a",
        "# T\n```markdown\n- [ ] a\n```",
        "# T\n## Validation Checklist\n- [ ] a",
        "- [ ]",
    ],
)
def test_checkboxes_without_any_task_are_rejected(text):
    with pytest.raises(InvalidRequestError, match="none of them is a task"):
        parse_text(text)


def test_prose_goal_may_have_checklist_and_examples():
    goal = parse_text(
        "Parse this:\n```\n- [ ] a\n```\n## Final Validation Checklist\n### Code\n- [ ] Is formatted"
    )
    assert (goal.tasks, [item.text for item in goal.rubric]) == ((), ["Is formatted"])


@pytest.mark.parametrize(
    ("section", "expected_pass"),
    [
        ("- `true`\n- `true`", True),
        ("- `false`\n- `false || true`", False),
        ("- `false`\n- `true; true`", False),
        ("```\ntrue # it's fine\nfalse\n```", False),
        ("```\nfalse\ntrue; true\n```", False),
        ("```\n$ cd /\n$ test -d usr\nsome output\n```", True),
        ("- `cd /`\n- `test ! -d usr`", True),
        ("```\nfor x in a; do\n  false\ndone\n```", None),
        ("- `pytest <your test>`", None),
        ("Run what `make help` lists.", None),
    ],
)
def test_suggested_verify_passes_only_if_every_command_passes(tmp_path, section, expected_pass):
    command = parse_text(f"- [ ] a\n## Validation Commands\n{section}").suggested_verify
    assert (command and subprocess.run(command, shell=True, cwd=tmp_path).returncode == 0) == expected_pass


def test_lazy_continuation_is_parsed_after_many_block_quotes():
    goal = parse_text("> # h\ntext\n" * 50 + "> - [ ] a\n" + "lazy\n" * 9 + "> - [ ] b")
    assert [(task.title, task.details.count("lazy")) for task in goal.tasks] == [("a", 9), ("b", 0)]
