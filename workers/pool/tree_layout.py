"""The directories, submodules and external references of a tree."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from loomwork.workers.git.client import Git
from loomwork.workers.git.models import DIRECTORY_MODE
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.path_dependencies import find_external_paths, is_manifest, resolve_external_path

_SUBMODULE_MODE, _SYMLINK_MODE = "160000", "120000"


@dataclass(frozen=True)
class TreeLayout:
    tree: str | None = None
    directories: frozenset[str] = frozenset()
    commits_by_submodule: Mapping[str, str] = field(default_factory=dict)
    blobs_by_manifest: Mapping[str, str] = field(default_factory=dict)
    blobs_by_symlink: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_tree(cls, tree: str, git: Git) -> TreeLayout:
        lines = (line.split("\t", 1) for line in git.read_fields("ls-tree", "-rtz", "--full-tree", tree))
        return cls()._replace_entries(
            tree, (), ((path, header[:6], header.rpartition(" ")[2]) for header, path in lines)
        )

    def compute_for_tree(self, tree: str, repository: Repository) -> TreeLayout:
        """Return the layout of `tree`. Only the entries that differ from this layout's tree are read."""
        if not self.tree:
            return self.from_tree(tree, repository.git)
        if tree == self.tree:
            return self
        changes = repository.list_changes(self.tree, tree, has_directories=True)
        return self._replace_entries(
            tree,
            [change.path for change in changes],
            ((change.path, change.after.mode, change.after.blob) for change in changes if change.after),
        )

    def _replace_entries(
        self, tree: str, removed_paths: Collection[str], added_entries: Iterable[tuple[str, str, str]]
    ) -> TreeLayout:
        """Each of `added_entries` is a path, a mode and an object id."""
        directories = set(self.directories.difference(removed_paths))
        submodules, manifests, symlinks = (
            dict(self.commits_by_submodule),
            dict(self.blobs_by_manifest),
            dict(self.blobs_by_symlink),
        )
        for path in removed_paths:
            for objects in (submodules, manifests, symlinks):
                objects.pop(path, None)
        for path, mode, object_id in added_entries:
            if mode == DIRECTORY_MODE:
                directories.add(path)
            elif mode == _SUBMODULE_MODE:
                submodules[path] = object_id
            elif mode == _SYMLINK_MODE:
                symlinks[path] = object_id
            elif is_manifest(path):
                manifests[path] = object_id
        return TreeLayout(tree, frozenset(directories), submodules, manifests, symlinks)


class ExternalPathCache:
    """The paths outside the repository that manifests and symlinks name. Each blob is read once."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._paths_by_file: dict[tuple[str, str], list[str]] = {}

    def list_paths(self, layout: TreeLayout, skipped_paths: frozenset[str]) -> tuple[list[str], list[str]]:
        """Return the paths in manifests, and the symlink targets. Files in `skipped_paths` are not read."""
        manifests, symlinks = (
            [file for file in files.items() if file[0] not in skipped_paths]
            for files in (layout.blobs_by_manifest, layout.blobs_by_symlink)
        )
        if unread_files := [file for file in (*manifests, *symlinks) if file not in self._paths_by_file]:
            contents_by_blob = self._repository.read_blobs({blob for _, blob in unread_files})
            for path, blob in unread_files:
                self._paths_by_file[path, blob] = (
                    resolve_external_path(path, os.fsdecode(contents_by_blob[blob]))
                    if path in layout.blobs_by_symlink
                    else list(find_external_paths(path, contents_by_blob[blob]))
                )
        return (
            [path for file in manifests for path in self._paths_by_file[file]],
            [path for file in symlinks for path in self._paths_by_file[file]],
        )
