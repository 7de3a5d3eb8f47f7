"""Classification of the errors that the real programs cannot be made to report against a mock."""

from pathlib import Path

import pytest

from loomwork.workers.agents.adapters.codex_events import CodexEventParser
from loomwork.workers.agents.adapters.provider_errors import classify_provider_error
from loomwork.workers.agents.base import AgentExitStatus, AgentInvocation
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessTimeouts

# The remaining messages of `CodexErrorDetails`, by expected status.
CODEX_MESSAGES = {
    "unavailable": (
        "Your API key has reached its spend limit.",
        "You've reached your spend limit. Contact your administrator for more access.",
        "You hit your spend cap set by the owner of your workspace. Ask an owner to increase it.",
        "Missing environment variable: `OPENAI_API_KEY`.",
        "Your access token could not be refreshed. Please log out and sign in again.",
        "Access blocked by Cloudflare. (status 403 Forbidden)",
        "unexpected status 404 Not Found: Unknown error",
    ),
    "rate limited": (
        "You\u2019ve hit your usage limit. Upgrade to Plus to continue using Codex, or try again later.",
        "We\u2019re currently experiencing high demand, which may cause temporary errors.",
        "Policy-restricted capacity is unavailable. Please try again later.",
        "Flex capacity unavailable.",
        "rate limit exceeded: Slow down",
        "request timed out",
        "Connection failed: error sending request",
        "Error while reading the server response: unexpected EOF",
        "stream disconnected before completion: stream closed",
        "exceeded retry limit, last status: 500 Internal Server Error",
    ),
    "refused": (
        "stream disconnected before completion: Incomplete response returned, reason: content_filter",
        "Incomplete response returned, reason: max_output_tokens",
        "This content was flagged for possible biological risk.",
        "Your workspace inference hook blocked this request.",
        "A message of a later version",
    ),
    "failed": ("budget reached", "sandbox error: seccomp setup error", "no thread with id: 1"),
}


@pytest.mark.parametrize(
    ("message", "expected_status"),
    [(message, status) for status, messages in CODEX_MESSAGES.items() for message in messages],
)
def test_codex_error_is_classified(tmp_path, message, expected_status):
    invocation = AgentInvocation(tmp_path, {"HOME": str(tmp_path)}, "", Path(), ProcessTimeouts(1))
    parser = CodexEventParser(invocation, SecretRedactor({}))
    parser.handle_event({"type": "turn.failed", "error": {"message": message}})
    assert (parser.exit_status, parser.error) == (expected_status, message)


def test_no_http_status_counts_against_the_task():
    assert all(classify_provider_error("", status).is_provider_error for status in (None, *range(400, 600)))


def test_billing_message_overrides_a_rate_limit_status():
    assert classify_provider_error("insufficient_quota", 429) is AgentExitStatus.UNAVAILABLE
    assert classify_provider_error("Please check your plan and billing", 429) is AgentExitStatus.RATE_LIMITED
