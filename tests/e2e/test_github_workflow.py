"""Runs the example workflow's main step against the GitHub stand-in."""

import subprocess

import pytest
import yaml

from tests.support.paths import PROJECT_ROOT

# In the strict sandbox, no visible process has the token.
AGENT = 'cat /proc/[0-9]*/environ | grep -ac "GITHUB_TOKEN[=]" > "$LOOMWORK_TASK_ID.txt"; true'


@pytest.mark.parametrize(("issue_numbers", "expected_number"), [("", 1), ("2", 2)])
def test_workflow_opens_pull_request(
    harness, github_repository, require_program, issue_numbers, expected_number
):
    require_program("bwrap")
    harness.commit_files({"README": "A project\n"})
    github_repository.connect_harness(harness)
    github_repository.create_issue("Add a file", labels=["loomwork"])
    github_repository.create_issue("Add another file")
    job = yaml.safe_load((PROJECT_ROOT / "examples/github-workflow.yml").read_text())["jobs"]["run"]
    [step] = (step for step in job["steps"] if "GITHUB_TOKEN" in step.get("env", {}))
    variables = {"BASE_BRANCH": "main", "ISSUES": issue_numbers, "GITHUB_RUN_NUMBER": "7"}
    variables |= {"LOOMWORK_AGENT": AGENT, "LOOMWORK_VERIFY": "true"}
    variables["LOOMWORK_BUDGET"] = ""  # a scripted agent reports no cost

    result = subprocess.run(
        ["bash", "-e", "-c", step["run"]],
        cwd=harness.root,
        env=harness.environment | job["env"] | variables,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    [pull_request] = github_repository.list_pull_requests()
    assert pull_request.base_branch == "main" and f"Closes #{expected_number}" in pull_request.body
    assert harness.read_file(f"issue-{expected_number}.txt", pull_request.head_commit) == "0"
