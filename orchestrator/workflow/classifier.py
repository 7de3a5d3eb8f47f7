"""Classifies a request into a tier with deterministic rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from loomwork.orchestrator.workflow import patterns
from loomwork.orchestrator.workflow.domains import (
    SOFTWARE_TEAMS,
    DomainTeam,
    extract_words,
    find_matching_teams,
)
from loomwork.orchestrator.workflow.phases import TaskTier, WorkflowPhase
from loomwork.orchestrator.workflow.request import ParsedUserRequest, truncate_middle


@dataclass(frozen=True)
class RequestClassification:
    tier: TaskTier
    phases: tuple[WorkflowPhase, ...]
    domains: tuple[str, ...]

    @property
    def needs_plan_mode(self) -> bool:
        return self.tier is TaskTier.COMPLEX


_PHASES_BY_TIER = {
    TaskTier.INQUIRY: (),
    TaskTier.TRIVIAL: (WorkflowPhase.EXECUTE,),
    TaskTier.STANDARD: (
        WorkflowPhase.RESEARCH,
        WorkflowPhase.EXECUTE,
        WorkflowPhase.REVIEW,
        WorkflowPhase.LEARN,
    ),
    TaskTier.COMPLEX: (
        WorkflowPhase.RESEARCH,
        WorkflowPhase.PLAN,
        WorkflowPhase.TDD,
        WorkflowPhase.EXECUTE,
        WorkflowPhase.REVIEW,
        WorkflowPhase.LEARN,
        WorkflowPhase.HANDOFF,
    ),
}
_PERFORMANCE_WORDS = extract_words(
    "slow slower faster speed optimize optimise performance latency throughput"
)
_RELEASE_WORDS = extract_words("ship release publish")
_MIN_COMPLEX_SCORE = 3
_MIN_TRIVIAL_SCORE = 2


def classify_request(
    text: str, teams: Sequence[DomainTeam] = SOFTWARE_TEAMS, *, tier: TaskTier | None = None
) -> RequestClassification:
    """Classify `text`. If `tier` is given, it overrides the tier that the rules would determine."""
    request, text = ParsedUserRequest.from_text(text, patterns.VOCABULARY), truncate_middle(text)
    tier = tier or _determine_tier(request)
    return RequestClassification(
        tier, _select_phases(tier, request), tuple(team.name for team in find_matching_teams(text, teams))
    )


def _determine_tier(request: ParsedUserRequest) -> TaskTier:
    clauses = [
        _strip_preamble(clause)
        for sentence in request.sentences
        for clause in patterns.CLAUSE_BREAK.split(_strip_preamble(sentence))
    ]
    if _is_inquiry(request, clauses):
        return TaskTier.INQUIRY
    if _score_complexity(request, clauses) >= _MIN_COMPLEX_SCORE:
        return TaskTier.COMPLEX
    return (
        TaskTier.TRIVIAL if _score_triviality(request, clauses) >= _MIN_TRIVIAL_SCORE else TaskTier.STANDARD
    )


def _strip_preamble(text: str) -> str:
    return patterns.LEADING_FILLER.sub("", text.strip(), count=1)


def _is_inquiry(request: ParsedUserRequest, clauses: Sequence[str]) -> bool:
    if patterns.READ_ONLY_REQUEST.search(request.prose):
        return True
    sentences = list(map(_strip_preamble, request.sentences))
    # "How do I build and deploy it?" requests no change; "why does it fail, fix it" does.
    candidate_clauses = (
        clause
        for sentence in sentences
        for clause in (
            sentence.split(", ")
            if patterns.QUESTION_PREFIX.match(sentence)
            else patterns.CLAUSE_BREAK.split(sentence)
        )
    )
    if any(patterns.CHANGE_VERB.match(_strip_preamble(clause)) for clause in candidate_clauses):
        return False
    is_polite_request = any(
        sentence.endswith("?") and patterns.POLITE_REQUEST.search(sentence) for sentence in request.sentences
    )
    return (
        any(patterns.INQUIRY_VERB.match(clause) for clause in clauses)
        or any(map(patterns.QUESTION_PREFIX.match, sentences))
        or bool(patterns.INDIRECT_QUESTION.search(request.prose))
        or (request.prose.endswith("?") and not is_polite_request)
    )


def _score_complexity(request: ParsedUserRequest, clauses: Sequence[str]) -> float:
    prose = request.prose
    is_building = any(map(patterns.BUILD_VERB.match, clauses))
    is_reworking = bool(patterns.COMPLEX_ACTION.search(prose))
    subject_count = len(set(patterns.COMPLEX_SUBJECT.findall(prose)))
    wide_scope_count = len(set(patterns.WIDE_SCOPE.findall(prose)))
    is_defect = bool(patterns.DEFECT_PHRASE.search(prose) or request.pasted_text) and not (
        is_building or is_reworking
    )
    # In a defect report, commas do not separate deliverables, so part_count is not scored.
    part_count = max(
        request.list_item_count,
        *(len(patterns.CONJUNCTION.findall(sentence)) + 1 for sentence in request.sentences),
        0,
    )
    upgrade_match = patterns.VERSION_UPGRADE.search(prose)
    return (
        3 * is_reworking
        + 3 * bool(upgrade_match and upgrade_match[1] != upgrade_match[2])
        + 2 * min(subject_count, 2)
        + 2 * min(wide_scope_count, 2)
        + (is_building and bool(subject_count or wide_scope_count))
        + (0 if is_defect else min(max(part_count - 2, 0) * 1.5, 3))
        + (len(find_matching_teams(prose, SOFTWARE_TEAMS)) >= 3)
        - 2 * bool(patterns.NARROW_SCOPE.search(prose))
        - 2 * bool(patterns.TRIVIAL_SUBJECT.search(prose) and not is_reworking)
        - 2 * is_defect
    )


def _score_triviality(request: ParsedUserRequest, clauses: Sequence[str]) -> int:
    prose = request.prose
    return (
        2 * any(map(patterns.TRIVIAL_ACTION.match, clauses))
        + 2
        * bool(patterns.TRIVIAL_SUBJECT.search(prose) or patterns.LINT_MESSAGE.search(request.pasted_text))
        + 2 * bool(patterns.EXPLICIT_VALUE.search(prose))
        - 2 * bool(patterns.NEW_BEHAVIOR.search(prose))
        - bool(patterns.DEFECT_PHRASE.search(prose))
        - bool(patterns.CONDITION_WORD.search(prose) and not patterns.TRIVIAL_SUBJECT.search(prose))
        - bool(patterns.WIDE_SCOPE.search(prose))
        - (len(prose.split()) > 30)
    )


def _select_phases(tier: TaskTier, request: ParsedUserRequest) -> tuple[WorkflowPhase, ...]:
    phases, words = set(_PHASES_BY_TIER[tier]), extract_words(request.prose)
    if tier in (TaskTier.STANDARD, TaskTier.COMPLEX):
        if words & _PERFORMANCE_WORDS:
            phases.add(WorkflowPhase.OPTIMIZE)
        elif request.pasted_text or patterns.DEFECT_PHRASE.search(request.prose):
            phases.add(WorkflowPhase.TDD)
    if phases and words & _RELEASE_WORDS:
        phases.add(WorkflowPhase.SHIP)
    return tuple(phase for phase in WorkflowPhase if phase in phases)
