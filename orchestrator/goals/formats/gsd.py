"""GSD's `NN-NN-PLAN.md`: `<task>` elements, executed in order. The content is not well-formed XML."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from loomwork.orchestrator.goals.formats.records import (
    FileContent,
    PlanRecord,
    RecordPlan,
    StatusChange,
    StatusField,
    chain_records,
)
from loomwork.orchestrator.goals.formats.status_writer import StatusFieldWriter
from loomwork.orchestrator.goals.naming import get_summary_path
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlockKind, parse_blocks
from loomwork.orchestrator.goals.parser.front_matter import FrontMatterField
from loomwork.orchestrator.goals.parser.labels import split_names
from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.orchestrator.goals.path_extraction import find_paths

# GSD regards a plan as executed if its summary exists. Only a summary with this text is ever deleted.
_SUMMARY_TEXT = b"# Summary\n\nLoomwork has completed and verified every task of this plan.\n"
_TASK_START_TAG = re.compile(rb"[ \t]*<task(?P<attributes>(?:\s[^<>]*+)?)>")
_STATUS_ATTRIBUTE = re.compile(rb"""\sstatus=["']?(?P<value>[\w-]*)["']?""")
_CHECKPOINT_ATTRIBUTE = re.compile(rb"""\stype=["']?checkpoint""")
_TITLE_ELEMENTS = ("name", "title", "what-built", "decision", "action")
_TASK_NUMBER_PREFIX = re.compile(r"^\w+ \d[\w.]*: *")
_XML_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_QUOTED_TEXT = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*+\"""")
_COMMAND_SPAN = re.compile(r"(?:Run:? )?`([^`]+ [^`]+)`(?: (?:passes|succeeds))?\.?")
_PROGRAM_START = re.compile(r"[!(\[. ]*[a-z./][\w./-]*(?:\s|$)|[A-Z_]+=")
# `<verify>` often states an outcome, as in "npm run build succeeds". Running that would fail the task.
_PROSE_MARKER = re.compile(
    r"[^\x00-\x7f]|`|, |\w\.$| [A-Z][a-z]+ [a-z]|\bcd [/~]|(?<![\w./-])(?:pass(?:es)?|succeeds|returns?"
    r"|shows?|should|exits|exists|works|runs|compiles|completes|builds|starts|prints|outputs|contains"
    r"|confirms|matches|lists|is|are|has|the|and|with|without|no)(?![\w./-])"
)


def is_gsd_plan(source: GoalSource) -> bool:
    """Return whether a line outside code blocks and quotes is `<tasks>`."""
    if not any(line.startswith("<tasks>") for line in source.lines):
        return False
    blocks = parse_blocks(GoalSource(source.path, list(source.lines), source.original_lines))
    return any(
        block.kind is MarkdownBlockKind.TEXT and block.raw_text.startswith("<tasks>") for block in blocks
    )


def parse_gsd_plan(source: GoalSource, file: FileContent, fields: list[FrontMatterField]) -> RecordPlan:
    summary_path = get_summary_path(file.path)
    is_executed = bool(summary_path and summary_path.is_file() and not _is_own_summary(summary_path))
    records = list(_parse_tasks(source, file, is_executed))
    chain_records(records)
    brief = "\n".join(source.lines)
    # These elements tell GSD's own executor which workflow to follow, and to write the summary.
    for name in ("tasks", "execution_context", "output"):
        before, start_tag, rest = brief.partition(f"<{name}>")
        brief = before + rest.rpartition(f"</{name}>")[2] if start_tag and f"</{name}>" in rest else brief
    return RecordPlan(
        "gsd",
        records,
        partial(_write_statuses, StatusFieldWriter(), records, summary_path),
        _get_element(brief, "objective").partition("\n")[0],
        re.sub(r"\n{3,}", "\n\n", brief).strip(),
        [f"{summary_path.name} exists, so the plan is done"] if summary_path and is_executed else [],
    )


def _parse_tasks(source: GoalSource, file: FileContent, is_executed: bool) -> Iterator[PlanRecord]:
    data, end, number = file.data, 0, 0
    for line_number, (offset, line) in enumerate(source.original_lines, 1):
        if offset < end:
            continue
        if line.lstrip().startswith("<!--"):
            end = data.find(b"-->", offset) % (len(data) + 1)
        elif tag := _TASK_START_TAG.match(data, offset):
            end, number = data.find(b"</task>", tag.end()), number + 1
            if end < 0 or any(map(_TASK_START_TAG.match, data[tag.end() : end].splitlines())):
                raise source.build_error(line_number, "this <task> is never closed", "End it with </task>.")
            record = _parse_task(
                str(number), line_number, "\n".join(data[tag.end() : end].decode().splitlines())
            )
            record.is_manual = bool(_CHECKPOINT_ATTRIBUTE.search(tag["attributes"]))
            status = _STATUS_ATTRIBUTE.search(data, *tag.span("attributes"))
            has_done_status = bool(status and status["value"] in (b"done", b"complete", b"completed"))
            start, stop = status.span() if status else (tag.end("attributes"),) * 2
            record.is_done = is_executed or has_done_status
            record.status_fields = (StatusField(file, start, stop, has_done_status, b' status="done"', b""),)
            yield record


def _parse_task(task_id: str, line: int, body: str) -> PlanRecord:
    title = next(filter(None, (_get_element(body, name) for name in _TITLE_ELEMENTS)), f"Task {task_id}")
    files_text, verify_text = _get_element(body, "files"), _get_element(body, "verify")
    files = [name for name in split_names(files_text) if " " not in name and ("." in name or "/" in name)]
    verify = _parse_verify(_get_element(verify_text, "automated") or verify_text)
    done_text = _get_element(body, "done")
    for name in ("name", "done"):
        before, start_tag, rest = body.partition(f"<{name}>")
        body = before.rstrip() + rest.partition(f"</{name}>")[2] if start_tag else body
    return PlanRecord(
        task_id,
        _TASK_NUMBER_PREFIX.sub("", title.partition("\n")[0]),
        line,
        False,
        details=textwrap.dedent(body).strip(),
        criteria=(done_text,) if done_text else (),
        verify=verify,
        files=tuple(dict.fromkeys([*files, *find_paths(files_text)])) or None,
    )


def _get_element(text: str, name: str) -> str:
    content, end_tag, _ = text.partition(f"<{name}>")[2].partition(f"</{name}>")
    return content.strip() if end_tag else ""


def _parse_verify(text: str) -> str | None:
    """Return `text` if it is only a command. Otherwise it reaches the agent with the task's details."""
    for entity, character in _XML_ENTITIES.items():
        text = text.replace(entity, character)
    command = match[1] if "`" in text[:6] and (match := _COMMAND_SPAN.fullmatch(text[:1000])) else text
    unquoted_text = _QUOTED_TEXT.sub("_", command[:10_000].replace("\\\n", " "))
    is_command = _PROGRAM_START.match(command) and "\n" not in unquoted_text
    return command if is_command and not _PROSE_MARKER.search(unquoted_text) else None


def _is_own_summary(path: Path) -> bool:
    return path.is_file() and path.read_bytes().splitlines() == _SUMMARY_TEXT.splitlines()


def _write_statuses(
    write_fields: StatusFieldWriter,
    records: Sequence[PlanRecord],
    summary_path: Path | None,
    changes: Sequence[StatusChange],
) -> bool:
    """Write `changes`. The summary is written by the next call, which sees that every task is done."""
    is_complete = not changes and all(record.is_done for record in records)
    if summary_path and not is_complete and _is_own_summary(summary_path):
        summary_path.unlink()
    if summary_path and is_complete and not summary_path.exists():
        summary_path.write_bytes(_SUMMARY_TEXT)
    return write_fields(changes)
