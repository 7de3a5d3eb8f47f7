"""A user's skill library, accessed from a working directory that need not be in a git repository."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from loomwork.memory.database.cache import lock_directory
from loomwork.memory.skills.format import locations
from loomwork.memory.skills.format.contents import (
    SkillContents,
    has_contents,
    hash_contents,
    write_skill_directory,
)
from loomwork.memory.skills.storage.json_files import read_versioned_json, write_versioned_json
from loomwork.memory.skills.storage.records import SkillRunLog
from loomwork.memory.skills.storage.registry import SkillRegistry
from loomwork.memory.skills.storage.remote import (
    LONG_TIMEOUT_SECONDS,
    SHORT_TIMEOUT_SECONDS,
    SkillRemote,
    SkillRemoteError,
    is_inside_run,
)
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.base.state_directory import ensure_private_directory

_DIRECTORY_LIST_FILE = "folders.json"  # The registered skill directories and collections.
_BACKUP_DIRECTORY_NAME = "replaced"


@dataclass(frozen=True)
class SkillLibrarySettings:
    remote: str = ""
    is_run_push_enabled: bool = field(default=True, metadata=alias("push_runs"))

    @property
    def is_sharing_runs(self) -> bool:
        return bool(self.remote) and self.is_run_push_enabled


class Library:
    def __init__(self, directory: Path) -> None:
        self.working_directory = directory.resolve()
        self.project_root = locations.find_project_root(self.working_directory)

    @cached_property
    def library_directory(self) -> Path:
        return ensure_private_directory(locations.LIBRARY_DIRECTORY_NAME)

    @cached_property
    def registry(self) -> SkillRegistry:
        return SkillRegistry(self.library_directory / "registry.git")

    @cached_property
    def run_log(self) -> SkillRunLog:
        return SkillRunLog(self.library_directory)

    @property
    def drafts_directory(self) -> Path:
        return self.library_directory / "drafts"

    def resolve_path(self, raw_path: str) -> Path:
        return Path(os.path.normpath(self.working_directory / os.path.expanduser(raw_path)))

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        with lock_directory(self.library_directory):
            self.load_settings()  # Raises if the library has a newer format version.
            yield

    def load_settings(self) -> SkillLibrarySettings:
        return deserialize(
            SkillLibrarySettings,
            read_versioned_json(
                self.library_directory / "settings.json", **serialize(SkillLibrarySettings())
            ),
        )

    def save_settings(self, settings: SkillLibrarySettings) -> None:
        write_versioned_json(self.library_directory / "settings.json", serialize(settings))

    def create_remote(
        self, settings: SkillLibrarySettings | None = None, *, use_long_timeout: bool = True
    ) -> SkillRemote | None:
        settings = settings or self.load_settings()
        run_log = self.run_log if settings.is_run_push_enabled else None
        timeout_seconds = LONG_TIMEOUT_SECONDS if use_long_timeout else SHORT_TIMEOUT_SECONDS
        return (
            SkillRemote(self.registry, run_log, settings.remote, timeout_seconds) if settings.remote else None
        )

    def fetch_remote(self, *, use_long_timeout: bool = True) -> list[str]:
        """Fetch the remote, if any. Return failures as warnings, because the local registry stays usable."""
        return self._run_remote_steps([SkillRemote.fetch], use_long_timeout=use_long_timeout)

    def push_pending(self, *, is_fetched: bool = False) -> list[str]:
        """Push pending versions and events. Return failures as warnings, because the next push retries."""
        return self._run_remote_steps(
            [SkillRemote.push] if is_fetched else [SkillRemote.fetch, SkillRemote.push],
            use_long_timeout=False,
        )

    def _run_remote_steps(
        self, steps: Sequence[Callable[[SkillRemote], None]], *, use_long_timeout: bool
    ) -> list[str]:
        if not (remote := self.create_remote(use_long_timeout=use_long_timeout)) or is_inside_run():
            return []
        try:
            with self.acquire_lock():
                for step in steps:
                    step(remote)
        except SkillRemoteError as error:
            return [*remote.warnings, str(error)]
        return remote.warnings

    def load_registered_directories(self) -> tuple[dict[str, str], list[str]]:
        """Return each skill directory's base commit, most recently registered last, and the collections.

        The base commit is the last version that the directory was equal to. A collection is a directory
        registered by `scan`.
        """
        stored = read_versioned_json(self.library_directory / _DIRECTORY_LIST_FILE, bases={}, collections=[])
        return stored["bases"], stored["collections"]

    def register_directory(
        self, directory: Path, base_commit: str = "", *, is_collection: bool = False
    ) -> None:
        """Register `directory` as a skill or a collection. The caller must hold the library lock."""
        base_commits_by_path, collections = self.load_registered_directories()
        path = str(directory.resolve())
        if is_collection:
            collections = list(dict.fromkeys([*collections, path]))
        else:
            base_commits_by_path.pop(path, None)
            base_commits_by_path[path] = base_commit
        write_versioned_json(
            self.library_directory / _DIRECTORY_LIST_FILE,
            {"bases": base_commits_by_path, "collections": collections},
        )

    def move_to_backup(self, path: Path) -> Path:
        """Move `path`, which the user asked to replace, into the library and return its new location."""
        (backup_directory := self.library_directory / _BACKUP_DIRECTORY_NAME).mkdir(exist_ok=True)
        return Path(shutil.move(path, Path(tempfile.mkdtemp(dir=backup_directory, prefix=""), path.name)))

    def ensure_cached_copy(self, name: str, contents: SkillContents) -> Path:
        """Return a directory with `contents` for agents and commands to use, rewriting it if modified."""
        directory = self.library_directory / "copies" / hash_contents(contents)[:16] / name
        with lock_directory(self.library_directory / "copies"):
            if not has_contents(directory, contents):
                write_skill_directory(directory, contents)
        return directory
