"""Dispatches hook events, and tracks the state of each host session."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from loomwork.orchestrator.hosts.hook_protocols import (
    HOOK_PROTOCOLS,
    HostHookDecision,
    HostHookEvent,
    HostHookPayload,
)
from loomwork.orchestrator.workflow.edit_guard import EditGuard, GuardMode, is_inside_run
from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory

# Keys in a session's state file.
_STATE_DIRECTORY_KEY = "folder"  # the project's state directory, or "" outside a project
_START_TIME_KEY = "began"
_TASK_START_TIME_KEY = "task_began"
_EDITED_PATHS_KEY = "files"
_EDIT_COUNT_KEY = "edits"
_HAS_UNSAVED_EDITS_KEY = "has_news"  # whether a file was edited since the last checkpoint
_WARNED_TASK_KEY = "warned_of"  # the start time of the last task that got the classification warning

_RETENTION_SECONDS = 30 * 86_400
_MIN_NEW_TASK_WORDS = 6  # a shorter prompt, such as "yes, go ahead", continues the previous task
_REMINDER_EDIT_THRESHOLD = 3
_MAX_TRACKED_FILES = 20
_UNCLASSIFIED_MESSAGE = (
    "Loomwork: this task has not been classified. Call the classify_task tool with the user's request "
    "(or run `loomwork workflow classify REQUEST`)"
)
_REMINDER_MESSAGE = (
    "Loomwork: this session has edited files and saved no fact. If you learned something that the code "
    "does not show (a decision, a constraint, a pitfall), save it with memory_save. Otherwise just finish."
)


def handle_event(host: str, event: HostHookEvent, payload: HostHookPayload) -> HostHookDecision:
    directory = Path(payload.directory)
    if is_inside_run(directory):
        return HostHookDecision()
    session_name = re.sub(r"\W", "-", payload.session_id or f"{host}{directory}")[-100:]
    state_file = JsonStateFile(get_state_directory() / "hosts" / "sessions" / f"{session_name}.json")
    if not state_file.path.parent.exists():
        ensure_private_directory("hosts")
    with state_file.edit_state() as state:
        if not state or (event is HostHookEvent.START and not state[_STATE_DIRECTORY_KEY]):
            state |= _create_session_state(host, directory, state_file.path.parent)
        # VS Code runs Claude Code's hooks as well as its own, and only one of them should respond.
        is_duplicate_event = state["host"] != host and event not in (HostHookEvent.EDIT, HostHookEvent.EDITED)
        if not state[_STATE_DIRECTORY_KEY] or is_duplicate_event:
            return HostHookDecision()
        handler = _HostSessionHandler(host, state, payload)
        if event in (HostHookEvent.EDIT, HostHookEvent.EDITED):
            return handler.handle_edit(event)
        return {
            HostHookEvent.START: handler.handle_start,
            HostHookEvent.PROMPT: handler.handle_prompt,
            HostHookEvent.STOP: handler.handle_stop,
        }[event]()


def _create_session_state(host: str, directory: Path, sessions_directory: Path) -> dict[str, Any]:
    """Resolve the project once, so that later events need not run git."""
    from loomwork.memory.project import Project

    now = time.time()
    for session_file in sessions_directory.glob("*.json"):
        with suppress(FileNotFoundError):
            if now - session_file.stat().st_mtime > _RETENTION_SECONDS:
                session_file.unlink()
                session_file.with_suffix(".lock").unlink()
    try:
        project = Project.containing(directory)
    except InvalidRequestError:
        return {"host": host, _STATE_DIRECTORY_KEY: ""}
    EditGuard(project.state_directory).record_session()
    project_paths = {_STATE_DIRECTORY_KEY: str(project.state_directory), "root": str(project.repository.root)}
    return project_paths | {
        "host": host,
        _START_TIME_KEY: now,
        _TASK_START_TIME_KEY: now,
        "request": "",
        _EDITED_PATHS_KEY: [],
        _EDIT_COUNT_KEY: 0,
    }


class _HostSessionHandler:
    def __init__(self, host: str, state: dict[str, Any], payload: HostHookPayload) -> None:
        self._host, self._state, self._payload = host, state, payload
        self._state_directory, self._root = Path(state[_STATE_DIRECTORY_KEY]), Path(state["root"])

    def handle_start(self) -> HostHookDecision:
        from loomwork.orchestrator.hosts.session.checkpoints import build_session_briefing

        return HostHookDecision(build_session_briefing(self._host, self._root))

    def handle_prompt(self) -> HostHookDecision:
        from loomwork.memory.wiki import Wiki
        from loomwork.orchestrator.workflow.sanitization import sanitize_line

        # Hosts also send their own notices as prompts, wrapped in XML tags.
        request = sanitize_line(self._payload.prompt, 160)
        if (
            request
            and request != sanitize_line(_REMINDER_MESSAGE, 160)
            and not re.match(r"<[\w-]+>", request)
        ):
            if len(request.split()) >= _MIN_NEW_TASK_WORDS or not self._state["request"]:
                self._state |= {_TASK_START_TIME_KEY: time.time(), "request": request}
            Wiki(self._state_directory / "wiki").append_log_entry("turn", request)
        return HostHookDecision()

    def handle_edit(self, event: HostHookEvent) -> HostHookDecision:
        paths = [Path(os.path.realpath(Path(self._payload.directory, name))) for name in self._payload.files]
        project_files = [
            path
            for path in paths
            if path.is_relative_to(self._root) or path.is_relative_to(self._state_directory)
        ]
        if paths and not project_files:  # for example, the host's own plans and notes
            return HostHookDecision()
        guard_state = EditGuard(self._state_directory).read_state()
        is_unclassified = guard_state.classified_at < self._state[_TASK_START_TIME_KEY]
        if is_unclassified and guard_state.mode == GuardMode.BLOCK and event is HostHookEvent.EDIT:
            return HostHookDecision(f"{_UNCLASSIFIED_MESSAGE}, then make this edit again.", is_blocking=True)
        # If the host has an EDITED event, the edit is counted and warned about then.
        if event is HostHookEvent.EDIT and HostHookEvent.EDITED in HOOK_PROTOCOLS[self._host].event_names:
            return HostHookDecision()
        relative_paths = (str(path).removeprefix(f"{self._root}/") for path in project_files)
        edited_paths = list(dict.fromkeys([*self._state[_EDITED_PATHS_KEY], *relative_paths]))
        self._state |= {
            _EDITED_PATHS_KEY: edited_paths[:_MAX_TRACKED_FILES],
            _EDIT_COUNT_KEY: self._state[_EDIT_COUNT_KEY] + 1,
            _HAS_UNSAVED_EDITS_KEY: True,
        }
        was_warned = self._state.get(_WARNED_TASK_KEY) == self._state[_TASK_START_TIME_KEY]
        if is_unclassified and guard_state.mode == GuardMode.WARN and not was_warned:
            self._state[_WARNED_TASK_KEY] = self._state[_TASK_START_TIME_KEY]
            return HostHookDecision(f"{_UNCLASSIFIED_MESSAGE} before your next edit.")
        return HostHookDecision()

    def handle_stop(self) -> HostHookDecision:
        state = self._state
        if not state.pop(_HAS_UNSAVED_EDITS_KEY, False):
            return HostHookDecision()
        from loomwork.orchestrator.hosts.session.checkpoints import save_checkpoint

        has_saved_fact = save_checkpoint(
            self._root,
            host=state["host"],
            start_time=state[_START_TIME_KEY],
            request=state["request"],
            edited_paths=state[_EDITED_PATHS_KEY],
            last_reply=self._payload.last_reply,
        )
        is_reminder_due = state[_EDIT_COUNT_KEY] >= _REMINDER_EDIT_THRESHOLD and not state.get("was_reminded")
        is_guard_enabled = EditGuard(self._state_directory).read_state().mode != GuardMode.OFF
        if has_saved_fact or self._payload.was_interrupted or not (is_reminder_due and is_guard_enabled):
            return HostHookDecision()
        state["was_reminded"] = True
        return HostHookDecision(_REMINDER_MESSAGE, is_blocking=True)
