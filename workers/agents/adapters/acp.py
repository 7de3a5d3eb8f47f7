"""Adapter for any agent that implements the Agent Client Protocol (ACP)."""

import json
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.workers.agents.adapters.base import AgentLaunchSpec, AgentPreset, resolve_user_directory
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.gemini import GeminiCli
from loomwork.workers.agents.adapters.opencode import Opencode
from loomwork.workers.agents.adapters.query_isolation import isolate_query
from loomwork.workers.agents.base import SERVER_NAME, TOKEN_VARIABLE, AgentInvocation
from loomwork.workers.agents.structured_output import format_schema_instruction
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessSpec
from loomwork.workers.sandbox import SandboxMode, SandboxPolicy, find_sandbox_error

ACP_PREFIX = "acp:"
_STATE_PATH_TEMPLATES = (".{}", ".config/{}", ".local/share/{}", ".local/state/{}", ".cache/{}")


@dataclass(frozen=True)
class AcpAgent(AgentPreset):
    command: str = ""

    install_hint = "follow the agent's installation instructions, or give its full path after `acp:`."
    can_resume_in_new_directory = False

    @property
    def name(self) -> str:
        return ACP_PREFIX + self.command

    @property
    def program(self) -> str:
        with suppress(ValueError, StopIteration):
            return next(word for word in shlex.split(self.command) if "=" not in word)
        raise InvalidRequestError(
            f"Agent `{self.name}` has no program name, or has an unclosed quote.",
            next_step='Give the command that starts the agent, as in --agent "acp:gemini --acp".',
        )

    @property
    def _matching_preset(self) -> GeminiCli | Opencode | None:
        """The preset for the same program, which supplies the hooks and retry events that ACP lacks."""
        return next(
            (preset for preset in (GeminiCli(), Opencode()) if preset.name == Path(self.program).name), None
        )

    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        server = (
            {"name": SERVER_NAME, "url": invocation.tool_endpoint.mcp_url}
            if invocation.tool_endpoint and not self._matching_preset
            else None
        )
        job = {
            "command": self.command,
            "resume_session_id": invocation.resume and invocation.resume.id,
            "can_write": not invocation.schema,
            "reports_actions": not isinstance(self._matching_preset, Opencode),
            "server": server and server | {"token_variable": TOKEN_VARIABLE},
        }
        # The client needs asyncio. As a child process, it has the same cleanup, timeouts and log as agents.
        client_path = Path(__file__).with_name("acp_client.py")
        argv = [sys.executable, "-I", str(client_path), json.dumps(job)]
        variables = (
            self._matching_preset.prepare_environment(invocation, scratch_directory)
            if self._matching_preset
            else {}
        )
        if isinstance(self._matching_preset, GeminiCli):
            variables |= {"GEMINI_DEBUG_LOG_FILE": "/dev/stderr"}  # only the debug log reports retries
        launch_spec = AgentLaunchSpec(argv, variables, format_schema_instruction(invocation.schema))
        if invocation.schema and not self._matching_preset:
            return isolate_query(launch_spec, invocation, scratch_directory)
        return launch_spec

    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser:
        return (
            self._matching_preset.create_event_parser(invocation, secrets, scratch_directory)
            if self._matching_preset
            else AgentEventParser(invocation, secrets)
        )

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        if self._matching_preset:
            return self._matching_preset.prepare_state_paths(invocation, scratch_directory)
        program_name = Path(self.program).name.removesuffix("-acp").partition("-")[0]
        return [
            resolve_user_directory(invocation.environment, "", template.format(program_name))
            for template in _STATE_PATH_TEMPLATES
        ]

    def apply_sandbox(
        self, process_spec: ProcessSpec, invocation: AgentInvocation, scratch_directory: Path
    ) -> ProcessSpec:
        """Use the strict mode for a query, since an ACP agent may write without permission."""
        sandbox = invocation.sandbox
        if (
            invocation.schema
            and sandbox.mode is not SandboxMode.OFF
            and not find_sandbox_error(SandboxMode.STRICT)
        ):
            read_only_paths = (*sandbox.read_only_paths, invocation.directory)
            invocation = replace(
                invocation, sandbox=SandboxPolicy(SandboxMode.STRICT, read_only_paths=read_only_paths)
            )
        return super().apply_sandbox(process_spec, invocation, scratch_directory)

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        return (
            self._matching_preset.describe_billing(environment)
            if self._matching_preset
            else "the account that the agent is logged in to"
        )
