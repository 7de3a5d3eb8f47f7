"""Keep a source index up to date with a worktree's current files."""

from pathlib import Path

from loomwork.memory.code_graph.blob_cache import BlobCache
from loomwork.memory.code_graph.revisions import WorktreeTracker
from loomwork.memory.code_graph.source_index import SourceIndex
from loomwork.memory.files.directory_monitor import DirectoryMonitor
from loomwork.workers.git.client import Git


class WorktreeView:
    def __init__(self, cache_directory: Path, worktree: Path, *, is_monitored: bool) -> None:
        git = Git(worktree)
        blob_cache = BlobCache(cache_directory, git)
        monitor = DirectoryMonitor(worktree, is_enabled=is_monitored)
        self._worktree_tracker = WorktreeTracker(git, blob_cache, monitor)
        self._source_index = SourceIndex(blob_cache)

    def refresh_index(self) -> SourceIndex:
        self._source_index.apply_changes(self._worktree_tracker.detect_changes())
        return self._source_index
