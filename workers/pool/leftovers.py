"""Retains the files that an agent wrote and a snapshot cannot contain."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.base.serialization import alias
from loomwork.workers.pool.ignore_rules import is_disposable, is_source_file, list_files, list_never_committed

LEFTOVERS_DIRECTORY = "leftovers"


@dataclass(frozen=True)
class ExcludedFiles:
    """The retained files that the user should know about. Paths are relative to `directory`."""

    directory: str = ""
    # Source files that an ignore rule excludes.
    source_paths: tuple[str, ...] = field(default=(), metadata=alias("sources"))
    # The subset of `source_paths` whose stem no tracked file has, so they are probably not compiler output.
    handwritten_source_paths: tuple[str, ...] = field(default=(), metadata=alias("handwritten_sources"))
    # Merge backups, editor files and agents' local settings.
    never_committed_paths: tuple[str, ...] = field(default=(), metadata=alias("never_committed"))


class ExcludedFileStore:
    """Moves ignored files and nested git directories from `worktree` to `directory`. Caches are deleted."""

    def __init__(self, worktree: Path, directory: Path) -> None:
        self._worktree = worktree
        self._directory = directory
        self.ignored_paths: list[str] = []

    def move_path(self, absolute_path: Path) -> None:
        target = self._directory / absolute_path.relative_to(self._worktree)
        if target.is_dir() and absolute_path.is_dir() and not absolute_path.is_symlink():
            for child in absolute_path.iterdir():  # `target` contains files that were retained earlier
                self.move_path(child)
            absolute_path.rmdir()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_path(target)
        if not os.access(absolute_path, os.W_OK, follow_symlinks=False):
            # Renaming a directory rewrites its `..` entry, which needs write permission.
            absolute_path.chmod(absolute_path.stat().st_mode | 0o200)
        shutil.move(absolute_path, target)

    def discard_path(self, absolute_path: str) -> None:
        path = Path(absolute_path)
        if path.is_relative_to(self._worktree):
            relative_path = path.relative_to(self._worktree).as_posix()
            if not is_disposable(self._worktree, relative_path):
                self.move_path(path)
                self.ignored_paths.append(relative_path)
        remove_path(absolute_path)

    def classify_files(self, list_tracked: Callable[[], Iterable[str]]) -> ExcludedFiles:
        if not self.ignored_paths:
            return ExcludedFiles()
        files = sorted(list_files(self._directory, self.ignored_paths))
        sources = [path for path in files if is_source_file(self._directory, path)]
        tracked_stems = set(map(_get_stem, list_tracked())) if sources else set()
        return ExcludedFiles(
            str(self._directory),
            tuple(sources),
            tuple(path for path in sources if _get_stem(path) not in tracked_stems),
            tuple(sorted(list_never_committed(files))),
        )


def _get_stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
