"""Stores the original outputs as private, content-addressed gzip files."""

import fcntl
import gzip
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loomwork.compress.text.lines import read_blocks
from loomwork.workers.base.state_directory import ensure_private_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

_DAY_SECONDS = 24 * 60 * 60
RETENTION_DAYS = 30
_FULL_RESCAN_INTERVAL_SECONDS = 60
_USAGE_FILE = "usage"  # contains the used bytes and the time of the last scan; also serves as the lock
_DISK_BLOCK_BYTES = 4096


class RecallStore:
    """Safe to share between processes. Originals expire by age only; a full store rejects new ones."""

    def __init__(self, directory: Path | None = None, *, max_bytes: int = 1 << 30) -> None:
        self._configured_directory = directory
        self._max_bytes = max_bytes

    def get_path(self, recall_handle: str) -> Path:
        return self._ensure_directory() / f"{recall_handle}.gz"

    def save_original(self, recall_handle: str, original: IO[bytes]) -> bool:
        """Store `original` for RETENTION_DAYS. Return False if the store is full."""
        path = self.get_path(recall_handle)
        size_bytes = original.seek(0, os.SEEK_END)
        # The lock prevents a concurrent cleanup from removing the file based on its old timestamp.
        with _lock_file(path.with_name(_USAGE_FILE)):
            if _is_gzip_complete(path, size_bytes):
                path.touch()
                return True
        # Not `tempfile` and `shutil`: importing them takes longer than storing a typical output.
        temporary_path = path.with_name(f"{os.urandom(16).hex()}.new")
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as gzip_file:
                original.seek(0)
                gzip_file.writelines(read_blocks(original))
            with _lock_file(path.with_name(_USAGE_FILE)) as usage_descriptor:
                if not self._reserve_space(
                    usage_descriptor, path.parent, _compute_disk_usage(os.stat(temporary_path))
                ):
                    return False
                os.replace(temporary_path, path)
                return True
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary_path)

    def _ensure_directory(self) -> Path:
        if self._configured_directory is None:
            return ensure_private_directory("recall")
        self._configured_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._configured_directory

    def _reserve_space(self, usage_descriptor: int, directory: Path, size_bytes: int) -> bool:
        """Reserve `size_bytes` if they fit. The usage file caches the total, to avoid a directory scan."""
        try:
            used_bytes, scanned_at = map(int, os.pread(usage_descriptor, 64, 0).split())
        except ValueError:
            used_bytes, scanned_at = 0, 0
        now = int(time.time())
        is_over_capacity = used_bytes + size_bytes > self._max_bytes
        if abs(now - scanned_at) > (_FULL_RESCAN_INTERVAL_SECONDS if is_over_capacity else _DAY_SECONDS):
            used_bytes, scanned_at = _remove_expired_files(directory, now), now
        has_space = used_bytes + size_bytes <= self._max_bytes
        os.pwrite(usage_descriptor, b"%20d %20d\n" % (used_bytes + size_bytes * has_space, scanned_at), 0)
        return has_space


@contextmanager
def _lock_file(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _is_gzip_complete(path: Path, size_bytes: int) -> bool:
    """Detect truncation after a power failure: a complete gzip file ends with its uncompressed size."""
    try:
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            return int.from_bytes(file.read(), "little") == size_bytes % (1 << 32)
    except OSError:
        return False


def _remove_expired_files(directory: Path, now: int) -> int:
    """Remove expired originals and abandoned temporary files. Return the remaining disk usage in bytes."""
    used_bytes = 0
    for entry in os.scandir(directory):
        is_original = entry.name.endswith(".gz")
        if is_original or entry.name.endswith(".new"):
            with suppress(FileNotFoundError):
                file_status = entry.stat()
                if now - file_status.st_mtime > (RETENTION_DAYS if is_original else 1) * _DAY_SECONDS:
                    os.unlink(entry)
                elif is_original:
                    used_bytes += _compute_disk_usage(file_status)
    return used_bytes


def _compute_disk_usage(file_status: os.stat_result) -> int:
    """Return the file size rounded up to whole disk blocks."""
    return -(-file_status.st_size // _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES
