"""A tick is removed when the tree or the task's text no longer supports it."""

import shutil

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist
from tests.support.mcp_client import connect_mcp_client

COUNTING_AGENT_SCRIPT = 'echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"\n' + WRITE_FILE_SCRIPT


@pytest.fixture
def commits(harness):
    """Run a goal with tasks a and b, and return their commit ids."""
    harness.create_project(build_checklist("a", ("b", "after: a"), verify="true"))
    return {task_id: task["commit"] for task_id, task in harness.run_fan().assert_exit_code(0).tasks.items()}


def revert_commit(harness, commit, branch="main"):
    harness.run_git("switch", branch)
    harness.run_git("revert", "--no-commit", commit)
    harness.run_git("commit", "-m", "Clean up")
    harness.run_git("switch", "main")


def merge_result(harness, method):
    harness.commit_files({"newer": ""})
    if method == "merge":
        harness.run_git("merge", "--no-edit", RESULT_BRANCH)
    elif method == "squash":
        harness.run_git("merge", "--squash", RESULT_BRANCH)
        harness.run_git("commit", "-m", "Squashed")
    else:
        harness.run_git("cherry-pick", f"main..{RESULT_BRANCH}")


def get_states(harness):
    return harness.run_cli("status", "--json").states


def edit_goal(harness, old, new):
    text = (harness.root / "goal.md").read_text()
    assert old in text
    (harness.root / "goal.md").write_text(text.replace(old, new))


def test_revert_on_result_branch_reopens_task_in_every_interface(harness, commits):
    revert_commit(harness, commits["a"], RESULT_BRANCH)
    assert get_states(harness) == {"a": "open", "b": "done"}
    assert not harness.run_cli("status", "--recheck", "--json").assert_exit_code(1).json["met"]
    with connect_mcp_client(harness) as client:
        assert client.call_tool("run_watch")["counts"] == {"open": 1, "done": 1}
    assert harness.run_orchestrate("true", "--max-cycles", "1").assert_exit_code(1).states == {
        "a": "failed",
        "b": "done",
    }
    assert harness.ticked_tasks == ["b"]
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert (harness.read_artifact("calls"), harness.ticked_tasks, harness.read_file("a.txt")) == (
        "a\n",
        ["a", "b"],
        "a",
    )
    assert get_states(harness) == {"a": "done", "b": "done"}


