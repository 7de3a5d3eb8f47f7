"""`reject`, and `retry` for a landed task, both of which rebuild the result branch."""

import pytest

from tests.support.crash_points import iterate_crashes
from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.review_scenario import create_greeting_project

LOG_CALL_SCRIPT = 'echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"\n'
FAILING_SCRIPT = LOG_CALL_SCRIPT + "exit 1"


def land_tasks(harness, *tasks, agent_script=WRITE_FILE_SCRIPT, verify="true", options=()):
    harness.create_project(build_checklist(*tasks, verify=verify))
    return harness.run_fan(agent_script, *options, command="loop").assert_exit_code(0)


def reject_task(harness, *arguments):
    return harness.run_cli("reject", *arguments, "--json").assert_exit_code(0).json


def get_states(harness):
    return harness.run_cli("status", "--json").states


def commit_on_result_branch(harness, files):
    harness.run_git("switch", "-q", RESULT_BRANCH)
    harness.write_files(files)
    harness.run_git("add", "--", *files)
    harness.run_git(
        "commit", "-q", "-m", "By the user\n\nWith a body.", "--author", "Other <other@example.com>"
    )
    harness.run_git("switch", "-q", "main")


def test_reject_grades_each_later_commit_and_reopens_dependants(harness):
    verify = 'echo $(ls *.txt) >> "$ARTIFACTS/graded"'
    agent_script = f'{WRITE_FILE_SCRIPT}; echo "I wrote $LOOMWORK_TASK."'
    tasks = "a", "b", ("c", "after: b"), "d", "e"
    first_result = land_tasks(harness, *tasks, agent_script=agent_script, verify=verify)
    original_state = harness.capture_checkout_state()
    (harness.artifact_directory / "graded").unlink()
    result = reject_task(harness, "b", "--note", "Too broad")
    assert list(result["reopened"]) == ["c"] and result["next_command"] == "loomwork apply goal.md"
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["a", "d", "e"]
    assert {"a.txt d.txt", "a.txt d.txt e.txt"} <= set(harness.read_artifact("graded").splitlines())
    assert harness.run_git("rev-parse", f"{RESULT_BRANCH}~2") == first_result.tasks["a"]["commit"]
    assert harness.run_git("rev-parse", result["ref"]) == first_result.tasks["b"]["commit"]
    assert "> I wrote e." in harness.run_git("log", "-1", "--format=%B", RESULT_BRANCH)
    assert harness.capture_checkout_state() == original_state

    expected_states = {"a": "done", "b": "rejected", "c": "open", "d": "done", "e": "done"}
    assert harness.run_fan(FAILING_SCRIPT).assert_exit_code(1).states == expected_states
    assert harness.run_cli("fan", "goal.md", "--dry-run", "--json").json["waves"] == []
    harness.run_cli("apply").assert_exit_code(0)
    assert harness.run_cli("status", "--json").json["next_command"] == "loomwork clean"
    harness.run_cli("clean").assert_exit_code(0)
    assert harness.list_files("HEAD") == {"README", "a.txt", "d.txt", "e.txt"}

    harness.run_cli("retry", "b").assert_exit_code(0)
    harness.run_fan(
        f'{LOG_CALL_SCRIPT} cat - b.txt > "$ARTIFACTS/prompt"; echo more >> b.txt'
    ).assert_exit_code(0)
    assert "Too broad" in harness.read_artifact("prompt") and harness.read_artifact("calls") == "b\n"
    assert harness.list_landed_subjects() == ["b", "c"] and harness.read_file("b.txt") == "b\nmore"


def test_commit_that_needs_rejected_work_reopens_with_its_work(harness):
    agent_script = f"{WRITE_FILE_SCRIPT}; if [ $LOOMWORK_TASK = edits ]; then echo edited >> a.txt; fi"
    tasks = "a", "edits", ("uses", "verify: test -f uses.txt -a -f a.txt"), ("next", "after: uses"), "free"
    land_tasks(harness, *tasks, agent_script=agent_script)
    reopened_tasks = reject_task(harness, "a")["reopened"]
    assert (
        "conflicts" in reopened_tasks["edits"]
        and "test -f" in reopened_tasks["uses"]
        and "next" in reopened_tasks
    )
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["free"]
    agent_script = (
        f'{LOG_CALL_SCRIPT} cat - $LOOMWORK_TASK.txt > "$ARTIFACTS/$LOOMWORK_TASK"; echo new > a.txt'
    )
    result = harness.run_fan(agent_script, command="loop").assert_exit_code(1)
    assert set(harness.ticked_tasks) == {"edits", "uses", "next", "free"}, result.messages
    assert harness.read_artifact("calls").split() == ["edits", "uses"]
    assert "was not accepted" in harness.read_artifact("uses") and harness.read_artifact("uses").endswith(
        "\nuses\n"
    )


