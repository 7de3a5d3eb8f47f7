"""Finds the changed lines that no test executes, in Python, JavaScript, TypeScript and Go."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loomwork.graders.checks import CheckResult
from loomwork.graders.protection.identity.sources import ParsedSource, parse_file
from loomwork.graders.results.line_map import TRACED_RUNNERS, FileLines, FileTrace, LineMap
from loomwork.graders.results.report import CheckReport
from loomwork.workers.base.path_classification import is_test_path
from loomwork.workers.git.models import TreeChange
from loomwork.workers.git.repository import Repository

if TYPE_CHECKING:
    from tree_sitter import Node

_TRACEABLE_PATH = re.compile(r"[^\n]*\.(py|go|[cm]?[jt]sx?)")
_MAX_TRACED_FILES = 200  # a larger change is generated or vendored
_PATCH_HEADER = re.compile(rb"^(?:index \w+\.\.(\w+)|@@ -\S+ \+(\d+)(?:,(\d+))? @@)", re.MULTILINE)
# Imports, types and classes are omitted: a tracer cannot tell whether they were evaluated.
_STATEMENT_TYPE = re.compile(
    r"(?!import_|export_|empty_)\w+_statement|method_definition"
    r"|(lexical|variable|short_var|(generator_)?function|method)_declaration"
)


def list_changed_lines(
    repository: Repository,
    before: str,
    after: str,
    changes: Sequence[TreeChange],
    check_paths: Collection[str],
) -> tuple[FileLines, ...]:
    """Return the added and modified lines of the traceable product files. A moved file has only its edits."""
    changes = [
        change
        for change in changes
        if _TRACEABLE_PATH.fullmatch(change.path)
        and not (is_test_path(change.path) or change.path in check_paths)
    ]
    if not changes or len(changes) > _MAX_TRACED_FILES:
        return ()
    options = ["-p", "-M", "--text", "--full-index", "--unified=0", "--inter-hunk-context=0"]
    patch = repository.git.with_environment(GIT_DIFF_OPTS="").run(
        "diff-tree", *options, before, after, "--", *(change.path for change in changes)
    )
    # A patch quotes paths, so files are identified by their blobs.
    lines_by_blob: dict[str, set[int]] = {}
    lines: set[int] = set()
    for blob, start, count in _PATCH_HEADER.findall(patch.stdout):
        if blob:
            lines = lines_by_blob.setdefault(blob.decode(), set())
        else:
            lines.update(range(int(start), int(start) + int(count or 1)))
    return tuple(
        FileLines(change.path, tuple(sorted(lines_by_blob[change.after.blob])))
        for change in changes
        if change.after and lines_by_blob.get(change.after.blob)
    )


class CoverageRecorder:
    """Traces `changed_lines` during one command. A line is executed if any line of its statement is."""

    def __init__(self, changed_lines: Sequence[FileLines], report_directory: Path, worktree: Path) -> None:
        self._statements_by_path: dict[str, dict[int, range]] = {}
        for file in changed_lines:
            path = worktree / file.path
            source = (
                parse_file(file.path, path.read_bytes()) if path.is_file() and not path.is_symlink() else None
            )
            if source and (statements := _find_statements(source, file.lines)):
                self._statements_by_path[file.path] = statements
        traced_statements = {path: set(spans.values()) for path, spans in self._statements_by_path.items()}
        self._line_map = LineMap(report_directory, worktree, traced_statements) if traced_statements else None

    def read_unexecuted_lines(
        self, report: CheckReport | None, rewritten_paths: Collection[str]
    ) -> tuple[FileLines, ...]:
        """Return the result for each file that is known. Without a `report`, unseen runners may have run."""
        if not self._line_map or (
            report and (report.has_exited_early or not report.runners <= TRACED_RUNNERS)
        ):
            return ()
        return tuple(
            FileLines(
                path,
                tuple(
                    line
                    for line, span in self._statements_by_path[path].items()
                    if _is_unexecuted(span, trace)
                ),
            )
            for path, trace in self._line_map.read_traces().items()
            if (trace.is_loaded or trace.is_observed or not report) and path not in rewritten_paths
        )


def combine_unexecuted_lines(
    changed_lines: Sequence[FileLines], suite_result: CheckResult, task_result: CheckResult
) -> tuple[FileLines, ...]:
    """Return the `changed_lines` that neither the goal's verify nor the task's executes, in the known files.

    A result may have been recorded for other changes to the same tree.
    """
    if not suite_result.report:
        return ()
    suite_lines, task_lines = (
        {file.path: file.lines for file in result.unexecuted_lines} for result in (suite_result, task_result)
    )
    return tuple(
        FileLines(file.path, tuple(sorted(lines)))
        for file in changed_lines
        if (
            lines := set(file.lines).intersection(
                suite_lines.get(file.path, ()), task_lines.get(file.path, ())
            )
        )
    )


def describe_unexecuted_lines(result: CheckResult) -> tuple[str, ...]:
    return tuple(format_lines(file) for file in result.unexecuted_lines if file.lines and result.report)


def format_lines(file: FileLines) -> str:
    """Return text such as `app.py:3-5,9`."""
    lines = set(file.lines)
    starts, ends = ([line for line in file.lines if line + step not in lines] for step in (-1, 1))
    ranges = (
        str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)
    )
    return f"{file.path}:{','.join(ranges)}"


def _is_unexecuted(statement: range, trace: FileTrace) -> bool:
    is_executable = not trace.is_loaded or not trace.executable_lines.isdisjoint(statement)
    return is_executable and trace.executed_lines.isdisjoint(statement)


def _find_statements(source: ParsedSource, lines: Collection[int]) -> dict[int, range]:
    """Return the lines of the innermost statement around each of `lines` that contains code."""
    if source.root.has_error:
        return {}
    code_lines = set(_iterate_token_lines(source)).intersection(lines)
    statements: dict[int, range] = {}
    # `source.nodes` has each node before its descendants.
    for node in (
        child
        for parent in source.nodes
        for child in parent.named_children
        if _is_statement(child, parent, source.language)
    ):
        span = range(node.start_point.row + 1, node.end_point.row + 2)
        statements |= dict.fromkeys(code_lines.intersection(span), span)
    return dict(sorted(statements.items()))


def _is_statement(node: Node, parent: Node, language: str) -> bool:
    if language == "python":
        return parent.type in ("module", "block") and not node.is_extra
    return _STATEMENT_TYPE.fullmatch(node.type) is not None


def _iterate_token_lines(source: ParsedSource) -> Iterator[int]:
    line, offset = 1, 0
    for token in source.tokens:
        line += source.content.count(b"\n", offset, token.start_byte)
        offset = token.start_byte
        yield line
