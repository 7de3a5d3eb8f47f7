"""Task Master's `tasks.json`: tasks with subtasks and dependencies, grouped by tag."""

import json
from contextlib import suppress
from pathlib import Path

from loomwork.orchestrator.goals.formats.json_objects import JsonObject
from loomwork.orchestrator.goals.formats.records import (
    PlanRecord,
    RecordPlan,
    chain_records,
    format_names,
    format_text,
    join_sections,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.naming import get_tag_state_path
from loomwork.orchestrator.goals.parser.source import GoalSource

_DEFAULT_TAG = "master"
_PRIORITY_RANKS = {"critical": 0, "high": 1, "medium": 2, "low": 3}
_POSTPONED_STATUSES = frozenset({"deferred", "blocked"})
_SKIPPED_STATUSES = _POSTPONED_STATUSES | {"cancelled", "review"}  # `review`: finished, but not yet accepted


def list_tags(document: JsonObject) -> dict[str, JsonObject]:
    """Return the task lists by tag. The format before tags has one list, at the top level."""
    if isinstance(document.get("tasks"), list):
        return {_DEFAULT_TAG: document}
    return {
        tag: value for tag, value in document.items() if isinstance(value, JsonObject) and "tasks" in value
    }


def parse_task_master_plan(source: GoalSource, document: JsonObject) -> RecordPlan:
    lists_by_tag = list_tags(document)
    candidate_tags = (_read_current_tag(document.file.path), _DEFAULT_TAG, *lists_by_tag)
    tag = next(tag for tag in candidate_tags if tag in lists_by_tag)
    tasks = sorted(
        lists_by_tag[tag].list_objects(source, "tasks"),
        key=lambda task: _PRIORITY_RANKS.get(
            format_text(task.get("priority")).lower(), _PRIORITY_RANKS["medium"]
        ),
    )
    records = []
    for task in tasks:
        parent = _parse_task(task, None)
        subtasks = [_parse_task(subtask, parent.id) for subtask in task.list_objects(source, "subtasks")]
        chain_records(subtasks)
        records += [parent, *subtasks]
    inferences = [f"the tag {tag} of {len(lists_by_tag)}"] if len(lists_by_tag) > 1 else []
    return RecordPlan("task-master", records, StatusFieldWriter(), inferences=inferences)


def _read_current_tag(tasks_path: Path) -> str:
    """Return the tag that `task-master use-tag` has stored in `.taskmaster/state.json`."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return str(json.loads(get_tag_state_path(tasks_path).read_bytes())["currentTag"])
    return _DEFAULT_TAG


def _parse_task(task: JsonObject, parent_id: str | None) -> PlanRecord:
    def qualify_id(task_id: str) -> str:
        return f"{parent_id}.{task_id}" if parent_id and task_id and "." not in task_id else task_id

    status = format_text(task.get("status")).lower()
    is_done = status in ("done", "completed")
    return PlanRecord(
        qualify_id(format_text(task.get("id"))),
        format_text(task.get("title")),
        task.line,
        is_done,
        (task.locate_status("status", is_done, "done", "pending"),),
        join_sections([("", task.get("description")), ("", task.get("details"))]),
        format_names(task.get("testStrategy")) + format_names(task.get("acceptanceCriteria")),
        dependency_ids=tuple(map(qualify_id, format_names(task.get("dependencies")))),
        parent_id=parent_id,
        skip_reason=status if status in _SKIPPED_STATUSES else None,
        is_postponed=status in _POSTPONED_STATUSES,
    )
