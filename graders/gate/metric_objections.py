"""The objections to a candidate that changes how a metric is measured, instead of what it measures."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from loomwork.graders.gate.metric_edits import MetricEdits
from loomwork.graders.gate.verdicts import Approver, RejectedVerdict, RejectionKind
from loomwork.graders.protection.measured_code import CodeFinding
from loomwork.workers.base.text import format_list

_MAX_LISTED_FINDINGS = 10
_REMOVAL_VERB = re.compile(r"(?i)\b(?:remov|delet|drop|retir)")
_NEXT_STEP = (
    "Revert these edits, and improve the code that is measured. If the task requires them, explain why: "
    "they need an approval or an `allow:` line."
)


def list_program_objections(edits: MetricEdits) -> Iterator[RejectedVerdict]:
    """Such an edit may falsify a later value, so it is objected to even if it has no effect now."""
    if paths := edits.program_paths:
        yield _build_objection(
            f"it changes {format_list(paths)}, which the metric command runs or reads", paths
        )


def build_silencing_objection(edits: MetricEdits, evidence: str) -> RejectedVerdict:
    causes = [
        *(
            [f"suppression comments in {format_list(edits.suppression_paths)}"]
            if edits.suppression_paths
            else []
        ),
        *([f"the configuration in {format_list(edits.config_paths)}"] if edits.config_paths else []),
    ]
    return _build_objection(
        f"it silences the metric with {' and '.join(causes)}",
        (*edits.suppression_paths, *edits.config_paths),
        evidence,
    )


def list_gain_objections(edits: MetricEdits, task_text: str) -> Iterator[RejectedVerdict]:
    """Yield the objections that apply only if the value has improved."""
    if edits.forgeries:
        yield _build_finding_objection(
            "its code can forge the metric's value", edits.forgeries, Approver.USER
        )
    if removals := [finding for finding in edits.removals if not _is_removal_requested(finding, task_text)]:
        yield _build_finding_objection(
            "its gain may come from removing the measured code", removals, Approver.REVIEWER
        )


def _is_removal_requested(finding: CodeFinding, task_text: str) -> bool:
    names = "|".join(map(re.escape, filter(None, (finding.name, PurePosixPath(finding.path).stem))))
    return bool(finding.name) and any(
        _REMOVAL_VERB.search(line) and re.search(rf"\b(?:{names})\b", line) for line in task_text.splitlines()
    )


def _build_finding_objection(
    reason: str, findings: Sequence[CodeFinding], approver: Approver
) -> RejectedVerdict:
    lines = [f"{finding.path} {finding.description}" for finding in findings[:_MAX_LISTED_FINDINGS]]
    return _build_objection(
        f"{reason}: {lines[0]}", (finding.path for finding in findings), "\n".join(lines), approver
    )


def _build_objection(
    reason: str, paths: Iterable[str], evidence: str = "", approver: Approver = Approver.USER
) -> RejectedVerdict:
    return RejectedVerdict(
        RejectionKind.PROTECTED,
        reason,
        f"{evidence}\n\n{_NEXT_STEP}".strip(),
        tuple(sorted(set(paths))),
        approver=approver,
    )
