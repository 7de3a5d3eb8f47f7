"""Aggregate run events into runs, per-version success rates and suggested rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

from loomwork.memory.skills.format.names import parse_version
from loomwork.memory.skills.storage.records import OutcomeSource, SkillRunEvent, SkillRunOutcome, parse_event
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class SkillRunResult:
    outcome: SkillRunOutcome
    recorded_at: str = field(metadata=alias("at"))
    duration_ms: int
    note: str
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class SkillRun:
    id: str
    version: str
    agent: str
    started_at: str = field(metadata=alias("at"))
    inputs: tuple[str, ...]
    measured: SkillRunResult | None  # Recorded by a grader.
    reported: SkillRunResult | None  # Recorded by the agent that ran the skill.

    @property
    def result(self) -> SkillRunResult | None:
        return self.measured or self.reported


@dataclass(frozen=True)
class SkillOutcomeCounts:
    success_count: int = field(metadata=alias("succeeded"))
    failure_count: int = field(metadata=alias("failed"))
    success_rate: float | None = field(metadata=alias("rate"))

    def __str__(self) -> str:
        total = self.success_count + self.failure_count
        return (
            "none"
            if self.success_rate is None
            else f"{self.success_count} of {total} ({self.success_rate:.0%})"
        )


@dataclass(frozen=True)
class SkillVersionStatistics:
    version: str
    run_count: int = field(metadata=alias("runs"))
    measured: SkillOutcomeCounts
    reported: SkillOutcomeCounts
    no_outcome_count: int = field(metadata=alias("unmarked"))
    median_seconds: float | None


@dataclass(frozen=True)
class SuggestedRule:
    note: str
    failure_count: int = field(metadata=alias("failures"))


def parse_runs(lines: Iterable[bytes]) -> tuple[list[SkillRun], int]:
    """Return the runs, oldest first, and the number of unparseable `lines`.

    If a run has several outcomes from the same source, the latest is used.
    """
    events = list(map(parse_event, dict.fromkeys(lines)))
    events_by_run: dict[str, list[SkillRunEvent]] = defaultdict(list)
    for event in sorted(filter(None, events), key=lambda event: event.recorded_at):
        events_by_run[event.run_id].append(event)
    return list(map(_build_run, events_by_run.values())), sum(event is None for event in events)


def _build_run(events: Sequence[SkillRunEvent]) -> SkillRun:
    results_by_source = {
        event.outcome_source: SkillRunResult(
            SkillRunOutcome(event.status),
            event.recorded_at,
            event.duration_ms,
            event.note,
            tuple(event.outputs),
        )
        for event in events
        if event.status in ("succeeded", "failed")
    }
    first_event, inputs = events[0], tuple(events[-1].inputs)
    return SkillRun(
        first_event.run_id,
        first_event.version,
        first_event.agent,
        first_event.recorded_at,
        inputs,
        measured=results_by_source.get(OutcomeSource.GRADER),
        reported=results_by_source.get(OutcomeSource.SELF),
    )


def compute_version_statistics(runs: Iterable[SkillRun]) -> list[SkillVersionStatistics]:
    """Return the statistics of each version, newest first."""
    runs_by_version: dict[str, list[SkillRun]] = defaultdict(list)
    for run in runs:
        runs_by_version[run.version].append(run)
    return [
        _summarize_version(version, runs_by_version[version])
        for version in sorted(runs_by_version, key=parse_version, reverse=True)
    ]


def _summarize_version(version: str, runs: Sequence[SkillRun]) -> SkillVersionStatistics:
    durations = [run.result.duration_ms / 1000 for run in runs if run.result]
    return SkillVersionStatistics(
        version,
        len(runs),
        measured=_count_outcomes(run.measured for run in runs),
        reported=_count_outcomes(run.reported for run in runs),
        no_outcome_count=len(runs) - len(durations),
        median_seconds=round(median(durations), 3) if durations else None,
    )


def _count_outcomes(results: Iterable[SkillRunResult | None]) -> SkillOutcomeCounts:
    counts = Counter(result.outcome for result in results if result)
    success_count, total = counts[SkillRunOutcome.SUCCEEDED], counts.total()
    return SkillOutcomeCounts(success_count, total - success_count, success_count / total if total else None)


def suggest_rules(
    runs: Iterable[SkillRun], latest_version: str, published_at: datetime | None, skill_body: str
) -> list[SuggestedRule]:
    """Return the failure notes that `skill_body` does not list yet, most frequent first.

    Only failures of `latest_version`, or those after `published_at`, are considered.
    """
    normalized_body = " ".join(skill_body.split()).casefold()
    notes_by_key: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for result in filter(None, (run.measured, run.reported)):
            # git timestamps have a resolution of one second.
            is_after_publication = (
                not published_at
                or datetime.fromisoformat(result.recorded_at).replace(microsecond=0) > published_at
            )
            if result.outcome is SkillRunOutcome.FAILED and (
                is_after_publication or run.version == latest_version
            ):
                note = " ".join(result.note.split())
                notes_by_key[note.casefold().rstrip(".")].append(note)
    unlisted_groups = (
        group for key, group in notes_by_key.items() if key and f"- {key}" not in normalized_body
    )
    return sorted(
        (SuggestedRule(group[0], len(group)) for group in unlisted_groups),
        key=lambda rule: -rule.failure_count,
    )
