"""`--batch` and early failures, with real git and a real test runner."""

import shutil
import signal
from contextlib import closing
from textwrap import dedent

import pytest

from tests.support.cluster import TemporalCluster
from tests.support.harness import RESULT_BRANCH, build_checklist, wait_until

TASK_IDS = ("a", "b", "c")
# The run that grades `first` alone waits until a later verify has started, which is that of the batch.
VERIFY_SCRIPT = """
    git rev-parse 'HEAD^{tree}' >> "$ARTIFACTS/trees"
    if test -f first.txt && mkdir "$ARTIFACTS/first" 2>/dev/null; then
        touch "$ARTIFACTS/grading"
        until test -f "$ARTIFACTS/batch"; do sleep 0.05; done
    elif test -f first.txt; then
        touch "$ARTIFACTS/batch"
    fi
    python -m unittest
"""
AGENT_SCRIPT = r"""
    write_test() {
        printf 'import unittest\n%s\nclass Test(unittest.TestCase):\n    def test_it(self): assert %s\n' \
            "$2" "$3" > "test_$1.py"
    }
    add_feature() {
        printf 'def scale(value):\n    return value * 3\n' > $1.py
        write_test $1 "from $1 import scale" 'scale(4) == 2 * scale(2)'
    }
    test $LOOMWORK_TASK_ID = first && { echo work > first.txt; exit; }
    until test -f "$ARTIFACTS/release-$LOOMWORK_TASK_ID"; do sleep 0.05; done
    case $LOOMWORK_TASK_ID in
"""
BASE_FILES = {
    ".gitignore": "__pycache__\n",
    "limits.py": "LOW, HIGH = 1, 9\n",
    "test_base.py": """
        import os, unittest
        from limits import HIGH

        class Test(unittest.TestCase):
            def test_high(self):
                self.assertEqual(HIGH, 9)
    """,
    "test_slow.py": """
        import os, unittest

        class Test(unittest.TestCase):
            def test_slow(self):
                with open(os.environ["ARTIFACTS"] + "/full", "a") as file:
                    file.write("run\\n")
    """,
}


def start_batch(harness, scripts_by_task, *tasks, files=BASE_FILES, formatter="", **variables):
    """Start a run in which `first` is graded alone, and `TASK_IDS`, in that order, are one batch."""
    verify = harness.create_script(formatter + VERIFY_SCRIPT)
    harness.create_project(build_checklist("first", *(tasks or TASK_IDS), verify=verify), files)
    scripts = {task_id: f"add_feature {task_id}" for task_id in TASK_IDS} | scripts_by_task
    agent_script = (
        AGENT_SCRIPT + "".join(f"{name}) {script};;\n" for name, script in scripts.items()) + "esac"
    )
    process = harness.start_fan(agent_script, "--batch", "8", "--lanes", "4", "--attempts", "1", **variables)
    wait_until((harness.artifact_directory / "grading").exists)
    for index, task_id in enumerate(TASK_IDS):
        (harness.artifact_directory / f"release-{task_id}").touch()
        wait_until(lambda: process.stderr_path.read_text().count('"attempt_ended"') >= index + 2)  # noqa: B023
    return process


def read_trailers(harness, key):
    log_format = f"--format=%(trailers:key=Loomwork-{key},valueonly,separator=%x2C)"
    return harness.run_git("log", "--reverse", log_format, f"main..{RESULT_BRANCH}").split("\n")


def read_tree(harness, revision):
    return harness.run_git("rev-parse", f"{revision}^{{tree}}")


def test_batch_lands_one_commit_for_each_task_after_one_verify_and_one_control_run(harness):
    scripts = {"b": r"add_feature b; printf 'def shift(value):\n    return value + 1\n' >> b.py"}
    result = start_batch(harness, scripts).wait().assert_exit_code(0)
    assert [result.tasks[task_id]["proof_tests"] for task_id in TASK_IDS] == [
        [f"test_{task_id}.Test.test_it"] for task_id in TASK_IDS
    ]
    assert ["b.py:4"] in [event.get("unexecuted_lines") for event in result.events]
    assert harness.list_landed_subjects() == harness.ticked_tasks == ["first", *TASK_IDS]
    assert harness.read_artifact("full").count("run") == 1 + 1 + 2
    first_tree, tip_tree = read_tree(harness, f"{RESULT_BRANCH}~3"), read_tree(harness, RESULT_BRANCH)
    assert read_trailers(harness, "Verified-Tree") == [first_tree, tip_tree, tip_tree, tip_tree]
    assert tip_tree in harness.read_artifact("trees")


def test_task_that_breaks_a_test_is_rejected_and_the_others_land(harness):
    result = start_batch(harness, {"b": "echo 'HIGH = 0' >> limits.py"}).wait().assert_exit_code(1)
    assert result.states == {"first": "done", "a": "done", "b": "failed", "c": "done"}
    assert "test_high" in result.tasks["b"]["reason"]


def test_task_whose_own_verify_fails_is_rejected_and_the_others_land(harness):
    tasks = ((task_id, f"verify: test -f {task_id}.py") for task_id in TASK_IDS)
    result = start_batch(harness, {"b": "echo work > b.txt"}, *tasks).wait().assert_exit_code(1)
    assert result.states == {"first": "done", "a": "done", "b": "failed", "c": "done"}


def test_formatter_output_lands_with_the_task_that_changed_the_file(harness):
    formatter = "grep -qs ugly b.txt && echo pretty > b.txt"
    start_batch(harness, {"b": "echo ugly > b.txt"}, formatter=formatter).wait().assert_exit_code(0)
    assert harness.read_file("b.txt") == "pretty"
    assert harness.run_git("log", "--format=%s", RESULT_BRANCH, "--", "b.txt") == "b"


