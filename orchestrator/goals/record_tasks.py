"""Converts the records of another tool's plan to tasks."""

import re
from collections import defaultdict
from dataclasses import dataclass

from loomwork.orchestrator.goals.dialects.manual_checks import mark_manual_checks
from loomwork.orchestrator.goals.formats.records import PlanRecord, RecordPlan
from loomwork.orchestrator.goals.ignored_items import REASON_OPEN_PARENT, REASON_PARENT
from loomwork.orchestrator.goals.models import IgnoredItem, Task
from loomwork.orchestrator.goals.parser.labels import GoalLabel
from loomwork.orchestrator.goals.parser.plan import PlanSection, TaskNode
from loomwork.orchestrator.goals.parser.source import MAX_DEPTH, GoalSource
from loomwork.orchestrator.goals.parser.task_settings import TaskSettings
from loomwork.orchestrator.goals.task_builder import build_tasks
from loomwork.workers.base.text import collapse_whitespace, format_list


@dataclass(frozen=True)
class RecordBinding:
    """Links a record to the tasks that its status represents."""

    record: PlanRecord
    task_ids: tuple[str, ...]
    is_done: bool  # by its own status, or by that of an ancestor
    is_parent: bool
    is_left_open: bool  # an open parent whose tasks are all done: it may describe work that they do not cover


@dataclass(frozen=True)
class RecordTasks:
    plan: RecordPlan
    tasks: tuple[Task, ...]
    bindings_by_id: dict[str, RecordBinding]  # by record id; a record without a binding is never modified
    ignored_items: tuple[IgnoredItem, ...]
    inferences: list[str]


def build_record_tasks(source: GoalSource, plan: RecordPlan) -> RecordTasks:
    records_by_id = _index_records(source, plan.records)
    lineages = {record: _list_lineage(source, record, records_by_id) for record in plan.records}
    done_records = {record for record, lineage in lineages.items() if any(item.is_done for item in lineage)}
    reasons_by_record = _find_skipped_records(lineages, records_by_id, done_records)
    section = PlanSection(None)
    nodes_by_record = {
        record: _build_node(record, section, lineages[record], is_done=record in done_records)
        for record in plan.records
        if record not in reasons_by_record
    }
    for record, node in nodes_by_record.items():
        if len(lineages[record]) > 1 and (parent := nodes_by_record.get(lineages[record][1])):
            node.parent, parent.criteria = parent, ()  # a parent's criteria are in its children's context
            parent.children.append(node)
        dependencies = filter(None, map(records_by_id.get, record.dependency_ids))
        # A parent already depends on its children, and some tools state that link in either direction.
        node.explicit_dependencies = tuple(
            nodes_by_record[dependency]
            for dependency in dependencies
            if dependency in nodes_by_record
            and dependency not in lineages[record]
            and record not in lineages[dependency]
        )
    nodes = list(nodes_by_record.values())
    mark_manual_checks(nodes)
    tasks_by_node = build_tasks(source, nodes)
    bindings_by_id = {}
    unfinished_parents = {
        parent
        for record in reasons_by_record
        if record not in done_records and (record.is_postponed or not record.skip_reason)
        for parent in lineages[record][1:]
    }
    for record, node in nodes_by_record.items():
        tasks = [tasks_by_node[task] for task in node.iterate_descendant_tasks()] or [tasks_by_node[node]]
        is_left_open = record not in done_records and all(task.is_ticked for task in tasks)
        bindings_by_id[record.id] = RecordBinding(
            record,
            tuple(task.id for task in tasks),
            record in done_records,
            bool(node.children),
            is_left_open,
        )
        if node.children and record not in unfinished_parents:
            reasons_by_record[record] = REASON_OPEN_PARENT if is_left_open else REASON_PARENT
        elif node.children:
            reasons_by_record[record] = "a parent of work that is not run"
            del bindings_by_id[record.id]
    ignored_items = tuple(
        IgnoredItem(
            record.line,
            f"{record.id} {record.title}",
            reason,
            record not in done_records and reason != REASON_PARENT,
        )
        for record, reason in sorted(reasons_by_record.items(), key=lambda item: item[0].line)
    )
    inferences = list(plan.inferences)
    open_records = (record for record in nodes_by_record if record not in done_records)
    if (
        unknown_ids := {name for record in open_records for name in record.dependency_ids}
        - records_by_id.keys()
    ):
        inferences.append(f"dependencies outside the goal are assumed to be done: {format_list(unknown_ids)}")
    return RecordTasks(plan, tuple(tasks_by_node.values()), bindings_by_id, ignored_items, inferences)


