"""Adapter for Codex in headless mode, with its built-in sandbox enabled."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loomwork.workers.agents.adapters.base import NO_LOGIN, AgentLaunchSpec, AgentPreset
from loomwork.workers.agents.adapters.codex_events import CodexEventParser
from loomwork.workers.agents.adapters.codex_settings import (
    UNSANDBOXED_MODE,
    build_query_settings,
    build_worker_settings,
    format_config_overrides,
    is_sandbox_disabled,
    read_user_settings,
)
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.base import SERVER_NAME, AgentInvocation
from loomwork.workers.agents.structured_output import make_strict_schema
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessSpec
from loomwork.workers.sandbox import SandboxMode, build_cache_variables, can_nest_sandbox

CUSTOM_PROVIDER_LABEL = "the provider"
# The default model receives no tool schemas, so the prompt must tell it which tools to search for.
_TOOLS_PROMPT_SUFFIX = f"\nThis project's memory is in the tools whose names start with mcp__{SERVER_NAME}.\n"


@dataclass(frozen=True)
class Codex(AgentPreset):
    name = "codex"
    install_hint = "npm install -g @openai/codex"

    @property
    def _has_unsandboxed_argument(self) -> bool:
        return any(UNSANDBOXED_MODE in argument for argument in self.args)

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        # Without --cd, a resumed session uses its previous directory. A login shell would reset PATH.
        argv = [self.program, "exec", "--json", "--cd", str(invocation.directory)]
        settings: dict[str, Any] = {"approval_policy": "never", "allow_login_shell": False}
        argv += ("--model", self.model) if self.model else ()
        if invocation.schema:
            (scratch_directory / "schema.json").write_text(json.dumps(make_strict_schema(invocation.schema)))
            argv += ("--output-schema", str(scratch_directory / "schema.json"))
        settings |= (
            build_query_settings(invocation) if invocation.schema else build_worker_settings(invocation)
        )
        # The flag overrides any `-c` in `args`, but it also discards a permission profile.
        if (invocation.schema or self.is_sandboxed) and (
            "sandbox_mode" in settings or self._has_unsandboxed_argument
        ):
            argv += ("--sandbox", "read-only" if invocation.schema else "workspace-write")
        resume_arguments = ("resume", invocation.resume.id) if invocation.resume else ()
        return AgentLaunchSpec(
            [*argv, *format_config_overrides(settings), *self.args, *resume_arguments, "-"],
            {} if invocation.schema else build_cache_variables(),
            _TOOLS_PROMPT_SUFFIX if invocation.tool_endpoint else "",
        )

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return CodexEventParser(invocation, secrets)

    def apply_sandbox(
        self, process_spec: ProcessSpec, invocation: AgentInvocation, scratch_directory: Path
    ) -> ProcessSpec:
        """Use only Codex's own sandbox where it cannot start inside Loomwork's, as in the strict mode."""
        if invocation.sandbox.mode is SandboxMode.DEFAULT and can_nest_sandbox():
            return super().apply_sandbox(process_spec, invocation, scratch_directory)
        return process_spec

    def require_installed(self) -> None:
        """Also check that Codex's sandbox starts. Otherwise every command of every attempt would fail."""
        super().require_installed()
        if not self.is_sandboxed and (
            self._has_unsandboxed_argument or is_sandbox_disabled(read_user_settings(os.environ))
        ):
            return
        if (probe := self.query_program(os.environ, "sandbox", "--", "true")).returncode:
            raise InfrastructureError(
                "Codex cannot start its sandbox on this machine.",
                evidence=probe.stdout[-1000:],
                next_step="Allow unprivileged user namespaces. In a container that is a sandbox itself, set "
                f'[agents.codex] preset = "codex", args = ["-c", "sandbox_mode={UNSANDBOXED_MODE}"].',
            )

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        if (provider := read_user_settings(environment).get("model_provider", "openai")) != "openai":
            return f"{CUSTOM_PROVIDER_LABEL} {provider}"
        if environment.get("CODEX_API_KEY"):
            return "API key ($CODEX_API_KEY)"
        status = self.query_program(environment, "login", "status").stdout
        return "subscription" if "ChatGPT" in status else "API key" if "API key" in status else NO_LOGIN


def get_base_url_setting(environment: Mapping[str, str]) -> tuple[str, str | None]:
    """Return the configuration key for the model's base URL, and the user's value for it or None."""
    settings = read_user_settings(environment)
    if (provider := settings.get("model_provider", "openai")) == "openai":
        return "openai_base_url", settings.get("openai_base_url")
    provider_settings = settings.get("model_providers", {}).get(provider, {})
    return f"model_providers.{provider}.base_url", provider_settings.get("base_url")
