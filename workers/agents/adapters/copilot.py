"""Adapter for GitHub Copilot CLI in prompt mode."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from loomwork.workers.agents.adapters.base import (
    NO_LOGIN,
    AgentLaunchSpec,
    AgentPreset,
    resolve_user_directory,
)
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.provider_errors import ErrorPatterns
from loomwork.workers.agents.adapters.query_isolation import isolate_query
from loomwork.workers.agents.adapters.settings_files import get_setting, read_settings
from loomwork.workers.agents.base import (
    SERVER_NAME,
    TOKEN_VARIABLE,
    AgentExitStatus,
    AgentInvocation,
    AgentUsage,
    ToolEndpoint,
)
from loomwork.workers.agents.hook_config import build_copilot_hooks
from loomwork.workers.base.secrets import SecretRedactor

# --add-dir would run the worktree's hooks if the user trusts one of its ancestors, so all paths are allowed.
_READ_ONLY_ARGUMENTS = (
    "--available-tools=view,grep,rg,glob",
    "--allow-all-paths",
    "--no-custom-instructions",
    "--disable-builtin-mcps",
)
# "true" also trusts the project's hooks, skills and MCP servers. Unlike --trust-folder, it applies on resume.
_ALLOW_ALL_VARIABLE = "COPILOT_ALLOW_ALL"
_LOGIN_VARIABLE = "COPILOT_GITHUB_TOKEN"  # agents do not get GH_TOKEN or GITHUB_TOKEN, which it also reads
_SESSION_DIRECTORY = "session-state"
_PRIVATE_HOME_ENTRY = re.compile(r".*\.lock|session-store\.db.*|logs|plugin-data")
_USAGE_RECORD_PREFIX = b'{"type":"session.usage_record"'
# For an error that has a category but no HTTP status.
_HTTP_STATUS_BY_ERROR_TYPE = {"authentication": 401, "authorization": 403, "policy": 403, "rate_limit": 429}


@dataclass(frozen=True)
class CopilotCli(AgentPreset):
    name = "copilot"
    install_hint = "npm install -g @github/copilot"

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        argv = [self.program, "--output-format", "json", "--no-ask-user"]
        session_option = "--resume" if invocation.resume else "--session-id"
        argv.append(f"{session_option}={_get_session_id(invocation, scratch_directory)}")
        argv += ("--model", self.model) if self.model else ()
        variables = {_ALLOW_ALL_VARIABLE: "false" if invocation.schema else "true"}
        if invocation.sandbox.is_strict:
            variables["COPILOT_HOME"] = str(_create_private_home(invocation, scratch_directory / "home"))
        if invocation.schema:
            launch_spec = AgentLaunchSpec([*argv, *_READ_ONLY_ARGUMENTS, *self.args], variables)
            return isolate_query(launch_spec, invocation, scratch_directory)
        # Deny rules take precedence over --allow-all. Without -C, a resumed session keeps its directory.
        argv += ("--allow-all", "-C", str(invocation.directory))
        argv.append(f"--secret-env-vars={_LOGIN_VARIABLE}")  # a shell command could push with it
        argv += (f"--deny-tool=write({path}/**)" for path in _list_denied_directories(invocation))
        if invocation.tool_endpoint:
            argv += create_hook_plugin(invocation.tool_endpoint, scratch_directory / "plugin")
            argv += _build_mcp_arguments(invocation.tool_endpoint)
        return AgentLaunchSpec([*argv, *self.args], variables)

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return _CopilotEventParser(invocation, secrets, _get_session_id(invocation, scratch_directory))

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        return [scratch_directory, _get_config_directory(invocation.environment) / _SESSION_DIRECTORY]

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        if environment.get("COPILOT_PROVIDER_BASE_URL"):
            return "custom provider ($COPILOT_PROVIDER_BASE_URL)"
        if environment.get(_LOGIN_VARIABLE):
            return f"subscription (${_LOGIN_VARIABLE})"
        config_directory = _get_config_directory(environment)
        if get_setting(read_settings(config_directory / "config.json"), "loggedInUsers"):
            return "subscription"
        if shutil.which("gh", path=environment.get("PATH")):
            return f"{NO_LOGIN}; using the login of `gh`"
        has_providers = environment.get("COPILOT_PROVIDERS_CONFIG") or read_settings(
            config_directory / "providers.json"
        )
        return f"{NO_LOGIN}; using the configured provider" if has_providers else NO_LOGIN


def _get_config_directory(environment: Mapping[str, str]) -> Path:
    return resolve_user_directory(environment, "COPILOT_HOME", ".copilot")


def _create_private_home(invocation: AgentInvocation, private_directory: Path) -> Path:
    """Link the user's files into a writable home, since Copilot creates files beside its settings."""
    user_directory = _get_config_directory(invocation.environment)
    (user_directory / _SESSION_DIRECTORY).mkdir(mode=0o700, parents=True, exist_ok=True)
    private_directory.mkdir()
    for path in user_directory.iterdir():
        if path.name == "config.json":  # Copilot rewrites this file at startup
            shutil.copyfile(path, private_directory / path.name)
        elif not _PRIVATE_HOME_ENTRY.fullmatch(path.name):
            (private_directory / path.name).symlink_to(path)
    return private_directory


