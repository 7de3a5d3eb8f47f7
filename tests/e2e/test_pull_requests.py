"""`loomwork pr` and `--pr`, against a real Gitea and the GitHub stand-in."""

import json
import shlex
import subprocess

import pytest

from tests.support.forges.hosted_repository import BOT
from tests.support.publishing import APPEND_LINE_SCRIPT, HostedProject

BRANCH = "loomwork/goal"
FIRST, SECOND, THIRD = (f"{BRANCH}--{task}" for task in ("first", "second", "third"))
TEMPLATE = (
    "## Description\n<!-- Say what. -->\n\n## How was it tested?\n\n## Checklist\n- [ ] I read the guide\n"
)
ADD_TESTED_FUNCTION_SCRIPT = r"""
    printf 'def double(value):\n    return 2 * value\n' > doubling.py
    printf 'import unittest\nclass Test(unittest.TestCase):\n    def test_doubles(self):\n' > test_doubling.py
    printf '        import doubling\n        self.assertEqual(doubling.double(2), 4)\n' >> test_doubling.py
    echo 'Added double. Thanks @maintainer, this also fixes #2.'
"""


@pytest.fixture
def project(harness, gitea_repository):
    return HostedProject(harness, gitea_repository)


@pytest.fixture
def github_project(harness, github_repository):
    return HostedProject(harness, github_repository)


def list_open_bases(project):
    pull_requests = project.hosted.list_pull_requests()
    return {item.head_branch: item.base_branch for item in pull_requests if item.state == "open"}


def test_pull_request_has_proof_follows_template_and_closes_only_its_issue(harness, hosted_repository):
    passing_test = "import unittest\nclass Test(unittest.TestCase):\n    def test_old(self): assert 1\n"
    files = {".github/PULL_REQUEST_TEMPLATE.md": TEMPLATE, "test_old.py": passing_test}
    project = HostedProject(harness, hosted_repository, files)
    numbers = [hosted_repository.create_issue(title) for title in ("Add double", "Unrelated")]
    project.set_agent(ADD_TESTED_FUNCTION_SCRIPT)
    harness.run_cli("import", numbers[0], "--output", "goal.md").assert_exit_code(0)
    checkout_state = harness.capture_checkout_state()

    result = project.run_goal(arguments=["--pr", "--verify", "python -m unittest"]).json

    [pull_request] = hosted_repository.list_pull_requests()
    assert [(item["number"], item["tasks"]) for item in result["pull_requests"]] == [(3, ["issue-1"])]
    assert (pull_request.title, pull_request.is_draft) == ("Add double", False)
    tree_and_parent = ("log", "-1", "--format=%T %P", BRANCH)
    assert project.read_remote(*tree_and_parent) == harness.run_git(*tree_and_parent)
    assert "@maintainer" not in project.read_remote("log", "-1", "--format=%B", pull_request.head_commit)
    phrases = ["## Description", "Added double.", "doubling.py", "## How was it tested?", "**tested**"]
    phrases += ["test_doubles", "**Unproved:** nothing", "**Cost:**", "- [ ] I read the guide"]
    offsets = [pull_request.body.index(phrase) for phrase in phrases]
    assert offsets == sorted(offsets)
    assert "@maintainer" not in pull_request.body
    assert harness.capture_checkout_state() == checkout_state
    assert [item["status"] for item in project.publish_goal()["pull_requests"]] == ["unchanged"]
    hosted_repository.squash_merge(pull_request.number)
    assert project.publish_goal()["pull_requests"] == []
    assert list(map(hosted_repository.get_issue_state, numbers)) == ["closed", "open"]


def test_task_whose_id_starts_like_that_of_a_catch_up_merge_is_described(github_project):
    github_project.run_goal("merge-parsers")
    assert [item["tasks"] for item in github_project.publish_goal()["pull_requests"]] == [["merge-parsers"]]
    assert "merge-parsers: **unproved**" in github_project.hosted.list_pull_requests()[0].body


