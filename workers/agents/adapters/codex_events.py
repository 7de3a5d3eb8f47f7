"""Parses the events of Codex, which report an error only as text."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar

from loomwork.workers.agents.adapters.codex_settings import get_config_directory
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.provider_errors import ErrorPatterns
from loomwork.workers.agents.base import AgentExitStatus, AgentInvocation, AgentUsage
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.log import read_tail

_REFRESH_CONFLICT_MESSAGE = "your refresh token was already used"
_REFRESH_CONFLICT_TIMEOUT_SECONDS = 5
_LOGIN_POLL_INTERVAL_SECONDS = 0.1


class CodexEventParser(AgentEventParser):
    # From `CodexErrorDetails` in Codex's protocol/src/error.rs, where the shared rules do not suffice.
    error_patterns: ClassVar[ErrorPatterns] = {
        # The program's own limits, which are not errors from the provider.
        r"\A(?:budget reached|turn aborted|interrupted|agent thread limit|internal error; agent loop"
        r"|sandbox error|spawn failed|no thread with id)": AgentExitStatus.FAILED,
        "content_filter|context window": AgentExitStatus.REFUSED,
        # A limit that resets, whose message may also advertise a plan or credits.
        "hit your usage limit": AgentExitStatus.RATE_LIMITED,
        "Quota exceeded|To use Codex with your ChatGPT plan|Missing environment variable|access program"
        "|model.{0,80}(?:not supported when|does not exist)": AgentExitStatus.UNAVAILABLE,
        "stream disconnected|reading the server response|workspace routing discovery (?:failed|timed out)"
        "|Failed to refresh token": AgentExitStatus.RATE_LIMITED,
    }

    def __init__(self, invocation: AgentInvocation, secrets: SecretRedactor) -> None:
        super().__init__(invocation, secrets)
        self._is_retrying_over_http = False
        self._login_version = self._read_login_version()

    def handle_event(self, event: Any) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(session_id)}:
                self.session_id = session_id
            case {"type": "item.started", "item": {"command": str(command)}}:
                self.record_action(strip_shell_wrapper(command))
            case {"type": "item.started", "item": {"tool": str(tool)} as item}:
                self.record_action(tool, item.get("arguments"))
            case {"type": "item.completed", "item": {"changes": list(changes)}}:
                self.record_action("Edit " + " ".join(change["path"] for change in changes))
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self.record_action(text)
                self.text = text
            case {"type": "turn.completed", "usage": dict(usage)}:
                self.exit_status = AgentExitStatus.FINISHED
                self._record_total(usage["input_tokens"] + usage["output_tokens"])
            case {"type": "error", "message": str(message)} if message.startswith("Reconnecting"):
                self._handle_retry(message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.record_provider_error(
                    message, _find_http_status(message), _parse_retry_after_seconds(message)
                )

    def record_action(self, tool: str, arguments: Any = None) -> None:
        self._is_retrying_over_http = False
        super().record_action(tool, arguments)

    def _handle_retry(self, message: str) -> None:
        """Count only the retries over HTTPS, since Codex falls back to it once those over a WebSocket fail.

        Over a WebSocket, Codex omits the event for retry 1, unless the server asked for a long wait.
        """
        http_status, attempt_match = _find_http_status(message), re.search(r"(\d+)/\d+", message)
        if not attempt_match:  # "waiting for network", which has no limit
            self.abort_agent(AgentExitStatus.RATE_LIMITED, message)
            return
        self._is_retrying_over_http |= attempt_match[1] == "1"
        status = self.classify_error(message, http_status)
        if self._is_retrying_over_http and http_status == 429:  # it can wait for hours, and does not say so
            self.abort_agent(status, message)
        else:
            self.record_retry(status, message, int(attempt_match[1]) if self._is_retrying_over_http else 0)

    def read_session_files(self) -> None:
        """Read the token count from the session file, since only a completed turn emits usage."""
        if _REFRESH_CONFLICT_MESSAGE in self.error and self._wait_for_new_login():
            self.record_provider_error(self.error, retry_after_seconds=0)
        if self.session_id and self.exit_status is not AgentExitStatus.FINISHED:
            for path in get_config_directory(self.invocation.environment).glob(
                f"sessions/*/*/*/*{self.session_id}.jsonl"
            ):
                total_pattern = r'"thread_token_usage":\{[^}]*"total_tokens":(\d+)'
                self._record_total(
                    max(map(int, re.findall(total_pattern, read_tail(path, 2**21))), default=0)
                )

    def _wait_for_new_login(self) -> bool:
        """Return whether another process refreshed the login. Codex has no lock across processes for that."""
        deadline = time.monotonic() + _REFRESH_CONFLICT_TIMEOUT_SECONDS
        while (
            is_unchanged := self._read_login_version() == self._login_version
        ) and time.monotonic() < deadline:
            time.sleep(_LOGIN_POLL_INTERVAL_SECONDS)
        return not is_unchanged

    def _read_login_version(self) -> int | None:
        with suppress(OSError):
            return (get_config_directory(self.invocation.environment) / "auth.json").stat().st_mtime_ns
        return None

    def _record_total(self, token_count: int) -> None:
        self.reported_usage = AgentUsage(tokens=token_count) - self.invocation.previous_usage


def strip_shell_wrapper(command: str) -> str:
    """Return SCRIPT if `command` is `bash -c 'SCRIPT'`, which is how Codex reports every command."""
    return re.sub(r"(?s)\A\S+ -l?c (['\"]?)(.*)\1\Z", r"\2", command)


def _find_http_status(message: str) -> int | None:
    match = re.search(r"status:? (\d{3})\b", message)
    return int(match[1]) if match else None


def _parse_retry_after_seconds(message: str) -> float | None:
    """Parse "try again at TIME", which is in UTC, or local with a date unless it is today."""
    if match := re.search(r"(?i)try again at ([\d-]{10} [\d:]{8}) UTC", message):
        with suppress(ValueError):
            return datetime.fromisoformat(match[1]).replace(tzinfo=UTC).timestamp() - time.time()
    match = re.search(r"(?i)try again at (?:(\w+ \d+)\w*(, \d+) )?(\d+:\d+ [AP]M)", message)
    if not match:
        return None
    now = datetime.now()
    date = match[1] + match[2] if match[1] else f"{now:%b %d, %Y}"
    try:
        return (datetime.strptime(f"{date} {match[3]}", "%b %d, %Y %I:%M %p") - now).total_seconds() + 60
    except ValueError:
        return None
