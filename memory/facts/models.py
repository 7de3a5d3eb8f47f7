"""Parameter and result types of the fact operations."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from loomwork.workers.base.serialization import alias


class FactType(StrEnum):
    FACT = "fact"
    DECISION = "decision"
    GOAL = "goal"
    CONSTRAINT = "constraint"
    ARCHITECTURE = "architecture"
    STATE = "state"
    SKILL = "skill"


class FactStatus(StrEnum):
    ACTIVE = "active"
    SUPERSEDED = "superseded"
    DEPRECATED = "deprecated"
    REJECTED = "rejected"
    ARCHIVED = "archived"


class FactScope(StrEnum):
    SESSION = "session"
    PROJECT = "project"
    GLOBAL = "global"


class Freshness(StrEnum):
    """Ordered from best to worst."""

    VERIFIED = "verified"
    MODIFIED = "stale-modified"
    MISSING = "stale-missing"


class FactLinkKind(StrEnum):
    DEPENDS_ON = "depends_on"
    CONTRADICTS = "contradicts"
    REFINES = "refines"


SUPERSEDES = "supersedes"  # link from a fact to the fact it replaces; not available to `link_facts`
COEXISTS = "coexists"  # link between two facts whose conflict was resolved by keeping both
FALSE_POSITIVE = "false-positive"  # tag of a finding that reviewers must not report
FALSE_POSITIVE_PREFIX = "False positive: "  # text prefix of a fact with that tag


def convert_timestamp(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)


def format_local_time(time: datetime) -> str:
    """Format `time` in the local time zone, in a format that `as_of` accepts."""
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class Fact:
    id: str
    text: str
    type: FactType
    status: FactStatus
    scope: FactScope
    confidence: float
    saved_at: datetime = field(metadata=alias("saved"))
    freshness: Freshness | None  # None if the fact cites nothing that can be checked
    # Saved in a session that has not been promoted.
    is_unverified: bool = field(metadata=alias("unverified"))
    tags: tuple[str, ...]
    evidence: tuple[str, ...]
    conflicting_ids: tuple[str, ...] = field(metadata=alias("conflicts"))

    def __str__(self) -> str:
        labels = (
            self.type != FactType.FACT and self.type,
            self.status != FactStatus.ACTIVE and self.status,
            self.is_unverified and "unverified",
            self.freshness,
            self.conflicting_ids and f"may conflict with {', '.join(self.conflicting_ids)}",
        )
        annotation = "; ".join(str(label) for label in labels if label)
        text = f"{self.text} ({', '.join(self.evidence)})" if self.evidence else self.text
        return " ".join((self.id, *([f"[{annotation}]"] if annotation else []), *text.split()))


@dataclass(frozen=True)
class SaveFactResult:
    id: str
    superseded_ids: tuple[str, ...] = field(metadata=alias("superseded"))
    conflicting_ids: tuple[str, ...] = field(metadata=alias("conflicts"))
    scope: FactScope
    is_duplicate: bool = field(default=False, metadata=alias("already_known"))
    # In the same order as `conflicting_ids`.
    conflicting_texts: tuple[str, ...] = field(default=(), metadata=alias("conflicting"))

    def __str__(self) -> str:
        lines = [f"{'Already saved as' if self.is_duplicate else 'Saved'} {self.id} ({self.scope})."]
        if self.superseded_ids:
            lines.append(f"{self.id} supersedes {', '.join(self.superseded_ids)}.")
        if self.conflicting_ids:
            lines.append(f"{self.id} may conflict with:")
            lines += (
                f"  {id} {text}"
                for id, text in zip(self.conflicting_ids, self.conflicting_texts, strict=True)
            )
            lines.append(f"Use `memory settle` on {self.id} with keep set to this, other or both.")
        return "\n".join(lines)


@dataclass(frozen=True)
class KeywordFallback:
    """Why a search did not use embeddings."""

    reason: str
    next_step: str

    def __str__(self) -> str:
        return f"Search is by keywords only: {self.reason}."


@dataclass(frozen=True)
class FactSearchResult:
    results: tuple[Fact, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, self.results)) or "Nothing found."


@dataclass(frozen=True)
class RecallResult(FactSearchResult):
    keyword_fallback: KeywordFallback | None = field(metadata=alias("keywords_only"))

    def __str__(self) -> str:
        notice = (
            f"\n{self.keyword_fallback} {self.keyword_fallback.next_step}" if self.keyword_fallback else ""
        )
        return super().__str__() + notice


@dataclass(frozen=True)
class FactList:
    facts: tuple[Fact, ...]
    total: int

    def __str__(self) -> str:
        return "\n".join((*map(str, self.facts), f"{len(self.facts)} of {self.total} facts."))


@dataclass(frozen=True)
class FactLink:
    source: str
    kind: str
    target: str


@dataclass(frozen=True)
class EvidenceCheck:
    evidence: str
    freshness: Freshness | None
    # The new location, if the file or symbol was renamed.
    new_location: str | None = field(default=None, metadata=alias("now_at"))


@dataclass(frozen=True)
class FactDetails:
    fact: Fact
    commit: str | None
    paths: tuple[str, ...]
    session: str | None
    evidence_checks: tuple[EvidenceCheck, ...] = field(metadata=alias("findings"))
    links: tuple[FactLink, ...]
    helpful_count: int = field(metadata=alias("helpful"))
    misleading_count: int = field(metadata=alias("misleading"))


@dataclass(frozen=True)
class FactChangeResult:
    ids: tuple[str, ...]
    outcome: str

    def __str__(self) -> str:
        return f"{', '.join(self.ids) or 'Nothing'}: {self.outcome}."


@dataclass(frozen=True)
class FactConflict:
    newer: Fact
    older: Fact


@dataclass(frozen=True)
class FactConflictList:
    conflicts: tuple[FactConflict, ...]
    total: int

    def __str__(self) -> str:
        pairs = (f"newer: {pair.newer}\nolder: {pair.older}\n" for pair in self.conflicts)
        return "\n".join((*pairs, f"{len(self.conflicts)} of {self.total} conflicts."))


@dataclass(frozen=True)
class FactHistoryEvent:
    time: datetime
    id: str
    event: str
    text: str


@dataclass(frozen=True)
class FactTimeline:
    events: tuple[FactHistoryEvent, ...]

    def __str__(self) -> str:
        lines = (
            f"{format_local_time(event.time)} {event.id} {event.event}: {event.text}" for event in self.events
        )
        return "\n".join(lines) or "Nothing found."


@dataclass(frozen=True)
class PromotionResult:
    promoted_ids: tuple[str, ...] = field(metadata=alias("promoted"))
    # Stale facts, which remain in their session.
    stale_facts: tuple[Fact, ...] = field(metadata=alias("refused"))
    superseded_ids: tuple[str, ...] = field(metadata=alias("superseded"))
    conflicting_ids: tuple[str, ...] = field(metadata=alias("conflicts"))


@dataclass(frozen=True)
class FactBriefing:
    constraints: tuple[Fact, ...] = ()
    facts: tuple[Fact, ...] = ()
    rules: tuple[Fact, ...] = ()  # general rules of other types than constraint; some may be in `facts`
    # The constraints and general rules that a session, usually a worker's, saved. Some may be in `facts`.
    session_rules: tuple[Fact, ...] = ()


@dataclass(frozen=True)
class FactTransferResult:
    path: str
    fact_count: int = field(metadata=alias("facts"))
    duplicate_count: int = field(default=0, metadata=alias("already_known"))
