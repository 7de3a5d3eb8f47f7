"""Reads both versions of a change's files from git, within size limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from loomwork.workers.git.models import TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository

MAX_FILE_BYTES = 50 * 10**6
_BATCH_BYTES = 8 * 2**20


@dataclass(frozen=True)
class ChangedContent:
    """A version is None if the file does not exist, and empty if it is in `unread_entries`."""

    change: TreeChange
    before: bytes | None
    after: bytes | None
    unread_entries: tuple[TreeEntry, ...] = ()  # submodules, and the versions that exceed a limit

    @property
    def path(self) -> str:
        return self.change.path


def list_entries(change: TreeChange) -> list[TreeEntry]:
    return [entry for entry in (change.before, change.after) if entry]


def has_submodule(change: TreeChange) -> bool:
    return any(entry.is_submodule for entry in list_entries(change))


def read_changed_files(
    repository: Repository,
    changes: Sequence[TreeChange],
    max_file_bytes: int = MAX_FILE_BYTES,
    max_total_bytes: float = float("inf"),
) -> Iterator[ChangedContent]:
    """Yield the content of each of `changes`. `max_total_bytes` is spent on the smallest versions first."""
    blobs = {entry.blob for change in changes for entry in list_entries(change) if not entry.is_submodule}
    all_sizes = repository.get_blob_sizes(blobs) if blobs else {}
    sorted_sizes = sorted((size, blob) for blob, size in all_sizes.items() if size <= max_file_bytes)
    total_sizes = accumulate(size for size, _ in sorted_sizes)
    sizes_by_blob = {
        blob: size
        for (size, blob), total_size in zip(sorted_sizes, total_sizes, strict=True)
        if total_size <= max_total_bytes
    }
    batch_start = batch_bytes = 0
    for batch_end, change in enumerate(changes, 1):
        batch_bytes += sum(sizes_by_blob.get(entry.blob, 0) for entry in list_entries(change))
        if batch_bytes > _BATCH_BYTES or batch_end == len(changes):
            yield from _read_batch(repository, changes[batch_start:batch_end], sizes_by_blob)
            batch_start, batch_bytes = batch_end, 0


def _read_batch(
    repository: Repository, changes: Sequence[TreeChange], sizes_by_blob: dict[str, int]
) -> Iterator[ChangedContent]:
    contents = repository.read_blobs(
        {entry.blob for change in changes for entry in list_entries(change) if entry.blob in sizes_by_blob}
    )
    for change in changes:
        before, after = (
            contents.get(entry.blob, b"") if entry else None for entry in (change.before, change.after)
        )
        unread_entries = tuple(entry for entry in list_entries(change) if entry.blob not in contents)
        yield ChangedContent(change, before, after, unread_entries)
