"""Selects the parser of a record format. Each parser is imported only when it is used."""

import re
from pathlib import Path

from loomwork.orchestrator.goals.formats.records import FileContent, RecordPlan
from loomwork.orchestrator.goals.parser.front_matter import FrontMatterField
from loomwork.orchestrator.goals.parser.source import GoalSource

_TODO_CONTENT_KEY = re.compile(r"\bcontent[\"']?:")


def is_json_path(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl")


def parse_json_plan(source: GoalSource, file: FileContent) -> RecordPlan:
    from loomwork.orchestrator.goals.formats import beads, ralph_prd, task_master
    from loomwork.orchestrator.goals.formats.json_objects import JsonObject, parse_json_documents

    documents = parse_json_documents(source, file)
    if len(documents) == 1 and isinstance(document := documents[0], JsonObject):
        if ralph_prd.STORIES_KEY in document:
            return ralph_prd.parse_ralph_prd(source, document)
        if task_master.list_tags(document):
            return task_master.parse_task_master_plan(source, document)
    if any(map(beads.is_beads_issue, documents)) or file.path.parent.name == ".beads":
        return beads.parse_beads_plan(source, documents, file.path)
    raise source.build_error(
        1,
        "the JSON is not in a known plan format",
        "Give Task Master's tasks.json, Ralph's prd.json, the issues.jsonl of beads, or a Markdown file.",
    )


def parse_markdown_records(
    source: GoalSource, file: FileContent, fields: list[FrontMatterField]
) -> RecordPlan | None:
    """Return None if the tasks of the Markdown file are its checkboxes."""
    keys = {field.key for field in fields}
    if "dialect" in keys:
        return None
    if any(
        _TODO_CONTENT_KEY.search(line)
        for field in fields
        if field.key in ("todos", "phases")
        for line in field.lines
    ):
        from loomwork.orchestrator.goals.formats.cursor import parse_cursor_plan

        if (plan := parse_cursor_plan(source, file, fields)).records:
            return plan
    if keys >= {"id", "title", "status", "created_date"}:
        from loomwork.orchestrator.goals.formats.backlog import parse_backlog_task

        return parse_backlog_task(source, file, fields)
    if b"<tasks>" in file.data:
        from loomwork.orchestrator.goals.formats.gsd import is_gsd_plan, parse_gsd_plan

        if is_gsd_plan(source) and (plan := parse_gsd_plan(source, file, fields)).records:
            return plan
    return None
