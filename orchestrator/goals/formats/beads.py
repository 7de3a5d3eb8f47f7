"""The `issues.jsonl` of beads. Next to a beads database it is only an export, so `bd` reads and writes."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from loomwork.orchestrator.goals.formats.json_objects import JsonObject, parse_json_documents
from loomwork.orchestrator.goals.formats.records import (
    FileContent,
    PlanRecord,
    RecordPlan,
    StatusChange,
    format_names,
    format_text,
    join_sections,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.workers.base.errors import InvalidRequestError

_DATABASE_PATTERNS = ("*.db", "dolt", "embeddeddolt", "redirect")
_NO_DATABASE_SETTING = re.compile(rb"^no-db: *true\b", re.MULTILINE)
_SERVER_MODE = re.compile(rb'"dolt_mode":\s*"[\w-]*server"')
_BD_TIMEOUT_SECONDS = 60
_DEFAULT_PRIORITY = 2
_RUNNABLE_STATUSES = frozenset({"", "open", "in_progress", "hooked", "closed"})
_NON_WORK_TYPES = frozenset({"epic", "milestone", "molecule", "message", "event", "agent", "role", "convoy"})
_MANUAL_TYPES = frozenset({"gate", "decision"})
_BLOCKING_TYPES = frozenset({"blocks", "waits-for"})


def is_beads_issue(document: Any) -> bool:
    return (
        isinstance(document, JsonObject)
        and document.keys() >= {"id", "title"}
        and not document.keys().isdisjoint({"status", "issue_type"})
    )


def parse_beads_plan(source: GoalSource, documents: list[Any], path: Path) -> RecordPlan:
    if not _has_database(path.parent):
        return RecordPlan("beads", _parse_issues(source, documents), StatusFieldWriter())
    if not shutil.which("bd"):
        inference = "no issue will be closed, since beads owns a database and `bd` is not installed"
        return RecordPlan(
            "beads", _parse_issues(source, documents), lambda changes: False, inferences=[inference]
        )
    export = FileContent(path, _run_bd(path.parent, "export"))
    return RecordPlan(
        "beads",
        _parse_issues(source, parse_json_documents(source, export)),
        partial(_write_with_bd, path.parent),
        inferences=["`bd` reads and closes the issues in its database"],
        is_in_database=True,
    )


def _has_database(directory: Path) -> bool:
    def has_match(pattern: re.Pattern[bytes], name: str) -> bool:
        return (directory / name).is_file() and bool(pattern.search((directory / name).read_bytes()))

    if directory.name != ".beads" or has_match(_NO_DATABASE_SETTING, "config.yaml"):
        return False
    return has_match(_SERVER_MODE, "metadata.json") or any(
        any(directory.glob(pattern)) for pattern in _DATABASE_PATTERNS
    )


def _run_bd(beads_directory: Path, *arguments: str) -> bytes:
    next_step = f"Check that `bd list` works in {beads_directory.parent}."
    try:
        process = subprocess.run(
            ["bd", "--sandbox", *arguments],  # --sandbox disables bd's automatic push
            cwd=beads_directory.parent,
            env=os.environ | {"BEADS_DIR": str(beads_directory)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_BD_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InvalidRequestError(f"`bd {arguments[0]}` failed: {error}", next_step=next_step) from None
    if process.returncode:
        raise InvalidRequestError(
            f"`bd {arguments[0]}` exited with code {process.returncode}.",
            evidence=process.stderr.decode(errors="replace").strip(),
            next_step=next_step,
        )
    return process.stdout


def _write_with_bd(beads_directory: Path, changes: Sequence[StatusChange]) -> bool:
    # `bd` refuses to close a parent before its children, and a task before its blockers. The caller retries.
    for is_done, arguments in ((False, ["reopen"]), (True, ["close", "--reason", "Verified by Loomwork"])):
        records = [change.record for change in changes if change.is_done == is_done]
        if issue_ids := [record.id for record in sorted(records, key=lambda record: not record.parent_id)]:
            _run_bd(beads_directory, *arguments, "--", *issue_ids)
    return True


def _parse_issues(source: GoalSource, documents: list[Any]) -> list[PlanRecord]:
    issues = [
        issue
        for issue in documents
        if isinstance(issue, JsonObject)
        and issue.get("_type", "issue") == "issue"
        and issue.get("status") != "tombstone"
    ]
    issues.sort(
        key=lambda issue: (
            priority if isinstance(priority := issue.get("priority"), int) else _DEFAULT_PRIORITY
        )
    )
    records = [_parse_issue(source, issue) for issue in issues]
    parent_ids = {record.parent_id for record in records}
    for issue, record in zip(issues, records, strict=True):
        issue_type = format_text(issue.get("issue_type"))
        if issue_type in _NON_WORK_TYPES and record.id not in parent_ids and not record.skip_reason:
            record.skip_reason, record.is_postponed = f"of type {issue_type}, with no issue under it", True
    return records


def _parse_issue(source: GoalSource, issue: JsonObject) -> PlanRecord:
    status = format_text(issue.get("status")).lower()
    links = [
        (format_text(link.get("type")), format_text(link.get("depends_on_id")))
        for link in issue.list_objects(source, "dependencies")
    ]
    is_done = status == "closed"
    skip_reason = None if status in _RUNNABLE_STATUSES else status
    return PlanRecord(
        format_text(issue.get("id")),
        format_text(issue.get("title")),
        issue.line,
        is_done,
        (issue.locate_status("status", is_done, "closed", "open"),),
        join_sections([("", issue.get("description")), ("Design", issue.get("design"))]),
        format_names(issue.get("acceptance_criteria")),
        format_text(issue.get("notes")),
        tuple(target for link_type, target in links if link_type in _BLOCKING_TYPES),
        next((target for link_type, target in links if link_type == "parent-child"), None),
        is_manual=format_text(issue.get("issue_type")) in _MANUAL_TYPES,
        skip_reason="a template" if issue.get("is_template") else skip_reason,
        is_postponed=True,
    )
