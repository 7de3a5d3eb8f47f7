"""Follows GitHub's documented rate limits, whose headers proxies in front of Gitea also use."""

import math
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2
from pydantic import BaseModel

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.errors import ForgeUnavailableError

_MIN_BACKOFF_SECONDS = 60
_MAX_DELAY_SECONDS = 3600  # the length of GitHub's rate limit window


class _RateLimitState(BaseModel):
    resume_time: float = 0
    rejection_count: int = 0  # consecutive


class RateLimiter:
    """Blocks requests while a limit lasts, also in later commands, since GitHub bans clients that persist."""

    def __init__(self, cache: ForgeCache, key: str, write_interval_seconds: float) -> None:
        self._cache = cache
        self._key = key
        self._write_interval_seconds = write_interval_seconds
        self._next_write_time = -math.inf

    def acquire(self, *, is_write: bool) -> None:
        if (remaining_seconds := self._read_state().resume_time - time.time()) > 0:
            raise _create_error(remaining_seconds)
        if is_write:
            time.sleep(max(0, self._next_write_time - time.monotonic()))
            self._next_write_time = time.monotonic() + self._write_interval_seconds

    def record_response(self, response: httpx2.Response, *, is_rejected: bool) -> None:
        """Store the limit that `response` announces. Raise `ForgeUnavailableError` if `is_rejected`."""
        previous_state = self._read_state()
        delay_seconds = get_requested_delay(response)
        state = _RateLimitState()
        if is_rejected:
            if delay_seconds is None:
                delay_seconds = min(
                    _MIN_BACKOFF_SECONDS << previous_state.rejection_count, _MAX_DELAY_SECONDS
                )
            state.rejection_count = previous_state.rejection_count + 1
        if delay_seconds is not None:
            state.resume_time = time.time() + delay_seconds
        if state != previous_state:
            self._cache.write(self._key, state)
        if is_rejected:
            raise _create_error(delay_seconds or 0)

    def _read_state(self) -> _RateLimitState:
        return self._cache.read(self._key, _RateLimitState) or _RateLimitState()


def is_rate_limited(response: httpx2.Response) -> bool:
    if response.status_code == httpx2.codes.FORBIDDEN:
        # GitHub documents no header or code that identifies a secondary limit, only the message.
        return get_requested_delay(response) is not None or "rate limit" in response.text.lower()
    return response.status_code == httpx2.codes.TOO_MANY_REQUESTS


def get_requested_delay(response: httpx2.Response) -> float | None:
    """Return the seconds that the server asks to wait, by its own clock, or None."""
    headers = response.headers
    with suppress(KeyError, ValueError):
        server_time = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
        if retry_after := headers.get("retry-after"):
            is_relative = retry_after.isdigit()
            delay = (
                int(retry_after)
                if is_relative
                else parsedate_to_datetime(retry_after).timestamp() - server_time
            )
        elif headers.get("x-ratelimit-remaining") == "0":
            delay = int(headers["x-ratelimit-reset"]) - server_time
        else:
            return None
        return min(max(delay, 1), _MAX_DELAY_SECONDS)
    return None


def _create_error(delay_seconds: float) -> ForgeUnavailableError:
    return ForgeUnavailableError(
        "The forge's rate limit has been reached.", retry_after_seconds=math.ceil(delay_seconds)
    )