@pytest.mark.parametrize(("method", "is_cleaned"), [("merge", False), ("squash", True), ("rebase", True)])
def test_revert_after_merge_reopens_task_until_it_is_reverted_too(harness, commits, method, is_cleaned):
    merge_result(harness, method)
    if is_cleaned:
        harness.run_cli("clean").assert_exit_code(0)
    assert get_states(harness) == {"a": "done", "b": "done"}
    revert_commit(harness, commits["a"])
    assert get_states(harness) == {"a": "open", "b": "done"}
    harness.run_fan("true", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == ["b"]
    revert_commit(harness, "HEAD")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert (harness.read_artifact("calls"), harness.ticked_tasks) == ("", ["a", "b"])


def test_unticked_task_is_not_ticked_again_for_reverted_work(harness, commits):
    revert_commit(harness, commits["a"], RESULT_BRANCH)
    edit_goal(harness, "[x] a", "[ ] a")
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["unfinished"] == ["a"]
    assert (harness.ticked_tasks, harness.list_files("main")) == (["b"], {"README", "b.txt"})


def test_revert_is_found_without_the_journal(harness, commits):
    harness.run_cli("apply").assert_exit_code(0)
    revert_commit(harness, commits["a"])
    shutil.rmtree(harness.state_directory)
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == "a\n"


def test_revert_that_was_squashed_away_survives_clean(harness):
    harness.create_project(build_checklist("a", ("b", "after: a"), verify="true"), {"list": "1\n2\n3\n"})
    tasks = (
        harness.run_fan('sed "s/$(echo $LOOMWORK_TASK | tr ab 13)/$LOOMWORK_TASK/" list > new; mv new list')
        .assert_exit_code(0)
        .tasks
    )
    revert_commit(harness, tasks["a"]["commit"], RESULT_BRANCH)
    merge_result(harness, "squash")
    harness.run_cli("clean").assert_exit_code(0)
    assert get_states(harness) == {"a": "open", "b": "done"}


def test_new_ticked_task_is_not_mistaken_for_reworded_catch_up_task(harness, commits):
    harness.commit_files({"newer": ""})
    harness.run_fan().assert_exit_code(0)
    edit_goal(harness, "- [x] a\n", "- [x] Done by hand\n- [x] a\n")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == ""


def test_later_task_may_undo_an_earlier_task(harness):
    harness.create_project(build_checklist("a", ("b", "after: a"), verify="true"))
    harness.run_fan(f"rm -f a.txt; {WRITE_FILE_SCRIPT}").assert_exit_code(0)
    merge_result(harness, "squash")
    assert get_states(harness) == {"a": "done", "b": "done"}


@pytest.mark.parametrize(
    ("old", "new"),
    [("] a\n", "] a, and more\n"), ("id: a\n", "id: a\n  - verify: test -f a.txt\n")],
    ids=["text", "verify"],
)
@pytest.mark.parametrize("is_applied", [False, True])
def test_task_changed_between_runs_is_redone(harness, commits, old, new, is_applied):
    if is_applied:
        harness.run_cli("apply").assert_exit_code(0)
    edit_goal(harness, old, new)
    assert get_states(harness) == {"a": "open", "b": "done"}
    for _ in range(2):
        harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == "a\n"


def test_changing_allow_files_or_id_preserves_tick(harness, commits):
    edit_goal(harness, "id: a\n", "id: a\n  - allow: tests\n  - files: a.txt\n")
    edit_goal(harness, "id: b\n", "id: renamed\n")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == ""


def test_reworded_task_without_id_is_reopened_and_can_be_ticked_manually(harness):
    harness.create_project("VERIFY: true\n\n- [ ] Write one file\n")
    harness.run_fan().assert_exit_code(0)
    edit_goal(harness, "one file", "two files")
    assert not harness.run_cli("status", "--json").json["met"]
    harness.run_fan("true", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == []
    edit_goal(harness, "[ ]", "[x]")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == ""


@pytest.mark.parametrize(
    ("task", "edited"),
    [
        ("- [ ] a\n  - id: a\n", "- [ ] a, and more\n  - id: a\n"),
        ("- [ ] a\n  - id: a\n", '- [ ] a\n  - id: a\n  - verify: touch "$ARTIFACTS/verified"\n'),
        ("- [ ] Write the first file\n", "- [x] Write the first files\n"),
    ],
)
def test_task_changed_during_run_is_redone_by_next_run(harness, task, edited):
    harness.create_project(f"VERIFY: true\n\n{task}")
    (harness.artifact_directory / "edited").write_text(f"VERIFY: true\n\n{edited}")
    result = harness.run_fan(
        f"cp $ARTIFACTS/edited {harness.root}/goal.md; {WRITE_FILE_SCRIPT}", "--no-sandbox"
    ).assert_exit_code(1)
    assert (list(result.states.values()), harness.ticked_tasks) == (["open"], [])
    assert not (harness.artifact_directory / "verified").exists()
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert len(harness.read_artifact("calls").split()) == len(harness.ticked_tasks) == 1


def test_ungraded_snapshot_does_not_complete_task_with_new_details(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan(COUNTING_AGENT_SCRIPT, "--reviewer", "sleep 60", "--timeout", "3s").assert_exit_code(1)
    edit_goal(harness, "id: a\n", "id: a\n\n  And this too.\n")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_artifact("calls") == "a\na\n"


def test_landing_without_verify_trailer_stays_done(harness):
    harness.create_project(build_checklist(("a", "verify: test -f a.txt"), verify="true"))
    harness.run_git("switch", "-c", RESULT_BRANCH)
    trailers = "Goal: goal", "Task: a", "Attempt: 1", "Wording: ca9781", "Proof: its own verify passes"
    harness.commit_files({"a.txt": "a\n"}, "a\n\n" + "\n".join(f"Loomwork-{trailer}" for trailer in trailers))
    harness.run_git("switch", "main")
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert (harness.read_artifact("calls"), harness.ticked_tasks) == ("", ["a"])
