"""Loomwork's own git index for a worktree.

It is separate from the index that the agent uses, so skip-worktree bits or a stale lock there hide no
change. Scanning all files is the main cost in a large repository, so each lease scans once.
"""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from loomwork.workers.base.files import is_directory, list_ancestors, remove_path
from loomwork.workers.git.client import join_with_nul
from loomwork.workers.git.models import TreeChange
from loomwork.workers.pool.git_settings import GitSettings
from loomwork.workers.pool.ignore_rules import CACHE_PATTERNS, NEVER_COMMITTED_PATTERNS
from loomwork.workers.pool.lfs import populate_lfs_files

_MAX_PATHSPEC_COUNT = 200
_MAX_RESTORED_FILE_COUNT = 50


def _list_restorable_paths(changes: Sequence[TreeChange]) -> list[str]:
    """Return the changed paths if `git restore` can update them safely, and otherwise an empty list.

    It cannot for symlinks, submodules, `.gitattributes`, or paths that collide with each other.
    """
    paths = [change.path for change in changes]
    if len(paths) > _MAX_RESTORED_FILE_COUNT:
        return []
    casefolded_paths = {path.casefold() for path in paths}
    are_regular_files = all(
        entry.mode.startswith("100") for change in changes for entry in (change.before, change.after) if entry
    )
    has_collision = len(casefolded_paths) < len(paths) or any(
        casefolded_paths.intersection(list_ancestors(path)) for path in casefolded_paths
    )
    return (
        paths
        if are_regular_files and not has_collision and not any(".gitattributes" in path for path in paths)
        else []
    )


@dataclass(frozen=True)
class WorktreeScan:
    modified_paths: list[str]  # tracked files that were changed or deleted
    untracked_paths: list[str]  # includes ignored files; an entirely untracked directory is one path


