"""Answers Claude Code's permission prompts for a worker: `python -IS permission_hook.py SLOT`.

It allows what no allow rule can: an edit to a file in SLOT that Claude Code treats as sensitive, such as
`.pre-commit-config.yaml`, and the tools of any configured MCP server. A prompt without an answer is denied.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

TOOL_MATCHER = "^(Edit|Write|NotebookEdit|mcp__.*)$"
# Connectors belong to the user's claude.ai account, such as their mail, and need the user's own allow rule.
_CONNECTOR_PREFIX = "mcp__claude_ai_"
_UNEDITABLE_PATTERNS = (".git", ".git/**", ".claude/settings*.json")  # the settings contain the deny rules


def is_request_allowed(request: Mapping[str, Any], slot_directory: Path) -> bool:
    if "permission_suggestions" not in request:  # the prompt comes from one of the user's `ask` rules
        return False
    if (tool := request["tool_name"]).startswith("mcp__"):
        return not tool.startswith(_CONNECTOR_PREFIX)
    arguments, slot_directory = request["tool_input"], slot_directory.resolve()
    path = Path(request["cwd"], arguments.get("file_path") or arguments["notebook_path"]).resolve()
    return path.is_relative_to(slot_directory) and not any(
        path.relative_to(slot_directory).full_match(pattern, case_sensitive=False)
        for pattern in _UNEDITABLE_PATTERNS
    )


if __name__ == "__main__" and is_request_allowed(json.load(sys.stdin.buffer), Path(sys.argv[1])):
    decision = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    json.dump({"hookSpecificOutput": decision}, sys.stdout)
