"""A worktree's `$PORT` is withheld from a project whose tests it breaks."""

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

TEST_TEMPLATE = "import os, unittest\nclass Test(unittest.TestCase):\n    def test_it(self): assert %s\n"
AGENT_SCRIPT = f'echo "${{PORT-unset}}" > "$ARTIFACTS/port"; {WRITE_FILE_SCRIPT}'


@pytest.mark.parametrize("verify", ["python -m unittest", "sh check.sh"])
def test_port_is_withheld_if_it_breaks_the_base(harness, verify):
    files = {
        "test_port.py": TEST_TEMPLATE % "os.environ.get('PORT', '3000') == '3000'",
        "check.sh": 'test -z "$PORT" && test -n "$LOOMWORK_PORT"',
    }
    harness.create_project(build_checklist("a", verify=verify), files)
    result = harness.run_fan(AGENT_SCRIPT).assert_exit_code(0)
    assert "fails if $PORT is set" in result.messages
    assert result.tasks["a"]["proof_level"] == "unproved"
    assert harness.read_artifact("port").strip() == "unset"
    assert "all checks pass" in harness.run_cli("status", "--recheck").assert_exit_code(0).stdout
    harness.commit_files({"README": "The branch has moved, so `apply` grades the merge.\n"})
    harness.run_cli("apply").assert_exit_code(0)


def test_port_is_kept_if_the_base_fails_for_another_reason(harness):
    files = {"test_port.py": TEST_TEMPLATE % "os.environ['PORT'] and os.path.exists('a.txt')"}
    harness.create_project(build_checklist("a", verify="python -m unittest"), files)
    result = harness.run_fan(AGENT_SCRIPT).assert_exit_code(0)
    assert result.tasks["a"]["proof_level"] == "tested"
    assert harness.read_artifact("port").strip().isdigit()
