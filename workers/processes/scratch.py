"""A temporary directory that is removed even if this process is killed."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loomwork.workers.base.forge_variables import remove_forge_variables
from loomwork.workers.processes.runner import build_shell_argv

# EOF on stdin means that this process died. The second removal deletes what an agent wrote while terminating.
_REMOVE_ON_EOF = 'read -r _ || { rm -rf -- "$0"; sleep 5; rm -rf -- "$0"; }'


@contextmanager
def create_scratch_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a directory that never outlives the block, since agents write unredacted sessions to it."""
    with tempfile.TemporaryDirectory(dir=parent_directory, ignore_cleanup_errors=True) as directory:
        watchdog = subprocess.Popen(
            [*build_shell_argv(_REMOVE_ON_EOF), directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=remove_forge_variables(os.environ),
            start_new_session=True,
        )
        try:
            yield Path(directory)
        finally:
            watchdog.communicate(b"\n")
