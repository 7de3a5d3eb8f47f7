"""Adapter for Gemini CLI in headless mode."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from loomwork.workers.agents.adapters.base import NO_LOGIN, AgentLaunchSpec, AgentPreset
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.gemini_home import (
    CONFIG_DIRECTORY_NAME,
    OAUTH_CREDENTIALS_FILE,
    GeminiHome,
    get_user_home,
    read_dotenv_variables,
    read_user_settings,
)
from loomwork.workers.agents.adapters.provider_errors import ErrorPatterns
from loomwork.workers.agents.adapters.query_isolation import isolate_query
from loomwork.workers.agents.adapters.settings_files import get_setting, read_toml_settings
from loomwork.workers.agents.base import SERVER_NAME, AgentExitStatus, AgentInvocation, AgentUsage
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessExit

PERSONAL_ACCOUNT = "a personal Google account, which Gemini CLI no longer serves"
_SESSION_FILE = "gemini-session.jsonl"
# Gemini expands each `@word` in a prompt as a file reference, except in the arguments of a slash command.
_PROMPT_PREFIX = f"/{SERVER_NAME}\n"
_COMMAND_DEFINITION = 'prompt = "Your instructions follow."\n'
_LOGIN_FILES = (
    OAUTH_CREDENTIALS_FILE,
    "gemini-credentials.json",
    "google_accounts.json",
    "mcp-oauth-tokens.json",
)
_SHELL_TOOL = "run_shell_command"
_READ_ONLY_TOOLS = ["read_file", "read_many_files", "list_directory", "glob", "grep_search"]
# Plan mode is not read-only: in headless mode, Gemini can exit it unprompted.
_TOOLS_DENIED_TO_QUERIES = [
    *(_SHELL_TOOL, "write_file", "replace", "web_fetch", "activate_skill", "invoke_agent"),
    *("enter_plan_mode", "exit_plan_mode", "discovered_tool_*", "mcp_*"),
]
# The user's rules have priorities from 0 to 999, and the highest matching priority wins. Among equal
# priorities, the first rule wins.
_ALLOWED_BY_DEFAULT, _ALWAYS_DENIED = (
    {"decision": "allow", "priority": 0},
    {"decision": "deny", "priority": 999},
)
_NOT_LOGGED_IN_EXIT_CODE = 41
_STARTUP_ERROR_PREFIX = "An unexpected critical error occurred:"
# The exit code is the HTTP status modulo 256.
_HTTP_STATUS_BY_EXIT_CODE = {
    status % 256: status for status in (400, 401, 402, 403, 404, 408, 413, 429, 499, 500, 502, 503, 504)
}
_HTTP_STATUS_BY_ERROR_TYPE = {
    "TerminalQuotaError": 429,
    "RetryableQuotaError": 429,
    "ModelNotFoundError": 404,
    "ValidationRequiredError": 403,
    "ForbiddenError": 403,
    "AccountSuspendedError": 403,
    "UnauthorizedError": 401,
}
_RESET_DELAY = re.compile(r"(?:reset after|retry after|retry in) (?:(\d+)h)?(?:(\d+)m(?!s))?(?:([\d.]*\d)s)?")
_MIN_RESET_SECONDS = 60  # a shorter delay is left to Loomwork's backoff


@dataclass(frozen=True)
class GeminiCli(AgentPreset):
    name = "gemini"
    install_hint = "npm install -g @google/gemini-cli"

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        home = GeminiHome(invocation, scratch_directory)
        variables = home.create_files()
        (commands_directory := home.config_directory / "commands").mkdir()
        (commands_directory / f"{SERVER_NAME}.toml").write_text(_COMMAND_DEFINITION)
        argv = [self.program, "--output-format", "stream-json"]
        argv += (f"--policy={path}" for path in _create_policies(home))
        argv += ("--model", self.model) if self.model else ()
        if invocation.schema:
            argv += ("--include-directories", str(invocation.directory), "--extensions", "none")
            argv += ("--allowed-mcp-server-names", "none")
            launch_spec = AgentLaunchSpec([*argv, *self.args], variables, prompt_prefix=_PROMPT_PREFIX)
            return isolate_query(launch_spec, invocation, scratch_directory)
        argv += ("--approval-mode", "auto_edit", *_build_server_allowlist_arguments(home))
        if temp_directory := invocation.environment.get("TMPDIR"):
            argv += ("--include-directories", temp_directory)
        argv += ("--session-file", invocation.resume.id) if invocation.resume else ()
        return AgentLaunchSpec([*argv, *self.args], variables, prompt_prefix=_PROMPT_PREFIX)

    def prepare_environment(self, invocation: AgentInvocation, scratch_directory: Path) -> dict[str, str]:
        return GeminiHome(invocation, scratch_directory).create_files()

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return _GeminiEventParser(invocation, secrets, GeminiHome(invocation, scratch_directory))

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        user_directory = get_user_home(invocation.environment) / CONFIG_DIRECTORY_NAME
        return [scratch_directory, *(user_directory / name for name in _LOGIN_FILES)]

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        variables = {**environment, **read_dotenv_variables(environment, Path.cwd())}
        auth_type = get_setting(read_user_settings(environment), "security.auth.selectedType")
        if auth_type == "oauth-personal" or (
            not auth_type and variables.get("GOOGLE_GENAI_USE_GCA") == "true"
        ):
            # Only a Code Assist licence still works with a Google login, and it requires a project.
            has_project = variables.get("GOOGLE_CLOUD_PROJECT") or variables.get("GOOGLE_CLOUD_PROJECT_ID")
            return "subscription (Gemini Code Assist)" if has_project else PERSONAL_ACCOUNT
        if auth_type:
            return "API key" if auth_type == "gemini-api-key" else f"cloud account ({auth_type})"
        if variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            return "cloud account (vertex-ai)"
        return "API key ($GEMINI_API_KEY)" if variables.get("GEMINI_API_KEY") else NO_LOGIN


def _build_server_allowlist_arguments(home: GeminiHome) -> list[str]:
    """Add the run's MCP server to the user's allowlist, if any. The option overrides `mcp.excluded` too."""
    if not (allowed_names := get_setting(home.effective_settings, "mcp.allowed")):
        return []
    excluded_names = get_setting(home.effective_settings, "mcp.excluded") or ()
    names = (*allowed_names, home.server_name)
    return [f"--allowed-mcp-server-names={name}" for name in names if name not in excluded_names]


def _create_policies(home: GeminiHome) -> list[Path | str]:
    """Return the policy paths in order of precedence. They include the user's, which --policy replaces."""
    import tomlkit

    rules = _build_read_only_rules() if home.invocation.schema else _build_write_rules(home.invocation)
    final_rules = [rule for rule in rules if rule["priority"]]
    # An extension's rules are in a lower tier than these, so the default rules would override them.
    default_rules = [
        rule | {"priority": 0}
        for path in sorted(home.config_directory.glob("extensions/*/policies/*.toml"))
        for rule in read_toml_settings(path).get("rule", ())
        if rule.get("decision") in ("deny", "ask_user")
    ]
    default_rules += (rule for rule in rules if not rule["priority"])
    final_path, default_path = home.scratch_directory / "final.toml", home.scratch_directory / "default.toml"
    final_path.write_text(tomlkit.dumps({"rule": final_rules}), encoding="utf-8")
    default_path.write_text(tomlkit.dumps({"rule": default_rules}), encoding="utf-8")
    user_paths = home.effective_settings.get("policyPaths") or [home.config_directory / "policies"]
    return [final_path, *user_paths, default_path]


