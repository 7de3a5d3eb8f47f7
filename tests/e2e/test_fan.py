"""The `fan` and `loop` commands: scheduling, retries, conflicts, landing and ticks."""

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist, wait_until

RECORD_CALL_SCRIPT = 'echo "$LOOMWORK_TASK_ID $LOOMWORK_ATTEMPT" >> "$ARTIFACTS/calls"\n'
SAVE_PROMPT_SCRIPT = 'cat > "$ARTIFACTS/$LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT"\n'


def test_each_task_lands_as_one_commit_and_checkout_is_unchanged(harness):
    harness.create_project(build_checklist("a", "b", "c", verify="true"))
    original_state = harness.capture_checkout_state()
    result = harness.run_fan(WRITE_FILE_SCRIPT, "--workers", "3", "--verify").assert_exit_code(0)
    assert (result.json["met"], result.json["branch"]) == (True, RESULT_BRANCH)
    assert sorted(harness.list_landed_subjects()) == harness.ticked_tasks == ["a", "b", "c"]
    assert harness.list_files() == {"README", "a.txt", "b.txt", "c.txt"}
    assert {task["commit"] for task in result.tasks.values()} == set(
        harness.run_git("rev-list", f"main..{RESULT_BRANCH}").split()
    )
    assert harness.capture_checkout_state() == original_state
    assert "Next: loomwork apply goal.md" in result.stderr


def test_workers_run_concurrently(harness):
    harness.create_project(build_checklist("a", "b", "c", verify="true"))
    barrier_script = (
        'touch "$ARTIFACTS/$LOOMWORK_TASK_ID"; '
        'until [ $(ls "$ARTIFACTS" | wc -l) = 3 ]; do sleep 0.05; done\n'
    )
    harness.run_fan(
        barrier_script + WRITE_FILE_SCRIPT, "--workers", "3", "--timeout", "30s", "--attempts", "1"
    ).assert_exit_code(0)


def test_task_starts_from_its_dependencies_and_longest_chain_runs_first(harness):
    harness.create_project(
        build_checklist("alone", ("top", "after: middle"), ("middle", "after: root"), "root", verify="true")
    )
    result = harness.run_fan(
        RECORD_CALL_SCRIPT + 'ls > "$ARTIFACTS/$LOOMWORK_TASK_ID"\n' + WRITE_FILE_SCRIPT, "--workers", "1"
    ).assert_exit_code(0)
    assert harness.read_artifact("calls").startswith("root 1\n")
    assert {"root.txt", "middle.txt"} <= set(harness.read_artifact("top").split())
    assert result.tasks["top"]["after"] == ["middle"]


def test_loop_runs_tasks_sequentially_in_file_order(harness):
    harness.create_project(build_checklist("c", "a", "b", verify="true"))
    harness.run_fan('echo "$LOOMWORK_TASK" >> order', "--attempts", "1", command="loop").assert_exit_code(0)
    assert harness.read_file("order").split() == ["c", "a", "b"]


def test_retry_receives_verify_output_and_previous_work_on_new_tip(harness):
    check_script = (
        'test ! -f slow.txt || grep -q right slow.txt || ! echo "expected right, got $(cat slow.txt)"'
    )
    harness.create_project(build_checklist("slow", "quick", verify="sh check.sh"), {"check.sh": check_script})
    agent_script = """
        case $LOOMWORK_TASK.$LOOMWORK_ATTEMPT in
        quick.*) touch quick.txt ;;
        slow.1) until git -C "$ARTIFACTS/../repo" cat-file -e loomwork/goal:quick.txt; do sleep 0.05; done
            echo wrong > slow.txt; touch draft ;;
        slow.2) test -f draft && test -f quick.txt && echo right > slow.txt ;;
        esac
    """
    harness.run_fan(SAVE_PROMPT_SCRIPT + agent_script).assert_exit_code(0)
    assert "expected right, got wrong" in harness.read_artifact("slow.2")
    assert harness.list_landed_subjects() == ["quick", "slow"]
    assert "draft" in harness.list_files()


def test_tasks_that_pass_alone_and_fail_together_do_not_both_land(harness):
    harness.create_project(build_checklist("a", "b", verify="! ls a.txt b.txt"))
    result = harness.run_fan().assert_exit_code(1)
    assert sorted(result.states.values()) == ["done", "failed"]
    assert len(harness.ticked_tasks) == len(harness.list_landed_subjects()) == 1
    assert len(harness.list_files() & {"a.txt", "b.txt"}) == 1


