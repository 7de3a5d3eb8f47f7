"""Parses JSON into objects that know the byte range of each of their scalar values."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from loomwork.orchestrator.goals.formats.records import FileContent, StatusField
from loomwork.orchestrator.goals.parser.source import GoalSource

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(
    rb"(?P<brace>[{}])|(?P<key>%b)(?:\s*+:\s*+(?P<scalar>%b|[\w.+-]++))?" % (_STRING, _STRING), re.DOTALL
)


class JsonObject(dict[str, Any]):
    file: FileContent
    line: int
    start: int  # the offset of its opening brace
    ranges_by_key: dict[bytes, tuple[int, int]]  # the keys are JSON strings

    def locate_status(self, key: str, is_done: bool, done_value: object, open_value: object) -> StatusField:
        done_text, open_text, key_text = (
            json.dumps(value).encode() for value in (done_value, open_value, key)
        )
        if value_range := self.ranges_by_key.get(key_text):
            return StatusField(self.file, *value_range, is_done, done_text, open_text)
        offset = self.start + 1
        return StatusField(self.file, offset, offset, is_done, b"%b: %b, " % (key_text, done_text), b"")

    def list_objects(self, source: GoalSource, key: str) -> list[JsonObject]:
        """Return the list under `key`, or [] if there is none. Raise if the value is anything else."""
        values = self.get(key) or []
        if not (isinstance(values, list) and all(isinstance(value, JsonObject) for value in values)):
            raise source.build_error(
                self.line,
                f"`{key}` must be a list of objects, got {values!r:.80}",
                "Correct the file, or write it again with the tool that owns it.",
            )
        return values


def parse_json_documents(source: GoalSource, file: FileContent) -> list[Any]:
    """Return the consecutive JSON values in `file`: one, or one for each line of JSON Lines."""
    objects: list[JsonObject] = []  # in the order of their closing braces

    def create_object(pairs: list[tuple[str, Any]]) -> JsonObject:
        objects.append(JsonObject(pairs))
        return objects[-1]

    text = file.data.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
    decoder, documents, index = json.JSONDecoder(object_pairs_hook=create_object), [], 0
    try:
        while match := re.compile(r"\S").search(text, index):
            document, index = decoder.raw_decode(text, match.start())
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise source.build_error(
            getattr(error, "lineno", 1),
            f"the file is not valid JSON: {getattr(error, 'msg', error)}",
            "Correct the file, or write it again with the tool that owns it.",
        ) from None
    for json_object, location in zip(objects, _locate_objects(file.data), strict=True):
        json_object.file = file
        json_object.line, json_object.start, json_object.ranges_by_key = location
    return documents


def _locate_objects(data: bytes) -> Iterator[tuple[int, int, dict[bytes, tuple[int, int]]]]:
    """Yield the line, offset and value ranges of each object in the valid JSON `data`, as it closes."""
    stack: list[tuple[int, int, dict[bytes, tuple[int, int]]]] = []
    line, line_offset = 1, 0
    for token in _TOKEN.finditer(data):
        if token["brace"] == b"{":
            line, line_offset = line + data.count(b"\n", line_offset, token.start()), token.start()
            stack.append((line, token.start(), {}))
        elif token["brace"]:
            yield stack.pop()
        elif token["scalar"]:
            stack[-1][2][token["key"]] = token.span("scalar")