def _build_read_only_rules() -> list[dict[str, Any]]:
    """Allow only read tools. The user's rules can deny a read, and cannot allow a write."""
    return [
        {"toolName": _TOOLS_DENIED_TO_QUERIES, **_ALWAYS_DENIED},
        {"toolName": _READ_ONLY_TOOLS, **_ALLOWED_BY_DEFAULT},
        {"toolName": "*", "decision": "deny", "priority": 0},
    ]


def _build_write_rules(invocation: AgentInvocation) -> list[dict[str, Any]]:
    """Allow what Gemini would ask the user about, which headless mode denies."""
    return [
        {
            "toolName": _SHELL_TOOL,
            "allowRedirection": True,
            "allowCommandSubstitution": True,
            **_ALLOWED_BY_DEFAULT,
        },
        {"toolName": ["activate_skill", "discovered_tool_*"], **_ALLOWED_BY_DEFAULT},
        {"toolName": "*", "mcpName": "*", **_ALLOWED_BY_DEFAULT},
        {"toolName": "enter_plan_mode", **_ALWAYS_DENIED},
        *(
            {"toolName": _SHELL_TOOL, "argsPattern": rf"\Q{path}\E", **_ALWAYS_DENIED}
            for path in invocation.previous_directories
        ),
    ]


