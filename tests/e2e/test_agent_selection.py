"""Selection of the tasks to run, the agent for each attempt, and the attempt to land."""

import json

from tests.support.agents import CLAUDE, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.model_server import build_text_block

REJECT_BAD_COMMAND = "! grep -rq bad --exclude-dir=.git --exclude=goal.md ."


def test_best_passing_attempt_lands_and_other_snapshots_are_retained(harness):
    harness.create_project(build_checklist("one", verify=REJECT_BAD_COMMAND))
    # Of the two passing attempts, the one that changes fewer files is selected.
    agent_script = """
        case $LOOMWORK_ATTEMPT in
        1) echo bad > a;;
        2) echo one-file > a;;
        3) echo two-files | tee a > b;;
        esac
    """
    for _ in range(2):
        harness.run_fan(agent_script, "--best-of", "3", "--workers", "2").assert_exit_code(0)
    assert harness.list_landed_subjects() == ["one"] and harness.read_file("a") == "one-file"
    assert sorted(harness.read_file("a", ref) for ref in harness.list_snapshot_refs()) == [
        "bad",
        "one-file",
        "two-files",
    ]
    harness.run_cli("apply").assert_exit_code(0)
    harness.run_cli("clean").assert_exit_code(0)
    assert sorted(harness.read_file("a", ref) for ref in harness.list_snapshot_refs()) == ["bad", "two-files"]


def test_failed_best_of_group_counts_as_one_attempt(harness):
    harness.create_project(build_checklist("one", verify=REJECT_BAD_COMMAND))
    agent_script = (
        "if [ $LOOMWORK_ATTEMPT -le 2 ]; then echo bad $LOOMWORK_ATTEMPT > a; else mv a b; echo good > b; fi"
    )
    competing_agent_command = harness.create_script(agent_script + '; touch "$ARTIFACTS/competing-agent-ran"')
    harness.run_fan(agent_script, "--rival", competing_agent_command, "--attempts", "2").assert_exit_code(0)
    assert (
        len(harness.list_snapshot_refs()) == 4
        and (harness.artifact_directory / "competing-agent-ran").exists()
    )


def test_task_agent_and_retry_agent_override_default_agent(harness):
    harness.create_project(
        build_checklist(("assigned", "agent: custom"), "retried", verify=REJECT_BAD_COMMAND)
    )
    harness.write_files(
        {
            "loomwork.toml": "[agents.custom]\n"
            f"command = {json.dumps(harness.create_script('echo custom-agent > assigned'))}\n"
        }
    )
    harness.run_fan(
        "echo bad > retried", "--retry-agent", harness.create_script("echo retry-agent > retried")
    ).assert_exit_code(0)
    assert (harness.read_file("assigned"), harness.read_file("retried")) == ("custom-agent", "retry-agent")


def test_invalid_agent_definition_is_named_in_error(harness):
    harness.create_project(build_checklist("one", verify="true"))
    harness.write_files({"loomwork.toml": '[agents.cheap]\npreset = "claude"\nmodle = "haiku"\n'})
    assert "agents.cheap.modle" in harness.run_fan().assert_exit_code(2).stderr
    harness.write_files({"loomwork.toml": '[agents.custom]\ncommand = "true"\n'})
    assert (
        "[agents.custom]"
        in harness.run_fan(WRITE_FILE_SCRIPT, "--reviewer", "custom:large").assert_exit_code(2).stderr
    )


def test_each_role_uses_its_configured_model(harness, require_program):
    require_program("claude")
    settings = '[agents.cheap]\npreset = "claude"\nmodel = "small-model"\nargs = ["--max-turns", "9"]\n'
    harness.create_project(build_checklist("a", verify="true"), {"loomwork.toml": settings})

    def build_response(request):
        if request.body["model"] == "review-model":
            return CLAUDE.build_structured_answer({"approved": True, "score": 9, "findings": []})
        should_edit = request.body["model"] == "large-model" and not request.tool_results
        return CLAUDE.build_shell_call("echo 1 > a.txt") if should_edit else build_text_block("Done.")

    role_flags = [
        "--agent",
        "cheap",
        "--retry-agent",
        "claude:large-model",
        "--reviewer",
        "claude:review-model",
    ]
    with serve_scripted_model(harness, CLAUDE, build_response) as requests:
        harness.run_cli("fan", "goal.md", *role_flags).assert_exit_code(0)
    assert list(dict.fromkeys(request.body["model"] for request in requests)) == [
        "small-model",
        "large-model",
        "review-model",
    ]


def test_only_option_runs_task_and_its_dependencies(harness):
    harness.create_project(build_checklist("first", ("second", "after: first"), "other", verify="true"))
    assert harness.run_fan(WRITE_FILE_SCRIPT, "--only", "second").states == {
        "first": "done",
        "second": "done",
        "other": "open",
    }
    assert (
        "The tasks are" in harness.run_fan(WRITE_FILE_SCRIPT, "--only", "missing").assert_exit_code(2).stderr
    )
    harness.run_fan().assert_exit_code(0)
    assert harness.list_landed_subjects() == ["first", "second", "other"]


def test_retry_of_cancelled_task_receives_snapshot_and_note(harness):
    harness.create_project(build_checklist("slow", ("next", "after: slow"), "waiting", verify="true"))
    process = harness.start_fan(
        f"""
        case $LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT in
            slow.1) echo draft > draft; touch "$ARTIFACTS/started"; sleep 300;;
            slow.*) cat > "$ARTIFACTS/prompt"; touch "$ARTIFACTS/retried";;
            waiting.*) until [ -f "$ARTIFACTS/retried" ]; do sleep 0.05; done;;
        esac
        {WRITE_FILE_SCRIPT}
        """
    )
    wait_until((harness.artifact_directory / "started").exists)
    harness.run_cli("cancel", "slow").assert_exit_code(0)
    wait_until(harness.list_snapshot_refs)
    assert harness.run_cli("status", "--json").states == {
        "slow": "blocked",
        "next": "skipped",
        "waiting": "open",
    }
    harness.run_cli("retry", "slow", "--note", "Use the other API").assert_exit_code(0)
    process.wait().assert_exit_code(0)
    assert "Use the other API" in harness.read_artifact("prompt") and "draft" in harness.list_files()
    assert "has landed" in harness.run_cli("retry", "slow").assert_exit_code(2).stderr


def test_retry_note_between_runs_reaches_next_run(harness):
    harness.create_project(build_checklist("one", verify="true"))
    agent_script = f"grep -q 'the hint' && {WRITE_FILE_SCRIPT}"
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(1)
    assert "not running" in harness.run_cli("cancel", "one").assert_exit_code(2).stderr
    harness.run_cli("retry", "one", "--note", "the hint").assert_exit_code(0)
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0)
