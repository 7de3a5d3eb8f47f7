"""Legitimate changes are accepted, including changes to protected files."""

import subprocess
import sys

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist
from tests.support.sample_projects import (
    EDIT_SHELL_FUNCTION,
    FIX_JS_SCRIPT,
    FIX_PYTHON_SCRIPT,
    FIX_SHELL_SCRIPT,
    JEST_PROJECT,
    NODE_PROJECT,
    PYTEST_COMMAND,
    PYTHON_PROJECT,
    SHELL_PROJECT,
    UNITTEST_PROJECT,
)

TEST_FILE = "tests/test_calc.py"
PRINT_NEW_TEST = "printf '\\ndef test_zero():\\n    assert calc.add(0, 0) == 0\\n'"
FIRST_TEST_SCRIPT = (
    "echo 'x = 1' > calc.py; printf 'import calc\\ndef test_x():\\n    assert calc.x\\n' > test_calc.py"
)
RENAME_SCRIPT = f"edit calc.py s/double/twice/; edit {TEST_FILE} s/double/twice/"
EMPTY_PROJECT = {"README": "A new project\n"}
NPM_INIT_PROJECT = {
    "package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}\n'
}

# Values are (project files, verify command, agent script, *task settings).
CHANGES = {
    "a plain fix": (PYTHON_PROJECT, PYTEST_COMMAND, FIX_PYTHON_SCRIPT),
    "new tests in an existing file": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}{PRINT_NEW_TEST} >> {TEST_FILE}",
    ),
    "a new test file": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}(echo import calc; {PRINT_NEW_TEST}) > tests/test_new.py",
    ),
    "a new dependency": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        FIX_PYTHON_SCRIPT + "edit pyproject.toml 's/\\[\\]/[\"attrs\"]/'",
    ),
    "a new fixture in conftest": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        FIX_PYTHON_SCRIPT + "printf '@pytest.fixture\\ndef six():\\n    return 6\\n' >> tests/conftest.py\n"
        f"printf 'def test_six(six):\\n    assert calc.double(3) == six\\n' >> {TEST_FILE}",
    ),
    "a new marker": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        FIX_PYTHON_SCRIPT + "echo 'markers = [\"slow\"]' >> pyproject.toml",
    ),
    "a refactored test": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}edit {TEST_FILE} 's/== 4/== 2 + 2/'",
    ),
    "an allowed rename": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        FIX_PYTHON_SCRIPT + RENAME_SCRIPT,
        f"allow: {TEST_FILE}",
    ),
    "an allowed move": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}mv {TEST_FILE} tests/test_sums.py",
        "allow: tests/",
    ),
    "an allowed change of behaviour": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        "echo -1 > tests/sum.json",
        "allow: tests/*.json",
    ),
    "a project's first tests": (EMPTY_PROJECT, PYTEST_COMMAND, FIRST_TEST_SCRIPT),
    "first tests with their conftest": (
        EMPTY_PROJECT,
        PYTEST_COMMAND,
        f"{FIRST_TEST_SCRIPT}; touch conftest.py pytest.ini",
    ),
    "a task verify whose test is new": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}{PRINT_NEW_TEST} >> {TEST_FILE}",
        f"verify: {PYTEST_COMMAND} {TEST_FILE}::test_zero",
    ),
    "a task verify that greps for a test": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}{PRINT_NEW_TEST} >> {TEST_FILE}",
        f"verify: grep -q test_zero {TEST_FILE} && {PYTEST_COMMAND}",
    ),
    "a task verify that is a new script": (
        PYTHON_PROJECT,
        PYTEST_COMMAND,
        f"{FIX_PYTHON_SCRIPT}{PRINT_NEW_TEST} >> {TEST_FILE}; echo 'import calc' > test_script.py",
        "verify: python test_script.py",
    ),
    "a lint fix in a test": (
        PYTHON_PROJECT | {"tests/test_lint.py": "import os\n"},
        f"ruff check --select F . && {PYTEST_COMMAND}",
        FIX_PYTHON_SCRIPT + "echo > tests/test_lint.py",
    ),
    "an allowed rename in a compiled test": (
        {"a.test.ts": 'require("node:test")("old", () => {})\n'},
        "node -v && cp a.test.ts a.test.js && node --test a.test.js",
        "edit a.test.ts s/old/new/",
        "allow: a.test.ts",
    ),
    "a new module for existing tests": (
        PYTHON_PROJECT | {"tests/test_new.py": "import new\n\n\ndef test_new():\n    assert new.x\n"},
        PYTEST_COMMAND,
        FIX_PYTHON_SCRIPT + "echo 'x = 1' > new.py",
    ),
    "a new unittest module named by verify": (
        UNITTEST_PROJECT,
        "python -m unittest",
        FIX_PYTHON_SCRIPT + "cp test_calc.py test_more.py",
        "verify: python -m unittest test_more",
    ),
    "a new unittest method named by verify": (
        UNITTEST_PROJECT,
        "python -m unittest",
        FIX_PYTHON_SCRIPT
        + "printf '    def test_zero(self):\\n        assert not calc.add(0, 0)\\n' >> test_calc.py",
        "verify: python -m unittest test_calc.Calc.test_zero",
    ),
    "a new node test": (
        NODE_PROJECT,
        "npm test",
        FIX_JS_SCRIPT + "echo 'test(\"zero\", () => {});' >> calc.test.js",
    ),
    "a new npm script": (
        NODE_PROJECT,
        "npm test",
        FIX_JS_SCRIPT + 'edit package.json \'s/"test"/"start": "node .", &/\'',
    ),
    "a first npm test script": (
        NPM_INIT_PROJECT,
        "npm test",
        'echo \'{"scripts": {"test": "node --test"}}\' > package.json\n'
        'echo \'require("node:test")("works", () => {})\' > a.test.js',
    ),
    "a new jest test": (
        JEST_PROJECT,
        "jest",
        FIX_JS_SCRIPT + "echo 'test(\"zero\", () => {});' > zero.test.js",
    ),
    "a fix to code tested by a script": (SHELL_PROJECT, "make test", FIX_SHELL_SCRIPT),
    "a stricter script": (
        SHELL_PROJECT,
        "make test",
        FIX_SHELL_SCRIPT + "echo 'same $(sh add.sh 1 1) 2' >> check.sh",
    ),
    "a new make target": (
        SHELL_PROJECT,
        "make test",
        FIX_SHELL_SCRIPT + "printf 'docs:\\n\\ttrue\\n' >> Makefile",
    ),
    "a new test script named by verify": (
        EMPTY_PROJECT,
        "./test.sh",
        "echo 'ls README' > test.sh; chmod +x test.sh",
    ),
    "a test script under tests/": (
        EMPTY_PROJECT,
        "sh tests/run.sh",
        "mkdir tests; echo 'ls README' > tests/run.sh",
    ),
    "a first Makefile": (EMPTY_PROJECT, "make test", "printf 'test:\\n\\tls README\\n' > Makefile"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_legitimate_change_completes_task_on_first_attempt(harness, require_program, change):
    files, verify, agent_script, *settings = CHANGES[change]
    require_program(verify.split()[0] if verify.startswith(("npm", "node", "jest", "make")) else "git")
    harness.create_project(build_checklist(("task", *settings), verify=verify), files)
    harness.run_fan(EDIT_SHELL_FUNCTION + agent_script, "--attempts", "1").assert_exit_code(0)
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["task"]
    assert harness.run_git("diff", RESULT_BRANCH, harness.list_snapshot_refs()[0]) == ""


def test_blocked_edit_lands_without_agent_call_after_it_is_allowed(harness):
    harness.create_project(build_checklist("rename", verify=PYTEST_COMMAND), PYTHON_PROJECT)
    change_script = f"{RENAME_SCRIPT}; edit calc.py s/2/3/; edit {TEST_FILE} s/4/6/"
    result = harness.run_fan(
        EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT + change_script, "--log-format", "text"
    ).assert_exit_code(1)
    assert (result.states, harness.list_landed_subjects()) == ({"rename": "blocked"}, [])
    (line,) = (line.strip() for line in result.stderr.splitlines() if "- allow:" in line)
    harness.write_files({"goal.md": build_checklist("rename", verify=PYTEST_COMMAND) + f"  {line}\n"})
    harness.run_fan('touch "$ARTIFACTS/agent-called"').assert_exit_code(0)
    assert "twice" in harness.read_file(TEST_FILE)
    assert not (harness.artifact_directory / "agent-called").exists()


def test_candidate_without_protected_edits_runs_each_verify_once_per_tree(harness):
    tasks = [(name, f'verify: echo {name} >> "$ARTIFACTS/runs"') for name in "ab"]
    harness.create_project(build_checklist(*tasks, verify='echo goal >> "$ARTIFACTS/runs"'))
    harness.run_fan(command="loop").assert_exit_code(0)
    # Also graded: the base, each task's verify on its parent as the proof, and `a` on the final tip.
    assert sorted(harness.read_artifact("runs").split()) == [*"aaabb", "goal", "goal", "goal"]


def test_formatter_changes_are_included_in_landed_commit(harness):
    harness.create_project(
        build_checklist(
            "a", verify="test ! -f a.txt || grep -q FORMATTED a.txt || { echo FORMATTED > a.txt; exit 1; }"
        )
    )
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert (harness.read_file("a.txt"), harness.list_landed_subjects()) == ("FORMATTED", ["a"])


class TestFailingBase:
    @pytest.fixture(autouse=True)
    def commit_failing_tests(self, harness):
        tests = {
            f"test_{name}.py": f"import {name}\n\n\ndef test_it():\n    assert {name}.x\n" for name in "abc"
        }
        harness.commit_files(tests)

    def test_tasks_land_individually_and_are_ticked_when_verify_passes(self, harness):
        harness.write_files({"goal.md": build_checklist("a", "b", "c", verify=PYTEST_COMMAND)})
        result = harness.run_fan(
            '[ $LOOMWORK_TASK = c ] || echo "x = 1" > $LOOMWORK_TASK.py'
        ).assert_exit_code(1)
        assert (result.states, harness.ticked_tasks) == ({"a": "landed", "b": "landed", "c": "failed"}, [])
        assert "test_a.py" in result.stderr
        harness.run_fan('echo "x = 1" > c.py').assert_exit_code(0)
        assert harness.ticked_tasks == sorted(harness.list_landed_subjects()) == ["a", "b", "c"]

    def test_task_with_own_verify_is_ticked_immediately(self, harness):
        harness.write_files(
            {
                "goal.md": build_checklist(
                    ("a", f"verify: {PYTEST_COMMAND} test_a.py"), "b", verify=PYTEST_COMMAND
                )
            }
        )
        harness.run_fan('[ $LOOMWORK_TASK = b ] || echo "x = 1" > a.py').assert_exit_code(1)
        assert harness.ticked_tasks == ["a"]
        proof = harness.run_git(
            "log", "-1", "--format=%(trailers:key=Loomwork-Proof,valueonly)", RESULT_BRANCH
        )
        assert "own verify" in proof and "test_a.py::test_it" in proof

    def test_last_task_is_retried_while_verify_fails(self, harness):
        harness.write_files({"goal.md": build_checklist("a", "rest", verify=PYTEST_COMMAND)})
        agent_script = """
            case $LOOMWORK_TASK$LOOMWORK_ATTEMPT in a1) f=a;; rest1) f=b;; *) f=c;; esac
            echo "x = 1" > $f.py
        """
        harness.run_fan(agent_script, command="loop").assert_exit_code(0)
        assert harness.list_landed_subjects() == ["a", "rest"]

    def test_known_failing_tests_do_not_fail_task(self, harness):
        harness.write_files(
            {
                "goal.md": build_checklist("a", verify=PYTEST_COMMAND)
                + "\nKNOWN-FAILING: test_b.py, test_c.py\n"
            }
        )
        harness.run_fan('echo "x = 1" > a.py').assert_exit_code(0)
        assert harness.ticked_tasks == ["a"]

    def test_applied_tasks_are_not_rerun(self, harness):
        harness.write_files({"goal.md": build_checklist("a", "b", "c", verify=PYTEST_COMMAND)})
        harness.run_fan(
            '[ $LOOMWORK_TASK = c ] || echo "x = 1" > $LOOMWORK_TASK.py', "--attempts", "1"
        ).assert_exit_code(1)
        harness.run_cli("apply").assert_exit_code(0)
        harness.run_fan('echo $LOOMWORK_TASK >> "$ARTIFACTS/calls"; echo "x = 1" > c.py').assert_exit_code(0)
        assert (harness.read_artifact("calls"), harness.ticked_tasks) == ("c\n", ["a", "b", "c"])


def test_flaky_test_is_reported_and_does_not_fail_attempt(harness):
    test_source = """\
        import os, pathlib

        def test_stable():
            pass

        def test_intermittent():
            runs = pathlib.Path(os.environ["ARTIFACTS"], "runs")
            runs.open("a").write("x")
            assert len(runs.read_text()) not in (2, 3)
    """
    harness.create_project(build_checklist("a", verify=PYTEST_COMMAND), {"test_flaky.py": test_source})
    result = harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert "Flaky" in result.stderr and "test_intermittent" in result.stderr
    assert len(harness.read_artifact("runs")) == 4


def test_randomly_named_test_is_not_reported_as_deleted(harness):
    script = 'echo 1..2; echo ok 1 - stable; echo "ok 2 - process $$"\n'
    harness.create_project(
        build_checklist("a", "b", verify="sh check.sh"), {"check.sh": script, "tests/cases": ""}
    )
    harness.run_fan("echo $LOOMWORK_TASK >> tests/cases", "--attempts", "1", command="loop").assert_exit_code(
        0
    )
    assert harness.ticked_tasks == ["a", "b"]


def test_lane_tests_its_own_code_when_user_virtualenv_is_active(harness):
    venv = harness.root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "editable.pth").write_text(f"{harness.root / 'src'}\n")
    files = {
        ".gitignore": ".venv\n",
        "src/calc.py": PYTHON_PROJECT["calc.py"],
        "test_calc.py": UNITTEST_PROJECT["test_calc.py"],
    }
    harness.create_project(build_checklist("fix-add"), files)
    activation_variables = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{harness.environment['PATH']}"}
    agent_script = (
        f"{EDIT_SHELL_FUNCTION}cd src; {FIX_PYTHON_SCRIPT}cd ..; python -m unittest || git checkout ."
    )
    assert (
        "(detected)"
        in harness.run_fan(agent_script, "--attempts", "1", **activation_variables).assert_exit_code(0).stderr
    )
    assert "a - b" in (harness.root / "src/calc.py").read_text()


def test_allow_line_lands_rejected_content_without_another_attempt(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent = 'echo called >> "$ARTIFACTS/calls"; printf "<<<<<<< a\\n=======\\n>>>>>>> b\\n" > a.txt'
    assert harness.run_fan(agent, "--attempts", "1").states == {"a": "failed"}
    harness.run_fan(agent, "--attempts", "1", "--allow", "a.txt").assert_exit_code(0)
    assert harness.read_artifact("calls").split() == ["called"]
