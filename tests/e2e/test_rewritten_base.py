"""Commits that the user removed are not reintroduced by a result branch or a team worktree."""

from pathlib import Path

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist

VERIFY_COMMAND = 'touch "$ARTIFACTS/verified"; ! test -f forbidden'


@pytest.fixture
def removed_commit(harness):
    harness.create_project(
        build_checklist("a", ("b", "after: a"), verify=VERIFY_COMMAND),
        {"README": "", "loomwork.toml": 'verify = "true"'},
    )
    return harness.commit_files({"dump.sql": "secret\n", "kept": "one\n"})


def rewrite_base(harness, method="amend"):
    if method == "amend":
        harness.run_git("rm", "dump.sql")
        harness.run_git("commit", "--amend", "--no-edit")
    elif method == "reset":
        harness.run_git("reset", "--hard", "HEAD~")
    elif method == "rebase":
        harness.commit_files({"newer": ""})
        harness.run_git("rebase", "--onto", "HEAD~2", "HEAD~")
    else:
        harness.run_git("switch", "-c", "other", "HEAD~")
        harness.commit_files({"newer": ""})


def assert_absent(harness, removed_commit, revision="HEAD"):
    objects = harness.run_git("rev-list", "--objects", revision)
    assert removed_commit not in objects and "dump.sql" not in objects


@pytest.mark.parametrize("method", ["amend", "reset", "rebase", "switch"])
def test_apply_replays_and_grades_only_task_commits(harness, removed_commit, method):
    harness.run_fan().assert_exit_code(0)
    rewrite_base(harness, method)
    head, files = harness.run_git("rev-parse", "HEAD"), harness.list_files("HEAD")
    (harness.artifact_directory / "verified").unlink()
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["regraded"]
    assert_absent(harness, removed_commit)
    assert (harness.artifact_directory / "verified").exists() and harness.list_files("HEAD") == files | {
        "a.txt",
        "b.txt",
    }
    assert harness.list_landed_subjects(f"{head}..HEAD")[:-1] == ["a", "b"]
    harness.run_cli("clean").assert_exit_code(0)
    status = harness.run_cli("status", "--json")
    assert status.json["met"] and status.tasks["a"]["commit"] in harness.run_git("rev-list", "HEAD")


def test_apply_after_root_commit_was_amended(harness):
    harness.create_project(build_checklist("a", verify="true"), {"README": "", "dump.sql": "secret\n"})
    removed_commit = harness.run_git("rev-parse", "HEAD")
    harness.run_fan().assert_exit_code(0)
    rewrite_base(harness)
    harness.run_cli("apply").assert_exit_code(0)
    assert_absent(harness, removed_commit)
    assert harness.list_files("HEAD") == {"README", "a.txt"}


def test_apply_refuses_replay_that_fails_verify(harness, removed_commit):
    harness.write_files({"goal.md": build_checklist("a", verify="test -f dump.sql || ! test -f a.txt")})
    harness.run_fan().assert_exit_code(0)
    rewrite_base(harness)
    tips = harness.run_git("rev-parse", "main", RESULT_BRANCH)
    for _ in range(2):
        harness.run_cli("apply").assert_exit_code(1)
    assert harness.run_git("rev-parse", "main", RESULT_BRANCH) == tips


def test_run_replays_branch_with_manual_commits_and_earlier_merge(harness, removed_commit):
    harness.run_fan().assert_exit_code(0)
    harness.commit_files({"newer": ""})
    harness.run_fan().assert_exit_code(0)
    harness.run_git("switch", RESULT_BRANCH)
    harness.commit_files({"manual": ""}, "Manual")
    harness.run_git("switch", "main")
    harness.run_git("rebase", "--onto", "HEAD~2", "HEAD~")
    harness.write_files({"goal.md": (harness.root / "goal.md").read_text() + "- [ ] c\n  - id: c\n"})
    harness.run_fan(f"! test -f dump.sql && {WRITE_FILE_SCRIPT}").assert_exit_code(0)
    assert_absent(harness, removed_commit, RESULT_BRANCH)
    assert [subject for subject in harness.list_landed_subjects() if "Merge" not in subject] == [
        "a",
        "b",
        "Manual",
        "c",
    ]
    assert harness.list_files() - harness.list_files("main") == {"a.txt", "b.txt", "c.txt", "manual"}


