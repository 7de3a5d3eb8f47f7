"""Formats a run as Markdown, for a pull request body or a GitHub step summary."""

import re
from collections.abc import Iterable, Sequence

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.reports.formatting import format_proof, format_status_counts, format_usage
from loomwork.orchestrator.reports.metric_formatting import format_metric
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES, RunView, TaskView
from loomwork.workers.base.durations import format_duration
from loomwork.workers.base.text import collapse_whitespace

# Together these stay below GitHub's limit of 65,536 characters for a body.
_MAX_TABLE_LENGTH, _MAX_TOTAL_EVIDENCE_LENGTH, _MAX_NOTES_LENGTH = 28_000, 16_000, 4000
_MAX_EXPLANATIONS_LENGTH = 12_000
_MAX_TEXT_LENGTH, _MAX_EVIDENCE_LENGTH = 300, 3000
_CODE_SPAN = re.compile(r"(?<!`)(`[^`|]+`)(?!`)")
_STATUS_ICONS = {
    TaskStatus.DONE: "✅",
    TaskStatus.LANDED: "☑️",
    TaskStatus.FAILED: "❌",
    TaskStatus.BLOCKED: "⛔",
}


def format_markdown_report(run_view: RunView, notes: Sequence[str] = ()) -> str:
    assert run_view.end_event
    start_event, now, usage = run_view.start_event, run_view.last_event_time, run_view.total_usage
    outcome_text = (
        "**Met.**"
        if run_view.end_event.is_met
        else f"**Not met:** {escape_markdown(run_view.end_event.reason or '')}."
    )
    statistics = [*format_status_counts(run_view, now), format_duration(now - run_view.start_time)]
    statistics += filter(None, [format_usage(usage.cost_usd, usage.tokens)])
    tasks = sorted(
        run_view.tasks.values(), key=lambda task: (task.state not in FAILURE_STATUSES, task.state.has_landed)
    )
    rows = _limit_blocks((_format_task_row(task, now) for task in tasks), _MAX_TABLE_LENGTH)
    blocks = [
        f"## {escape_markdown(start_event.title)}",
        f"{outcome_text} Branch {escape_markdown(f'`{start_event.branch}`')}: {', '.join(statistics)}.",
        f"**Metric:** {format_metric(metric)}. Measured with {escape_markdown(f'`{metric.command}`')}."
        if (metric := run_view.metric)
        else "",
        "\n".join(
            ["| State | Task | Commit | Attempts | Time | Usage | Proof or reason |", f"{'|---' * 7}|", *rows]
        ),
        f"{len(tasks) - len(rows):,} more tasks are omitted." if len(rows) < len(tasks) else "",
        *_limit_blocks(
            (_format_evidence(task) for task in tasks if task.state in FAILURE_STATUSES and task.evidence),
            _MAX_TOTAL_EVIDENCE_LENGTH,
        ),
        *_limit_blocks(map(_format_explanation, filter(_get_explanation, tasks)), _MAX_EXPLANATIONS_LENGTH),
        *_limit_blocks((f"**Note:** {escape_markdown(note)}" for note in notes), _MAX_NOTES_LENGTH),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape_markdown(text: str) -> str:
    """Truncate `text`, and disable its markup, mentions and issue references. Keep its code spans."""
    text = collapse_whitespace(text)
    parts = _CODE_SPAN.split(text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…")
    for index in range(0, len(parts), 2):
        escaped = re.sub(r"[][\\`*_~<>&|$#]", r"\\\g<0>", parts[index])
        # GitHub detects mentions, references and URLs after unescaping, so split them with a word joiner.
        parts[index] = re.sub(r"(?i)[@#](?=\w)|:(?=//)|\bwww(?=\.)|\bgh(?=-\d)", r"\g<0>&#8288;", escaped)
    return "".join(parts)


def _format_task_row(task: TaskView, now: float) -> str:
    cells = [
        f"{_STATUS_ICONS.get(task.state, '⬜')}&nbsp;{task.state}",
        escape_markdown(task.title),
        (task.commit or "")[:7],
        str(len(task.attempts_by_number) or ""),
        format_duration(task.get_duration_seconds(now)) if task.attempts_by_number else "",
        escape_markdown(format_usage(task.cost_usd, task.token_count)),
        escape_markdown(format_proof(task) or task.reason or ""),
    ]
    return f"| {' | '.join(cells)} |"


def _format_evidence(task: TaskView) -> str:
    heading = f"### {task.state.title()}: {escape_markdown(task.title)}"
    return f"{heading}\n\n{_format_collapsed_text('Evidence', task.evidence)}"


def _get_explanation(task: TaskView) -> str:
    return next((attempt.explanation for attempt in reversed(task.attempts_by_number.values())), "")


def _format_explanation(task: TaskView) -> str:
    details = _format_collapsed_text("In the agent's own words", _get_explanation(task))
    return f"**{escape_markdown(task.title)}**\n\n{details}"


def _format_collapsed_text(summary: str, text: str) -> str:
    text = re.sub("`{20,}", "`" * 20, format_excerpt(text, _MAX_EVIDENCE_LENGTH))
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"<details><summary>{summary}</summary>\n\n{fence}text\n{text}\n{fence}\n\n</details>"


def _limit_blocks(blocks: Iterable[str], remaining_characters: int) -> list[str]:
    """Return the leading `blocks` that fit in `remaining_characters`, counting a separator for each."""
    retained_blocks = []
    for block in blocks:
        if (remaining_characters := remaining_characters - len(block) - 2) < 0:
            break
        retained_blocks.append(block)
    return retained_blocks
