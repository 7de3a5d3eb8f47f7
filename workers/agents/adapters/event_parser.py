"""Parses an agent's event stream incrementally, so that retries that cannot succeed are aborted early."""

import json
import math
from typing import Any, ClassVar

from loomwork.workers.agents.adapters.idle_monitor import IdlePolicy
from loomwork.workers.agents.adapters.provider_errors import ErrorPatterns, classify_provider_error
from loomwork.workers.agents.base import (
    EXIT_STATUS_BY_TIMEOUT,
    NOT_EXECUTABLE_EXIT_CODES,
    AgentExitStatus,
    AgentInvocation,
    AgentUsage,
    format_action_line,
)
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessExit

_MAX_EVENT_BYTES = 8 * 2**20
_MAX_AUTHENTICATION_ATTEMPTS = 2  # the first failure may only mean that a token is being refreshed
_MAX_RATE_LIMIT_ATTEMPTS = 3
_MAX_RETRY_WAIT_SECONDS = 30  # for a longer wait, release the slot to another agent
_SUMMARY_ARGUMENT_NAMES = (
    "command",
    "file_path",
    "filePath",
    "pattern",
    "url",
    "query",
    "path",
    "description",
)


class AgentEventParser:
    """Parses the events of Loomwork's plugins and ACP client. Subclasses add their program's events."""

    error_patterns: ClassVar[ErrorPatterns] = {}  # the program's own wording of provider errors

    def __init__(self, invocation: AgentInvocation, secrets: SecretRedactor) -> None:
        self.invocation = invocation
        self.secrets = secrets
        self.session_id: str | None = None
        self.text = ""  # the agent's latest message
        self.answer: Any = None
        self.error = ""
        self.exit_status: AgentExitStatus | None = None  # the status if the process exited now
        self.retry_after_seconds: float | None = None
        self.reported_usage = AgentUsage()  # the agent's own total, available only at the end
        self._usage_by_request: dict[str, AgentUsage] = {}
        self._is_aborted = False
        self._partial_line = b""

    @property
    def has_provider_error(self) -> bool:
        return self.exit_status is not None and self.exit_status.is_provider_error

    @property
    def idle_policy(self) -> IdlePolicy:
        """The inactivity after which the agent is terminated, in its current state."""
        return IdlePolicy(self.invocation.timeouts.idle_seconds or math.inf)

    def ignore_further_events(self) -> None:
        """Keep the current status, which the events caused by a termination would replace."""
        self._is_aborted = True

    def feed_chunk(self, chunk: bytes) -> bool:
        """Parse the complete lines in `chunk`. Return True if the agent must be terminated."""
        *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
        if len(self._partial_line) > _MAX_EVENT_BYTES:
            self._partial_line = b""
        for line in lines:
            if self._is_aborted:  # errors caused by the termination must not replace the original error
                break
            try:
                event = json.loads(line)
            except ValueError, RecursionError:
                event = line.decode(errors="replace")  # stderr is in the same stream
            self.handle_event(event)
        return self._is_aborted

    def handle_event(self, event: Any) -> None:
        match event:
            case {"loomwork": "session", "id": str(session_id)}:
                self.session_id = session_id
            case {"loomwork": "action", "tool": str(tool)}:
                self.record_action(tool, event.get("input"))
            case {"loomwork": "request", "id": str(request_id), "tokens": int(tokens)}:
                self.record_usage(request_id, AgentUsage(event.get("cost") or 0.0, tokens))
            case {"loomwork": "retry", "attempt": int(attempt), "message": str(message)}:
                status = self.classify_error(message, event.get("http_status") or 429)
                self.record_retry(status, message, attempt, event.get("seconds"))
            case {"loomwork": "end", "exit_status": str(status), "text": str(text), "tokens": int(tokens)}:
                # ACP may report a generic failure after a plugin has reported the specific cause.
                if not (status == AgentExitStatus.FAILED and self.has_provider_error):
                    self.exit_status, self.error = AgentExitStatus(status), event.get("error", "")
                self.text = text
                self.reported_usage = AgentUsage(tokens=tokens)

    def read_session_files(self) -> None:
        """After the process exits, read the data that its events omit from its session files."""

    def record_action(self, tool: str, arguments: Any = None) -> None:
        self.exit_status, self.error, self.retry_after_seconds = None, "", None
        action = f"{tool} {get_action_subject(arguments)}".replace(f"{self.invocation.directory}/", "")
        self.invocation.on_action(format_action_line(self.secrets.redact_text(action)), self.compute_usage())

    def record_usage(self, request_id: str, usage: AgentUsage) -> None:
        self._usage_by_request[request_id] = usage
        self.invocation.on_action("", self.compute_usage())
        if (
            self.invocation.budget_usd is not None
            and self.compute_usage().cost_usd >= self.invocation.budget_usd
        ):
            self.abort_agent(AgentExitStatus.OUT_OF_BUDGET, "The cost budget is exhausted.")

    def classify_error(self, message: str, http_status: int | None = None) -> AgentExitStatus:
        return classify_provider_error(message, http_status, self.error_patterns)

    def record_provider_error(
        self, message: str, http_status: int | None = None, retry_after_seconds: float | None = None
    ) -> None:
        """Record the provider's error with which the program ends. The run's summary quotes `message`.

        Pass `retry_after_seconds` only for the time at which a limit resets: any such limit is temporary.
        """
        self.error, self.retry_after_seconds = message, retry_after_seconds
        self.exit_status = (
            self.classify_error(message, http_status)
            if retry_after_seconds is None
            else AgentExitStatus.RATE_LIMITED
        )

    def record_retry(
        self, exit_status: AgentExitStatus, error: str, attempt: int, wait_seconds: float | None = None
    ) -> None:
        """Record that request number `attempt` failed and will be retried. Abort if retries are futile."""
        # A short wait is the program's own backoff. Using it as the pause duration would bypass
        # Loomwork's increasing backoff, so the run would never end.
        is_long_wait = (wait_seconds or 0) > _MAX_RETRY_WAIT_SECONDS
        self.exit_status, self.error, self.retry_after_seconds = (
            exit_status,
            error,
            wait_seconds if is_long_wait else None,
        )
        max_attempts = (
            _MAX_AUTHENTICATION_ATTEMPTS
            if exit_status is AgentExitStatus.UNAVAILABLE
            else _MAX_RATE_LIMIT_ATTEMPTS
        )
        self._is_aborted = (
            is_long_wait or attempt >= max_attempts
        ) and exit_status is not AgentExitStatus.REFUSED

    def abort_agent(self, exit_status: AgentExitStatus, error: str) -> None:
        self.exit_status, self.error, self._is_aborted = exit_status, error, True

    def compute_usage(self) -> AgentUsage:
        observed_usage = sum(self._usage_by_request.values(), AgentUsage())
        return AgentUsage(
            max(observed_usage.cost_usd, self.reported_usage.cost_usd),
            max(observed_usage.tokens, self.reported_usage.tokens),
        )

    def resolve_exit_status(self, process_exit: ProcessExit) -> AgentExitStatus:
        """Prefer the status from events, since every supported agent can exit with 0 after a failure."""
        if self.exit_status not in (None, AgentExitStatus.FAILED):
            return self.exit_status
        if process_exit.code in NOT_EXECUTABLE_EXIT_CODES:
            return AgentExitStatus.UNAVAILABLE
        if process_exit.termination_reason in EXIT_STATUS_BY_TIMEOUT:
            return EXIT_STATUS_BY_TIMEOUT[process_exit.termination_reason]
        return AgentExitStatus.FAILED


def get_action_subject(arguments: Any) -> str:
    """Return the argument that best describes a tool call, such as its command or path."""
    named_arguments = arguments if isinstance(arguments, dict) else {}
    return str(
        next((named_arguments[name] for name in _SUMMARY_ARGUMENT_NAMES if name in named_arguments), "")
    )
