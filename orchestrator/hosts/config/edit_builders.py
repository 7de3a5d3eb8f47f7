"""Builds the file edits that register the MCP server and the hooks, in each host's format."""

import json
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from loomwork.orchestrator.hooks import get_hook_command
from loomwork.orchestrator.hosts.config.entries import ConfigEntry, ConfigFileEdit
from loomwork.orchestrator.hosts.config.launch_commands import (
    HOOK_MODULE,
    build_hook_arguments,
    build_hook_command,
    find_executable,
    get_launch_environment,
    prepend_environment,
)
from loomwork.orchestrator.hosts.config.managed_blocks import ManagedBlock
from loomwork.orchestrator.hosts.hook_protocols import HOOK_PROTOCOLS, HostHookEvent
from loomwork.workers.agents import hook_config
from loomwork.workers.agents.base import SERVER_NAME

TOOL_CALL_TIMEOUT_SECONDS = 3600  # finalizing a team worktree runs the project's tests


def build_server_entry(*arguments: str, **extra_fields: object) -> dict[str, Any]:
    environment = {"env": get_launch_environment()} if get_launch_environment() else {}
    return {"command": find_executable(), "args": ["mcp", *arguments], **environment, **extra_fields}


def build_server_edit(
    path: Path, key: str = "mcpServers", *arguments: str, **extra_fields: object
) -> ConfigFileEdit:
    return ConfigFileEdit(
        path, (ConfigEntry((key, SERVER_NAME), build_server_entry(*arguments, **extra_fields)),)
    )


def build_codex_server_edit(path: Path) -> ConfigFileEdit:
    edit = build_server_edit(path, "mcp_servers", tool_timeout_sec=TOOL_CALL_TIMEOUT_SECONDS)
    # By default Codex waits one second for a server, and then starts the turn without its tools.
    return ConfigFileEdit(path, (ConfigEntry(("mcp_optional_startup_grace_ms",), 10_000), *edit.entries))


def build_opencode_server_edit(config_directory: Path) -> ConfigFileEdit:
    jsonc_path = config_directory / "opencode.jsonc"
    entry = {
        "type": "local",
        "command": [find_executable(), "mcp"],
        **({"environment": get_launch_environment()} if get_launch_environment() else {}),
    }
    return ConfigFileEdit(
        jsonc_path if jsonc_path.exists() else config_directory / "opencode.json",
        (ConfigEntry(("mcp", SERVER_NAME), entry),),
    )


def build_grouped_hooks_edit(host: str, path: Path) -> ConfigFileEdit:
    """Build hooks in Claude Code's format, which Codex, Gemini CLI and Devin also use."""
    return _build_hooks_edit(
        host, path, lambda _, command: {"hooks": [{"type": "command", "command": command}]}
    )


def build_flat_hooks_edit(
    host: str, path: Path, *required_entries: ConfigEntry, **extra_fields: object
) -> ConfigFileEdit:
    return _build_hooks_edit(
        host, path, lambda _, command: {"command": command, **extra_fields}, required_entries
    )


def build_kiro_hooks_edit(path: Path) -> ConfigFileEdit:
    def build_hook(trigger: str, command: str) -> dict[str, Any]:
        return {
            "name": f"loomwork {trigger}",
            "trigger": trigger,
            "action": {"type": "command", "command": command},
        }

    entries = (
        ConfigEntry(("hooks",), entry.value, entry.item_marker)
        for entry in _build_hooks_edit("kiro", path, build_hook).entries
    )
    return ConfigFileEdit(path, tuple(entries), (ConfigEntry(("version",), "v1"),))


def build_cline_hook_scripts(hooks_directory: Path) -> Iterator[ManagedBlock]:
    for event, name in HOOK_PROTOCOLS["cline"].event_names.items():
        yield ManagedBlock(
            hooks_directory / name,
            f"exec {build_hook_command('cline', event)}",
            "#!/bin/sh\n",
            "# {}",
            is_executable=True,
        )


def build_opencode_plugin_block(path: Path) -> ManagedBlock:
    constants = f"const hookArgv = {json.dumps(build_hook_arguments('opencode'))};\n"
    constants += f"const editToolPattern = /^({HOOK_PROTOCOLS['opencode'].edit_tool_pattern})$/;\n"
    return ManagedBlock(
        path, constants + (files(__package__) / "opencode_plugin.js").read_text(), comment_template="// {}"
    )


def build_compression_hooks_edit(host: str, path: Path) -> ConfigFileEdit:
    hook_command = prepend_environment(*get_hook_command())
    if host == "opencode":
        return ConfigFileEdit(
            path,
            (
                ConfigEntry(
                    ("plugin",), hook_config.build_opencode_plugin_entry(hook_command), "opencode-hook"
                ),
            ),
        )
    host_settings = {
        "claude": hook_config.build_claude_settings(hook_command),
        "codex": {"hooks": hook_config.build_codex_hooks(hook_command)},
        "copilot": hook_config.build_copilot_hooks(hook_command),
        "gemini": hook_config.build_gemini_settings(hook_command),
    }[host]
    hooks = (
        ConfigEntry(("hooks", event), group, f"{hook_command[-1]} {host}")
        for event, (group,) in host_settings["hooks"].items()
    )
    allow_rules = host_settings.get("permissions", {}).get("allow", ())
    return ConfigFileEdit(
        path,
        (*hooks, *(ConfigEntry(("permissions", "allow"), rule, json.dumps(rule)) for rule in allow_rules)),
    )


def _build_hooks_edit(
    host: str,
    path: Path,
    build_hook: Callable[[str, str], dict[str, Any]],
    required_entries: tuple[ConfigEntry, ...] = (),
) -> ConfigFileEdit:
    protocol = HOOK_PROTOCOLS[host]
    entries = []
    for event, name in protocol.event_names.items():
        needs_matcher = event in (HostHookEvent.EDIT, HostHookEvent.EDITED) and protocol.edit_tool_pattern
        matcher = {"matcher": f"^({protocol.edit_tool_pattern})$"} if needs_matcher else {}
        value = matcher | build_hook(name, build_hook_command(host, event))
        entries.append(ConfigEntry(("hooks", name), value, f"{HOOK_MODULE} {host} {event}"))
    return ConfigFileEdit(path, tuple(entries), required_entries)
