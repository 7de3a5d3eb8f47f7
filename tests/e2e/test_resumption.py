"""Resuming a goal after the user has changed the repository, the result branch or the goal file."""

import shutil

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist

COUNTING_AGENT_SCRIPT = 'echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"\n' + WRITE_FILE_SCRIPT


@pytest.fixture
def partial_run(harness):
    """Return the harness after task a has landed and task b has been appended to the goal file."""
    harness.create_project(build_checklist("a", verify="! ls forbidden a.txt"))
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    with (harness.root / "goal.md").open("a") as goal:
        goal.write("- [ ] b\n  - id: b\n")
    return harness


def test_second_run_extends_result_branch(partial_run):
    first_commit = partial_run.run_git("rev-parse", RESULT_BRANCH)
    result = partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert partial_run.read_artifact("calls").split() == partial_run.list_landed_subjects() == ["a", "b"]
    assert result.tasks["a"]["commit"] == first_commit


def test_landed_unticked_task_is_ticked_without_rerun(partial_run):
    partial_run.write_files({"goal.md": build_checklist("a", verify="true")})
    partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert partial_run.ticked_tasks == partial_run.read_artifact("calls").split() == ["a"]


def test_run_resumes_without_state_directory(partial_run):
    shutil.rmtree(partial_run.state_directory)
    partial_run.write_files({"goal.md": build_checklist("a", "b", verify="true")})
    partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert partial_run.read_artifact("calls").split() == partial_run.list_landed_subjects() == ["a", "b"]


def test_run_resumes_in_fresh_clone_with_result_branch(partial_run):
    clone = partial_run.directory / "clone"
    partial_run.run_git("clone", "-q", ".", str(clone))
    partial_run.run_git("branch", RESULT_BRANCH, f"origin/{RESULT_BRANCH}", cwd=clone)
    shutil.copy(partial_run.root / "goal.md", clone)
    partial_run.run_fan(COUNTING_AGENT_SCRIPT, cwd=clone).assert_exit_code(0)
    assert partial_run.run_git("log", "--format=%s", f"main..{RESULT_BRANCH}", cwd=clone).split() == [
        "b",
        "a",
    ]


def test_moved_repository_resumes_and_copy_has_separate_state(partial_run):
    partial_run.root = partial_run.root.rename(partial_run.directory / "moved")
    assert partial_run.run_cli("status", "--json").states == {"a": "done"}
    partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    copy_root = shutil.copytree(partial_run.root, partial_run.directory / "copy")
    assert partial_run.run_cli("status", "--json", cwd=copy_root).json["tasks"] == []


def test_new_head_commit_is_merged_and_graded(partial_run):
    head = partial_run.commit_files({"newer": ""})
    partial_run.run_fan("test -f newer && test -f a.txt && " + WRITE_FILE_SCRIPT).assert_exit_code(0)
    assert partial_run.list_files() == {"README", "newer", "a.txt", "b.txt"}
    assert partial_run.run_git("merge-base", "main", RESULT_BRANCH) == head


def test_new_head_commit_that_fails_verify_is_fixed_by_agent(partial_run):
    original_tip = partial_run.run_git("rev-parse", RESULT_BRANCH)
    partial_run.commit_files({"forbidden": ""})
    result = partial_run.run_fan("true").assert_exit_code(1)
    assert (partial_run.run_git("rev-parse", RESULT_BRANCH), result.states["b"]) == (original_tip, "open")
    partial_run.run_fan("rm -f forbidden; " + WRITE_FILE_SCRIPT).assert_exit_code(0)
    assert {"a.txt", "b.txt"} <= partial_run.list_files() and "forbidden" not in partial_run.list_files()


def test_conflict_with_new_head_commit_is_resolved_by_agent(partial_run):
    partial_run.commit_files({"a.txt": "the user's\n"})
    partial_run.run_fan(
        "if grep -q '^<<<' a.txt; then echo both > a.txt; else touch b.txt; fi"
    ).assert_exit_code(0)
    assert partial_run.read_file("a.txt") == "both"


