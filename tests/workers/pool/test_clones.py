"""Worktrees on a file system with reflinks, which these tests mount from an image file."""

import random
import shutil
import subprocess

import pytest

from loomwork.workers.git.repository import Repository
from loomwork.workers.pool import clones, origin, worktree
from loomwork.workers.pool.template import WorktreeTemplate
from tests.support.harness import CliHarness

LINES = "line\n" * 1000


@pytest.fixture
def mount_point(tmp_path):
    image, directory = tmp_path / "image", tmp_path / "mount"
    directory.mkdir()
    with image.open("wb") as file:
        file.truncate(320 * 2**20)
    script = 'mkfs.xfs -q -m reflink=1 "$0" && mount -o loop "$0" "$1"'
    if (
        result := subprocess.run(["sh", "-c", script, image, directory], capture_output=True, text=True)
    ).returncode:
        pytest.skip(f"an XFS image cannot be mounted: {result.stderr}")
    yield directory
    subprocess.run(["umount", directory], capture_output=True)
    image.unlink()


def check_out_worktree(harness, name):
    repository = Repository.from_directory(harness.root)
    (harness.directory / name).mkdir()
    slot, head = (
        worktree.Worktree(WorktreeTemplate(repository), harness.directory / name),
        repository.resolve_head(),
    )
    slot._check_out(head.commit, head.tree)  # `check_out` would hide a failure by trying again
    return slot


def read_files(slot):
    paths = (path for path in slot.path.rglob("*") if path.name != ".git")
    return {
        path.relative_to(slot.path): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
    }


@pytest.mark.parametrize("is_sparse", [False, True])
def test_cloned_worktree_equals_a_checkout(harness, monkeypatch, is_sparse):
    """A copy stands in for the clone, so that this runs on every file system."""
    names = [
        "same",
        "edited",
        "resized",
        "deleted",
        "link",
        "mode",
        "a/b/nested",
        "out/file",
        "crlf",
        "lf",
        "up",
    ]
    attributes = "crlf text eol=crlf\nlf text=auto eol=lf\nup filter=up\n"
    harness.run_git("config", "filter.up.smudge", "tr a-z A-Z")
    harness.run_git("config", "filter.up.clean", "tr A-Z a-z")
    harness.commit_files(
        dict.fromkeys(names, LINES) | {".gitattributes": attributes, "run": f"#!/bin/sh\n{LINES}"}
    )
    if is_sparse:
        harness.run_git("sparse-checkout", "set", "a")
    harness.write_files({"edited": LINES.upper(), "resized": LINES * 2, "out/file": LINES})
    (harness.root / "lf").write_bytes(LINES.encode().replace(b"\n", b"\r\n"))
    (harness.root / "mode").chmod(0o500)
    for name in ("deleted", "link"):
        (harness.root / name).unlink()
    (harness.root / "link").symlink_to("same")
    monkeypatch.setattr(worktree, "can_clone_checkout", lambda *_: False)
    expected_files = read_files(check_out_worktree(harness, "copied"))
    monkeypatch.setattr(worktree, "can_clone_checkout", lambda *_: True)
    monkeypatch.setattr(clones, "clone_file", shutil.copy)
    slot = check_out_worktree(harness, "cloned")
    assert read_files(slot) == expected_files
    assert slot.usage.cloned_bytes >= 4 * len(LINES)
    assert slot.index.scan_worktree().modified_paths == []


def test_worktrees_share_blocks_with_the_checkout_until_they_are_written(mount_point):
    harness, content = CliHarness(mount_point), random.Random(0).randbytes(8 * 2**20)
    (harness.root / "data").write_bytes(content)
    harness.run_git("-c", "core.compression=0", "add", "data")
    harness.run_git("commit", "-qm", "Start")
    used_bytes = shutil.disk_usage(mount_point).used
    slots = [check_out_worktree(harness, f"slot-{number}") for number in range(4)]
    assert shutil.disk_usage(mount_point).used - used_bytes < len(content) / 2
    with (slots[0].path / "data").open("r+b") as file:
        file.write(b"edit")
    assert [slot.index.scan_worktree().modified_paths for slot in slots[:2]] == [["data"], []]
    assert (harness.root / "data").read_bytes() == (slots[1].path / "data").read_bytes() == content


def test_repository_on_an_unmounted_disk_is_not_deleted(mount_point, tmp_path):
    for directory in (mount_point / ".git", tmp_path / "project"):
        directory.mkdir()
    origin.link_repository(mount_point / ".git", tmp_path / "project")
    subprocess.run(["umount", mount_point], check=True)
    assert not (mount_point / ".git").exists() and not origin.is_repository_deleted(tmp_path / "project")
