"""Tells whether this process was started by a run, as an agent or by a verify or setup command."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory
from loomwork.workers.processes.tags import ProcessTag

# In the state directory, so that a run with its own LOOMWORK_HOME, as in a test suite, is a separate matter.
_REGISTRY_DIRECTORY = "active-runs"


@contextmanager
def register_run(tag: ProcessTag) -> Iterator[None]:
    """Record `tag` until the block exits. After a crash the record stays, which covers the run's orphans."""
    path = ensure_private_directory(_REGISTRY_DIRECTORY) / str(tag.run_number)
    path.touch()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def is_started_by_run() -> bool:
    """Return whether this process or one of its ancestors has the tag of a registered run."""
    tags = [
        ProcessTag(int(path.name)) for path in (get_state_directory() / _REGISTRY_DIRECTORY).glob("[0-9]*")
    ]
    for process in (psutil.Process(), *psutil.Process().parents()) if tags else ():
        with suppress(psutil.Error, OSError):  # an ancestor may have exited, or belong to another user
            if any(tag.has_tag(process) for tag in tags):
                return True
    return False
