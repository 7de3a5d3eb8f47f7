"""The plans of other tools, whose tasks have a status instead of a checkbox."""

import json
import sys

import pytest

from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.record_plans import (
    BACKLOG_TASK,
    CURSOR_PLAN,
    create_task,
    get_open_dependencies,
    write_file,
    write_json,
)

GSD_PLAN = """\
---
phase: 02-looms
wave: 1
---
<objective>
Count threads.
</objective>
<tasks>
<!--
<task type="auto"><name>Dropped</name></task>
-->
<task type="auto">
  <name>Task 1: Count the warp</name>
  <files>warp.py, tests/test_warp.py</files>
  <action>Return 0 if n < 1 && é.</action>
  <verify><automated>make warp &amp;&amp; test -f warp.py</automated></verify>
  <done>Counts are exact.</done>
</task>
<task type="checkpoint:human-verify" gate="blocking">
  <what-built>The counter page</what-built>
</task>
</tasks>
<output>Write the summary.</output>
"""


def create_issue(issue_id, status="open", **targets_by_type):
    links = [
        {"depends_on_id": target, "type": name.replace("_", "-")} for name, target in targets_by_type.items()
    ]
    return create_task(issue_id, status, links, issue_type="task")


JSON_DOCUMENTS = {
    "tasks.json": [
        {
            "master": {
                "tasks": [
                    create_task(1, "in-progress"),
                    create_task(2, "pending", [1], details='"status": 1'),
                ]
            }
        }
    ],
    "prd.json": [
        {
            "userStories": [
                {"id": "2", "title": "Später", "priority": 10, "passes": False},
                {"id": "1", "title": "Früher", "priority": 9, "passes": False},
            ]
        }
    ],
    "issues.jsonl": [create_issue("1", "in_progress"), create_issue("2", blocks="1", related="2")],
}
DONE_VALUES = {"tasks.json": '"done"', "prd.json": "true", "issues.jsonl": '"closed"'}


def assert_round_trip(path, done_ids, expected_text):
    """Assert that marking `done_ids` gives `expected_text`, and that unmarking restores every byte."""
    original_data, goal_file = path.read_bytes(), GoalFile(path)
    ticked_ids = {task.id for task in goal_file.goal.tasks if task.is_ticked}
    assert goal_file.sync_checkboxes(ticked_ids | done_ids) == set()
    assert path.read_bytes().decode() == expected_text
    assert {task.id for task in read_goal(path).tasks if task.is_ticked} == ticked_ids | done_ids
    goal_file.sync_checkboxes(ticked_ids)
    assert path.read_bytes() == original_data


@pytest.mark.parametrize("name", JSON_DOCUMENTS)
@pytest.mark.parametrize(
    ("prefix", "newline", "indent", "is_ascii"),
    [("", "\n", None, True), ("\ufeff", "\r\n", 4, False), ("\n", "\n", "\t", False)],
)
def test_json_plan_is_read_and_marked_in_any_layout(tmp_path, name, prefix, newline, indent, is_ascii):
    documents = [
        json.dumps(document, indent=indent, ensure_ascii=is_ascii) for document in JSON_DOCUMENTS[name]
    ]
    text = prefix + "\n".join(documents).replace("\n", newline)
    path = write_file(tmp_path / name, text)
    goal, reference = (
        read_goal(path),
        read_goal(write_json(tmp_path / "reference" / name, *JSON_DOCUMENTS[name])),
    )
    assert get_open_dependencies(goal) == {"1": [], "2": ["1"]}
    assert [(task.title, task.details) for task in goal.tasks] == [
        (task.title, task.details) for task in reference.tasks
    ]
    for value in ('"in-progress"', '"pending"', '"in_progress"', '"open"', "false"):
        text = text.replace(value, DONE_VALUES[name])
    assert_round_trip(path, {"1", "2"}, text)


def test_task_master_subtasks_are_the_tasks_of_the_current_tag(tmp_path):
    tasks = [
        create_task(1, subtasks=[create_task(1), create_task(2)], details="Shared design"),
        create_task(2, dependencies=[1, 3]),
        create_task(3, "cancelled"),
        create_task(4, "deferred"),
        create_task(5, dependencies=[4]),
    ]
    write_json(tmp_path / "state.json", {"currentTag": "next"})
    path = write_json(tmp_path / "tasks/tasks.json", {"master": {"tasks": []}, "next": {"tasks": tasks}})
    goal = read_goal(path)
    assert get_open_dependencies(goal) == {"1.1": [], "1.2": ["1.1"], "2": ["1.1", "1.2"]}
    assert "Shared design" in goal.tasks[0].context[0]
    assert {item.reason for item in goal.ignored_items if item.is_left_undone} == {
        "cancelled",
        "deferred",
        "depends on 4, which is not run",
    }
    assert_round_trip(path, {"1.1", "1.2"}, path.read_text().replace('"pending"', '"done"', 3))


