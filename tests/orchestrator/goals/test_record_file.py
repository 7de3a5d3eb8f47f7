"""Marking the tasks of another tool's plan while the plan is edited."""

import json
import os
import random
import sys
from unittest.mock import Mock

import pytest

from benchmarks.plans import write_plan
from loomwork.orchestrator.goals import record_file
from loomwork.orchestrator.goals.formats import status_writer
from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.reader import read_goal
from tests.support.record_plans import (
    CURSOR_PLAN,
    create_task,
    get_open_dependencies,
    write_file,
    write_json,
)


def test_edits_during_a_run_are_kept_and_a_reworded_task_is_not_marked(tmp_path):
    path = write_json(tmp_path / "tasks.json", {"tasks": [create_task(1), create_task(2)]})
    goal_file = GoalFile(path)
    tasks = [create_task(3, dependencies=[1]), create_task(1), create_task(2, details="More")]
    write_json(path, {"tasks": tasks})
    assert goal_file.adopt_new_tasks(debounce_seconds=60) == []
    assert [(task.id, task.after) for task in goal_file.adopt_new_tasks()] == [("3", ("1",))]
    assert goal_file.sync_checkboxes({"1", "2", "3"}) == {"2"}
    assert [task["status"] for task in json.loads(path.read_text())["tasks"]] == ["done", "done", "pending"]
    path.write_text('{"tasks": [')
    assert (goal_file.sync_checkboxes({"1"}), path.read_text()) == ({"1"}, '{"tasks": [')


@pytest.mark.skipif(sys.platform != "linux", reason="requires renameat2")
def test_edit_between_comparison_and_exchange_is_kept(tmp_path, monkeypatch):
    path = write_file(tmp_path / "ferry.plan.md", CURSOR_PLAN)
    goal_file, exchange_paths = GoalFile(path), status_writer.exchange_paths
    edited_text = CURSOR_PLAN.replace("is prose", "was edited")

    def edit_and_exchange(*paths):
        monkeypatch.undo()
        path.write_bytes(edited_text.encode())
        return exchange_paths(*paths)

    monkeypatch.setattr(status_writer, "exchange_paths", edit_and_exchange)
    assert goal_file.sync_checkboxes({"load", "gap"}) == set()
    assert path.read_text("utf-8") == edited_text.replace("in_progress", "completed")


def test_marking_preserves_symlink_and_mode(tmp_path):
    target_path = write_json(tmp_path / "real.json", {"tasks": [create_task(1)]})
    target_path.chmod(0o640)
    (path := tmp_path / "tasks.json").symlink_to(target_path)
    assert GoalFile(path).sync_checkboxes({"1"}) == set()
    assert (path.is_symlink(), target_path.stat().st_mode & 0o777, len(os.listdir(tmp_path))) == (
        True,
        0o640,
        2,
    )


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format_name", ["cursor", "gsd", "backlog", "task-master", "ralph-prd", "beads"])
def test_consecutive_ticks_equal_ticks_of_a_newly_parsed_plan(tmp_path, monkeypatch, format_name):
    goal_file = GoalFile(write_plan(tmp_path / "actual", format_name, 10))
    reference_path = write_plan(tmp_path / "expected", format_name, 10)
    task_ids = random.Random(0).sample([task.id for task in goal_file.goal.tasks], 10)
    monkeypatch.setattr(record_file, "load_goal", load_goal := Mock(wraps=record_file.load_goal))
    for count in range(1, len(task_ids) + 1):
        load_goal.reset_mock()
        assert goal_file.sync_checkboxes(set(task_ids[:count])) == set()
        assert goal_file.adopt_new_tasks(debounce_seconds=1e-9) == []
        assert load_goal.called is (count in (1, len(task_ids)))
        GoalFile(reference_path).sync_checkboxes(set(task_ids[:count]))
        assert read_files(tmp_path / "actual") == read_files(tmp_path / "expected")


def test_edit_between_ticks_is_detected_without_a_new_size_or_time(tmp_path):
    path = write_json(
        tmp_path / "tasks.json", {"tasks": [create_task(n, details=f"v{n}") for n in (1, 2, 3)]}
    )
    goal_file = GoalFile(path)
    goal_file.sync_checkboxes({"1"})
    status, edited_text = path.stat(), path.read_text().replace("v2", "v9")
    path.write_text(edited_text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (goal_file.sync_checkboxes({"1", "2"}), path.read_text()) == ({"2"}, edited_text)


def test_task_that_was_added_before_a_tick_is_adopted(tmp_path):
    path = write_json(tmp_path / "tasks.json", {"tasks": [create_task(1)]})
    goal_file = GoalFile(path)
    write_json(path, {"tasks": [create_task(1), create_task(2)]})
    goal_file.sync_checkboxes({"1"})
    assert [task.id for task in goal_file.adopt_new_tasks(debounce_seconds=1e-9)] == ["2"]


def test_parent_of_a_reworded_subtask_is_not_marked_done(tmp_path):
    path = write_json(
        tmp_path / "tasks.json",
        {"tasks": [create_task(1, subtasks=[create_task(1), create_task(2, details="a")])]},
    )
    goal_file = GoalFile(path)
    path.write_text(path.read_text().replace('"a"', '"more work"'))
    assert goal_file.sync_checkboxes({"1.1", "1.2"}) == {"1.2"}
    assert get_open_dependencies(read_goal(path)) == {"1.2": []}