def test_task_cannot_use_the_proof_of_a_later_task(harness):
    scripts = {"a": "write_test a_early 'from c import scale' 'scale(0) == 0'"}
    start_batch(harness, scripts).wait()
    subjects = harness.list_landed_subjects()
    assert subjects[:3] == ["first", "b", "c"] or "a" not in subjects
    assert "test_a_early" not in "".join(read_trailers(harness, "Tests"))


def test_allow_line_of_one_task_does_not_permit_the_edit_of_another(harness):
    scripts = {
        "a": "printf '\\n# reviewed\\n' | cat - test_slow.py > new; mv new test_slow.py; add_feature a",
        "b": "echo 'HIGH = 0' >> limits.py; sed s/9/0/ test_base.py > new; mv new test_base.py",
    }
    result = start_batch(harness, scripts, ("a", "allow: test_*.py"), "b", "c").wait().assert_exit_code(1)
    assert result.states == {"first": "done", "a": "done", "b": "blocked", "c": "done"}


def test_reject_grades_the_earlier_commits_of_the_batch_again(harness):
    """The change of `b` passes only together with that of `c`."""
    scripts = {task_id: f"echo work > {task_id}.txt" for task_id in TASK_IDS}
    pair_test = BASE_FILES["test_base.py"].replace(
        "HIGH, 9", "os.path.exists('b.txt'), os.path.exists('c.txt')"
    )
    files = BASE_FILES | {"test_pair.py": pair_test}
    start_batch(harness, scripts, files=files).wait().assert_exit_code(0)
    assert len(set(read_trailers(harness, "Verified-Tree")[1:])) == 1
    assert list(harness.run_cli("reject", "c", "--json").assert_exit_code(0).json["reopened"]) == ["b"]
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["first", "a"]
    assert read_trailers(harness, "Verified-Tree")[-1] == read_tree(harness, RESULT_BRANCH)


def test_task_that_fixes_a_failing_test_gets_that_proof(harness):
    failing_test = BASE_FILES["test_base.py"].replace("HIGH", "LOW").replace("9", "2").replace("high", "low")
    scripts = {"b": "echo 'LOW = LOW * 2' >> limits.py", "a": "echo a > a.txt", "c": "echo c > c.txt"}
    start_batch(harness, scripts, files=BASE_FILES | {"test_low.py": failing_test}).wait().assert_exit_code(0)
    assert ["test_low" in proofs for proofs in read_trailers(harness, "Proof")] == [False, False, True, False]
    assert harness.read_artifact("full").count("run") == 1 + 1 + 1


@pytest.mark.parametrize("git_command", ["commit-tree", "update-ref"])
def test_kill_while_a_batch_lands_leaves_a_verified_tip(harness, git_command):
    """The run is killed after it creates the commit of `b`, or after the ref update that follows."""
    git_wrapper = f"""\
        #!/bin/sh
        git={shutil.which("git")}
        case " $* " in *" commit-tree "* | *" update-ref "*) ;; *) exec $git "$@";; esac
        commit=$($git "$@") || exit
        test -z "$commit" || $git log -1 --format=%s $commit >> "$ARTIFACTS/subjects"
        case " $* " in *" {git_command} "*) ! grep -qsx b "$ARTIFACTS/subjects" || kill -9 $PPID;; esac
        echo $commit
    """
    harness.write_files({"../bin/git": dedent(git_wrapper)})
    process = start_batch(harness, {}, PATH=f"{harness.directory}/bin:{harness.environment['PATH']}")
    assert process.wait().exit_code == -signal.SIGKILL
    expected_subjects = ["first", *TASK_IDS] if git_command == "update-ref" else ["first"]
    assert harness.list_landed_subjects() == expected_subjects
    assert read_trailers(harness, "Verified-Tree")[-1] == read_tree(harness, RESULT_BRANCH)
    harness.run_fan("exit 1", "--batch", "8").assert_exit_code(0)
    assert sorted(harness.list_landed_subjects()) == sorted(harness.ticked_tasks) == [*TASK_IDS, "first"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_candidate_behind_a_failing_test_is_graded_before_that_run_ends(harness, require_program, is_remote):
    waiting_test = """
        import os, pathlib, time, unittest

        class Test(unittest.TestCase):
            def test_wait(self):
                artifact_directory = pathlib.Path(os.environ["ARTIFACTS"])
                if os.path.exists("a.txt"):
                    (artifact_directory / "grading").touch()
                    while not (artifact_directory / "rebuilt").exists():
                        time.sleep(0.05)
                elif os.path.exists("b.txt"):
                    (artifact_directory / "rebuilt").touch()
    """
    goal = build_checklist("a", "b", verify="python -m unittest")
    harness.create_project(goal, BASE_FILES | {"test_wait.py": waiting_test})
    agent_script = """
        echo work > $LOOMWORK_TASK_ID.txt
        test $LOOMWORK_TASK_ID = b || { echo 'HIGH = 0' >> limits.py; exit; }
        until test -f "$ARTIFACTS/grading"; do sleep 0.05; done
    """
    flags = ["--lanes", "2", "--attempts", "1", "--verify-timeout", "2m"]
    if is_remote:
        with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
            cluster.add_worker_nodes(2)
            result = harness.run_fan(agent_script, *flags, *cluster.flags)
    else:
        result = harness.run_fan(agent_script, *flags)
    assert result.assert_exit_code(1).states == {"a": "failed", "b": "done"}
    assert "test_high" in result.tasks["a"]["reason"]
