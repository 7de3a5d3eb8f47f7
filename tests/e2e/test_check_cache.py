"""Check results are reused across runs, unless something that decides them has changed."""

import json
import subprocess
import sys
from contextlib import closing

from tests.support.cluster import TemporalCluster
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

COUNT_COMMAND = 'git rev-parse "HEAD^{tree}" >> "$ARTIFACTS/verified"'


def list_verified_trees(harness):
    return harness.read_artifact("verified").split()


def test_second_run_and_apply_run_no_verify(harness):
    goal = build_checklist(
        ("a", f"verify: {COUNT_COMMAND} && test -f a.txt"),
        "b",
        verify=f"{COUNT_COMMAND} && python -m pytest -q",
    )
    tests = "def test_passing(): pass\ndef test_broken(): assert False\n"
    harness.create_project(
        goal.replace("\n\n- ", "\nKNOWN-FAILING: test_broken\n\n- ", 1), {"test_a.py": tests}
    )
    first_run = harness.run_fan(TERM_SESSION_ID="1", GITHUB_RUN_ID="1").assert_exit_code(0)
    assert "check cache" not in first_run.stdout + first_run.messages
    verified_trees = list_verified_trees(harness)

    second_run = harness.run_fan(TERM_SESSION_ID="2", GITHUB_RUN_ID="2").assert_exit_code(0)
    assert "verify passes (reused from the check cache)" in second_run.messages
    assert any("2 check results were reused" in note for note in second_run.json["notes"])
    assert second_run.tasks["a"]["proofs"] == first_run.tasks["a"]["proofs"]
    harness.run_git("commit", "--allow-empty", "-qm", "Move HEAD, so that apply grades a merge")
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["regraded"]
    harness.run_fan().assert_exit_code(0)
    assert list_verified_trees(harness) == verified_trees

    harness.run_fan(LOOMWORK_CHECK_CACHE="false").assert_exit_code(0)
    assert len(list_verified_trees(harness)) == len(verified_trees) + 2


def test_second_run_does_not_verify_the_failing_base_again(harness):
    """The final tamper check compares the tip with the base, because both tasks edit a test file."""
    files = {f"{name}.py": "value = 0\n" for name in "ab"}
    files |= {
        f"test_{name}.py": f"from {name} import value\ndef test_value(): assert value\n" for name in "ab"
    }
    harness.create_project(build_checklist("a", "b", verify=f"{COUNT_COMMAND}; python -m pytest -q"), files)
    agent_script = """
        echo "value = 1" > $LOOMWORK_TASK.py
        echo "def test_positive(): assert value > 0" >> test_$LOOMWORK_TASK.py
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    verified_trees = list_verified_trees(harness)
    assert "check failed (reused" in harness.run_fan(agent_script).assert_exit_code(0).messages
    assert list_verified_trees(harness) == verified_trees


def test_recheck_bypasses_and_corrects_the_cache(harness):
    script = f'{COUNT_COMMAND} && test ! -e "$ARTIFACTS/outage"'
    harness.create_project(build_checklist("a", verify="sh check.sh"), {"check.sh": script})
    harness.run_fan().assert_exit_code(0)
    harness.run_cli("status", "--recheck").assert_exit_code(0)
    harness.run_fan().assert_exit_code(0)
    assert len(list_verified_trees(harness)) == 3

    (harness.artifact_directory / "outage").touch()
    harness.run_cli("status", "--recheck").assert_exit_code(1)
    harness.run_fan("true", "--attempts", "1").assert_exit_code(1)
    (harness.artifact_directory / "outage").unlink()
    harness.run_fan().assert_exit_code(0)


def test_run_started_by_an_agent_stores_no_result(harness):
    harness.create_project(build_checklist("a", verify="true"))
    (harness.directory / "nested.md").write_text(build_checklist("nested", verify=COUNT_COMMAND))
    arguments = [str(harness.directory / "nested.md"), "--json", "--agent", WRITE_FILE_SCRIPT]
    (harness.directory / "nested.py").write_text(
        f"import subprocess\nsubprocess.run(['fan', *{arguments}], cwd={str(harness.root)!r}, check=True, "
        f"env={json.dumps(harness.environment)})"
    )
    harness.run_fan(
        f"python {harness.directory}/nested.py && {WRITE_FILE_SCRIPT}", "--no-sandbox"
    ).assert_exit_code(0)
    assert len(list_verified_trees(harness)) == 2
    assert len(list(harness.state_directory.glob("projects/*/check-cache/entries/*"))) == 2  # the outer run's
    harness.run_cli("fan", *arguments).assert_exit_code(0)
    assert len(list_verified_trees(harness)) == 3


def test_worker_node_reuses_results_until_a_recheck_fails(harness, require_program):
    script = f'{COUNT_COMMAND} && test ! -e "$ARTIFACTS/outage"'
    harness.create_project(build_checklist("a", verify="sh check.sh"), {"check.sh": script})
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(1)
        harness.run_fan(WRITE_FILE_SCRIPT, *cluster.flags).assert_exit_code(0)
        verified_trees = list_verified_trees(harness)
        second_run = harness.run_fan(WRITE_FILE_SCRIPT, *cluster.flags).assert_exit_code(0)
        assert "reused from the check cache" in second_run.messages
        assert list_verified_trees(harness) == verified_trees
        (harness.artifact_directory / "outage").touch()
        harness.run_cli("status", "--recheck").assert_exit_code(1)
        harness.run_fan("true", "--attempts", "1", *cluster.flags).assert_exit_code(1)


def test_ordinary_use_of_the_checkout_between_runs_causes_no_verify(harness):
    verify = f"{COUNT_COMMAND} && python -c 'import app, installed'"
    goal = build_checklist("a", verify=verify)
    harness.create_project(
        goal, {"goal.md": goal, "src/app.py": "", ".gitignore": "venv\nnode_modules\n*.pyc\n"}
    )
    virtualenv = harness.root / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", virtualenv], check=True)
    (site_packages,) = virtualenv.glob("lib/*/site-packages")
    (site_packages / "installed.py").touch()
    (site_packages / "app.pth").write_text(str(harness.root / "src"))
    variables = {"VIRTUAL_ENV": str(virtualenv), "PATH": f"{virtualenv}/bin:{harness.environment['PATH']}"}
    harness.run_fan(**variables).assert_exit_code(0)
    verified_trees = list_verified_trees(harness)

    subprocess.run([virtualenv / "bin/python", "-E", "-c", "import app, installed"], check=True)
    harness.write_files({"node_modules/.cache/entry": ""})
    assert (site_packages / "__pycache__").exists() and "[x]" in (harness.root / "goal.md").read_text()
    harness.run_fan(**variables).assert_exit_code(0)
    harness.run_cli("apply", **variables).assert_exit_code(0)
    harness.run_fan(**variables).assert_exit_code(0)
    assert list_verified_trees(harness) == verified_trees
