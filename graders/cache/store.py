"""The files of the check cache. Every write is an atomic rename, so no lock is needed. All methods block."""

import hmac
import os
import secrets
import tempfile
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loomwork.graders.cache.signatures import compute_digest
from loomwork.workers.base.files import remove_path

MAX_AGE_SECONDS = 7 * 86_400  # a result also depends on the date and on services, which no key contains
_SIGNING_KEY_FILE = "signing-key"
_ENTRY_DIRECTORY, _FLAKY_DIRECTORY = "entries", "flaky"
_SIGNATURE_BYTES = 32


@dataclass(frozen=True)
class CheckStore:
    directory: Path
    max_entry_count: int = 500
    max_bytes: int = 32 * 2**20

    def get_generation(self) -> str:
        """Return a value that changes when the store is invalidated. Worker nodes add it to their keys."""
        return compute_digest(self._get_signing_key())

    def read_entry(self, key: str) -> bytes | None:
        """Return None if the entry is missing, expired or damaged, or was not written for `key`."""
        path = self.directory / _ENTRY_DIRECTORY / key
        try:
            content = path.read_bytes() if _is_fresh(path) else b""
        except FileNotFoundError:  # another run has just evicted it
            return None
        signature, body = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
        return zlib.decompress(body) if hmac.compare_digest(signature, self._sign_entry(key, body)) else None

    def write_entry(self, key: str, content: bytes) -> None:
        body = zlib.compress(content, level=1)
        self._write_file(self.directory / _ENTRY_DIRECTORY / key, self._sign_entry(key, body) + body)
        self._remove_oldest_files(_ENTRY_DIRECTORY)

    def invalidate_entries(self) -> None:
        """Make every result unusable, including those of checks that are running and of worker nodes."""
        remove_path(self.directory / _SIGNING_KEY_FILE)
        for path in (self.directory / _ENTRY_DIRECTORY).glob("*"):
            remove_path(path)

    def mark_flaky(self, command: str) -> None:
        self._write_file(self.directory / _FLAKY_DIRECTORY / compute_digest(command), b"")
        self._remove_oldest_files(_FLAKY_DIRECTORY)

    def is_flaky(self, command: str) -> bool:
        return _is_fresh(self.directory / _FLAKY_DIRECTORY / compute_digest(command))

    def _sign_entry(self, key: str, body: bytes) -> bytes:
        return hmac.digest(self._get_signing_key(), key.encode() + body, "sha256")

    def _get_signing_key(self) -> bytes:
        path = self.directory / _SIGNING_KEY_FILE
        with suppress(FileNotFoundError):
            if signing_key := path.read_bytes():  # the file can be empty after a power failure
                return signing_key
        self._write_file(path, signing_key := secrets.token_bytes(_SIGNATURE_BYTES))
        return signing_key

    def _write_file(self, path: Path, content: bytes) -> None:
        for directory in (self.directory, self.directory / _ENTRY_DIRECTORY, path.parent):
            directory.mkdir(mode=0o700, exist_ok=True)
        # A temporary file that a killed process leaves among the entries is evicted like one.
        descriptor, temporary_path = tempfile.mkstemp(dir=self.directory / _ENTRY_DIRECTORY)
        with open(descriptor, "wb") as file:
            file.write(content)
        with suppress(FileNotFoundError):
            os.replace(temporary_path, path)

    def _remove_oldest_files(self, directory_name: str) -> None:
        files = []
        for entry in os.scandir(self.directory / directory_name):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        total_bytes, oldest_time = 0, time.time() - MAX_AGE_SECONDS
        for count, (modification_time, size, path) in enumerate(sorted(files, reverse=True), 1):
            if (
                count > self.max_entry_count
                or total_bytes + size > self.max_bytes
                or modification_time < oldest_time
            ):
                remove_path(path)
            else:
                total_bytes += size


def _is_fresh(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) < MAX_AGE_SECONDS
    except FileNotFoundError:
        return False
