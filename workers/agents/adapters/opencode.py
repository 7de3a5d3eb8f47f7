"""Adapter for opencode in headless mode."""

import json
import os
import re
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
from loomwork.workers.agents.adapters.settings_files import find_checkout_file, merge_settings
from loomwork.workers.agents.base import (
    SERVER_NAME,
    TOKEN_VARIABLE,
    AgentExitStatus,
    AgentInvocation,
    AgentUsage,
)
from loomwork.workers.agents.hook_config import PLUGIN_DIRECTORY, build_opencode_plugin_entry
from loomwork.workers.agents.structured_output import format_schema_instruction
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.text import strip_control_sequences

_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_CONFIG_PATH_VARIABLE = "OPENCODE_CONFIG"
_PROJECT_CONFIG_PATHS = (
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
)
_READ_ONLY_TOOLS = ["read", "grep", "glob", "list"]
# Denying "*" would override the user's rules for reads. The plan agent is not read-only: its shell can write.
_READ_ONLY_RULES = dict.fromkeys(
    ("bash", "edit", "task", "skill", "lsp", "webfetch", "websearch", "todowrite", "external_directory"),
    "deny",
)
_PROVIDER_ERROR_NAMES = ("APIError", "ProviderAuthError", "ContextOverflowError", "ContentFilterError")
_STATE_DIRECTORY_BY_VARIABLE = {
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}


@dataclass(frozen=True)
class Opencode(AgentPreset):
    name = "opencode"
    install_hint = "npm install -g opencode-ai"
    reports_cost = True
    can_resume_in_new_directory = False  # a resumed session ignores --dir

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        # Without --title, opencode makes an extra model request to generate one.
        argv = [
            self.program,
            "run",
            "--format",
            "json",
            "--dir",
            str(invocation.directory),
            "--title",
            "Loomwork",
        ]
        argv += ("--session", invocation.resume.id) if invocation.resume else ()
        argv += ("--model", self.model) if self.model else ()
        return AgentLaunchSpec(
            [*argv, *self.args],
            self.prepare_environment(invocation, scratch_directory),
            format_schema_instruction(invocation.schema),
        )

    def prepare_environment(self, invocation: AgentInvocation, scratch_directory: Path) -> dict[str, str]:
        user_config = _parse_user_config(invocation.environment)
        plugins: list[Any] = [
            (PLUGIN_DIRECTORY / "opencode-events.mjs").as_uri(),
            [(PLUGIN_DIRECTORY / "opencode-policy.mjs").as_uri(), _build_policy_options(invocation)],
        ]
        overrides: dict[str, Any] = {
            "agent": {"title": {"disable": True}},
            "plugin": plugins,
            "experimental": {"continue_loop_on_deny": True},
            "snapshot": False,
            "share": "disabled",
        }
        variables = {"OPENCODE_DISABLE_AUTOUPDATE": "1"} | _build_project_config_variables(invocation)
        if invocation.schema:
            overrides["permission"] = _READ_ONLY_RULES  # in case plugins are disabled
            # The candidate could define plugins and instructions in the worktree's configuration.
            variables["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        if invocation.tool_endpoint:
            headers = {"Authorization": f"Bearer {{env:{TOKEN_VARIABLE}}}"}
            server = {
                "type": "remote",
                "url": invocation.tool_endpoint.mcp_url,
                "oauth": False,
                "headers": headers,
            }
            user_config["mcp"] = user_config.get("mcp", {}) | {SERVER_NAME: server}
            plugins.append(build_opencode_plugin_entry(invocation.tool_endpoint))
        return variables | {_CONFIG_VARIABLE: json.dumps(merge_settings(user_config, overrides))}

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return _OpencodeEventParser(invocation, secrets)

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        state_directories = [
            resolve_user_directory(invocation.environment, variable, default) / self.name
            for variable, default in _STATE_DIRECTORY_BY_VARIABLE.items()
        ]
        config_root = resolve_user_directory(invocation.environment, "XDG_CONFIG_HOME", ".config")
        for directory in (*state_directories, config_root / self.name):
            directory.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), (config_root / self.name / ".gitignore").open("x"):
            pass  # opencode fails to start if this file is missing and cannot be created
        return state_directories

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        listing = strip_control_sequences(self.query_program(environment, "auth", "list").stdout)
        logins = [
            f"{'subscription' if kind == 'oauth' else 'API key'} ({provider})"
            for provider, kind in re.findall(r"(?m)^●\s+(.+) (\S+)$", listing)
        ]
        return " or ".join(dict.fromkeys(logins)) or f"{NO_LOGIN}; using the configured provider"


