"""The edit guard's state: its mode, and when a task was last classified. Hooks read it before each edit."""

import os
import time
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from loomwork.orchestrator.workflow.state_file import JsonStateFile

_MAX_RECORDED_LOOKUPS = 200
# The keys in protocol.json that differ from the field names of `EditGuardState`.
_MODE_KEY, _MEMORY_HITS_KEY, _SESSION_COUNT_KEY = "guard", "hits", "sessions"
_FIELD_NAMES_BY_KEY = {
    _MODE_KEY: "mode",
    _MEMORY_HITS_KEY: "memory_hits",
    _SESSION_COUNT_KEY: "session_count",
}


class GuardMode(StrEnum):
    OFF = "off"
    WARN = "warn"
    BLOCK = "block"


class EditGuardState(NamedTuple):
    mode: GuardMode = GuardMode.WARN
    classified_at: float = 0
    phases: tuple[str, ...] = ()  # of the most recently classified task
    memory_hits: tuple[bool, ...] = ()  # for each recent task, whether memory had a relevant fact
    session_count: int = 0


class EditGuard:
    def __init__(self, project_directory: Path) -> None:
        self._state_file = JsonStateFile.from_project(project_directory, "protocol")

    def read_state(self) -> EditGuardState:
        state = self._state_file.read_state()
        return EditGuardState(**{_FIELD_NAMES_BY_KEY.get(key, key): value for key, value in state.items()})

    def set_mode(self, mode: GuardMode) -> None:
        with self._state_file.edit_state() as state:
            state[_MODE_KEY] = mode

    def record_classification(self, phases: tuple[str, ...], *, has_relevant_fact: bool) -> None:
        with self._state_file.edit_state() as state:
            memory_hits = [*state.get(_MEMORY_HITS_KEY, ()), has_relevant_fact][-_MAX_RECORDED_LOOKUPS:]
            state |= {"classified_at": time.time(), "phases": phases, _MEMORY_HITS_KEY: memory_hits}

    def record_session(self) -> None:
        with self._state_file.edit_state() as state:
            state[_SESSION_COUNT_KEY] = state.get(_SESSION_COUNT_KEY, 0) + 1


def is_inside_run(directory: Path) -> bool:
    """Return True inside a run, whose agents load the user's settings but must not get its hooks or tools.

    Some hosts forward no environment variables to a server, so a pooled worktree is also detected by path.
    """
    parts = directory.parts
    # A pooled worktree is under projects/PROJECT/pool, in a directory named `tree`.
    is_pooled = any(
        ancestor == "projects" and descendant == "pool"
        for ancestor, descendant in zip(parts, parts[2:], strict=False)
    )
    return (is_pooled and "tree" in parts) or any(name.startswith("_LOOMWORK_RUN_") for name in os.environ)