def _parse_reset_seconds(message: str) -> float | None:
    """Return the delay in a quota error, such as "Your quota will reset after 2h5m30s", or None."""
    match = _RESET_DELAY.search(message)
    hours, minutes, seconds = map(float, match.groups("0")) if match else (0, 0, 0)
    total_seconds = hours * 3600 + minutes * 60 + seconds
    return total_seconds if total_seconds >= _MIN_RESET_SECONDS else None


class _GeminiEventParser(AgentEventParser):
    error_patterns: ClassVar[ErrorPatterns] = {
        # A limit of 0 means that the plan does not include the model.
        r"limit:\s*0(?![\d.]*\d)|INSUFFICIENT_G1_CREDITS"
        "|location is not supported": AgentExitStatus.UNAVAILABLE,
    }

    def __init__(self, invocation: AgentInvocation, secrets: SecretRedactor, home: GeminiHome) -> None:
        super().__init__(invocation, secrets)
        self._home = home
        self._error_type = ""
        self._has_started = False

    def handle_event(self, event: Any) -> None:
        match event:
            case {"type": "init"} | {"loomwork": "session"}:
                self._has_started = True
                super().handle_event(event)
            case {"type": "tool_use", "tool_name": str(tool)}:
                self.record_action(tool, event.get("parameters"))
                self.text = ""
            case {"type": "message", "role": "assistant", "content": str(delta)}:
                self.exit_status, self.text = None, self.text + delta
            case {"type": "result", "status": str(status)}:
                self.reported_usage = AgentUsage(tokens=event.get("stats", {}).get("total_tokens", 0))
                self.exit_status = AgentExitStatus.FINISHED if status == "success" else AgentExitStatus.FAILED
                self.error = event.get("error", {}).get("message", "")
                self._error_type = event.get("error", {}).get("type", "")
            case str(line) if match := re.match(
                r"(?:\[[^\]]*\] )*Attempt (\d+) failed(?: with status (\d+))?", line
            ):
                # Gemini's retry delays are long from the start, so it gets one attempt fewer.
                status = self.classify_error(line, int(match[2] or 503))
                self.record_retry(status, line[:500], int(match[1]) + 1, _parse_reset_seconds(line))
            case str(line) if not self._has_started and _STARTUP_ERROR_PREFIX in line:
                self._handle_startup_error(line.partition(_STARTUP_ERROR_PREFIX)[2].strip())
            case _:
                super().handle_event(event)

    def _handle_startup_error(self, message: str) -> None:
        """Record an error before the first event, such as the server's reason for an ineligible account."""
        self.record_provider_error(message)
        # If a saved session may be the cause, REFUSED retries without it.
        if self.exit_status is AgentExitStatus.REFUSED and not self.invocation.resume:
            self.exit_status = AgentExitStatus.UNAVAILABLE

    def resolve_exit_status(self, process_exit: ProcessExit) -> AgentExitStatus:
        if process_exit.code == _NOT_LOGGED_IN_EXIT_CODE:
            return AgentExitStatus.UNAVAILABLE
        http_status = _HTTP_STATUS_BY_ERROR_TYPE.get(self._error_type)
        if self._error_type and not process_exit.termination_reason:
            http_status = http_status or _HTTP_STATUS_BY_EXIT_CODE.get(process_exit.code or 0)
            status = self.classify_error(self.error, http_status)
            # Gemini reports its own errors, such as a turn limit, in the same event.
            if http_status or status is not AgentExitStatus.REFUSED:
                is_temporary = status is AgentExitStatus.RATE_LIMITED
                reset_seconds = _parse_reset_seconds(self.error) if is_temporary else None
                self.record_provider_error(self.error, http_status, reset_seconds)
        return super().resolve_exit_status(process_exit)

    def read_session_files(self) -> None:
        """Copy the login and the session out of the private home, and read an unfinished turn's usage."""
        self._home.save_refreshed_login()
        session_paths = sorted(
            self._home.config_directory.glob("tmp/*/chats/*.jsonl"), key=lambda path: path.stat().st_size
        )
        if not session_paths:
            return
        session_data = session_paths[-1].read_bytes()
        if not self.invocation.schema:
            saved_path = self.invocation.log_path.with_name(_SESSION_FILE)
            saved_path.write_bytes(self.secrets.redact_bytes(session_data))
            self.session_id = str(saved_path)
        if not self.reported_usage.tokens:
            token_counts_by_message = dict(
                re.findall(rb'(?m)^\{"id":"([^"]+)".*"tokens":\{[^}]*"total":(\d+)', session_data)
            )
            self.reported_usage = (
                AgentUsage(tokens=sum(map(int, token_counts_by_message.values())))
                - self.invocation.previous_usage
            )
