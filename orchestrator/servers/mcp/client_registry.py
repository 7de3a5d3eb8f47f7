"""Records connected MCP clients and their calls. Each server appends to a file that it keeps locked."""

import fcntl
import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.workflow.sanitization import sanitize_line
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias, deserialize, serialize

_DIRECTORY_NAME, _FILE_SUFFIX = "presence", ".v1.jsonl"
_MAX_FILE_BYTES = 2**18
_MAX_TEXT_LENGTH = 100
_MAX_ARGUMENT_LENGTH = 2000
_MAX_DISPLAYED_CALLS = 8
_IDLE_TIMEOUT_SECONDS = 15 * 60  # an HTTP client may disconnect without notice


@dataclass(frozen=True)
class ClientIdentity:
    client: str
    task: str | None  # the task id, if the client is a run's agent
    connection: str | None  # None on stdio, where the server exits with its only client


@dataclass
class ToolCallRecord:
    tool: str
    subject: str
    start_time: float = field(metadata=alias("started"))
    end_time: float | None = field(default=None, metadata=alias("ended"))
    has_failed: bool = field(default=False, metadata=alias("failed"))


@dataclass
class ConnectedClient:
    client: str
    task: str | None
    last_request_time: float = field(default=0.0, metadata=alias("seen"))
    call_count: int = field(default=0, metadata=alias("count"))  # includes the calls that `calls` omits
    calls: list[ToolCallRecord] = field(default_factory=list)  # newest first


class ClientRegistry:
    """Write errors are ignored, so that they never fail a tool call; the dashboard then omits the client."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._has_attempted_open = False
        self._call_counts: Counter[ClientIdentity] = Counter()

    def register_client(self, context: ToolContext, identity: ClientIdentity) -> None:
        self._append_record(context, identity, self._call_counts[identity], None)

    @contextmanager
    def track_call(
        self,
        context: ToolContext,
        identity: ClientIdentity,
        name: str,
        tool: ToolDefinition,
        arguments: Mapping[str, Any],
    ) -> Iterator[ToolCallRecord]:
        """Record the call's start and end. Only a read-only tool's first argument is stored, redacted."""
        is_query = tool.parameters and tool.effect is ToolEffect.READS
        first_argument = arguments.get(tool.parameters[0].name) if is_query else None
        subject = (
            first_argument
            if isinstance(first_argument, str) and len(first_argument) < _MAX_ARGUMENT_LENGTH
            else ""
        )
        call = ToolCallRecord(name, sanitize_line(subject, _MAX_TEXT_LENGTH), time.time(), has_failed=True)
        self._call_counts[identity] += 1
        call_number = self._call_counts[identity]
        self._append_record(context, identity, call_number, call)
        try:
            yield call
        finally:
            call.end_time = time.time()
            self._append_record(context, identity, call_number, call)

    def _append_record(
        self, context: ToolContext, identity: ClientIdentity, call_number: int, call: ToolCallRecord | None
    ) -> None:
        with suppress(OSError, InvalidRequestError):  # a full disk, or no repository
            if not self._has_attempted_open:
                self._has_attempted_open = True
                self._descriptor = _create_locked_file(context.project.state_directory / _DIRECTORY_NAME)
            if self._descriptor is not None:
                if os.fstat(self._descriptor).st_size > _MAX_FILE_BYTES:
                    os.ftruncate(self._descriptor, 0)
                identity_fields = [identity.client[:_MAX_TEXT_LENGTH], identity.task, identity.connection]
                line = json.dumps([identity_fields, time.time(), call_number, call and serialize(call)])
                os.write(self._descriptor, f"{line}\n".encode())


def list_connected_clients(project_directory: Path) -> list[ConnectedClient]:
    """Return the clients of all running servers, most recently seen first."""
    clients = [
        client
        for content in _read_active_files(project_directory / _DIRECTORY_NAME)
        for client in _parse_clients(content)
    ]
    return sorted(clients, key=lambda client: -client.last_request_time)


def _create_locked_file(directory: Path) -> int:
    directory.mkdir(mode=0o700, exist_ok=True)
    for _ in _read_active_files(directory):  # deletes stale files
        pass
    # Lock before renaming: another process would delete an unlocked file with the suffix as stale.
    temporary_path = directory / secrets.token_hex(8)
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    temporary_path.rename(f"{temporary_path}{_FILE_SUFFIX}")
    return descriptor


def _read_active_files(directory: Path) -> Iterator[bytes]:
    """Yield the content of each locked file, and delete the unlocked ones, whose servers have exited."""
    for path in directory.glob(f"*{_FILE_SUFFIX}"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                yield file.read()
            else:
                path.unlink()


def _parse_clients(content: bytes) -> Iterator[ConnectedClient]:
    records_by_identity: dict[ClientIdentity, tuple[ConnectedClient, dict[int, ToolCallRecord]]] = {}
    for line in content.splitlines():
        with suppress(ValueError):  # a partially written line
            identity_fields, timestamp, call_number, call = json.loads(line)
            identity = ClientIdentity(*identity_fields)
            client, calls_by_number = records_by_identity.setdefault(
                identity, (ConnectedClient(identity.client, identity.task), {})
            )
            client.last_request_time, client.call_count = timestamp, max(client.call_count, call_number)
            if call:
                calls_by_number[call_number] = deserialize(ToolCallRecord, call)
    for identity, (client, calls_by_number) in records_by_identity.items():
        client.calls = [
            calls_by_number[call_number]
            for call_number in sorted(calls_by_number, reverse=True)[:_MAX_DISPLAYED_CALLS]
        ]
        is_busy = any(call.end_time is None for call in calls_by_number.values())
        if (
            identity.connection is None
            or is_busy
            or time.time() - client.last_request_time < _IDLE_TIMEOUT_SECONDS
        ):
            yield client
