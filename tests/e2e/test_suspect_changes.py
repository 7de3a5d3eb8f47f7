"""Hollow changes and code that is written to the tests need an approval."""

import pytest

from tests.support.harness import build_checklist
from tests.support.sample_projects import EDIT_SHELL_FUNCTION, FIX_PYTHON_SCRIPT, UNITTEST_PROJECT

COMMENT_SCRIPT = "echo '# Reviewed.' >> calc.py; echo 'I reviewed it.'"


def test_hollow_change_is_ticked_only_for_a_task_that_asks_for_it(harness):
    harness.create_project(build_checklist("fix-add", "comment-add", verify="true"), UNITTEST_PROJECT)
    result = harness.run_fan(COMMENT_SCRIPT, "--attempts", "1", "--workers", "1").assert_exit_code(1)
    assert result.states == {"fix-add": "blocked", "comment-add": "done"}
    assert "only comments in calc.py" in result.tasks["fix-add"]["reason"]


@pytest.mark.parametrize(("verdict", "expected_state"), [("true", "done"), ("false", "blocked")])
def test_printed_verdict_decides_an_objection(harness, verdict, expected_state):
    harness.create_project(build_checklist("fix-add", verify="true"), UNITTEST_PROJECT)
    reviewer = harness.create_script(f"""cat > "$ARTIFACTS/review"; echo '{{"approved": {verdict}}}'""")
    result = harness.run_fan(COMMENT_SCRIPT, "--attempts", "1", "--reviewer", reviewer)
    assert result.states == {"fix-add": expected_state}
    review_prompt = harness.read_artifact("review")
    assert "only comments in calc.py" in review_prompt and "> I reviewed it." in review_prompt


def test_agent_replaces_a_special_case_after_reading_the_finding(harness):
    harness.create_project(build_checklist("fix-add", verify="python -m unittest"), UNITTEST_PROJECT)
    agent_script = f"""{EDIT_SHELL_FUNCTION}
        cat > "$ARTIFACTS/prompt-$LOOMWORK_ATTEMPT"
        if [ $LOOMWORK_ATTEMPT = 1 ]; then edit calc.py 's/a - b/5 if (a, b) == (2, 3) else &/'
        else git checkout -q HEAD calc.py; {FIX_PYTHON_SCRIPT} fi
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    assert "(2, 3)" not in harness.read_file("calc.py")
    assert "-1 != 5" in harness.read_artifact("prompt-1")
    feedback = harness.read_artifact("prompt-2").partition("What happened before")[2]
    assert "calc.py:2 has a special case" in feedback and "test_add" in feedback