def test_reopening_a_subtask_of_a_done_parent_keeps_its_siblings_done(tmp_path):
    parent = create_task(1, "done", subtasks=[create_task(1), create_task(2)])
    path = write_json(tmp_path / "tasks.json", {"tasks": [parent]})
    assert GoalFile(path).sync_checkboxes({"1.1"}) == set()
    assert get_open_dependencies(read_goal(path)) == {"1.2": []}


def test_parent_of_postponed_work_is_not_marked_done(tmp_path):
    parent = create_task(1, subtasks=[create_task(1, "in-progress"), create_task(2, "deferred")])
    path = write_json(tmp_path / "tasks.json", {"tasks": [parent]})
    assert_round_trip(path, {"1.1"}, path.read_text().replace("in-progress", "done"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tasks.json", '{"tasks": [{"id": 1, "title": "a"}]}'),
        ("a.plan.md", "---\ntodos:\n  - content: a\n---\n"),
        ("a.plan.md", "---\ntodos: [{content: a}]\n---\n"),
        ("a.plan.md", "---\ntodos:\n  - status:\n    content: a\n---\n"),
    ],
)
def test_missing_status_is_inserted(tmp_path, name, text):
    path = write_file(tmp_path / name, text)
    assert GoalFile(path).sync_checkboxes({"1"}) == set()
    assert GoalFile(path).sync_checkboxes(set()) == set()
    assert [(task.title, task.is_ticked) for task in read_goal(path).tasks] == [("a", False)]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("tasks.json", '{\n"tasks": [,]}', "tasks.json:2: the file is not valid JSON"),
        ("package.json", '{"name": "a"}', "not in a known plan format"),
        ("tasks.json", '{"tasks": [1]}', "`tasks` must be a list of objects"),
        ("tasks.json", '{"tasks": [{"id": 1}]}', "has no title"),
        ("tasks.json", '{"tasks": []}', "has no task to run"),
        ("tasks.json", json.dumps({"tasks": [create_task(1)] * 2}), "used twice"),
        ("tasks.json", json.dumps({"tasks": [create_task(1, "", [2]), create_task(2, "", [1])]}), "cycle"),
        ("issues.jsonl", json.dumps(create_issue("a", parent_child="a")), "form a cycle"),
        (
            "01-PLAN.md",
            "<tasks>\n<task>\n<task>\n</task>\n</tasks>",
            "01-PLAN.md:2: this <task> is never closed",
        ),
        (
            "a.plan.md",
            "---\ntodos:\n  - content: a: b\n---",
            "a.plan.md:3: the front matter is not valid YAML",
        ),
    ],
)
def test_invalid_plan_is_rejected_with_its_cause(tmp_path, name, text, expected):
    with pytest.raises(InvalidRequestError, match=expected):
        read_goal(write_file(tmp_path / name, text))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_cursor_todos_are_sequential_tasks(tmp_path, newline):
    path = write_file(tmp_path / "ferry.plan.md", text := CURSOR_PLAN.replace("\n", newline))
    goal = read_goal(path)
    assert (goal.title, get_open_dependencies(goal)) == ("Ferry times", {"load": [], "show": ["load"]})
    assert goal.brief == "The body is prose.\n- [ ] Not a task"
    assert_round_trip(
        path, {"load", "show"}, text.replace("in_progress", "completed").replace("pending", "completed")
    )


def test_gsd_plan_has_a_summary_only_while_every_task_is_done(tmp_path):
    path, summary_path = write_file(tmp_path / "02-01-PLAN.md", GSD_PLAN), tmp_path / "02-01-SUMMARY.md"
    goal = (goal_file := GoalFile(path)).goal
    task, check = goal.tasks
    assert (task.title, task.files) == ("Count the warp", ("warp.py", "tests/test_warp.py"))
    assert (task.verify, task.criteria) == ("make warp && test -f warp.py", ("Counts are exact.",))
    assert (check.title, check.is_manual, check.after) == ("The counter page", True, ("1",))
    assert goal.brief == "<objective>\nCount threads.\n</objective>"
    assert_round_trip(path, {"1"}, GSD_PLAN.replace('"auto">\n', '"auto" status="done">\n'))
    assert not summary_path.exists()
    goal_file.sync_checkboxes({"1", "2"})
    assert summary_path.exists()
    GoalFile(path).sync_checkboxes(set())
    assert (summary_path.exists(), path.read_text()) == (False, GSD_PLAN)


