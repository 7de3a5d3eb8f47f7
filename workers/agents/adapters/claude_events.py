"""Parses the events of Claude Code."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from loomwork.workers.agents.adapters.claude_settings import CREDENTIALS_FILE, get_config_directory
from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.idle_monitor import IdlePolicy
from loomwork.workers.agents.adapters.provider_errors import ErrorPatterns
from loomwork.workers.agents.adapters.settings_files import get_setting, read_settings
from loomwork.workers.agents.base import AgentExitStatus, AgentInvocation, AgentUsage
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.log import read_tail

# The meaning of an event's `error`. For the other values, the response's own status decides.
_HTTP_STATUS_BY_ERROR = {
    "authentication_failed": 401,
    "cloud_credential_error": 401,
    "billing_error": 402,
    "account_on_hold": 403,
    "oauth_org_not_allowed": 403,
    "model_not_found": 404,
    "rate_limit": 429,
    "overloaded": 503,
    "server_error": 503,
}
_TOKEN_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")  # these replace the stored login
_TOKEN_COUNT_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
# After its result, Claude Code waits ten minutes for background shells. A test run is worth the wait, since
# its end starts another turn. A server is not, even if it writes a log.
_BACKGROUND_SHELL_POLICY = IdlePolicy(timeout_seconds=4, is_writing_activity=False)


class ClaudeEventParser(AgentEventParser):
    error_patterns: ClassVar[ErrorPatterns] = {
        "another Claude Code process is refreshing": AgentExitStatus.RATE_LIMITED
    }

    def __init__(self, invocation: AgentInvocation, secrets: SecretRedactor) -> None:
        super().__init__(invocation, secrets)
        self._background_task_types: set[str] = set()
        self._has_result = False
        self._uses_stored_login = False
        self._api_error: str | None = None  # the `error` of the latest assistant message

    @property
    def idle_policy(self) -> IdlePolicy:
        if self._has_result and self._background_task_types == {"local_bash"}:
            return _BACKGROUND_SHELL_POLICY
        return super().idle_policy

    def handle_event(self, event: Any) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session_id)}:
                # This starts each turn, including one that follows the end of a background task.
                self.session_id, self.exit_status, self._has_result = session_id, None, False
                self._uses_stored_login = event.get("apiKeySource") == "none" and not any(
                    map(self.invocation.environment.get, _TOKEN_VARIABLES)
                )
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self._background_task_types = {task.get("task_type") for task in tasks}
            case {"type": "result"}:
                self._handle_result(event)
            case {"type": "assistant", "error": str(error)}:
                self._api_error = error
            case {
                "type": "assistant",
                "message": {"id": str(message_id), "usage": dict(usage), "content": blocks},
            }:
                self._api_error = None
                token_counts = (count for name, count in usage.items() if name.endswith("_tokens"))
                self.record_usage(message_id, AgentUsage(tokens=sum(filter(None, token_counts))))
                for block in blocks:
                    self.record_action(
                        block.get("name") or block.get("text") or "Thinking", block.get("input")
                    )
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(resets_at)}}:
                self.retry_after_seconds = resets_at - time.time()
            case {"subtype": "api_retry", "error": str(error), "attempt": int(attempt)}:
                http_status = _HTTP_STATUS_BY_ERROR.get(error) or event.get("error_status") or 503
                message = f"API Error: {event.get('error_status') or 'no response'} ({error})"
                # Allow one more attempt: only Claude Code's final error has the provider's message.
                self.record_retry(
                    self.classify_error(message, http_status),
                    message,
                    attempt - 1,
                    event.get("retry_delay_ms", 0) / 1000,
                )

    def read_session_files(self) -> None:
        """Read the cost from the session file, since a terminated run emits no result event."""
        if not self.session_id or self.reported_usage.tokens:
            return
        for path in get_config_directory(self.invocation.environment).glob(
            f"projects/*/{self.session_id}.jsonl"
        ):
            for line in re.findall(r'(?m)^\{"type":"cost-state".*\}$', read_tail(path, 2**21)):
                with suppress(ValueError):  # the process was killed during the write
                    totals = json.loads(line)
                    self._record_totals(totals.get("totalCostUSD", 0.0), totals.get("modelUsage", {}))

    def _record_totals(self, cost_usd: float, usage_by_model: Mapping[str, Mapping[str, int]]) -> None:
        tokens = sum(
            model_usage.get(key, 0) for model_usage in usage_by_model.values() for key in _TOKEN_COUNT_KEYS
        )
        self.reported_usage = AgentUsage(cost_usd, tokens) - self.invocation.previous_usage

    def _is_login_still_expired(self) -> bool:
        """Whether the login server did not answer a refresh. Claude Code then sends the expired token.

        If that server rejects the refresh, Claude Code sends no request and reports no HTTP status.
        """
        if not self._uses_stored_login:
            return False
        credentials = read_settings(get_config_directory(self.invocation.environment) / CREDENTIALS_FILE)
        expiry_milliseconds = get_setting(credentials, "claudeAiOauth.expiresAt")
        return isinstance(expiry_milliseconds, int) and 0 < expiry_milliseconds < time.time() * 1000

    def _handle_result(self, result: dict[str, Any]) -> None:
        self._has_result = True
        self._record_totals(result.get("total_cost_usd", 0.0), result.get("modelUsage", {}))
        self.text, self.answer = result.get("result") or "", result.get("structured_output")
        self.error = self.text or "\n".join(result.get("errors", ()))
        # `subtype` is "success" even after an API error.
        if not result.get("is_error"):
            self.exit_status = AgentExitStatus.FINISHED
        elif result.get("subtype") == "error_max_budget_usd":
            self.exit_status = AgentExitStatus.OUT_OF_BUDGET
        elif self._api_error or result.get("terminal_reason") == "api_error":
            http_status = _HTTP_STATUS_BY_ERROR.get(self._api_error or "") or result.get("api_error_status")
            if result.get("api_error_status") == 401 and self._is_login_still_expired():
                http_status = 503
            # With extra usage, requests continue past a rejected limit, whose reset ends no other error.
            is_limit_error = 429 in (http_status, result.get("api_error_status"))
            reset_seconds = self.retry_after_seconds if is_limit_error else None
            self.record_provider_error(self.error, http_status, reset_seconds)
        else:
            self.exit_status = AgentExitStatus.FAILED
