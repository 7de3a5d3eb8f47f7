"""Describes a pull request: what changed and why, the proof, what is unproved, and the cost."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from loomwork.graders.gate.verdicts import ProofLevel
from loomwork.graders.proof.statements import FIXED_TESTS_PROOF_PREFIX
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.queries import TaskRecord
from loomwork.orchestrator.operations.publishing.commits import HistoryEntry
from loomwork.orchestrator.operations.publishing.markdown import (
    format_code_span,
    format_inline_text,
    format_text_block,
    join_blocks,
    join_paragraphs,
)
from loomwork.orchestrator.operations.publishing.template import BodySection

# With the template and the marker, these stay below a forge's limit for a body.
_MAX_CHANGES_BYTES, _MAX_PROOFS_BYTES, _MAX_LIST_BYTES = 12_000, 10_000, 3000
_MAX_LISTED_TESTS = 20


@dataclass(frozen=True)
class PublishedChange:
    """The evidence for one landing commit."""

    task_id: str
    title: str
    explanation: str
    proofs: Sequence[str]
    proof_level: str
    proof_tests: Sequence[str]
    is_done: bool
    is_modified: bool = False  # someone amended or rebased the commit after it was graded
    reason: str | None = None  # why the task is not done

    @classmethod
    def from_entry(
        cls, entry: HistoryEntry, task: TaskRecord | None, *, is_modified: bool
    ) -> PublishedChange:
        """`task` overrides the trailers, since only the journal records what happened after a landing."""
        landing = entry.landing
        assert landing
        source = task or landing
        return cls(
            landing.task,
            entry.subject,
            entry.explanation,
            source.proofs,
            source.proof_level or ProofLevel.UNPROVED,
            source.proof_tests,
            task.state is TaskStatus.DONE if task else bool(landing.proofs),
            is_modified,
            task.reason if task else None,
        )


@dataclass(frozen=True)
class PullRequestDescription:
    brief: str
    diffstat: str
    changes: Sequence[PublishedChange]
    other_subjects: Sequence[str]  # of the commits that belong to no task
    omitted_tasks: Sequence[TaskRecord]  # the goal's tasks that have not landed
    verify: str
    head_commit: str
    is_head_graded: bool
    usage_by_goal: Mapping[str, tuple[float, int]]
    closed_issues: Collection[int] = ()
    is_stacked: bool = False
    parent_number: int | None = None  # of the pull request below this one in its stack
    metric_command: str | None = None


def format_sections(description: PullRequestDescription) -> dict[BodySection, str]:
    references = [f"Closes #{number}." for number in sorted(description.closed_issues)]
    if description.parent_number:
        references.append(f"Stacked on #{description.parent_number}; merge that first.")
    return {
        BodySection.ISSUES: "\n".join(references),
        BodySection.SUMMARY: _format_summary(description),
        BodySection.PROOF: _format_proof(description),
    }


def format_change_proof(change: PublishedChange) -> str:
    """Return a list item with the proof level, the proofs and the test names of `change`."""
    statements = list(change.proofs)
    if change.proof_tests:  # the nested list replaces the statement that names only the first tests
        statements = [text for text in statements if not text.startswith(FIXED_TESTS_PROOF_PREFIX)]
        statements.append("these tests fail without the change and pass with it:")
    proofs = "; ".join(map(format_inline_text, statements)) or "nothing that passed before fails"
    lines = [f"- {format_inline_text(change.title)}: **{change.proof_level}**, {proofs}"]
    lines += (f"  - {format_code_span(name)}" for name in change.proof_tests[:_MAX_LISTED_TESTS])
    if (omitted_count := len(change.proof_tests) - _MAX_LISTED_TESTS) > 0:
        lines.append(f"  - and {omitted_count} more tests")
    return "\n".join(lines)


def format_explanation(explanation: str) -> str:
    return explanation and f"In the agent's own words:\n\n{format_text_block(explanation, is_prose=True)}"


def _format_summary(description: PullRequestDescription) -> str:
    change_blocks = [
        f"**{format_inline_text(change.title)}**\n\n{format_explanation(change.explanation)}".strip()
        for change in description.changes
    ]
    return join_paragraphs(
        description.brief and f"The goal:\n\n{format_text_block(description.brief, is_prose=True)}",
        join_blocks(change_blocks, _MAX_CHANGES_BYTES),
        format_text_block(description.diffstat),
    )


def _format_proof(description: PullRequestDescription) -> str:
    head, metric_command = description.head_commit[:12], description.metric_command
    if description.is_head_graded:
        verify = format_code_span(description.verify)
        verdict = f"The tree of {head} was graded with {verify}: nothing fails that passed before."
    else:
        verdict = f"**The tree of {head} was not graded**, since someone else changed the branch."
    omitted_tasks = [
        f"- {format_inline_text(task.title)}: {task.state}"
        + (f" ({format_inline_text(task.reason)})" if task.reason else "")
        for task in description.omitted_tasks
    ]
    return join_paragraphs(
        verdict,
        metric_command and f"The metric is {format_code_span(metric_command)}, as measured at each landing.",
        join_blocks(list(map(format_change_proof, description.changes)), _MAX_PROOFS_BYTES, "\n"),
        _format_list("Unproved", _list_unproved_items(description)) or "**Unproved:** nothing.",
        _format_list("Tasks that are not included", omitted_tasks),
        _format_cost(description),
    )


def _list_unproved_items(description: PullRequestDescription) -> list[str]:
    items = []
    for change in description.changes:
        if change.is_modified:
            reason = "someone changed the commit after its proof"
        elif not change.is_done:
            reason = f"the task is not done ({format_inline_text(change.reason or 'verify does not pass')})"
        elif change.proof_level == ProofLevel.UNPROVED:
            reason = "no test or review shows that the task was done"
        else:
            continue
        items.append(f"- {format_inline_text(change.title)}: {reason}")
    return items + [
        f"- {format_inline_text(subject)}: the commit belongs to no task"
        for subject in description.other_subjects
    ]


def _format_list(label: str, items: Sequence[str]) -> str:
    return f"**{label}:**\n\n{join_blocks(items, _MAX_LIST_BYTES, '\n')}" if items else ""


def _format_cost(description: PullRequestDescription) -> str:
    cost_usd = sum(cost_usd for cost_usd, _ in description.usage_by_goal.values())
    token_count = sum(token_count for _, token_count in description.usage_by_goal.values())
    amounts = [f"${cost_usd:,.2f}"] * bool(cost_usd) + [f"{token_count:,} tokens"] * bool(token_count)
    label = "Cost of the whole stack" if description.is_stacked else "Cost"
    return f"**{label}:** {', '.join(amounts) or 'none was reported'}."
