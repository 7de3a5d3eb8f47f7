"""Builds each agent's configuration for sending tool results to Loomwork's compression hook.

The hook is either a run's `ToolEndpoint`, or a command that takes the agent's name as its last argument.
"""

import hashlib
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loomwork.workers.agents.base import TOKEN_VARIABLE, ToolEndpoint
from loomwork.workers.agents.exit_codes import INJECTED_COMMANDS

type HookTarget = ToolEndpoint | Sequence[str]

PLUGIN_DIRECTORY = Path(__file__).with_name("plugins")
_TIMEOUT_SECONDS = 60


def build_claude_settings(hook: HookTarget) -> dict[str, Any]:
    """Return a settings.json fragment. Rewritten commands are permission-checked, so allow the added line."""
    handler: dict[str, Any]
    if isinstance(hook, ToolEndpoint):
        headers = {"Authorization": f"Bearer ${TOKEN_VARIABLE}"}
        handler = {"type": "http", "url": hook.get_hook_url("claude"), "headers": headers}
        handler["allowedEnvVars"] = [TOKEN_VARIABLE]
    else:
        handler = {"type": "command", "command": _format_hook_command(hook, "claude")}
    handlers = [handler | {"timeout": _TIMEOUT_SECONDS}]
    return {
        "hooks": {
            "PreToolUse": [{"matcher": "Bash", "hooks": handlers}],
            "PostToolUse": [{"matcher": "Bash|Grep|Glob|WebFetch", "hooks": handlers}],
        },
        "permissions": {"allow": [f"Bash({line})" for line in INJECTED_COMMANDS]},
    }


def build_codex_hooks(hook: HookTarget) -> dict[str, Any]:
    """Return Codex's `hooks` setting, which it ignores without `build_codex_trust_state`."""
    handler = {"type": "command", "command": _format_hook_command(hook, "codex"), "timeout": _TIMEOUT_SECONDS}
    return {"PostToolUse": [{"matcher": "Bash", "hooks": [handler]}]}


def build_codex_trust_state(
    hook: HookTarget, source: str = "/<session-flags>/config.toml", index: int = 0
) -> dict[str, Any]:
    """Return the `hooks.state` setting that trusts the hook at `index` in `source` (by default, `-c`).

    Codex's flag to bypass hook trust is not used, because it would also trust the repository's hooks.
    """
    (group,) = build_codex_hooks(hook)["PostToolUse"]
    identity = group | {"event_name": "post_tool_use", "hooks": [group["hooks"][0] | {"async": False}]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    return {f"{source}:post_tool_use:{index}:0": {"trusted_hash": f"sha256:{digest}"}}


def build_copilot_hooks(hook: HookTarget) -> dict[str, Any]:
    """Return a hooks file. Copilot sends a token to an HTTP hook only over TLS, so the hook is a command."""
    handler = {
        "type": "command",
        "bash": _format_hook_command(hook, "copilot"),
        "matcher": "bash|grep|rg|glob|web_fetch",
        "timeoutSec": _TIMEOUT_SECONDS,
    }
    return {"version": 1, "hooks": {"postToolUse": [handler]}}


def build_gemini_settings(hook: HookTarget) -> dict[str, Any]:
    """Return a settings.json fragment, which is also valid as an extension's hooks/hooks.json."""
    handler: dict[str, Any] = {
        "type": "command",
        "name": "loomwork",
        "command": _format_hook_command(hook, "gemini"),
    }
    if isinstance(hook, ToolEndpoint):  # Gemini may filter token variables out of a hook's environment
        handler["env"] = {TOKEN_VARIABLE: hook.token}
    matcher = "^(run_shell_command|grep_search|glob|list_directory|web_fetch)$"
    return {"hooks": {"AfterTool": [{"matcher": matcher, "hooks": [handler]}]}}


def build_opencode_plugin_entry(hook: HookTarget) -> list[Any]:
    """Return an entry for the `plugin` list in opencode's configuration."""
    if isinstance(hook, ToolEndpoint):
        options: dict[str, Any] = {"url": hook.get_hook_url("opencode"), "tokenVariable": TOKEN_VARIABLE}
    else:
        options = {"command": [*hook, "opencode"]}
    return [(PLUGIN_DIRECTORY / "opencode-hook.mjs").as_uri(), options]


def build_relay_argv(tool_endpoint: ToolEndpoint, agent_name: str) -> list[str]:
    """Return the command that forwards a hook payload over HTTP, for agents with only command hooks."""
    return [
        sys.executable,
        "-IS",
        str(Path(__file__).with_name("relay.py")),
        tool_endpoint.get_hook_url(agent_name),
        TOKEN_VARIABLE,
    ]


def _format_hook_command(hook: HookTarget, agent_name: str) -> str:
    return shlex.join(
        build_relay_argv(hook, agent_name) if isinstance(hook, ToolEndpoint) else [*hook, agent_name]
    )
