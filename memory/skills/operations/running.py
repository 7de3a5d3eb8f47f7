"""Operations that record skill runs and report their statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.skills.format.names import split_skill_specifier
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_skill
from loomwork.memory.skills.operations.finding import MAX_INSTRUCTIONS_LENGTH
from loomwork.memory.skills.operations.linking import NewerSkillVersion, find_newer_version
from loomwork.memory.skills.operations.parameters import PushFlag, SkillName, SkillSpec
from loomwork.memory.skills.statistics import (
    SkillRun,
    SkillVersionStatistics,
    SuggestedRule,
    compute_version_statistics,
    parse_runs,
    suggest_rules,
)
from loomwork.memory.skills.storage.records import OutcomeSource, SkillRunOutcome
from loomwork.memory.skills.storage.registry import find_latest_version
from loomwork.memory.skills.storage.remote import read_remote_run_lines
from loomwork.workers.base.serialization import alias

RunInputs = Annotated[Sequence[str], "An input of the run: a file path or text"]


@dataclass(frozen=True)
class SkillRunStartResult:
    run_id: str
    name: str
    version: str
    path: str
    newer_version: NewerSkillVersion | None = field(metadata=alias("newer"))
    warnings: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        update_notice = (
            f"There is a newer version, {self.newer_version}. "
            f"Install that version with `loomwork skill link {self.name}`."
        )
        lines = [
            f"Run {self.run_id} of {self.name} ({self.version}) has started. Its files are in {self.path}",
            f"End the run with `loomwork skill mark {self.run_id} succeeded`, or with `failed --note WHY`.",
            *[update_notice] * bool(self.newer_version),
            *self.warnings,
        ]
        return "\n".join([*lines, "", self.text]).strip()


@dataclass(frozen=True)
class SkillRunMarkResult:
    run_id: str
    name: str
    version: str
    outcome: SkillRunOutcome
    duration_ms: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class SkillRunList:
    runs: tuple[SkillRun, ...]
    total: int


@dataclass(frozen=True)
class SkillStatistics:
    name: str
    versions: tuple[SkillVersionStatistics, ...]
    suggested_rules: tuple[SuggestedRule, ...] = field(metadata=alias("offered_rules"))
    unreadable_record_count: int = field(metadata=alias("unreadable_records"))

    def __str__(self) -> str:
        lines = [
            f"{version.version}: runs {version.run_count}; measured {version.measured}; "
            f"self-reported {version.reported}; "
            f"unmarked {version.no_outcome_count}"
            + ("" if version.median_seconds is None else f"; median {version.median_seconds} s")
            for version in self.versions
        ] or [f"{self.name} has no runs."]
        if self.suggested_rules:
            lines.append(f"Failure notes to add as rules, with `loomwork skill rule {self.name} TEXT`:")
            lines += [f"- ({rule.failure_count}) {rule.note}" for rule in self.suggested_rules]
        if self.unreadable_record_count:
            lines.append(
                f"Skipped records (corrupt, or from a newer Loomwork): {self.unreadable_record_count}."
            )
        return "\n".join(lines)


def run(
    library: Library,
    skill: SkillSpec,
    *,
    input: RunInputs = (),
    agent: Annotated[str, "The agent that runs the skill, such as claude-code"] = "unknown",
    text: Annotated[bool, "Return the instructions too"] = True,
    push: PushFlag = True,
) -> SkillRunStartResult:
    """Start a run of a skill, and get its instructions. The linked version is used, or else the newest."""
    split_skill_specifier(skill)  # Reject an invalid specifier before contacting the remote.
    warnings = library.fetch_remote(use_long_timeout=False) if push else []
    resolved_skill = resolve_skill(library, skill)
    is_shared = push and library.load_settings().is_sharing_runs
    start_event = library.run_log.record_start(
        resolved_skill.name, resolved_skill.label, agent, input, is_private=not is_shared
    )
    if is_shared and not warnings:
        warnings = library.push_pending(is_fetched=True)
    newer_version = (
        find_newer_version(library, resolved_skill.name, resolved_skill.label)
        if resolved_skill.version
        else None
    )
    body = format_excerpt(resolved_skill.skill.body, MAX_INSTRUCTIONS_LENGTH) if text else ""
    return SkillRunStartResult(
        start_event.run_id,
        resolved_skill.name,
        resolved_skill.label,
        str(resolved_skill.path),
        newer_version,
        tuple(warnings),
        body,
    )


def mark(
    library: Library,
    run_id: Annotated[str, "The id that `run` returned"],
    outcome: Annotated[SkillRunOutcome, "The outcome of the run"],
    *,
    note: Annotated[str, "For a failure, the rule that would have prevented it"] = "",
    input: RunInputs = (),
    output: Annotated[Sequence[str], "An output of the run: a file path or text"] = (),
    push: PushFlag = True,
) -> SkillRunMarkResult:
    """Record a run's self-reported outcome. Marking the run again replaces the outcome."""
    is_shared = push and library.load_settings().is_sharing_runs
    event = library.run_log.record_outcome(
        run_id, outcome, OutcomeSource.SELF, note=note, inputs=input, outputs=output, is_private=not is_shared
    )
    warnings = [] if event.is_private else library.push_pending()
    return SkillRunMarkResult(
        event.run_id, event.skill, event.version, outcome, event.duration_ms, tuple(warnings)
    )


def runs(
    library: Library,
    skill: SkillSpec,
    *,
    outcome: Annotated[SkillRunOutcome | None, "Only include runs with this outcome"] = None,
    limit: Limit = 10,
) -> SkillRunList:
    """List a skill's runs, including the team's, newest first."""
    validate_limit(limit)
    name, version = split_skill_specifier(skill)
    matching_runs = [
        skill_run
        for skill_run in reversed(_load_runs(library, name)[0])
        if version in ("", skill_run.version)
        and outcome in (None, skill_run.result and skill_run.result.outcome)
    ]
    return SkillRunList(tuple(matching_runs[:limit]), len(matching_runs))


def stats(library: Library, skill: SkillName, *, limit: Limit = 10) -> SkillStatistics:
    """Show each version's measured and self-reported success rates, and rules suggested by failures."""
    validate_limit(limit)
    name = split_skill_specifier(skill)[0]
    skill_runs, unreadable_count = _load_runs(library, name)
    latest = find_latest_version(library.registry.list_published_versions(name))
    published_at = datetime.fromisoformat(library.registry.read_metadata(latest).date) if latest else None
    skill_body = resolve_skill(library, str(latest or name)).skill.body if latest or not skill_runs else ""
    suggestions = suggest_rules(skill_runs, latest.label if latest else "", published_at, skill_body)
    return SkillStatistics(
        name,
        tuple(compute_version_statistics(skill_runs)[:limit]),
        tuple(suggestions[:limit]),
        unreadable_count,
    )


def _load_runs(library: Library, name: str) -> tuple[list[SkillRun], int]:
    return parse_runs(
        [*library.run_log.read_skill_lines(name), *read_remote_run_lines(library.registry, name)]
    )
