"""Revert detection on real git histories."""

import random

import pytest

from loomwork.orchestrator.landing.reverts import find_reverts
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository

TASK_MESSAGE = "Task\n\nLoomwork-Task: t"


def commit_files(harness, files, message="Edit"):
    """Commit `files`, writing each character of a value as one line. A value of None deletes the file."""
    for name, lines in files.items():
        if lines is None:
            (harness.root / name).unlink()
        else:
            (harness.root / name).write_text("".join(f"{line}\n" for line in lines))
    harness.run_git("add", "--all")
    harness.run_git("commit", "-m", message)
    return harness.run_git("rev-parse", "HEAD")


def list_reverted(harness, landings):
    reverts = find_reverts(
        Repository.from_directory(harness.root), landings, [harness.run_git("rev-parse", "HEAD")]
    )
    return [index for index, commit in enumerate(landings) if commit in reverts.reverted_commits]


SCENARIOS = {
    "revert": ([{"f": "aXc"}], [{"f": "abc"}], [0]),
    "rewrite": ([{"f": "aXc"}], [{"f": "aYc"}], []),
    "rewrite of an added line": ([{"f": "abcX"}], [{"f": "abcY"}], []),
    "rewrite, then undo": ([{"f": "aXc"}], [{"f": "aYc"}, {"f": "abc"}], [0]),
    "revert, then rewrite": ([{"f": "aXc"}], [{"f": "abc"}, {"f": "aYc"}], [0]),
    "revert of revert": ([{"f": "aXc"}], [{"f": "abc"}, {"f": "aXc"}], []),
    "revert with unrelated edit": ([{"f": "Xabc"}], [{"f": "abcY"}], [0]),
    "undo in two commits": ([{"f": "aXc", "g": "Y"}], [{"f": "abc"}, {"g": None}], [0]),
    "partial undo": ([{"f": "aXc", "g": "Y"}], [{"g": None}], []),
    "deleted lines return": ([{"f": "ac"}], [{"f": "abc"}], [0]),
    "edited file is deleted": ([{"f": "aXc"}], [{"f": None}], []),
    "adjacent tasks": ([{"f": "abcX"}, {"f": "abcXY"}], [{"f": "abcY"}], [0]),
    "two tasks in one hunk": ([{"f": "Xbc"}, {"f": "XYc"}], [{"f": "abc"}], [0, 1]),
    "top of stacked tasks": ([{"f": "aXc"}, {"f": "aYc"}], [{"f": "aXc"}], [1]),
    "all stacked tasks": ([{"f": "aXc"}, {"f": "aYc"}], [{"f": "abc"}], [0, 1]),
    "later task undoes": ([{"f": "aXc"}, {"f": "abc"}], [{"g": "Z"}], []),
    "rename": ([{"g": "XYZ"}], [{"g": None, "h": "XYZ"}], []),
    "rename, then revert": ([{"f": "aXc"}], [{"f": None, "h": "aXc"}, {"h": "abc"}], [0]),
    "revert of rename": ([{"f": None, "h": "abc"}], [{"h": None, "f": "abc"}], [0]),
    "move to another file": ([{"f": "abcXY"}], [{"f": "abc", "g": "pqXY"}], []),
    "duplicate is deleted": ([{"f": "abca"}], [{"f": "bca"}], []),
    "reordering": ([{"f": "cba"}], [{"f": "abc"}], [0]),
    "empty file": ([{"g": ""}], [{"g": None}], [0]),
    "binary revert": ([{"f": "\0X"}], [{"f": "abc"}], [0]),
    "binary rewrite": ([{"g": "\0X"}], [{"g": "\0Y"}], []),
}


@pytest.mark.parametrize(("tasks", "edits", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_revert_is_distinguished_from_rewrite(harness, tasks, edits, expected):
    commit_files(harness, {"f": "abc"})
    landings = [commit_files(harness, files, TASK_MESSAGE) for files in tasks]
    for files in edits:
        commit_files(harness, files)
    assert list_reverted(harness, landings) == expected


def test_merge_that_discards_landing_counts_as_revert(harness):
    commit_files(harness, {"f": "abc"})
    harness.run_git("switch", "-c", "result")
    landing = commit_files(harness, {"f": "aXc"}, TASK_MESSAGE)
    harness.run_git("switch", "main")
    harness.run_git("merge", "--no-ff", "--no-edit", "--strategy=ours", "result")
    assert list_reverted(harness, [landing]) == [0]


@pytest.mark.parametrize("seed", range(3))
def test_random_reverts_are_tracked(harness, seed):
    generator, lines = random.Random(seed), list("a-b-c-d-e-")
    commit_files(harness, {"f": lines})
    landings = []
    for index in range(5):
        lines[2 * index] = lines[2 * index].upper()
        landings.append(commit_files(harness, {"f": lines}, TASK_MESSAGE))
    for _ in range(6):
        for index in generator.sample(range(5), generator.randint(1, 3)):
            lines[2 * index] = lines[2 * index].swapcase()
        commit_files(harness, {"f": lines})
        assert list_reverted(harness, landings) == [index for index in range(5) if lines[2 * index].islower()]


def test_git_process_count_is_independent_of_task_count(harness, monkeypatch):
    commit_files(harness, {"f": "abc"})
    landings = [commit_files(harness, {f"file{index}": "XY"}, TASK_MESSAGE) for index in range(12)]
    commit_files(harness, {f"file{index}": "XZ" for index in range(12)})
    calls, run_git = [], Git.run
    monkeypatch.setattr(Git, "run", lambda *args, **kwargs: calls.append(args) or run_git(*args, **kwargs))
    assert list_reverted(harness, landings[:2]) == []
    call_count = len(calls)
    assert list_reverted(harness, landings) == []
    assert len(calls) == 2 * call_count
