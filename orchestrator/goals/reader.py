"""Reads a goal file into the goal model."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.orchestrator.goals.dialects.filters import REASON_OPTIONAL
from loomwork.orchestrator.goals.dialects.manual_checks import mark_manual_checks
from loomwork.orchestrator.goals.dialects.registry import GOAL_DIALECTS, GoalDialect, detect_dialect
from loomwork.orchestrator.goals.dialects.validation_commands import extract_verify_command
from loomwork.orchestrator.goals.formats.detection import (
    is_json_path,
    parse_json_plan,
    parse_markdown_records,
)
from loomwork.orchestrator.goals.formats.records import FileContent, RecordPlan
from loomwork.orchestrator.goals.ignored_items import (
    ignore_open_parents,
    list_ignored_items,
    reject_checkboxes_without_tasks,
)
from loomwork.orchestrator.goals.interpretation import describe_interpretation
from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.goals.parser.blocks import parse_blocks
from loomwork.orchestrator.goals.parser.checklist import LabelPolicy, extract_brief, parse_checklist
from loomwork.orchestrator.goals.parser.front_matter import (
    METRIC_KEYS,
    FrontMatterField,
    GoalSettingEntry,
    extract_front_matter,
    parse_field,
    parse_front_matter,
)
from loomwork.orchestrator.goals.parser.labels import split_names
from loomwork.orchestrator.goals.parser.metric import extract_metric
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, TaskNode
from loomwork.orchestrator.goals.parser.source import GoalSource, decode_source, read_goal_bytes
from loomwork.orchestrator.goals.record_tasks import RecordTasks, build_record_tasks
from loomwork.orchestrator.goals.task_builder import build_tasks


@dataclass(frozen=True, slots=True)
class CheckboxBinding:
    """Links a checkbox to the tasks that its tick represents."""

    task_ids: tuple[str, ...]
    is_parent: bool
    is_manually_checked: bool  # the user ticked it while its tasks were open


@dataclass(frozen=True)
class ParsedRecordGoal:
    goal: Goal
    records: RecordTasks


@dataclass(frozen=True)
class ParsedGoal:
    goal: Goal
    data: bytes
    checkboxes: list[Checkbox]  # in file order
    bindings_by_checkbox: dict[Checkbox, CheckboxBinding]  # a checkbox without a binding is never modified
    optional_checkboxes: set[Checkbox]


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Parsing allocates many small objects and no garbage; collection passes nearly double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_goal(path: Path) -> Goal:
    return load_goal(path).goal


def parse_goal(data: bytes | str, path: Path) -> Goal:
    """Parse `data`. Raise InvalidRequestError, with the file and line, if it is invalid or ambiguous.

    `path` need not exist: it is used in messages and for dialect detection.
    """
    data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return parse_goal_file(data, path).goal


def load_goal(path: Path) -> ParsedGoal | ParsedRecordGoal:
    if path.is_dir():
        from loomwork.orchestrator.goals.formats.backlog import parse_backlog_directory

        return _build_record_goal(GoalSource(path), parse_backlog_directory(path), [])
    return parse_goal_file(read_goal_bytes(path), path)


@_pause_garbage_collector()
def parse_goal_file(data: bytes, path: Path) -> ParsedGoal | ParsedRecordGoal:
    source, file = decode_source(data, path), FileContent(path.absolute(), data)
    if is_json_path(path):
        return _build_record_goal(source, parse_json_plan(source, file), [])
    fields = extract_front_matter(source)
    if record_plan := parse_markdown_records(source, file, fields):
        return _build_record_goal(source, record_plan, fields)
    return _build_checkbox_goal(source, data, fields)


def _build_record_goal(
    source: GoalSource, plan: RecordPlan, fields: list[FrontMatterField]
) -> ParsedRecordGoal:
    entries, ignored_keys = parse_front_matter(
        source,
        [field for field in fields if field.key not in plan.field_keys],
        has_metric=source.has_front_matter_metric,
    )
    records = build_record_tasks(source, plan)
    if not records.tasks:
        raise source.build_error(
            1,
            f"the {plan.dialect} plan has no task to run",
            "Add a task, or change the status of one.",
            "\n".join(f"  {item.text[:80]}: {item.reason}" for item in records.ignored_items[:10]),
        )
    goal = replace(
        _create_goal(source, entries, plan.title, plan.brief),
        tasks=records.tasks,
        dialect=plan.dialect,
        ignored_items=records.ignored_items,
        ignored_keys=ignored_keys,
    )
    return ParsedRecordGoal(
        replace(goal, interpretation=describe_interpretation(goal, records.inferences)), records
    )


def _create_goal(source: GoalSource, entries: list[GoalSettingEntry], title: str, brief: str) -> Goal:
    """Return a goal with no tasks. `title` and `brief` are those of the file's body."""
    settings, known_failing = _collect_settings(source, entries)
    settings.pop("dialect", None)
    metric = extract_metric(source, entries, settings)
    return Goal(
        path=source.path,
        title=str(settings.pop("title", "") or title or source.path.stem),
        brief="\n\n".join(filter(None, (str(settings.pop("brief", "")), brief))),
        settings=settings,
        known_failing=known_failing,
        metric=metric,
    )


