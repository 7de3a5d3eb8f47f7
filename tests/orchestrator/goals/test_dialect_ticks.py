"""Which checkboxes are ticked in each Markdown dialect."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.markdown_plans import PLAN_PATHS


def read_marks(path):
    return "".join(re.findall(r"- \[(.)\]", path.read_text())).replace(" ", ".")


def copy_plan(name, directory):
    path = Path(directory, "plan.md")
    path.write_bytes(PLAN_PATHS[name].read_bytes())
    return path


def test_kiro_sync_preserves_user_marks(tmp_path):
    path = copy_plan("kiro", tmp_path)
    goal_file = GoalFile(path)
    goal_file.sync_checkboxes({"1.1"})
    assert read_marks(path) == "xx...-...~...."
    goal_file.sync_checkboxes({"1.1", "2.1", "2.2", "2.3", "3"})
    assert read_marks(path) == "xx..xxxx.x...."
    goal_file.sync_checkboxes({"1.1", "2.2"})
    assert read_marks(path) == "xx...-x..~...."
    path.write_text(path.read_text().replace("- [ ]* 2.4", "- [ ] 2.5 New\n- [ ]* 2.4"))
    goal_file.sync_checkboxes({"1.1", "2.1", "2.2", "2.3"})
    assert read_marks(path) == "xx...xxx..~...."


def test_task_that_reuses_a_number_is_not_ticked(tmp_path):
    path = tmp_path / "tasks.md"
    path.write_text("- [ ] T001 a\n")
    goal_file = GoalFile(path)
    path.write_text("- [ ] T001 new\n- [ ] T002 a\n")
    assert (goal_file.sync_checkboxes({"T001"}), read_marks(path)) == ({"T001"}, "..")


def test_checkboxes_under_task_heading_are_ticked_together(tmp_path):
    path = copy_plan("stories", tmp_path)
    goal_file = GoalFile(path)
    assert (goal_file.sync_checkboxes({"US-002"}), read_marks(path)) == (set(), "x.x....")
    assert (goal_file.sync_checkboxes({"US-001", "US-002"}), read_marks(path)) == (set(), "xxx....")
    path.write_text(path.read_text().replace("- [ ] Fewer", "- [ ] Added\n- [ ] Fewer"))
    assert (goal_file.sync_checkboxes({"US-003"}), read_marks(path)) == (set(), "x....x..")


@settings(max_examples=150)
@given(st.sampled_from(list(PLAN_PATHS)), st.sampled_from(["\n", "\r\n"]), st.randoms(use_true_random=False))
def test_sync_changes_only_checkboxes_of_done_tasks(name, newline, random):
    lines = [line for line in PLAN_PATHS[name].read_text().split("\n") if random.random() < 0.9]
    original_bytes = newline.join(
        line.replace("[ ]", random.choice(["[ ]"] * 5 + ["[X]", "[-]"])) for line in lines
    ).encode()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "plan.md")
        path.write_bytes(original_bytes)
        try:
            goal_file = GoalFile(path)
        except InvalidRequestError:
            return
        ticked_ids = {task.id for task in goal_file.goal.tasks if task.is_ticked}
        done_ids = ticked_ids | {task.id for task in goal_file.goal.tasks if random.random() < 0.5}
        assert goal_file.sync_checkboxes(done_ids) == set()
        synced_bytes, goal = path.read_bytes(), read_goal(path)
    changed_offsets = [
        offset
        for offset, (old, new) in enumerate(zip(original_bytes, synced_bytes, strict=True))
        if old != new
    ]
    reasons_by_line = {item.line: item.reason for item in goal_file.goal.ignored_items}
    task_id_by_line = {task.line: task.id for task in goal_file.goal.tasks}
    newly_ticked_ids = set()
    for offset in changed_offsets:
        assert synced_bytes[offset - 1 : offset + 2] == b"[x]"
        line = original_bytes.count(b"\n", 0, offset) + 1
        if not reasons_by_line.get(line, "").startswith("a parent"):
            newly_ticked_ids.add(
                task_id_by_line.get(line) or re.fullmatch(r"part of (\S+), .*", reasons_by_line[line])[1]
            )
    assert newly_ticked_ids <= done_ids
    assert {task.id for task in goal.tasks if task.is_ticked} == ticked_ids | newly_ticked_ids

    def strip_tick_dependent_fields(tasks):
        return [replace(task, is_ticked=False, details="", after=()) for task in tasks]

    assert (strip_tick_dependent_fields(goal.tasks), goal.brief, goal.rubric) == (
        strip_tick_dependent_fields(goal_file.goal.tasks),
        goal_file.goal.brief,
        goal_file.goal.rubric,
    )


@pytest.mark.parametrize("name", ["spec-kit", "kiro", "stories"])
def test_no_break_spaces_do_not_affect_parsing_or_ticks(tmp_path, name):
    text, results = PLAN_PATHS[name].read_text(), []
    for version in (text, re.sub(r"(?<=[\w\]:]) (?=\w)", "\xa0", text)):
        (path := tmp_path / "plan.md").write_text(version)
        goal_file = GoalFile(path)
        goal_file.sync_checkboxes({task.id for task in goal_file.goal.tasks})
        results.append((goal_file.goal.tasks, path.read_text().replace("\xa0", " ")))
    assert results[0] == results[1]
