"""Finds the results of shell, search, listing and fetch tools in Anthropic and OpenAI conversations."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from loomwork.compress.adapters.tool_output import get_equivalent_command

_SHELL_TOOL_NAMES = ("bash", "shell", "shell_command", "exec_command", "run_shell_command", "execute_command")


@dataclass(frozen=True)
class ConversationToolResult:
    call_id: str
    command: str  # for a non-shell tool, an equivalent shell command
    text: str


def find_tool_results(
    items: Iterable[Any], resolve_placeholder: Callable[[str], str] = str
) -> Iterator[ConversationToolResult]:
    """Skip unknown tools, since they may read files. `resolve_placeholder` is applied to tool arguments."""
    commands_by_call_id: dict[str, str | None] = {}
    for part in _iterate_parts(items):
        match part:
            case (
                {"type": "tool_use", "id": str(call_id), "name": str(name), "input": raw_arguments}
                | {
                    "type": "function_call",
                    "call_id": str(call_id),
                    "name": str(name),
                    "arguments": raw_arguments,
                }
                | {"id": str(call_id), "function": {"name": str(name), "arguments": raw_arguments}}
            ):
                with suppress(ValueError):
                    arguments = (
                        json.loads(resolve_placeholder(raw_arguments))
                        if isinstance(raw_arguments, str)
                        else raw_arguments
                    )
                    commands_by_call_id[call_id] = _extract_command(
                        name.lower(), arguments, resolve_placeholder
                    )
            case (
                {"type": "tool_result", "tool_use_id": str(call_id), "content": content}
                | {"type": "function_call_output", "call_id": str(call_id), "output": content}
                | {"role": "tool", "tool_call_id": str(call_id), "content": content}
            ) if command := commands_by_call_id.get(call_id):
                yield from (
                    ConversationToolResult(call_id, command, text) for text in _extract_texts(content)
                )


def _iterate_parts(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield item
        for key in ("content", "tool_calls"):
            if isinstance(item, dict) and isinstance(item.get(key), list):
                yield from item[key]


def _extract_texts(content: Any) -> Iterator[str]:
    for block in content if isinstance(content, list) else [content]:
        match block:
            case str(text) | {"text": str(text)}:
                yield text


def _extract_command(tool_name: str, arguments: Any, resolve_placeholder: Callable[[str], str]) -> str | None:
    match tool_name, arguments:
        case _, {"command": str(command)} | {"cmd": str(command)} if tool_name in _SHELL_TOOL_NAMES:
            return resolve_placeholder(command)
        case _, {"command": [*tokens]} if tool_name in _SHELL_TOOL_NAMES:
            argv = [resolve_placeholder(str(token)) for token in tokens]
            return argv[2] if len(argv) == 3 and argv[1] in ("-c", "-lc") else shlex.join(argv)
        case _, {"pattern": str(pattern)}:
            arguments = {"pattern": resolve_placeholder(pattern)}
    return get_equivalent_command(tool_name, arguments)
