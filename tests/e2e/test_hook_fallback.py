"""If verify fails only under Loomwork's hooks, work is graded by exit code."""

from contextlib import closing

import pytest

from loomwork.graders.baseline import EXIT_CODE_ONLY
from tests.support.cluster import TemporalCluster
from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist

# Each script simulates one way in which a new runner version can break its hook.
HOOK_FAULTS = {
    "hang": "sleep 600",
    "hang with repeated output": "while echo working; do sleep 0.05; done",
    "hang with new output": "while echo $((count += 1)); do sleep 0.05; done",
    "crash": "echo 'TypeError in reporter'; exit 7",
    "empty report": """printf '["start", "runner"]\\n["end"]\\n' > "$LOOMWORK_REPORT_DIR/1.events\"""",
}
SUITE_SCRIPT = "if test -f bad.txt; then echo '1 failed'; exit 1; fi; echo '1 passed'"
UNITTEST_TEMPLATE = "import unittest\nclass Test(unittest.TestCase):\n    def test_it(self): assert %s\n"
SHORT_TIMEOUT_FLAGS = ("--verify-timeout", "20s")


def create_verify_command(harness, fault, condition="true"):
    return harness.create_script(
        f'if test -n "$LOOMWORK_REPORT_DIR" && {condition}; then {fault}; fi; {SUITE_SCRIPT}'
    )


@pytest.mark.parametrize("fault", HOOK_FAULTS)
def test_broken_hook_falls_back_to_exit_code(harness, fault):
    harness.create_project(
        build_checklist("good", "bad", verify=create_verify_command(harness, HOOK_FAULTS[fault]))
    )
    result = harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1", *SHORT_TIMEOUT_FLAGS).assert_exit_code(1)
    assert result.states == {"good": "done", "bad": "failed"}
    assert EXIT_CODE_ONLY in result.tasks["good"]["proofs"]
    assert f"Loomwork-Proof: {EXIT_CODE_ONLY}" in harness.run_git("log", "-1", RESULT_BRANCH)
    first_attempt_index = [event["event"] for event in result.events].index("attempt_started")
    assert any(EXIT_CODE_ONLY in event["message"] for event in result.events[:first_attempt_index])


@pytest.mark.parametrize("fault", ["hang", "crash", "empty report"])
def test_broken_hook_is_detected_on_failing_base(harness, fault):
    harness.create_project(
        build_checklist("a", verify=create_verify_command(harness, HOOK_FAULTS[fault])), {"bad.txt": ""}
    )
    result = harness.run_fan("rm bad.txt", "--attempts", "1", *SHORT_TIMEOUT_FLAGS).assert_exit_code(0)
    assert EXIT_CODE_ONLY in result.tasks["a"]["proofs"]


