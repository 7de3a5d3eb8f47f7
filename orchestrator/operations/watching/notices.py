"""The comments that `watch` posts. Their markers are its only record of what it has handled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.orchestrator.journal.events import WaitKind
from loomwork.orchestrator.operations.publishing.body import (
    PublishedChange,
    format_change_proof,
    format_explanation,
)
from loomwork.orchestrator.operations.publishing.markdown import (
    format_code_span,
    format_inline_text,
    format_text_block,
    join_paragraphs,
)
from loomwork.orchestrator.run.inbox_items import InboxItem
from loomwork.workers.base.serialization import alias


class NoticeKind(StrEnum):
    QUESTION = "question"
    APPROVAL = "approval"
    FAILED = "failed"
    REVISED = "revised"
    LIMIT = "limit"  # the pull request has used all of its rounds


@dataclass(frozen=True)
class NoticeMarker:
    kind: NoticeKind
    job_name: str = field(metadata=alias("job"))
    # The keys of the comments and checks that the job's agent was given.
    handled_keys: tuple[str, ...] = field(default=(), metadata=alias("handled"))
    run_time: float = field(default=0, metadata=alias("run"))  # when the run that this reports on started


def format_request_notice(item: InboxItem) -> tuple[NoticeKind, str]:
    if item.wait_kind is WaitKind.QUESTION:
        return NoticeKind.QUESTION, join_paragraphs(
            "The agent has a question:",
            format_text_block(item.text, is_prose=True),
            "The next comment by a user with write access is the answer.",
        )
    return NoticeKind.APPROVAL, join_paragraphs(
        f"The change needs an approval: {format_inline_text(item.text)}",
        format_explanation(item.explanation),
        f"To land it, run {format_code_span(item.command)} where `loomwork watch` runs. "
        "To have it changed, comment with instructions.",
    )


def format_failure_notice(reason: str, evidence: str = "", explanation: str = "") -> str:
    return join_paragraphs(
        f"Nothing was pushed: {format_inline_text(reason.removesuffix('.'))}.",
        format_explanation(explanation),
        evidence and f"<details><summary>Evidence</summary>\n\n{format_text_block(evidence)}\n\n</details>",
        "A comment by a user with write access starts another attempt.",
    )


def format_revision_notice(head_commit: str, subjects: Sequence[str], change: PublishedChange) -> str:
    """`subjects` describes each check and comment that the revision responds to."""
    return join_paragraphs(
        f"Revised in {head_commit}, whose tree was graded.",
        f"This responds to {', '.join(subjects)}." if subjects else "",
        format_explanation(change.explanation),
        format_change_proof(change),
    )


def format_limit_notice(max_rounds: int) -> str:
    return (
        f"This pull request has reached its limit of revision rounds ({max_rounds}), so further checks and "
        "comments start no work. To allow more, raise `--max-rounds`."
    )
