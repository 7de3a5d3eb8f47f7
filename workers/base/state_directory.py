"""Locates and creates Loomwork's state and worktree directories."""

import os
import re
from pathlib import Path

from loomwork.workers.base.errors import InvalidRequestError


def get_state_directory() -> Path:
    if configured_path := os.environ.get("LOOMWORK_HOME"):
        return Path(configured_path).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("loomwork").resolve()


def get_worktree_root() -> Path:
    """Return the directory that contains pools and team worktrees, in the same layout as the state directory.

    Projects fail under a path component with a space (unquoted shell variables) or a leading dot (static
    file servers), and the default state directory has one on both Linux and macOS.
    """
    if os.environ.get("LOOMWORK_HOME"):
        return get_state_directory()
    candidates = (get_state_directory(), Path.home().resolve() / "loomwork-worktrees")
    fallback = Path("/var/tmp").resolve() / f"loomwork-worktrees-{os.getuid()}"
    return next((path for path in candidates if not re.search(r"\s|/\.", str(path))), fallback)


def is_trusted_root(directory: Path) -> bool:
    """Whether `directory` is the state directory or belongs to the user. Anyone can create it in /var/tmp."""
    try:
        return directory == get_state_directory() or directory.lstat().st_uid == os.getuid()
    except OSError:
        return False


def create_worktree_root() -> None:
    directory = get_worktree_root()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not is_trusted_root(directory):
        raise InvalidRequestError(
            f"The worktree directory {directory} belongs to another user.",
            next_step="Remove that directory, or set LOOMWORK_HOME to a directory that you own.",
        )


def ensure_private_directory(name: str) -> Path:
    """Create and return the subdirectory `name` of the state directory, with mode 0700."""
    get_state_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    (get_state_directory() / name).mkdir(mode=0o700, exist_ok=True)
    return get_state_directory() / name
