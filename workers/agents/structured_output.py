"""Requests and extracts JSON answers from agents that cannot enforce a schema. The caller validates them."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

MAX_ANSWER_LENGTH = 500_000


def format_schema_instruction(schema: Mapping[str, Any] | None) -> str:
    if not schema:
        return ""
    return (
        "\nYou can only read. End your last message with one JSON object that fits this JSON schema:\n"
        f"{json.dumps(schema)}\n"
    )


def parse_trailing_answer(text: str, schema: Mapping[str, Any]) -> Any:
    """Return the JSON object that ends `text`, or None. An earlier object may be only a quotation."""
    text = text[-MAX_ANSWER_LENGTH:].rstrip().rstrip("`").rstrip()
    return next((answer for answer, end in _find_json_objects(text, schema) if end == len(text)), None)


def find_last_answer(output: str, schema: Mapping[str, Any]) -> Any:
    """Return the last JSON object with a `schema` key in `output`, which may also contain logs, or None."""
    return max(_find_json_objects(output, schema), key=lambda candidate: candidate[1], default=(None, 0))[0]


def _find_json_objects(text: str, schema: Mapping[str, Any]) -> Iterator[tuple[Any, int]]:
    """Yield each JSON object whose first key is a property of `schema`, with its end offset."""
    keys = "|".join(map(re.escape, schema.get("properties", ())))
    for match in re.finditer(rf'\{{\s*"(?:{keys})', text):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(text, match.start())


def make_strict_schema(schema: Any) -> Any:
    """Adapt `schema` to OpenAI's strict mode: all properties required, no extra ones, and no defaults."""
    if isinstance(schema, list):
        return [make_strict_schema(subschema) for subschema in schema]
    if not isinstance(schema, Mapping):
        return schema
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict_schema = {
        key: {name: make_strict_schema(subschema) for name, subschema in value.items()}
        if key in ("properties", "$defs")
        else make_strict_schema(value)
        for key, value in schema.items()
        if key != "default"
    }
    if "properties" in strict_schema:
        strict_schema |= {"required": list(strict_schema["properties"]), "additionalProperties": False}
    return strict_schema
