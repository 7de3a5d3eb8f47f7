"""Records the files that setup created in a worktree, and restores them after each use.

Setup runs rarely, but no attempt may affect the next. Each artifact is therefore hard-linked into a backup
directory: added files are removed, and replaced or deleted ones are restored. A write in place changes the
backup too; setup then runs again, and that file's backup is a copy from then on.
"""

import json
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from loomwork.workers.base.files import is_directory, list_ancestors, remove_path, write_atomically

_DIRECTORY_SIGNATURE = "directory"
# Stored names, which the worktrees of released versions already use.
_MANIFEST_FILE = "supplies.json"
_BACKUP_DIRECTORY = "pristine"


def _compute_signature(path: str) -> str | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return _DIRECTORY_SIGNATURE
    if stat.S_ISLNK(status.st_mode):
        return f"link to {os.readlink(path)}"
    return f"{status.st_mode} {status.st_size} {status.st_mtime_ns}"


class SetupArtifacts:
    """The artifacts of one worktree. All paths are relative to `base_directory`."""

    def __init__(self, base_directory: Path) -> None:
        self._base_directory = base_directory
        self._manifest_path = base_directory / _MANIFEST_FILE
        self._backup_directory = base_directory / _BACKUP_DIRECTORY
        try:
            manifest = json.loads(self._manifest_path.read_bytes())
        except FileNotFoundError, ValueError:
            manifest = {}
        self.fingerprint: str | None = manifest.get("fingerprint")  # of the setup that created the artifacts
        self._signatures_by_path: dict[str, str] = manifest.get("signatures", {})
        self._paths_written_in_place: set[str] = set(manifest.get("written_in_place", ()))

    def is_unmodified(self, path: str) -> bool:
        return path in self._signatures_by_path and self._signatures_by_path[path] == _compute_signature(
            f"{self._base_directory}/{path}"
        )

    def record_files(
        self, roots: Iterable[str], fingerprint: str, *, preserved_paths: Collection[str]
    ) -> None:
        self.clear()
        for path, signature in self._walk_files(roots):
            if path in preserved_paths:
                continue
            self._signatures_by_path[path] = signature
            if signature != _DIRECTORY_SIGNATURE:
                self._link_or_copy(path, self._base_directory, self._backup_directory)
        self.fingerprint = fingerprint
        self._save_manifest()

    def clear(self) -> None:
        self.fingerprint, self._signatures_by_path = None, {}
        self._save_manifest()
        remove_path(self._backup_directory)

    def reset_files(
        self,
        roots: Iterable[str],
        *,
        preserved_paths: Collection[str],
        discard: Callable[[str], None] = remove_path,
    ) -> None:
        """Pass all files below `roots` to `discard`, except unmodified artifacts and `preserved_paths`."""
        preserved_directories = {directory for path in preserved_paths for directory in list_ancestors(path)}
        intact_paths = set()
        pending = list(roots)
        while pending:
            path = pending.pop()
            absolute_path = f"{self._base_directory}/{path}"
            signature = _compute_signature(absolute_path)
            if signature is None or path in preserved_paths:
                continue
            if signature == self._signatures_by_path.get(path) or (
                signature == _DIRECTORY_SIGNATURE and path in preserved_directories
            ):
                intact_paths.add(path)
                if signature == _DIRECTORY_SIGNATURE:
                    pending += (f"{path}/{name}" for name in os.listdir(absolute_path))
            else:
                discard(absolute_path)
        self._restore_files(sorted(self._signatures_by_path.keys() - intact_paths))

    def _restore_files(self, paths: Iterable[str]) -> None:
        corrupted_paths = set()
        for path in paths:
            absolute_path = f"{self._base_directory}/{path}"
            if os.path.lexists(absolute_path):  # it is tracked now
                continue
            if self._signatures_by_path[path] == _DIRECTORY_SIGNATURE:
                os.makedirs(absolute_path)
            elif _compute_signature(f"{self._backup_directory}/{path}") == self._signatures_by_path[path]:
                self._link_or_copy(path, self._backup_directory, self._base_directory)
            else:
                corrupted_paths.add(path)
        if corrupted_paths:
            self._paths_written_in_place |= corrupted_paths
            self.clear()

    def _walk_files(self, roots: Iterable[str]) -> Iterator[tuple[str, str]]:
        pending = list(roots)
        while pending:
            path = pending.pop()
            absolute_path = f"{self._base_directory}/{path}"
            if is_directory(absolute_path):
                pending += (f"{path}/{name}" for name in os.listdir(absolute_path))
            if signature := _compute_signature(absolute_path):
                yield path, signature

    def _link_or_copy(self, path: str, source_root: Path, target_root: Path) -> None:
        source, target = f"{source_root}/{path}", f"{target_root}/{path}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if path in self._paths_written_in_place or os.path.islink(source):
            shutil.copy2(source, target, follow_symlinks=False)
        else:
            os.link(source, target)

    def _save_manifest(self) -> None:
        manifest = {
            "fingerprint": self.fingerprint,
            "signatures": self._signatures_by_path,
            "written_in_place": sorted(self._paths_written_in_place),
        }
        write_atomically(self._manifest_path, json.dumps(manifest))