def build_plugin_environment(environment: Mapping[str, str], plugin: Any) -> dict[str, str]:
    user_config = _parse_user_config(environment)
    return {_CONFIG_VARIABLE: json.dumps(user_config | {"plugin": [*user_config.get("plugin", ()), plugin]})}


def _parse_user_config(environment: Mapping[str, str]) -> dict[str, Any]:
    try:
        return dict(json.loads(environment.get(_CONFIG_VARIABLE) or "{}"))
    except ValueError, TypeError:
        raise InvalidRequestError(
            f"${_CONFIG_VARIABLE} is not a JSON object, so Loomwork cannot extend it.",
            next_step=f"Write ${_CONFIG_VARIABLE} without comments, or move its content into opencode.json.",
        ) from None


def _build_project_config_variables(invocation: AgentInvocation) -> dict[str, str]:
    """Select the configuration file in the user's checkout, unless opencode reads the same in the slot."""
    if not invocation.environment.get(_CONFIG_PATH_VARIABLE):
        for relative_path in _PROJECT_CONFIG_PATHS:
            if path := find_checkout_file(invocation, relative_path):
                return {_CONFIG_PATH_VARIABLE: str(path)}
    return {}


def _build_policy_options(invocation: AgentInvocation) -> dict[str, Any]:
    """Return the options of opencode-policy.mjs. A worker reads anywhere, and edits its slot and $TMPDIR."""
    if invocation.schema:
        return {"finalRules": _READ_ONLY_RULES, "readOnlyTools": _READ_ONLY_TOOLS}
    edit_rules = {"../*": "deny"}
    if temp_directory := invocation.environment.get("TMPDIR"):
        edit_rules[f"{os.path.relpath(temp_directory, invocation.directory)}/*"] = "allow"
    # The wildcards keep these keys distinct from the user's rules for the same permissions.
    return {"defaultRules": {"external_directory*": "allow"}, "finalRules": {"edit*": edit_rules}}


class _OpencodeEventParser(AgentEventParser):
    error_patterns: ClassVar[ErrorPatterns] = {
        # Google words a rate limit like OpenAI's empty balance, but links to its page on rate limits.
        r"exceeded your current quota(?!.*rate-limit)|Quota exceeded\. Check your plan|upgrade to Plus"
        "|No payment method|Free promotion has ended": AgentExitStatus.UNAVAILABLE,
    }

    def handle_event(self, event: Any) -> None:
        match event:
            case {"type": "step_start", "sessionID": str(session_id)}:
                self.session_id, self.text, self.exit_status = session_id, "", None
            case {"type": "text", "part": {"text": str(text)}}:
                self.record_action(text)
                self.text = text
            case {
                "type": "step_finish",
                "part": {"id": str(request_id), "tokens": dict(token_counts)} as part,
            }:
                self.exit_status = AgentExitStatus.FINISHED if part.get("reason") == "stop" else None
                tokens = (
                    token_counts["input"]
                    + token_counts["output"]
                    + token_counts["reasoning"]
                    + sum(token_counts["cache"].values())
                )
                self.record_usage(request_id, AgentUsage(part.get("cost") or 0.0, tokens))
            case {"type": "error", "error": {"name": str(name), "data": dict(details)}}:
                self._handle_error(name, details)
            case _:
                super().handle_event(event)

    def _handle_error(self, name: str, details: Mapping[str, Any]) -> None:
        message = details.get("message") or name
        default_status = 401 if name == "ProviderAuthError" else 503 if details.get("isRetryable") else None
        self.record_provider_error(message, details.get("statusCode") or default_status)
        if self.exit_status is AgentExitStatus.REFUSED and name not in _PROVIDER_ERROR_NAMES:
            self.exit_status = AgentExitStatus.FAILED
