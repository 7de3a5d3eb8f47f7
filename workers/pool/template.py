"""The state that all worktrees of a pool copy from the user's checkout. Each part is read once."""

import threading
from functools import cached_property
from pathlib import Path

from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.git_settings import GitSettings
from loomwork.workers.pool.includes import list_included_files
from loomwork.workers.pool.path_dependencies import find_links
from loomwork.workers.pool.tree_layout import ExternalPathCache, TreeLayout


class WorktreeTemplate:
    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.included_files = list_included_files(repository)
        self.settings = GitSettings.from_repository(repository)
        self._external_paths = ExternalPathCache(repository)
        self._first_layout = TreeLayout()
        self._lock = threading.Lock()

    @cached_property
    def skipped_files(self) -> frozenset[str]:
        """The tracked files that the user's sparse checkout omits. A partial clone may lack their blobs."""
        if self.settings.sparse_patterns is None:
            return frozenset()
        listing = self.repository.git.read_fields("ls-files", "-z", "-t")
        return frozenset(line[2:] for line in listing if line[0] == "S")

    def compute_layout(self, tree: str, previous: TreeLayout | None = None) -> TreeLayout:
        if not (previous and previous.tree):
            with self._lock:  # only the first worktree lists a whole tree
                if not self._first_layout.tree:
                    self._first_layout = TreeLayout.from_tree(tree, self.repository.git)
            previous = self._first_layout
        return previous.compute_for_tree(tree, self.repository)

    def find_links(self, layout: TreeLayout) -> dict[str, Path]:
        return find_links(self.repository.root, *self._external_paths.list_paths(layout, self.skipped_files))
