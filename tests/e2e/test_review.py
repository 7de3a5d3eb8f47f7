"""The inbox: approvals, questions and manual tasks, and who may respond to them."""

import json

import pytest

from tests.support import review_scenario
from tests.support.crash_points import iterate_crashes
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.mcp_client import TOOL_SHELL_FUNCTION, McpToolError, connect_mcp_client
from tests.support.review_scenario import create_greeting_project

LOG_CALL_SCRIPT = 'echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"\n'
EDIT_GREETING_SCRIPT = "echo hi > greeting; echo hi > tests/expected\n"
WAIT_FOR_RELEASE_SCRIPT = 'until [ -f "$ARTIFACTS/release" ]; do sleep 0.05; done'


def list_inbox(harness, *arguments):
    return harness.run_cli("inbox", "--json", *arguments).assert_exit_code(0).json["items"]


def block_greeting(harness, *other_tasks):
    create_greeting_project(harness, "greet", *other_tasks)
    return harness.run_fan(LOG_CALL_SCRIPT + EDIT_GREETING_SCRIPT, "--attempts", "1", "--only", "greet")


def test_review_through_cli(harness):
    review_scenario.run_until_blocked(harness)
    review_scenario.review_and_assert_result(harness, review_scenario.CliInterface(harness))


def test_review_through_mcp(harness):
    review_scenario.run_until_blocked(harness)
    with connect_mcp_client(harness) as client:
        assert "run_approve" not in client.list_tools()
        review_scenario.review_and_assert_result(harness, review_scenario.McpInterface(client))


def test_approve_shows_and_lands_exactly_the_saved_change(harness):
    assert block_greeting(harness).json["next_command"] == "loomwork approve greet --goal goal.md"
    harness.run_fan(LOG_CALL_SCRIPT).assert_exit_code(1)
    preview = harness.run_cli("approve", "greet", "--dry-run", "--json").assert_exit_code(0).json
    assert "+++ b/tests/expected" in preview["diff"] and "+++ b/greeting" not in preview["diff"]
    assert f"--snapshot={preview['snapshot'][:12]}" in preview["next_command"]
    harness.run_cli("approve", "greet", "--snapshot", "0000000").assert_exit_code(2)
    harness.run_cli("answer", "greet", "Yes").assert_exit_code(2)
    assert not harness.ticked_tasks

    # A commit of the user's that conflicts is a matter for `apply`.
    harness.commit_files({"other": "text\n"})
    output = (
        harness.run_cli("approve", "greet", "--snapshot", preview["snapshot"][:7]).assert_exit_code(0).stdout
    )
    assert "+hi" in output and "Next: loomwork apply goal.md" in output
    assert harness.ticked_tasks == ["greet"] and harness.read_artifact("calls") == "greet\n"
    assert "greet is done" in harness.run_cli("approve", "greet").assert_exit_code(0).stdout
    harness.run_cli("apply").assert_exit_code(0)


def test_approval_does_not_waive_verify_or_cover_next_attempt(harness):
    block_greeting(harness)
    harness.commit_files({"check.sh": review_scenario.EXPECTED_TEXT_CHECK + "! grep -qx hi greeting\n"})
    result = harness.run_cli("approve", "greet", "--json").assert_exit_code(1).json
    assert (result["state"], result["commit"]) == ("open", None) and "check.sh" in result["reason"]
    harness.commit_files({"check.sh": review_scenario.EXPECTED_TEXT_CHECK})
    agent_script = "echo hey > greeting; echo hey > tests/expected"
    assert harness.run_fan(agent_script, "--attempts", "1").states == {"greet": "blocked"}


def test_revision_needs_no_second_approval_of_the_same_edit(harness):
    block_greeting(harness)
    harness.run_cli("approve", "greet").assert_exit_code(0)
    harness.run_cli("retry", "greet", "--note", "Add a farewell").assert_exit_code(0)
    assert harness.run_fan("echo bye > farewell", "--attempts", "1").states == {"greet": "done"}


@pytest.mark.parametrize("change", ["allow", "text", "retry"])
def test_waiting_task_continues_after_a_change(harness, change):
    block_greeting(harness)
    goal_path = harness.root / "goal.md"
    if change == "retry":
        harness.run_cli("retry", "greet").assert_exit_code(0)
        assert not list_inbox(harness)
    else:
        line = "  - allow: tests/expected\n" if change == "allow" else "  Keep the old text.\n"
        goal_path.write_text(goal_path.read_text() + line)
    agent_script = f"{LOG_CALL_SCRIPT} git checkout -q HEAD greeting tests; {WRITE_FILE_SCRIPT}"
    harness.run_fan(agent_script).assert_exit_code(0)
    assert len(harness.read_artifact("calls").split()) == (1 if change == "allow" else 2)


