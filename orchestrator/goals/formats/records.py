"""The model that each record format is parsed into."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True, eq=False)
class FileContent:
    path: Path
    data: bytes


@dataclass(frozen=True, slots=True, eq=False)
class StatusField:
    """The bytes that say whether a record is done. The range is empty if the status has to be inserted."""

    file: FileContent
    start: int
    end: int
    is_done: bool
    done_text: bytes
    open_text: bytes

    @property
    def text(self) -> bytes:
        return self.file.data[self.start : self.end]


@dataclass(slots=True, eq=False)
class PlanRecord:
    """A task, or a parent of tasks."""

    id: str
    title: str
    line: int
    is_done: bool
    status_fields: tuple[StatusField, ...] = ()  # changed together
    details: str = ""
    criteria: tuple[str, ...] = ()
    notes: str = ""  # shown to the agent, but not part of the task's text, since tools append to it
    dependency_ids: tuple[str, ...] = ()
    parent_id: str | None = None
    verify: str | None = None
    files: tuple[str, ...] | None = None  # None: extract the paths from the text
    is_manual: bool = False
    skip_reason: str | None = None  # why it is not run
    is_postponed: bool = False  # skipped, but still required by its dependents


@dataclass(frozen=True, slots=True)
class StatusChange:
    record: PlanRecord
    is_done: bool
    initial_record: PlanRecord  # as it was when the run started


type StatusWriter = Callable[[Sequence[StatusChange]], bool]  # returns whether every change was written


@dataclass(frozen=True)
class RecordPlan:
    dialect: str
    records: list[PlanRecord]  # in order of priority
    write_statuses: StatusWriter
    title: str = ""
    brief: str = ""
    inferences: list[str] = field(default_factory=list)
    field_keys: frozenset[str] = frozenset()  # the front matter keys that the format defines
    is_in_database: bool = False  # the records can change while the goal's files do not


def chain_records(records: Sequence[PlanRecord]) -> None:
    """Make each of `records` depend on the previous one, unless any of them declares a dependency."""
    if any(record.dependency_ids for record in records):
        return
    previous_id = open_id = ""  # a done record blocks nothing, so the last open one stays a dependency
    for record in records:
        if not record.skip_reason:
            required_ids = (previous_id,) if record.is_done else (previous_id, open_id)
            record.dependency_ids = tuple(dict.fromkeys(filter(None, required_ids)))
            previous_id, open_id = record.id, open_id if record.is_done else record.id


def format_text(value: object) -> str:
    """Return a JSON or YAML value as text. Lists become lines."""
    if isinstance(value, list):
        return "\n".join(map(format_text, value))
    if isinstance(value, float) and value.is_integer():  # the ids 12 and 12.0 are equal in JSON
        return str(int(value))
    return "" if value is None else str(value).strip()


def format_names(value: object) -> tuple[str, ...]:
    """Return the non-empty items of a list, or a single value as one item."""
    return tuple(filter(None, map(format_text, value if isinstance(value, list) else [value])))


def join_sections(sections: Iterable[tuple[str, object]]) -> str:
    """Join the non-empty values of `sections`, each after its label if it has one."""
    return "\n\n".join(
        f"{label}: {text}" if label else text for label, value in sections if (text := format_text(value))
    )
