"""Recovery from kills, signals, timeouts, limits and corrupt state."""

import os
import signal
import subprocess

import pytest

from tests.support.chaos import run_with_random_kills
from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist, is_alive, wait_until

# Starts child processes that leave the process group, clear their environment or ignore SIGTERM.
SPAWN_CHILDREN_SCRIPT = """
    nohup sleep 300 >/dev/null 2>&1 & echo $! >> "$ARTIFACTS/pids"
    python -c 'import os; os.setsid(); os.execlp("sleep", "sleep", "300")' & echo $! >> "$ARTIFACTS/pids"
    (trap '' TERM; exec sleep 300) & echo $! >> "$ARTIFACTS/pids"
    if command -v setsid; then
        env -i setsid sleep 300 </dev/null >/dev/null 2>&1 & echo $! >> "$ARTIFACTS/pids"
    fi
"""
DRAFT_AND_HANG_SCRIPT = (
    SPAWN_CHILDREN_SCRIPT
    + 'echo begun > draft; echo $$ >> "$ARTIFACTS/pids"; touch "$ARTIFACTS/started"; sleep 300'
)
FINISH_DRAFT_SCRIPT = "grep begun draft && echo finished >> draft"


def list_live_pids(harness):
    pids = list(map(int, harness.read_artifact("pids").split()))
    assert pids
    return list(filter(is_alive, pids))


