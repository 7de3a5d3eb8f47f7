"""Caches a forge's replies and a client's state between commands."""

import hashlib
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from loomwork.workers.base.files import write_atomically

_MAX_IDLE_SECONDS = 30 * 86_400


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class ForgeCache:
    """One JSON file for each key. A missing or damaged file is a cache miss."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = directory
        self._write_lock = threading.Lock()  # the threads of a process share a temporary file name

    def read[Entry: BaseModel](self, key: str, entry_type: type[Entry]) -> Entry | None:
        path = self._directory / hash_text(key)
        try:
            os.utime(path)
            return entry_type.model_validate_json(path.read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def write(self, key: str, entry: BaseModel) -> None:
        with self._write_lock:
            write_atomically(self._directory / hash_text(key), entry.model_dump_json(ensure_ascii=True))

    def remove_idle_entries(self) -> None:
        for path in self._directory.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _MAX_IDLE_SECONDS:
                    path.unlink()
