"""Removes idle worktrees of all projects, by age and by total size. All functions block.

A worktree without a lease or a pending snapshot contains nothing that a checkout and setup cannot recreate.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.base.state_directory import get_state_directory, get_worktree_root, is_trusted_root
from loomwork.workers.pool import origin, registration
from loomwork.workers.pool.pool import list_worktree_directories, lock_worktree
from loomwork.workers.pool.snapshots import has_pending_snapshot
from loomwork.workers.pool.usage import WorktreeUsage
from loomwork.workers.pool.worktree import WorktreeOptions, read_lease_record
from loomwork.workers.processes.tags import ProcessTag

_POOL_GLOBS = ("pool", "recheck-*")  # a killed recheck leaves its temporary pool
_TEAM_WORKTREE_GLOBS = ("team-worktrees/*/tree", "team-worktrees/*/parent")
_TRASH_PREFIX = "evicted-"
_REPORTED_FILE = "orphans-reported"


@dataclass(frozen=True)
class EvictionLimits:
    max_bytes: int
    max_idle_seconds: float


@dataclass(frozen=True)
class WorktreeRecord:
    base_directory: Path
    usage: WorktreeUsage
    size_bytes: int

    @property
    def project_directory(self) -> Path:
        return self.base_directory.parent.parent


@dataclass
class EvictionResult:
    removed_count: int = 0
    freed_bytes: int = 0
    remaining_bytes: int = 0
    # The directories with work whose repository was deleted, unless an earlier result listed them.
    new_orphan_paths: list[Path] = field(default_factory=list)


def list_worktree_records() -> list[WorktreeRecord]:
    """Return the slots and lanes of all projects, in the order of eviction. Nothing is written."""
    records = [record for pool_directory in _list_pools() for record in _read_pool(pool_directory)]
    # A run leases the lowest numbers first, so among the worktrees of one run those are kept longest.
    return sorted(records, key=lambda record: (record.usage.last_use_time, -_get_number(record)))


def list_orphan_paths() -> list[Path]:
    """Return the worktrees of deleted repositories that may contain the only copy of some work."""
    return [path for project in _list_deleted_projects() for path in _list_work_directories(project)]


def evict_worktrees(limits: EvictionLimits) -> EvictionResult:
    records, deleted_projects = list_worktree_records(), _list_deleted_projects()
    result = EvictionResult(remaining_bytes=sum(record.size_bytes for record in records))
    for record in sorted(records, key=lambda record: record.project_directory not in deleted_projects):
        should_remove = (
            record.project_directory in deleted_projects
            or time.time() - record.usage.last_use_time > limits.max_idle_seconds
            or result.remaining_bytes > limits.max_bytes
        )
        if should_remove or record.usage.size_bytes is None:
            with (
                suppress(OSError),
                lock_worktree(record.base_directory),
            ):  # a lock's `Timeout` is an `OSError`
                if WorktreeUsage.from_directory(record.base_directory) != record.usage:
                    continue  # a run has used it in the meantime
                if should_remove and not has_pending_snapshot(record.base_directory):
                    _move_to_trash(record.base_directory)
                    result.removed_count += 1
                    result.freed_bytes += record.size_bytes
                    result.remaining_bytes -= record.size_bytes
                elif record.usage.size_bytes is None:
                    usage = replace(record.usage, size_bytes=record.size_bytes, measurement_time=time.time())
                    usage.save_to_directory(record.base_directory)
    for pool_directory in _list_pools():
        for trash_directory in pool_directory.glob(f"{_TRASH_PREFIX}*"):
            with suppress(OSError):  # another process may be removing it too
                remove_path(trash_directory)
    for project_directory in deleted_projects:
        with suppress(OSError):
            result.new_orphan_paths += _retire_project(project_directory)
    return result


def _list_project_directories() -> list[Path]:
    roots = {get_worktree_root(), get_state_directory()}  # version 0.1.0 kept pools in the state directory
    return sorted(
        directory for root in roots if is_trusted_root(root) for directory in root.glob("projects/*/")
    )


def _list_pools(*project_directories: Path) -> list[Path]:
    directories = project_directories or _list_project_directories()
    return [pool for directory in directories for pattern in _POOL_GLOBS for pool in directory.glob(pattern)]


def _list_deleted_projects() -> list[Path]:
    return list(filter(origin.is_repository_deleted, _list_project_directories()))


def _read_pool(pool_directory: Path) -> Iterator[WorktreeRecord]:
    """Walk at most one worktree: those that lack a size have had the same checkout and setup."""
    measured_bytes = None
    for base_directory in list_worktree_directories(pool_directory):
        try:
            usage = WorktreeUsage.from_directory(base_directory)
        except OSError:
            continue
        if (size_bytes := usage.size_bytes) is None:
            size_bytes = measured_bytes = measured_bytes or usage.measure_size(base_directory)
        yield WorktreeRecord(base_directory, usage, size_bytes)


def _get_number(record: WorktreeRecord) -> int:
    suffix = record.base_directory.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def _move_to_trash(base_directory: Path) -> None:
    """Rename first, so that an interrupted removal cannot leave a partial worktree in the pool."""
    if lease_record := read_lease_record(base_directory):  # of a killed run, since the lock was free
        ProcessTag(lease_record.run_number).terminate_processes()
        remove_path(lease_record.temporary_directory)
    # Version 0.1.0 registered slots and lanes as linked worktrees.
    registration.remove_registration(
        base_directory / WorktreeOptions.from_directory(base_directory).relative_path
    )
    base_directory.rename(base_directory.with_name(f"{_TRASH_PREFIX}{secrets.token_hex(4)}"))


def _list_work_directories(project_directory: Path) -> list[Path]:
    slots = [
        base_directory / WorktreeOptions.from_directory(base_directory).relative_path
        for pool_directory in _list_pools(project_directory)
        for base_directory in list_worktree_directories(pool_directory)
        if has_pending_snapshot(base_directory)
    ]
    return [*slots, *(path for pattern in _TEAM_WORKTREE_GLOBS for path in project_directory.glob(pattern))]


def _retire_project(project_directory: Path) -> list[Path]:
    """Remove the empty pools of a deleted repository. Return its work directories, the first time only."""
    for pool_directory in _list_pools(project_directory):
        if not list_worktree_directories(pool_directory):
            remove_path(pool_directory)
    if work_directories := _list_work_directories(project_directory):
        was_reported = (project_directory / _REPORTED_FILE).exists()
        (project_directory / _REPORTED_FILE).touch()
        return [] if was_reported else work_directories
    if not _list_pools(project_directory):
        for name in (_REPORTED_FILE, origin.LINK_FILE):
            remove_path(project_directory / name)
        if not os.listdir(project_directory):  # under LOOMWORK_HOME, it is also the state directory
            project_directory.rmdir()
    return []
