"""Operations that list, search and read skills and subagents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.skills.catalog import (
    SkillCatalog,
    SkillCatalogEntry,
    SkillKind,
    SkillOrigin,
    query_skill_catalog,
)
from loomwork.memory.skills.format.locations import INSTRUCTION_FILES
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_skill
from loomwork.memory.skills.operations.parameters import SkillSpec
from loomwork.memory.text.formatting import truncate_text
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

KindFilter = Annotated[SkillKind | None, "Only include skills, or only subagents"]

MAX_INSTRUCTIONS_LENGTH = 100_000
_MAX_ITEMS_SHOWN = 50


@dataclass(frozen=True)
class SkillListItem:
    name: str
    kind: SkillKind
    origin: SkillOrigin
    version: str | None
    description: str
    paths: tuple[str, ...]

    def __str__(self) -> str:
        tag = self.version or (self.kind if self.kind is SkillKind.SUBAGENT else self.origin)
        return f"{self.name} ({tag})  {truncate_text(self.description, 100)}"


@dataclass(frozen=True)
class SkillList:
    skills: tuple[SkillListItem, ...]
    has_more: bool

    def __str__(self) -> str:
        notice = ["More results exist: increase --limit."] if self.has_more else []
        return "\n".join([*map(str, self.skills), *notice]) or "No skills or subagents found."


@dataclass(frozen=True)
class SkillScanResult:
    skill_count: int = field(metadata=alias("skills"))
    subagent_count: int = field(metadata=alias("subagents"))
    duplicate_paths_by_name: dict[str, tuple[str, ...]] = field(metadata=alias("in_several_places"))
    load_errors_by_source: dict[str, str] = field(metadata=alias("unreadable"))


@dataclass(frozen=True)
class SkillInstructions:
    name: str
    version: str
    path: str
    description: str
    text: str

    def __str__(self) -> str:
        return f"{self.name} ({self.version}), in {self.path}\n{self.description}\n\n{self.text}"


def list_(library: Library, *, kind: KindFilter = None, limit: Limit = 50) -> SkillList:
    """List published skills, drafts, and the skills and subagents in the user's directories."""
    return query_skill_catalog(
        library,
        lambda catalog: _build_skill_list(
            (entry for entry in catalog.list_entries() if kind in (None, entry.kind)), limit
        ),
    )


def search(
    library: Library,
    query: Annotated[str, "A task or keywords"],
    *,
    kind: KindFilter = None,
    limit: Limit = 8,
) -> SkillList:
    """Search skills and subagents, most relevant first."""
    if not query.strip():
        raise InvalidRequestError(
            "The query is empty.", next_step="Pass a task or keywords, or list the skills instead."
        )
    return query_skill_catalog(
        library, lambda catalog: _build_skill_list(catalog.search_entries(query, kind), limit)
    )


def read(
    library: Library, skill: SkillSpec, *, kind: Annotated[SkillKind, "Skill or subagent"] = SkillKind.SKILL
) -> SkillInstructions:
    """Read a skill's instructions, without recording a run."""
    resolved_skill = resolve_skill(library, skill, kind)
    description = truncate_text(resolved_skill.skill.description, 2000)
    text = format_excerpt(resolved_skill.skill.body, MAX_INSTRUCTIONS_LENGTH)
    return SkillInstructions(
        resolved_skill.name, resolved_skill.label, str(resolved_skill.path), description, text
    )


def scan(
    library: Library,
    folders: Annotated[Sequence[str], "Skill directories, or their parents, to add to the search path"] = (),
) -> SkillScanResult:
    """Count the discovered skills and subagents, and list duplicate and unreadable ones."""
    for path in map(library.resolve_path, folders):
        if not any(any(path.glob(f"{depth}{name}")) for name in INSTRUCTION_FILES for depth in ("", "*/")):
            raise InvalidRequestError(
                f"There is no skill in {path}.", next_step="Pass a skill directory, or its parent."
            )
        with library.acquire_lock():
            library.register_directory(path, is_collection=True)

    def summarize_catalog(catalog: SkillCatalog) -> SkillScanResult:
        entries = catalog.list_entries()
        skill_count = sum(entry.kind is SkillKind.SKILL for entry in entries)
        duplicates = ((entry.name, entry.paths) for entry in entries if len(entry.paths) > 1)
        return SkillScanResult(
            skill_count=skill_count,
            subagent_count=len(entries) - skill_count,
            duplicate_paths_by_name=dict(islice(duplicates, _MAX_ITEMS_SHOWN)),
            load_errors_by_source=dict(islice(catalog.load_errors_by_source.items(), _MAX_ITEMS_SHOWN)),
        )

    return query_skill_catalog(library, summarize_catalog)


def _build_skill_list(entries: Iterable[SkillCatalogEntry], limit: int) -> SkillList:
    validate_limit(limit)
    items = [
        SkillListItem(
            entry.name,
            entry.kind,
            entry.origin,
            entry.version.label if entry.version else None,
            truncate_text(entry.description, 300),
            entry.paths,
        )
        for entry in islice(entries, limit + 1)
    ]
    return SkillList(tuple(items[:limit]), len(items) > limit)
