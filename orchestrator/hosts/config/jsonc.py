"""Inserts and removes values in JSON with comments (JSONC), preserving all other characters."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loomwork.workers.base.jsonc import blank_comments, blank_trailing_commas

_JSON_SEPARATORS = re.compile(r"[\s,:]*")
_JSON_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class JsoncNode:
    key: str | None
    start: int  # offset of the key, or of the value if there is no key
    value_start: int
    end: int
    value: Any


class JsoncDocument:
    def __init__(self, text: str) -> None:
        """Raise ValueError if `text` is not a JSONC object."""
        self.text = text
        # Offsets in both copies equal those in `text`.
        self._text_without_comments = blank_comments(text)
        self._strict_json = blank_trailing_commas(self._text_without_comments)
        if not isinstance(value := json.loads(self._strict_json), dict):
            raise ValueError("the top-level value is not an object")
        start = self._strict_json.index("{")
        self.root = JsoncNode(None, start, start, len(self._strict_json.rstrip()), value)

    def iterate_children(self, parent: JsoncNode) -> Iterator[JsoncNode]:
        offset = parent.value_start + 1
        while (start := self._skip_separators(offset)) < parent.end - 1:
            key, offset = (
                _JSON_DECODER.raw_decode(self._strict_json, start)
                if isinstance(parent.value, dict)
                else (None, start)
            )
            value_start = self._skip_separators(offset)
            value, offset = _JSON_DECODER.raw_decode(self._strict_json, value_start)
            yield JsoncNode(key, start, value_start, offset, value)

    def resolve_path(self, keys: Sequence[str]) -> list[JsoncNode]:
        """Return the root and the nodes along `keys` up to the first missing one. The last duplicate wins."""
        nodes = [self.root]
        for key in keys:
            children = self.iterate_children(nodes[-1]) if isinstance(nodes[-1].value, dict) else ()
            if not (matches := [child for child in children if child.key == key]):
                break
            nodes.append(matches[-1])
        return nodes

    def has_comment(self, node: JsoncNode) -> bool:
        return self.text[node.start : node.end] != self._text_without_comments[node.start : node.end]

    def generate_insertion_steps(self, parent: JsoncNode, key: str | None, value: Any) -> Iterator[str]:
        """Append `value` to `parent`, yielding the full text after each contiguous insertion."""
        text, close_offset = self.text, parent.end - 1
        siblings = list(self.iterate_children(parent))
        offset = len(text[:close_offset].rstrip())
        has_trailing_comma = self._text_without_comments[:close_offset].rstrip().endswith(",")
        insertion = f"{json.dumps(key)}: " if key is not None else ""
        if siblings and "\n" not in text[parent.value_start : close_offset]:
            insertion = f" {insertion}{json.dumps(value, ensure_ascii=False)}{',' * has_trailing_comma}"
        else:
            parent_indent, indent_unit = self._get_line_indent(parent.start), self._detect_indent_unit()
            item_indent = (
                self._get_line_indent(siblings[0].start) if siblings else parent_indent + indent_unit
            )
            value_text = json.dumps(value, indent=indent_unit, ensure_ascii=False)
            insertion = f"\n{insertion}{value_text}{',' * has_trailing_comma}"
            insertion = insertion.replace("\n", f"\n{item_indent}") + (
                "" if "\n" in text[offset:close_offset] else f"\n{parent_indent}"
            )
        yield (text := text[:offset] + insertion.replace("\n", detect_newline(text)) + text[offset:])
        if siblings and not has_trailing_comma:
            yield f"{text[: siblings[-1].end]},{text[siblings[-1].end :]}"

    def generate_removal_steps(self, node: JsoncNode) -> Iterator[str]:
        """Remove `node` and its comma, yielding the full text after each contiguous deletion."""
        text, following_text = self.text, self._text_without_comments[node.end :].lstrip()
        preceding_text = self._text_without_comments[: node.start].rstrip()
        if following_text.startswith(","):
            comma_offset = len(text) - len(following_text)
            yield (text := text[:comma_offset] + text[comma_offset + 1 :])
        # Keep the preceding line break if the following text would otherwise join a `//` comment.
        is_at_line_end = re.match(r"[ \t]*\r?\n", text[node.end :])
        start = len(text[: node.start].rstrip()) if is_at_line_end else len(text[: node.start].rstrip(" \t"))
        yield (text := text[:start] + text[node.end :])
        if preceding_text.endswith(",") and not following_text.startswith(","):
            yield text[: len(preceding_text) - 1] + text[len(preceding_text) :]

    def _skip_separators(self, offset: int) -> int:
        match = _JSON_SEPARATORS.match(self._strict_json, offset)
        assert match
        return match.end()

    def _get_line_indent(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _detect_indent_unit(self) -> str:
        first_child = next(self.iterate_children(self.root), None)
        return (first_child and self._get_line_indent(first_child.start)) or "  "


def detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