def _build_checkbox_goal(source: GoalSource, data: bytes, fields: list[FrontMatterField]) -> ParsedGoal:
    raw_lines = list(source.lines)
    declared_dialect = _get_declared_dialect(source, fields)
    plan, dialect = _parse_plan(source, declared_dialect)
    has_metric = source.has_front_matter_metric or any(label.key in METRIC_KEYS for label in plan.directives)
    entries, ignored_keys = parse_front_matter(source, fields, has_metric=has_metric)
    entries += [GoalSettingEntry(label.key, label.value, label.line) for label in plan.directives]
    plan.has_verify_command = any(entry.key == "verify" for entry in entries)
    nodes = dialect.build_nodes(plan)
    if source.errors:
        raise source.errors[0]
    if not dialect.is_literal:
        mark_manual_checks(nodes)
    goal = _create_goal(source, entries, plan.title, extract_brief(plan))
    tasks_by_node = build_tasks(source, nodes)
    ignore_open_parents(plan, nodes, tasks_by_node)
    goal = replace(
        goal,
        tasks=tuple(tasks_by_node.values()),
        rubric=tuple(plan.rubric),
        dialect=dialect.name,
        ignored_items=list_ignored_items(plan, raw_lines, nodes, tasks_by_node),
        suggested_verify=extract_verify_command(plan),
        ignored_keys=ignored_keys,
    )
    if not goal.tasks:
        reject_checkboxes_without_tasks(plan, goal)
    has_inference = plan.inferences or any(node.is_manual_check or node.merged_into for node in nodes)
    if not declared_dialect and (dialect.is_foreign or has_inference or ignored_keys):
        goal = replace(goal, interpretation=describe_interpretation(goal, plan.inferences))
    optional_checkboxes = {
        checkbox
        for checkbox in plan.checkboxes
        if plan.ignore_reasons_by_line.get(checkbox.line) == REASON_OPTIONAL
    }
    return ParsedGoal(
        goal, data, plan.checkboxes, _build_bindings(plan, nodes, tasks_by_node, dialect), optional_checkboxes
    )


@_pause_garbage_collector()
def find_checkboxes(data: bytes, path: Path, dialect_name: str) -> list[Checkbox]:
    """Return the checkboxes in `data`, ignoring errors in settings, since the user may be editing them."""
    source = decode_source(data, path)
    extract_front_matter(source)
    return _parse_plan(source, GOAL_DIALECTS[dialect_name])[0].checkboxes


def _get_declared_dialect(source: GoalSource, fields: list[FrontMatterField]) -> GoalDialect | None:
    entries = (entry for field in fields if field.key == "dialect" for entry in parse_field(source, field))
    entry = next(entries, None)
    if entry and (name := str(entry.value).lower()) not in GOAL_DIALECTS:
        raise source.build_error(
            entry.line, f"{name!r} is not a dialect", f"Use one of: {', '.join(GOAL_DIALECTS)}."
        )
    return GOAL_DIALECTS[name] if entry else None


def _parse_plan(source: GoalSource, dialect: GoalDialect | None) -> tuple[PlanDocument, GoalDialect]:
    blocks = parse_blocks(source)
    error_count = len(source.errors)
    plan = parse_checklist(source, blocks, dialect.label_policy if dialect else LabelPolicy.ANY)
    if not dialect:
        dialect = detect_dialect(plan)
        if dialect.is_foreign and (plan.has_labels or source.errors[error_count:]):
            del source.errors[error_count:]
            plan = parse_checklist(source, blocks, dialect.label_policy)
    dialect.nest_checkboxes(plan)
    return plan, dialect


def _build_bindings(
    plan: PlanDocument, nodes: list[TaskNode], tasks_by_node: dict[TaskNode, Task], dialect: GoalDialect
) -> dict[Checkbox, CheckboxBinding]:
    bindings = {}
    for node in nodes:
        bound_tasks = (
            [tasks_by_node[node]]
            if node in tasks_by_node
            else [tasks_by_node[task] for task in node.iterate_descendant_tasks()]
        )
        if not bound_tasks:
            continue
        task_ids, was_open = (
            tuple(task.id for task in bound_tasks),
            not all(task.is_ticked for task in bound_tasks),
        )
        # In Loomwork's own dialects, a parent stays ticked only while all its descendants are ticked.
        can_keep_manual_tick = was_open and (dialect.is_foreign or not node.children)
        for checkbox in node.checkboxes:
            if checkbox.line not in plan.ignore_reasons_by_line:
                bindings[checkbox] = CheckboxBinding(
                    task_ids, node not in tasks_by_node, can_keep_manual_tick and checkbox.is_checked
                )
    return bindings


def _collect_settings(
    source: GoalSource, entries: list[GoalSettingEntry]
) -> tuple[dict[str, object], tuple[str, ...]]:
    first_entry_by_key: dict[str, GoalSettingEntry] = {}
    known_failing: list[str] = []
    for entry in entries:
        if entry.key in ("known-failing", "known_failing"):
            known_failing += _parse_test_names(source, entry)
        elif (
            first_entry := first_entry_by_key.setdefault(entry.key, entry)
        ) is not entry and first_entry.value != entry.value:
            raise source.build_error(
                entry.line,
                f"{entry.key.upper()} already has a different value, on line {first_entry.line}",
                "Keep one value, or join two commands with &&. Indent a task's verify under its checkbox.",
            )
    return {key: entry.value for key, entry in first_entry_by_key.items()}, tuple(
        dict.fromkeys(known_failing)
    )


def _parse_test_names(source: GoalSource, entry: GoalSettingEntry) -> list[str]:
    if entry.value is None or isinstance(entry.value, str):
        return split_names(entry.value or "")
    if isinstance(entry.value, list) and all(isinstance(name, str) for name in entry.value):
        return entry.value
    raise source.build_error(
        entry.line,
        f"{entry.key} must be a list of test names, got {entry.value!r:.80}",
        "Put each name in quotes.",
    )
