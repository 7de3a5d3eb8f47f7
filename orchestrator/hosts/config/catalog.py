"""The hosts that `loomwork setup` supports, with the paths of their settings, rules and subagents."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from loomwork.orchestrator.hosts.config import edit_builders
from loomwork.orchestrator.hosts.config.edit_builders import (
    TOOL_CALL_TIMEOUT_SECONDS,
    build_flat_hooks_edit,
    build_grouped_hooks_edit,
    build_server_edit,
)
from loomwork.orchestrator.hosts.config.edit_log import HostFileEdit
from loomwork.orchestrator.hosts.config.entries import ConfigEntry

# These editors start a server in the home directory, and expand the variable to the open workspace.
_WORKSPACE_ARGUMENTS = ("--project", "${workspaceFolder}")
_CLAUDE_SUBAGENT_TEMPLATE = ".claude/agents/{}.md"  # Cursor, VS Code and Copilot CLI read these too
_COPILOT_RULES_FILE, _COPILOT_RULES_HEADER = ".github/instructions/loomwork.instructions.md", 'applyTo: "**"'


@dataclass(frozen=True)
class HostApplication:
    name: str
    title: str
    programs: tuple[str, ...]
    config_directory: Path  # contains the user-level settings
    build_edits: Callable[[Path], Iterable[HostFileEdit]]  # called with config_directory
    rules_file: str = "AGENTS.md"
    secondary_rules_file: str = ""  # an additional rules file that the host loads
    secondary_rules_header: str = ""
    subagent_path_template: str = ""
    setup_notice: str = ""
    aliases: tuple[str, ...] = ()  # other names for --host and in hook commands
    # Edits at paths that the host no longer reads. `setup --remove` reverts them even without a record.
    build_retired_edits: Callable[[], Iterable[HostFileEdit]] = tuple

    @property
    def is_installed(self) -> bool:
        return self.config_directory.is_dir() or any(map(shutil.which, self.programs))


def get_supported_hosts() -> dict[str, HostApplication]:
    home = Path.home()
    config_home = _get_path_from_environment("XDG_CONFIG_HOME", home / ".config")
    vscode_directory = (
        home / "Library/Application Support" if sys.platform == "darwin" else config_home
    ) / "Code/User"
    cline_directory = _get_path_from_environment("CLINE_DIR", home / ".cline")
    cline_extension_directory = vscode_directory / "globalStorage/saoudrizwan.claude-dev"
    copilot_directory = _get_path_from_environment("COPILOT_HOME", home / ".copilot")
    # Windsurf became Devin Desktop, which has other paths and hooks, and leaves the old directory in place.
    windsurf_directory, devin_directory = home / ".codeium/windsurf", config_home / "devin"
    is_old_windsurf = windsurf_directory.is_dir() and not devin_directory.is_dir()
    # Devin CLI also creates Devin's directory, and can be installed beside a Windsurf that is not upgraded.
    is_windsurf_beside_devin = (
        windsurf_directory.is_dir() and devin_directory.is_dir() and bool(shutil.which("windsurf"))
    )
    hosts = (
        HostApplication(
            name="claude",
            title="Claude Code",
            programs=("claude",),
            config_directory=_get_path_from_environment("CLAUDE_CONFIG_DIR", home / ".claude"),
            build_edits=lambda directory: (
                build_server_edit(
                    _get_path_from_environment("CLAUDE_CONFIG_DIR", home) / ".claude.json",
                    type="stdio",
                    alwaysLoad=True,
                ),
                build_grouped_hooks_edit("claude", directory / "settings.json"),
                edit_builders.build_compression_hooks_edit("claude", directory / "settings.json"),
            ),
            rules_file="CLAUDE.md",
            secondary_rules_file=".claude/rules/loomwork.md",
            subagent_path_template=_CLAUDE_SUBAGENT_TEMPLATE,
        ),
        HostApplication(
            name="codex",
            title="Codex",
            programs=("codex",),
            config_directory=_get_path_from_environment("CODEX_HOME", home / ".codex"),
            build_edits=lambda directory: (
                edit_builders.build_codex_server_edit(directory / "config.toml"),
                build_grouped_hooks_edit("codex", directory / "hooks.json"),
                edit_builders.build_compression_hooks_edit("codex", directory / "hooks.json"),
            ),
            subagent_path_template=".codex/agents/{}.toml",
            setup_notice="Codex skips a hook until you trust it: type /hooks in Codex.",
        ),
        HostApplication(
            name="cursor",
            title="Cursor",
            programs=("cursor", "cursor-agent"),
            config_directory=home / ".cursor",
            build_edits=lambda directory: (
                build_server_edit(directory / "mcp.json", "mcpServers", *_WORKSPACE_ARGUMENTS, type="stdio"),
                build_flat_hooks_edit("cursor", directory / "hooks.json", ConfigEntry(("version",), 1)),
            ),
            secondary_rules_file=".cursor/rules/loomwork.mdc",
            secondary_rules_header="alwaysApply: true",
            subagent_path_template=_CLAUDE_SUBAGENT_TEMPLATE,
        ),
        HostApplication(
            name="gemini",
            title="Gemini CLI",
            programs=("gemini",),
            config_directory=_get_path_from_environment("GEMINI_CLI_HOME", home) / ".gemini",
            build_edits=lambda directory: (
                build_server_edit(directory / "settings.json"),
                build_grouped_hooks_edit("gemini", directory / "settings.json"),
                edit_builders.build_compression_hooks_edit("gemini", directory / "settings.json"),
            ),
            rules_file="GEMINI.md",
            subagent_path_template=".gemini/agents/{}.md",
        ),
        HostApplication(
            name="opencode",
            title="opencode",
            programs=("opencode",),
            config_directory=config_home / "opencode",
            build_edits=lambda directory: (
                edit_builders.build_opencode_server_edit(directory),
                edit_builders.build_compression_hooks_edit(
                    "opencode", edit_builders.build_opencode_server_edit(directory).path
                ),
                edit_builders.build_opencode_plugin_block(directory / "plugins/loomwork.js"),
            ),
            subagent_path_template=".opencode/agents/{}.md",
        ),
        HostApplication(
            name="vscode",
            title="VS Code",
            programs=(),
            config_directory=vscode_directory,
            build_edits=lambda directory: (
                # The Local harness reads mcp.json, and the Copilot harness shares Copilot CLI's files.
                build_server_edit(directory / "mcp.json", "servers", *_WORKSPACE_ARGUMENTS, type="stdio"),
                *_build_copilot_edits(copilot_directory),
            ),
            secondary_rules_file=_COPILOT_RULES_FILE,
            secondary_rules_header=_COPILOT_RULES_HEADER,
            subagent_path_template=_CLAUDE_SUBAGENT_TEMPLATE,
        ),
        HostApplication(
            name="copilot",
            title="GitHub Copilot CLI",
            programs=("copilot",),
            config_directory=copilot_directory,
            build_edits=_build_copilot_edits,
            secondary_rules_file=_COPILOT_RULES_FILE,
            secondary_rules_header=_COPILOT_RULES_HEADER,
            subagent_path_template=_CLAUDE_SUBAGENT_TEMPLATE,
        ),
        HostApplication(
            name="windsurf",
            title="Windsurf",
            programs=("windsurf", "devin"),
            config_directory=windsurf_directory if is_old_windsurf else devin_directory,
            build_edits=lambda _: (
                *(
                    _build_old_windsurf_edits(windsurf_directory)
                    if is_old_windsurf or is_windsurf_beside_devin
                    else ()
                ),
                *(() if is_old_windsurf else _build_devin_edits(devin_directory)),
            ),
            aliases=("devin",),
            build_retired_edits=lambda: _build_old_windsurf_edits(windsurf_directory),
            secondary_rules_file=".windsurf/rules/loomwork.md",
            secondary_rules_header="trigger: always_on",
        ),
        HostApplication(
            name="cline",
            title="Cline",
            programs=("cline",),
            config_directory=cline_extension_directory
            if cline_extension_directory.is_dir()
            else cline_directory,
            build_edits=lambda directory: (
                *(
                    build_server_edit(path, timeout=TOOL_CALL_TIMEOUT_SECONDS)
                    for path in _list_cline_settings_paths(cline_directory, cline_extension_directory)
                ),
                *edit_builders.build_cline_hook_scripts(home / "Documents/Cline/Hooks"),
            ),
            secondary_rules_file=".clinerules/loomwork.md",
            setup_notice="Cline runs hooks only after you enable them in its settings.",
        ),
        HostApplication(
            name="zed",
            title="Zed",
            programs=("zeditor",),
            config_directory=(home / ".config" if sys.platform == "darwin" else config_home) / "zed",
            build_edits=lambda directory: (
                build_server_edit(directory / "settings.json", "context_servers"),
            ),
        ),
        HostApplication(
            name="kiro",
            title="Kiro",
            programs=("kiro", "kiro-cli"),
            config_directory=home / ".kiro",
            build_edits=lambda directory: (
                build_server_edit(directory / "settings/mcp.json"),
                edit_builders.build_kiro_hooks_edit(directory / "hooks/loomwork.json"),
            ),
            secondary_rules_file=".kiro/steering/loomwork.md",
            secondary_rules_header="inclusion: always",
            subagent_path_template=".kiro/agents/{}.md",
        ),
    )
    return {host.name: host for host in hosts}


def find_host(name: str) -> HostApplication | None:
    return next((host for host in get_supported_hosts().values() if name in (host.name, *host.aliases)), None)


def _build_copilot_edits(directory: Path) -> Iterable[HostFileEdit]:
    version_entry = ConfigEntry(("version",), 1)
    return (
        build_server_edit(directory / "mcp-config.json", type="stdio", tools=["*"]),
        build_flat_hooks_edit("vscode", directory / "hooks/loomwork.json", version_entry, type="command"),
        edit_builders.build_compression_hooks_edit("copilot", directory / "hooks/loomwork.json"),
    )


def _build_devin_edits(directory: Path) -> Iterable[HostFileEdit]:
    return (
        build_server_edit(directory / "mcp_config.json"),
        build_grouped_hooks_edit("devin", directory / "config.json"),
    )


def _build_old_windsurf_edits(directory: Path) -> Iterable[HostFileEdit]:
    return (
        build_server_edit(directory / "mcp_config.json"),
        build_flat_hooks_edit("windsurf", directory / "hooks.json", show_output=True),
    )


def _list_cline_settings_paths(cline_directory: Path, extension_directory: Path) -> list[Path]:
    """Return the file that all Cline applications share, and that of an older VS Code extension."""
    settings_path = "settings/cline_mcp_settings.json"
    data_directory = _get_path_from_environment("CLINE_DATA_DIR", cline_directory / "data")
    shared_path = _get_path_from_environment("CLINE_MCP_SETTINGS_PATH", data_directory / settings_path)
    return [shared_path, *([extension_directory / settings_path] if extension_directory.is_dir() else [])]


def _get_path_from_environment(variable: str, default_path: Path) -> Path:
    return Path(os.environ.get(variable) or default_path).expanduser().absolute()