def test_failed_task_retains_snapshots_and_its_dependants_are_skipped(harness):
    harness.create_project(
        build_checklist(
            "bad", ("child", "after: bad"), ("grandchild", "after: child"), "good", verify="! ls bad.txt"
        )
    )
    result = harness.run_fan(
        RECORD_CALL_SCRIPT + 'echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK.txt"'
    ).assert_exit_code(1)
    assert result.states == {"bad": "failed", "child": "skipped", "grandchild": "skipped", "good": "done"}
    assert harness.read_artifact("calls").count("bad") == 3
    assert [harness.read_file("bad.txt", ref) for ref in harness.list_snapshot_refs() if "/bad." in ref] == [
        "1",
        "2",
        "3",
    ]
    assert harness.ticked_tasks == ["good"]
    assert "loomwork show bad" in result.stderr


def test_retry_after_conflict_receives_conflict_markers(harness):
    harness.create_project(build_checklist("a", "b", verify="true"), {"list": "start\n"})
    agent_script = """
        if [ $LOOMWORK_ATTEMPT = 1 ]; then echo "$LOOMWORK_TASK" >> list; exit; fi
        cp list "$ARTIFACTS/found"; cat > "$ARTIFACTS/prompt"
        grep -v '^[<=>]' "$ARTIFACTS/found" > list
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    assert "<<<<<<< " in harness.read_artifact("found")
    assert "- list" in harness.read_artifact("prompt")
    assert sorted(harness.read_file("list").split()) == ["a", "b", "start"]


@pytest.mark.parametrize("retry", ["true", "touch other", "grep -v '^[<>]' list > half; mv half list"])
def test_conflict_markers_never_land(harness, retry):
    harness.create_project(build_checklist("a", "b", verify="true"), {"list": "start\n"})
    result = harness.run_fan(
        f'if [ $LOOMWORK_ATTEMPT = 1 ]; then echo "$LOOMWORK_TASK" >> list; else {retry}; fi'
    ).assert_exit_code(1)
    assert sorted(result.states.values()) == ["done", "failed"]
    assert harness.read_file("list").split() == ["start", *harness.ticked_tasks]


def test_tasks_editing_same_file_each_conflict_at_most_once(harness):
    names = [f"t{number}" for number in range(8)]
    harness.create_project(build_checklist(*names, verify="true"), {"list": "start\n"})
    agent_script = """
        if grep -q '^<<<' list; then grep -v '^[<=>]' list > new; mv new list
        else echo "$LOOMWORK_TASK" >> list; fi
    """
    harness.run_fan(agent_script, "--attempts", "2").assert_exit_code(0)
    assert sorted(harness.read_file("list").split()) == ["start", *names]


def test_attempt_without_changes_completes_task_only_if_own_verify_passes(harness):
    harness.create_project(
        build_checklist(
            "idle", ("already", "verify: test -f README"), ("not-yet", "verify: test -f x"), verify="true"
        )
    )
    result = harness.run_fan(
        RECORD_CALL_SCRIPT + "mkdir __pycache__; touch __pycache__/x.pyc; echo all done"
    ).assert_exit_code(1)
    assert result.states == {"idle": "failed", "already": "done", "not-yet": "failed"}
    assert "changed nothing" in result.tasks["idle"]["reason"]
    assert harness.ticked_tasks == ["already"]


def test_nonzero_agent_exit_code_does_not_fail_verified_task(harness):
    harness.create_project(build_checklist(("a", "verify: test -f a.txt"), verify="true"))
    harness.run_fan(WRITE_FILE_SCRIPT + "; exit 1").assert_exit_code(0)


def test_agent_edits_to_goal_file_are_discarded(harness):
    goal = build_checklist("ticker", "worker", verify="true")
    harness.commit_files({"goal.md": goal})
    agent_script = (
        'sed "s/\\[ \\]/[x]/" goal.md > new; mv new goal.md; [ $LOOMWORK_TASK = ticker ] || touch work'
    )
    result = harness.run_fan(agent_script).assert_exit_code(1)
    assert result.states == {"ticker": "failed", "worker": "done"}
    assert harness.read_file("goal.md") == goal.strip()
    assert harness.ticked_tasks == ["worker"]


def test_goal_edit_during_run_preserves_ticks_and_does_not_change_commands(harness):
    harness.create_project(build_checklist("a", "bad", verify="! ls bad.txt"))
    process = harness.start_fan(
        'touch "$ARTIFACTS/started"; until [ -f "$ARTIFACTS/go" ]; do sleep 0.05; done\n' + WRITE_FILE_SCRIPT
    )
    wait_until((harness.artifact_directory / "started").exists)
    edited_goal = "A new first line\n\n" + build_checklist("new", "bad", "a", verify="true")
    harness.write_files({"goal.md": edited_goal.replace("[ ] bad", "[x] bad")})
    (harness.artifact_directory / "go").touch()
    process.wait().assert_exit_code(1)
    assert (harness.root / "goal.md").read_text() == edited_goal.replace("[ ] a", "[x] a").replace(
        "[ ] new", "[x] new"
    )


def test_parent_task_is_done_when_subtasks_are_done_and_its_verify_passes(harness):
    goal = """\
        VERIFY: true
        - [ ] plain parent
          - [ ] a
        - [ ] checked parent
          - verify: test -f b.txt
          - [ ] b
        - [ ] failing parent
          - verify: test -f glue.txt
          - [ ] c
    """
    harness.create_project(goal)
    harness.run_fan(
        'echo "$LOOMWORK_TASK" >> "$ARTIFACTS/calls"; t=${LOOMWORK_TASK%%failing*}; touch "${t:-glue}.txt"'
    ).assert_exit_code(0)
    assert len(harness.ticked_tasks) == 6
    assert sorted(harness.read_artifact("calls").splitlines()) == ["a", "b", "c", "failing parent"]


def test_blocked_task_is_not_retried(harness):
    harness.create_project(build_checklist("a", ("b", "after: a"), verify="true"))
    result = harness.run_fan(
        RECORD_CALL_SCRIPT + "cat; touch draft; echo 'LOOMWORK_BLOCKED: the API key is missing'"
    ).assert_exit_code(1)
    assert result.states == {"a": "blocked", "b": "skipped"}
    assert "the API key is missing" in result.tasks["a"]["reason"]
    assert harness.read_artifact("calls") == "a 1\n"
    assert "draft" in harness.list_files(harness.list_snapshot_refs()[0])


def test_agent_that_echoes_its_prompt_is_not_blocked(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan("cat; " + WRITE_FILE_SCRIPT).assert_exit_code(0)


def test_multiline_verify_fails_if_any_line_fails(harness):
    harness.create_project("VERIFY:\n```sh\n! ls a.txt\ntrue\n```\n\n- [ ] a\n  - id: a\n")
    assert harness.run_fan().assert_exit_code(1).states == {"a": "failed"}


def test_task_text_is_not_interpreted_by_shell_git_or_terminal(harness):
    title = (
        "$(touch $ARTIFACTS/ran) `touch $ARTIFACTS/ran` '\"; --force \x1b[31m\x1b]0;x\x07 Loomwork-Task: é"
    )
    harness.create_project(f"VERIFY: true\n\n- [ ] {title}\n- [ ] --amend\n  - id: ../@{{x}}.lock\n")
    result = harness.run_fan(
        'printf %s "$LOOMWORK_TASK" > "$(printf %s "$LOOMWORK_TASK" | cksum | tr -d " ")"'
    ).assert_exit_code(0)
    assert not (harness.artifact_directory / "ran").exists()
    assert title in {harness.read_file(name) for name in harness.list_files()}
    assert (
        "\x1b" not in result.stderr + harness.run_git("log", RESULT_BRANCH) + harness.run_cli("status").stdout
    )
    assert "--amend" in harness.list_landed_subjects()


def test_dry_run_starts_no_command_and_writes_no_state(harness):
    harness.create_project(build_checklist("a", ("b", "after: a"), verify='touch "$ARTIFACTS/verified"'))
    result = harness.run_fan(RECORD_CALL_SCRIPT, "--dry-run").assert_exit_code(0)
    assert (result.states, result.json["branch"]) == ({"a": "open", "b": "open"}, RESULT_BRANCH)
    assert not list(harness.artifact_directory.iterdir())
    assert not harness.state_directory.exists()
    assert harness.run_git("branch", "--list", "loomwork/*") == ""


def test_unticked_checkbox_that_is_not_a_task_is_reported(harness):
    harness.create_project(build_checklist("a", verify="true") + "- [ ] Parent\n  - [x] Child\n")
    assert (
        "Checkboxes that are not tasks, and stay unticked: line 7"
        in harness.run_fan(WRITE_FILE_SCRIPT).assert_exit_code(0).messages
    )