@pytest.mark.parametrize(
    "last_step",
    ["", 'echo "LOOMWORK_BLOCKED: the expected text is outdated"'],
    ids=["finished", "blocked"],
)
def test_approve_goal_typed_as_sentence(harness, last_step):
    create_greeting_project(harness)
    arguments = EDIT_GREETING_SCRIPT + last_step, "--verify", "sh check.sh", "--attempts", "1"
    result = harness.run_orchestrate(
        *arguments, goal="Change the text in the greeting file to hi"
    ).assert_exit_code(1)
    (item,) = list_inbox(harness)
    assert result.json["next_command"] == item["command"] and item["goal"] == result.json["branch"]
    harness.run_cli(*item["command"].split()[1:]).assert_exit_code(0)
    assert harness.run_cli("status", "--json").json["met"]
    assert harness.read_file("tests/expected", item["goal"]) == "hi"


def test_blocked_agent_that_undid_its_edits_leaves_them_to_approve(harness):
    harness.create_project(build_checklist("change", verify="true"))
    agent_script = """
        if [ $LOOMWORK_ATTEMPT = 1 ]; then echo "x = 1" > code.py
        else rm code.py; echo "LOOMWORK_BLOCKED: no test"; fi
    """
    result = harness.run_fan(agent_script, "--require-proof").assert_exit_code(1)
    assert (
        "--require-proof" in result.tasks["change"]["reason"] and "no test" in list_inbox(harness)[0]["text"]
    )
    harness.run_cli("approve", "change").assert_exit_code(0)
    assert "code.py" in harness.list_files()
    assert harness.run_cli("status", "--json").tasks["change"]["proof_level"] == "reviewed"


def test_block_without_change_asks_for_a_note(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan('echo "LOOMWORK_BLOCKED: no key"').assert_exit_code(1)
    assert result.json["next_command"] == "loomwork retry a --note=TEXT --goal goal.md"
    assert not list_inbox(harness)


def test_commands_reach_running_goal_while_waiting_tasks_occupy_no_slot(harness):
    create_greeting_project(harness, "greet", "ask", "early", "slow")
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        cat > "$ARTIFACTS/$LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT"
        case $LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT in
            greet.1) {EDIT_GREETING_SCRIPT};;
            ask.1) tool ask_user '{{"question": "Is $(touch injected) fine?"}}' > /dev/null;;
            slow.1) {WAIT_FOR_RELEASE_SCRIPT}; {WRITE_FILE_SCRIPT};;
            *) {WRITE_FILE_SCRIPT};;
        esac
    """
    on_wait = 'cat > "$ARTIFACTS/waits-$LOOMWORK_TASK_ID"; echo "$LOOMWORK_SUMMARY"; exit 3'
    process = harness.start_fan(agent_script, "--workers", "1", "--attempts", "1", "--on-wait", on_wait)
    wait_until(lambda: harness.ticked_tasks == ["early"] and harness.read_artifact("slow.1"))
    for arguments in (("reject", "early"), ("approve", "greet"), ("answer", "ask", "It is")):
        assert harness.run_cli(*arguments, "--json").assert_exit_code(0).json["running"]
    wait_until(lambda: harness.ticked_tasks == ["greet"])
    (harness.artifact_directory / "release").touch()
    result = process.wait().assert_exit_code(1)
    assert result.states == {"greet": "done", "ask": "done", "early": "rejected", "slow": "done"}
    assert (
        harness.list_landed_subjects() == ["greet", "slow", "ask"] and "early.txt" not in harness.list_files()
    )
    assert "Is $(touch injected) fine?\n\nThe user answers: It is" in harness.read_artifact("ask.2")
    assert json.loads(harness.read_artifact("waits-ask"))["text"] == "Is $(touch injected) fine?"
    assert json.loads(harness.read_artifact("waits-greet"))["kind"] == "approval"
    assert not (harness.root / "injected").exists()
    assert sum("--on-wait command exited with 3" in note for note in result.json["notes"]) == 2


def test_worker_and_verify_cannot_respond_for_the_user(harness):
    block_greeting(harness)
    loomwork_command = harness.create_script(f"""
        cd {harness.root}
        env -i PATH="$PATH" HOME="$HOME" LOOMWORK_HOME={harness.state_directory} loomwork "$@" --goal goal.md
    """)
    log = f">> {harness.artifact_directory}/refusals 2>&1"
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        for name in run_approve run_reject run_answer run_retry; do
            tool $name '{{"task": "greet"}}' >> "$ARTIFACTS/tools"
        done
        loomwork approve greet {log}
        {loomwork_command} reject greet {log}
        {loomwork_command} answer greet Yes {log}
        {WRITE_FILE_SCRIPT}
    """
    verify = f"test ! -f other.txt || {loomwork_command} approve greet {log} || true"
    harness.write_files({"other.md": build_checklist("other")})
    harness.run_fan(
        agent_script, "--verify", harness.create_script(verify), "--no-sandbox", goal="other.md"
    ).assert_exit_code(0)
    assert harness.read_artifact("tools").count("There is no tool") == 4
    refusals = [
        line.split()[5]
        for line in harness.read_artifact("refusals").splitlines()
        if "Only the user can" in line
    ]
    assert refusals == ["approve", "reject", "answer", "approve"]
    assert [item["task"] for item in list_inbox(harness)] == ["greet"] and not harness.ticked_tasks


