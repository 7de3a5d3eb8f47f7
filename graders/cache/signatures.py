"""Detects changes to files outside a tree from their metadata, without reading them."""

import hashlib
import os
import stat
from collections.abc import Collection

# Tools write to directories such as `.git` and `.pytest_cache` while they only read the code beside them.
_CACHE_DIRECTORY_PREFIXES = (".", "__pycache__")


class UncomparableInputError(Exception):
    """An input of a check, such as a service or a huge directory, cannot be compared between two runs."""


def compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def compute_signature(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Return the metadata of the file or directory `path`, or () if it does not exist.

    Inode and ctime are omitted, since they differ between two containers of the same image.
    """
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return ()
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        return status.st_mode, status.st_size, status.st_mtime_ns
    return (status.st_mode,)  # a device or a socket


def compute_recursive_digest(root: str, max_file_count: int, skipped_directories: Collection[str]) -> str:
    """Return a digest of `root` and all files below it, except caches and `skipped_directories`."""
    if not os.path.isdir(root):
        return compute_digest(compute_signature(root))
    signatures: list[str] = []
    pending, visited = [root], set(skipped_directories)
    while pending:
        try:
            with os.scandir(pending.pop()) as scan:
                entries = list(scan)
            for entry in entries:
                if not entry.is_dir():
                    signatures.append(f"{entry.path}\0{compute_signature(entry.path)}")
                elif not entry.name.startswith(_CACHE_DIRECTORY_PREFIXES):
                    directory = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                    signatures.append(f"{entry.path}\0{directory}")
                    if directory not in visited:
                        visited.add(directory)
                        pending.append(directory)
        except OSError:  # a check cannot read this directory either
            continue
        if len(signatures) > max_file_count:
            raise UncomparableInputError(f"{root} has more than {max_file_count} files")
    return hashlib.sha256(os.fsencode("\0".join(sorted(signatures)))).hexdigest()
