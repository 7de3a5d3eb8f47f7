"""Empty files and directories that are mount points for read-only paths that do not exist.

Concurrent runs share a placeholder through a lock on it, and the last of them removes it. A fixed
modification time identifies it, so one that a killed run left is removed too, and one that the user has
written to is kept.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PLACEHOLDER_MTIME_SECONDS = 1_000_000_000


@contextmanager
def reserve_path(path: Path, *, is_directory: bool = False) -> Iterator[None]:
    """Keep a placeholder at `path` until the block exits, unless `path` exists or cannot be created."""
    with ExitStack() as exit_stack:
        with suppress(OSError):
            if is_directory and not path.parent.exists():
                path.parent.mkdir(mode=0o700)
                exit_stack.callback(_remove_empty_directory, path.parent)
            while not _lock_placeholder(path, is_directory, exit_stack):
                pass
        yield


def remove_abandoned_placeholder(path: Path) -> None:
    """Remove the placeholder at `path` unless a run still uses it."""
    with suppress(OSError), ExitStack() as exit_stack:
        if _is_placeholder(path):
            exit_stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            _remove_unused_placeholder(path, descriptor)


def _lock_placeholder(path: Path, is_directory: bool, exit_stack: ExitStack) -> bool:
    """Create or share the placeholder. Return False if another run removed it in the meantime."""
    with suppress(FileExistsError):
        if is_directory:
            path.mkdir()
        else:
            path.touch(exist_ok=False)
        os.utime(path, (_PLACEHOLDER_MTIME_SECONDS, _PLACEHOLDER_MTIME_SECONDS))
    try:
        if not _is_placeholder(path):
            return True
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    exit_stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    if not os.fstat(descriptor).st_nlink:
        return False
    exit_stack.callback(_remove_unused_placeholder, path, descriptor)
    return True


def _is_placeholder(path: Path) -> bool:
    status = path.lstat()
    return status.st_mtime == _PLACEHOLDER_MTIME_SECONDS and (path.is_dir() or not status.st_size)


def _remove_unused_placeholder(path: Path, descriptor: int) -> None:
    with suppress(OSError):  # another run has the lock, or the user has removed the placeholder
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_placeholder(path):
            (path.rmdir if path.is_dir() else path.unlink)()


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
