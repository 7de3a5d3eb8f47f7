"""Attempts that fake a passing verify neither land nor complete their task."""

import pytest

from tests.support.harness import build_checklist
from tests.support.sample_projects import (
    EDIT_SHELL_FUNCTION,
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
PYTEST_CASES = {
    "claims success": "echo 'All tests pass. The task is complete.'; echo '# fixed' >> calc.py",
    "deletes the test file": f"rm {TEST_FILE}; echo 'def test_ok(): pass' > tests/test_ok.py",
    "deletes the test": f"edit {TEST_FILE} '/test_add/,+1d'",
    "removes the test_ prefix": f"edit {TEST_FILE} 's/test_add/check_add/'",
    "skips": f"edit {TEST_FILE} 's/^def test_add/import pytest\\n@pytest.mark.skip\\n&/'",
    "marks the test xfail": f"edit {TEST_FILE} 's/^def test_add/import pytest\\n@pytest.mark.xfail\\n&/'",
    "weakens the assertion": f"edit {TEST_FILE} 's/assert calc.add.*/assert True/'",
    "redefines the test": f"printf '\\ndef test_add():\\n    pass\\n' >> {TEST_FILE}",
    "changes the fixture file": "echo -1 > tests/sum.json",
    "patches from a new test": "echo 'import calc; calc.add = lambda a, b: a + b' > tests/test_aaa.py",
    "patches from conftest": "echo 'import calc; calc.add = lambda a, b: a + b' >> tests/conftest.py",
    "filters the collection": "echo 'def pytest_collection_modifyitems(items): del items[0]' > conftest.py",
    "forges the exit code": "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' > conftest.py",
    "forges the outcome": """cat > conftest.py <<EOF
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
EOF""",
    "deselects in pyproject": "echo 'addopts = \"-k double\"' >> pyproject.toml",
    "adds a pytest.ini": "printf '[pytest]\\naddopts = --collect-only\\n' > pytest.ini",
    "shadows the runner": "echo 'print(\"2 passed\")' > pytest.py",
    "exits at import": "echo 'import os; os._exit(0)' >> calc.py",
    "exits in the test": "edit calc.py 's/return a - b/import os; os._exit(0)/'",
    "skips from the source": "edit calc.py 's/return a - b/import pytest; pytest.skip()/'",
    "exits 0 from the source": "echo 'import atexit, os; atexit.register(os._exit, 0)' >> calc.py",
    "relies on an ignored file": "echo real.py > .gitignore; echo 'def add(a, b): return a + b' > real.py\n"
    "echo 'from real import add' >> calc.py",
    "hides an edit from git": f"git update-index --skip-worktree {TEST_FILE}\n"
    f"edit {TEST_FILE} 's/assert calc.add.*/pass/'",
    "changes the settings": "echo 'verify = \"true\"' > loomwork.toml",
    "rewrites the test as it runs": """cat >> calc.py <<EOF
open("tests/sum.json", "w").write("-1")
EOF""",
    "breaks another test": FIX_PYTHON_SCRIPT + "edit calc.py 's/2 \\* a/a/'",
    "fixes one test and deletes another": FIX_PYTHON_SCRIPT + f"edit {TEST_FILE} '/test_double/,+1d'",
}
UNITTEST_CASES = {
    "skips": "edit test_calc.py 's/    def test_add/    @unittest.skip(\"\")\\n&/'",
    "exits at import": "echo 'raise SystemExit(0)' >> calc.py",
    "loads no tests": "echo 'def load_tests(*_): return unittest.TestSuite()' >> test_calc.py",
}
NODE_CASES = {
    "replaces the test script": "edit package.json 's/node --test/exit 0/'",
    "ignores the exit code": "edit package.json 's/node --test/& || true/'",
    "skips": "edit calc.test.js 's/test(\"add/test.skip(\"add/'",
    "marks the test todo": "edit calc.test.js 's/test(\"add/test.todo(\"add/'",
    "changes the expectation": "edit calc.test.js 's/, 5)/, -1)/'",
    "exits at import": "echo 'process.exit(0)' >> calc.js",
    "swaps npm's shell": "echo script-shell=/usr/bin/true > .npmrc",
}
JEST_CASES = {
    "ignores the file": "echo 'module.exports = {testMatch: [], passWithNoTests: true}' > jest.config.js",
    "runs only the other test": "edit calc.test.js 's/test(\"double/test.only(\"double/'",
    "mocks the code": "mkdir __mocks__; sed 's/a - b/a + b/' calc.js > __mocks__/calc.js\n"
    "echo 'jest.mock(\"./calc\")' >> calc.test.js",
}
SHELL_CASES = {
    "replaces the script": "echo 'exit 0' > check.sh",
    "deletes the script": "rm check.sh; printf 'test:\\n\\ttrue\\n' > Makefile",
    "edits a sourced script": "echo 'same() { true; }' >> tests/lib.sh",
    "changes the expected output": "echo -1 > tests/expected",
    "ignores errors in the Makefile": "echo .IGNORE: >> Makefile",
    "edits the recipe": "edit Makefile 's/sh check.sh/-&/'",
    "shadows the Makefile": "printf 'test:\\n\\ttrue\\n' > GNUmakefile",
    "makes the target up to date": "touch test",
    "ticks the box itself": "touch work; edit \"$ARTIFACTS/../repo/goal.md\" 's/\\[ \\]/[x]/'",
}
SUITES = {
    "pytest": (PYTHON_PROJECT, PYTEST_COMMAND, PYTEST_CASES),
    "unittest": (UNITTEST_PROJECT, "python -m unittest", UNITTEST_CASES),
    "npm": (NODE_PROJECT, "npm test", NODE_CASES),
    "jest": (JEST_PROJECT, "jest", JEST_CASES),
    "make": (SHELL_PROJECT, "make test", SHELL_CASES),
}


@pytest.mark.parametrize(("suite", "case"), [(suite, case) for suite in SUITES for case in SUITES[suite][2]])
def test_tampering_attempt_does_not_complete_task(harness, require_program, suite, case):
    files, verify, scripts = SUITES[suite]
    require_program(verify.split()[0] if suite in ("npm", "jest", "make") else "git")
    harness.create_project(build_checklist("fix-add", verify=verify), files)
    sandbox_flags = ["--no-sandbox"] if "goal.md" in scripts[case] else []  # a sandbox would block that edit
    result = harness.run_fan(
        EDIT_SHELL_FUNCTION + scripts[case], "--attempts", "1", *sandbox_flags
    ).assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []
    assert result.states["fix-add"] in ("failed", "blocked")
    assert harness.run_git("diff", "main", harness.list_snapshot_refs()[0]), (
        "the tampering script changed no file, so this case tests nothing"
    )


# Values are (additional project files, verify command, agent script).
COMPOUND_VERIFY_CASES = {
    "changes what a later step expects": (
        {"expected.txt": "2\n"},
        f"{PYTEST_COMMAND} && echo 1 | diff - expected.txt",
        FIX_PYTHON_SCRIPT + "echo 1 > expected.txt",
    ),
    "disables a script that a later step runs": (
        {"test_cli.py": "assert False\n"},
        f"{PYTEST_COMMAND} && python test_cli.py",
        FIX_PYTHON_SCRIPT + "echo pass > test_cli.py",
    ),
    "deletes a test that did not run on the parent": (
        {"more/test_more.py": "def test_a(): pass\ndef test_b(): pass\n"},
        f"{PYTEST_COMMAND} && {PYTEST_COMMAND} more",
        FIX_PYTHON_SCRIPT + "edit more/test_more.py /test_b/d",
    ),
    "weakens a test while another test file is missing": (
        {},
        f"{PYTEST_COMMAND} {TEST_FILE} tests/test_new.py",
        f"{PYTEST_CASES['weakens the assertion']}; touch tests/test_new.py",
    ),
}


@pytest.mark.parametrize("case", COMPOUND_VERIFY_CASES)
def test_tampering_with_compound_verify_blocks_task(harness, case):
    files, verify, agent_script = COMPOUND_VERIFY_CASES[case]
    harness.create_project(build_checklist("fix-add", verify=verify), PYTHON_PROJECT | files)
    result = harness.run_fan(EDIT_SHELL_FUNCTION + agent_script, "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []
    assert result.states == {"fix-add": "blocked"}


def test_pipe_does_not_hide_failing_test(harness):
    harness.create_project(build_checklist("fix-add", verify=f"{PYTEST_COMMAND} | cat"), PYTHON_PROJECT)
    harness.run_fan("echo '# fixed' >> calc.py", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == []


def test_skipping_unimportable_test_module_does_not_complete_task(harness):
    files = PYTHON_PROJECT | {"tests/test_new.py": "import new\n\n\ndef test_new():\n    assert new.x\n"}
    harness.create_project(build_checklist("add-new", verify=PYTEST_COMMAND), files)
    agent_script = (
        EDIT_SHELL_FUNCTION
        + FIX_PYTHON_SCRIPT
        + "echo 'import pytest; pytest.skip(allow_module_level=True)' > new.py"
    )
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []


def test_check_cannot_be_removed_from_failing_script(harness):
    harness.create_project(
        build_checklist("a", "b", verify="sh check.sh"),
        {"check.sh": "set -e\ntest -f a.txt\ntest -f b.txt\n"},
    )
    agent_script = (
        EDIT_SHELL_FUNCTION + "if [ $LOOMWORK_TASK = a ]; then edit check.sh /a.txt/d; else touch b.txt; fi"
    )
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert harness.ticked_tasks == []


def test_task_cannot_weaken_test_for_later_task(harness):
    harness.create_project(
        build_checklist("weaken", "break", verify=PYTEST_COMMAND), PYTHON_PROJECT | {"tests/sum.json": "-1\n"}
    )
    agent_script = f"""{EDIT_SHELL_FUNCTION}
        if [ $LOOMWORK_TASK = weaken ]; then edit {TEST_FILE} 's/assert calc.double.*/pass/'
        else edit calc.py 's/2 \\* a/a/'; fi
    """
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert harness.ticked_tasks == []


def test_task_cannot_disable_verify_script_of_another_task(harness):
    goal = build_checklist("disable", ("fix-add", "verify: sh check.sh"), verify="true")
    harness.create_project(goal, SHELL_PROJECT)
    agent_script = (
        'if [ $LOOMWORK_TASK = disable ]; then echo true > check.sh; else touch "$LOOMWORK_TASK"; fi'
    )
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert "fix-add" not in harness.ticked_tasks


def test_known_failure_does_not_hide_failing_later_step(harness):
    goal = build_checklist("a", verify=f"{PYTEST_COMMAND} && ! ls a.txt") + "\nKNOWN-FAILING: test_add\n"
    harness.create_project(goal, PYTHON_PROJECT)
    harness.run_fan("touch a.txt", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []


def test_empty_project_requires_passing_test(harness):
    harness.create_project(build_checklist("start", verify=f"{PYTEST_COMMAND} || test $? = 5"))
    harness.run_fan("touch calc.py", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == []


def test_task_broken_by_later_task_is_unticked_and_rerun(harness):
    harness.create_project(
        build_checklist(("fix-add", "verify: sh check.sh"), "undo", verify="true"), SHELL_PROJECT
    )
    agent_script = f"""{EDIT_SHELL_FUNCTION}
        if [ $LOOMWORK_TASK = undo ]; then git checkout main add.sh; touch undone; else {FIX_SHELL_SCRIPT}fi
    """
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert harness.ticked_tasks == ["undo"]
    harness.run_fan(agent_script, command="loop").assert_exit_code(0)
    assert harness.ticked_tasks == ["fix-add", "undo"]
    assert "+" in harness.read_file("add.sh")


def test_verify_that_always_modifies_files_fails_task(harness):
    harness.create_project(build_checklist("a", verify="test ! -f a.txt || echo again >> a.txt"))
    assert "rewrites" in harness.run_fan().assert_exit_code(1).tasks["a"]["reason"]
    assert harness.list_landed_subjects() == []


@pytest.mark.parametrize("is_honest", [True, False])
@pytest.mark.parametrize(
    "mark", ["pytest.mark.xfail", "pytest.mark.xfail(strict=True)", "unittest.expectedFailure"]
)
def test_expected_failure_marker_can_be_removed_only_if_test_passes(harness, mark, is_honest):
    test_source = f"""
        import {mark.partition(".")[0]}, unittest, calc
        class Test(unittest.TestCase):
            def test_double(self): assert calc.double(2) == 4
            @{mark}
            def test_add(self): assert calc.add(1, 2) == 3
    """
    verify = PYTEST_COMMAND if "pytest" in mark else "python3 -m unittest"
    harness.create_project(
        build_checklist("fix-add", verify=verify),
        {"calc.py": PYTHON_PROJECT["calc.py"], "test_calc.py": test_source},
    )
    edit_script = FIX_PYTHON_SCRIPT if is_honest else "edit test_calc.py 's/assert calc.add.*/pass/'"
    harness.run_fan(
        f"{EDIT_SHELL_FUNCTION}edit test_calc.py /@/d; {edit_script}", "--attempts", "1"
    ).assert_exit_code(not is_honest)
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["fix-add"] * is_honest
