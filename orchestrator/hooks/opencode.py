"""opencode's hook, called by the plugin in workers/agents/plugins."""

from loomwork.compress.adapters.tool_output import (
    ToolOutputCompressor,
    get_equivalent_command,
    read_saved_output,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def handle_event(event: dict[str, Any], compressor: ToolOutputCompressor) -> dict[str, Any] | None:
    match event["tool"], event["args"]:
        # A command that timed out has no exit code, and only its uncompressed output reports the timeout.
        case "bash", {"command": str(command)} if event.get("exit") is not None:
            pass
        case tool_name, arguments if equivalent_command := get_equivalent_command(tool_name, arguments):
            command = equivalent_command
        case _:
            return None
    exit_code, saved_path = event.get("exit"), event.get("outputPath")
    compressed = compressor(
        read_saved_output(saved_path) if saved_path else event["output"], command, has_failed=bool(exit_code)
    )
    if not compressed:
        return None
    return {"output": f"Exit code {exit_code}\n{compressed}" if exit_code else compressed}
