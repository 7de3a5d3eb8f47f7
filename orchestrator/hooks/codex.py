"""Codex's hook. Codex searches and lists files through its shell, so only shell output is handled."""

import json

from loomwork.compress.adapters.tool_output import (
    MIN_COMPRESSIBLE_LENGTH,
    ToolOutputCompressor,
    read_saved_output,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TRANSCRIPT_TAIL_BYTES = 2**20


def handle_event(event: dict[str, Any], compressor: ToolOutputCompressor) -> dict[str, Any] | None:
    if event["hook_event_name"] != "PostToolUse" or len(event["tool_response"]) <= MIN_COMPRESSIBLE_LENGTH:
        return None
    # Only the transcript has the exit code. It also has more of the output than the event does.
    reversed_lines = read_saved_output(event["transcript_path"], _TRANSCRIPT_TAIL_BYTES).split("\n")[::-1]
    call_id = event["tool_use_id"]
    if not (execution := _find_latest_payload(reversed_lines, '"CommandExecution"', f'"{call_id}"')):
        return None
    output, exit_code = execution["item"]["aggregated_output"], execution["item"]["exit_code"]
    # Blocking is the only way to replace an output, but it aborts the calling script, if there is one.
    if call_id.startswith("exec-"):
        script = _find_latest_payload(reversed_lines, '"type":"custom_tool_call"')
        if exit_code == 0 or not script or not _has_single_tool_call(script["input"]):
            return None
    compressed = compressor(output, event["tool_input"]["command"], has_failed=exit_code != 0)
    return {"decision": "block", "reason": f"Exit code {exit_code}\n{compressed}"} if compressed else None


def _find_latest_payload(reversed_lines: list[str], *substrings: str) -> Any:
    """Return the payload of the latest transcript line that contains all `substrings`, or None."""
    matching_line = next(
        (line for line in reversed_lines if all(substring in line for substring in substrings)), None
    )
    return matching_line and json.loads(matching_line)["payload"]


def _has_single_tool_call(script: str) -> bool:
    return script.count("tools.") == 1 and not any(loop in script for loop in ("for (", "while (", ".map("))
