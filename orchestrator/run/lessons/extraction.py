"""Extracts the content of lessons from a check's output, a review's comments and a diff."""

import hashlib
import re
import textwrap
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from loomwork.compress.formats.error_keywords import find_error_lines
from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.graders.protection.identity.locations import get_leaf_name
from loomwork.memory.text.stemming import extract_stems
from loomwork.orchestrator.journal.events import CandidateRejected
from loomwork.workers.base.path_classification import is_test_path

_MAX_FINDINGS = 10
_MAX_FIX_LINES = 4
_MAX_REASON_LENGTH = 200  # a long command or list of tests must not displace the error message
_MAX_LINE_LENGTH = 1000  # a longer line is generated, and would make the patterns slow
_ERROR_MESSAGE = re.compile(r"(?:Error|Exception|\berror|\bpanic(?:ked)?)\b.*: *\S|\bassert ")
_LIST_ITEM = re.compile(r"\s*(?:[-*]|\d+[.)])\s+(.*)")
# A fenced code block or a diff. Their lines can look like list items.
_QUOTED_CODE = re.compile(
    r"^ *(`{3,}).*\n(?:.*\n)*?(?: *\1 *$|.*\Z)|^(?:--- .*\n\+\+\+ .*\n)?@@ -\d.*(?:\n[-+ \\].*)*",
    re.MULTILINE,
)
_VARIABLE_TOKEN = re.compile(r"\S*[\d/]\S*")  # a line number, a duration, an address or a worktree's path


def describe_rejection(event: CandidateRejected) -> tuple[str, str]:
    """Return a one-line description of the failure, and a signature that is equal for the same failure."""
    if event.rejection_kind is RejectionKind.CHECK_FAILED:
        detail = find_error_message(event.evidence, event.failing_tests)
    elif event.rejection_kind is RejectionKind.REVIEW:
        detail = "; ".join(split_findings(event.evidence))
    else:
        detail = ""
    identity = event.failing_tests or (event.reason, _VARIABLE_TOKEN.sub("", detail))
    signature = hashlib.sha256(repr(tuple(identity)).encode()).hexdigest()[:16]
    if not detail:
        return event.reason, signature
    return f"{textwrap.shorten(event.reason, _MAX_REASON_LENGTH)}: {detail}", signature


def find_error_message(output: str, failing_tests: Sequence[str]) -> str:
    """Return the line of `output` that best explains the failure of `failing_tests`, or of the command."""
    lines = [line.strip() for line in format_excerpt(output).splitlines() if len(line) < _MAX_LINE_LENGTH]
    lines = list(filter(None, lines))
    # The output may also report tests that failed before the change.
    test_name = get_leaf_name(failing_tests[0]) if failing_tests else None
    start = max((index for index, line in enumerate(lines) if test_name and test_name in line), default=0)
    lines = lines[start:]
    candidates = [
        *filter(_ERROR_MESSAGE.search, lines),
        *(lines[index] for index in sorted(find_error_lines(lines))),
        *lines[-1:],
    ]
    return candidates[0] if candidates else ""


def split_findings(comments: str) -> list[str]:
    """Return the list items of a review or, if there are none, its last line that is not a verdict."""
    lines = [line for line in _QUOTED_CODE.sub("", comments).splitlines() if len(line) < _MAX_LINE_LENGTH]
    items = [match[1] for match in map(_LIST_ITEM.fullmatch, lines) if match]
    prose_lines = [line for line in lines if not line.startswith("{") and len(extract_stems(line)) > 1]
    return items[:_MAX_FINDINGS] or prose_lines[-1:]


def extract_changed_lines(diff: str) -> str:
    """Return the removed and added lines of `diff`, or "" if there are too many to quote."""
    hunks = (file_diff.partition("\n@@")[2] for file_diff in diff.split("\ndiff --git "))
    lines = [
        f"{line[0]} {line[1:].strip()}"
        for hunk in hunks
        for line in hunk.split("\n")[1:]
        if line.startswith(("+", "-")) and line[1:].strip()
    ]
    return " ".join(lines) if len(lines) <= _MAX_FIX_LINES else ""


def find_test_files(test_name: str, paths: Collection[str]) -> tuple[str, ...]:
    """Return the test files among `paths` that `test_name` mentions, by path or else by module name."""
    test_paths, words = list(filter(is_test_path, paths)), set(re.findall(r"\w+", test_name))
    return tuple(path for path in test_paths if path in test_name) or tuple(
        path for path in test_paths if PurePosixPath(path).stem in words
    )
