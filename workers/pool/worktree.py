"""One worktree of the pool. The caller must hold its lock. All methods block."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.workers.base.files import (
    list_ancestors,
    make_directories_writable,
    remove_path,
    write_atomically,
)
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.environment import ProjectScope, build_project_environment
from loomwork.workers.environment.overlay import STAMP_FILE
from loomwork.workers.git.client import Git, GitCommandError, get_clean_environment
from loomwork.workers.pool import registration, submodule_state
from loomwork.workers.pool.clones import can_clone_checkout, clone_tracked_files
from loomwork.workers.pool.includes import copy_included_files
from loomwork.workers.pool.index import PrivateIndex
from loomwork.workers.pool.path_dependencies import count_levels, create_links
from loomwork.workers.pool.private_git import reset_private_git_dir
from loomwork.workers.pool.setup_artifacts import SetupArtifacts
from loomwork.workers.pool.submodules import check_out_submodules, list_checked_out_submodules
from loomwork.workers.pool.template import WorktreeTemplate
from loomwork.workers.pool.tree_layout import TreeLayout
from loomwork.workers.pool.usage import WorktreeUsage

_TREE_DIRECTORY = "tree"
_PARENT_DIRECTORY = "parent"
_OPTIONS_FILE = "options.json"
_ENVIRONMENT_DIRECTORY = "env"
INDEX_FILE = "index"
LEASE_FILE = "tenant.json"  # contains a `LeaseRecord`; the name is that of released versions


@dataclass(frozen=True)
class LeaseRecord:
    """The run that has leased a worktree. The record stays on disk until that run ends the lease."""

    run_number: int = field(metadata=alias("run"))  # of the run's `ProcessTag`
    temporary_directory: str = field(metadata=alias("temp"))  # the run's TMPDIR for this worktree


def read_lease_record(base_directory: Path) -> LeaseRecord | None:
    try:
        return deserialize(LeaseRecord, json.loads((base_directory / LEASE_FILE).read_bytes()))
    except FileNotFoundError, ValueError:
        return None


@dataclass(frozen=True)
class WorktreeOptions:
    """The properties of a worktree that cannot change unless it is recreated."""

    level_count: int = 0  # private parent directories, which contain the links to path dependencies
    sparse_patterns: str | None = None

    @classmethod
    def from_directory(cls, base_directory: Path) -> WorktreeOptions:
        try:
            return deserialize(cls, json.loads((base_directory / _OPTIONS_FILE).read_bytes()))
        except FileNotFoundError, ValueError:
            return cls()

    @property
    def relative_path(self) -> str:
        return f"{_PARENT_DIRECTORY}/" * self.level_count + _TREE_DIRECTORY


class Worktree:
    def __init__(self, template: WorktreeTemplate, base_directory: Path, *, is_linked: bool = False) -> None:
        """A linked worktree shares the user's refs and config. Any other has a private git directory."""
        self.repository = template.repository
        self.settings = template.settings
        self.base_directory = base_directory
        self.environment_directory = base_directory / _ENVIRONMENT_DIRECTORY  # contains the virtualenv
        self.included_files = template.included_files
        self.dependency_paths = frozenset[Path]()  # the path dependencies of the last checkout
        self.scope = ProjectScope()
        self.setup_artifacts = SetupArtifacts(base_directory)
        self.usage = WorktreeUsage(time.time())
        self.ready_time = 0.0  # the event loop's time when the current lease began, or its setup ended
        self._template = template
        self._is_linked = is_linked
        self._set_options(WorktreeOptions.from_directory(base_directory))
        # Version 0.1.0 registered slots and lanes too. They stay linked until their work is saved.
        self.linked_git_dir = registration.find_git_dir(self.repository, self.path)
        self._layout = TreeLayout()
        self._initial_index_identity: tuple[int, int] | None = None
        self._variables: dict[str, str] = {}
        self._is_overlay_checked = False

    def _set_options(self, options: WorktreeOptions) -> None:
        self._options = options
        self.path = self.base_directory / options.relative_path
        self.index = PrivateIndex(self.settings, self.path, self.base_directory / INDEX_FILE)

    @property
    def git_dir(self) -> Path:
        return self.linked_git_dir or self.base_directory / "git"

    @property
    def git(self) -> Git:
        """Git with the worktree's own HEAD and index, even if its `.git` file was replaced."""
        git = self.repository.git.with_directory(self.path)
        return git.with_options(f"--git-dir={self.git_dir}", f"--work-tree={self.path}")

    def unregister(self) -> None:
        if self.linked_git_dir:
            registration.unregister_worktree(self.repository, self.path)
            self.linked_git_dir = None

    @property
    def submodules(self) -> Mapping[str, str]:
        return self._layout.commits_by_submodule

    def begin_lease(self, run_number: int, first_port: int) -> None:
        self.usage = WorktreeUsage.from_directory(self.base_directory)
        # In the system's temporary directory, because a socket path is limited to about 100 bytes.
        temporary_directory = tempfile.mkdtemp(prefix="loomwork-")
        lease_record = LeaseRecord(run_number, temporary_directory)
        write_atomically(self.base_directory / LEASE_FILE, json.dumps(serialize(lease_record)))
        self._variables = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temporary_directory)
        self._variables |= {"LOOMWORK_PORT": str(first_port)}

    def end_lease(self) -> None:
        if lease_record := read_lease_record(self.base_directory):
            remove_path(lease_record.temporary_directory)
        remove_path(self.base_directory / LEASE_FILE)

    def build_project_environment(self) -> dict[str, str]:
        self.environment_directory.mkdir(exist_ok=True)
        return build_project_environment(
            get_clean_environment(), self.repository.root, self.path, self.environment_directory, self.scope
        )

    def build_environment(self, *, has_port: bool = True) -> dict[str, str]:
        environment = self.build_project_environment() | self._variables
        if has_port and "LOOMWORK_PORT" in self._variables:
            environment["PORT"] = self._variables["LOOMWORK_PORT"]
        # Husky's install step would write to the config that a linked worktree shares with the user.
        return environment | ({"HUSKY": "0"} if self._is_linked else {})

    def check_out(self, commit: str, tree: str) -> None:
        """Set HEAD to `commit`, and leave only the files of `tree`, setup's artifacts and included files."""
        try:
            self._check_out(commit, tree)
        except GitCommandError, OSError:
            # All work in the worktree has been saved, so a corrupt one can be recreated.
            self.remove_files()
            self._check_out(commit, tree)

    def remove_files(self) -> None:
        self.unregister()
        self.base_directory.mkdir(parents=True, exist_ok=True)
        self.setup_artifacts.clear()
        self.index.invalidate()
        for name in (_TREE_DIRECTORY, _PARENT_DIRECTORY, INDEX_FILE, "git", submodule_state.BACKUP_DIRECTORY):
            remove_path(self.base_directory / name)

    def reset_git_dir(self, commit: str) -> None:
        """Detach HEAD at `commit`, and give the worktree an index that matches its files."""
        if self._is_linked:
            self.linked_git_dir = registration.register_worktree(self.repository, self.path, commit)
        else:
            reset_private_git_dir(self.settings, self.git_dir, commit)
        remove_path(self.path / ".git")
        (self.path / ".git").write_bytes(b"gitdir: " + os.fsencode(self.git_dir) + b"\n")
        self.index.copy_to(self.git_dir / "index")
        self._initial_index_identity = self._get_index_identity()

    def _check_out(self, commit: str, tree: str) -> None:
        previous_submodules = self.submodules
        self.update_layout(tree)
        links = self._template.find_links(self._layout)
        # These become read-only for agents, which must still be able to write to the home directory.
        self.dependency_paths = frozenset(
            target.resolve() for target in links.values() if not Path.home().is_relative_to(target)
        )
        level_count = max(count_levels(links), self._options.level_count)
        options = WorktreeOptions(level_count, self.settings.sparse_patterns)
        if options != self._options or not self.path.is_dir():
            self.remove_files()
            write_atomically(self.base_directory / _OPTIONS_FILE, json.dumps(serialize(options)))
            self._set_options(options)
            self.path.mkdir(parents=True)
            can_clone = can_clone_checkout(self.settings, self.base_directory)
            cloned_bytes = clone_tracked_files(self.settings, self.index.git, tree) if can_clone else 0
            self.usage = WorktreeUsage(time.time(), cloned_bytes=cloned_bytes)
        create_links(links, self.repository.root, self.path, level_count)
        was_synchronized = self.index.is_synchronized
        if not was_synchronized:
            self.index.invalidate()
        self.index.check_out(tree)
        self.reset_git_dir(commit)
        if not was_synchronized or previous_submodules.keys() - self.submodules.keys():
            self.remove_untracked(self.index.list_untracked())
        check_out_submodules(
            self.repository.git, self.submodules, self.repository.root, self.path, self.base_directory
        )
        copy_included_files(self.included_files, self.repository.root, self.path)

    def back_up_submodule_state(self) -> None:
        """Make the git state that setup left in submodules the one that each checkout restores."""
        remove_path(self.base_directory / submodule_state.BACKUP_DIRECTORY)
        for submodule in list_checked_out_submodules(self.repository.git, self.submodules, self.path):
            submodule_state.reset_submodule_state(submodule, self.base_directory)

    def has_git_activity(self) -> bool:
        """Whether the worktree's own index or reflog has been written since the checkout."""
        return self._get_index_identity() != self._initial_index_identity or (self.git_dir / "logs").exists()

    def _get_index_identity(self) -> tuple[int, int] | None:
        if not (self.git_dir / "index").exists():
            return None
        status = (self.git_dir / "index").stat()
        return status.st_ino, status.st_mtime_ns

    def update_layout(self, tree: str) -> None:
        self._layout = self._template.compute_layout(tree, self._layout)

    def clear_for_setup(self) -> None:
        self.setup_artifacts.clear()
        self.remove_untracked(self.index.list_untracked())

    def record_setup_artifacts(self, fingerprint: str, tree: str, *, has_run_setup: bool) -> None:
        untracked_paths = []
        if has_run_setup:
            self.revert_tracked_changes(tree)
            untracked_paths = self.index.list_untracked()
        self.setup_artifacts.record_files(
            self._list_artifact_roots(untracked_paths),
            fingerprint,
            preserved_paths=self._prefix_tree_path(self.included_files),
        )

    def update_overlay_once(self) -> bool:
        """Follow changes to the user's Python since setup. Return whether the overlay was updated."""
        if self._is_overlay_checked:
            return False
        self._is_overlay_checked = True
        self.build_project_environment()
        stamp = f"{_ENVIRONMENT_DIRECTORY}/{STAMP_FILE}"
        return (self.base_directory / stamp).exists() and not self.setup_artifacts.is_unmodified(stamp)

    def revert_tracked_changes(self, tree: str) -> None:
        self.index.invalidate()
        self.index.check_out(tree)

    def is_provided(self, path: str) -> bool:
        """Whether `path` is an included file or an unmodified artifact of setup."""
        return path in self.included_files or self.setup_artifacts.is_unmodified(
            f"{self._options.relative_path}/{path}"
        )

    def is_expected(self, path: str) -> bool:
        """Whether the untracked file or directory `path` belongs in a fresh worktree."""
        return self.is_provided(path) or any(
            path in list_ancestors(included) for included in self.included_files
        )

    def remove_untracked(
        self,
        untracked_paths: Collection[str],
        *,
        preserved_paths: Collection[str] = (),
        discard: Callable[[str], None] = remove_path,
    ) -> None:
        """Pass `untracked_paths` to `discard`, except `preserved_paths`, and restore setup's artifacts."""
        # Git never lists a `.git` inside a tracked directory.
        root, candidates = str(self.path), (f"{directory}/.git" for directory in self._layout.directories)
        nested_git_paths = [
            path for path in candidates if os.access(f"{root}/{path}", os.F_OK, follow_symlinks=False)
        ]
        roots, prefixed_preserved_paths = (
            self._list_artifact_roots([*untracked_paths, *nested_git_paths]),
            self._prefix_tree_path([*preserved_paths, *self.included_files]),
        )
        try:
            self.setup_artifacts.reset_files(roots, preserved_paths=prefixed_preserved_paths, discard=discard)
        except PermissionError:
            make_directories_writable(self.base_directory)
            self.setup_artifacts.reset_files(roots, preserved_paths=prefixed_preserved_paths, discard=discard)
        if temporary_directory := self._variables.get("TMPDIR"):
            os.makedirs(temporary_directory, mode=0o700, exist_ok=True)
            for name in os.listdir(temporary_directory):
                remove_path(os.path.join(temporary_directory, name))

    def _list_artifact_roots(self, paths: Collection[str]) -> list[str]:
        return [_ENVIRONMENT_DIRECTORY, *self._prefix_tree_path(paths)]

    def _prefix_tree_path(self, paths: Collection[str]) -> set[str]:
        return {f"{self._options.relative_path}/{path}" for path in paths}
