"""Applies the disk settings to all projects' worktrees, and describes the result. All functions block."""

from contextlib import suppress
from pathlib import Path

from pydantic import ByteSize

from loomwork.memory.project import Project
from loomwork.orchestrator.executors.pools import get_check_store
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import format_count
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.eviction import (
    EvictionLimits,
    EvictionResult,
    evict_worktrees,
    list_orphan_paths,
    list_worktree_records,
)
from loomwork.workers.pool.usage import measure_directory_bytes


def apply_pool_limits(settings: Settings) -> EvictionResult:
    return evict_worktrees(EvictionLimits(settings.pool_max_size, settings.pool_max_idle))


def describe_eviction(result: EvictionResult) -> list[str]:
    notices = [f"Kept {describe_orphan(path)}." for path in result.new_orphan_paths]
    if result.removed_count:
        worktrees = format_count(result.removed_count, "idle worktree")
        notices.append(
            f"Removed {worktrees} ({format_size(result.freed_bytes)}). "
            "The settings pool-max-size and pool-max-idle set the limits."
        )
    return notices


def describe_disk_usage(settings: Settings, checkout: Path) -> str:
    records, project = list_worktree_records(), None
    with suppress(InvalidRequestError):  # outside a repository
        project = Project.find_for_repository(Repository.from_directory(checkout.resolve()))
    parts = [
        f"{len(records)} in all projects use {format_size(sum(record.size_bytes for record in records))} "
        f"of at most {format_size(settings.pool_max_size)}"
    ]
    if project:
        name = project.state_directory.name
        sizes = [record.size_bytes for record in records if record.project_directory.name == name]
        cache_bytes = measure_directory_bytes(get_check_store(project).directory)
        parts.append(
            f"this project has {len(sizes)} that use {format_size(sum(sizes))}, "
            f"and a check cache of {format_size(cache_bytes)}"
        )
    return "; ".join([*parts, *(f"kept {describe_orphan(path)}" for path in list_orphan_paths())])


def describe_orphan(path: Path) -> str:
    return f"{path}: its repository was deleted, and it may contain the only copy of some work"


def format_size(byte_count: int) -> str:
    return ByteSize(byte_count).human_readable(decimal=True, separator=" ")
