"""Operations for recurring patterns, curation suggestions and false positives in reviews."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

from loomwork.memory.facts.models import (
    FALSE_POSITIVE,
    FALSE_POSITIVE_PREFIX,
    FactSearchResult,
    FactType,
    Freshness,
    SaveFactResult,
)
from loomwork.memory.facts.operations.context import MemoryOperationGroup, convert_rows_to_facts
from loomwork.memory.facts.operations.facts import FactOperations
from loomwork.memory.facts.operations.validation import MAX_TEXT_LENGTH
from loomwork.memory.facts.search.hybrid_search import HybridSearch
from loomwork.memory.facts.storage.repository import PROMOTED_FACTS, FactRow
from loomwork.memory.facts.terms import extract_terms
from loomwork.memory.limits import Limit, validate_limit
from loomwork.workers.base.serialization import alias

_MAX_RECENT_FACTS = 5000  # per store
_MAX_IDS = 10
_REASON_SEPARATOR = "\nWhy: "


@dataclass(frozen=True)
class FactPattern:
    kind: str  # phrase, tag or path
    topic: str = field(metadata=alias("theme"))
    fact_count: int = field(metadata=alias("count"))
    ids: tuple[str, ...]


@dataclass(frozen=True)
class FactPatternList:
    patterns: tuple[FactPattern, ...]

    def __str__(self) -> str:
        lines = (
            f"{pattern.fact_count} facts share the {pattern.kind} {pattern.topic!r}: {', '.join(pattern.ids)}"
            for pattern in self.patterns
        )
        return "\n".join(lines) or "No recurring patterns found."


@dataclass(frozen=True)
class CurationSuggestion:
    advice: str
    fact_count: int = field(metadata=alias("count"))
    ids: tuple[str, ...]


@dataclass(frozen=True)
class CurationSuggestionList:
    suggestions: tuple[CurationSuggestion, ...]

    def __str__(self) -> str:
        return (
            "\n".join(f"{suggestion.advice} ({', '.join(suggestion.ids)})" for suggestion in self.suggestions)
            or "Nothing to suggest."
        )


class InsightOperations(MemoryOperationGroup):
    def record_false_positive(
        self,
        finding: Annotated[str, "What a review reported"],
        reason: Annotated[str, "Why the finding is incorrect"],
        *,
        paths: Annotated[Sequence[str], "Files or path#symbol; the record expires when they change"] = (),
    ) -> SaveFactResult:
        """Record a review finding as a false positive, so that it is not reported again."""
        finding = self._validator.validate_text(finding, "finding")
        reason = self._validator.validate_text(reason, "reason")
        return FactOperations(self._context).save_fact(
            f"{FALSE_POSITIVE_PREFIX}{finding}{_REASON_SEPARATOR}{reason}",
            type=FactType.DECISION,
            tags=[FALSE_POSITIVE],
            paths=paths,
        )

    def list_false_positives(
        self,
        finding: Annotated[str | None, "Only false positives that match this finding"] = None,
        *,
        paths: Annotated[Sequence[str], "Only false positives that apply to these files"] = (),
        limit: Limit = 20,
    ) -> FactSearchResult:
        """List the known false positives that a review should omit.

        Records that have not been promoted, or whose files have changed, are excluded.
        """
        validate_limit(limit)
        where = PROMOTED_FACTS.require_tags([FALSE_POSITIVE])
        freshness_checker = self._context.create_freshness_checker()
        finding_terms = set(extract_terms(finding[:MAX_TEXT_LENGTH])) if finding else None
        with self._context.begin_read() as repositories:
            hits = HybridSearch(
                repositories, finding_terms or extract_terms(FALSE_POSITIVE), None, where
            ).find_top_hits(10 * limit)
            rows = [
                row
                for row in (hit.row for hit in hits)
                if (finding_terms is None or _is_same_finding(finding_terms, row))
                and _is_applicable(paths, row)
                and freshness_checker.check_fact(row) in (None, Freshness.VERIFIED)
            ]
            return FactSearchResult(convert_rows_to_facts(repositories, rows[:limit], freshness_checker))

    def find_patterns(
        self,
        *,
        min_fact_count: Annotated[int, "Minimum number of facts per pattern", alias("least")] = 3,
        limit: Limit = 20,
    ) -> FactPatternList:
        """Find the phrases, tags and files that recur across facts."""
        validate_limit(limit)
        return FactPatternList(
            tuple(_find_recurring_patterns(self._load_recent_rows(), max(2, min_fact_count))[:limit])
        )

    def list_suggestions(self, *, limit: Limit = 10) -> CurationSuggestionList:
        """Suggest facts to resolve, check or deprecate, and wiki pages to write."""
        validate_limit(limit)
        rows, freshness_checker = self._load_recent_rows(), self._context.create_freshness_checker()
        with self._context.begin_read() as repositories:
            conflicting_ids = [
                repository.format_id(newer)
                for repository in repositories
                for newer, _ in repository.list_conflict_pairs()
            ]
        freshness_by_id = {row.id: freshness_checker.check_fact(row) for row in rows}
        ids_by_advice = {
            "Resolve these facts' conflicts.": list(dict.fromkeys(conflicting_ids)),
            "Check these facts, whose evidence has changed, and confirm or replace them.": [
                id for id in freshness_by_id if freshness_by_id[id] == Freshness.MODIFIED
            ],
            "Archive or correct these facts, whose evidence is missing.": [
                id for id in freshness_by_id if freshness_by_id[id] == Freshness.MISSING
            ],
            "Correct or deprecate these facts, which were rated misleading more often than helpful.": [
                row.id for row in rows if row.misleading_count > row.helpful_count
            ],
            "Make these repeatedly saved facts constraints, so that every briefing includes them.": [
                row.id for row in rows if row.repeat_count >= 2 and row.type != FactType.CONSTRAINT
            ],
        }
        suggestions = [
            CurationSuggestion(advice, len(ids), tuple(ids[:_MAX_IDS]))
            for advice, ids in ids_by_advice.items()
            if ids
        ]
        suggestions += (
            CurationSuggestion(
                f"Write a wiki page on {pattern.topic!r}, which {pattern.fact_count} facts are about.",
                pattern.fact_count,
                pattern.ids,
            )
            for pattern in _find_recurring_patterns(rows, 3)[:3]
        )
        return CurationSuggestionList(tuple(suggestions[:limit]))

    def _load_recent_rows(self) -> list[FactRow]:
        with self._context.begin_read() as repositories:
            return [
                row
                for repository in repositories
                for row in repository.select_rows(PROMOTED_FACTS, _MAX_RECENT_FACTS)
            ]


def _is_same_finding(finding_terms: set[str], row: FactRow) -> bool:
    """Return whether `finding_terms` contain at least 80% of the terms of the finding in `row`.

    The threshold is high because suppressing a real finding is worse than repeating a false one.
    """
    recorded_terms = set(
        extract_terms(row.text.removeprefix(FALSE_POSITIVE_PREFIX).partition(_REASON_SEPARATOR)[0])
    )
    recorded_terms = {term for term in recorded_terms if not term.isdigit()}  # line numbers change
    return len(recorded_terms & finding_terms) >= 0.8 * len(recorded_terms) > 0


def _is_applicable(paths: Sequence[str], row: FactRow) -> bool:
    cited_paths = [evidence.path for evidence in row.evidence if evidence.path]
    return (
        not paths
        or not cited_paths
        or any(f"{path}/".startswith(f"{cited_path}/") for path in paths for cited_path in cited_paths)
    )


def _find_recurring_patterns(rows: list[FactRow], min_count: int) -> list[FactPattern]:
    ids_by_topic: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    phrases_by_key: dict[str, str] = {}
    for row in rows:
        topics = [("tag", tag) for tag in row.tags] + [
            ("path", evidence.path) for evidence in row.evidence if evidence.path
        ]
        for pair in pairwise(re.findall(r"\w+(?:[./-]\w+)*|[^\w\s]", row.text.lower())):
            if all(stems := [" ".join(extract_terms(word)) for word in pair]):
                phrases_by_key.setdefault(key := " ".join(stems), " ".join(pair))
                topics.append(("phrase", key))
        for topic in topics:
            ids_by_topic[topic][row.id] = None
    patterns_by_ids: dict[tuple[str, ...], FactPattern] = {}  # at most one pattern for each set of fact ids
    for (kind, key), topic_ids in ids_by_topic.items():
        if len(ids := tuple(topic_ids)) >= min_count:
            patterns_by_ids.setdefault(
                ids,
                FactPattern(kind, phrases_by_key[key] if kind == "phrase" else key, len(ids), ids[:_MAX_IDS]),
            )
    return sorted(patterns_by_ids.values(), key=lambda pattern: -pattern.fact_count)
