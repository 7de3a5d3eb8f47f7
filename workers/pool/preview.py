"""Reads the work of an attempt that is still running, without changing its slot or the repository."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.git.client import Git, join_with_nul
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.ignore_rules import is_cache_path
from loomwork.workers.pool.snapshots import has_pending_snapshot, read_pending_snapshot
from loomwork.workers.pool.template import WorktreeTemplate
from loomwork.workers.pool.worktree import INDEX_FILE, Worktree

_MAX_FILE_BYTES = 50 * 2**20
_MIN_ATTEMPT_AGE_SECONDS = 1.0  # attempts that start together have no changes to read
# Reading a slot scans all its files, so in a large repository an attempt must be older to be worth that.
_INDEX_BYTES_PER_AGE_SECOND = 500_000  # about 5,000 files


class SlotPreviewer:
    """Writes its objects to `scratch_directory`, where only `self.repository` can read them."""

    def __init__(self, repository: Repository, pool_directory: Path, scratch_directory: Path) -> None:
        self._pool_directory = pool_directory
        self._scratch_directory = scratch_directory
        self._lock = threading.Lock()
        object_directory = scratch_directory / "objects"
        (object_directory / "info").mkdir(parents=True)
        (object_directory / "info" / "alternates").write_bytes(bytes(repository.common_dir / "objects"))
        self.repository = replace(
            repository, git=repository.git.with_environment(GIT_OBJECT_DIRECTORY=str(object_directory))
        )

    def capture_slot(self, ref: str) -> tuple[str, str] | None:
        """Return the parent commit and the current tree of the slot whose snapshot will be `ref`, if any."""
        for base_directory in self._pool_directory.glob("slot-*/"):
            # The slot may be released, or be preparing its next attempt, at any moment.
            with suppress(FileNotFoundError, ValueError), self._lock:
                if (pending_snapshot := read_pending_snapshot(base_directory)).ref == ref:
                    tree = self._write_tree(Worktree(self._template, base_directory))
                    return pending_snapshot.parent_commit, tree
        return None

    @cached_property
    def _template(self) -> WorktreeTemplate:
        return WorktreeTemplate(self.repository)

    def _write_tree(self, slot: Worktree) -> str:
        # A copy of the slot's index has its cached stat data, so only the changed files are read.
        index_path = self._scratch_directory / "index"
        slot.index.copy_to(index_path)
        git = slot.index.git.with_environment(GIT_INDEX_FILE=str(index_path))
        paths = _list_changed_paths(slot, git)
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_with_nul(paths))
        return git.read_output("write-tree", "--missing-ok")


@dataclass(frozen=True)
class SlotRegistration:
    owner: str
    base_directory: Path
    ref: str  # of the attempt's snapshot, which identifies the attempt
    first_read_time: float


class SlotChangeReader:
    """Lists the paths that running attempts have changed. It writes no index and no object."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._registrations_by_directory: dict[Path, SlotRegistration] = {}

    def register_slot(self, owner: str, slot_directory: Path) -> None:
        """Associate `owner` with the attempt that is starting in `slot_directory`, until it ends."""
        if base_directory := next(filter(has_pending_snapshot, slot_directory.parents), None):
            ref = read_pending_snapshot(base_directory).ref
            index_bytes = (base_directory / INDEX_FILE).stat().st_size
            min_age_seconds = max(_MIN_ATTEMPT_AGE_SECONDS, index_bytes / _INDEX_BYTES_PER_AGE_SECOND)
            self._registrations_by_directory[base_directory] = SlotRegistration(
                owner, base_directory, ref, time.monotonic() + min_age_seconds
            )

    def list_slots(self, owner: str) -> list[SlotRegistration]:
        """Return the slots of `owner` that may have changes. This method does not block."""
        return [
            registration
            for registration in list(self._registrations_by_directory.values())
            if registration.owner == owner and registration.first_read_time <= time.monotonic()
        ]

    def list_changed_paths(self, owner: str) -> list[str]:
        paths: list[str] = []
        for registration in self.list_slots(owner):
            # The attempt may end, and the slot be reset, at any moment.
            with suppress(OSError, ValueError, InfrastructureError):
                if _is_running(registration):
                    slot = Worktree(self._template, registration.base_directory)
                    slot_paths = _list_changed_paths(slot, slot.index.git)
                    paths += slot_paths if _is_running(registration) else []
        return list(dict.fromkeys(paths))

    @cached_property
    def _template(self) -> WorktreeTemplate:
        return WorktreeTemplate(self._repository)


def _is_running(registration: SlotRegistration) -> bool:
    return read_pending_snapshot(registration.base_directory).ref == registration.ref


def _list_changed_paths(slot: Worktree, git: Git) -> list[str]:
    # Each line has a status letter, a space and a path. The letter of an untracked file is `?`.
    lines = git.read_fields("ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard")
    new_paths = [
        path
        for path in (line[2:] for line in lines if line[0] == "?")
        if not (path.endswith("/") or is_cache_path(path) or slot.is_provided(path))
        and _is_small_file(slot.path / path)
    ]
    return [*(line[2:] for line in lines if line[0] != "?"), *new_paths]


def _is_small_file(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.lstat().st_size <= _MAX_FILE_BYTES
    return False
