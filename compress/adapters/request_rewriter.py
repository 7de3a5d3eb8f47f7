"""Compresses the tool results in an API request body, and preserves all other bytes."""

import hashlib
import json
import re
import secrets

from loomwork.compress.adapters.conversations import ConversationToolResult, find_tool_results
from loomwork.compress.adapters.tool_output import MIN_COMPRESSIBLE_LENGTH, ToolOutputCompressor

_JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
# The header that an agent adds before a tool's output, such as the exit code.
_HEADER_PATTERN = re.compile(
    r"(?:Exit code \d+\n|(?:(?:Chunk ID|Exit code|Wall time).*\n)(?:.*\n){0,4}?Output:\n)?"
)
_REMINDER_TAG = "\n<system-reminder>"


class RequestRewriter:
    """Caches each replacement, so that the provider's prompt cache hits even after the recall store fills."""

    def __init__(self) -> None:
        self._replacement_cache: dict[bytes, bytes | None] = {}
        self._placeholder_prefix = secrets.token_hex(16)

    def __call__(self, body: bytes) -> bytes:
        # Long string literals are replaced with numbered placeholders, which map each result to its offset.
        literals: list[re.Match[bytes]] = []

        def replace_with_placeholder(literal: re.Match[bytes]) -> bytes:
            if literal.end() - literal.start() <= MIN_COMPRESSIBLE_LENGTH:
                return literal[0]
            literals.append(literal)
            return f'"{self._placeholder_prefix}{len(literals) - 1}"'.encode()

        def find_literal(text: str) -> re.Match[bytes] | None:
            return (
                literals[int(text.removeprefix(self._placeholder_prefix))]
                if text.startswith(self._placeholder_prefix)
                else None
            )

        def resolve_placeholder(text: str) -> str:
            return str(json.loads(literal_match[0])) if (literal_match := find_literal(text)) else text

        replacements_by_span: dict[tuple[int, int], bytes] = {}
        try:
            match json.loads(_JSON_STRING_PATTERN.sub(replace_with_placeholder, body)):
                case {"messages": list(items)} | {"input": list(items)}:
                    for result in find_tool_results(items, resolve_placeholder):
                        if (literal_match := find_literal(result.text)) and (
                            replacement := self._get_replacement(result, literal_match[0])
                        ):
                            replacements_by_span[literal_match.span()] = replacement
        except ValueError, RecursionError:
            return body
        segments, position = [], 0
        for (start, end), replacement in sorted(replacements_by_span.items()):
            segments += [body[position:start], replacement]
            position = end
        return b"".join([*segments, body[position:]])

    def _get_replacement(self, result: ConversationToolResult, literal: bytes) -> bytes | None:
        key = hashlib.sha256(ascii((result.call_id, result.command)).encode() + literal).digest()
        if key not in self._replacement_cache:
            header, output, trailer = split_tool_output(json.loads(literal))
            compressed = ToolOutputCompressor("proxy", result.call_id)(output, result.command)
            self._replacement_cache.setdefault(
                key, json.dumps(header + compressed + trailer).encode() if compressed else None
            )
        return self._replacement_cache[key]


def split_tool_output(text: str) -> tuple[str, str, str]:
    """Split `text` into the agent's header, the tool's output and the agent's trailer."""
    header_match = _HEADER_PATTERN.match(text)
    assert header_match
    output, *trailer = text[header_match.end() :].partition(_REMINDER_TAG)
    return header_match[0], output, "".join(trailer)