class PrivateIndex:
    def __init__(self, settings: GitSettings, worktree: Path, file: Path) -> None:
        self._repository = repository = settings.repository
        self._is_sparse = settings.sparse_patterns is not None
        self._lfs_object_directory = settings.lfs_object_directory
        self._worktree = worktree
        self._file = file
        self._tree: str | None = None  # the tree that index and tracked files match; None if unknown
        self.git = (
            repository.git.with_directory(worktree)
            .with_environment(GIT_INDEX_FILE=str(file), GIT_LFS_SKIP_SMUDGE="1")
            .with_options(f"--git-dir={settings.git_dir}", f"--work-tree={worktree}")
            .with_options("-c", f"core.sparseCheckout={self._is_sparse}", "-c", "core.untrackedCache=false")
            .with_options("-c", "index.sparse=false", "-c", "sparse.expectFilesOutsideOfPatterns=false")
        )

    @property
    def is_synchronized(self) -> bool:
        return self._tree is not None

    def invalidate(self) -> None:
        self._tree = None
        remove_path(f"{self._file}.lock")

    def rebuild_from_tree(self, tree: str) -> None:
        """Recreate the index from `tree` without changing any file."""
        self.invalidate()
        skipped_paths = self.list_skipped()
        remove_path(self._file)
        self.git.run("read-tree", tree)
        if skipped_paths := skipped_paths and skipped_paths.intersection(self.list_tracked()):
            self.git.run(
                "update-index", "--skip-worktree", "-z", "--stdin", stdin=join_with_nul(skipped_paths)
            )

    def list_tracked(self) -> list[str]:
        return self.git.read_fields("ls-files", "-z")

    def list_skipped(self) -> set[str]:
        """Return the tracked files that are absent because of the sparse patterns."""
        listing = (
            self.git.read_fields("ls-files", "-z", "-t", accepted_exit_codes=(0, 128))
            if self._is_sparse
            else []
        )
        # `ls-files -t` starts each line with a status letter and a space. S is skip-worktree.
        return {line[2:] for line in listing if line[0] == "S"}

    def check_out(self, tree: str) -> None:
        current_tree, self._tree = self._tree, None
        changes = (
            self._repository.list_changes(current_tree, tree) if current_tree and current_tree != tree else []
        )
        if not self._is_sparse and (paths := _list_restorable_paths(changes)):
            # This reads no subtrees, so in a large repository it costs a third of `read-tree`.
            self.git.with_options("-c", "core.preloadIndex=false").run(
                "restore",
                "--staged",
                "--worktree",
                f"--source={tree}",
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
                stdin=join_with_nul(paths),
            )
        elif current_tree != tree:
            # Given two trees, git looks only at the files that differ.
            self.git.run("read-tree", "--reset", "-u", *filter(None, [current_tree]), tree)
        if current_tree != tree and self._is_sparse:
            self._include_changed_files(tree)
        if current_tree != tree and self._lfs_object_directory.is_dir():
            populate_lfs_files(self.git, self._lfs_object_directory, self._repository.root, self._worktree)
        self._tree = tree

    def _include_changed_files(self, tree: str) -> None:
        """Check out the files outside the sparse patterns in which `tree` differs from the user's HEAD."""
        changed_paths = {change.path for change in self._repository.list_changes("HEAD", tree)}
        if paths := join_with_nul(changed_paths & self.list_skipped()):
            self.git.run("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=paths)
            self.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=paths)

    def copy_to(self, file: Path) -> None:
        shutil.copy2(self._file, file)  # git needs the index's mtime to detect edits within the same second

    def list_untracked(self) -> list[str]:
        return [
            path.rstrip("/") for path in self.git.read_fields("ls-files", "-z", "--others", "--directory")
        ]

    def scan_worktree(self) -> WorktreeScan:
        listing = self.git.read_fields("ls-files", "-z", "-t", "--modified", "--others", "--directory")
        modified_paths = [line[2:] for line in listing if line[0] != "?"]
        untracked_paths = [line[2:].rstrip("/") for line in listing if line[0] == "?"]
        return WorktreeScan(modified_paths, untracked_paths)

    def list_new_files(
        self,
        untracked_paths: Sequence[str],
        move_git_directory: Callable[[Path], None],
        *,
        submodules: Collection[str] = (),
    ) -> list[str]:
        """Return the files below `untracked_paths` that are not ignored.

        A nested repository is returned as one path if it is in `submodules`. The `.git` of any other is
        passed to `move_git_directory`, so that its files become ordinary ones.
        """
        paths = untracked_paths if len(untracked_paths) <= _MAX_PATHSPEC_COUNT else ()
        # Nothing under them is tracked, so git need not read a large index.
        git = self.git.with_environment(GIT_INDEX_FILE=f"{self._file}.none") if paths else self.git
        while untracked_paths:
            new_files = git.read_fields(
                "ls-files",
                "-z",
                "--others",
                "--exclude-standard",
                *(f"--exclude={pattern}" for pattern in (*CACHE_PATTERNS, *NEVER_COMMITTED_PATTERNS)),
                "--",
                *paths,
            )
            nested_repositories = [
                path for path in new_files if path.endswith("/") and path[:-1] not in submodules
            ]
            if not nested_repositories:
                return [path.rstrip("/") for path in new_files]
            for path in nested_repositories:
                move_git_directory(self._worktree / path / ".git")
        return []

    def remove_replaced_entries(self, scan: WorktreeScan, submodules: Collection[str]) -> WorktreeScan:
        """Remove the entries of files that a directory, a symlink to one or a FIFO has replaced."""
        replaced_paths = {
            path
            for path in scan.modified_paths
            if (is_directory(absolute_path := self._worktree / path) and path not in submodules)
            or (absolute_path.is_fifo() and not absolute_path.is_symlink())
            or absolute_path.parent.resolve() != absolute_path.parent
        }
        if not replaced_paths:
            return scan
        self.remove_entries(replaced_paths)
        return WorktreeScan(
            [path for path in scan.modified_paths if path not in replaced_paths], self.list_untracked()
        )

    def remove_entries(self, paths: Collection[str]) -> None:
        self._tree = None
        self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=join_with_nul(paths))

    def write_tree(self, paths: Sequence[str]) -> str:
        """Update the entries of `paths` from the worktree, and return the resulting tree."""
        if paths or self._tree is None:
            self._tree = None
            self.git.run(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_with_nul(paths)
            )
            self._tree = self.git.read_output("write-tree")
        return self._tree

    def has_changes_before(
        self, scan: WorktreeScan, time_ns: int, is_expected: Callable[[str], bool]
    ) -> bool:
        """Whether a path in `scan` was last changed before `time_ns`."""
        paths = (
            self._worktree / path
            for path in (*scan.modified_paths, *scan.untracked_paths)
            if not is_expected(path)
        )
        return any(os.path.lexists(path) and path.lstat().st_ctime_ns < time_ns for path in paths)
