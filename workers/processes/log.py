"""Writes a command's output to a redacted, size-limited log file."""

from collections import deque
from pathlib import Path

from loomwork.workers.base.secrets import PRIVATE_KEY_START, SecretRedactor

MAX_HEAD_BYTES = 4 * 2**20
MAX_TAIL_BYTES = 2**19
_MAX_BUFFER_BYTES = 2**16


class BoundedLog:
    """Writes the head immediately and the tail on `close`, with a marker that counts the dropped bytes."""

    def __init__(self, path: Path, secrets: SecretRedactor, head_bytes: int = MAX_HEAD_BYTES) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._secrets = secrets
        self._remaining_head_bytes = head_bytes
        self._buffer = b""
        self._tail: deque[bytes] = deque()
        self._tail_bytes = 0
        self._dropped_bytes = 0

    def write(self, chunk: bytes) -> None:
        if self._remaining_head_bytes > 0:
            self._remaining_head_bytes -= len(chunk)
            self._write_head(self._buffer + chunk)
            return
        self._tail.append(chunk)
        self._tail_bytes += len(chunk)
        while self._tail_bytes - len(self._tail[0]) >= MAX_TAIL_BYTES:
            dropped_chunk_bytes = len(self._tail.popleft())
            self._tail_bytes -= dropped_chunk_bytes
            self._dropped_bytes += dropped_chunk_bytes

    def _write_head(self, data: bytes) -> None:
        # A secret can span two chunks, so buffer an incomplete line or private key.
        end = data.rfind(b"\n") + 1
        key_start = data.rfind(PRIVATE_KEY_START, 0, end)
        if key_start >= 0 and data.find(b"-----END ", key_start, end) < 0:
            end = key_start
        if len(data) - end > _MAX_BUFFER_BYTES:
            data, end = self._secrets.redact_bytes(data), -_MAX_BUFFER_BYTES // 8
        self._buffer = data[end:]
        self._file.write(self._secrets.redact_bytes(data[:end]))
        self._file.flush()

    def close(self) -> None:
        with self._file:
            tail = b"".join(self._tail)
            if self._dropped_bytes:
                # Drop the partial lines next to the gap: the redactor cannot detect a partial secret.
                start = tail.find(b"\n", 0, _MAX_BUFFER_BYTES) + 1 or _MAX_BUFFER_BYTES
                omitted_bytes = self._dropped_bytes + len(self._buffer) + start
                self._buffer, tail = (
                    f"\n[{omitted_bytes:,} bytes of output not kept]\n".encode(),
                    tail[start:],
                )
            self._file.write(self._secrets.redact_bytes(self._buffer + tail))


def read_tail(path: Path, max_bytes: int = 2**14) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - max_bytes))
        return file.read().decode(errors="replace")
