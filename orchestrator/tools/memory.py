"""`loomwork memory`."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from loomwork.memory.briefing_log import BriefedItem, BriefingLog
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.facts import CurationOperations, FactOperations, InsightOperations
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from loomwork.memory.limits import Limit, validate_limit
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect


@dataclass(frozen=True)
class LessonList:
    lessons: list[Lesson]
    total: int

    def __str__(self) -> str:
        return "\n".join((*map(str, self.lessons), f"{len(self.lessons)} of {self.total} lessons."))


@dataclass(frozen=True)
class BriefedItemList:
    items: list[BriefedItem]
    total: int

    def __str__(self) -> str:
        return "\n".join((*map(str, self.items), f"{len(self.items)} of {self.total} briefed items."))


def list_lessons(
    store: SqliteStore,
    *,
    kind: Annotated[LessonKind | None, "Only lessons of this kind"] = None,
    limit: Limit = 50,
) -> LessonList:
    """List what runs have recorded: rejections and fixes, flaky tests, findings and your notes."""
    validate_limit(limit)
    lessons = LessonStore(store).list_lessons(kind=kind)
    return LessonList(lessons[:limit], len(lessons))


def list_briefed_items(store: SqliteStore, *, limit: Limit = 50) -> BriefedItemList:
    """List the facts and lessons that tasks were briefed with, and how those tasks fared."""
    validate_limit(limit)
    return BriefedItemList(*BriefingLog(store).list_top_items(limit))


async def _get_store(context: ToolContext) -> SqliteStore:
    return await context.resources.get_store()


async def _get_fact_operations(context: ToolContext) -> FactOperations:
    return (await context.get_memory()).facts


async def _get_curation_operations(context: ToolContext) -> CurationOperations:
    return (await context.get_memory()).curation


async def _get_insight_operations(context: ToolContext) -> InsightOperations:
    return (await context.get_memory()).insights


_create_shared_tool = partial(ToolDefinition, is_shared=True)
_create_default_tool = partial(_create_shared_tool, is_default=True, is_for_workers=True)

TOOLS = (
    _create_default_tool(FactOperations.save_fact, ToolEffect.WRITES, _get_fact_operations, name="save"),
    _create_default_tool(FactOperations.recall, ToolEffect.READS, _get_fact_operations, name="recall"),
    _create_default_tool(
        FactOperations.resolve_conflicts, ToolEffect.WRITES, _get_fact_operations, name="settle"
    ),
    _create_shared_tool(
        FactOperations.record_feedback,
        ToolEffect.WRITES,
        _get_fact_operations,
        name="feedback",
        is_for_workers=True,
    ),
    _create_shared_tool(
        FactOperations.supersede_fact, ToolEffect.WRITES, _get_fact_operations, name="supersede"
    ),
    _create_shared_tool(FactOperations.delete_fact, ToolEffect.DESTROYS, _get_fact_operations, name="forget"),
    _create_shared_tool(FactOperations.list_facts, ToolEffect.READS, _get_fact_operations, name="list"),
    _create_shared_tool(FactOperations.search_facts, ToolEffect.READS, _get_fact_operations, name="search"),
    _create_shared_tool(
        FactOperations.promote_session, ToolEffect.WRITES, _get_fact_operations, name="promote"
    ),
    _create_shared_tool(
        CurationOperations.check_fact, ToolEffect.WRITES, _get_curation_operations, name="check"
    ),
    _create_shared_tool(
        CurationOperations.archive_missing_facts,
        ToolEffect.WRITES,
        _get_curation_operations,
        name="clear_missing",
    ),
    _create_shared_tool(
        CurationOperations.set_status, ToolEffect.WRITES, _get_curation_operations, name="mark"
    ),
    _create_shared_tool(
        CurationOperations.update_tags, ToolEffect.WRITES, _get_curation_operations, name="tag"
    ),
    _create_shared_tool(
        CurationOperations.link_facts, ToolEffect.WRITES, _get_curation_operations, name="link"
    ),
    _create_shared_tool(
        CurationOperations.list_conflicts, ToolEffect.READS, _get_curation_operations, name="conflicts"
    ),
    _create_shared_tool(
        CurationOperations.get_timeline, ToolEffect.READS, _get_curation_operations, name="timeline"
    ),
    ToolDefinition(
        CurationOperations.export_facts, ToolEffect.WRITES, _get_curation_operations, name="export"
    ),
    ToolDefinition(
        CurationOperations.import_facts, ToolEffect.WRITES, _get_curation_operations, name="import"
    ),
    ToolDefinition(
        CurationOperations.reindex_facts, ToolEffect.WRITES, _get_curation_operations, name="reindex"
    ),
    _create_shared_tool(
        InsightOperations.record_false_positive,
        ToolEffect.WRITES,
        _get_insight_operations,
        name="false_positive",
    ),
    _create_shared_tool(
        InsightOperations.list_false_positives, ToolEffect.READS, _get_insight_operations, name="suppressed"
    ),
    _create_shared_tool(
        InsightOperations.find_patterns, ToolEffect.READS, _get_insight_operations, name="patterns"
    ),
    _create_shared_tool(
        InsightOperations.list_suggestions, ToolEffect.READS, _get_insight_operations, name="suggestions"
    ),
    _create_shared_tool(list_lessons, ToolEffect.READS, _get_store, name="lessons"),
    _create_shared_tool(list_briefed_items, ToolEffect.READS, _get_store, name="briefed"),
)
