"""Records token savings: the agent's natively truncated output, minus compressed and recalled output."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from loomwork.compress.text.tokens import count_pretokens
from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOG_DIRECTORY_NAME = "meter"
# Stored keys of a log record. Released versions wrote these spellings.
BASELINE_TOKENS_KEY = "unaided"
COMPRESSED_TOKENS_KEY = "shown"
RECALLED_TOKENS_KEY = "recalled"  # present only in the record of a recall
FORMAT_NAME_KEY = "shape"
RECALL_HANDLE_KEY = "handle"
CALL_ID_KEY = "call"


def record_compression(
    agent_name: str,
    recall_handle: str,
    format_name: str,
    baseline_output: str,
    compressed_output: str,
    call_id: str | None = None,
) -> None:
    """`call_id` deduplicates a tool result that is resent in later requests."""
    _append_record(
        {
            "agent": agent_name,
            RECALL_HANDLE_KEY: recall_handle,
            FORMAT_NAME_KEY: format_name,
            CALL_ID_KEY: call_id,
            BASELINE_TOKENS_KEY: _estimate_tokens(baseline_output),
            COMPRESSED_TOKENS_KEY: _estimate_tokens(compressed_output),
        }
    )


def record_recall(recall_handle: str, token_count: int) -> None:
    _append_record({RECALL_HANDLE_KEY: recall_handle, RECALLED_TOKENS_KEY: token_count})


def _estimate_tokens(text: str) -> int:
    return count_pretokens(text.encode(errors="replace"))


def _format_log_file_name(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d.jsonl", time.gmtime(max(timestamp, 0)))


def _append_record(fields: dict[str, object]) -> None:
    now = time.time()
    with suppress(OSError):  # logging must not fail the compression, even in a read-only sandbox
        path = ensure_private_directory(_LOG_DIRECTORY_NAME) / _format_log_file_name(now)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb", 0) as file:
            file.write(json.dumps({"time": round(now), **fields}).encode() + b"\n")


def read_records_since(timestamp: float) -> Iterator[dict[str, Any]]:
    for path in sorted((get_state_directory() / _LOG_DIRECTORY_NAME).glob("*.jsonl")):
        for line in path.read_bytes().splitlines() if path.name >= _format_log_file_name(timestamp) else ():
            with suppress(ValueError):  # a record truncated by a full disk
                if (record := json.loads(line))["time"] >= int(timestamp):
                    yield record
