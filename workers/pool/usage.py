"""The size and last use of a worktree. They are recorded, so that eviction does not walk worktrees."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.serialization import deserialize, serialize

_USAGE_FILE = "usage.json"
_STAT_BLOCK_BYTES = 512
_MAX_MEASUREMENT_AGE_SECONDS = 86_400


@dataclass(frozen=True)
class WorktreeUsage:
    last_use_time: float
    creation_seconds: float = 0  # of the first checkout and setup
    cloned_bytes: int = 0  # shared with the user's checkout
    size_bytes: int | None = None  # excludes `cloned_bytes`; None until it is measured
    measurement_time: float = 0

    @classmethod
    def from_directory(cls, base_directory: Path) -> WorktreeUsage:
        """Raise `FileNotFoundError` if `base_directory` does not exist."""
        try:
            return deserialize(cls, json.loads((base_directory / _USAGE_FILE).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return cls(base_directory.stat().st_mtime)

    def save_to_directory(self, base_directory: Path) -> None:
        with suppress(OSError):  # eviction must also work on a full disk
            write_atomically(base_directory / _USAGE_FILE, json.dumps(serialize(self)))

    def with_last_use(self, use_time: float) -> WorktreeUsage:
        is_outdated = use_time - self.measurement_time > _MAX_MEASUREMENT_AGE_SECONDS
        return replace(self, last_use_time=use_time, size_bytes=None if is_outdated else self.size_bytes)

    def measure_size(self, base_directory: Path) -> int:
        return max(0, measure_directory_bytes(base_directory) - self.cloned_bytes)


def measure_directory_bytes(directory: Path) -> int:
    """Return the disk space of the files below `directory`. A file with several hard links counts once."""
    blocks_by_inode, pending = {}, [str(directory)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                blocks_by_inode[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return sum(blocks_by_inode.values()) * _STAT_BLOCK_BYTES