def _get_session_id(invocation: AgentInvocation, scratch_directory: Path) -> str:
    """Derive a new id from the unique `scratch_directory`, since Copilot reports its own only at the end."""
    if invocation.resume:
        return invocation.resume.id
    return str(uuid.uuid5(uuid.NAMESPACE_URL, os.fsencode(scratch_directory)))


def _list_denied_directories(invocation: AgentInvocation) -> list[str]:
    """List the directories that edit tools must not write, which matters where no sandbox is available."""
    checkout = invocation.checkout_directory
    has_separate_checkout = checkout and not invocation.directory.is_relative_to(checkout)
    return [*invocation.previous_directories, *([str(checkout)] if has_separate_checkout else [])]


def create_hook_plugin(tool_endpoint: ToolEndpoint, plugin_directory: Path) -> list[str]:
    """Write a plugin with the compression hook, and return the arguments that load it."""
    plugin_directory.mkdir(exist_ok=True)
    (plugin_directory / "plugin.json").write_text(json.dumps({"name": SERVER_NAME, "hooks": "hooks.json"}))
    (plugin_directory / "hooks.json").write_text(json.dumps(build_copilot_hooks(tool_endpoint)))
    return ["--plugin-dir", str(plugin_directory)]


def _build_mcp_arguments(tool_endpoint: ToolEndpoint) -> list[str]:
    headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
    server = {"type": "http", "url": tool_endpoint.mcp_url, "headers": headers, "tools": ["*"]}
    mcp_config = json.dumps({"mcpServers": {SERVER_NAME: server}})
    return ["--additional-mcp-config", mcp_config]


class _CopilotEventParser(AgentEventParser):
    error_patterns: ClassVar[ErrorPatterns] = {
        "run out of your .*AI credits|reached your additional usage limit|billing_not_configured"
        r"|No authentication information found|Model .* is not available": AgentExitStatus.UNAVAILABLE,
    }

    def __init__(self, invocation: AgentInvocation, secrets: SecretRedactor, session_id: str) -> None:
        super().__init__(invocation, secrets)
        self._session_id = session_id
        self._events_path = (
            _get_config_directory(invocation.environment) / _SESSION_DIRECTORY / session_id / "events.jsonl"
        )
        self._events_offset = 0
        with suppress(OSError):  # a resumed session's earlier usage is already recorded
            self._events_offset = self._events_path.stat().st_size

    def handle_event(self, event: Any) -> None:
        match event:
            case {"type": "assistant.turn_start"}:
                self.session_id = self._session_id
            case {"type": "assistant.turn_end"}:
                self._record_new_usage()
            case {"type": "tool.execution_start", "data": {"toolName": str(tool)} as call}:
                self.record_action(tool, call.get("arguments"))
            case {"type": "assistant.message", "data": {"content": str(text)}} if "agentId" not in event:
                self.exit_status, self.text = None, text
            case {"type": "model.call_failure", "data": {"source": "top_level"} as failure}:
                self._handle_request_failure(failure)
            case {"type": "session.error", "data": {"message": str(message)} as error}:
                self._handle_session_error(message, error)
            case {"type": "result", "exitCode": int(exit_code)}:
                if exit_code == 0:
                    self.exit_status = AgentExitStatus.FINISHED
            case str(line) if line.startswith("Error: ") and not self.session_id:
                # An error at startup, such as a missing login, has no event.
                if self.classify_error(line) is not AgentExitStatus.REFUSED:
                    self.record_provider_error(line)
            case _:
                super().handle_event(event)

    def read_session_files(self) -> None:
        """Read the usage records appended since the last call. The event stream has no token counts."""
        with suppress(OSError), self._events_path.open("rb") as events_file:
            events_file.seek(self._events_offset)
            for line in events_file:
                if not line.endswith(b"\n"):
                    break
                self._events_offset += len(line)
                if line.startswith(_USAGE_RECORD_PREFIX):
                    with suppress(ValueError):
                        usage = get_setting(json.loads(line), "data.usage") or {}
                        tokens = usage.get("inputTokens", 0) + usage.get("outputTokens", 0)
                        self.reported_usage += AgentUsage(tokens=tokens)

    def _record_new_usage(self) -> None:
        self.read_session_files()
        self.invocation.on_action("", self.compute_usage())

    def _handle_request_failure(self, failure: Mapping[str, Any]) -> None:
        http_status, message = failure.get("statusCode"), failure.get("errorMessage", "")
        # Without a status, the request did not reach the provider.
        status = self.classify_error(message, http_status or 503)
        self.record_retry(
            status, f"{http_status or ''} {message}".strip(), failure.get("retryAttempt", 0) + 1
        )

    def _handle_session_error(self, message: str, error: Mapping[str, Any]) -> None:
        error_type = error.get("errorType", "")
        self.record_provider_error(
            message, error.get("statusCode") or _HTTP_STATUS_BY_ERROR_TYPE.get(error_type)
        )
        if error_type == "quota":
            # A new session gets a new session quota.
            is_session_quota = error.get("errorCode") == "session_quota_exceeded"
            self.exit_status = AgentExitStatus.REFUSED if is_session_quota else AgentExitStatus.UNAVAILABLE
