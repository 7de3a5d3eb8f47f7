"""Reads the user's Codex configuration, and builds the overrides of one invocation."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, islice
from operator import or_
from pathlib import Path
from typing import Any

from loomwork.workers.agents.adapters.base import resolve_user_directory
from loomwork.workers.agents.adapters.package_caches import prepare_package_caches
from loomwork.workers.agents.adapters.settings_files import merge_settings, read_toml_settings
from loomwork.workers.agents.base import FALLBACK_SERVER_NAME, SERVER_NAME, TOKEN_VARIABLE, AgentInvocation
from loomwork.workers.agents.hook_config import build_codex_hooks, build_codex_trust_state
from loomwork.workers.sandbox import list_scratch_directories

UNSANDBOXED_MODE = "danger-full-access"
_PROFILE_NAME = "loomwork"
_READ_ONLY_PROFILE = ":read-only"
_DENIED_ACCESS = ("deny", "none")
_PROJECT_CONFIG_PATH = ".codex/config.toml"
_SKILL_ROOTS = (".agents/skills", ".codex/skills")
_MAX_SKILL_DIRECTORY_COUNT = 10_000  # a symlink can lead anywhere
_APPROVAL_MODE = "default_tools_approval_mode"


def get_config_directory(environment: Mapping[str, str]) -> Path:
    return resolve_user_directory(environment, "CODEX_HOME", ".codex")


def read_user_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    return read_toml_settings(get_config_directory(environment) / "config.toml")


def format_config_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Return the `-c` arguments that apply `settings` to one invocation."""
    return [part for key, value in settings.items() for part in ("-c", f"{key}={_format_toml(value)}")]


