"""Restores the config, refs and hooks of a worktree's submodules, so that no task inherits another's."""

import hashlib
import os
from pathlib import Path

from loomwork.workers.base.files import is_directory, remove_path

BACKUP_DIRECTORY = "submodule-state"
# A submodule that setup cloned cannot be cloned again without the network, so its objects stay.
_PRESERVED_NAMES = frozenset({"objects", "modules", "lfs", "shallow", "index"})


def reset_submodule_state(submodule: Path, base_directory: Path) -> None:
    """Restore the git directory of `submodule` to its state at the first call."""
    if not (git_dir := _find_git_dir(submodule, base_directory)):
        return
    backup = _get_backup_path(git_dir, base_directory)
    if not backup.exists():
        remove_path(staging_directory := backup.with_suffix(".new"))
        staging_directory.mkdir(parents=True)
        _copy_state(git_dir, staging_directory)
        staging_directory.rename(backup)
        return
    for name in set(os.listdir(git_dir)) - _PRESERVED_NAMES:
        remove_path(git_dir / name)
    _copy_state(backup, git_dir)


def discard_submodule_backup(submodule: Path, base_directory: Path) -> None:
    if git_dir := _find_git_dir(submodule, base_directory):
        remove_path(_get_backup_path(git_dir, base_directory))


def _find_git_dir(submodule: Path, base_directory: Path) -> Path | None:
    """Return None for a git directory outside `base_directory`, which may be the user's."""
    git_dir = submodule / ".git"
    if git_dir.is_file():
        git_dir = submodule / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir:").strip()
    git_dir = git_dir.resolve()
    is_private = git_dir.is_relative_to(base_directory.resolve()) and is_directory(git_dir / "objects")
    return git_dir if is_private else None


def _get_backup_path(git_dir: Path, base_directory: Path) -> Path:
    return base_directory / BACKUP_DIRECTORY / hashlib.sha256(os.fsencode(git_dir)).hexdigest()


def _copy_state(source: Path, target: Path) -> None:
    for name in set(os.listdir(source)) - _PRESERVED_NAMES:
        (source / name).copy(target / name, follow_symlinks=False, preserve_metadata=True)
