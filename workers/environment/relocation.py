"""Maps paths in the user's checkout to the corresponding paths in a worktree."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PathRelocator:
    checkout: Path
    worktree: Path

    def __call__(self, path: str) -> str:
        """Return the worktree's equivalent of `path`, or `path` unchanged if it is not a project path."""
        relative_path = self._get_relative_path(path)
        if relative_path is None or self._is_installed_tool(relative_path):
            return path
        return str(self.worktree / relative_path)

    def _get_relative_path(self, path: str) -> Path | None:
        if not os.path.isabs(path):
            return None
        # Either path may contain a symlink, such as /tmp on macOS.
        for normalize in (os.path.normpath, os.path.realpath):
            normalized_path, root = normalize(path) + "/", normalize(self.checkout) + "/"
            if normalized_path.startswith(root):
                return Path(normalized_path.removeprefix(root))
        return None

    def _is_installed_tool(self, relative_path: Path) -> bool:
        """Return whether `relative_path` is in a tool installation in the checkout, such as a virtualenv."""
        if not relative_path.parts:
            return False
        if relative_path.parts[0].startswith(".") and not (self.worktree / relative_path.parts[0]).exists():
            return True
        directories = (self.checkout / path for path in (relative_path, *relative_path.parents[:-1]))
        return any((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists() for path in directories)
