"""Keeps a run's candidates and starting trees reachable, so that the user's `git gc` cannot prune them."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import remove_path
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.snapshots import read_pending_snapshot

_REF_PREFIX = "refs/loomwork-retained"
_LOCK_PREFIX = "retained-"  # a run locks this file, plus its number, while it has refs


class ObjectRetention:
    def __init__(self, repository: Repository, pool_directory: Path, run_number: int) -> None:
        self._repository = repository
        self._run_number = run_number
        self._lock_path = pool_directory / f"{_LOCK_PREFIX}{run_number}"
        self._retained_objects: set[str] = set()
        self._exit_stack = ExitStack()
        self._thread_lock = threading.Lock()

    def retain_objects(self, object_ids: Iterable[str]) -> None:
        """Give each commit or tree a ref until `close` is called."""
        with self._thread_lock:
            if not (new_objects := set(object_ids) - self._retained_objects):
                return
            if not self._retained_objects:
                self._exit_stack.enter_context(_create_lock(self._lock_path))
                self._lock_path.touch()
            self._retained_objects |= new_objects
        self._repository.update_refs(
            *(f"update {_REF_PREFIX}/{self._run_number}/{object_id} {object_id}" for object_id in new_objects)
        )

    def close(self) -> None:
        self._exit_stack.close()
        if self._retained_objects:
            release_retained_objects(self._repository, self._lock_path.parent)


def release_retained_objects(repository: Repository, pool_directory: Path) -> None:
    """Delete the refs of runs that have ended, except a starting tree that a slot needs for recovery."""
    for marker in pool_directory.glob(f"{_LOCK_PREFIX}*[0-9]"):
        run_number = marker.name.removeprefix(_LOCK_PREFIX)
        with suppress(Timeout, InfrastructureError), _create_lock(marker) as lock:
            refs = repository.list_refs(f"{_REF_PREFIX}/{run_number}")
            required_objects = set(_iterate_pending_trees(pool_directory))
            repository.update_refs(
                *(f"delete {ref}" for ref, target in refs.items() if target not in required_objects)
            )
            if required_objects.isdisjoint(refs.values()):
                remove_path(marker)
                remove_path(lock.lock_file)


def _iterate_pending_trees(pool_directory: Path) -> Iterator[str]:
    for slot in pool_directory.glob("*/"):
        with suppress(FileNotFoundError, ValueError):
            yield read_pending_snapshot(slot).start_tree


def _create_lock(marker: Path) -> FileLock:
    return FileLock(marker.with_suffix(".lock"), blocking=False, thread_local=False)