def _index_records(source: GoalSource, records: list[PlanRecord]) -> dict[str, PlanRecord]:
    records_by_id: dict[str, PlanRecord] = {}
    for record in records:
        if not (record.id and record.title):
            raise source.build_error(
                record.line,
                f"the task {record.id or record.title!r:.80} has no {'title' if record.id else 'id'}",
                "Give each task an id and a title.",
            )
        if records_by_id.setdefault(record.id, record) is not record:
            raise source.build_error(
                record.line, f"the id {record.id!r} is used twice", "Give each task a unique id."
            )
    return records_by_id


def _list_lineage(
    source: GoalSource, record: PlanRecord, records_by_id: dict[str, PlanRecord]
) -> list[PlanRecord]:
    """Return `record`, then its ancestors from the nearest to the root."""
    lineage = [record]
    while parent := records_by_id.get(lineage[-1].parent_id or ""):
        lineage.append(parent)
        if len(lineage) > MAX_DEPTH:
            raise source.build_error(
                record.line,
                f"the parents of {record.id} form a cycle, or are nested more than {MAX_DEPTH} deep",
                "Remove one of the parent links.",
            )
    return lineage


def _find_skipped_records(
    lineages: dict[PlanRecord, list[PlanRecord]],
    records_by_id: dict[str, PlanRecord],
    done_records: set[PlanRecord],
) -> dict[PlanRecord, str]:
    """Return the reason for each record that is not run. Work that depends on postponed work is not run."""
    reasons_by_record: dict[PlanRecord, str] = {}
    dependents_by_record: dict[PlanRecord, list[PlanRecord]] = defaultdict(list)
    blocking_records = []
    for record, lineage in lineages.items():
        for item in lineage:
            for dependency in filter(None, map(records_by_id.get, item.dependency_ids)):
                dependents_by_record[dependency].append(record)
        skipped_item = next((item for item in lineage if item.skip_reason), None)
        if skipped_item and not (record.is_done and not record.skip_reason):
            reasons_by_record[record] = str(skipped_item.skip_reason)
            if skipped_item.is_postponed and record not in done_records:
                blocking_records.append(record)
    visited_records = set(blocking_records)
    while blocking_records:
        record = blocking_records.pop()
        # A parent is not finished without the record, so its dependents cannot run either.
        for item in lineages[record]:
            for dependent in dependents_by_record.pop(item, ()):
                if dependent not in visited_records and dependent not in done_records:
                    visited_records.add(dependent)
                    blocking_records.append(dependent)
                    reasons_by_record.setdefault(dependent, f"depends on {record.id}, which is not run")
    # A parent is not a task just because none of its children is run.
    runnable_ids: set[str] = set()
    parent_ids = {record.parent_id for record in lineages}
    for record, lineage in lineages.items():
        if record not in reasons_by_record and record.id not in parent_ids:
            runnable_ids.update(item.id for item in lineage)
    for record in lineages:
        if record.id not in runnable_ids:
            reasons_by_record.setdefault(record, "a parent with no task to run")
    return reasons_by_record


def _build_node(
    record: PlanRecord, section: PlanSection, lineage: list[PlanRecord], *, is_done: bool
) -> TaskNode:
    parent_texts = (
        "\n".join(filter(None, (parent.title, parent.details, *parent.criteria)))
        for parent in reversed(lineage[1:])
    )
    settings = TaskSettings(
        GoalLabel("id", re.sub(r"[\s,]+", "-", record.id), record.line),
        GoalLabel("verify", record.verify, record.line) if record.verify and not record.is_manual else None,
        files=record.files,
    )
    return TaskNode(
        collapse_whitespace(record.title),
        record.line,
        section,
        settings,
        [],
        details=record.details,
        context=tuple(filter(None, (*parent_texts, record.notes))),
        criteria=record.criteria,
        is_manual_check=record.is_manual,
        has_done_status=is_done,
    )
