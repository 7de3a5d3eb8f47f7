"""A run reports the proof and the unexecuted lines."""

from tests.support.harness import build_checklist

AGENT_SCRIPT = """
    printf 'def sign(x):\\n    if x == 0:\\n        return 0\\n    return x // abs(x)\\n' > app.py
    printf '    def test_sign(self): self.assertEqual(app.sign(-5), -1)\\n' >> test_app.py
"""


def test_run_names_the_proof_and_shows_unexecuted_lines_to_the_reviewer_and_the_user(harness):
    files = {
        ".gitignore": "__pycache__\n",
        "app.py": "",
        "test_app.py": "import unittest, app\nclass T(unittest.TestCase):\n    def test_old(self): pass\n",
    }
    harness.create_project(build_checklist("sign", verify="python -m unittest"), files)
    reviewer = harness.create_script('cat >> "$ARTIFACTS/review"')
    result = harness.run_fan(AGENT_SCRIPT, "--reviewer", reviewer)
    result.assert_exit_code(0)
    task = result.tasks["sign"]
    assert (task["proof_level"], task["proof_tests"]) == ("tested", ["test_app.T.test_sign"])
    assert "app.py:3" in harness.read_artifact("review")
    assert "does not execute\napp.py:3\n" in harness.run_cli("show", "sign").stdout
