"""Classifies an error from a model provider. Such an error is never the task's fault, and uses no attempt.

- `RATE_LIMITED` ends with time: a limit, an outage or a network failure. The agent is paused.
- `UNAVAILABLE` needs the user: a login, credits, a plan or a model name. The agent is disabled for the run.
- `REFUSED` is any other error, such as a conversation's size or a content policy. A new session is tried.
"""

import re
from collections.abc import Mapping

from loomwork.workers.agents.base import AgentExitStatus

# Maps a case-insensitive regular expression to a status. The first match applies.
type ErrorPatterns = Mapping[str, AgentExitStatus]

# Errors for which the HTTP status misleads, since providers send them as 400 or 429.
_OVERRIDING_PATTERNS: ErrorPatterns = {
    "credit balance|out of credits|insufficient.(?:quota|credit|balance|funds)"
    "|billing.(?:hard.limit|not.active)|spend(?:ing)?.(?:cap|limit)|specified.{0,20} API usage limits"
    "|(?:organization|account) has been (?:disabled|deactivated|suspended)"
    "|API key (?:not valid|expired)|model.not.found|invalid model": AgentExitStatus.UNAVAILABLE,
}
# Errors that a program reports without an HTTP status.
_STATUSLESS_PATTERNS: ErrorPatterns = {
    r"(?:log|sign) ?in again|not (?:logged|signed) in|unauthorized|authentication (?:failed|required)"
    "|invalid API key": AgentExitStatus.UNAVAILABLE,
    "usage limit|rate.?limit|too many requests|overloaded|capacity|high demand|try again (?:later|at|in)"
    "|network|connect|socket|fetch failed|timed out|ENOTFOUND|EAI_AGAIN|ECONN": AgentExitStatus.RATE_LIMITED,
}


def classify_provider_error(
    message: str, http_status: int | None = None, program_patterns: ErrorPatterns | None = None
) -> AgentExitStatus:
    """Return the status for a provider's error. `program_patterns` take precedence over the shared rules."""
    for patterns in (program_patterns or {}, _OVERRIDING_PATTERNS):
        if status := _find_status(message, patterns):
            return status
    if http_status:
        return classify_http_status(http_status)
    return _find_status(message, _STATUSLESS_PATTERNS) or AgentExitStatus.REFUSED


def classify_http_status(http_status: int) -> AgentExitStatus:
    if http_status in (401, 402, 403, 404, 407):
        return AgentExitStatus.UNAVAILABLE
    if http_status in (408, 409, 429) or http_status >= 500:
        return AgentExitStatus.RATE_LIMITED
    return AgentExitStatus.REFUSED


def _find_status(message: str, patterns: ErrorPatterns) -> AgentExitStatus | None:
    return next(
        (status for pattern, status in patterns.items() if re.search(pattern, message, re.IGNORECASE)), None
    )
