"""Version 0.1.0 kept linked worktrees in the state directory. Their unsaved work is not lost."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.harness import build_checklist, wait_until


def convert_to_linked_worktree(harness, slot_directory, pool):
    """Recreate `slot_directory` in `pool` as version 0.1.0 left it after `kill -9`."""
    records = {name: (slot_directory / name).read_bytes() for name in ("claim.json", "tenant.json")}
    slot_directory.rename(harness.directory / "converted")
    tree = pool / slot_directory.name / "tree"
    harness.run_git(
        "worktree", "add", "--detach", str(tree), json.loads(records["claim.json"])["parent_commit"]
    )
    for name, content in records.items():
        (tree.parent / name).write_bytes(content)
    return tree


@pytest.mark.parametrize("has_own_home", [True, False])
def test_unsaved_work_in_linked_slot_is_resumed(harness, has_own_home):
    if not has_own_home:
        del harness.environment["LOOMWORK_HOME"]
        harness.environment["XDG_DATA_HOME"] = str(harness.directory / "home/.data")
    harness.create_project(build_checklist("a", verify="true"), {".gitignore": "*.log\n"})
    process = harness.start_fan('dirname "$PWD" > "$ARTIFACTS/home"; sleep 60')
    wait_until(lambda: harness.read_artifact("home"))
    process.send_signal(signal.SIGKILL)
    process.wait()
    (project_directory,) = (path.parent for path in harness.directory.rglob("loomwork.db"))
    tree = convert_to_linked_worktree(
        harness, Path(harness.read_artifact("home").strip()), project_directory / "pool"
    )
    harness.run_git("switch", "-c", "by-agent", cwd=tree)
    (tree / "committed").touch()
    harness.run_git("add", "-A", cwd=tree)
    harness.run_git("commit", "-m", "agent-commit", cwd=tree)
    for name in ("draft", "notes.log"):
        (tree / name).touch()
    harness.run_fan("git stash list; touch finished").assert_exit_code(0)
    assert harness.list_files() == {".gitignore", "committed", "draft", "finished"}
    assert (
        list(project_directory.rglob("leftovers/notes.log"))
        and len(harness.run_git("worktree", "list").splitlines()) == 1
    )
    assert (project_directory / "pool").exists() == has_own_home


def test_team_worktree_in_state_directory_remains_usable(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.environment["LOOMWORK_HOME"] = str(harness.directory / "home/.data/loomwork")
    worktree = Path(harness.run_cli("team", "spawn", "api", "--json").assert_exit_code(0).json["path"])
    (worktree / "work").touch()
    del harness.environment["LOOMWORK_HOME"]
    harness.environment["XDG_DATA_HOME"] = str(harness.directory / "home/.data")
    assert str(worktree) in harness.run_cli("team", "list", "--json").assert_exit_code(0).stdout
    harness.run_cli("team", "finalize", "api", "merge", LOOMWORK_VERIFY="true").assert_exit_code(0)
    assert (harness.root / "work").exists()