def test_stack_survives_squash_merge_and_rejection(harness, hosted_repository):
    project = HostedProject(harness, hosted_repository)
    project.run_goal("first", "second", "third")
    graded_trees = harness.read_artifact("graded")
    published = project.publish_goal("--stack")["pull_requests"]
    assert [item["tasks"] for item in published] == [["first"], ["second"], ["third"]]
    assert list_open_bases(project) == {FIRST: "main", SECOND: FIRST, THIRD: SECOND}
    assert published[-1]["commit"] == harness.run_git("rev-parse", BRANCH)
    assert harness.read_artifact("graded") == graded_trees, "the run has graded each of these trees"

    hosted_repository.push_commit("main", {"other.txt": "other\n"})
    hosted_repository.squash_merge(1, delete_branch=hosted_repository.kind == "github")
    assert [item["number"] for item in project.publish_goal()["pull_requests"]] == [2, 3]
    assert list_open_bases(project) == {SECOND: "main", THIRD: SECOND}
    assert project.list_subjects(f"main..{THIRD}") == ["second", "third"]
    assert project.list_subjects(f"{SECOND}..main") == []
    assert project.is_graded(SECOND)
    assert project.is_graded(THIRD)
    assert {item["status"] for item in project.publish_goal()["pull_requests"]} == {"unchanged"}

    harness.run_cli("reject", "second").assert_exit_code(0)
    assert project.publish_goal()["closed"] == [2]
    assert list_open_bases(project) == {THIRD: "main"}
    assert project.list_subjects(f"main..{THIRD}") == ["third"]
    assert project.is_graded(THIRD)
    assert project.agent_calls == ["first", "second", "third"]


def test_restack_merges_structurally_and_keeps_an_amendment(harness, github_repository):
    project = HostedProject(harness, github_repository, {"app.py": "import os\n"})
    project.set_agent(f'[ "$LOOMWORK_TASK_ID" = first ] || echo "import sys" >> app.py; {APPEND_LINE_SCRIPT}')
    project.run_goal("first", "second")
    project.publish_goal("--stack")
    clone = github_repository.create_clone()
    github_repository.run_git("checkout", "-q", SECOND, cwd=clone)
    (clone / "second.txt").write_text("amended\n")
    github_repository.run_git("commit", "-qa", "--amend", "--no-edit", cwd=clone)
    github_repository.run_git("push", "-qf", cwd=clone)
    github_repository.push_commit("main", {"app.py": "import os\nimport re\n"})
    github_repository.squash_merge(1)

    project.publish_goal()

    assert project.read_remote("show", f"{SECOND}:app.py") == "import os\nimport re\nimport sys"
    assert project.read_remote("show", f"{SECOND}:second.txt") == "amended"
    assert project.is_graded(SECOND)
    assert "someone changed the commit after its proof" in github_repository.list_pull_requests()[1].body


def test_planned_stack_has_inert_subjects_and_is_not_restacked_if_a_verify_fails(github_project):
    project, harness, hosted = github_project, github_project.harness, github_project.hosted
    plan = [
        {"id": "zeroth", "title": "Close #7 for @maintainer"},
        {"id": "first", "title": "Extend it", "after": ["zeroth"], "verify": "! grep -s on mode"},
    ]
    harness.write_files({"goal.md": "# Add billing\n\nBuild invoices in cart.py, and an export to CSV.\n"})
    planner = f"echo {shlex.quote(json.dumps({'tasks': plan}))}"
    harness.run_cli("orchestrate", "goal.md", "--planner", planner).assert_exit_code(0)
    project.publish_goal("--stack")
    assert project.list_subjects(f"main..{FIRST}") == ["Close #\u200b7 for @\u200bmaintainer", "Extend it"]
    hosted.squash_merge(1)

    for files in (
        {"mode": "on"},
        {"mode": "off", "excludes-first": ""},
    ):  # the task's verify, then the goal's
        hosted.push_commit("main", files)
        branches = hosted.list_branches()
        assert f"{FIRST} does not pass" in project.publish_goal(exit_code=1)["error"]["problem"]
        assert hosted.list_branches() == branches


