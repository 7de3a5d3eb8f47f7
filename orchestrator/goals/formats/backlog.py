"""Backlog.md: one Markdown file for each task, with its status in the front matter."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import yaml

from loomwork.orchestrator.goals.formats.records import (
    FileContent,
    PlanRecord,
    RecordPlan,
    StatusField,
    format_names,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.formats.yaml_nodes import FrontMatterNodes, get_names, get_text
from loomwork.orchestrator.goals.parser.blocks import (
    MarkdownBlock,
    MarkdownBlockKind,
    join_raw_text,
    parse_blocks,
)
from loomwork.orchestrator.goals.parser.front_matter import FrontMatterField, extract_front_matter
from loomwork.orchestrator.goals.parser.source import MAX_TASKS, GoalSource, decode_source, read_goal_bytes
from loomwork.workers.base.errors import InvalidRequestError

_DEFAULT_STATUSES = ("To Do", "In Progress", "Done")
_STATUSES_SETTING = re.compile(r"^statuses:.*(?:\n[ -].*)*", re.MULTILINE)
_CRITERIA_SECTIONS = frozenset({"acceptance criteria", "definition of done"})
_NOTES_SECTIONS = frozenset({"implementation notes", "final summary", "comments"})
_FIELD_KEYS = frozenset({"id", "title", "status", "dependencies", "reporter"})
_PRIORITY_RANKS = {"high": 0, "medium": 1, "low": 3}
_DEFAULT_PRIORITY_RANK = 2
_POSTPONED_STATUSES = frozenset({"draft", "blocked", "deferred", "on hold"})
_CANCELLED_STATUSES = frozenset({"cancelled", "canceled", "won't do", "wontfix"})


def parse_backlog_task(source: GoalSource, file: FileContent, fields: list[FrontMatterField]) -> RecordPlan:
    record = _parse_record(FrontMatterNodes(source, file, fields), _read_statuses(file.path.parent))
    return RecordPlan("backlog", [record], StatusFieldWriter(), record.title, field_keys=_FIELD_KEYS)


def parse_backlog_directory(directory: Path) -> RecordPlan:
    """Parse `directory`, which is Backlog.md's `tasks` directory or the one that contains it."""
    tasks_directory = directory if directory.resolve().name == "tasks" else directory / "tasks"
    is_backlog = tasks_directory == directory or "backlog" in directory.resolve().name.lower()
    statuses, ranks_by_record = _read_statuses(tasks_directory), {}
    for path in sorted(tasks_directory.glob("*.md")) if is_backlog else ():
        if ranked_record := _parse_task_file(path.absolute(), read_goal_bytes(path), tuple(statuses)):
            priority_rank, record = ranked_record
            ranks_by_record[replace(record)] = priority_rank, _normalize_id(record.id)
    if not ranks_by_record:
        raise InvalidRequestError(
            f"{directory}: cannot read the goal file: the directory has no Backlog.md tasks",
            next_step="Give the path of a goal file, or of a `backlog` or `backlog/tasks` directory.",
        )
    records = sorted(ranks_by_record, key=ranks_by_record.__getitem__)
    ids_by_number = {_normalize_id(record.id): record.id for record in records}
    for record in records:
        record.parent_id = ids_by_number.get(_normalize_id(record.parent_id or ""))
        record.dependency_ids = tuple(
            ids_by_number.get(_normalize_id(name), name) for name in record.dependency_ids
        )
    return RecordPlan("backlog", records, StatusFieldWriter(), "Backlog")


@lru_cache(maxsize=MAX_TASKS)
def _parse_task_file(path: Path, data: bytes, statuses: tuple[str, ...]) -> tuple[int, PlanRecord] | None:
    """Return the priority rank and the record, or None for another document. An edit rereads all files."""
    source = decode_source(data, path)
    front_matter = FrontMatterNodes(source, FileContent(path, data), extract_front_matter(source))
    if not front_matter.fields_by_key.keys() >= {"id", "title", "status"}:
        return None
    priority = front_matter.read_text("priority").lower()
    return _PRIORITY_RANKS.get(priority, _DEFAULT_PRIORITY_RANK), _parse_record(front_matter, statuses)


def _normalize_id(task_id: str) -> tuple[str, ...]:
    """Return a sortable key that is equal for `task-7`, `TASK-007` and `7`, as in Backlog.md."""
    numbers = re.findall(r"\d+", task_id.rpartition("-")[2])
    return tuple(number.zfill(12) for number in numbers) or (task_id.lower(),)


def _read_statuses(tasks_directory: Path) -> Sequence[str]:
    """Return the project's columns. The first one is for new tasks, and the last one means done."""
    backlog_directory = tasks_directory.resolve().parent
    for path in (backlog_directory / "config.yml", backlog_directory.parent / "backlog.config.yml"):
        if path.is_file() and (match := _STATUSES_SETTING.search(path.read_text("utf-8-sig", "replace"))):
            try:
                return format_names(yaml.load(match[0], yaml.BaseLoader)["statuses"]) or _DEFAULT_STATUSES
            except yaml.YAMLError:
                raise InvalidRequestError(
                    f"{path}: `statuses` is not valid YAML",
                    next_step='Write a list, such as statuses: ["To Do", "Done"].',
                ) from None
    return _DEFAULT_STATUSES


def _parse_record(front_matter: FrontMatterNodes, statuses: Sequence[str]) -> PlanRecord:
    status_node = front_matter.compose_field("status")
    status = get_text(status_node).lower()
    is_done = status in (statuses[-1].lower(), "done")
    record = PlanRecord(
        front_matter.read_text("id"),
        front_matter.read_text("title"),
        1,
        is_done,
        dependency_ids=get_names(front_matter.compose_field("dependencies")),
        parent_id=front_matter.read_text("parent_task_id") or None,
        skip_reason=status if status in _POSTPONED_STATUSES | _CANCELLED_STATUSES and not is_done else None,
        is_postponed=status in _POSTPONED_STATUSES,
    )
    # A board may end with a column such as "Cancelled", which finished work must not be moved to.
    done_status = next((name for name in statuses if name.lower() == "done"), statuses[-1])
    status_fields = (
        [front_matter.locate_status(status_node, is_done, done_status, statuses[0])] if status_node else []
    )
    detail_blocks: list[MarkdownBlock] = []
    note_blocks: list[MarkdownBlock] = []
    criteria: list[list[str]] = []
    section_title = ""
    for block in parse_blocks(front_matter.source):
        if block.kind is MarkdownBlockKind.HEADING and block.level <= 2:
            section_title = block.text.lower().removesuffix(" (optional)")
        if section_title not in _CRITERIA_SECTIONS:
            (note_blocks if section_title in _NOTES_SECTIONS else detail_blocks).append(block)
        elif (item := block.checkbox_item) and (offset := item.mark_offset) is not None:
            criteria.append([re.sub(r"^#\d+ ", "", item.title)])
            status_fields.append(
                StatusField(front_matter.file, offset, offset + 1, item.mark in "xX", b"x", b" ")
            )
        elif criteria and block.item:
            criteria[-1].append(block.text)
        elif block.kind is not MarkdownBlockKind.HEADING:
            detail_blocks.append(block)
    return replace(
        record,
        status_fields=tuple(status_fields),
        details=join_raw_text(detail_blocks),
        notes=join_raw_text(note_blocks),
        criteria=tuple(map("\n".join, criteria)),
    )
