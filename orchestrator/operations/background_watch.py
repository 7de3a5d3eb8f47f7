"""Runs one pass of `loomwork watch` in a detached process, which outlives an MCP session."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.operations.background_runs import is_alive, start_detached_command
from loomwork.orchestrator.operations.publishing.connection import require_user_process
from loomwork.workers.base.errors import LoomworkError
from loomwork.workers.base.serialization import alias
from loomwork.workers.processes.log import read_tail


@dataclass(frozen=True)
class WatchPassStatus:
    is_running: bool = field(metadata=alias("running"))
    log_path: str = field(metadata=alias("log"))  # its last line is the result, once the pass has ended
    result: dict[str, Any] | None = None  # what `loomwork watch --json` prints


async def start_watch_pass(
    resources: ProjectResources, arguments: Sequence[str], wait_seconds: float
) -> WatchPassStatus:
    require_user_process()
    pid, log_path = await start_detached_command(resources, ["watch", "--once", "--json", *arguments])
    deadline = anyio.current_time() + wait_seconds
    while is_alive(pid):
        if anyio.current_time() >= deadline:
            return WatchPassStatus(True, str(log_path))
        await anyio.sleep(0.1)
    try:
        result = json.loads(log_path.read_bytes().splitlines()[-1])
    except ValueError, IndexError:
        raise LoomworkError(
            "`loomwork watch` ended without a result.",
            evidence=read_tail(log_path, 2000),
            next_step="Fix that error, then call the tool again.",
        ) from None
    if error_fields := result.get("error"):
        raise LoomworkError(**error_fields)
    return WatchPassStatus(False, str(log_path), result)