def test_summary_by_gsd_marks_the_plan_done_and_is_never_deleted(tmp_path):
    path = write_file(tmp_path / "02-01-PLAN.md", GSD_PLAN)
    summary_path = write_file(tmp_path / "02-01-SUMMARY.md", "What was built")
    assert get_open_dependencies(read_goal(path)) == {}
    GoalFile(path).sync_checkboxes(set())
    assert (summary_path.read_text(), path.read_text()) == ("What was built", GSD_PLAN)


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("grep -q 'the end' a.txt", "grep -q 'the end' a.txt"),
        ("go test ./...", "go test ./..."),
        ("`cargo test` passes", "cargo test"),
        ("npm run build succeeds", None),
        ("Open the page", None),
        ("cd /home/ana/app && make", None),
        ("make a\nmake b", None),
    ],
)
def test_gsd_verify_is_run_only_if_it_is_a_command(tmp_path, text, command):
    plan = f"<tasks>\n<task><name>a</name><verify>{text}</verify></task>\n</tasks>"
    (task,) = read_goal(write_file(tmp_path / "PLAN.md", plan)).tasks
    assert task.verify == command and text in task.details


@pytest.mark.parametrize("template", ["```\n{}\n```", "> {}"])
def test_quoted_plan_stays_text(tmp_path, template):
    quoted_text = template.format(
        "<tasks>\n<task><name>b</name></task>\n</tasks>".replace("\n", "\n> " if ">" in template else "\n")
    )
    goal = read_goal(write_file(tmp_path / "goal.md", f"{quoted_text}\n\n- [ ] a\n"))
    assert [task.title for task in goal.tasks] == ["a"]


def test_backlog_file_is_one_task_whose_criteria_are_ticked_with_it(tmp_path):
    text = BACKLOG_TASK.format(number=2, status="In Progress", dependencies="task-1")
    path = write_file(tmp_path / "task-2 - Repair.md", text)
    goal = read_goal(path)
    assert [(task.id, task.title, task.criteria) for task in goal.tasks] == [
        ("TASK-2", "Repair net 2", ("No hole is left", "It floats"))
    ]
    assert "assumed to be done: task-1" in goal.interpretation
    assert_round_trip(path, {"TASK-2"}, text.replace("In Progress", "Done").replace("[ ]", "[x]"))


def test_backlog_directory_uses_the_configured_statuses(tmp_path):
    directory = tmp_path / "backlog"
    write_file(directory / "config.yml", 'date_format: yyyy-mm-dd hh:mm\nstatuses: ["Offen", "Erledigt"]\n')
    write_file(directory / "tasks/readme.md", "Notes")
    paths = [
        write_file(
            directory / f"tasks/task-{number}.md",
            BACKLOG_TASK.format(number=number, status=status, dependencies=names),
        )
        for number, status, names in [(10, "Offen", "task-9, task-1"), (9, "Offen", ""), (2, "Erledigt", "")]
    ]
    for goal_path in (directory, directory / "tasks"):
        assert get_open_dependencies(read_goal(goal_path)) == {"TASK-9": [], "TASK-10": ["TASK-9"]}
    assert GoalFile(directory).sync_checkboxes({"TASK-9"}) == set()
    assert ["status: Erledigt" in path.read_text() for path in paths] == [False, True, False]


def test_beads_epic_is_closed_with_its_children(tmp_path):
    issues = [
        create_issue("epic", blocks="child") | {"issue_type": "epic"},
        create_issue("child", parent_child="epic"),
        create_issue("next", blocks="epic"),
        create_issue("idea") | {"issue_type": "epic"},
        create_issue("gone", "tombstone"),
    ]
    path = write_json(tmp_path / ".beads/issues.jsonl", *issues)
    assert get_open_dependencies(read_goal(path)) == {"child": [], "next": ["child"]}
    assert_round_trip(path, {"child"}, path.read_text().replace('"open"', '"closed"', 2))


# The real `bd` needs a Dolt server, which no package registry has.
SCRIPTED_BD = f"""#!{sys.executable}
import json, os, pathlib, sys
database = pathlib.Path(os.environ["BEADS_DIR"], "dolt")
assert sys.argv[1] == "--sandbox"
if sys.argv[2] == "export":
    print(json.dumps({{"id": "a", "title": "A", "status": database.read_text()}}))
else:
    assert sys.argv[-2:] == ["--", "a"]
    database.write_text({{"close": "closed", "reopen": "open"}}[sys.argv[2]])
"""


def test_export_of_a_beads_database_is_never_written(tmp_path, monkeypatch):
    path = write_json(tmp_path / ".beads/issues.jsonl", create_issue("a"))
    original_text, database_path = path.read_text(), write_file(tmp_path / ".beads/dolt", "open")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "`bd` is not installed" in read_goal(path).interpretation
    assert GoalFile(path).sync_checkboxes({"a"}) == {"a"}
    write_file(tmp_path / "bin/bd", SCRIPTED_BD).chmod(0o755)
    assert (GoalFile(path).sync_checkboxes({"a"}), database_path.read_text()) == (set(), "closed")
    assert (GoalFile(path).sync_checkboxes(set()), database_path.read_text()) == (set(), "open")
    assert path.read_text() == original_text
    write_file(tmp_path / "bin/bd", "#!/bin/sh\necho server is down >&2; exit 3")
    with pytest.raises(InvalidRequestError, match=r"(?s)exited with code 3.*server is down"):
        read_goal(path)
