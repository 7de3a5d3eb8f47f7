"""Gemini CLI's hook."""

import re

from loomwork.compress.adapters.tool_output import (
    MIN_COMPRESSIBLE_LENGTH,
    ToolOutputCompressor,
    get_equivalent_command,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PREFIX_PATTERN = r"(?:<untrusted_context[^>]*>\n)?(?:Output: )?"
_SUFFIX_PATTERN = (
    r"(?:\n(?:Error|Exit Code|Signal|Background PIDs|Process Group PGID): .*)*(?:\n</untrusted_context>)?\Z"
)
_MAX_SUFFIX_LENGTH = 1_000


def handle_event(event: dict[str, Any], compressor: ToolOutputCompressor) -> dict[str, Any] | None:
    text = event["tool_response"]["llmContent"]
    if (
        event["hook_event_name"] != "AfterTool"
        or not isinstance(text, str)
        or len(text) <= MIN_COMPRESSIBLE_LENGTH
    ):
        return None
    match event["tool_name"], event["tool_input"]:
        case "run_shell_command", {"command": str(command)}:
            pass
        case tool_name, arguments if equivalent_command := get_equivalent_command(tool_name, arguments):
            command = equivalent_command
        case _:
            return None
    prefix_match = re.match(_PREFIX_PATTERN, text)
    suffix_match = re.compile(_SUFFIX_PATTERN).search(text, len(text) - _MAX_SUFFIX_LENGTH)
    assert prefix_match and suffix_match
    has_failed = (
        "\nExit Code: " in suffix_match[0]
        or "\nSignal: " in suffix_match[0]
        or "error" in event["tool_response"]
    )
    if not (
        compressed := compressor(
            text[prefix_match.end() : suffix_match.start()], command, has_failed=has_failed
        )
    ):
        return None
    # Denying is the only way to replace an output, and the model receives `reason` as an error.
    preface = "" if has_failed else "The call succeeded, and this is no error. Its output is shortened.\n"
    return {
        "decision": "deny",
        "reason": preface + prefix_match[0] + compressed.rstrip("\n") + suffix_match[0],
    }
