"""Loads the context that a new session needs: handoffs, summaries, the wiki log and key facts."""

from dataclasses import dataclass, field

from loomwork.memory.facts import MemoryOperations
from loomwork.memory.facts.models import FALSE_POSITIVE, Fact, FactType, Freshness
from loomwork.memory.facts.storage.notes import SessionNote
from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.wiki import Wiki
from loomwork.workers.base.serialization import alias

CHECKPOINT_TAG = "checkpoint"  # the tag of a summary that a stop hook saved
_RAISED_LIMIT_MULTIPLIER = 4


@dataclass(frozen=True)
class SessionContext:
    handoffs: tuple[str, ...]
    session_summaries: tuple[str, ...] = field(metadata=alias("sessions"))
    wiki_log_entries: tuple[str, ...] = field(metadata=alias("log"))
    key_facts: tuple[str, ...] = field(metadata=alias("facts"))
    false_positives: tuple[str, ...]

    def __str__(self) -> str:
        sections = {
            "Handoff": self.handoffs,
            "Recent sessions": self.session_summaries,
            "Wiki log": self.wiki_log_entries,
            "Key facts": self.key_facts,
            "Known false positives": self.false_positives,
        }
        texts = ("\n- ".join((f"{title}:", *items)) for title, items in sections.items() if items)
        return "\n\n".join(texts) or "Memory has no entries for this project yet."


def load_session_context(
    memory: MemoryOperations, wiki: Wiki, *, has_raised_limits: bool = False
) -> SessionContext:
    """Load the context. `has_raised_limits` multiplies every item count and text length limit."""
    multiplier = _RAISED_LIMIT_MULTIPLIER if has_raised_limits else 1
    summaries = memory.sessions.search_summaries(limit=20 * multiplier).notes
    # A session saves a checkpoint after each turn that edits files, always with the same tags.
    # `summaries` is newest first, so reversing it keeps only each session's latest checkpoint.
    latest_summary_by_session = {
        summary.tags if CHECKPOINT_TAG in summary.tags else summary.id: summary
        for summary in reversed(summaries)
    }
    latest_summaries = sorted(latest_summary_by_session.values(), key=lambda summary: -summary.id)
    return SessionContext(
        handoffs=tuple(
            _format_note(handoff, max_length=1200 * multiplier)
            for handoff in memory.sessions.list_handoffs(limit=multiplier).notes
        ),
        session_summaries=tuple(
            _format_note(summary, max_length=240 * multiplier)
            for summary in latest_summaries[: 2 * multiplier]
        ),
        wiki_log_entries=tuple(
            f"{entry.date[:10]} {entry.event}: {truncate_text(entry.title, 100 * multiplier)}"
            for entry in wiki.list_log_entries(limit=3 * multiplier).entries
        ),
        key_facts=tuple(
            truncate_text(str(fact), 200 * multiplier) for fact in _select_key_facts(memory, 6 * multiplier)
        ),
        false_positives=tuple(
            truncate_text(fact.text, 160 * multiplier)
            for fact in memory.insights.list_false_positives(limit=3 * multiplier).results
        ),
    )


def _format_note(note: SessionNote, max_length: int) -> str:
    date = f"{note.saved_at.astimezone():%Y-%m-%d}"
    # `note.session` is set only if a run's agent saved the note.
    origin = ", ".join(filter(None, (date, note.branch, note.session and "from a worker")))
    return f"[{origin}] {truncate_text(f'{note.title} {note.text}', max_length)}"


def _select_key_facts(memory: MemoryOperations, limit: int) -> list[Fact]:
    """Return constraints first, since they apply to every task, then the other types by longevity."""
    key_facts: list[Fact] = []
    for fact_type in (
        FactType.CONSTRAINT,
        FactType.ARCHITECTURE,
        FactType.DECISION,
        FactType.GOAL,
        FactType.FACT,
    ):
        if len(key_facts) < limit:
            key_facts += (
                fact
                for fact in memory.facts.list_facts(type=fact_type, limit=2 * limit).facts
                if not (
                    fact.is_unverified or FALSE_POSITIVE in fact.tags or fact.freshness is Freshness.MISSING
                )
            )
    return key_facts[:limit]