@pytest.mark.parametrize("merge_method", ["merged", "squashed", "squashed and edited", "applied"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_result_branch_restarts_from_head_after_merge(partial_run, merge_method, is_deleted):
    partial_run.commit_files({"newer": ""})
    if merge_method == "applied":
        partial_run.run_cli("apply").assert_exit_code(0)
    elif merge_method == "merged":
        partial_run.run_git("merge", "--no-edit", RESULT_BRANCH)
    else:
        partial_run.run_git("merge", "--squash", RESULT_BRANCH)
        partial_run.run_git("commit", "-m", "Squashed")
    if merge_method.endswith("edited"):
        partial_run.commit_files({"a.txt": "edited\n"})
    if is_deleted:
        partial_run.run_git("branch", "-D", RESULT_BRANCH)
    partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert partial_run.list_landed_subjects() == ["b"]
    assert partial_run.run_git("rev-parse", f"{RESULT_BRANCH}^") == partial_run.run_git("rev-parse", "main")


@pytest.mark.parametrize(
    "git_arguments", [("branch", "-D", RESULT_BRANCH), ("branch", "-f", RESULT_BRANCH, "main")]
)
@pytest.mark.parametrize(
    ("choice", "expected_calls"), [("--restore", ["a", "b"]), ("--redo", ["a", "a", "b"])]
)
def test_deleted_or_reset_result_branch_is_restored_or_redone(
    partial_run, git_arguments, choice, expected_calls
):
    landed_commit = partial_run.run_git("rev-parse", RESULT_BRANCH)
    partial_run.run_git(*git_arguments)
    error_text = partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(2).stderr
    assert "--restore" in error_text and "--redo" in error_text
    partial_run.run_fan(COUNTING_AGENT_SCRIPT, choice).assert_exit_code(0)
    assert sorted(partial_run.read_artifact("calls").split()) == expected_calls
    assert sorted(partial_run.list_landed_subjects()) == partial_run.ticked_tasks == ["a", "b"]
    assert partial_run.run_git("for-each-ref", "--contains", landed_commit)


def test_user_commits_on_result_branch_are_retained(partial_run):
    partial_run.run_git("switch", RESULT_BRANCH)
    partial_run.commit_files({"by-hand": ""}, "By hand")
    assert "checked out" in partial_run.run_fan().assert_exit_code(2).stderr
    partial_run.run_git("switch", "main")
    partial_run.run_fan().assert_exit_code(0)
    assert partial_run.list_landed_subjects() == ["a", "By hand", "b"]


def test_failed_task_resumes_from_its_snapshot(harness):
    harness.create_project(build_checklist(("a", "verify: grep finished draft"), verify="true"))
    harness.run_fan("echo begun > draft", "--attempts", "1").assert_exit_code(1)
    harness.run_fan(
        'cat > "$ARTIFACTS/prompt"; echo "finished in $LOOMWORK_ATTEMPT" >> draft'
    ).assert_exit_code(0)
    assert harness.read_file("draft") == "begun\nfinished in 2"
    assert "grep finished draft" in harness.read_artifact("prompt").partition("What happened before")[2]


def test_goals_with_similar_paths_get_distinct_branches(harness):
    harness.create_project("")
    harness.write_files(
        {name: build_checklist("a", verify="true") for name in ("docs/plan.md", "docs-plan.md")}
    )
    first_branch, second_branch = (
        harness.run_fan(goal=name).assert_exit_code(0).json["branch"]
        for name in ("docs/plan.md", "docs-plan.md")
    )
    assert first_branch == "loomwork/docs-plan" != second_branch


@pytest.mark.parametrize(
    ("edited", "expected_calls"),
    [
        ("- [ ] something else\n  - id: a\n", ["a", "a"]),
        ("- [ ] a\n  - id: a\n\n  And this too.\n", ["a", "a"]),
        ("- [x] a, in better words\n  - id: a\n", ["a", "a"]),
    ],
)
def test_landed_work_does_not_complete_reworded_task(partial_run, edited, expected_calls):
    partial_run.write_files({"goal.md": f"VERIFY: true\n\n{edited}"})
    partial_run.run_fan(f"{COUNTING_AGENT_SCRIPT}; touch more").assert_exit_code(0)
    assert partial_run.read_artifact("calls").split() == expected_calls


def test_ungraded_work_does_not_land_for_reworded_task(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan(COUNTING_AGENT_SCRIPT, "--reviewer", "sleep 60", "--timeout", "3s").assert_exit_code(1)
    harness.write_files({"goal.md": "VERIFY: true\n\n- [ ] something else\n  - id: a\n"})
    harness.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(0)
    assert harness.read_file("a.txt") == "something else"


@pytest.mark.parametrize(
    ("choice", "expected_calls"), [("--restore", ["a", "b"]), ("--redo", ["a", "a", "b"])]
)
def test_merged_work_removed_by_reset_is_restored_or_redone(partial_run, choice, expected_calls):
    partial_run.run_cli("apply").assert_exit_code(0)
    partial_run.run_cli("clean").assert_exit_code(0)
    partial_run.run_git("reset", "--hard", "HEAD^")
    assert not partial_run.run_cli("status", "--json").json["met"]
    assert (
        "no longer contains the work of a"
        in partial_run.run_fan(COUNTING_AGENT_SCRIPT).assert_exit_code(2).stderr
    )
    partial_run.run_fan(COUNTING_AGENT_SCRIPT, choice).assert_exit_code(0)
    assert sorted(partial_run.read_artifact("calls").split()) == expected_calls
    assert partial_run.list_files() == {"README", "a.txt", "b.txt"}


def test_squashed_work_is_recognized_after_clean_and_file_rename(partial_run):
    partial_run.run_git("merge", "--squash", RESULT_BRANCH)
    partial_run.run_git("commit", "-m", "Squashed")
    partial_run.run_cli("clean").assert_exit_code(0)
    partial_run.run_git("mv", "a.txt", "moved.txt")
    partial_run.run_git("commit", "-m", "Move the file")
    partial_run.run_fan().assert_exit_code(0)
    assert partial_run.list_landed_subjects() == ["b"]


def test_result_branch_without_changes_stays_done_after_head_moves(harness):
    harness.create_project(build_checklist(("a", "verify: test -f README"), verify="true"))
    harness.run_fan("true").assert_exit_code(0)
    harness.commit_files({"newer": ""})
    assert harness.run_fan("true").assert_exit_code(0).states == {"a": "done"}


def test_renamed_goal_file_retains_work_of_ticked_tasks(partial_run):
    (partial_run.root / "goal.md").rename(partial_run.root / "plan.md")
    result = partial_run.run_cli(
        "fan", "plan.md", "--agent", COUNTING_AGENT_SCRIPT, "--json"
    ).assert_exit_code(0)
    assert {"a.txt", "b.txt"} <= set(partial_run.list_files(result.json["branch"]))
    assert partial_run.read_artifact("calls").split() == ["a", "b"]
