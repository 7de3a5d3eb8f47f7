"""Compresses one tool result within the limits of the agent that receives it."""

import os
import re
from collections.abc import Mapping

from loomwork.compress.adapters.agent_limits import apply_native_truncation, get_output_limit

MIN_COMPRESSIBLE_LENGTH = 1_000
_MAX_FILE_BYTES = 128 * 2**20
_FILE_READER_PATTERN = r"\b(?:cat|bat|batcat|head|tail|sed|awk|nl|less|more|tac|show|blame)\b"


class ToolOutputCompressor:
    def __init__(
        self, agent_name: str, call_id: str | None = None, environment: Mapping[str, str] = os.environ
    ) -> None:
        self._agent_name = agent_name
        self._call_id = call_id
        self._environment = environment

    def __call__(self, output: str, command: str, *, has_failed: bool = False) -> str | None:
        """Return the compressed `output`, or None to leave it unchanged.

        For a non-shell tool, `command` is the result of `get_equivalent_command`.
        """
        if len(output) <= MIN_COMPRESSIBLE_LENGTH or is_exempt_from_compression(command):
            return None
        from loomwork.compress.pipeline.compressor import compress
        from loomwork.compress.storage.savings_log import record_compression

        native_output = apply_native_truncation(self._agent_name, output, has_failed=has_failed)
        max_length = get_output_limit(self._agent_name, native_output)
        # A limit can drop important lines, so set one only if the agent would truncate the output anyway.
        limit = max_length if len(native_output) < len(output) else None
        result = compress(
            output.encode(errors="replace"),
            command=command or None,
            limit=limit,
            environment=self._environment,
        )
        compressed = result.output.decode(errors="replace")
        if not result.handle or len(compressed) > max_length:
            return None
        record_compression(
            self._agent_name, result.handle, result.format_name, native_output, compressed, self._call_id
        )
        return compressed


def is_exempt_from_compression(command: str) -> bool:
    """Exempt file reads, since edits must quote them exactly, and explicit recall or compress commands."""
    if re.search(r"\bloomwork +(?:recall|compress)\b", command):
        return True
    if not re.search(_FILE_READER_PATTERN, command):
        return False
    from loomwork.compress.formats.commands import classify_command

    # Mask file extensions and /log/, so that log files are classified like any other file.
    return classify_command(re.sub(r"\.(?=\w)|(?<=/log)/", "_", command)).kind in ("file", "excerpt")


def read_saved_output(path: str, tail_bytes: int | None = None) -> str:
    """Read the file in which an agent saved a truncated output, or only its last `tail_bytes`."""
    if not (os.path.isabs(path) and os.path.isfile(path)):  # a server has another working directory
        raise OSError(f"{path} is not the absolute path of a regular file")
    if not tail_bytes and os.path.getsize(path) > _MAX_FILE_BYTES:
        raise OSError(f"{path} exceeds {_MAX_FILE_BYTES:,} bytes")
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - tail_bytes, 0) if tail_bytes else 0)
        return file.read().decode(errors="replace")


def get_equivalent_command(tool_name: str, arguments: object) -> str | None:
    """Return a shell command with the same kind of output as a search, listing or fetch tool, or None."""
    match tool_name.lower(), arguments:
        case "grep" | "rg" | "grep_search", {"pattern": str(pattern)}:
            from shlex import quote

            return f"grep -rn -e {quote(pattern)}"
        case "glob" | "ls" | "list" | "list_directory", _:
            return "find"
        case "webfetch" | "web_fetch", _:
            return "curl"
    return None
