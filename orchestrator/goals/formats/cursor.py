"""Cursor's `*.plan.md`: the tasks are the front matter's `todos`, and the body is the plan's prose."""

from yaml import Node

from loomwork.orchestrator.goals.formats.records import (
    FileContent,
    PlanRecord,
    RecordPlan,
    StatusField,
    chain_records,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.formats.yaml_nodes import (
    FrontMatterNodes,
    get_items,
    get_mapping,
    get_names,
    get_text,
)
from loomwork.orchestrator.goals.parser.front_matter import FrontMatterField
from loomwork.orchestrator.goals.parser.source import GoalSource

_DONE_STATUS, _OPEN_STATUS = "completed", "pending"


def parse_cursor_plan(source: GoalSource, file: FileContent, fields: list[FrontMatterField]) -> RecordPlan:
    front_matter = FrontMatterNodes(source, file, fields)
    todos = get_items(front_matter.compose_field("todos"))
    for phase in dict.fromkeys(get_items(front_matter.compose_field("phases"))):
        todos += get_items(get_mapping(phase).get("todos"))
    records = [_parse_todo(front_matter, todo, number) for number, todo in enumerate(dict.fromkeys(todos), 1)]
    chain_records(records)
    return RecordPlan(
        "cursor",
        records,
        StatusFieldWriter(),
        front_matter.read_text("name"),
        "\n\n".join(filter(None, (front_matter.read_text("overview"), "\n".join(source.lines).strip()))),
        field_keys=frozenset({"name", "overview", "todos", "phases"}),
    )


def _parse_todo(front_matter: FrontMatterNodes, todo: Node, number: int) -> PlanRecord:
    values = get_mapping(todo)
    title, _, details = get_text(values.get("content")).partition("\n")
    status = get_text(values.get("status")).lower()
    is_done = status in (_DONE_STATUS, "complete", "done")
    if "status" in values:
        status_field = front_matter.locate_status(values["status"], is_done, _DONE_STATUS, _OPEN_STATUS)
    else:
        status_field = _locate_missing_status(front_matter, todo)
    return PlanRecord(
        get_text(values.get("id")) or str(number),
        title,
        todo.start_mark.line + 1,
        is_done,
        (status_field,),
        details.strip(),
        dependency_ids=get_names(values.get("dependencies")),
        skip_reason=status if status in ("cancelled", "canceled") else None,
    )


def _locate_missing_status(front_matter: FrontMatterNodes, todo: Node) -> StatusField:
    """Return the field that inserts `status` before the first key of `todo`."""
    offset, file = front_matter.get_offset(todo.start_mark), front_matter.file
    if getattr(todo, "flow_style", False):
        offset, separator = offset + len("{"), ", "
    else:
        line_offset, line = front_matter.source.original_lines[todo.start_mark.line]
        is_crlf = file.data.startswith(b"\r\n", line_offset + len(line.encode()))
        separator = ("\r\n" if is_crlf else "\n") + " " * todo.start_mark.column
    return StatusField(file, offset, offset, False, f"status: {_DONE_STATUS}{separator}".encode(), b"")
