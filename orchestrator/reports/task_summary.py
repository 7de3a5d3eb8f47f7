"""Formats one task's evidence and attempts, and a diff's file list, as plain text."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from loomwork.orchestrator.reports.formatting import format_verdict
from loomwork.orchestrator.reports.summary import format_review_outcome, format_task_lines
from loomwork.workers.base.durations import format_duration

if TYPE_CHECKING:
    from loomwork.orchestrator.journal.check_records import CheckRecord
    from loomwork.orchestrator.operations.task_details import AttemptDetails, TaskDetails
    from loomwork.workers.git.diffs import ChangedFile

_CHECK_OUTCOMES = {True: "passed", False: "failed", None: "has no result"}


def format_task_details(details: TaskDetails) -> str:
    lines = [details.goal, *format_task_lines(details.task, details.goal), *details.notes]
    lines += _format_section(
        "Tests that fail without the change, and pass with it", "\n".join(details.task.proof_tests)
    )
    for check in details.proof_checks:
        lines += _format_section(f"Proof: {_describe_check(check)}", check.output or "(no output)")
        lines += _format_section(
            f"Changed lines that `{check.command}` does not execute", "\n".join(check.unexecuted_lines)
        )
    for attempt in details.attempts:
        lines += _format_attempt(attempt)
    return "\n".join(lines)


def format_changed_files(files: Sequence[ChangedFile]) -> str:
    lines = []
    for file in files:
        counts = "binary" if file.added_lines is None else f"+{file.added_lines} -{file.removed_lines}"
        lines.append(f"{file.change:8} {counts:12} {' -> '.join(filter(None, (file.old_path, file.path)))}")
    added_count = sum(file.added_lines or 0 for file in files)
    removed_count = sum(file.removed_lines or 0 for file in files)
    return "\n".join([*lines, f"Changed files: {len(files):,}, +{added_count:,} -{removed_count:,}"])


def _format_attempt(attempt: AttemptDetails) -> Iterator[str]:
    duration = f" after {format_duration(attempt.duration_seconds)}" if attempt.duration_seconds else ""
    yield ""
    yield f"=== Attempt {attempt.number}: {attempt.exit_status}{duration}; {format_verdict(attempt.verdict)}"
    yield from filter(None, [attempt.reason, attempt.snapshot_ref and f"Snapshot: {attempt.snapshot_ref}"])
    yield f"Files: {attempt.directory}"
    yield from (
        f"Check: {_describe_check(check)}" for check in attempt.checks if check.is_passing is not None
    )
    yield from _format_section("Prompt", attempt.prompt)
    yield from _format_section("Output", attempt.transcript or attempt.output)
    yield from _format_section("Explanation, in the agent's own words", attempt.explanation)
    yield from _format_section("Diff", attempt.diff)
    yield from _format_section("Evidence", attempt.evidence)
    for review in attempt.reviews:
        if review.remarks != attempt.evidence:
            yield from _format_section(f"Review: {format_review_outcome(review)}", review.remarks)


def _describe_check(check: CheckRecord) -> str:
    control_note = " on a control tree, which has only part of the change" if check.is_control else ""
    return f"`{check.command}` {_CHECK_OUTCOMES[check.is_passing]}{control_note}"


def _format_section(title: str, text: str | None) -> list[str]:
    return [f"\n--- {title}\n{text.rstrip()}"] if text else []
