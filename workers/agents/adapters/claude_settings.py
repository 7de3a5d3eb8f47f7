"""Builds the settings and MCP servers of one Claude Code invocation.

Claude Code finds a project's untracked and local configuration by the path of the user's checkout. A slot has
another path, so that configuration is passed explicitly.
"""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from loomwork.workers.agents import permission_hook
from loomwork.workers.agents.adapters.base import resolve_user_directory
from loomwork.workers.agents.adapters.settings_files import (
    get_setting,
    merge_settings,
    read_checkout_settings,
    read_settings,
)
from loomwork.workers.agents.base import SERVER_NAME, TOKEN_VARIABLE, AgentInvocation
from loomwork.workers.agents.hook_config import build_claude_settings

CREDENTIALS_FILE = ".credentials.json"
_PROJECT_SETTINGS_PATHS = (".claude/settings.json", ".claude/settings.local.json")
_PROJECT_MCP_PATH = ".mcp.json"
_MANAGED_DIRECTORY = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_QUERY_SETTING_NAMES = ("permissions", "env")  # others, such as hooks, could run the candidate's files
_PROJECT_RELATIVE_RULE = re.compile(r"\A(Read|Edit|Write)\(/(?!/)")
# A Read rule whose pattern is not absolute, relative to the home directory, or negated.
_RELATIVE_READ_RULE = re.compile(r"Read\((?!//|~/|!)(?:\./)?(.+)\)")


def get_config_directory(environment: Mapping[str, str]) -> Path:
    return resolve_user_directory(environment, "CLAUDE_CONFIG_DIR", ".claude")


def has_managed_mcp_config() -> bool:
    """Whether an administrator controls the MCP servers. Claude Code then exits on any MCP option."""
    return Path(_MANAGED_DIRECTORY, "managed-mcp.json").exists()


def build_worker_settings(invocation: AgentInvocation) -> dict[str, Any]:
    project_state = _read_project_state(invocation)
    user_settings = _read_json_object(get_config_directory(invocation.environment) / "settings.json")
    checkout = invocation.checkout_directory
    project_layers = [_read_json_object(checkout / path) for path in _PROJECT_SETTINGS_PATHS if checkout]
    deny_rules = [
        *(_build_checkout_read_rules(checkout, user_settings, project_layers) if checkout else ()),
        *(
            rule
            for path in invocation.previous_directories
            for rule in (f"Bash(*{path}*)", f"Edit(/{path}/**)")
        ),
        *(f"mcp__{name}" for name in project_state.get("disabledMcpServers", ()) if name != SERVER_NAME),
    ]
    hook_command = shlex.join([sys.executable, "-IS", permission_hook.__file__, str(invocation.directory)])
    hook = {"matcher": permission_hook.TOOL_MATCHER, "hooks": [{"type": "command", "command": hook_command}]}
    settings = {
        "permissions": {
            "deny": deny_rules,
            "additionalDirectories": list(filter(None, [invocation.environment.get("TMPDIR")])),
        },
        "hooks": {"PermissionRequest": [hook]},
        "disabledMcpjsonServers": [
            name
            for layer in (project_state, user_settings, *project_layers)
            for name in layer.get("disabledMcpjsonServers") or ()
        ],
    }
    layers = [_read_anchored_settings(invocation, path) for path in _PROJECT_SETTINGS_PATHS]
    layers += [build_claude_settings(invocation.tool_endpoint)] if invocation.tool_endpoint else []
    return dict(reduce(merge_settings, [*layers, settings]))


def build_query_settings(invocation: AgentInvocation) -> dict[str, Any]:
    """Return the project's rules from the user's checkout, since the candidate controls the slot's."""
    layers = [_read_anchored_settings(invocation, path) for path in _PROJECT_SETTINGS_PATHS]
    settings = reduce(merge_settings, [*layers, {"permissions": {"deny": ["mcp__*"]}}])
    return {name: settings[name] for name in _QUERY_SETTING_NAMES if name in settings}


def build_mcp_servers(invocation: AgentInvocation, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return Loomwork's server, and those of the user's servers that Claude Code cannot find from a slot."""
    project_state = _read_project_state(invocation)
    servers = dict(read_checkout_settings(invocation, _PROJECT_MCP_PATH).get("mcpServers") or {})
    for name in settings["disabledMcpjsonServers"]:
        servers.pop(name, None)
    servers |= project_state.get("mcpServers") or {}
    for name in project_state.get("disabledMcpServers", ()):
        servers.pop(name, None)
    if tool_endpoint := invocation.tool_endpoint:
        headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
        # This also replaces the server of `loomwork setup`, whose tools a worker must not have.
        servers[SERVER_NAME] = {
            "type": "http",
            "url": tool_endpoint.mcp_url,
            "headers": headers,
            "alwaysLoad": True,
        }
    return servers


def _read_project_state(invocation: AgentInvocation) -> dict[str, Any]:
    """Return the checkout's entry in .claude.json, which has the results of `claude mcp` and `/mcp`."""
    path = resolve_user_directory(invocation.environment, "CLAUDE_CONFIG_DIR", "") / ".claude.json"
    return dict(_read_json_object(path).get("projects", {}).get(str(invocation.checkout_directory), {}))


def _build_checkout_read_rules(
    checkout_directory: Path, user_settings: Mapping[str, Any], project_layers: list[dict[str, Any]]
) -> Iterator[str]:
    """Repeat the relative rules that restrict Read for the checkout, which has files such as `.env`."""
    for settings in (user_settings, *project_layers):
        for rule in (*_list_rules(settings, "deny"), *_list_rules(settings, "ask")):
            match = _RELATIVE_READ_RULE.fullmatch(rule)
            # In the user's own settings, a leading slash refers to the directory of that file.
            if not match or (settings is user_settings and match[1].startswith("/")):
                continue
            # As in gitignore, a pattern without a leading or inner slash matches at any depth.
            prefix = "" if "/" in match[1].rstrip("/") else "**/"
            yield f"Read(/{checkout_directory}/{prefix}{match[1].removeprefix('/')})"


def _list_rules(settings: Mapping[str, Any], kind: str) -> list[str]:
    return [rule for rule in get_setting(settings, f"permissions.{kind}") or () if isinstance(rule, str)]


def _read_anchored_settings(invocation: AgentInvocation, relative_path: str) -> dict[str, Any]:
    """Return a settings file of the checkout, with its project-relative rules anchored at the slot."""
    settings = read_checkout_settings(invocation, relative_path)
    rules_by_kind = {
        kind: [
            _PROJECT_RELATIVE_RULE.sub(lambda match: f"{match[1]}(/{invocation.directory}/", rule)
            for rule in _list_rules(settings, kind)
        ]
        for kind in ("allow", "ask", "deny")
    }
    return settings | {"permissions": (settings.get("permissions") or {}) | rules_by_kind}


def _read_json_object(path: Path) -> dict[str, Any]:
    return read_settings(path) or {}  # Claude Code ignores an invalid file too
