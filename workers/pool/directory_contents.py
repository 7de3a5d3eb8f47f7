"""Resets a small directory to given contents. Comparing a file costs far less than recreating it."""

import os
import stat
from collections.abc import Mapping, Set
from pathlib import Path

from loomwork.workers.base.files import remove_path

# By name: a subdirectory, or a file's text. A file with no text is absent, and one with `#!` is executable.
type DirectoryContents = Mapping[str, DirectoryContents | str | None]


def synchronize_directory(
    directory: Path, contents: DirectoryContents, *, preserved_names: Set[str] = frozenset()
) -> None:
    """Make `directory` contain only `contents` and `preserved_names`. No link is followed."""
    status = _get_status(directory)
    if not (
        status
        and stat.S_ISDIR(status.st_mode)
        and (preserved_names or status.st_mode & stat.S_IRWXU == stat.S_IRWXU)
    ):
        remove_path(directory)
        directory.mkdir()
    expected_contents = {name: content for name, content in contents.items() if content not in (None, "")}
    for name in set(os.listdir(directory)) - expected_contents.keys() - preserved_names:
        remove_path(directory / name)
    for name, content in expected_contents.items():
        if isinstance(content, str):
            _synchronize_file(directory / name, os.fsencode(content))
        elif content is not None:
            synchronize_directory(directory / name, content)


def _synchronize_file(path: Path, content: bytes) -> None:
    permissions = 0o777 if content.startswith(b"#!") else 0o666
    status = _get_status(path)
    if (
        status
        and stat.S_ISREG(status.st_mode)
        and status.st_mode & stat.S_IRWXU == permissions & stat.S_IRWXU
        and (status.st_nlink, status.st_size) == (1, len(content))
        and path.read_bytes() == content
    ):
        return
    remove_path(path)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file:
        file.write(content)


def _get_status(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except FileNotFoundError:
        return None