@pytest.fixture
def active_run(harness):
    harness.create_project(build_checklist("a", verify="true"))
    process = harness.start_fan(DRAFT_AND_HANG_SCRIPT)
    wait_until((harness.artifact_directory / "started").exists)
    return process


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_terminates_agents_and_saves_their_work(harness, active_run, signal_number):
    active_run.send_signal(signal_number)
    assert active_run.wait().assert_exit_code(130).states == {"a": "open"}
    assert list_live_pids(harness) == []
    assert harness.read_file("draft", harness.list_snapshot_refs()[0]) == "begun"
    harness.run_fan(FINISH_DRAFT_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert harness.read_file("draft") == "begun\nfinished"


def test_agents_are_terminated_after_supervisor_is_killed(harness, active_run):
    active_run.send_signal(signal.SIGKILL)
    wait_until(lambda: not list_live_pids(harness))
    harness.run_cli("clean").assert_exit_code(0)
    assert harness.read_file("draft", harness.list_snapshot_refs()[0]) == "begun"


def test_next_run_terminates_orphans_and_resumes_their_work(harness, active_run):
    import psutil

    (watchdog,) = (
        child
        for child in psutil.Process(active_run.process.pid).children()
        if "tags.py" in str(child.cmdline())
    )
    watchdog.kill()
    active_run.send_signal(signal.SIGKILL)
    active_run.wait()
    assert list_live_pids(harness)
    with subprocess.Popen(["sleep", "300"]) as unrelated_process:
        harness.run_fan(FINISH_DRAFT_SCRIPT, "--attempts", "1").assert_exit_code(0)
        assert unrelated_process.poll() is None
        unrelated_process.kill()
    assert list_live_pids(harness) == []
    assert harness.read_file("draft") == "begun\nfinished"


def test_finished_attempt_is_graded_after_kill_without_agent_call(harness):
    verify = 'test ! -f a.txt || test -f "$ARTIFACTS/grading" || { touch "$ARTIFACTS/grading"; sleep 300; }'
    harness.create_project(build_checklist("a", verify=verify))
    process = harness.start_fan()
    wait_until((harness.artifact_directory / "grading").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    harness.run_fan('touch "$ARTIFACTS/agent-called"').assert_exit_code(0)
    assert (
        harness.list_landed_subjects() == ["a"] and not (harness.artifact_directory / "agent-called").exists()
    )


def test_concurrent_run_is_rejected_only_for_same_goal(harness, active_run):
    assert "already running" in harness.run_fan().assert_exit_code(2).stderr
    harness.write_files({"other.md": build_checklist("b", verify="true")})
    harness.run_fan(goal="other.md").assert_exit_code(0)
    assert harness.list_files("loomwork/other") == {"README", "b.txt"}
    assert list_live_pids(harness)


def test_concurrent_goals_complete_in_one_repository(harness):
    harness.create_project("")
    goals = [f"goal{number}.md" for number in range(4)]
    harness.write_files(dict.fromkeys(goals, build_checklist("a", "b", "c", verify="true")))
    for process in [harness.start_fan(goal=goal) for goal in goals]:
        assert sorted(
            harness.list_landed_subjects(f"main..{process.wait().assert_exit_code(0).json['branch']}")
        ) == ["a", "b", "c"]


def test_child_processes_are_terminated_when_attempt_ends(harness):
    harness.create_project(
        build_checklist(
            "a", verify="for p in $(cat $ARTIFACTS/pids); do ! ps -o stat= -p $p | grep -v Z || exit 1; done"
        )
    )
    harness.run_fan(SPAWN_CHILDREN_SCRIPT + WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert list_live_pids(harness) == []


@pytest.mark.parametrize(
    ("hang_command", "timeout_flag"),
    [("while :; do echo busy; sleep 0.1; done", "--timeout"), ("sleep 300", "--idle-timeout")],
)
def test_work_of_timed_out_agent_is_graded(harness, hang_command, timeout_flag):
    harness.create_project(build_checklist(("a", "verify: test -f a.txt"), verify="true"))
    harness.run_fan(f"{WRITE_FILE_SCRIPT}; {hang_command}", timeout_flag, "2s").assert_exit_code(0)


def test_agent_output_resets_idle_timeout(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"for i in $(seq 30); do echo $i; sleep 0.1; done; {WRITE_FILE_SCRIPT}"
    harness.run_fan(agent_script, "--idle-timeout", "2s", "--attempts", "1").assert_exit_code(0)


def test_verify_timeout_fails_task_and_setup_timeout_stops_run(harness):
    harness.create_project(build_checklist("a", verify="test ! -f a.txt || sleep 300"))
    result = harness.run_fan(WRITE_FILE_SCRIPT, "--verify-timeout", "3s", "--attempts", "1").assert_exit_code(
        1
    )
    assert "timed out" in result.tasks["a"]["reason"]
    assert (
        "timed out"
        in harness.run_fan(WRITE_FILE_SCRIPT, "--setup", "sleep 300", "--setup-timeout", "1s")
        .assert_exit_code(3)
        .stderr
    )


def test_work_is_saved_when_run_time_limit_expires(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan(DRAFT_AND_HANG_SCRIPT, "--for", "8s").assert_exit_code(1)
    assert "8s in total" in result.stderr and "time" in result.json["reason"]
    assert (list_live_pids(harness), harness.read_file("draft", harness.list_snapshot_refs()[0])) == (
        [],
        "begun",
    )


def test_token_limit_prevents_new_attempts(harness):
    harness.create_project(build_checklist("a", "b", "c", verify="true"))
    result = harness.run_fan(
        f"{WRITE_FILE_SCRIPT}; echo LOOMWORK_TOKENS: 600", "--max-tokens", "1000", command="loop"
    ).assert_exit_code(1)
    assert (result.states, result.json["tokens"]) == ({"a": "done", "b": "done", "c": "open"}, 1200)


RATE_LIMIT_ONCE_SCRIPT = (
    'mkdir "$ARTIFACTS/limited" && { touch early; echo "LOOMWORK_RETRY_AFTER: {}"; exit 75; }\n'
)


def test_rate_limit_does_not_count_as_attempt(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan(
        RATE_LIMIT_ONCE_SCRIPT.replace("{}", "1") + WRITE_FILE_SCRIPT, "--attempts", "1"
    ).assert_exit_code(0)
    assert "paused" in result.stderr
    assert harness.list_files() == {"README", "early", "a.txt"}


def test_rate_limit_switches_all_workers_to_fallback_agent(harness):
    harness.create_project(build_checklist("a", "b", verify="true"))
    agent_script = RATE_LIMIT_ONCE_SCRIPT.replace("{}", "3600") + 'touch "$ARTIFACTS/called-again"'
    harness.run_fan(
        agent_script, "--fallback-agent", WRITE_FILE_SCRIPT, "--attempts", "1", command="loop"
    ).assert_exit_code(0)
    assert not (harness.artifact_directory / "called-again").exists()


def test_repeated_failure_with_same_diff_fails_task_early(harness):
    harness.create_project(build_checklist("forbidden", verify="! ls forbidden.txt"))
    harness.run_orchestrate(
        'echo call >> "$ARTIFACTS/calls"; ' + WRITE_FILE_SCRIPT, "--attempts", "9"
    ).assert_exit_code(1)
    assert harness.read_artifact("calls") == "call\ncall\n"


CORRUPTION_COMMANDS = {
    "deleted directories": "rm -rf $POOL/slot-1 $POOL/lane-1/tree",
    "deleted git directories": "rm -rf $POOL/*/git",
    "corrupt index": "for f in $POOL/*/index $POOL/*/git/index; do echo junk > $f; done",
    "corrupt HEAD": "for f in $POOL/*/git/HEAD $POOL/*/tree/.git; do echo junk > $f; done",
    "corrupt records": "for d in $POOL/*-1; do echo junk | tee $d/supplies.json $d/tenant.json; done",
    "stale locks": "for f in $POOL/*/index $POOL/*/git/HEAD .git/index .git/refs/loomwork/goal/tip "
    ".git/refs/heads/loomwork/goal; do touch $f.lock; done",
    "stray files": "for d in $POOL/*/tree; do echo stray > $d/README; touch $d/stray; done",
}


@pytest.mark.parametrize("corruption", CORRUPTION_COMMANDS)
def test_run_recovers_from_corrupt_pool(harness, corruption):
    harness.create_project(build_checklist("a", verify="! grep stray README && ! ls stray"))
    harness.run_fan().assert_exit_code(0)
    (pool,) = harness.state_directory.glob("projects/*/pool")
    subprocess.run(
        CORRUPTION_COMMANDS[corruption],
        shell=True,
        cwd=harness.root,
        env={**os.environ, "POOL": str(pool)},
        check=True,
    )
    harness.write_files({"goal.md": (harness.root / "goal.md").read_text() + "- [ ] b\n  - id: b\n"})
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == {"README", "a.txt", "b.txt"}


def test_slot_with_truncated_records_is_skipped_and_its_files_are_retained(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan("true", "--attempts", "1").assert_exit_code(1)
    (slot,), (goal_directory,) = (
        harness.list_worktrees("slot"),
        harness.state_directory.glob("projects/*/goals/goal"),
    )
    for empty_file in (slot / "draft", slot.parent / "claim.json", goal_directory / "mark"):
        empty_file.touch()
    assert "could not be saved" in harness.run_fan().assert_exit_code(0).messages
    assert "could not be saved" in harness.run_cli("clean").assert_exit_code(0).stdout
    assert (slot / "draft").exists()


def test_named_pipe_and_long_title_do_not_stop_run(harness):
    harness.create_project(f"VERIFY: true\n- [ ] {'long ' * 30_000}\n")
    harness.run_fan("rm README; mkfifo README; touch work").assert_exit_code(0)
    assert harness.list_files() == {"work"}


def test_slot_is_retained_until_failed_snapshot_can_be_saved(harness):
    harness.create_project(build_checklist("a", verify="true"), {".gitattributes": "draft filter=broken\n"})
    harness.run_git("config", "filter.broken.required", "true")
    harness.run_git("config", "filter.broken.smudge", "cat")
    harness.run_git("config", "filter.broken.clean", "echo No space left on device >&2; false")
    assert "disk space" in harness.run_fan("echo begun > draft").assert_exit_code(3).stderr
    assert "could not be saved" in harness.run_cli("clean").assert_exit_code(0).stdout
    harness.run_git("config", "filter.broken.clean", "cat")
    harness.run_fan(FINISH_DRAFT_SCRIPT).assert_exit_code(0)
    assert harness.read_file("draft") == "begun\nfinished"


def test_full_disk_is_reported_and_no_work_is_lost(harness):
    mount_point = harness.directory / "small"
    mount_point.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=20m", "none", mount_point], capture_output=True
    ).returncode:
        pytest.skip("a small disk can be mounted only by root, on Linux")
    try:
        harness.create_project(build_checklist("a", verify="true"))
        harness.environment["LOOMWORK_HOME"] = str(mount_point / "state")
        assert "MB free" in harness.run_fan().assert_exit_code(3).stderr
        subprocess.run(["mount", "-o", "remount,size=64m", mount_point], check=True)
        result = harness.run_fan(
            f"echo begun > draft; cat /dev/zero > {mount_point}/filler"
        ).assert_exit_code(3)
        assert "space" in result.stderr and "Traceback" not in result.stderr
        (mount_point / "filler").unlink()
        harness.run_fan(FINISH_DRAFT_SCRIPT).assert_exit_code(0)
        assert "begun" in harness.read_file("draft", RESULT_BRANCH)
    finally:
        subprocess.run(["umount", "-l", mount_point], check=True)


@pytest.mark.parametrize("seed", [1, 2])
def test_random_kills_cause_no_false_tick_or_lost_work(harness, seed):
    assert run_with_random_kills(harness, seed, max_kills=6) > 0
