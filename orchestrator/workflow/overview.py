"""Summarizes a project's memory usage and token savings."""

from dataclasses import dataclass, field

from loomwork.compress.storage.savings_report import compute_savings
from loomwork.memory.database.fact_queries import count_facts_and_summaries
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.project import Project
from loomwork.orchestrator.journal.usage import sum_run_tokens
from loomwork.orchestrator.workflow.edit_guard import EditGuard, GuardMode
from loomwork.orchestrator.workflow.project_profile import RULES_FILES, ProjectProfile
from loomwork.workers.base.serialization import alias

_MAX_RULES_BYTES = 30_000
_MIN_HIT_RATE = 0.2
_MIN_TASKS_FOR_WARNING = 5
_SAVINGS_WINDOW_DAYS = 30


@dataclass(frozen=True)
class ProjectOverview:
    indexed_file_count: int = field(metadata=alias("indexed_files"))
    fact_count: int = field(metadata=alias("facts"))
    session_count: int = field(metadata=alias("sessions"))
    summary_count: int = field(metadata=alias("summaries"))
    tokens_spent: int  # by this project's runs
    tokens_saved: int  # by compression, in all projects, in the last 30 days
    hit_rate: float | None  # the share of classified tasks for which memory had a fact
    guard_mode: GuardMode = field(metadata=alias("guard"))
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        hit_rate_text = (
            "" if self.hit_rate is None else f" Memory had a fact for {self.hit_rate:.0%} of recent tasks."
        )
        counts = (
            f"Project: {self.indexed_file_count:,} files, {self.fact_count:,} facts, "
            f"{self.session_count:,} sessions.{hit_rate_text}\n"
            f"Tokens: {self.tokens_spent:,} spent by runs, "
            f"{self.tokens_saved:,} saved in {_SAVINGS_WINDOW_DAYS} days."
        )
        return "\n".join([counts, *self.warnings])


def build_overview(project: Project, store: SqliteStore) -> ProjectOverview:
    guard_state = EditGuard(project.state_directory).read_state()
    root = project.repository.root
    hit_rate = (
        sum(guard_state.memory_hits) / len(guard_state.memory_hits) if guard_state.memory_hits else None
    )
    warnings = [
        f"{name} is {size // 1000} kB, and is loaded in every session. Move details into memory or the wiki."
        for name in RULES_FILES
        if (root / name).is_file() and (size := (root / name).stat().st_size) > _MAX_RULES_BYTES
    ]
    if len(guard_state.memory_hits) >= _MIN_TASKS_FOR_WARNING and (hit_rate or 0) < _MIN_HIT_RATE:
        warnings.append("Few recent tasks had a relevant fact in memory. Save decisions and pitfalls.")
    fact_count, summary_count = count_facts_and_summaries(store)
    return ProjectOverview(
        indexed_file_count=ProjectProfile.from_cache(project.repository, project.state_directory).file_count,
        fact_count=fact_count,
        session_count=guard_state.session_count,
        summary_count=summary_count,
        tokens_spent=sum_run_tokens(store),
        tokens_saved=compute_savings(_SAVINGS_WINDOW_DAYS).total.saved_tokens,
        hit_rate=hit_rate,
        guard_mode=GuardMode(guard_state.mode),
        warnings=tuple(warnings),
    )
