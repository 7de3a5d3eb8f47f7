"""Atomic writes, recursive removal and path helpers."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.new")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def exchange_paths(first_path: Path, second_path: Path) -> bool:
    """Swap two files atomically. Return False if the system or the file system cannot."""
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    return not rename(_AT_FDCWD, bytes(first_path), _AT_FDCWD, bytes(second_path), _RENAME_EXCHANGE)


def is_directory(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def is_read_only(path: Path) -> bool:
    """Return whether `path` is on a read-only mount, as the state directory is in a sandbox."""
    existing_path = next(filter(os.path.exists, (path, *path.absolute().parents)))
    return bool(os.statvfs(existing_path).f_flag & os.ST_RDONLY)


def remove_path(path: str | Path) -> None:
    """Remove `path` if it exists, including read-only directories. Symlinks are not followed."""
    if not is_directory(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        make_directories_writable(path)
        shutil.rmtree(path)


def make_directories_writable(root: str | Path) -> None:
    """Give the owner full access to `root` and to each directory below it. Symlinks are not followed."""
    pending = [os.fspath(root)]
    while pending:
        directory = pending.pop()
        os.chmod(directory, stat.S_IMODE(os.lstat(directory).st_mode) | stat.S_IRWXU)
        with os.scandir(directory) as entries:
            pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))


def list_ancestors(path: str) -> list[str]:
    """Return the ancestors of the relative `path`, excluding the root: `a/b/c` gives `a` and `a/b`."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def list_search_directories(directory: str) -> list[str]:
    """Return the relative `directory` and its ancestors, ending with the root (the empty string)."""
    parts = [part for part in directory.split("/") if part not in ("", ".")]
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]
