"""Builds a private home directory for Gemini CLI, which reads MCP servers and hooks only from there.

The home has Loomwork's extension, a copy of the user's settings, and symlinks to the user's other files,
which preserve the login.
"""

import json
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from loomwork.workers.agents.adapters.base import resolve_user_directory
from loomwork.workers.agents.adapters.settings_files import (
    get_setting,
    merge_settings,
    read_checkout_settings,
    read_settings,
)
from loomwork.workers.agents.base import FALLBACK_SERVER_NAME, SERVER_NAME, AgentInvocation, ToolEndpoint
from loomwork.workers.agents.hook_config import build_gemini_settings
from loomwork.workers.base.errors import InvalidRequestError

CONFIG_DIRECTORY_NAME = ".gemini"
OAUTH_CREDENTIALS_FILE = "oauth_creds.json"
_SETTINGS_PATH = f"{CONFIG_DIRECTORY_NAME}/settings.json"
_UNLINKED_NAMES = ("tmp", "history", "projects.json", "extensions", "commands", "settings.json", SERVER_NAME)
_SYSTEM_DIRECTORY = (
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)
_OWN_VARIABLE_PREFIXES = ("GEMINI_", "GOOGLE_", "CODE_ASSIST_")
# An untrusted directory supplies no GEMINI.md. Headless mode accepts it only if the trust check is disabled.
_QUERY_SETTINGS = {
    "security": {"folderTrust": {"enabled": False}},
    "advanced": {"ignoreLocalEnv": True},
    "tools": {"discoveryCommand": ""},  # it runs at startup, even in an untrusted directory
}
_PROGRAM_SETTING_NAMES = ("hooks", "mcpServers")  # in a query, the project's would run the candidate's files


