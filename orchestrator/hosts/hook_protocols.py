"""Each host's hook protocol: event names, payload fields and response format."""

import json
import os
import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple


class HostHookEvent(StrEnum):
    START = "start"
    PROMPT = "prompt"
    EDIT = "edit"
    EDITED = "edited"  # for hosts that can add a warning only to a tool's result
    STOP = "stop"


class HostHookDecision(NamedTuple):
    text: str = ""
    is_blocking: bool = False  # denies the edit, or prevents the agent from stopping


class HostHookResponse(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0


class HostHookProtocol(NamedTuple):
    event_names: Mapping[HostHookEvent, str]
    edit_tool_pattern: str  # a regular expression for the names of the tools that edit files
    format_response: Callable[[HostHookEvent, HostHookDecision], HostHookResponse]


class HostHookPayload:
    """A hook's JSON input. Field names differ between hosts but never conflict, so each name is tried."""

    def __init__(self, fields: Any) -> None:
        self._fields = fields

    @property
    def session_id(self) -> str:
        return self._get_first_string("conversation_id session_id sessionId trajectory_id taskId")

    @property
    def directory(self) -> str:
        directory = self._get_first_string("workspace_roots.0 workspaceRoots.0 cwd")
        return directory or os.environ.get("DEVIN_PROJECT_DIR") or os.getcwd()

    @property
    def prompt(self) -> str:
        prompt = self._get_first_string("prompt tool_info.user_prompt userPromptSubmit.prompt")
        return prompt or os.environ.get("USER_PROMPT", "")

    @property
    def tool_name(self) -> str:
        return self._get_first_string("tool_name preToolUse.toolName")

    @property
    def files(self) -> list[str]:
        file_path = self._get_first_string(
            "tool_input.file_path tool_input.filePath tool_input.path tool_input.notebook_path "
            "tool_info.file_path preToolUse.parameters.path"
        )
        patch = self._get_first_string("tool_input.command tool_input.patchText tool_input.input")
        return [file_path] if file_path else re.findall(r"^\*\*\* \w+ File: (.+)", patch, re.MULTILINE)

    @property
    def last_reply(self) -> str:
        return self._get_first_string(
            "last_assistant_message prompt_response assistant_response tool_info.response"
        )

    @property
    def is_from_cursor(self) -> bool:
        return bool(self._get_first_string("cursor_version"))

    @property
    def was_interrupted(self) -> bool:
        return self._get_first_string("status") in ("aborted", "error")

    def _get_first_string(self, paths: str) -> str:
        """Return the first non-empty string at one of the space-separated dotted `paths`, or ""."""
        for path in paths.split():
            value = self._fields
            try:
                for key in path.split("."):
                    value = value[0 if key == "0" else key]
            except LookupError, TypeError:
                continue
            if value and isinstance(value, str):
                return value
        return ""


def _build_json_response(**fields: object) -> HostHookResponse:
    return HostHookResponse(json.dumps(fields))


def _build_hook_specific_response(event_name: str, **fields: str) -> HostHookResponse:
    return _build_json_response(hookSpecificOutput={"hookEventName": event_name, **fields})


def _format_claude_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    name = _DEFAULT_EVENT_NAMES[event]
    if not decision.is_blocking:
        return _build_hook_specific_response(name, additionalContext=decision.text)
    if event is HostHookEvent.EDIT:
        return _build_hook_specific_response(
            name, permissionDecision="deny", permissionDecisionReason=decision.text
        )
    return _build_json_response(decision="block", reason=decision.text)


def _format_vscode_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    """Repeat the fields: Copilot reads them at the top level, and VS Code's Local harness nested."""
    if not decision.is_blocking:
        fields = {"additionalContext": decision.text}
    elif event is HostHookEvent.EDIT:
        fields = {"permissionDecision": "deny", "permissionDecisionReason": decision.text}
    else:
        fields = {"decision": "block", "reason": decision.text}
    return _build_json_response(
        **fields, hookSpecificOutput={"hookEventName": _DEFAULT_EVENT_NAMES[event], **fields}
    )


def _format_devin_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    if decision.is_blocking:
        return _build_json_response(decision="block", reason=decision.text)
    return _build_hook_specific_response(
        HOOK_PROTOCOLS["devin"].event_names[event], additionalContext=decision.text
    )


def _format_gemini_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    if decision.is_blocking:
        return _build_json_response(decision="deny", reason=decision.text)
    return _build_hook_specific_response(
        HOOK_PROTOCOLS["gemini"].event_names[event], additionalContext=decision.text
    )


def _format_cursor_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    if event is HostHookEvent.EDIT:
        return _build_json_response(
            permission="deny", agent_message=decision.text, user_message=decision.text
        )
    return _build_json_response(
        **{"followup_message" if event is HostHookEvent.STOP else "additional_context": decision.text}
    )


def _format_cline_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    is_denied = decision.is_blocking and event is HostHookEvent.EDIT
    return _build_json_response(
        cancel=is_denied, contextModification=decision.text, errorMessage=decision.text * is_denied
    )


def _format_exit_code_response(event: HostHookEvent, decision: HostHookDecision) -> HostHookResponse:
    is_denied = decision.is_blocking and event is HostHookEvent.EDIT
    return (
        HostHookResponse(stderr=decision.text, exit_code=2) if is_denied else HostHookResponse(decision.text)
    )


# Each argument is the host's name for that event, or "" if the host has no such hook.
def _map_event_names(start: str, prompt: str, edit: str, edited: str, stop: str) -> dict[HostHookEvent, str]:
    return {
        event: name
        for event, name in zip(HostHookEvent, (start, prompt, edit, edited, stop), strict=True)
        if name
    }


_DEFAULT_EVENT_NAMES = _map_event_names("SessionStart", "UserPromptSubmit", "PreToolUse", "", "Stop")
HOOK_PROTOCOLS = {
    "claude": HostHookProtocol(
        _DEFAULT_EVENT_NAMES, "Edit|Write|MultiEdit|NotebookEdit", _format_claude_response
    ),
    "codex": HostHookProtocol(_DEFAULT_EVENT_NAMES, "apply_patch|Edit|Write", _format_claude_response),
    "cursor": HostHookProtocol(
        _map_event_names("sessionStart", "beforeSubmitPrompt", "preToolUse", "postToolUse", "stop"),
        "Write|Delete",
        _format_cursor_response,
    ),
    "gemini": HostHookProtocol(
        _map_event_names("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"),
        "write_file|replace",
        _format_gemini_response,
    ),
    "opencode": HostHookProtocol(
        {event: event for event in HostHookEvent},
        "edit|write|multiedit|apply_patch",
        _format_exit_code_response,
    ),
    "vscode": HostHookProtocol(
        _DEFAULT_EVENT_NAMES,
        "Edit|Write|editFiles|create_file|(multi_)?replace_string_in_file|insert_edit_into_file|apply_patch",
        _format_vscode_response,
    ),
    "devin": HostHookProtocol(
        _map_event_names("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"),
        "edit|write|apply_patch|notebook_edit",
        _format_devin_response,
    ),
    "windsurf": HostHookProtocol(
        _map_event_names("", "pre_user_prompt", "pre_write_code", "", "post_cascade_response"),
        "",
        _format_exit_code_response,
    ),
    "cline": HostHookProtocol(
        _map_event_names("TaskStart", "UserPromptSubmit", "PreToolUse", "", "TaskComplete"),
        "write_to_file|replace_in_file|apply_patch|editor",
        _format_cline_response,
    ),
    "kiro": HostHookProtocol(
        _DEFAULT_EVENT_NAMES, "fs_write|fs_append|str_replace|delete_file|write", _format_exit_code_response
    ),
}
