"""Compresses the results of an agent's tools, through the agent's own hooks.

A hook may start a process for every tool call, so slow modules (including `typing`) are imported only for a
long output that no server handles. `workers.agents.hook_config` builds each agent's configuration.
"""

import sys

SUPPORTED_AGENTS = ("claude", "codex", "gemini", "opencode", "copilot")
NO_CHANGE_RESPONSE = b"{}"
ENTRY_POINT_MODULE = "loomwork.orchestrator.hooks"  # `setup` writes it into users' agent configuration


def get_hook_command() -> list[str]:
    """Return an argv that is equivalent to `loomwork hook`, but skips the import time of the CLI."""
    return [sys.executable, "-I", "-m", ENTRY_POINT_MODULE]
