"""An event loop clock that excludes the time for which the process was suspended."""

import math
import time

import anyio
import trio

_SAMPLE_INTERVAL_SECONDS = 0.25
_MIN_SUSPENSION_SECONDS = 1.0


class ActiveClock(trio.abc.Clock):
    """Every timeout on the event loop uses this clock, so none expires because of a suspension.

    SIGSTOP cannot be caught, so a suspension is detected as a gap between samples. While a deadline is
    pending the loop wakes every `_SAMPLE_INTERVAL_SECONDS`, and a gap counts as one such interval.
    """

    def __init__(self) -> None:
        self.suspended_seconds = 0.0
        self._active_seconds = 0.0
        self._last_sample = time.monotonic(), time.time()

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        last_monotonic, last_wall = self._last_sample
        self._last_sample = monotonic, wall = time.monotonic(), time.time()
        active_seconds = monotonic - last_monotonic
        if active_seconds > _MIN_SUSPENSION_SECONDS:
            active_seconds = _SAMPLE_INTERVAL_SECONDS
        # The monotonic clock stops during system sleep, so only the wall clock has its duration.
        if wall - last_wall > _MIN_SUSPENSION_SECONDS:
            self.suspended_seconds += wall - last_wall - active_seconds
        self._active_seconds += active_seconds
        return self._active_seconds

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if deadline == math.inf:
            return math.inf
        return min(deadline - self.current_time(), _SAMPLE_INTERVAL_SECONDS)


def get_real_time() -> float:
    """Return the event loop's time including suspensions, for external deadlines such as a rate limit."""
    clock = trio.lowlevel.current_clock()
    return anyio.current_time() + (clock.suspended_seconds if isinstance(clock, ActiveClock) else 0)
