"""Tells a deleted repository from one that was moved or is on an unmounted disk.

A file in the git directory is hard-linked beside the pool. Its link count drops to 1 only when the
repository is deleted from that file system. A repository on another file system has no link, and never
counts as deleted.
"""

import os
from contextlib import suppress
from pathlib import Path

from loomwork.workers.base.files import remove_path

LINK_FILE = "loomwork-pool"  # contains the project's name and the git directory, on separate lines


def link_repository(git_directory: Path, project_directory: Path) -> None:
    source, link = git_directory / LINK_FILE, project_directory / LINK_FILE
    content = os.fsencode(f"{project_directory.name}\n{git_directory}")
    with suppress(OSError):
        if source.samefile(link) and source.read_bytes() == content:
            return
    with suppress(OSError):
        remove_path(link)
        if _read_content(source) != content:
            remove_path(source)
            source.write_bytes(content)
        link.hardlink_to(source)
        if link.stat().st_nlink == 1:  # some FUSE file systems do not count links
            link.unlink()


def read_git_directory(project_directory: Path) -> Path | None:
    path = _read_content(project_directory / LINK_FILE).partition(b"\n")[2]
    return Path(os.fsdecode(path)) if path else None


def is_repository_deleted(project_directory: Path) -> bool:
    link = project_directory / LINK_FILE
    if not (git_directory := read_git_directory(project_directory)):
        return False
    with suppress(FileNotFoundError):
        # Restoring both from a backup or a CI cache also separates the two links.
        return link.stat().st_nlink == 1 and _read_content(git_directory / LINK_FILE) != link.read_bytes()
    return False


def _read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
