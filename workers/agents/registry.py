"""Resolves an agent name to an `Agent`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from loomwork.workers.agents.adapters import acp
from loomwork.workers.agents.adapters.command import CommandAgent
from loomwork.workers.agents.adapters.presets import PRESETS
from loomwork.workers.agents.base import Agent
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class AgentDefinition:
    """A user-defined agent: `preset` with optional `model` and `args`, or `command` (may be `acp:CMD`)."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    preset: str | None = None
    model: str | None = None
    args: tuple[str, ...] = ()
    command: str | None = None

    def __post_init__(self) -> None:
        if bool(self.preset) == bool(self.command and self.command.strip()):
            raise ValueError("set exactly one of `preset` and `command`")
        if self.command and (self.model or self.args):
            raise ValueError(
                "`model` and `args` require `preset`; with `command`, include them in the command"
            )
        if self.preset and self.preset not in PRESETS:
            raise ValueError(f"unknown preset {self.preset!r}; the presets are {', '.join(PRESETS)}")


@dataclass(frozen=True)
class AgentRegistry:
    """Accepts a key of `definitions` or a preset (each with optional `:MODEL`), `acp:CMD` or a command."""

    definitions: Mapping[str, AgentDefinition] = field(default_factory=dict)
    is_sandboxed: bool = field(default=False, metadata=alias("sandbox"))

    def get_agent(self, name: str) -> Agent:
        definition = self._resolve_definition(name)
        if definition.preset:
            preset = PRESETS[definition.preset]
            return replace(
                preset, model=definition.model, args=tuple(definition.args), is_sandboxed=self.is_sandboxed
            )
        command = definition.command or name
        if command.startswith(acp.ACP_PREFIX):
            return acp.AcpAgent(
                command=command.removeprefix(acp.ACP_PREFIX).strip(), is_sandboxed=self.is_sandboxed
            )
        return CommandAgent(command, self.is_sandboxed)

    def require_installed(self, name: str | None) -> None:
        """Raise unless agent `name` can run. None means that no agent was configured or detected."""
        if name is None:
            install_commands = " or ".join(f"`{preset.install_hint}`" for preset in PRESETS.values())
            raise InfrastructureError(
                "No coding agent was found on PATH.",
                next_step=f"Install an agent with {install_commands}, or name any command with --agent.",
            )
        self.get_agent(name).require_installed()

    def describe_billing(self, name: str, environment: Mapping[str, str]) -> str:
        return self.get_agent(name).describe_billing(environment)

    def _resolve_definition(self, name: str) -> AgentDefinition:
        definitions = {preset: AgentDefinition(preset) for preset in PRESETS} | dict(self.definitions)
        if name in definitions:
            return definitions[name]
        base_name, _, model = name.partition(":")
        if base_name not in definitions or not re.fullmatch(r"\S+", model):
            return AgentDefinition(command=name)
        if not definitions[base_name].preset:
            raise InvalidRequestError(
                f"`{name}` specifies a model, but the agent `{base_name}` is a command.",
                next_step=f"Write the model into the command under [agents.{base_name}].",
            )
        return replace(definitions[base_name], model=model)
