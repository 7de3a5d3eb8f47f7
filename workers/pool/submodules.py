"""Clones submodules from the user's checkout, without network access, and saves work done inside them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from loomwork.workers.base.files import is_directory, remove_path
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.git_settings import NO_PUSH_URL
from loomwork.workers.pool.ref_suffixes import STASH_SUFFIX, UNMERGED_SUFFIX
from loomwork.workers.pool.submodule_state import discard_submodule_backup, reset_submodule_state
from loomwork.workers.pool.tree_layout import TreeLayout


def check_out_submodules(
    git: Git, submodules: Mapping[str, str], checkout: Path, worktree: Path, base_directory: Path
) -> None:
    """Check out `submodules` in `worktree`. Those that are uninitialized in `checkout` stay empty."""
    for path, commit in submodules.items():
        source, target = checkout / path, worktree / path
        if not (target / ".git").exists():
            if not (source / ".git").exists():
                continue
            remove_path(target)
            git.run("clone", "--quiet", "--shared", "--no-checkout", "--template=", str(source), str(target))
            git.with_directory(target).run("config", "remote.origin.pushurl", NO_PUSH_URL)
            discard_submodule_backup(target, base_directory)
        reset_submodule_state(target, base_directory)
        submodule = git.with_directory(target)
        submodule.run("checkout", "--quiet", "--force", "--detach", commit)
        submodule.run("clean", "-ffdq")
        check_out_submodules(
            git,
            TreeLayout.from_tree(commit, submodule).commits_by_submodule,
            source,
            target,
            base_directory,
        )


def list_checked_out_submodules(git: Git, submodules: Iterable[str], worktree: Path) -> Iterator[Path]:
    """Yield the directories of the initialized `submodules`, and of those nested in them."""
    for path in submodules:
        if (worktree / path / ".git").exists():
            yield worktree / path
            layout = TreeLayout.from_tree("HEAD", git.with_directory(worktree / path))
            yield from list_checked_out_submodules(git, layout.commits_by_submodule, worktree / path)


def save_submodule_work(
    repository: Repository, directory: Path, source: Path, expected_commit: str, ref: str
) -> bool:
    """Save the changes inside the submodule `directory` as `ref`, and return whether there were any.

    A stash and branches with new commits are saved beside `ref`, and do not count as changes.
    """
    if not (directory / ".git").exists():
        return False
    submodule = Repository(directory, directory / ".git", repository.git.with_directory(directory))
    head = submodule.resolve_head()
    if submodule.resolve_revision("refs/stash"):
        _fetch_ref(repository, directory, f"+refs/stash:{ref}{STASH_SUFFIX}")
        submodule.git.run("stash", "clear")
    if submodule.git.read_output("rev-list", "-1", "--branches", "--not", "--remotes", "HEAD", "--"):
        _fetch_ref(repository, directory, f"+refs/heads/*:{ref}{UNMERGED_SUFFIX}/*")
    nested_change_flags = [
        save_submodule_work(repository, directory / path, source / path, commit, f"{ref}-{number}")
        for number, (path, commit) in enumerate(
            TreeLayout.from_tree(head.tree, submodule.git).commits_by_submodule.items(), 1
        )
    ]
    # Moving to a commit that the user's own submodule has is an ordinary change to the superproject.
    is_published = head.commit == expected_commit or repository.git.with_directory(source).is_successful(
        "cat-file", "-e", head.commit
    )
    if is_published and not submodule.git.read_output("status", "--porcelain", "--ignore-submodules"):
        return any(nested_change_flags)
    with submodule.git.open_temporary_index(head.tree) as staging_git:
        staging_git.run("add", "--all")
        saved_revision = submodule.create_commit(
            staging_git.read_output("write-tree"), [], f"Work in the submodule {source.name}"
        )
    submodule.update_refs(f"update refs/loomwork/work {saved_revision.commit}")
    _fetch_ref(repository, directory, f"+refs/loomwork/work:{ref}")
    return True


def save_new_submodule(repository: Repository, directory: Path, ref: str) -> bool:
    """Like `save_submodule_work`, for a submodule that the agent added. Unpushed commits are changes."""
    git = repository.git.with_directory(directory)
    is_pushed = not git.read_output("rev-list", "-1", "HEAD", "--not", "--remotes", "--")
    expected_commit = git.read_output("rev-parse", "HEAD") if is_pushed else ""
    return save_submodule_work(repository, directory, repository.root, expected_commit, ref)


def retain_untracked_content(git: Git, directory: Path, discard: Callable[[str], None]) -> bool:
    """Pass the files in the submodule `directory` that no commit can contain to `discard`.

    Return whether the submodule is uninitialized and contained files.
    """
    if (directory / ".git").exists():
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        for path in git.with_directory(directory).read_fields("ls-files", *options):
            if os.path.lexists(directory / path):  # git also lists the children of some directories
                discard(str(directory / path))
        return False
    children = list(directory.iterdir()) if is_directory(directory) else []
    for child in children:
        discard(str(child))
    return bool(children)


def list_declared_submodules(git: Git) -> set[str]:
    """Return the paths in the `.gitmodules` file of the directory of `git`."""
    options = ("-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    settings = git.read_fields("config", *options, accepted_exit_codes=(0, 1, 128))
    return {setting.partition("\n")[2] for setting in settings}


def _fetch_ref(repository: Repository, source: Path, refspec: str) -> None:
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
    repository.git.with_options("-c", "protocol.file.allow=always").run(
        "fetch", *options, str(source), refspec
    )