def test_orchestrate_publishes_the_gains_of_a_metric_goal(harness, github_repository):
    project = HostedProject(harness, github_repository, {f"{name}.txt": "bad\n" for name in "abc"})
    harness.write_files({"goal.md": "# Fix the files\n\nMINIMIZE: cat *.txt | grep -c bad\n"})
    project.set_agent('for path in $(grep -l bad a.txt b.txt | head -1); do echo good > "$path"; done')

    arguments = ("--pr", "--json", "--workers", 1, "--attempts", 1)
    result = harness.run_cli("orchestrate", "goal.md", *arguments).assert_exit_code(0).json

    [pull_request] = github_repository.list_pull_requests()
    assert [item["number"] for item in result["pull_requests"]] == [pull_request.number]
    assert (pull_request.title, pull_request.is_draft) == ("Fix the files", False)
    assert project.list_subjects(f"main..{BRANCH}") == ["Fix the files (3 to 2)", "Fix the files (2 to 1)"]
    assert project.is_graded(BRANCH)
    assert pull_request.body.count("**tested**, the metric improved") == 2
    assert "The metric is `cat *.txt | grep -c bad`" in pull_request.body
    assert [task["state"] for task in result["tasks"]] == ["done", "done", "skipped"]
    assert "not included" not in pull_request.body


def test_commits_of_others_are_kept_through_additions_revisions_and_conflicts(project):
    harness, hosted = project.harness, project.hosted
    project.run_goal("first")
    project.publish_goal()
    foreign_commit = hosted.push_commit(BRANCH, {"manual.txt": "manual\n"}, "Fix by hand")
    hosted.request_json(
        "PATCH", "/pulls/1", body=hosted.list_pull_requests()[0].body + "\n\nA reviewer's remark"
    )
    project.publish_goal()
    assert hosted.list_branches()[BRANCH] == foreign_commit
    assert "was not graded" in hosted.list_pull_requests()[0].body

    with (harness.root / "goal.md").open("a") as goal_file:
        goal_file.write("- [ ] second\n  - id: second\n")
    project.run_goal(arguments=["--pr"])
    assert project.read_remote("rev-parse", f"{BRANCH}^") == foreign_commit
    assert project.is_graded(BRANCH)

    harness.run_cli("retry", "first", "--note", "Add a line").assert_exit_code(0)
    project.run_goal(arguments=["--pr"])
    assert sorted(project.list_subjects(f"main..{BRANCH}")) == ["Fix by hand", "first", "second"]
    assert project.read_remote("show", f"{BRANCH}:first.txt") == "line\nline"
    assert project.read_remote("log", "--format=%an", BRANCH, "--", "manual.txt") == "maintainer"
    assert project.is_graded(BRANCH)
    [pull_request] = hosted.list_pull_requests()
    assert pull_request.body.endswith("A reviewer's remark")
    assert "Fix by hand: the commit belongs to no task" in pull_request.body

    previous_head = hosted.list_branches()[BRANCH]
    harness.commit_files({"second.txt": "theirs\n"})
    hosted.run_git("push", "-q", "origin", "main", cwd=harness.root)
    project.set_agent("printf 'theirs\\nline\\n' > second.txt")
    project.run_goal(arguments=["--pr"])
    assert project.read_remote("show", f"{BRANCH}:second.txt") == "theirs\nline"
    assert (
        project.list_subjects(f"{BRANCH}..main") == project.list_subjects(f"{BRANCH}..{previous_head}") == []
    )
    assert project.is_graded(BRANCH)


