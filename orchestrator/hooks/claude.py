"""Claude Code's hooks. They never return a permission decision."""

from loomwork.compress.adapters.tool_output import (
    ToolOutputCompressor,
    get_equivalent_command,
    is_exempt_from_compression,
    read_saved_output,
)
from loomwork.workers.agents.exit_codes import (
    add_exit_code_reporting,
    remove_exit_code_reporting,
    split_exit_code,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def handle_event(event: dict[str, Any], compressor: ToolOutputCompressor) -> dict[str, Any] | None:
    event_name, tool_input = event["hook_event_name"], event["tool_input"]
    match event_name, event["tool_name"]:
        case "PreToolUse", "Bash":
            replacement = _rewrite_shell_input(tool_input)
        case "PostToolUse", "Bash":
            replacement = _compress_shell_output(tool_input["command"], event["tool_response"], compressor)
        case "PostToolUse", tool_name if command := get_equivalent_command(tool_name, tool_input):
            replacement = _compress_tool_output(command, event["tool_response"], compressor)
        case _:
            return None
    key = "updatedInput" if event_name == "PreToolUse" else "updatedToolOutput"
    return replacement and {"hookSpecificOutput": {"hookEventName": event_name, key: replacement}}


def _rewrite_shell_input(tool_input: dict[str, Any]) -> dict[str, Any] | None:
    """Return `tool_input` with a command that prints its exit code, or None to leave it unchanged."""
    command = tool_input["command"]
    if (
        tool_input.get("run_in_background")
        or command != remove_exit_code_reporting(command)
        or is_exempt_from_compression(command)
    ):
        return None
    rewritten = add_exit_code_reporting(command)
    return tool_input | {"command": rewritten} if rewritten else None


def _compress_shell_output(
    command: str, response: dict[str, Any], compressor: ToolOutputCompressor
) -> dict[str, Any] | None:
    original_command, saved_path = remove_exit_code_reporting(command), response.get("persistedOutputPath")
    if response.get("isImage") or response.get("backgroundTaskId"):
        return None
    output, exit_code = read_saved_output(saved_path) if saved_path else response["stdout"], 0
    if original_command != command:
        if not (parts := split_exit_code(output)):
            return None
        output, exit_code = parts
    heading = f"Exit code {exit_code}\n" if exit_code else ""
    if compressed := compressor(output, original_command, has_failed=bool(exit_code)):
        # Omit `persistedOutputPath`: with it, Claude Code would show only the start of the new text.
        return {
            "stdout": heading + compressed,
            "stderr": response["stderr"],
            "interrupted": response["interrupted"],
        }
    if original_command == command:
        return None
    return response | {"stdout": heading + (response["stdout"] if saved_path else output.rstrip("\n"))}


def _compress_tool_output(
    command: str, response: dict[str, Any], compressor: ToolOutputCompressor
) -> dict[str, Any] | None:
    """Return the compressed `response`, or None. Claude Code requires the same schema as the original."""
    if response.get("filenames") and not response.get("content"):
        compressed = compressor("\n".join(response["filenames"]), "find")
        return response | {"filenames": compressed.splitlines()} if compressed else None
    key = "content" if response.get("content") else "result"
    compressed = compressor(response.get(key, ""), command)
    return response | {key: compressed} if compressed else None
