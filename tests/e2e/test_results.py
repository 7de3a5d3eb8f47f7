"""The `status`, `show`, `apply` and `clean` commands."""

import signal

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist, wait_until


@pytest.fixture
def met_goal(harness):
    """Return the harness after a run that met its goal."""
    harness.create_project(
        build_checklist("a", verify='echo run >> "$ARTIFACTS/verified"; ! ls forbidden a.txt')
    )
    harness.run_fan().assert_exit_code(0)
    (harness.artifact_directory / "verified").unlink()
    return harness


def test_status_reports_same_tasks_as_run(harness):
    harness.create_project(build_checklist("good", "bad", verify="! ls bad.txt"))
    assert harness.run_cli("status", "--json").assert_exit_code(0).json["tasks"] == []
    run_result = harness.run_fan().assert_exit_code(1)
    assert harness.run_cli("status", "--json").assert_exit_code(0).tasks == run_result.tasks
    text = harness.run_cli("status", "goal.md").assert_exit_code(0).stdout
    assert "1 of 2 tasks done" in text and "Next: fan goal.md --agent" in text


def test_status_distinguishes_active_run_from_killed_run(harness):
    harness.create_project(build_checklist("a", verify="true"))
    process = harness.start_fan('touch "$ARTIFACTS/started"; sleep 60')
    wait_until((harness.artifact_directory / "started").exists)
    assert harness.run_cli("status", "--json").json["running"]
    process.send_signal(9)
    process.wait()
    assert "killed" in harness.run_cli("status", "--json").json["reason"]


def test_status_is_not_met_after_branch_is_deleted(met_goal):
    met_goal.run_git("branch", "-D", RESULT_BRANCH)
    assert not met_goal.run_cli("status", "--json").json["met"]


def test_recheck_grades_from_a_fresh_checkout(met_goal):
    worktrees = met_goal.run_git("worktree", "list")
    assert met_goal.run_cli("status", "--recheck", "--json").assert_exit_code(0).json["met"]
    assert (met_goal.read_artifact("verified"), met_goal.run_git("worktree", "list")) == ("run\n", worktrees)
    met_goal.run_git("switch", RESULT_BRANCH)
    met_goal.commit_files({"forbidden": ""})
    assert not met_goal.run_cli("status", "--recheck", "--json").assert_exit_code(1).json["met"]


def test_show_reports_prompt_output_and_diff_of_each_attempt(harness):
    harness.create_project("VERIFY: true\n- [ ] Write the number\n  - verify: echo looking for 2; grep 2 n\n")
    harness.run_fan('echo "thinking $LOOMWORK_ATTEMPT"; echo $LOOMWORK_ATTEMPT > n').assert_exit_code(0)
    first, second = harness.run_cli("show", "write the", "--json").assert_exit_code(0).json["attempts"]
    assert (first["verdict"], first["output"], first["evidence"]) == ("red", "thinking 1", "looking for 2")
    assert second["verdict"] == "landed" and "+2" in second["diff"] and "Write the number" in second["prompt"]
    assert "thinking 2" in harness.run_cli("show", "goal.md", "write").assert_exit_code(0).stdout
    handle = harness.run_cli("show", "nothing").assert_exit_code(2).stderr.split()[-1]
    assert handle.startswith("write-the") and "thinking 2" in harness.run_cli("show", handle).stdout
    assert "no attempt 9" in harness.run_cli("show", "write", "--attempt", "9").assert_exit_code(2).stderr


def test_apply_fast_forwards_without_grading_again(met_goal):
    met_goal.write_files({"README": "an unrelated edit\n"})
    met_goal.run_cli("apply").assert_exit_code(0)
    assert met_goal.run_git("rev-parse", "main") == met_goal.run_git("rev-parse", RESULT_BRANCH)
    assert (met_goal.root / "a.txt").exists() and met_goal.run_git("diff", "--name-only") == "README"
    assert met_goal.read_artifact("verified") == ""
    assert not met_goal.run_cli("apply", "--json").assert_exit_code(0).json["applied"]


def test_apply_regrades_if_user_branch_has_moved(met_goal):
    head = met_goal.commit_files({"newer": ""})
    assert met_goal.run_cli("apply", "goal.md", "--json").assert_exit_code(0).json["regraded"]
    assert met_goal.read_artifact("verified")
    assert met_goal.list_files("main") == {"README", "newer", "a.txt"}
    assert met_goal.run_git("rev-parse", "main^1") == head


@pytest.mark.parametrize("new_files", [{"forbidden": ""}, {"a.txt": "in conflict\n"}])
def test_apply_rejects_failing_or_conflicting_merge(met_goal, new_files):
    met_goal.commit_files(new_files)
    original_state = met_goal.capture_checkout_state()
    assert "fan goal.md" in met_goal.run_cli("apply").assert_exit_code(1).stderr
    assert met_goal.capture_checkout_state() == original_state
    met_goal.run_cli("apply").assert_exit_code(1)
    assert met_goal.capture_checkout_state() == original_state


def test_apply_does_not_overwrite_untracked_files(met_goal):
    met_goal.write_files({"a.txt": "untracked\n"})
    assert "a.txt" in met_goal.run_cli("apply").assert_exit_code(1).stderr
    assert (met_goal.root / "a.txt").read_text() == "untracked\n"


