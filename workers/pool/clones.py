"""Copy-on-write clones (reflinks), which share their data blocks until one of the files is written."""

import ctypes
import fcntl
import os
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from loomwork.workers.base.files import remove_path
from loomwork.workers.git.client import Git, join_with_nul
from loomwork.workers.pool.git_settings import GitSettings

_MIN_CLONED_BYTES = 2048  # Btrfs stores a smaller file in its metadata, which a clone does not share
_CONVERSION_ATTRIBUTES = ("filter", "ident", "working-tree-encoding", "eol")
_VERBATIM_ATTRIBUTE_VALUES = ("unspecified", "unset", "lf")


def clone_file(source: Path, target: Path) -> None:
    """Create `target` as a clone of `source`. Raise `OSError` if the file system cannot."""
    if sys.platform == "darwin":
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.clonefile(os.fsencode(source.resolve()), os.fsencode(target), 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))
        os.chflags(target, 0)  # a clone inherits flags such as the Finder's lock
    else:
        with source.open("rb") as source_file, target.open("xb") as target_file:
            try:
                fcntl.ioctl(target_file, fcntl.FICLONE, source_file.fileno())
            except OSError:
                target.unlink()
                raise


def clone_or_copy_file(source: Path, target: Path) -> None:
    """Replace `target` with the content of `source`. The mode of `target` is unspecified."""
    remove_path(target)
    try:
        clone_file(source, target)
    except OSError:
        source.copy(target)


def can_clone_checkout(settings: GitSettings, directory: Path) -> bool:
    """Whether files in `directory` can be clones of the files in the user's checkout."""
    if settings.is_enabled("core.autocrlf") or settings.get_value("core.eol") == "crlf":
        return False
    with suppress(OSError), tempfile.TemporaryDirectory(dir=directory) as probe_directory:
        clone_file(settings.git_dir / "HEAD", Path(probe_directory, "clone"))
        return True
    return False


def clone_tracked_files(settings: GitSettings, index_git: Git, tree: str) -> int:
    """Fill an empty worktree with the files of `tree` that the user's checkout has. Return their size.

    Git then hashes each clone. A file that differs from its blob stays modified in the index, so the checkout
    that must follow rewrites it.
    """
    checkout, worktree = settings.repository.root, index_git.directory
    index_git.run("read-tree", "--no-sparse-checkout", tree)
    files = {}
    for line in index_git.read_fields("ls-files", "-z", "--stage"):
        header, _, path = line.partition("\t")
        mode, blob, _ = header.split()
        with suppress(OSError):
            status = os.lstat(f"{checkout}/{path}")
            if (
                mode.startswith("100")
                and stat.S_ISREG(status.st_mode)
                and status.st_size >= _MIN_CLONED_BYTES
            ):
                files[path] = int(mode, 8), blob, status.st_size
    attribute_fields = index_git.read_fields(
        "check-attr", "--cached", "-z", "--stdin", *_CONVERSION_ATTRIBUTES, stdin=join_with_nul(files)
    )
    for path, value in zip(attribute_fields[::3], attribute_fields[2::3], strict=True):
        if value not in _VERBATIM_ATTRIBUTE_VALUES:
            files.pop(path, None)
    sizes_by_blob = settings.repository.get_blob_sizes({blob for _, blob, _ in files.values()})
    # Git creates files with these permissions minus the umask, as `mkdir` did for the worktree.
    permitted_mode, cloned_bytes = stat.S_IMODE(worktree.stat().st_mode), 0
    for path, (file_mode, blob, size) in files.items():
        # A file with CRLF line endings can hash to a blob that has none, but its size differs.
        if size == sizes_by_blob[blob]:
            with suppress(OSError):
                (target := worktree / path).parent.mkdir(parents=True, exist_ok=True)
                clone_file(checkout / path, target)
                target.chmod(permitted_mode & (0o777 if file_mode & stat.S_IXUSR else 0o666))
                backdate_file(target)
                cloned_bytes += size
    index_git.run("update-index", "-q", "--refresh")
    return cloned_bytes


def backdate_file(path: Path) -> None:
    """Git hashes a file that is as new as the index on every scan, so make `path` 2 seconds older."""
    os.utime(path, (time.time() - 2,) * 2)