def test_rebuild_keeps_approvals_and_reviews(harness):
    create_greeting_project(harness, "a", "b", "greet")
    agent_script = f"""
        if [ $LOOMWORK_TASK = greet ]; then echo hi | tee greeting > tests/expected
        else {WRITE_FILE_SCRIPT}; fi
    """
    options = "--reviewer", harness.create_script(LOG_CALL_SCRIPT), "--attempts", "1", "--require-proof"
    harness.run_fan(agent_script, *options, command="loop").assert_exit_code(1)
    harness.run_cli("approve", "greet").assert_exit_code(0)
    (harness.artifact_directory / "calls").unlink()
    harness.run_cli("retry", "a", "--note", "Again").assert_exit_code(0)
    tasks = harness.run_fan("echo more >> a.txt", *options, command="loop").assert_exit_code(0).tasks
    assert harness.read_artifact("calls") == "a\n" and harness.list_landed_subjects() == ["b", "greet", "a"]
    assert (
        "a review approved it" in tasks["b"]["proofs"] and "the user approved it" in tasks["greet"]["proofs"]
    )
    assert tasks["b"]["proof_level"] == "reviewed"
    assert not reject_task(harness, "b")["reopened"]
    assert "the user approved it" in harness.run_cli("status", "--json").tasks["greet"]["proofs"]


def test_commit_that_needs_revised_task_lands_after_it_without_agent(harness):
    land_tasks(harness, "a", ("uses", "verify: test -f a.txt -a -f uses.txt"), "free")
    assert "has landed" in harness.run_cli("retry", "a").assert_exit_code(2).stderr
    harness.run_cli("retry", "a", "--note", "Add a line").assert_exit_code(0)
    assert harness.run_cli("status", "--json").json["next_command"].startswith("loomwork loop goal.md")
    harness.run_fan(f"{LOG_CALL_SCRIPT} echo more >> a.txt").assert_exit_code(0)
    assert harness.list_landed_subjects() == ["free", "a", "uses"] and harness.read_artifact("calls") == "a\n"
    assert harness.read_file("a.txt") == "a\nmore"


def test_tick_that_rejected_commit_proved_is_removed(harness):
    land_tasks(harness, "a", "b", verify="test -f b.txt")
    reject_task(harness, "b")
    assert get_states(harness) == {"a": "landed", "b": "rejected"} and not harness.ticked_tasks


def test_applied_task_cannot_be_rejected_but_can_be_revised(harness):
    commit = land_tasks(harness, "a", "b").tasks["a"]["commit"]
    harness.run_cli("apply").assert_exit_code(0)
    assert f"git revert {commit[:12]}" in harness.run_cli("reject", "a").assert_exit_code(2).stderr
    harness.run_cli("retry", "a", "--note", "Add a line").assert_exit_code(0)
    harness.run_fan("echo more >> a.txt").assert_exit_code(0)
    assert harness.list_landed_subjects() == ["a"] and harness.read_file("a.txt") == "a\nmore"


def test_reject_keeps_users_commits_and_refuses_checked_out_branch(harness):
    land_tasks(harness, "a", "b")
    commit_on_result_branch(harness, {"tests/test_user.py": "assert True\n"})
    commit_on_result_branch(harness, {"a.txt": "The user's edit\n"})
    conflicting_commit = harness.run_git("rev-parse", RESULT_BRANCH)
    harness.run_git("switch", "-q", RESULT_BRANCH)
    assert "checked out" in harness.run_cli("reject", "a").assert_exit_code(2).stderr
    harness.run_git("switch", "-q", "main")
    harness.commit_files({"b.txt": "A conflicting commit on main\n"})
    assert list(reject_task(harness, "a")["reopened"]) == [f"keep-{conflicting_commit[:7]}"]
    assert harness.list_landed_subjects() == ["b", "By the user"]
    assert (
        harness.run_git("log", "-1", "--format=%an %B", RESULT_BRANCH) == "Other By the user\n\nWith a body."
    )
    harness.run_git("reset", "-q", "--hard", "HEAD~")
    harness.run_fan("echo Reviewed >> a.txt").assert_exit_code(1)
    assert harness.read_file("a.txt") == "The user's edit\nReviewed"


def test_rebuild_after_merge_with_users_commits(harness):
    land_tasks(harness, "a", "b", "c")
    harness.commit_files({"first": "text\n"})
    harness.run_fan(FAILING_SCRIPT).assert_exit_code(0)
    reject_task(harness, "a")
    assert harness.list_landed_subjects() == ["b", "c"] and "first" in harness.list_files()
    harness.commit_files({"second": "text\n"})
    harness.run_cli("retry", "b", "--note", "Again").assert_exit_code(0)
    harness.run_fan("echo more >> b.txt").assert_exit_code(1)
    assert harness.list_landed_subjects() == ["c", "b"] and "second" in harness.list_files()


