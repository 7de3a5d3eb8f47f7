"""Reads front matter as YAML nodes, which keep their positions in the file."""

from functools import cache

import yaml
from yaml import MappingNode, Mark, Node, SequenceNode

from loomwork.orchestrator.goals.formats.records import FileContent, StatusField
from loomwork.orchestrator.goals.parser.front_matter import FrontMatterField, report_yaml_errors
from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.orchestrator.goals.parser.yaml_fence import format_yaml

# YAML counts these as line breaks, and Markdown does not. Replacing them keeps the positions equal.
_UNICODE_LINE_BREAKS = dict.fromkeys((0x85, 0x2028, 0x2029), " ")


class FrontMatterNodes:
    """A file's front matter. Only the fields that are requested are parsed."""

    def __init__(self, source: GoalSource, file: FileContent, fields: list[FrontMatterField]) -> None:
        self.source = source
        self.file = file
        self.fields_by_key = {field.key: field for field in fields}

    def compose_field(self, key: str) -> Node | None:
        """Return the value of `key`. The line numbers in its marks are 0-based lines of the file."""
        if not (field := self.fields_by_key.get(key)):
            return None
        text = "\n" * (field.line - 1) + "\n".join(field.lines).translate(_UNICODE_LINE_BREAKS)
        with report_yaml_errors(self.source, 1, "the front matter"):
            root = yaml.compose(text, yaml.SafeLoader)
        return next(iter(get_mapping(root).values()), None)

    def read_text(self, key: str) -> str:
        return get_text(self.compose_field(key))

    def get_offset(self, mark: Mark) -> int:
        line_offset, text = self.source.original_lines[mark.line]
        return line_offset + len(text[: mark.column].encode())

    def locate_status(self, node: Node, is_done: bool, done_value: str, open_value: str) -> StatusField:
        """Return the field of the scalar `node`. New values keep its style of quotes."""
        start, end = self.get_offset(node.start_mark), self.get_offset(node.end_mark)
        quote = style if (style := getattr(node, "style", None)) in ("'", '"') else ""

        def format_value(value: str) -> bytes:
            text = _format_scalar(value)
            return (" " * (start == end) + (f"{quote}{text}{quote}" if text == value else text)).encode()

        return StatusField(self.file, start, end, is_done, format_value(done_value), format_value(open_value))


@cache
def _format_scalar(value: str) -> str:
    return format_yaml({"key": value}).removeprefix("key: ").rstrip()


def get_mapping(node: Node | None) -> dict[str, Node]:
    return {str(key.value): value for key, value in node.value} if isinstance(node, MappingNode) else {}


def get_items(node: Node | None) -> list[Node]:
    """Return the items of a sequence, or any other non-empty value as one item."""
    if not node:
        return []
    return list(node.value) if isinstance(node, SequenceNode) else [node] * bool(node.value)


def get_text(node: Node | None) -> str:
    """Return the text of a scalar as it is written, so that the id `1.10` is not the number 1.1."""
    is_text = node and isinstance(node.value, str) and not node.tag.endswith(":null")
    return str(node.value).strip() if node and is_text else ""


def get_names(node: Node | None) -> tuple[str, ...]:
    return tuple(filter(None, map(get_text, get_items(node))))
