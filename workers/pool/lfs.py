"""Git LFS content in worktrees. All worktrees use the user's object store, and download nothing."""

import hashlib
import re
import shutil
from pathlib import Path

from loomwork.workers.git.client import Git, join_with_nul
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.clones import backdate_file, clone_or_copy_file

_LFS_POINTER_HEADER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\n"
)
_MAX_POINTER_BYTES = 1024


def populate_lfs_files(index_git: Git, object_directory: Path, checkout: Path, worktree: Path) -> None:
    """Replace the pointers in `worktree` with their content, except where `checkout` has a pointer too.

    A clone shares the data blocks with the store where the file system has reflinks. A hard link would
    let one agent's write change the file in the store and in every other worktree.
    """
    populated_paths = []
    for path in _list_lfs_files(index_git):
        oid = _read_pointer(worktree / path)
        if oid and oid != _read_pointer(checkout / path) and _locate_object(object_directory, oid).is_file():
            mode = (worktree / path).stat().st_mode
            clone_or_copy_file(_locate_object(object_directory, oid), worktree / path)
            (worktree / path).chmod(mode)
            backdate_file(worktree / path)
            populated_paths.append(path)
    if populated_paths:
        index_git.run("update-index", "-z", "--stdin", stdin=join_with_nul(populated_paths))


def list_lfs_pointers(repository: Repository) -> list[str]:
    """Return the LFS files whose content the user's checkout lacks."""
    return [path for path in _list_lfs_files(repository.git) if _read_pointer(repository.root / path)]


def import_lfs_objects(git_dir: Path, object_directory: Path) -> None:
    """Move the objects that an agent stored in the private `git_dir` to the user's `object_directory`."""
    for source in (git_dir / "lfs" / "objects").glob("*/*/*"):
        target = _locate_object(object_directory, source.name)
        if source.resolve() == source and source.is_file() and not target.exists():
            with source.open("rb") as stream:
                is_valid = hashlib.file_digest(stream, "sha256").hexdigest() == source.name
            if is_valid:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)


def _list_lfs_files(git: Git) -> list[str]:
    return git.with_options("--no-literal-pathspecs").read_fields("ls-files", "-z", ":(attr:filter=lfs)")


def _locate_object(object_directory: Path, oid: str) -> Path:
    return object_directory / oid[:2] / oid[2:4] / oid


def _read_pointer(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_POINTER_BYTES:
        return None
    return match[1].decode() if (match := _LFS_POINTER_HEADER.match(file.read_bytes())) else None