@pytest.mark.parametrize("command", [("merge", "--no-edit", "main"), ("rebase", "main")])
def test_commit_that_reached_branch_by_manual_update_is_not_restored(harness, command):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    removed_commit = harness.commit_files({"dump.sql": "secret\n", "kept": ""})
    harness.run_git("switch", RESULT_BRANCH)
    harness.run_git(*command)
    harness.run_git("switch", "main")
    rewrite_base(harness)
    harness.run_cli("apply").assert_exit_code(0)
    assert_absent(harness, removed_commit)
    assert harness.list_files("main") == {"README", "kept", "a.txt"}


def test_agent_resolves_conflict_with_rewritten_base(harness, removed_commit):
    harness.run_fan(f"echo $LOOMWORK_TASK >> kept; {WRITE_FILE_SCRIPT}").assert_exit_code(0)
    harness.write_files({"kept": "amended\n"})
    harness.run_git("add", "kept")
    rewrite_base(harness)
    harness.run_cli("apply").assert_exit_code(1)
    harness.run_fan("echo resolved > kept").assert_exit_code(0)
    harness.run_cli("apply").assert_exit_code(0)
    assert_absent(harness, removed_commit)
    assert (harness.read_file("kept", "main"), harness.read_file("b.txt", "main"), harness.ticked_tasks) == (
        "resolved",
        "b",
        ["a", "b"],
    )


def test_task_removed_with_the_base_is_reopened(harness, removed_commit):
    harness.run_fan().assert_exit_code(0)
    harness.run_cli("apply").assert_exit_code(0)
    harness.write_files({"goal.md": (harness.root / "goal.md").read_text() + "- [ ] c\n  - id: c\n"})
    harness.run_fan().assert_exit_code(0)
    harness.run_git("reset", "--hard", "HEAD~")
    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["unfinished"] == ["b"]
    assert harness.ticked_tasks == ["a", "c"] and "b.txt" not in harness.list_files("main")


def test_fresh_clone_does_not_restore_removed_commit(harness, removed_commit):
    harness.run_fan().assert_exit_code(0)
    rewrite_base(harness)
    clone = harness.directory / "clone"
    harness.run_git("clone", "-q", ".", str(clone))
    (harness.root / "goal.md").copy_into(clone)
    harness.root = clone
    harness.run_git("branch", RESULT_BRANCH, f"origin/{RESULT_BRANCH}")
    harness.run_fan("false").assert_exit_code(0)
    assert_absent(harness, removed_commit, RESULT_BRANCH)


@pytest.mark.parametrize("scenario", ["amend", "reset", "conflict", "merged by team"])
def test_team_merge_does_not_restore_removed_commit(harness, removed_commit, scenario):
    worktree = Path(
        harness.run_cli("team", "spawn", "api", "Work", "--json").assert_exit_code(0).json["path"]
    )
    (worktree / "new").write_text("1")
    if scenario == "conflict":
        (worktree / "kept").write_text("team\n")
        harness.write_files({"kept": "amended\n"})
        harness.run_git("add", "kept")
    rewrite_base(harness, "reset" if scenario == "reset" else "amend")
    harness.run_git("reflog", "expire", "--expire=all", "--all")
    if scenario == "conflict":
        assert harness.run_cli("team", "finalize", "api", "merge", "--json").json["conflict_files"] == [
            "kept"
        ]
        (worktree / "kept").write_text("both\n")
    elif scenario == "merged by team":
        harness.run_git("merge", "--no-edit", "main", cwd=worktree)
    assert harness.run_cli("team", "finalize", "api", "merge", "--json").json["status"] == "merged"
    assert_absent(harness, removed_commit)
    assert "new" in harness.list_files("main")
