"""The skill functions that a Loomwork run calls. Both block, and neither contacts the remote registry."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loomwork.memory.skills.format import locations
from loomwork.workers.base.errors import LoomworkError


@dataclass(frozen=True)
class SkillBriefing:
    name: str
    version: str
    run_id: str
    text: str


def build_skill_briefing(
    directory: Path, task: str, *, agent: str, max_characters: int = 6000
) -> SkillBriefing | None:
    """Select the skill for `task`, whose first line is its title, and record the start of a skill run.

    Return None if no skill matches. Skills are optional, so an unreadable library also returns None;
    `loomwork skill list` reports the cause.
    """
    search_directories = [
        locations.get_library_directory(),
        *locations.list_skill_directories(locations.find_project_root(directory)),
    ]
    if not any(map(os.path.isdir, search_directories)):
        return None
    from loomwork.memory.skills.library import Library
    from loomwork.memory.skills.selection import select_skill_for_task

    with suppress(LoomworkError, OSError):
        library = Library(directory)
        if selection := select_skill_for_task(library, task, max_characters):
            resolved_skill, text = selection
            title, is_private = task.strip().partition("\n")[0], not library.load_settings().is_sharing_runs
            start_event = library.run_log.record_start(
                resolved_skill.name, resolved_skill.label, agent, [title], is_private=is_private
            )
            return SkillBriefing(resolved_skill.name, resolved_skill.label, start_event.run_id, text)
    return None


def record_skill_verdict(run_id: str, *, passed: bool, note: str = "") -> None:
    """Record the grader's verdict for the skill run `run_id`. A later verdict replaces an earlier one."""
    from loomwork.memory.skills.storage.records import OutcomeSource, SkillRunLog, SkillRunOutcome

    with suppress(LoomworkError, OSError):
        outcome = SkillRunOutcome.SUCCEEDED if passed else SkillRunOutcome.FAILED
        SkillRunLog(locations.get_library_directory()).record_outcome(
            run_id, outcome, OutcomeSource.GRADER, note=note
        )