def test_apply_preserves_included_uncommitted_changes(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.write_files({"README": "edited\n", "tests/test_new.py": ""})
    harness.run_fan(WRITE_FILE_SCRIPT, "--dirty", "include").assert_exit_code(0)
    harness.write_files({"a.txt": "in the way\n"})
    harness.run_git("add", "README")
    original_state = harness.run_git("status", "--porcelain=v2", "--branch")
    harness.run_cli("apply").assert_exit_code(1)
    assert harness.run_git("status", "--porcelain=v2", "--branch") == original_state
    (harness.root / "a.txt").unlink()
    harness.run_cli("apply").assert_exit_code(0)
    assert harness.run_git("status", "--porcelain") == "?? goal.md"
    assert harness.read_file("README", "main") == "edited"


def test_included_changes_do_not_conflict_with_newer_user_changes(harness):
    harness.create_project(build_checklist("a", verify="true"), {"README": "first\n", "other": "first\n"})
    harness.write_files({"README": "second\n", "other": "second\n"})
    harness.run_fan(WRITE_FILE_SCRIPT, "--dirty", "include").assert_exit_code(0)
    harness.run_git("checkout", "other")
    harness.commit_files({"README": "third\n"})
    harness.run_cli("apply").assert_exit_code(0)
    assert [harness.read_file(name, "main") for name in ("README", "other", "a.txt")] == [
        "third",
        "second",
        "a",
    ]


def test_clean_retains_unmerged_work(harness):
    harness.create_project(build_checklist("good", "bad", verify="! ls bad.txt"))
    harness.run_fan().assert_exit_code(1)
    refs = harness.run_git("for-each-ref")
    harness.run_cli("clean").assert_exit_code(0)
    assert (harness.run_git("for-each-ref"), len(harness.run_git("worktree", "list").splitlines())) == (
        refs,
        1,
    )
    harness.run_cli("apply").assert_exit_code(0)
    assert "--discard" in harness.run_cli("clean").assert_exit_code(0).stdout
    assert harness.run_git("branch", "--list", RESULT_BRANCH) == ""
    assert {ref.rpartition("/")[2] for ref in harness.list_snapshot_refs()} == {"bad.1", "bad.2"}
    harness.run_fan("mv bad.txt fixed.txt").assert_exit_code(0)


def test_clean_discards_named_goal_and_removes_its_ticks(met_goal):
    met_goal.run_cli("clean", "--discard", "other.md").assert_exit_code(2)
    met_goal.run_cli("clean", "--discard", "goal.md").assert_exit_code(0)
    assert (met_goal.run_git("for-each-ref", "--format=%(refname)"), met_goal.ticked_tasks) == (
        "refs/heads/main",
        [],
    )
    met_goal.run_fan().assert_exit_code(0)


def test_clean_does_not_affect_active_run(harness):
    harness.create_project(build_checklist("a", verify="true"))
    process = harness.start_fan(
        'touch early "$ARTIFACTS/started"; until [ -f "$ARTIFACTS/go" ]; do sleep 0.05; done'
    )
    wait_until((harness.artifact_directory / "started").exists)
    harness.run_cli("clean").assert_exit_code(0)
    harness.run_cli("clean", "--discard", "goal.md").assert_exit_code(2)
    (harness.artifact_directory / "go").touch()
    process.wait().assert_exit_code(0)
    assert "early" in harness.list_files()


@pytest.mark.parametrize("git_arguments", [("switch", RESULT_BRANCH), ("switch", "--detach", RESULT_BRANCH)])
def test_checked_out_result_branch_does_not_count_as_merged(met_goal, git_arguments):
    met_goal.run_git(*git_arguments)
    assert "not merged" in met_goal.run_cli("clean").assert_exit_code(0).stdout
    met_goal.run_fan().assert_exit_code(0 if "--detach" in git_arguments else 2)
    met_goal.run_git("switch", "main")
    assert "not merged" in met_goal.run_cli("clean").assert_exit_code(0).stdout
    met_goal.run_cli("apply").assert_exit_code(0)
    assert "a.txt" in met_goal.list_files("main")


def test_reset_result_branch_is_not_met_and_cannot_be_applied(met_goal):
    met_goal.run_git("branch", "-f", RESULT_BRANCH, "main")
    assert not met_goal.run_cli("status", "--json").json["met"]
    assert "--restore" in met_goal.run_cli("apply").assert_exit_code(2).stderr


def test_apply_merges_work_of_tasks_removed_from_goal(met_goal):
    met_goal.write_files({"goal.md": build_checklist("b", verify="true")})
    met_goal.run_fan("true", "--attempts", "1").assert_exit_code(1)
    assert met_goal.run_cli("apply", "--json").assert_exit_code(0).json["unfinished"] == ["b"]
    assert "a.txt" in met_goal.list_files("main")


def test_repeated_apply_rejects_merge_that_fails_task_verify(harness):
    harness.create_project(build_checklist(("a", "verify: ! ls forbidden"), verify="true"))
    harness.run_fan().assert_exit_code(0)
    head = harness.commit_files({"forbidden": ""})
    harness.run_cli("apply").assert_exit_code(1)
    harness.run_cli("apply").assert_exit_code(1)
    assert (harness.run_git("rev-parse", "main"), harness.ticked_tasks) == (head, [])


def test_interrupted_apply_succeeds_when_repeated(harness):
    harness.create_project(build_checklist("a", verify='! rm "$ARTIFACTS/hang" || sleep 60'))
    harness.run_fan().assert_exit_code(0)
    harness.commit_files({"newer": ""})
    (harness.artifact_directory / "hang").touch()
    process = harness.start_cli("apply")
    wait_until(lambda: not (harness.artifact_directory / "hang").exists())
    process.send_signal(signal.SIGINT)
    process.wait().assert_exit_code(130)
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["unfinished"] == []
    assert harness.run_cli("status", "--json").json["met"]