@pytest.mark.parametrize(("command", "dropped_task"), [("fan", "a"), ("apply", "a"), ("apply", "d")])
def test_commit_dropped_by_rebase_counts_as_rejected(harness, command, dropped_task):
    commit = land_tasks(harness, "a", ("b", "after: a"), "c", "d").tasks[dropped_task]["commit"]
    harness.run_git("rebase", "-q", "--onto", f"{commit}^", commit, RESULT_BRANCH)
    harness.run_git("switch", "-q", "main")
    assert get_states(harness)[dropped_task] == "rejected"
    if command == "fan":
        harness.run_fan(FAILING_SCRIPT).assert_exit_code(1)
    harness.run_cli("apply").assert_exit_code(0)
    expected_tasks = ["c", "d"] if dropped_task == "a" else ["a", "b", "c"]
    assert harness.ticked_tasks == harness.list_landed_subjects("main")[1:] == expected_tasks
    assert get_states(harness)[dropped_task] == "rejected" and not harness.read_artifact("calls")
    assert harness.run_git("for-each-ref", "--points-at", commit, "refs/loomwork/goal/removed")


def test_reject_survives_kill_after_each_step(harness):
    commit = land_tasks(harness, "a", "b", ("c", "after: a")).tasks["a"]["commit"]
    commit_on_result_branch(harness, {"notes": "text\n"})
    step_count = 0
    for step_count in iterate_crashes(harness, "reject", "a"):
        ticked_files = {f"{task}.txt" for task in harness.ticked_tasks}
        assert ticked_files <= harness.list_files(), f"a false tick at {step_count}"
        revision = RESULT_BRANCH
        if step_count % 3 == 0:
            harness.run_fan(FAILING_SCRIPT).assert_exit_code(1)
        elif step_count % 3 == 1:
            reject_task(harness, "a")
        else:
            harness.run_cli("apply").assert_exit_code(0)
            revision = "main"
        assert harness.list_landed_subjects(revision)[1:] == ["b", "By the user"], step_count
        assert harness.ticked_tasks == ["b"] and not harness.read_artifact("calls"), step_count
        states = get_states(harness)
        assert (states["a"], states["b"], states["c"]) == ("rejected", "done", "open"), step_count
        assert harness.run_git("for-each-ref", "--points-at", commit, "refs/loomwork/goal/removed")
        assert "c" in harness.list_landed_subjects("--glob=refs/loomwork/goal/earlier")
    assert step_count >= 12


def test_retry_that_resets_its_earlier_work_is_reported(harness):
    harness.create_project(build_checklist("a", verify="test ! -f broken"))
    agent_script = """
        if [ $LOOMWORK_ATTEMPT = 1 ]; then echo "Hours of work" >> README; touch broken
        else git reset -q --hard; rm -f broken; touch a.txt; fi
    """
    (note,) = [
        note
        for note in harness.run_fan(agent_script).assert_exit_code(0).json["notes"]
        if "discarded" in note
    ]
    assert "README" in note
    harness.run_cli("apply").assert_exit_code(0)
    harness.run_cli("clean").assert_exit_code(0)
    assert "Hours of work" in harness.read_file("README", note.split()[-1])


def test_reject_while_apply_grades_is_not_merged(harness):
    verify = 'while [ -f "$ARTIFACTS/pause" ]; do touch "$ARTIFACTS/paused"; sleep 0.1; done'
    land_tasks(harness, "a", "b", verify=verify)
    harness.commit_files({"other": "text\n"})
    (harness.artifact_directory / "pause").touch()
    apply_process = harness.start_cli("apply")
    wait_until((harness.artifact_directory / "paused").exists)
    assert reject_task(harness, "a")["running"]
    (harness.artifact_directory / "pause").unlink()
    assert "Nothing was merged" in apply_process.wait().stderr
    harness.run_cli("apply").assert_exit_code(0)
    assert harness.list_files("HEAD") == {"README", "other", "b.txt"}


def test_renumbering_keeps_rejection_and_never_selects_another_commit(harness):
    goal_path = harness.root / "goal.md"

    def rename_id(old_id, new_id):
        goal_path.write_text(goal_path.read_text().replace(f"id: {old_id}", f"id: {new_id}"))

    land_tasks(harness, "a", "b")
    rename_id("a", "x")
    assert "has the id x" in harness.run_cli("reject", "b").assert_exit_code(2).stderr
    rename_id("x", "a")
    reject_task(harness, "b")
    rename_id("b", "c")
    assert harness.run_fan(FAILING_SCRIPT).states == {"a": "done", "c": "rejected"}
    harness.run_cli("retry", "c").assert_exit_code(0)
    harness.run_fan("echo more >> b.txt").assert_exit_code(0)
    assert harness.read_file("b.txt") == "b\nmore"
