"""Eviction of idle worktrees, lanes on demand, and the protection of candidates from `git gc`."""

import json
import os
import shutil
import signal
import time

import pytest

from loomwork.workers.pool import eviction, usage
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until

DAY_SECONDS = 86_400
FILES = {"data": "x" * 1_000_000}


def list_pool(harness, project="repo"):
    return sorted(path.name for path in harness.state_directory.glob(f"projects/{project}-*/pool/*/"))


def clean_from_other_project(harness, **variables):
    harness.run_git("init", "-q", str(harness.directory / "other"), cwd=harness.directory)
    return (
        harness.run_cli("clean", "--json", cwd=harness.directory / "other", **variables)
        .assert_exit_code(0)
        .json
    )


def set_idle_days(harness, name, day_count):
    (path,) = harness.state_directory.glob(f"projects/*/pool/{name}/usage.json")
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"last_use_time": time.time() - day_count * DAY_SECONDS})
    )


def start_writing_agent(harness):
    process = harness.start_fan('echo draft > draft; touch "$ARTIFACTS/started"; sleep 60')
    wait_until((harness.artifact_directory / "started").exists)
    return process


def kill_run(process):
    process.send_signal(signal.SIGKILL)
    process.wait()


def test_worktrees_are_evicted_by_age_then_by_size_and_sizes_are_shown(harness, monkeypatch):
    harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    harness.run_fan(WRITE_FILE_SCRIPT, "--lanes", "1").assert_exit_code(0)
    assert list_pool(harness) == ["lane-1", "slot-1", "slot-2"]
    (harness.artifact_directory / "git").symlink_to(shutil.which("git"))  # a PATH without agent programs
    report = harness.run_cli("doctor", "--json", PATH=str(harness.artifact_directory)).json
    checks = {check["name"]: check["detail"] for check in report["checks"]}
    assert (
        checks["worktrees"].startswith("3 in all projects use 3.")
        and "MB of at most 10.0 GB" in checks["worktrees"]
    )

    monkeypatch.setenv("LOOMWORK_HOME", str(harness.state_directory))
    monkeypatch.setattr(
        usage, "measure_directory_bytes", lambda path: pytest.fail(f"{path} was walked again")
    )
    set_idle_days(harness, "lane-1", 6)
    assert eviction.evict_worktrees(eviction.EvictionLimits(10**9, 7 * DAY_SECONDS)).removed_count == 0
    set_idle_days(harness, "lane-1", 8)
    result = clean_from_other_project(harness)
    assert list_pool(harness) == ["slot-1", "slot-2"]
    assert 10**6 < result["freed_bytes"] < 2 * 10**6 < result["remaining_bytes"] < 3 * 10**6

    notes = (
        harness.run_fan(LOOMWORK_POOL_MAX_SIZE="2.5MB", LOOMWORK_CHECK_CACHE="0")
        .assert_exit_code(0)
        .json["notes"]
    )
    assert list_pool(harness) == ["lane-1", "slot-1"]
    assert any(note.startswith("Removed 1 idle worktree (1.") for note in notes)
    assert harness.run_cli("clean", "--json").assert_exit_code(0).json["remaining_bytes"] == 0


def test_leased_worktree_and_unsaved_work_are_never_evicted(harness):
    harness.create_project(build_checklist("a", verify="true"))
    process = start_writing_agent(harness)
    assert clean_from_other_project(harness, LOOMWORK_POOL_MAX_SIZE="0")["worktrees"] == 0
    kill_run(process)
    clean_from_other_project(harness, LOOMWORK_POOL_MAX_SIZE="0")
    assert list_pool(harness) == ["slot-1"]
    harness.run_fan().assert_exit_code(0)
    assert harness.read_file("draft") == "draft"


def test_pool_is_removed_with_its_repository_but_not_after_a_move(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    (destination := harness.directory / "far/away").mkdir(parents=True)
    harness.root.rename(destination / "renamed")
    assert clean_from_other_project(harness)["worktrees"] == 0
    shutil.rmtree(destination)
    harness.run_git("init", "-q", str(harness.root), cwd=harness.directory)  # another one at the same path
    assert clean_from_other_project(harness)["worktrees"] == 2
    assert not list(harness.state_directory.glob("projects/*/pool"))


def test_work_of_a_deleted_repository_stays_and_is_reported(harness):
    harness.create_project(build_checklist("a", verify="true"))
    team_path = harness.run_cli("team", "spawn", "api", "--json").assert_exit_code(0).json["path"]
    kill_run(start_writing_agent(harness))
    shutil.copytree(
        harness.root, harness.directory / "second", ignore=shutil.ignore_patterns("loomwork*", "worktrees")
    )
    shutil.rmtree(harness.root)
    (slot,) = harness.list_worktrees("slot")
    notes = [
        harness.run_fan(cwd=harness.directory / "second").assert_exit_code(0).json["notes"] for _ in range(2)
    ]
    assert [sum("its repository was deleted" in note for note in run_notes) for run_notes in notes] == [2, 0]
    assert [item.split(":")[0] for item in clean_from_other_project(harness)["kept"]] == [
        str(slot),
        team_path,
    ]
    assert list_pool(harness) == ["slot-1"] and (slot / "draft").read_text() == "draft\n"


def test_linked_worktree_of_the_released_version_is_evicted_and_unregistered(harness):
    harness.create_project(build_checklist("a", verify="true"))
    slot = harness.state_directory / "projects/repo-0/pool/slot-1"
    harness.run_git("worktree", "add", "--detach", str(slot / "tree"))
    assert clean_from_other_project(harness)["worktrees"] == 0
    set_idle_days(harness, "slot-1", 8)
    (slot / "usage.json").unlink()
    os.utime(slot, (time.time() - 8 * DAY_SECONDS,) * 2)
    assert clean_from_other_project(harness)["worktrees"] == 1
    assert len(harness.run_git("worktree", "list").splitlines()) == 1


def test_garbage_collection_during_a_run_prunes_no_candidate(harness):
    # Only the candidate of the second task is a merge. No other git command runs while it is verified.
    script = f"""
        test -f a.txt -a -f b.txt || exit 0
        git -C {harness.root} gc --quiet --prune=now
    """
    harness.create_project(build_checklist("a", "b", verify="sh check.sh"), {"check.sh": script})
    wait_command = f"until git -C {harness.root} cat-file -e loomwork/goal:a.txt; do sleep 0.05; done"
    harness.run_fan(
        f"[ $LOOMWORK_TASK = a ] || {wait_command}; {WRITE_FILE_SCRIPT}", "--no-sandbox"
    ).assert_exit_code(0)
    harness.run_git("fsck", "--connectivity-only")
    assert harness.list_files() == {"check.sh", "a.txt", "b.txt"}
    assert harness.run_git("for-each-ref", "refs/loomwork-retained") == ""
