"""Writes a run's progress to stderr, as text lines or JSON lines."""

import json
import sys
import time
from datetime import UTC, datetime
from types import ModuleType
from typing import Any

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import JournalEntry, TaskStatus, get_event_kind
from loomwork.orchestrator.reports.escaping import escape_json_output, escape_output
from loomwork.orchestrator.reports.formatting import (
    ProgressFormatter,
    format_event_message,
    format_startup_phase,
    format_status_counts,
    format_usage,
    get_log_level,
)
from loomwork.orchestrator.reports.metric_formatting import format_metric
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.workers.base.serialization import get_field_values
from loomwork.workers.base.text import collapse_whitespace, strip_control_sequences

LOG_SCHEMA_VERSION = 1
HEARTBEAT_INTERVAL_SECONDS = 30


class TextProgressLog:
    """Prints notable events, and a heartbeat after `HEARTBEAT_INTERVAL_SECONDS` without output."""

    refresh_interval_seconds: float = HEARTBEAT_INTERVAL_SECONDS

    def __init__(self, run_view: RunView | None = None) -> None:
        self._run_view = run_view or RunView()
        self._formatter = ProgressFormatter()
        self._is_past_initial_state = False
        self._last_output_time = 0.0

    def __call__(self, entry: JournalEntry) -> None:
        # Events before the first notice only restate the run's initial state.
        self._is_past_initial_state |= isinstance(entry.event, events.NoticeEvent)
        if self._is_past_initial_state and (message := self._formatter.format_event(entry.event)):
            task = getattr(entry.event, "task", None)
            self._print_line(f"{get_task_handle(task)}: {message}" if task else message)

    def refresh_output(self) -> None:
        if time.monotonic() - self._last_output_time >= HEARTBEAT_INTERVAL_SECONDS:
            self._print_line(_format_heartbeat(self._run_view))

    def close(self) -> None:
        pass

    def _print_line(self, text: str) -> None:
        self._last_output_time = time.monotonic()
        print(
            escape_output(f"{time.strftime('%H:%M:%S')} {collapse_whitespace(text)}"),
            file=sys.stderr,
            flush=True,
        )


class JsonProgressLog:
    """Prints every event, in the schema that docs/ci.md describes."""

    refresh_interval_seconds: float = HEARTBEAT_INTERVAL_SECONDS

    def __init__(self, run_view: RunView) -> None:
        self._run_view = run_view
        structlog = _import_structlog()
        renderer = structlog.processors.JSONRenderer(
            lambda line, **_: escape_json_output(json.dumps(line, default=str))
        )
        self._logger = structlog.wrap_logger(structlog.WriteLogger(sys.stderr), processors=[renderer]).bind()

    def __call__(self, entry: JournalEntry) -> None:
        event = entry.event
        fields = get_field_values(event) | self._get_event_metrics(event)
        self.write_record(
            get_event_kind(type(event)),
            collapse_whitespace(format_event_message(event)),
            get_log_level(event),
            entry.time,
            fields,
        )

    def refresh_output(self) -> None:
        run_view, now = self._run_view, time.time()
        fields = self._get_run_metrics(now) | {
            "states": {state.value: run_view.status_counts[state] for state in TaskStatus},
            "working": [{"task": task, "attempt": attempt} for task, attempt in run_view.running_attempts],
            "train": [{"task": task, "attempt": attempt} for task, attempt in run_view.merge_train],
            "estimate_seconds": run_view.estimate_remaining_seconds(now),
        }
        self.write_record("heartbeat", _format_heartbeat(run_view), "info", now, fields)

    def close(self) -> None:
        pass

    def write_record(
        self,
        kind: str,
        text: str,
        level: str,
        event_time: float | None = None,
        fields: dict[str, Any] | None = None,
    ) -> None:
        timestamp = datetime.fromtimestamp(event_time or time.time(), UTC).isoformat(timespec="milliseconds")
        header: dict[str, Any] = {
            "timestamp": timestamp,
            "level": level,
            "event": kind,
            "message": strip_control_sequences(text),
        }
        header |= {"schema": LOG_SCHEMA_VERSION, "run": self._run_view.run_id or None}
        null_fields = dict.fromkeys(("task", "attempt", "commit", "duration_seconds", "tokens", "cost_usd"))
        # `header` comes first to set the key order, and last so that no event field overrides it.
        self._logger.bind(**header | null_fields | (fields or {}) | header).info(kind)

    def _get_event_metrics(self, event: events.JournalEvent) -> dict[str, Any]:
        """Return the commit, duration and usage that earlier events recorded for the subject of `event`."""
        run_view, now = self._run_view, self._run_view.last_event_time
        attempt = run_view.find_attempt(event)
        match event:
            case events.AttemptEnded() if attempt:
                return {
                    "commit": event.snapshot,
                    "duration_seconds": round(attempt.get_duration_seconds(now), 3),
                }
            case events.CandidateLanded() | events.CandidateRejected() if attempt:
                return _build_metrics(now - attempt.start_time, attempt.token_count, attempt.cost_usd)
            case events.CheckEnded() if check := run_view.checks.get(event.check_number):
                return {"commit": check.commit, "duration_seconds": round(now - check.start_time, 3)}
            case events.TaskChanged() if (task := run_view.tasks[event.task]).attempts_by_number:
                return _build_metrics(task.get_duration_seconds(now), task.token_count, task.cost_usd)
            case events.RunEnded():
                return self._get_run_metrics(now)
        return {}

    def _get_run_metrics(self, now: float) -> dict[str, Any]:
        usage = self._run_view.total_usage
        return _build_metrics(now - (self._run_view.start_time or now), usage.tokens, usage.cost_usd)


def _build_metrics(duration_seconds: float, token_count: int, cost_usd: float) -> dict[str, Any]:
    return {
        "duration_seconds": round(duration_seconds, 3),
        "tokens": token_count,
        "cost_usd": round(cost_usd, 6),
    }


def _format_heartbeat(run_view: RunView) -> str:
    if phase := format_startup_phase(run_view):
        parts = [phase]
    else:
        counts = {"running": len(run_view.running_attempts), "in the merge train": len(run_view.merge_train)}
        parts = [f"{count} {label}" for label, count in counts.items() if count]
        parts += format_status_counts(run_view, time.time())
        parts += [f"metric {format_metric(run_view.metric)}"] if run_view.metric else []
    usage = run_view.total_usage
    parts.append(format_usage(usage.cost_usd, usage.tokens))
    return ", ".join(filter(None, parts))


def _import_structlog() -> ModuleType:
    """Import structlog with rich hidden. Its optional import of rich takes 75% of its import time."""
    hidden_modules: dict[str, Any] = {} if "rich" in sys.modules else {"rich": None}
    sys.modules.update(hidden_modules)
    try:
        import structlog
    finally:
        for name in hidden_modules:
            del sys.modules[name]
    return structlog
