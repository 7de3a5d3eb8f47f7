"""A moved repository keeps its state, and a copy never takes it."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

FACT = "Invoices are sent monthly."


@pytest.fixture(autouse=True)
def project(harness):
    harness.commit_files({"README": "A project\n"})
    harness.run_cli("memory", "save", FACT).assert_exit_code(0)


def run_shell(harness, script):
    subprocess.run(["sh", "-ec", script], cwd=harness.directory, env=harness.environment, check=True)


def recall_fact(harness, directory):
    return harness.run_cli("memory", "recall", "invoices", cwd=harness.directory / directory)


def has_state(harness, directory):
    return FACT in recall_fact(harness, directory).assert_exit_code(0).stdout


def run_claim_command(harness, message):
    run_shell(harness, re.search(r"printf .*owner\.json", message)[0])


@pytest.mark.parametrize("is_copy_first", [True, False])
@pytest.mark.parametrize(
    ("script", "copy", "original"),
    [
        ("cp -r repo backup; mv repo renamed", "backup", "renamed"),
        ("cp -a repo backup; mkdir nested; mv repo nested/renamed", "backup", "nested/renamed"),
        ("mv repo renamed; cp -a renamed repo", "repo", "renamed"),
    ],
)
def test_copy_never_takes_state(harness, script, copy, original, is_copy_first):
    run_shell(harness, script)
    for directory in (copy, original, copy) if is_copy_first else (original, copy, original):
        assert has_state(harness, directory) == (directory == original)


def test_copy_does_not_take_team_worktrees(harness):
    path = Path(
        harness.run_cli("team", "spawn", "api", "Add the API", "--json").assert_exit_code(0).json["path"]
    )
    (path / "draft").write_text("unsaved")
    run_shell(harness, "cp -r repo backup; mv repo renamed")
    harness.run_cli("team", "finalize", "api", "discard", cwd=harness.directory / "backup").assert_exit_code(
        2
    )
    assert (path / "draft").read_text() == "unsaved"
    assert (
        "already has a worktree"
        in harness.run_cli("team", "spawn", "api", "x", cwd=harness.directory / "renamed").stderr
    )


def test_copy_does_not_take_state_without_owner_record(harness):
    next(harness.state_directory.glob("projects/*/owner.json")).unlink()  # version 0.1.0 did not write it
    run_shell(harness, "cp -r repo backup; mv repo renamed")
    assert not has_state(harness, "backup")
    assert has_state(harness, "renamed")


@pytest.mark.parametrize("paths", ["repo", "repo state"])
def test_cache_restored_at_same_path_keeps_state(harness, paths):
    run_shell(harness, f"tar cf cache.tar {paths}; rm -rf {paths}; tar xf cache.tar")
    assert has_state(harness, "repo")
    run_shell(harness, "cp -a repo backup; mv repo renamed")
    assert not has_state(harness, "backup")
    assert has_state(harness, "renamed")


def test_backup_can_claim_state_of_deleted_original(harness):
    run_shell(harness, "cp -a repo backup; rm -rf repo")
    result = recall_fact(harness, "backup").assert_exit_code(0)
    assert FACT not in result.stdout
    run_claim_command(harness, result.stderr)
    assert has_state(harness, "backup")


def test_original_can_reclaim_state_from_copy_at_its_former_path(harness):
    run_shell(harness, "mkdir nested; mv repo nested/renamed; cp -a nested/renamed repo")
    assert has_state(harness, "repo")  # indistinguishable from a restored cache
    run_claim_command(harness, recall_fact(harness, "nested/renamed").assert_exit_code(2).stderr)
    assert has_state(harness, "nested/renamed")
    assert not has_state(harness, "repo")


def test_cross_device_move_is_confirmed_by_user(harness):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == harness.root.stat().st_dev:
        pytest.skip("/dev/shm is not a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        destination = shutil.move(harness.root, directory)
        run_claim_command(harness, recall_fact(harness, destination).assert_exit_code(2).stderr)
        assert has_state(harness, destination)
