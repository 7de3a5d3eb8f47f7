"""Reports which files of a directory tree have changed, so that a long-lived process need not scan them."""

import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loomwork.memory.files.inotify import Inotify

# On any other file system, such as NFS, FUSE or 9p, another machine can change a file without an event.
_LOCAL_FILE_SYSTEMS = frozenset({"bcachefs", "btrfs", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"})
_MAX_WATCH_SHARE = 0.1  # of `max_user_watches`, which the user's editor and build tools also need


class DirectoryMonitor:
    """When `read_changes` returns None, the caller must scan the files and then call `update_watches`.

    If events cannot be relied on, the monitor disables itself, and `read_changes` always returns None.
    It is not thread-safe.
    """

    def __init__(self, root: Path, *, is_enabled: bool = True) -> None:
        self._root = root
        self._is_enabled = is_enabled
        self._is_first_scan = True
        self._inotify: Inotify | None = None
        self._root_id: tuple[int, int] | None = None
        self._prefixes_by_watch: dict[int, str] = {}
        self._excluded_prefixes: Set[str] = frozenset()
        self._are_watches_outdated = True
        self._has_new_watches = False  # their files may have changed between the caller's scan and the watch

    @property
    def is_active(self) -> bool:
        return self._inotify is not None

    def read_changes(self) -> set[str] | None:
        """Return the relative paths of the files changed since the previous call, or None if unknown."""
        if not self._inotify:
            return None
        paths = set()
        for event in self._inotify.read_events():
            if event.is_overflow:
                self._remove_watches(self._inotify, self._prefixes_by_watch.keys())
                self._prefixes_by_watch, self._are_watches_outdated = {}, True
            elif (prefix := self._prefixes_by_watch.get(event.watch_descriptor)) is None:
                continue
            elif event.is_about_directory:
                self._are_watches_outdated = True
            else:
                paths.add(prefix + event.name)
        if any(_is_hard_link(f"{self._root}/{path}") for path in paths):
            self._disable_monitoring()
        self._are_watches_outdated |= self._root_id != _get_directory_id(self._root)
        has_new_watches, self._has_new_watches = self._has_new_watches, False
        return None if has_new_watches or self._are_watches_outdated or not self._inotify else paths

    def update_watches(self, excluded_prefixes: Set[str] = frozenset()) -> None:
        """Watch every directory except `excluded_prefixes`, which are relative paths that end in a slash."""
        if self._is_first_scan:  # a command that makes only one query would not benefit
            self._is_first_scan = False
        elif self._is_enabled and (
            self._are_watches_outdated or excluded_prefixes != self._excluded_prefixes
        ):
            self._excluded_prefixes = excluded_prefixes
            try:
                self._watch_tree()
            except OSError:
                self._disable_monitoring()

    def _watch_tree(self) -> None:
        from loomwork.memory.files.inotify import Inotify

        self._inotify = inotify = self._inotify or Inotify()
        self._root_id = _get_directory_id(self._root)
        _require_local_file_systems(self._root.resolve())
        prefixes_by_watch, pending_prefixes = dict[int, str](), [""]
        while pending_prefixes:
            if len(prefixes_by_watch) >= _MAX_WATCH_SHARE * inotify.max_user_watches:
                raise OSError(f"{self._root} has over {len(prefixes_by_watch):,} directories.")
            prefix = pending_prefixes.pop()
            with suppress(FileNotFoundError, NotADirectoryError):  # its parent's watch reports the removal
                # The watch comes first, so that each subdirectory is either listed or reported.
                prefixes_by_watch[watch := inotify.add_watch(f"{self._root}/{prefix}")] = prefix
                self._has_new_watches |= (is_new := watch not in self._prefixes_by_watch)
                for entry in list(os.scandir(f"{self._root}/{prefix}")):
                    if not entry.is_dir(follow_symlinks=False):
                        if is_new and _is_hard_link(entry.path):
                            raise OSError(f"{entry.path} has several hard links.")
                    elif (child_prefix := f"{prefix}{entry.name}/") not in self._excluded_prefixes:
                        pending_prefixes.append(child_prefix)
        self._remove_watches(inotify, self._prefixes_by_watch.keys() - prefixes_by_watch.keys())
        self._prefixes_by_watch, self._are_watches_outdated = prefixes_by_watch, False

    @staticmethod
    def _remove_watches(inotify: Inotify, watch_descriptors: Set[int]) -> None:
        for watch_descriptor in watch_descriptors:
            inotify.remove_watch(watch_descriptor)

    def _disable_monitoring(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._is_enabled = None, False


def _get_directory_id(path: Path) -> tuple[int, int] | None:
    """Identify the directory at `path`. Replacing one of its ancestors causes no event."""
    with suppress(OSError):
        return (stat_result := path.stat()).st_dev, stat_result.st_ino
    return None


def _is_hard_link(path: str) -> bool:
    """Return whether `path` has another name. A write through that name causes no event for `path`."""
    with suppress(OSError):
        return os.lstat(path).st_nlink > 1 and not os.path.isdir(path)
    return False


def _require_local_file_systems(root: Path) -> None:
    """Raise `OSError` unless `root` and all mounts inside it are directories on local file systems."""
    import psutil

    types_by_mount = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    root_mount = next((path for path in (root, *root.parents) if path in types_by_mount), root)
    for path in (root_mount, *(path for path in types_by_mount if path.is_relative_to(root))):
        if types_by_mount.get(path) not in _LOCAL_FILE_SYSTEMS or not path.is_dir():
            raise OSError(f"{path} is not a directory on a local file system.")
