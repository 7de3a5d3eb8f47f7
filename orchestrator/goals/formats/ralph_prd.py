"""Ralph's `prd.json`: user stories, implemented one at a time by priority."""

import math

from loomwork.orchestrator.goals.formats.json_objects import JsonObject
from loomwork.orchestrator.goals.formats.records import (
    PlanRecord,
    RecordPlan,
    chain_records,
    format_names,
    format_text,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.parser.source import GoalSource

STORIES_KEY = "userStories"


def parse_ralph_prd(source: GoalSource, document: JsonObject) -> RecordPlan:
    stories = sorted(enumerate(document.list_objects(source, STORIES_KEY), 1), key=_get_priority)
    records = [
        PlanRecord(
            format_text(story.get("id")) or str(number),
            format_text(story.get("title")),
            story.line,
            is_done := story.get("passes") is True,
            (story.locate_status("passes", is_done, True, False),),
            format_text(story.get("description")),
            format_names(story.get("acceptanceCriteria")),
            format_text(story.get("notes")),
            format_names(story.get("dependsOn")),
        )
        for number, story in stories
    ]
    chain_records(records)
    title = format_text(document.get("project") or document.get("name"))
    return RecordPlan(
        "ralph-prd", records, StatusFieldWriter(), title, format_text(document.get("description"))
    )


def _get_priority(numbered_story: tuple[int, JsonObject]) -> float:
    try:
        return float(numbered_story[1]["priority"])
    except KeyError, TypeError, ValueError:
        return math.inf