def test_task_id_of_several_goals_is_refused(harness):
    harness.create_project(build_checklist("1", "only", verify="true"))
    harness.write_files({"other goal.md": build_checklist("1", "only-more", verify="true")})
    for goal in ("goal.md", "other goal.md"):
        output = harness.run_fan("true", "--attempts", "1", goal=goal).assert_exit_code(1).messages
    assert "See why: loomwork show 1 --goal 'other goal.md'" in output
    for arguments in (["retry"], ["cancel"], ["approve"], ["reject"], ["logs"], ["show"], ["diff"]):
        error = harness.run_cli(*arguments, "1").assert_exit_code(2).stderr
        assert "Add --goal 'other goal.md', or --goal goal.md" in error, arguments
    assert harness.run_cli("retry", "only", "--json").assert_exit_code(0).json["goal"] == "goal.md"
    assert harness.run_cli("retry", "1", "--goal", "goal.md", "--json").json["goal"] == "goal.md"


def test_approve_team_only_from_users_checkout(harness):
    create_greeting_project(harness)
    harness.write_files({"loomwork.toml": 'verify = "sh check.sh"\n'})
    worktree = harness.root / harness.run_cli("team", "spawn", "words", "Say hi", "--json").json["path"]
    for name in ("greeting", "tests/expected"):
        (worktree / name).write_text("hi\n")
    result = harness.run_cli("team", "finalize", "words", "merge", "--json").assert_exit_code(1).json
    (item,) = list_inbox(harness)
    assert (
        item["command"] == "loomwork approve words --goal loomwork-team/words"
        and item["command"] in result["next_step"]
    )
    with connect_mcp_client(harness) as client, pytest.raises(McpToolError, match="Only the user"):
        client.call_tool("run_approve", task="words")
    assert "Only the user" in harness.run_cli("approve", "words", cwd=worktree).assert_exit_code(2).stderr
    (worktree / "extra").write_text("unseen\n")
    assert "has changed" in harness.run_cli("approve", "words").assert_exit_code(2).stderr
    (worktree / "extra").unlink()
    assert "+hi" in harness.run_cli("approve", "words").assert_exit_code(0).stdout
    assert harness.read_file("tests/expected", "main") == "hi" and not list_inbox(harness)


def test_approve_survives_kill_after_each_step(harness):
    block_greeting(harness)
    step_count = 0
    for step_count in iterate_crashes(harness, "approve", "greet"):
        assert not harness.ticked_tasks or harness.read_file("greeting") == "hi", (
            f"a false tick at {step_count}"
        )
        # The approval has been given, so any later command completes it.
        if step_count % 2:
            harness.run_fan(LOG_CALL_SCRIPT).assert_exit_code(0)
        else:
            harness.run_cli("approve", "greet").assert_exit_code(0)
        assert harness.ticked_tasks == harness.list_landed_subjects() == ["greet"], step_count
        assert harness.read_artifact("calls") == "greet\n"
    assert step_count >= 7


def test_final_review_raises_prose_goal_to_reviewed(harness):
    harness.create_project("# Add a file\n\nAdd the file a.txt.\n\nVERIFY: true\n")
    for _ in range(2):  # the second run restores the level, which the commit's trailer does not have
        result = harness.run_orchestrate("echo a > a.txt", "--reviewer", "true").assert_exit_code(0)
        (task,) = result.tasks.values()
        assert task["proof_level"] == "reviewed" and task["proofs"].count("a review approved it") == 1


def test_reviewer_gets_the_users_answer(harness):
    harness.create_project("VERIFY: true\n\n- [ ] Write the colour to the file a.txt\n  - id: a\n")
    agent = 'grep Magenta > a.txt || echo "LOOMWORK_QUESTION: Which colour?"'
    reviewer = 'cat > "$ARTIFACTS/review-${LOOMWORK_TASK_ID:-goal}"'
    harness.run_orchestrate(agent, "--reviewer", reviewer).assert_exit_code(1)
    harness.run_cli("answer", "a", "Magenta").assert_exit_code(0)
    assert harness.run_cli("status", "--json").json["notes"] == ["Queued for the next run: answer a"]
    harness.run_orchestrate(agent, "--reviewer", reviewer).assert_exit_code(0)
    for name in ("review-a", "review-goal"):
        prompt = (harness.artifact_directory / name).read_text()
        assert "> You asked: Which colour?\n>\n> The user answers: Magenta" in prompt
