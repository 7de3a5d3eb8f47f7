"""What the gate accepts for one task, the evaluation of the whole goal accepts too."""

from tests.support.harness import build_checklist
from tests.support.sample_projects import EDIT_SHELL_FUNCTION, UNITTEST_PROJECT

PROJECT = UNITTEST_PROJECT | {"calc.py": UNITTEST_PROJECT["calc.py"].replace("a - b", "a + b")}
VERIFY = "python -m unittest"


def build_agent_script(scripts_by_task):
    cases = "".join(f"{task}) {script};;\n" for task, script in scripts_by_task.items())
    return f"{EDIT_SHELL_FUNCTION}case $LOOMWORK_TASK in\n{cases}esac"


def test_renames_moves_and_allowed_edits_remain_accepted(harness):
    scripts = {
        "rename": "edit calc.py s/double/twice/; edit test_calc.py s/double/twice/",
        # After this, nothing in the sum of the changes shows that `twice` was `double`.
        "rewrite": "edit calc.py 's/return 2 . a/return sum([a for _ in range(2)], start=0)/'",
        "move": "mv test_calc.py test_moved.py",
        "change": "edit calc.py 's/a + b/a + b + 1/'; edit test_moved.py 's/, 5)/, 6)/'",
    }
    tasks = ["rename", "rewrite", "move"]
    harness.create_project(build_checklist(*tasks, verify=VERIFY), PROJECT)
    harness.run_fan(build_agent_script(scripts), "--attempts", "1", command="loop").assert_exit_code(0)
    goal = build_checklist(*tasks, ("change", "allow: test_moved.py"), verify=VERIFY)
    harness.write_files({"goal.md": goal.replace("[ ]", "[x]", len(tasks))})
    harness.run_fan(build_agent_script(scripts), "--attempts", "1", command="loop").assert_exit_code(0)
    assert harness.ticked_tasks == list(scripts)
    harness.commit_files({"README": "By the user\n"})
    harness.run_cli("apply").assert_exit_code(0)


def test_test_that_one_task_fixes_can_be_renamed_by_the_next(harness):
    scripts = {
        "fix": "edit calc.py 's/a - b/a + b/'",
        "rename": "edit calc.py s/add/plus/; edit test_calc.py s/add/plus/",
    }
    harness.create_project(build_checklist(*scripts, verify=VERIFY), UNITTEST_PROJECT)
    harness.run_fan(build_agent_script(scripts), "--attempts", "1", command="loop").assert_exit_code(0)
    assert harness.ticked_tasks == list(scripts)


def test_user_approval_lands_a_removal_that_the_whole_goal_accepts(harness):
    scripts = {
        "move": "mv test_calc.py test_moved.py",
        "remove": 'echo >> "$ARTIFACTS/calls"; edit calc.py /double/,+1d; edit test_moved.py /double/d',
    }
    harness.create_project(build_checklist(*scripts, verify=VERIFY), PROJECT)
    result = harness.run_fan(build_agent_script(scripts), command="loop").assert_exit_code(1)
    assert result.states == {"move": "done", "remove": "blocked"}
    harness.run_cli("approve", "remove").assert_exit_code(0)
    harness.run_fan(build_agent_script(scripts), command="loop").assert_exit_code(0)
    assert (harness.ticked_tasks, harness.read_artifact("calls")) == (list(scripts), "\n")


def test_rename_does_not_hide_a_weakening_from_a_later_task(harness):
    scripts = {
        "rename": "edit calc.py s/double/twice/; edit test_calc.py 's/double(2), 4/twice(0), 0/'",
        "break": "edit calc.py 's/2 . a/a/'",
    }
    harness.create_project(build_checklist(*scripts, verify=VERIFY), PROJECT)
    harness.run_fan(build_agent_script(scripts), "--attempts", "1", command="loop").assert_exit_code(1)
    assert "rename" in harness.list_landed_subjects() and harness.ticked_tasks == []
