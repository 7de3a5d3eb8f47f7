"""Registers a team's directory as a linked worktree of the user's repository."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from loomwork.workers.base.files import remove_path
from loomwork.workers.base.state_directory import ensure_private_directory
from loomwork.workers.base.text import compute_short_hash
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository


def list_registered_worktrees(repository: Repository) -> dict[Path, Path]:
    """Map the git directory of each linked worktree of `repository` to that worktree."""
    worktrees_by_git_dir = {}
    # This runs for every sandboxed command, and `Path` operations would take several times as long.
    for git_dir in (repository.common_dir / "worktrees").glob("*/"):
        with suppress(FileNotFoundError), open(f"{git_dir}/gitdir", "rb", buffering=0) as pointer:
            target = os.path.join(git_dir, os.fsdecode(pointer.read()).rstrip("\n"))
            worktree, name = os.path.split(os.path.normpath(target))
            if name == ".git":
                worktrees_by_git_dir[git_dir] = Path(worktree)
    return worktrees_by_git_dir


def find_git_dir(repository: Repository, worktree: Path) -> Path | None:
    """Return the git directory that is registered for `worktree`, or None."""
    registrations = list_registered_worktrees(repository).items()
    return next((git_dir for git_dir, path in registrations if path == worktree), None)


def register_worktree(repository: Repository, worktree: Path, commit: str) -> Path:
    """Register `worktree`, replacing any earlier registration, without changing its files."""
    staging_path = worktree.parent / "registering" / worktree.name
    with _lock_registrations(repository):
        for registered_path in (worktree, staging_path):
            if git_dir := find_git_dir(repository, registered_path):
                remove_path(git_dir)
        remove_path(staging_path.parent)
        repository.git.run(
            "worktree", "add", "--quiet", "--no-checkout", "--detach", str(staging_path), commit
        )
        git_dir = find_git_dir(repository, staging_path)
        assert git_dir
        (git_dir / "gitdir").write_bytes(os.fsencode(worktree / ".git") + b"\n")
        remove_path(staging_path.parent)
    return git_dir


def unregister_worktree(repository: Repository, worktree: Path) -> None:
    with _lock_registrations(repository):
        if git_dir := find_git_dir(repository, worktree):
            remove_path(git_dir)


def remove_registration(worktree: Path) -> None:
    """Like `unregister_worktree`, but find the repository through the `.git` file of `worktree`."""
    with suppress(OSError, ValueError):
        git_dir = worktree / os.fsdecode((worktree / ".git").read_bytes()).removeprefix("gitdir:").strip()
        if git_dir.parent.name == "worktrees":
            common_dir = git_dir.parent.parent
            unregister_worktree(Repository(common_dir, common_dir, Git(common_dir)), worktree)


def _lock_registrations(repository: Repository) -> FileLock:
    """Concurrent `git worktree add` calls can fail, so all processes serialize them."""
    name = f"register-{compute_short_hash(str(repository.common_dir))}.lock"
    return FileLock(ensure_private_directory("locks") / name, thread_local=False)
