"""Team worktrees, over MCP and from the command line."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.mcp_client import McpToolError, connect_mcp_client
from tests.support.sample_projects import UNITTEST_PROJECT

FIXED_CALC = UNITTEST_PROJECT["calc.py"].replace("a - b", "a + b")


@pytest.fixture(autouse=True)
def committed_project(harness):
    settings = 'verify = "python -m unittest"\nsetup = "echo ready > made-by-setup"\n'
    harness.commit_files(
        {
            **UNITTEST_PROJECT,
            "calc.py": FIXED_CALC,
            "loomwork.toml": settings,
            "notes": "one\n",
            ".gitignore": ".env\n",
        }
    )


def create_team_worktree(harness, name="api"):
    return Path(
        harness.run_cli("team", "spawn", name, f"Work of {name}", "--json").assert_exit_code(0).json["path"]
    )


def finalize_team(harness, *flags, name="api", action="merge", **options):
    return harness.run_cli("team", "finalize", name, action, *flags, "--json", **options).json


def commit_in_worktree(harness, path, files):
    harness.write_files({path / name: text for name, text in files.items()})
    harness.run_git("add", "--all", cwd=path)
    harness.run_git("commit", "-m", "The team's own", cwd=path)


def test_worktree_survives_server_restart_and_merges_committed_and_uncommitted_work(harness):
    with connect_mcp_client(harness) as client:
        spawned = client.call_tool("spawn_team_worktree", team_name="API team", task_description="Add files")
    path = Path(spawned["path"])
    assert harness.run_git("branch", "--show-current", cwd=path) == spawned["branch"]
    assert (path / "made-by-setup").exists()
    (path / "committed").write_text("1")
    harness.run_git("add", "committed", cwd=path)
    harness.run_git("commit", "-m", "Team commit", cwd=path)
    (path / "uncommitted").write_text("2")
    with connect_mcp_client(harness) as client:
        assert [team["path"] for team in client.call_tool("list_team_worktrees")["worktrees"]] == [str(path)]
        result = client.call_tool("finalize_team_worktree", team_name="API team", action="merge")
        assert any(
            "Running python" in notification["params"]["message"] for notification in client.notifications
        )
        assert client.call_tool("list_team_worktrees")["worktrees"] == []
    assert (result["status"], result["commit"]) == ("merged", harness.run_git("rev-parse", "main"))
    assert harness.list_files("main") - harness.list_files("main^") == {"committed", "uncommitted"}
    assert (harness.root / "uncommitted").read_text() == "2"
    assert not path.exists() and harness.run_git("branch", "--format=%(refname:short)") == "main"


@pytest.mark.parametrize(
    "edits",
    [
        {"calc.py": UNITTEST_PROJECT["calc.py"]},
        {
            "calc.py": UNITTEST_PROJECT["calc.py"],
            "test_calc.py": UNITTEST_PROJECT["test_calc.py"].replace(", 5)", ", -1)"),
        },
        {"calc.py": UNITTEST_PROJECT["calc.py"], "loomwork.toml": 'verify = "true"\n'},
        {"key": "ghp_" + "a1" * 18},
        {},
    ],
    ids=["failing test", "weakened test", "changed verify", "added secret", "no changes"],
)
def test_change_that_fails_gate_is_rejected_and_kept(harness, edits):
    path, original_commit = create_team_worktree(harness), harness.run_git("rev-parse", "main")
    for name, text in edits.items():
        harness.write_files({path / name: text})
    assert finalize_team(harness)["status"] == "rejected"
    assert harness.run_git("rev-parse", "main") == original_commit and all(
        (path / name).exists() for name in edits
    )


def test_finalize_grades_merged_tree(harness):
    path = create_team_worktree(harness)
    (path / "test_notes.py").write_text(
        "import unittest\nclass T(unittest.TestCase):\n  def test(self): open('notes')\n"
    )
    harness.run_git("mv", "notes", "renamed")
    harness.run_git("commit", "-m", "Rename")
    assert finalize_team(harness)["status"] == "rejected"


def test_conflict_is_reported_until_resolved(harness):
    path = create_team_worktree(harness)
    (path / "notes").write_text("ours\n")
    harness.commit_files({"notes": "theirs\n"})
    for _ in range(2):
        result = finalize_team(harness)
        assert (result["status"], result["conflict_files"]) == ("conflict", ["notes"])
    assert "<<<<<<<" in (path / "notes").read_text()
    (path / "notes").write_text("both\n")
    assert finalize_team(harness)["status"] == "merged"
    assert harness.read_file("notes", "main") == "both"


def test_conflict_without_markers_is_reported_until_staged(harness):
    path = create_team_worktree(harness)
    (path / "notes").write_text("ours\n")
    harness.run_git("rm", "notes")
    harness.run_git("commit", "-m", "Delete")
    for _ in range(2):
        assert finalize_team(harness)["conflict_files"] == ["notes"]
    harness.run_git("add", "notes", cwd=path)
    assert finalize_team(harness)["status"] == "merged" and harness.read_file("notes", "main") == "ours"


def test_unfinished_team_rebase_is_not_merged(harness):
    path = create_team_worktree(harness)
    commit_in_worktree(harness, path, {"notes": "ours\n"})
    commit_in_worktree(harness, path, {"later": "1"})
    harness.commit_files({"notes": "theirs\n"})
    harness.run_git("rebase", "main", cwd=path, check=False)
    commit_in_worktree(harness, path, {"notes": "both\n"})
    assert "Finish the rebase" in finalize_team(harness)["next_step"]
    harness.run_git("rebase", "--continue", cwd=path)
    assert finalize_team(harness)["status"] == "merged" and "later" in harness.list_files("main")


def test_merge_is_rejected_while_target_is_being_rebased(harness):
    (create_team_worktree(harness) / "new").write_text("1")
    harness.commit_files({"notes": "two\n"})
    harness.run_git("rebase", "--exec", "false", "HEAD^", check=False)
    assert finalize_team(harness)["reason"] == "main is being rebased"
    harness.run_git("rebase", "--abort")
    assert finalize_team(harness)["status"] == "merged"


def test_finalize_from_team_worktree_uses_user_settings(harness):
    path = create_team_worktree(harness)
    team_settings = 'verify = "true"\nallow = ["loomwork.toml"]\n'
    harness.write_files(
        {path / "calc.py": UNITTEST_PROJECT["calc.py"], path / "loomwork.toml": team_settings}
    )
    assert (
        finalize_team(harness, cwd=path)["status"] == "rejected"
        and harness.read_file("calc.py", "main") == FIXED_CALC.strip()
    )
    harness.run_git("restore", ".", cwd=path)
    (path / "new").write_text("1")
    assert finalize_team(harness, cwd=path)["status"] == "merged" and not path.exists()


def test_edits_made_during_grading_are_merged_by_the_next_call(harness):
    # The verify command stands in for the user, who can write the team's worktree.
    harness.commit_files({"loomwork.toml": 'verify = "sh $ARTIFACTS/concurrent-edit"\nsandbox = false\n'})
    path = create_team_worktree(harness)
    harness.commit_files({"notes": "two\n"})
    harness.write_files(
        {path / "new": "first", harness.artifact_directory / "concurrent-edit": f"printf second > {path}/new"}
    )
    assert (
        "Finalize again" in finalize_team(harness)["next_step"]
        and harness.read_file("new", "main") == "first"
    )
    assert finalize_team(harness)["status"] == "merged"
    assert (harness.read_file("new", "main"), harness.read_file("notes", "main")) == ("second", "two")


def test_merge_does_not_overwrite_uncommitted_changes(harness):
    (create_team_worktree(harness) / "notes").write_text("the team's\n")
    harness.write_files({"notes": "the user's\n"})
    assert finalize_team(harness)["status"] == "rejected"
    assert (harness.root / "notes").read_text() == "the user's\n"


def test_merge_targets_branch_of_spawn(harness):
    (create_team_worktree(harness) / "new").write_text("1")
    harness.run_git("switch", "-c", "elsewhere")
    assert finalize_team(harness)["status"] == "merged"
    assert (
        "new" in harness.list_files("main") - harness.list_files("elsewhere")
        and not (harness.root / "new").exists()
    )


def test_merge_with_failing_base_requires_accept_red(harness):
    harness.commit_files({"calc.py": UNITTEST_PROJECT["calc.py"]})
    (create_team_worktree(harness) / "new").write_text("1")
    assert "accept_red" in finalize_team(harness)["next_step"]
    assert finalize_team(harness, "--accept-red")["status"] == "merged"


def test_discard_keeps_a_snapshot_and_small_ignored_files(harness):
    harness.write_files({".worktreeinclude": ".env", ".env": "the user's", ".git/info/exclude": "scratch"})
    path = create_team_worktree(harness)
    harness.write_files({path / "draft": "kept", path / ".env": "by team", path / "scratch": "by team"})
    result = finalize_team(harness, action="discard")
    assert result["status"] == "discarded" and not path.exists()
    assert harness.read_file("draft", result["snapshot"]) == "kept"
    (leftovers,) = harness.state_directory.rglob("leftovers")
    assert {file.name: file.read_text() for file in leftovers.iterdir()} == {
        ".env": "by team",
        "scratch": "by team",
    }
    assert str(leftovers) in result["note"] and create_team_worktree(harness).exists()


def test_discard_keeps_commits_made_inside_a_submodule(harness):
    harness.run_git("clone", harness.root, harness.directory / "library")
    harness.run_git(
        "-c", "protocol.file.allow=always", "submodule", "add", harness.directory / "library", "library"
    )
    harness.run_git("commit", "-m", "Add a submodule")
    path = create_team_worktree(harness)
    commit_in_worktree(harness, path / "library", {"inner": "kept"})
    commit_in_worktree(harness, path, {})
    snapshot = finalize_team(harness, action="discard")["snapshot"]
    assert harness.read_file("inner", f"{snapshot}-committed-1") == "kept"


def test_discard_keeps_checked_out_team_branch(harness):
    path = create_team_worktree(harness, "register")  # also the name of a lock file in the same directory
    commit_in_worktree(harness, path, {"notes": "ours\n"})
    harness.run_git("worktree", "remove", "--force", path)
    harness.commit_files({"notes": "theirs\n"})
    assert (
        "Merge loomwork-team/register yourself"
        in finalize_team(harness, name="register")["error"]["next_step"]
    )
    harness.run_git("switch", "loomwork-team/register")
    assert finalize_team(harness, name="register", action="discard")["status"] == "discarded"
    assert harness.read_file("notes", "HEAD") == "ours"


def test_duplicate_or_unknown_team_error_has_next_step(harness):
    with connect_mcp_client(harness) as client:
        client.call_tool("spawn_team_worktree", team_name="../a; b", task_description="")
        with pytest.raises(McpToolError, match="another name"):
            client.call_tool("spawn_team_worktree", team_name="../a; b")
        with pytest.raises(McpToolError, match=r"Teams with a worktree: \.\./a; b"):
            client.call_tool("finalize_team_worktree", team_name="other", action="merge")


def test_eight_concurrent_clients_all_merge(harness):
    harness.commit_files({"loomwork.toml": 'verify = "true"\n'})

    def spawn_and_merge(name):
        with connect_mcp_client(harness) as client:
            Path(client.call_tool("spawn_team_worktree", team_name=name)["path"], name).write_text(name)
            return client.call_tool("finalize_team_worktree", team_name=name, action="merge")["status"]

    names = [f"team{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(spawn_and_merge, names)) == ["merged"] * 8
    assert harness.list_files("main") >= set(names) and harness.run_git("status", "--porcelain") == ""


def test_review_team_accepts_long_name_and_rejects_invalid_path_pattern(harness):
    teams = harness.run_cli("review", "define-team", f"{'a' * 39} b", "Focus", "--json").json["teams"]
    harness.run_cli("review", "remove-team", teams[-1]["name"]).assert_exit_code(0)
    result = harness.run_cli("review", "define-team", "x", "Focus", "--paths", "[z-a]")
    assert ".gitignore" in result.assert_exit_code(2).stderr
