"""Converts an agent's log to a transcript of its messages and tool calls.

Each event is recognized by its shape, so a command agent that wraps a preset's program also has a transcript.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from loomwork.workers.agents.adapters.codex_events import strip_shell_wrapper
from loomwork.workers.agents.adapters.event_parser import get_action_subject
from loomwork.workers.base.text import collapse_whitespace

_MAX_SUBJECT_LENGTH = 300
# The start of an event line of a preset, which is cut short if the log is truncated or still being written.
_EVENT_START = re.compile(r'\{"(?:type|loomwork)":')


class TranscriptEntryKind(StrEnum):
    MESSAGE = "message"
    REASONING = "reasoning"
    TOOL_CALL = "tool_call"
    ERROR = "error"
    OUTPUT = "output"  # lines that are not events, such as stderr


@dataclass
class TranscriptEntry:
    kind: TranscriptEntryKind
    text: str  # for a tool call, its main argument on one line
    tool: str = ""
    arguments: str = ""  # empty if `text` contains all of them
    result: str | None = None  # None until the call returns, or if the agent does not report results
    is_error: bool = False


class TranscriptParser:
    def __init__(self) -> None:
        self.entries: list[TranscriptEntry] = []
        self.has_events = False
        self._calls_by_id: dict[str, TranscriptEntry] = {}
        self._has_plugin_actions = False

    def feed_lines(self, text: str) -> None:
        for line in text.split("\n"):
            try:
                event = json.loads(line) if line.startswith("{") else None
            except ValueError, RecursionError:
                event = None
            if isinstance(event, dict) and self._handle_event(event):
                self.has_events = True
            elif line.strip() and not (self.has_events and (event or _EVENT_START.match(line))):
                self.entries.append(TranscriptEntry(TranscriptEntryKind.OUTPUT, line))

    def _handle_event(self, event: dict[str, Any]) -> bool:
        return any(
            handle_event(event)
            for handle_event in (
                self._handle_claude_event,
                self._handle_codex_event,
                self._handle_copilot_event,
                self._handle_gemini_event,
                self._handle_opencode_event,
                self._handle_loomwork_event,
            )
        )

    def _handle_claude_event(self, event: dict[str, Any]) -> bool:
        match event:
            case {"type": "assistant" | "user" as role, "message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "text", "text": str(text)} if role == "assistant":
                            self._add_text(text, is_error="error" in event)
                        case {"type": "thinking", "thinking": str(text)}:
                            self._add_text(text, TranscriptEntryKind.REASONING)
                        case {"type": "tool_use", "id": str(call_id), "name": str(tool)}:
                            self._start_call(call_id, tool, block.get("input"))
                        case {"type": "tool_result", "tool_use_id": str(call_id)}:
                            self._finish_call(call_id, block.get("content"), bool(block.get("is_error")))
            case {"type": "system", "subtype": "api_retry", "error": str(error)}:
                self._add_text(f"Retrying the model request: {error}", is_error=True)
            case {"type": "result", "is_error": True, "errors": list(errors)}:
                self._add_text("\n".join(map(str, errors)), is_error=True)
            case {"type": "system", "subtype": "init", "session_id": _}:
                pass
            case _:
                return False
        return True

    def _handle_codex_event(self, event: dict[str, Any]) -> bool:
        match event:
            case {"type": "item.started" | "item.completed" as stage, "item": {"id": str(item_id)} as item}:
                self._handle_codex_item(item_id, item, is_completed=stage == "item.completed")
            case {"type": "error", "message": str(text)} | {
                "type": "turn.failed",
                "error": {"message": str(text)},
            } if self.has_events:
                self._add_text(text, is_error=True)
            case {"type": "thread.started", "thread_id": _}:
                self._calls_by_id.clear()  # each invocation numbers its items from 0
            case _:
                return False
        return True

    def _handle_codex_item(self, item_id: str, item: dict[str, Any], *, is_completed: bool) -> None:
        result: Any = None
        match item:
            case {"type": "agent_message", "text": str(text)} if is_completed:
                self._add_text(text)
            case {"type": "reasoning", "text": str(text)} if is_completed:
                self._add_text(text, TranscriptEntryKind.REASONING)
            case {"type": "error", "message": str(text)}:
                self._add_text(text, is_error=True)
            case {"command": str(command)}:
                self._start_call(item_id, "shell", {"command": strip_shell_wrapper(command)})
                result = item.get("aggregated_output")
            case {"type": "mcp_tool_call", "tool": str(tool)}:
                self._start_call(item_id, tool, item.get("arguments"))
                result = item.get("error") or item.get("result")
            case {"changes": list(changes)}:
                paths = (str(change.get("path")) for change in changes if isinstance(change, dict))
                self._start_call(item_id, "edit", {"file_path": " ".join(paths)})
            case {"type": "web_search", "query": str(query)}:
                self._start_call(item_id, "web_search", {"query": query})
        if is_completed:
            self._finish_call(item_id, result, item.get("status") in ("failed", "declined"))

    def _handle_copilot_event(self, event: dict[str, Any]) -> bool:
        data: Any = event.get("data")
        match event.get("type"), data:
            case "assistant.message", {"content": str(text)}:
                self._add_text(text)
            case "assistant.reasoning", {"content": str(text)}:
                self._add_text(text, TranscriptEntryKind.REASONING)
            case "tool.execution_start", {"toolCallId": str(call_id), "toolName": str(tool)}:
                self._start_call(call_id, tool, data.get("arguments"))
            case "tool.execution_complete", {"toolCallId": str(call_id), "result": {"content": text}}:
                self._finish_call(call_id, text, not data.get("success"))
            case "tool.execution_complete", {"toolCallId": str(call_id)}:
                self._finish_call(call_id, data.get("error"), not data.get("success"))
            case ("session.error", {"message": str(text)}) | (
                "model.call_failure",
                {"errorMessage": str(text)},
            ):
                self._add_text(text, is_error=True)
            case str(event_type), dict() if event_type.startswith("session."):
                pass
            case _:
                return False
        return True

    def _handle_gemini_event(self, event: dict[str, Any]) -> bool:
        match event:
            case {"type": "message", "role": "assistant", "content": str(delta)}:
                if self.entries and self.entries[-1].kind is TranscriptEntryKind.MESSAGE:
                    self.entries[-1].text += delta
                else:
                    self._add_text(delta)
            case {"type": "tool_use", "tool_id": str(call_id), "tool_name": str(tool)}:
                self._start_call(call_id, tool, event.get("parameters"))
            case {"type": "tool_result", "tool_id": str(call_id), "status": status}:
                self._finish_call(call_id, event.get("output") or event.get("error"), status != "success")
            case {"type": "result", "status": "error", "error": {"message": str(text)}}:
                self._add_text(text, is_error=True)
            case {"type": "init", "session_id": _}:
                pass
            case _:
                return False
        return True

    def _handle_opencode_event(self, event: dict[str, Any]) -> bool:
        match event:
            case {"type": "text", "part": {"text": str(text)}}:
                self._add_text(text)
            case {"type": "reasoning", "part": {"text": str(text)}}:
                self._add_text(text, TranscriptEntryKind.REASONING)
            case {"type": "tool_use", "part": {"tool": str(tool), "state": dict(state)}}:
                call_id = _identify_call(tool, state.get("input"))
                self._start_call(call_id, tool, state.get("input"))
                self._finish_call(call_id, state.get("error") or state.get("output"), "error" in state)
            case {"type": "error", "error": {"name": str(name), "data": dict(details)}}:
                self._add_text(str(details.get("message", name)), is_error=True)
            case {"type": "step_start", "sessionID": _}:
                pass
            case _:
                return False
        return True

    def _handle_loomwork_event(self, event: dict[str, Any]) -> bool:
        """Handle an event of the opencode plugin or of the ACP client."""
        match event:
            case {"loomwork": "action", "tool": str(tool), "input": arguments}:
                if not self._has_plugin_actions and self.entries[-1:] == [
                    TranscriptEntry(TranscriptEntryKind.TOOL_CALL, "", tool)
                ]:
                    self.entries.pop()  # the ACP client reported this call first
                self._has_plugin_actions = True
                call_id = _identify_call(tool, arguments)
                self._calls_by_id.pop(call_id, None)
                self._start_call(call_id, tool, arguments)
            # With the plugin, the ACP client's event would repeat the call, without its arguments.
            case {"loomwork": "action", "tool": str(tool)} if not self._has_plugin_actions:
                self.entries.append(TranscriptEntry(TranscriptEntryKind.TOOL_CALL, "", tool))
            case {"loomwork": "retry", "message": str(text)}:
                self._add_text(f"Retrying the model request: {text}", is_error=True)
            case {"loomwork": "end", "text": str(text)}:
                self._add_text(text)
                self._add_text(str(event.get("error") or ""), is_error=True)
        return "loomwork" in event

    def _add_text(
        self, text: str, kind: TranscriptEntryKind = TranscriptEntryKind.MESSAGE, *, is_error: bool = False
    ) -> None:
        entry = TranscriptEntry(TranscriptEntryKind.ERROR if is_error else kind, text)
        if text.strip() and [entry] != self.entries[-1:]:  # an error may be reported by two events
            self.entries.append(entry)

    def _start_call(self, call_id: str, tool: str, arguments: Any) -> None:
        """Add a tool call, unless the call `call_id` is already in progress."""
        if call_id not in self._calls_by_id:
            subject = collapse_whitespace(get_action_subject(arguments))[:_MAX_SUBJECT_LENGTH]
            has_only_subject = isinstance(arguments, dict) and list(arguments.values()) == [subject]
            arguments_text = "" if has_only_subject else _format_value(arguments)
            entry = TranscriptEntry(TranscriptEntryKind.TOOL_CALL, subject, tool, arguments_text)
            self._calls_by_id[call_id] = entry
            self.entries.append(entry)

    def _finish_call(self, call_id: str, result: Any, is_error: bool) -> None:
        if entry := self._calls_by_id.pop(call_id, None):
            entry.result, entry.is_error = _format_result(result), is_error


def parse_transcript(log_text: str) -> list[TranscriptEntry]:
    """Return the transcript of `log_text`, or an empty list if it has no event of a known agent."""
    parser = TranscriptParser()
    parser.feed_lines(log_text)
    return parser.entries if parser.has_events else []


def format_transcript(entries: Iterable[TranscriptEntry]) -> str:
    """Format `entries` as text, with one line for each tool call and no results."""
    return "\n".join(
        f"> {entry.tool} {entry.text}".rstrip() + (" (failed)" if entry.is_error else "")
        if entry.kind is TranscriptEntryKind.TOOL_CALL
        else entry.text
        for entry in entries
    )


def _identify_call(tool: str, arguments: Any) -> str:
    """Return a substitute for the call id, which the opencode plugin does not report."""
    return json.dumps([tool, arguments], sort_keys=True)


def _format_value(value: Any) -> str:
    """Format `value` for reading: strings are not escaped, and an object has one `name: value` per field."""
    if isinstance(value, dict):
        texts_by_name = {
            name: item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
            for name, item in value.items()
        }
        return "\n".join(
            f"{name}:{'\n' if '\n' in text else ' '}{text}" for name, text in texts_by_name.items()
        )
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_result(result: Any) -> str:
    match result:
        case {"text": str(text)} | {"message": str(text)}:
            return text
        case {"type": "image"}:
            return "[image]"
        case {"content": list(blocks)} | list(blocks):
            return "\n".join(map(_format_result, blocks))
    return _format_value(result)
