"""Messages between the supervisor and worker nodes.

Temporal serializes `RemoteJob`, `JobResultRef` and `RelayedToolCall` itself and ignores aliases, so their
fields cannot be renamed. Properties provide the standard names.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from loomwork.graders.cache.results import ReuseScope
from loomwork.graders.runner import CheckRequest
from loomwork.workers.attempt import AgentRequest, AttemptRequest
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.models import Revision

PROTOCOL_VERSION = 1
SLOTS_QUEUE, LANES_QUEUE = "slots", "lanes"  # task queue suffixes: attempts, and checks or queries


def map_request_text(request: AgentRequest, transform: Callable[[str], str]) -> AgentRequest:
    variables = {name: transform(text) for name, text in request.variables.items()}
    return replace(request, prompt=transform(request.prompt), variables=variables)


def map_json_strings(value: Any, transform: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {transform(key): map_json_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_json_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class RemoteJob:
    """The part of a request that Temporal stores. The rest is in the payload commit."""

    name: str
    run: str
    transport: str  # the URL of the git remote
    parcel: str
    queue: str
    host_timeout_seconds: float
    longest_seconds: float
    format: int = PROTOCOL_VERSION

    @property
    def run_id(self) -> str:
        """The transport's run id, which is the same for all runs of one goal."""
        return self.run

    @property
    def payload_commit(self) -> str:
        return self.parcel

    @property
    def heartbeat_timeout_seconds(self) -> float:
        return self.host_timeout_seconds

    @property
    def execution_timeout_seconds(self) -> float:
        return self.longest_seconds

    @property
    def protocol_version(self) -> int:
        return self.format


@dataclass(frozen=True)
class JobResultRef:
    """The part of a result that Temporal stores. Temporal accepts it only from the current execution."""

    name: str  # the transport ref
    parcel: str

    @property
    def payload_commit(self) -> str:
        return self.parcel


@dataclass(frozen=True)
class RelayedToolCall:
    session: str  # the memory session's id
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class RemoteQueryRequest:
    agent_request: AgentRequest = field(metadata=alias("call"))
    revision: Revision
    schema: dict[str, Any]


@dataclass(frozen=True)
class JobPayload:
    """The message in a job's payload commit."""

    request: AttemptRequest | CheckRequest | RemoteQueryRequest
    settings: dict[str, Any]  # the settings for the job's worktree pool
    session_id: str = field(default="", metadata=alias("session"))
    reuse_scope: ReuseScope | None = None  # only for a check

    def map_commands(self, transform: Callable[[str], str]) -> JobPayload:
        """Return a copy with `transform` applied to each shell command, to mask or resolve secrets."""
        request, setup = self.request, self.settings["setup"]
        if isinstance(request, CheckRequest):
            request = replace(request, check=replace(request.check, command=transform(request.check.command)))
        else:
            agent_request = request.agent_request
            definitions = {
                name: replace(
                    definition,
                    command=definition.command and transform(definition.command),
                    args=tuple(map(transform, definition.args)),
                )
                for name, definition in agent_request.agent_registry.definitions.items()
            }
            agent_registry = replace(agent_request.agent_registry, definitions=definitions)
            request = replace(
                request,
                agent_request=replace(
                    agent_request, agent=transform(agent_request.agent), agent_registry=agent_registry
                ),
            )
        return replace(self, request=request, settings=self.settings | {"setup": setup and transform(setup)})
