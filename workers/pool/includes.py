"""Copies the ignored files that `.worktreeinclude` names, such as `.env`, into each worktree."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.git.client import join_with_nul
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.clones import clone_or_copy_file

INCLUDE_FILE = ".worktreeinclude"


def list_included_files(repository: Repository) -> frozenset[str]:
    if not (repository.root / INCLUDE_FILE).is_file():
        return frozenset()
    git = repository.git
    matching_paths = git.read_fields(
        "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}"
    )
    files = join_with_nul(f"./{path}" for path in matching_paths if not path.endswith("/"))
    ignored = git.with_options("--no-literal-pathspecs").read_fields(
        "check-ignore", "-z", "--stdin", stdin=files, accepted_exit_codes=(0, 1)
    )
    return frozenset(path.removeprefix("./") for path in ignored)


def copy_included_files(paths: Collection[str], checkout: Path, worktree: Path) -> None:
    """Update the copies of `paths` in `worktree`. No copy is a link into `checkout`."""
    for path in paths:
        source, target = checkout / path, worktree / path
        if not source.exists() or not target.parent.resolve().is_relative_to(worktree):
            continue
        if source.is_file() and _has_same_metadata(source, target):
            continue
        remove_path(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        resolved_source = source.resolve()
        if source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True)
        elif (
            source.is_symlink()
            and resolved_source.is_relative_to(checkout)
            and _get_relative_path(resolved_source, checkout) in paths
        ):
            target.symlink_to(os.path.relpath(resolved_source, source.parent))
        else:
            clone_or_copy_file(source, target)
            shutil.copystat(source, target)


def _get_relative_path(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _has_same_metadata(source: Path, target: Path) -> bool:
    if not target.is_file():
        return False
    source_status, target_status = source.stat(), target.stat()
    return (source_status.st_size, source_status.st_mtime_ns, source_status.st_mode) == (
        target_status.st_size,
        target_status.st_mtime_ns,
        target_status.st_mode,
    )
