"""Small JSON files that several processes can update concurrently. Hooks use it, so keep imports light."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loomwork.workers.base.errors import InvalidRequestError

_FORMAT_VERSION = 1
_REPAIR_HINT = "Restore the file, or delete it to reset its state."


class JsonStateFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def from_project(cls, project_directory: Path, name: str) -> JsonStateFile:
        return cls(project_directory / "workflow" / f"{name}.json")

    def read_state(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
            version, state = stored["version"], dict(stored["state"])
        except FileNotFoundError:
            return {}
        except ValueError, KeyError, TypeError:
            raise InvalidRequestError(f"{self.path} is corrupt.", next_step=_REPAIR_HINT) from None
        if version == _FORMAT_VERSION:
            return state
        is_newer = isinstance(version, int) and version > _FORMAT_VERSION
        raise InvalidRequestError(
            f"{self.path} has format version {version!r}; expected the integer {_FORMAT_VERSION}.",
            next_step="A newer Loomwork wrote the file. Upgrade Loomwork." if is_newer else _REPAIR_HINT,
        )

    @contextmanager
    def edit_state(self) -> Iterator[dict[str, Any]]:
        """Yield the state while holding the lock, and write it back unless the block raises."""
        with self.acquire_lock():
            state = self.read_state()
            yield state
            self.write_state(state)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write_state(self, state: dict[str, Any]) -> None:
        """Write `state` atomically. The caller must hold the lock."""
        from loomwork.workers.base.files import write_atomically

        write_atomically(self.path, json.dumps({"version": _FORMAT_VERSION, "state": state}))