def _format_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "{" + ",".join(f"{_format_toml(key)}={_format_toml(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(_format_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def build_query_settings(invocation: AgentInvocation) -> dict[str, Any]:
    """Ignore the slot's configuration, rules, AGENTS.md and skills, which the candidate controls."""
    # Codex loads the skills of an untrusted project too, and `$NAME` in a diff would insert one.
    skills = [{"path": str(path), "enabled": False} for path in _iterate_skill_files(invocation.directory)]
    user_settings = read_user_settings(invocation.environment)
    denials = _collect_denials(_list_active_profiles(user_settings))
    return {
        **(_select_profile(_READ_ONLY_PROFILE, denials, {}) if denials else {"sandbox_mode": "read-only"}),
        "projects": {str(invocation.directory): {"trust_level": "untrusted"}},
        "skills": {"include_instructions": False, "config": skills},
        # A server starts in the slot and outside the sandbox, where it could run the candidate's code.
        "mcp_servers": {name: {"enabled": False} for name in user_settings.get("mcp_servers", {})},
    }


def build_worker_settings(invocation: AgentInvocation) -> dict[str, Any]:
    """Give the slot the trust of the user's checkout, and with it the project's MCP servers and rules."""
    user_settings = read_user_settings(invocation.environment)
    project = user_settings.get("projects", {}).get(str(invocation.checkout_directory), {})
    is_trusted = project.get("trust_level") == "trusted"
    project_settings = read_toml_settings(invocation.directory / _PROJECT_CONFIG_PATH) if is_trusted else {}
    layers = [user_settings, project_settings]
    settings = {"projects": {str(invocation.directory): project}} if project else {}
    settings |= _build_sandbox_settings(invocation, merge_settings(*layers))
    servers = [server for layer in layers for server in layer.get("mcp_servers", {}).items()]
    return settings | _build_tool_settings(invocation, servers)


def _build_sandbox_settings(invocation: AgentInvocation, user_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Extend the user's sandbox with a worker's paths. In the strict mode, keep only the user's denials."""
    is_strict = invocation.sandbox.is_strict
    if is_sandbox_disabled(user_settings) and not is_strict:
        return {}
    paths = [*invocation.sandbox.writable_paths, *list_scratch_directories(invocation.environment)]
    paths.append(invocation.directory / ".agents")  # the project's skills, which Codex would protect
    profiles = _list_active_profiles(user_settings)
    denied_paths = _list_denied_paths(profiles, invocation.environment)
    paths += [] if is_strict else prepare_package_caches(invocation, denied_paths)
    roots = [str(path) for path in paths if path.exists()]
    # The network is on unless the user turned it off, since a test could not even listen on loopback.
    if profiles:
        filesystem = dict.fromkeys([str(invocation.directory), *roots], "write")
        network = reduce(or_, (profile.get("network", {}) for profile in profiles), {"enabled": True})
        if is_strict:
            return _select_profile(_READ_ONLY_PROFILE, filesystem | _collect_denials(profiles), network)
        return _select_profile(user_settings["default_permissions"], filesystem, network)
    user_options = user_settings.get("sandbox_workspace_write", {})
    options = {
        "writable_roots": roots + ([] if is_strict else user_options.get("writable_roots", [])),
        "network_access": user_options.get("network_access", True),
        "exclude_slash_tmp": True,
    }
    return {"sandbox_mode": "workspace-write", "sandbox_workspace_write": options}


def is_sandbox_disabled(user_settings: Mapping[str, Any]) -> bool:
    mode = user_settings.get("default_permissions") or user_settings.get("sandbox_mode")
    return mode in (UNSANDBOXED_MODE, f":{UNSANDBOXED_MODE}")


def _list_active_profiles(user_settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the user's default permission profile, preceded by those of their profiles that it extends."""
    unvisited_profiles, profiles = dict(user_settings.get("permissions", {})), []
    name = user_settings.get("default_permissions")
    while name in unvisited_profiles:
        profiles.append(unvisited_profiles.pop(name))
        name = profiles[-1].get("extends")
    return profiles[::-1]


def _collect_denials(profiles: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the `filesystem` entries that deny access. An entry may be a table of subpaths."""
    denials: dict[str, Any] = {}
    for path, access in chain.from_iterable(profile.get("filesystem", {}).items() for profile in profiles):
        if access in _DENIED_ACCESS:
            denials[path] = access
        elif isinstance(access, dict) and (subpaths := _collect_denials([{"filesystem": access}])):
            denials[path] = subpaths | (denials[path] if isinstance(denials.get(path), dict) else {})
    return denials


def _list_denied_paths(profiles: Sequence[Mapping[str, Any]], environment: Mapping[str, str]) -> list[Path]:
    """Return the paths that `profiles` deny. A writable path below one of them would override the denial."""
    home_directory = resolve_user_directory(environment, "", "")
    paths = [
        Path(path, subpath)
        for path, access in _collect_denials(profiles).items()
        for subpath in (access if isinstance(access, dict) else [""])
    ]
    return [home_directory / path.relative_to("~") if path.is_relative_to("~") else path for path in paths]


def _select_profile(
    parent_name: str, filesystem: Mapping[str, Any], network: Mapping[str, Any]
) -> dict[str, Any]:
    """Return settings that use a profile. `sandbox_mode` would discard the user's denials."""
    profile = {"extends": parent_name, "filesystem": filesystem, "network": network}
    return {"default_permissions": _PROFILE_NAME, "permissions": {_PROFILE_NAME: profile}}


def _build_tool_settings(
    invocation: AgentInvocation, user_servers: list[tuple[str, dict[str, Any]]]
) -> dict[str, Any]:
    """Add Loomwork's server, and approve the user's servers' tools unless the user set an approval mode."""
    restricted_names = {name for name, server in user_servers if _APPROVAL_MODE in server}
    servers: dict[str, dict[str, Any]] = {
        name: {_APPROVAL_MODE: "approve"} for name, _ in user_servers if name not in restricted_names
    }
    if not (tool_endpoint := invocation.tool_endpoint):
        return {"mcp_servers": servers}
    name = SERVER_NAME
    if SERVER_NAME in dict(user_servers):  # from `loomwork setup`, with tools that a worker must not have
        servers[SERVER_NAME], name = {"enabled": False}, FALLBACK_SERVER_NAME
    server = {"url": tool_endpoint.mcp_url, "bearer_token_env_var": TOKEN_VARIABLE, "required": True}
    return {
        "mcp_servers": servers | {name: server | {_APPROVAL_MODE: "approve"}},
        "hooks": build_codex_hooks(tool_endpoint) | {"state": build_codex_trust_state(tool_endpoint)},
    }


def _iterate_skill_files(project_directory: Path) -> Iterator[Path]:
    entries = chain.from_iterable(
        (project_directory / root).walk(follow_symlinks=True) for root in _SKILL_ROOTS
    )
    for directory, _, file_names in islice(entries, _MAX_SKILL_DIRECTORY_COUNT):
        if "SKILL.md" in file_names:
            yield (directory / "SKILL.md").resolve()
