"""An alias keeps the stored or published name of a renamed field or parameter."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

import anyio
from pydantic import TypeAdapter

from loomwork.memory.database.store import SqliteStore
from loomwork.orchestrator.cli.toolsets import create_tool_command
from loomwork.orchestrator.journal.event_reader import read_entries
from loomwork.orchestrator.journal.events import NoticeEvent
from loomwork.orchestrator.journal.writer import JournalWriter
from loomwork.orchestrator.servers.mcp.tool_adapter import McpTool
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.tools.result_formatting import to_json_value
from loomwork.workers.base.serialization import alias, deserialize, serialize


class Order(StrEnum):
    ASCENDING = "up"


@dataclass(frozen=True)
class Location:
    directory: str = field(metadata=alias("folder"))
    line_count: int = field(default=0, metadata=alias("lines"))


def find_location(_, *, directory: Annotated[str, "Where", alias("folder")], order: Order = Order.ASCENDING):
    return Location(directory)


def test_all_serializers_use_the_field_alias():
    location, serialized_location = Location("src", 3), {"folder": "src", "lines": 3}
    adapter = TypeAdapter(Location)
    assert serialize({"all": [location]}) == {"all": [serialized_location]}
    assert (
        to_json_value(location)
        == json.loads(adapter.dump_json(location, by_alias=True))
        == serialized_location
    )
    assert (
        deserialize(Location, serialized_location)
        == adapter.validate_json(json.dumps(serialized_location))
        == location
    )


def test_tool_publishes_declared_names_and_calls_with_identifiers():
    tool = ToolDefinition(find_location, ToolEffect.READS, name="find")
    command = create_tool_command(tool)
    context = command.make_context("find", ["--folder", "src", "--order", "up"])
    assert (command.name, context.params["order"]) == ("find", Order.ASCENDING)
    assert McpTool("find", tool).definition.input_schema["properties"]["folder"]["description"] == "Where"
    assert anyio.run(tool.call, None, {"folder": "src"}) == Location("src")


def test_replay_reports_an_unknown_event_kind(tmp_path):
    async def replay_journal(store):
        run_columns = {"path": "goal.md", "branch": "branch", "command": "fan", "settings": {}}
        journal, _ = await JournalWriter.begin_run(
            store, "goal", str, [NoticeEvent("first"), NoticeEvent("second")], **run_columns
        )
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
            connection.execute("UPDATE events SET kind = 'renamed' WHERE id = 1")
        entries, _ = await read_entries(store, journal.run_id)
        return [entry.event.text for entry in entries]

    with closing(SqliteStore(tmp_path / "store.db")) as store:
        first, second = anyio.run(replay_journal, store, backend="trio")
    assert "unknown kind 'renamed'" in first and second == "second"
