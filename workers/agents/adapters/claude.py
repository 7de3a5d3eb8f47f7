"""Adapter for Claude Code in headless mode."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loomwork.workers.agents.adapters import claude_settings
from loomwork.workers.agents.adapters.base import NO_LOGIN, AgentLaunchSpec, AgentPreset
from loomwork.workers.agents.adapters.claude_events import ClaudeEventParser
from loomwork.workers.agents.adapters.claude_settings import get_config_directory, has_managed_mcp_config
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.base import SERVER_NAME, AgentInvocation
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.sandbox.placeholders import reserve_path

# Without these, Claude Code denies the tools and exits with 0. The user's deny and ask rules take precedence.
_WORKER_ARGUMENTS = (
    "--permission-mode",
    "acceptEdits",
    "--allowedTools",
    f"Bash,Read,Skill,WebFetch,WebSearch,mcp__{SERVER_NAME}",
)
# Plan mode is not read-only. The project's sources are ignored, since they are the candidate's: its hooks,
# MCP servers, skills, rules, CLAUDE.md and AGENTS.md.
_READ_ONLY_ARGUMENTS = (
    "--tools",
    "Read,Grep,Glob",
    "--permission-mode",
    "dontAsk",
    "--setting-sources",
    "user",
)
_ENVIRONMENT_VARIABLES = {
    # Auto memory is per repository, so it would leak one task's assumptions into the next.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    # `@path` in a diff or in test output would send that file to the model, even from outside the worktree.
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
    # The default of 10 takes minutes, during which the fallback agent could work.
    "CLAUDE_CODE_MAX_RETRIES": "2",
}
_STATE_DIRECTORIES = ("projects", "sessions", "session-env", "shell-snapshots", "todos", "tasks")
# The credentials, and the locks and temporary files that exist beside them during a refresh.
_LOGIN_ENTRY = re.compile(r"\A\.credentials\.json|\.lock(?:\.|\Z)")
# The entries from which Claude Code loads instructions or code. A sandboxed worker must not create them.
_SETTINGS_FILES = ("settings.json", "settings.local.json", "CLAUDE.md", "AGENTS.md")
_SETTINGS_DIRECTORIES = (
    "agents",
    "commands",
    "hooks",
    "output-styles",
    "plugins",
    "rules",
    "skills",
    "workflows",
)


@dataclass(frozen=True)
class ClaudeCode(AgentPreset):
    name = "claude"
    install_hint = "npm install -g @anthropic-ai/claude-code"
    reports_cost = True

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        argv = [self.program, "-p", "--output-format", "stream-json", "--verbose"]
        build_arguments = _build_query_arguments if invocation.schema else _build_worker_arguments
        argv += build_arguments(invocation, scratch_directory)
        if invocation.budget_usd is not None:
            argv += ("--max-budget-usd", f"{invocation.budget_usd:.4f}")
        argv += ("--resume", invocation.resume.id) if invocation.resume else ()
        argv += ("--model", self.model) if self.model else ()
        return AgentLaunchSpec([*argv, *self.args], _ENVIRONMENT_VARIABLES)

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return ClaudeEventParser(invocation, secrets)

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        """List paths for bubblewrap. Claude Code's own sandbox creates files that break `git add -A`."""
        config_directory = get_config_directory(invocation.environment)
        state_directories = [config_directory / name for name in _STATE_DIRECTORIES]
        for path in state_directories:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return state_directories

    @contextmanager
    def prepare_sandbox(self, invocation: AgentInvocation) -> Iterator[AgentInvocation]:
        """Let a strict sandbox refresh a subscription's token.

        A refresh creates lock directories beside the credentials and replaces them by renaming, so their
        directory must be writable. Its other entries stay read-only.
        """
        directory = get_config_directory(invocation.environment)
        if not (invocation.sandbox.is_strict and (directory / claude_settings.CREDENTIALS_FILE).exists()):
            yield invocation
            return
        with ExitStack() as exit_stack:
            for name in (*_SETTINGS_FILES, *_SETTINGS_DIRECTORIES):
                exit_stack.enter_context(
                    reserve_path(directory / name, is_directory=name in _SETTINGS_DIRECTORIES)
                )
            read_only_paths = (
                path
                for path in directory.iterdir()
                if path.name not in _STATE_DIRECTORIES and not _LOGIN_ENTRY.search(path.name)
            )
            sandbox = invocation.sandbox.with_paths(writable=[directory], read_only=read_only_paths)
            yield replace(invocation, sandbox=sandbox)

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        if environment.get("ANTHROPIC_API_KEY") and not any(
            "CLAUDE_CODE_USE_" in name for name in environment
        ):
            return "API key ($ANTHROPIC_API_KEY)"  # takes precedence over a subscription in headless mode
        auth_status = dict(
            re.findall(r'"(\w+)": "([^"]*)"', self.query_program(environment, "auth", "status").stdout)
        )
        if (provider := auth_status.get("apiProvider", "firstParty")) != "firstParty":
            return f"cloud account ({provider})"
        if (method := auth_status.get("authMethod", "none")) == "none":
            return NO_LOGIN
        uses_api_key = (
            "apiKeySource" in auth_status or "key" in method.lower() or "ANTHROPIC_AUTH_TOKEN" in environment
        )
        return "API key" if uses_api_key else "subscription"


def _build_worker_arguments(invocation: AgentInvocation, scratch_directory: Path) -> list[str]:
    settings = claude_settings.build_worker_settings(invocation)
    arguments = [*_WORKER_ARGUMENTS, "--settings", _write_json(scratch_directory / "settings.json", settings)]
    if not has_managed_mcp_config():
        mcp_config = {"mcpServers": claude_settings.build_mcp_servers(invocation, settings)}
        arguments += ("--mcp-config", _write_json(scratch_directory / "mcp.json", mcp_config))
    return arguments


def _build_query_arguments(invocation: AgentInvocation, scratch_directory: Path) -> list[str]:
    settings = claude_settings.build_query_settings(invocation)
    return [
        *_READ_ONLY_ARGUMENTS,
        *(() if has_managed_mcp_config() else ("--strict-mcp-config",)),
        *("--settings", _write_json(scratch_directory / "settings.json", settings)),
        *("--json-schema", json.dumps(invocation.schema)),
    ]


def _write_json(path: Path, value: Any) -> str:
    """Write `value` and return `path`. As an argument, the user's secrets in it would be visible to `ps`."""
    path.write_text(json.dumps(value), encoding="utf-8")
    return str(path)
