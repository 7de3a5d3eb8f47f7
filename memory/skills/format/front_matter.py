"""The YAML front matter of a skill or subagent. As in the specification, every scalar is a string."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_FIELD_TEMPLATE = r"^({}):(.*\n?(?:\n*(?:[ \t]|- ).*\n?)*)"  # A field and its continuation lines.
_MAX_NESTING_DEPTH = 50


def decode_text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def split_front_matter(text: str) -> tuple[str, str]:
    """Return the YAML source and the body of `text`."""
    match = _FRONT_MATTER.match(text)
    return (match[1], text[match.end() :]) if match else ("", text)


def parse_yaml_fields(source: str, *, is_strict: bool = False) -> dict[str, Any]:
    """Parse `source` as a mapping, or raise ValueError.

    If `is_strict` is true, accept only the subset of YAML that the reference validator accepts.
    """
    import yaml

    loader = yaml.BaseLoader if is_strict else getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(source, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_NESTING_DEPTH:
                raise ValueError(f"the nesting depth exceeds {_MAX_NESTING_DEPTH}")
            if is_strict and any(getattr(event, mark, None) for mark in ("flow_style", "anchor", "tag")):
                raise ValueError("a value starts with [, {, &, * or !; quote that value")
        if is_strict:
            _validate_mappings(yaml.compose(source, loader))
        fields = yaml.load(source, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error)
        raise ValueError(f"line {mark.line + 1}: {problem}" if mark else problem) from None
    if not isinstance(fields, dict):
        raise ValueError("expected a mapping of `key: value` lines")
    return fields


def _validate_mappings(node: Any) -> None:
    if node is None or node.id == "scalar":
        return
    children = node.value
    if node.id == "mapping":
        keys, children = [str(key.value) for key, _ in node.value], [value for _, value in node.value]
        if len(set(keys)) < len(keys):
            raise ValueError("a mapping has a duplicate key")
        if len({child.start_mark.column for child in children if child.id == "mapping"}) > 1:
            raise ValueError("nested keys are indented inconsistently")
    for child in children:
        _validate_mappings(child)


def parse_fields_leniently(source: str) -> dict[str, Any]:
    """Parse `source`, field by field if it is invalid YAML.

    Agents accept invalid lines such as `description: Use when: ...`, so many skills contain them.
    """
    with suppress(ValueError):
        return parse_yaml_fields(source)
    fields: dict[str, Any] = {}
    for match in re.finditer(_FIELD_TEMPLATE.format(r"[\w-]+"), source, re.MULTILINE):
        try:
            fields |= parse_yaml_fields(match[0])
        except ValueError:
            fields[match[1]] = " ".join(match[2].split())
    return fields


def get_text_field(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    return value.strip() if isinstance(value, str) else ""


def dump_fields(fields: Mapping[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(dict(fields), sort_keys=False, allow_unicode=True, width=2**30)


def format_document(fields: Mapping[str, Any], body: str) -> str:
    return f"---\n{dump_fields(fields)}---\n\n{body.strip()}\n"


def set_field(text: str, key: str, value: str) -> str:
    """Return `text` with the field `key` set to `value`, preserving everything else."""
    source, body = split_front_matter(text)
    line = dump_fields({key: value})
    source, count = re.subn(_FIELD_TEMPLATE.format(key), lambda _: line, source, count=1, flags=re.M)
    return f"---\n{source if count else line + source}---\n{body}"
