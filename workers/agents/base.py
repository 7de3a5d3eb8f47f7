"""The `Agent` protocol, with its request and result types."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from loomwork.workers.base.serialization import alias
from loomwork.workers.base.text import strip_control_sequences
from loomwork.workers.processes.runner import ProcessRunner, ProcessTimeouts, TerminationReason
from loomwork.workers.sandbox import SandboxPolicy

PROMPT_FILE, OUTPUT_FILE = "prompt.md", "output.log"  # in an attempt's directory
BLOCKED_PREFIX = "LOOMWORK_BLOCKED:"
QUESTION_PREFIX = "LOOMWORK_QUESTION:"
SERVER_NAME = "loomwork"  # the MCP server's name in an agent's configuration
# Used if `loomwork setup` registered SERVER_NAME, which takes precedence.
FALLBACK_SERVER_NAME = "loomwork-run"
URL_VARIABLE = "LOOMWORK_MCP_URL"
TOKEN_VARIABLE = "LOOMWORK_MCP_TOKEN"
NOT_EXECUTABLE_EXIT_CODES = (126, 127)
MIN_BUDGET_USD = 0.001  # the smallest budget that an agent call is given
MAX_EXPLANATION_LENGTH = 3000
_DIRECTIVE_LINE = re.compile(r"[ \t*`]*LOOMWORK_[A-Z_]+:")


class AgentExitStatus(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"  # as reported by the agent; its snapshot is still graded
    TIMED_OUT = "timed out"
    STALLED = "stalled"
    BLOCKED = "blocked"
    ASKED = "asked"  # the result's message is a question for the user
    RATE_LIMITED = "rate limited"
    OUT_OF_BUDGET = "out of budget"
    UNAVAILABLE = "unavailable"  # not installed, not logged in, or without credits or access to the model
    REFUSED = "refused"  # the provider rejected this conversation, and may accept another
    INTERRUPTED = "interrupted"

    @property
    def is_interruption(self) -> bool:
        """Whether the cause is external to the task: the work is resumed ungraded, and uses no attempt."""
        return self.is_provider_error or self in (AgentExitStatus.OUT_OF_BUDGET, AgentExitStatus.INTERRUPTED)

    @property
    def is_provider_error(self) -> bool:
        """Whether the agent could not use its model. The result's message is then the provider's."""
        return self in (AgentExitStatus.RATE_LIMITED, AgentExitStatus.UNAVAILABLE, AgentExitStatus.REFUSED)

    @property
    def is_gradable(self) -> bool:
        """Whether the attempt's snapshot is graded without a command from the user."""
        return not (self.is_interruption or self in (AgentExitStatus.BLOCKED, AgentExitStatus.ASKED))

    def describe_failure(self) -> str | None:
        """Return a verb phrase if the agent ended without finishing its work, or else None."""
        if self is AgentExitStatus.FAILED:
            return "exited with an error"
        return self.value if self in (AgentExitStatus.TIMED_OUT, AgentExitStatus.STALLED) else None


EXIT_STATUS_BY_TIMEOUT = {
    TerminationReason.TIMED_OUT: AgentExitStatus.TIMED_OUT,
    TerminationReason.STALLED: AgentExitStatus.STALLED,
}


@dataclass(frozen=True)
class AgentUsage:
    cost_usd: float = 0.0
    tokens: int = 0

    def __add__(self, other: AgentUsage) -> AgentUsage:
        return AgentUsage(self.cost_usd + other.cost_usd, self.tokens + other.tokens)

    def __sub__(self, other: AgentUsage) -> AgentUsage:
        return AgentUsage(max(self.cost_usd - other.cost_usd, 0.0), max(self.tokens - other.tokens, 0))


# Receives a one-line description of each action ("" if only usage changed) and the invocation's usage so far.
type ActionCallback = Callable[[str, AgentUsage], None]


@dataclass(frozen=True)
class ToolEndpoint:
    """The URL of the run's tool server (memory and compression), and one worker's token for it."""

    url: str
    token: str = field(repr=False)

    @property
    def mcp_url(self) -> str:
        return f"{self.url}/mcp"

    def get_hook_url(self, agent_name: str) -> str:
        return f"{self.url}/hooks/{agent_name}"

    @property
    def variables(self) -> dict[str, str]:
        return {URL_VARIABLE: self.mcp_url, TOKEN_VARIABLE: self.token}


