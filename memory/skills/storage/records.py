"""The skill run log: one JSON line per event, in `runs/YYYY-MM/YYYY-MM-DD.jsonl`."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.database.cache import lock_directory
from loomwork.memory.skills.storage.json_files import FORMAT_VERSION
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias, deserialize, serialize

# Groups: year, month, day.
_RUN_ID = re.compile(r"(\d{4})(\d\d)(\d\d)-[0-9a-f]{12}")
_MAX_TEXT_LENGTH = 2000
_MAX_ITEMS = 100


class SkillRunOutcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class OutcomeSource(StrEnum):
    SELF = "self"
    GRADER = "grader"


@dataclass(frozen=True)
class SkillRunEvent:
    kind: str = field(metadata=alias("event"))  # "started" or "marked".
    run_id: str
    skill: str
    version: str
    agent: str
    recorded_at: str = field(metadata=alias("at"))
    status: str = "started"
    # An `OutcomeSource` value; empty for a start event.
    outcome_source: str = field(default="", metadata=alias("by"))
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    note: str = ""
    duration_ms: int = 0
    is_private: bool = field(default=False, metadata=alias("private"))  # If true, never pushed to the remote.

    @property
    def json_line(self) -> bytes:
        fields = {name: value for name, value in serialize(self).items() if value or isinstance(value, str)}
        if self.kind == "marked":
            fields["duration_ms"] = self.duration_ms
        return json.dumps({"format": FORMAT_VERSION} | fields, separators=(",", ":")).encode()

    @property
    def log_path(self) -> str:
        return f"runs/{self.recorded_at[:7]}/{self.recorded_at[:10]}.jsonl"


_FIELD_TYPES = {name: type(value) for name, value in serialize(SkillRunEvent("", "", "", "", "", "")).items()}


def parse_event(line: bytes) -> SkillRunEvent | None:
    """Parse `line`, or return None if it is truncated or has an unknown format."""
    try:
        fields = json.loads(line)
        if fields.pop("format") == FORMAT_VERSION and all(
            type(fields[name]) is _FIELD_TYPES[name] for name in fields
        ):
            return deserialize(SkillRunEvent, fields) if datetime.fromisoformat(fields["at"]).tzinfo else None
    except ValueError, TypeError, KeyError, AttributeError, RecursionError:
        pass
    return None


def format_field_filter(field_name: str, value: str) -> str:
    """Return the substring that a line contains if `field_name` equals `value`, to filter before parsing."""
    return f'"{field_name}":{json.dumps(value)}'


class SkillRunLog:
    def __init__(self, library_directory: Path) -> None:
        self._library_directory = library_directory
        self._runs_directory = library_directory / "runs"
        self._outbox_path = library_directory / "outbox.jsonl"

    def record_start(
        self, skill: str, version: str, agent: str, inputs: Sequence[str], *, is_private: bool
    ) -> SkillRunEvent:
        now = datetime.now(UTC)
        run_id = f"{now:%Y%m%d}-{os.urandom(6).hex()}"
        agent, *inputs = _redact_and_truncate(agent, *_truncate_items(inputs))
        return self._append_event(
            SkillRunEvent(
                "started",
                run_id,
                skill,
                version,
                agent,
                _format_timestamp(now),
                inputs=inputs,
                is_private=is_private,
            )
        )

    def record_outcome(
        self,
        run_id: str,
        outcome: SkillRunOutcome,
        source: OutcomeSource,
        *,
        note: str = "",
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        is_private: bool = False,
    ) -> SkillRunEvent:
        start_event, now = self._find_start_event(run_id.strip()), datetime.now(UTC)
        note, *outputs = _redact_and_truncate(note, *_truncate_items(outputs))
        outcome_event = replace(
            start_event,
            kind="marked",
            recorded_at=_format_timestamp(now),
            status=SkillRunOutcome(outcome).value,
            outcome_source=source.value,
            inputs=list(
                dict.fromkeys([*start_event.inputs, *_redact_and_truncate(*_truncate_items(inputs))])
            ),
            outputs=outputs,
            note=note,
            duration_ms=max(
                0, round((now - datetime.fromisoformat(start_event.recorded_at)).total_seconds() * 1000)
            ),
            is_private=is_private or start_event.is_private,
        )
        return self._append_event(outcome_event)

    def read_skill_lines(self, skill: str) -> Iterator[bytes]:
        return _read_matching_lines(
            format_field_filter("skill", skill), sorted(self._runs_directory.glob("*/*.jsonl"))
        )

    def list_unsent_events(self) -> list[SkillRunEvent]:
        with lock_directory(self._runs_directory):
            return list(filter(None, map(parse_event, _read_matching_lines("", [self._outbox_path]))))

    def remove_unsent_events(self, events: Collection[SkillRunEvent]) -> None:
        removed_lines = {event.json_line for event in events}
        with lock_directory(self._runs_directory):
            temporary_path = self._outbox_path.with_suffix(".new")
            temporary_path.write_bytes(
                b"".join(
                    line + b"\n"
                    for line in _read_matching_lines("", [self._outbox_path])
                    if line not in removed_lines
                )
            )
            temporary_path.replace(self._outbox_path)

    def _find_start_event(self, run_id: str) -> SkillRunEvent:
        match = _RUN_ID.fullmatch(run_id)
        files = [self._runs_directory / match.expand(r"\1-\2/\1-\2-\3.jsonl")] if match else []
        for event in map(parse_event, _read_matching_lines(format_field_filter("run_id", run_id), files)):
            if event and event.kind == "started":
                return event
        raise InvalidRequestError(
            f"No run {run_id[:100]!r} was started on this machine.",
            next_step="Pass the id that `loomwork skill run` printed; "
            "`loomwork skill runs NAME` lists the ids.",
        )

    def _append_event(self, event: SkillRunEvent) -> SkillRunEvent:
        with lock_directory(self._runs_directory):
            for path in (
                self._library_directory / event.log_path,
                *([] if event.is_private else [self._outbox_path]),
            ):
                path.parent.mkdir(exist_ok=True)
                with path.open("a+b") as file:
                    has_partial_line = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                    file.write(b"\n" * bool(has_partial_line) + event.json_line + b"\n")
        return event


def _read_matching_lines(substring: str, files: Iterable[Path]) -> Iterator[bytes]:
    encoded_substring = substring.encode()
    for path in filter(Path.exists, files):
        with path.open("rb") as file:
            yield from (line.rstrip() for line in file if encoded_substring in line)


def _format_timestamp(now: datetime) -> str:
    return now.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _truncate_items(items: Sequence[str]) -> list[str]:
    omitted_count = len(items) - _MAX_ITEMS
    return [*items[:_MAX_ITEMS], *([f"[{omitted_count:,} more]"] if omitted_count > 0 else [])]


def _redact_and_truncate(*texts: str) -> list[str]:
    redactor = SecretRedactor(os.environ)
    return [format_excerpt(redactor.redact_text(text), _MAX_TEXT_LENGTH) for text in texts]