@dataclass(frozen=True)
class GeminiHome:
    invocation: AgentInvocation
    scratch_directory: Path

    @property
    def config_directory(self) -> Path:
        return self.scratch_directory / "home" / CONFIG_DIRECTORY_NAME

    @property
    def server_name(self) -> str:
        is_taken = get_setting(self.effective_settings, f"mcpServers.{SERVER_NAME}") is not None
        return FALLBACK_SERVER_NAME if is_taken else SERVER_NAME

    @cached_property
    def effective_settings(self) -> dict[str, Any]:
        """The settings that Gemini will merge from the private home, the worktree and the system."""
        system_path = Path(
            self.invocation.environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
            or f"{_SYSTEM_DIRECTORY}/settings.json"
        )
        layers = (
            read_settings(system_path.with_name("system-defaults.json")),
            self._private_settings,
            None if self.invocation.schema else read_settings(self.invocation.directory / _SETTINGS_PATH),
            read_settings(system_path),
        )
        return reduce(merge_settings, filter(None, layers), {})

    @cached_property
    def _private_settings(self) -> dict[str, Any]:
        """The user's settings, plus those in their checkout unless Gemini reads the same in the slot."""
        invocation = self.invocation
        user_path = get_user_home(invocation.environment) / _SETTINGS_PATH
        if (settings := read_settings(user_path)) is None:
            raise InvalidRequestError(
                f"{user_path} is not a readable JSON object.", next_step="Correct or remove the file."
            )
        project_settings = {
            name: value
            for name, value in read_checkout_settings(invocation, _SETTINGS_PATH).items()
            if not (invocation.schema and name in _PROGRAM_SETTING_NAMES)
        }
        layers = (settings, project_settings, _QUERY_SETTINGS if invocation.schema else {})
        return dict(reduce(merge_settings, layers))

    def create_files(self) -> dict[str, str]:
        """Create the home directory, and return the variables with which Gemini must start."""
        invocation, private_home = self.invocation, self.config_directory.parent
        user_home = get_user_home(invocation.environment)
        (self.config_directory / "extensions").mkdir(parents=True)
        (private_home / _SETTINGS_PATH).write_text(json.dumps(self._private_settings))
        # Gemini expands `~` in its settings to the private home.
        linked_paths = [path for path in user_home.glob("*") if path.name != CONFIG_DIRECTORY_NAME]
        for pattern in ("*", "extensions/*"):
            paths = (user_home / CONFIG_DIRECTORY_NAME).glob(pattern)
            linked_paths += (path for path in paths if path.name not in _UNLINKED_NAMES)
        for path in linked_paths:
            (private_home / path.relative_to(user_home)).symlink_to(path)
        if invocation.tool_endpoint:
            self._write_extension(invocation.tool_endpoint)
        # An administrator may enforce the trust check, with which an untrusted headless run cannot start.
        is_trusted = not invocation.schema or get_setting(
            self.effective_settings, "security.folderTrust.enabled"
        )
        return read_dotenv_variables(invocation.environment, invocation.checkout_directory or user_home) | {
            "GEMINI_CLI_HOME": str(private_home),
            # Unlike --skip-trust, this applies before Gemini loads the project's settings.
            "GEMINI_CLI_TRUST_WORKSPACE": "true" if is_trusted else "false",
            # By default Gemini relaunches itself with a larger heap, which takes seconds.
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def save_refreshed_login(self) -> None:
        """Save a refreshed login in the user's home. Gemini's own rename replaces only the symlink."""
        private_path = self.config_directory / OAUTH_CREDENTIALS_FILE
        user_directory = get_user_home(self.invocation.environment) / CONFIG_DIRECTORY_NAME
        user_path = (user_directory / OAUTH_CREDENTIALS_FILE).resolve()
        with suppress(OSError):  # there is no login, or the user has logged out since
            if private_path.is_symlink() or private_path.stat().st_mtime_ns <= user_path.stat().st_mtime_ns:
                return
            if not get_setting(read_settings(private_path), "refresh_token"):
                return
            with tempfile.NamedTemporaryFile(dir=user_path.parent, delete_on_close=False) as file:
                file.write(private_path.read_bytes())
                file.close()
                Path(file.name).replace(user_path)

    def _write_extension(self, tool_endpoint: ToolEndpoint) -> None:
        headers = {"Authorization": f"Bearer {tool_endpoint.token}"}
        server = {"type": "http", "url": tool_endpoint.mcp_url, "headers": headers}
        manifest = {"name": SERVER_NAME, "version": "1.0.0", "mcpServers": {self.server_name: server}}
        directory = self.config_directory / "extensions" / SERVER_NAME
        (directory / "hooks").mkdir(parents=True)
        (directory / "gemini-extension.json").write_text(json.dumps(manifest))
        (directory / "hooks" / "hooks.json").write_text(json.dumps(build_gemini_settings(tool_endpoint)))


def get_user_home(environment: Mapping[str, str]) -> Path:
    return resolve_user_directory(environment, "GEMINI_CLI_HOME", "")


def read_user_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    return read_settings(get_user_home(environment) / _SETTINGS_PATH) or {}


def read_dotenv_variables(environment: Mapping[str, str], project_directory: Path) -> dict[str, str]:
    """Return the variables that Gemini would add to `environment` if started in `project_directory`.

    A plain `.env` also configures the user's application, so only Gemini's own variables are taken from it.
    """
    home = get_user_home(environment)
    ignores_local_file = get_setting(read_user_settings(environment), "advanced.ignoreLocalEnv")
    for directory in (project_directory, *project_directory.parents, home):
        if (path := directory / CONFIG_DIRECTORY_NAME / ".env").is_file():
            return _parse_dotenv(path, environment, ("",))
        if (path := directory / ".env").is_file() and (directory == home or not ignores_local_file):
            return _parse_dotenv(path, environment, _OWN_VARIABLE_PREFIXES)
    return {}


def _parse_dotenv(path: Path, environment: Mapping[str, str], prefixes: tuple[str, ...]) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return {
                name: value
                for name, value in dotenv_values(stream=stream, interpolate=False).items()
                if value is not None and name.startswith(prefixes) and name not in environment
            }
    except OSError:  # Gemini also ignores an unreadable file
        return {}
