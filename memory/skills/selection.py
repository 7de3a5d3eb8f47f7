"""Select the skill for a task, and truncate its text to fit in a briefing."""

from itertools import islice

from loomwork.memory.skills.catalog import (
    SkillCatalog,
    SkillCatalogEntry,
    SkillKind,
    SkillOrigin,
    query_skill_catalog,
)
from loomwork.memory.skills.format.sections import RULES_SECTION_TITLE, find_section
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import ResolvedSkill, ensure_external_path, resolve_entry
from loomwork.memory.skills.matching import SkillCandidate, find_best_match, find_skill_mentions
from loomwork.workers.base.text import strip_control_sequences

_MAX_CANDIDATES = 40
_MAX_TASK_LENGTH = 20_000
_MIN_BODY_CHARACTERS = 200
_TRUNCATION_NOTICE = "\n\n[Truncated: read SKILL.md in that directory for the rest.]\n\n"


def select_skill_for_task(
    library: Library, task: str, max_characters: int
) -> tuple[ResolvedSkill, str] | None:
    entry, is_mentioned = query_skill_catalog(
        library, lambda catalog: _find_entry_for_task(catalog, task[:_MAX_TASK_LENGTH])
    )
    if not entry:
        return None
    resolved_skill = resolve_entry(library, entry)
    if resolved_skill.skill.is_model_invocation_disabled and not is_mentioned:
        return None
    heading = (
        f"The skill {resolved_skill.name} ({resolved_skill.label}) is meant for work like this. "
        "Follow it where it applies. "
        f"Its files, to read and not to change, are in {ensure_external_path(library, resolved_skill)}. "
        "This use of it is recorded for you.\n\n"
    )
    remaining_characters = max_characters - len(heading)
    if remaining_characters < _MIN_BODY_CHARACTERS:
        return None
    body = strip_control_sequences(resolved_skill.skill.body)
    return resolved_skill, heading + _truncate_body(body, remaining_characters)


def _find_entry_for_task(catalog: SkillCatalog, task: str) -> tuple[SkillCatalogEntry | None, bool]:
    """Return the matching entry or None, and whether `task` mentions it by name."""
    if mentioned_entry := next(filter(None, map(catalog.find_entry, find_skill_mentions(task))), None):
        return mentioned_entry, True
    non_draft_entries = (
        entry
        for entry in catalog.search_entries(task, SkillKind.SKILL, include_body=False)
        if entry.origin != SkillOrigin.DRAFT
    )
    entries_by_candidate = {
        SkillCandidate(entry.name, entry.description): entry
        for entry in islice(non_draft_entries, _MAX_CANDIDATES)
    }
    best_match = find_best_match(task, entries_by_candidate)
    return (entries_by_candidate[best_match] if best_match else None), False


def _truncate_body(body: str, max_characters: int) -> str:
    """Truncate `body`, reserving up to half of `max_characters` for the rules section.

    That section contains the rules learned from failures, and would otherwise be cut because it is last.
    """
    if len(body) <= max_characters:
        return body
    max_characters -= len(_TRUNCATION_NOTICE)
    lines = body.split("\n")
    section = find_section(lines, RULES_SECTION_TITLE)
    start, end = (section.start, section.end) if section else (0, 0)
    rules = _truncate_at_line("\n".join(lines[start:end]), max_characters // 2)
    return (
        _truncate_at_line("\n".join(lines[:start] + lines[end:]), max_characters - len(rules))
        + _TRUNCATION_NOTICE
        + rules
    ).strip()


def _truncate_at_line(text: str, max_characters: int) -> str:
    if len(text) <= max_characters:
        return text
    prefix = text[:max_characters].rpartition("\n")[0] or text[:max_characters]
    return prefix.rpartition("```")[0] if prefix.count("```") % 2 else prefix