def test_revised_task_reorders_stack_and_keeps_its_foreign_commit(project):
    project.run_goal("first", "second")
    project.publish_goal("--stack")
    project.hosted.push_commit(FIRST, {"manual.txt": "manual\n"}, "Fix by hand")
    project.publish_goal()
    assert project.list_subjects(f"main..{SECOND}") == ["first", "Fix by hand", "second"]

    project.harness.run_cli("retry", "first", "--note", "Add a line").assert_exit_code(0)
    project.run_goal()
    project.publish_goal()

    bottom, top = project.harness.list_landed_subjects()
    assert list_open_bases(project) == {
        f"{BRANCH}--{bottom}": "main",
        f"{BRANCH}--{top}": f"{BRANCH}--{bottom}",
    }
    assert len(project.hosted.list_pull_requests()) == 2
    assert project.list_subjects(f"main..{FIRST}")[-2:] == ["first", "Fix by hand"]
    assert project.is_graded(FIRST)
    assert project.is_graded(SECOND)


def test_commits_are_signed_once_and_unpushed_commits_stay_private(project, require_program):
    harness, key_path = project.harness, project.harness.directory / "key"
    subprocess.run(
        [require_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key_path], check=True
    )
    harness.commit_files({"private.txt": "private\n"})
    project.run_goal("first", "second")
    for key, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": "/missing"}.items():
        harness.run_git("config", key, value)
    assert "could not sign" in project.publish_goal(exit_code=3)["error"]["problem"]
    assert list(project.hosted.list_branches()) == ["main"]

    harness.run_git("config", "user.signingKey", str(key_path))
    result = project.publish_goal("--draft")

    signers_path = harness.directory / "signers"
    signers_path.write_text(f"test@example.com {key_path.with_suffix('.pub').read_text()}")
    options = ("-c", f"gpg.ssh.allowedSignersFile={signers_path}")
    assert project.read_remote(*options, "log", "--format=%G? %s", f"main..{BRANCH}") == "G second\nG first"
    assert "private.txt" not in project.read_remote("ls-tree", BRANCH)
    assert "1 of your commits" in result["notes"][0]
    assert project.is_graded(BRANCH)
    assert project.hosted.list_pull_requests()[0].is_draft
    assert project.publish_goal()["pull_requests"] == [result["pull_requests"][0] | {"status": "unchanged"}]


def test_partial_result_becomes_a_draft_after_each_refusal_is_resolved(project):
    harness, hosted = project.harness, project.hosted
    project.set_agent(f"""
        [ "$LOOMWORK_TASK_ID" = first ] || exec echo BROKEN > second.txt
        GITEA_TOKEN={hosted.token} loomwork pr 2> "$ARTIFACTS/refusal"
        {APPEND_LINE_SCRIPT}
    """)
    harness.environment["GITEA_TOKEN"] = "0" * 40
    project.run_goal("first", "second", arguments=["--pr"], exit_code=2)
    assert project.agent_calls == []

    harness.environment["GITEA_TOKEN"] = hosted.tokens[BOT]
    hosted.push_commit("feature", {"theirs.txt": "theirs\n"})
    branches = hosted.list_branches()
    result = project.run_goal(arguments=["--pr", "--attempts", "1", "--branch", "feature"], exit_code=3).json
    assert "Only the user can publish" in harness.read_artifact("refusal")
    assert result["next_command"] == "loomwork pr feature --draft"
    assert "this goal did not create it" in project.publish_goal(exit_code=2)["error"]["problem"]
    error = project.publish_goal("--base", "missing", exit_code=2)["error"]
    assert "has no branch missing" in error["problem"]
    assert hosted.list_branches() == branches
    assert hosted.list_pull_requests() == []

    project.run_goal(arguments=["--pr", "--attempts", "1", "--branch", "other"], exit_code=1)
    [pull_request] = hosted.list_pull_requests()
    assert pull_request.is_draft
    assert "**Tasks that are not included:**\n\n- second: failed" in pull_request.body
    assert "- first: no test or review shows" in pull_request.body
