"""GitHub Copilot CLI's `postToolUse` hook."""

import re

from loomwork.compress.adapters.tool_output import (
    ToolOutputCompressor,
    get_equivalent_command,
    read_saved_output,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SAVED_PATH_PATTERN = r"Output too large to read at once \(.*?\)\. Saved to: (.*-copilot-tool-output-.*)\n"
_SHELL_STATUS_PATTERN = r"<shellId: \S+ completed with exit code (-?\d+)>"


def handle_event(event: dict[str, Any], compressor: ToolOutputCompressor) -> dict[str, Any] | None:
    output, suffix, has_failed = event["toolResult"]["textResultForLlm"], "", False
    match event["toolName"], event["toolArgs"]:
        case "bash", {"command": str(command)}:
            output, _, status_line = output.rpartition("\n")
            if not (status_match := re.fullmatch(_SHELL_STATUS_PATTERN, status_line)):
                return None  # the command is still running
            suffix, has_failed = f"\n{status_line}", status_match[1] != "0"
        case tool_name, arguments if equivalent_command := get_equivalent_command(tool_name, arguments):
            command = equivalent_command
        case _:
            return None
    if path_match := re.match(_SAVED_PATH_PATTERN, output):
        output = read_saved_output(path_match[1])
    if not (compressed := compressor(output, command, has_failed=has_failed)):
        return None
    return {"modifiedResult": event["toolResult"] | {"textResultForLlm": compressed.rstrip("\n") + suffix}}