@dataclass(frozen=True)
class AgentSession:
    """A conversation that a later invocation of the same `program` can resume."""

    program: str
    id: str
    directories: tuple[str, ...]  # the working directories used, most recent last
    # Usage already recorded, since some programs report cumulative totals.
    recorded_usage: AgentUsage = field(default=AgentUsage(), metadata=alias("counted"))


@dataclass(frozen=True)
class AgentInvocation:
    directory: Path
    environment: Mapping[str, str]
    prompt: str = field(repr=False)  # unredacted, so it must not be written to a named file
    log_path: Path
    timeouts: ProcessTimeouts
    budget_usd: float | None = None
    # If set, the invocation is a read-only query whose answer must match this JSON schema.
    schema: Mapping[str, Any] | None = None
    tool_endpoint: ToolEndpoint | None = None  # `environment` includes its variables
    on_action: ActionCallback = lambda action, usage: None
    resume: AgentSession | None = None  # `prompt` must be self-contained, since resuming can fail
    sandbox: SandboxPolicy = field(default_factory=SandboxPolicy)
    checkout_directory: Path | None = None  # the user's checkout, which has their untracked agent settings

    @property
    def previous_directories(self) -> list[str]:
        """The resumed session's earlier working directories, which other tasks may now be using."""
        directories = self.resume.directories if self.resume else ()
        return [path for path in directories if path != str(self.directory)]

    @property
    def previous_usage(self) -> AgentUsage:
        return self.resume.recorded_usage if self.resume else AgentUsage()


@dataclass(frozen=True)
class AgentResult:
    exit_status: AgentExitStatus = field(metadata=alias("ending"))
    message: str = ""  # the agent's final message, or the error
    answer: Any = None
    usage: AgentUsage = AgentUsage()
    retry_after_seconds: float | None = None
    session: AgentSession | None = None
    explanation: str = ""  # from `extract_explanation`


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_model(self) -> bool:
        """Whether the agent reports each action and supports structured output."""

    @property
    def reports_cost(self) -> bool: ...

    def require_installed(self) -> None:
        """Raise a `LoomworkError` with setup instructions if the agent cannot run."""

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        """Return a short description of the account that is billed. May run the agent program."""

    async def run(self, invocation: AgentInvocation, runner: ProcessRunner) -> AgentResult: ...


def find_directive(prefix: str, text: str, prompt: str = "") -> str | None:
    """Return the text after `prefix` on the last line that starts with it, among the final 10 lines.

    A line is skipped if it and the line before it are an echo of `prompt`, with any line wrapping.
    """
    lines = text.strip().splitlines()
    for index in reversed(range(len(lines))[-10:]):
        if (stripped_line := lines[index].strip(" \t*`")).startswith(prefix):
            previous_line = next(filter(str.strip, reversed(lines[:index])), "")
            if not previous_line or "".join((previous_line + lines[index]).split()) not in "".join(
                prompt.split()
            ):
                return stripped_line.removeprefix(prefix).strip(" *`")
    return None


def find_stop_directive(text: str, prompt: str) -> tuple[AgentExitStatus, str] | None:
    """Return the exit status and the message if `text` ends by asking a question or reporting a block."""
    if question := find_directive(QUESTION_PREFIX, text, prompt):
        return AgentExitStatus.ASKED, question
    reason = find_directive(BLOCKED_PREFIX, text, prompt)
    return None if reason is None else (AgentExitStatus.BLOCKED, reason)


def extract_explanation(text: str) -> str:
    """Return `text`, an agent's redacted final message, without directives. Truncate between words."""
    lines = strip_control_sequences(text).splitlines()
    text = "\n".join(line.rstrip() for line in lines if not _DIRECTIVE_LINE.match(line)).strip()
    if len(text) <= MAX_EXPLANATION_LENGTH:
        return text
    return text[:MAX_EXPLANATION_LENGTH].rsplit(maxsplit=1)[0] + " [...]"


def format_action_line(text: str) -> str:
    return " ".join(text[:1000].split())[:200]
