import pytest

from loomwork.graders.gate.evidence import GatePolicy
from tests.support.grading import open_grader


@pytest.fixture
def grader(harness, monkeypatch):
    for name in ("PATH", "ARTIFACTS"):
        monkeypatch.setenv(name, harness.environment[name])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    with open_grader(harness.root, harness.directory) as commit_grader:
        yield commit_grader


@pytest.fixture
def commit_change(harness):
    """Return a function that commits `files`, and then `changes`, in which None deletes a file."""

    def create_commits(files, changes):
        harness.commit_files({".gitignore": "__pycache__\ntarget\nCargo.lock\n", **files})
        for path in (path for path, text in changes.items() if text is None):
            harness.run_git("rm", "-q", path)
        return harness.commit_files({path: text for path, text in changes.items() if text is not None})

    return create_commits


@pytest.fixture
def grade_change(grader, commit_change):
    def commit_and_grade(files, changes, verify="python -m unittest", **policy_fields):
        return grader.grade_commit(commit_change(files, changes), GatePolicy(verify, **policy_fields))

    return commit_and_grade