@pytest.mark.parametrize(("summary", "is_fallback"), [("pass 1, fail 1", True), ("pass 0, fail 1", False)])
def test_load_error_is_hook_fault_only_if_tests_passed(harness, summary, is_fallback):
    events = """printf '["start", "runner"]\\n["load_error", null, "file"]\\n["end"]\\n'"""
    hook = f'test -z "$LOOMWORK_REPORT_DIR" || {events} > "$LOOMWORK_REPORT_DIR/1.events"'
    harness.create_project(
        build_checklist("a", verify=harness.create_script(f"{hook}; echo {summary}; exit 1"))
    )
    assert (EXIT_CODE_ONLY in harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").messages) == is_fallback


def test_fallback_applies_to_restart_recheck_and_apply(harness):
    verify = create_verify_command(harness, HOOK_FAULTS["crash"])
    harness.create_project(build_checklist("a", ("b", f"verify: {verify} && test -f b.txt"), verify=verify))
    harness.run_fan(WRITE_FILE_SCRIPT, "--only", "a")
    assert EXIT_CODE_ONLY in harness.run_fan().assert_exit_code(0).tasks["b"]["proofs"]
    assert EXIT_CODE_ONLY in " ".join(
        harness.run_cli("status", "--recheck", "--json").assert_exit_code(0).json["notes"]
    )
    harness.commit_files({"newer": ""})
    harness.run_cli("apply").assert_exit_code(0)
    assert {"a.txt", "b.txt"} <= harness.list_files("main")


def test_fallback_applies_to_team(harness):
    harness.commit_files(
        {"loomwork.toml": f'verify = "{create_verify_command(harness, HOOK_FAULTS["crash"])}"\n'}
    )
    worktree = (
        harness.run_cli("team", "spawn", "api", "Add a file", "--json").assert_exit_code(0).json["path"]
    )
    harness.write_files({f"{worktree}/added": "1"})
    result = harness.run_cli("team", "finalize", "api", "merge", "--json").json
    assert result["status"] == "merged" and EXIT_CODE_ONLY in result["proofs"]


def test_fallback_applies_on_worker_nodes(harness, require_program):
    harness.create_project(build_checklist("a", verify=create_verify_command(harness, HOOK_FAULTS["hang"])))
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(1)
        result = harness.run_fan(WRITE_FILE_SCRIPT, *cluster.flags, *SHORT_TIMEOUT_FLAGS).assert_exit_code(0)
    assert EXIT_CODE_ONLY in result.tasks["a"]["proofs"]


def test_agent_cannot_obtain_fallback_by_breaking_hook(harness):
    verify = create_verify_command(harness, HOOK_FAULTS["crash"], "test -f breaks-hook")
    harness.create_project(build_checklist("a", "b", verify=verify), {"bad.txt": ""})
    # The base fails, so this lands, and the next run starts from a tip on which only the hook fails.
    harness.run_fan("touch breaks-hook", "--only", "a").assert_exit_code(1)
    assert "breaks-hook" in harness.list_files()
    result = harness.run_fan("rm -f bad.txt", "--attempts", "1").assert_exit_code(1)
    assert EXIT_CODE_ONLY not in result.stdout + result.stderr and harness.ticked_tasks == []


@pytest.mark.parametrize("suite", ["true", "python -m unittest"])
def test_healthy_base_is_run_once(harness, suite):
    test = "import unittest\nclass Test(unittest.TestCase):\n    def test_fails(self): self.fail()\n"
    verify = harness.create_script(f'test -f a.txt || echo base >> "$ARTIFACTS/runs"; {suite}')
    harness.create_project(
        build_checklist(("a", "verify: test -f a.txt"), verify=verify), {"test_it.py": test}
    )
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1")
    assert harness.read_artifact("runs").split() == ["base"] and harness.list_landed_subjects() == ["a"]


def test_detected_make_target_runs_despite_directory_of_same_name(harness):
    files = {
        "Makefile": "test:\n\tpython3 -m unittest discover -s test\n",
        "test/test_a.py": UNITTEST_TEMPLATE % "True",
    }
    harness.create_project(build_checklist("a"), files)
    agent_script = f"echo '{UNITTEST_TEMPLATE % False}' > test/test_b.py"
    result = harness.run_fan(agent_script, "--attempts", "1", "--verify").assert_exit_code(1)
    assert "test_b" in result.tasks["a"]["reason"] and harness.ticked_tasks == []


@pytest.mark.parametrize(
    ("suite", "path", "expects_caveat"),
    [("true", "test/test_a.py", True), ("true", "app.py", False), ("python -m unittest", "test_a.py", False)],
)
def test_unreported_test_files_add_caveat_without_extra_run(harness, suite, path, expects_caveat):
    verify = harness.create_script(f'echo run >> "$ARTIFACTS/runs"; {suite}')
    harness.create_project(build_checklist("a", verify=verify), {path: UNITTEST_TEMPLATE % "True"})
    result = harness.run_fan().assert_exit_code(0)
    first_attempt_index = [event["event"] for event in result.events].index("attempt_started")
    has_notice = any(EXIT_CODE_ONLY in event["message"] for event in result.events[:first_attempt_index])
    assert has_notice == (EXIT_CODE_ONLY in result.tasks["a"]["proofs"]) == expects_caveat
    assert harness.read_artifact("runs").split() == ["run", "run"]  # the base and the candidate


def test_slow_command_keeps_instrumentation(harness):
    # The build step outlasts the stall limit, and the concurrent plain command fails immediately on a lock.
    verify = harness.create_script("""
        mkdir "$ARTIFACTS/lock" || exit 1
        trap 'rmdir "$ARTIFACTS/lock"' EXIT; trap exit TERM
        test -f a.txt || sleep 9
    """)
    harness.create_project(build_checklist("a", verify=verify))
    result = harness.run_fan(WRITE_FILE_SCRIPT, *SHORT_TIMEOUT_FLAGS).assert_exit_code(0)
    assert EXIT_CODE_ONLY not in result.stdout + result.stderr


def test_project_without_tests_does_not_pass(harness):
    verify = harness.create_script(
        f'test -z "$LOOMWORK_REPORT_DIR" || {HOOK_FAULTS["empty report"]}; echo "tests 0"'
    )
    harness.create_project(build_checklist("a", verify=verify), {"tests/helper.py": ""})
    result = harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    assert "ran no test that passed" in result.tasks["a"]["reason"]


def test_silently_failing_base_without_tests_is_run_once(harness):
    verify = 'echo run >> "$ARTIFACTS/runs"; test -f a.txt && test -f b.txt'
    harness.create_project(build_checklist("a", "b", verify=verify))
    harness.run_fan().assert_exit_code(0)
    assert harness.read_artifact("runs").count("run") == 1 + 2
