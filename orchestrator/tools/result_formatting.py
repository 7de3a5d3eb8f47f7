"""Converts a tool's result to JSON values or to text."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import date
from enum import Enum
from pathlib import PurePath
from typing import Any

from loomwork.workers.base.serialization import get_field_values


def to_json_value(value: Any) -> Any:
    if type(value) in (str, int, float, bool):  # most values, for which the checks below are slow
        return value
    if dataclasses.is_dataclass(value):
        return to_json_value(get_field_values(value))
    match value:
        case Enum():
            return value.value
        case Mapping():
            return {to_json_value(key): to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json_value(item) for item in value]
        case Set():
            return sorted(map(to_json_value, value))
        case date():
            return value.isoformat()
        case PurePath():
            return str(value)
    return value


def has_custom_str(result: object) -> bool:
    return type(result).__str__ is not object.__str__


def format_result(result: object) -> str:
    if has_custom_str(result):
        return str(result)
    import yaml

    return yaml.safe_dump(
        drop_empty_fields(to_json_value(result)), sort_keys=False, allow_unicode=True, width=110
    ).strip()


def drop_empty_fields(data: Any, *, is_top_level: bool = True) -> Any:
    """Remove empty fields to save tokens. Keep a top-level empty collection, which means "no results"."""
    if isinstance(data, list):
        return [drop_empty_fields(item, is_top_level=False) for item in data]
    if not isinstance(data, dict):
        return data
    empty_values: tuple[object, ...] = (None, "") if is_top_level else (None, "", [], {})
    return {
        key: drop_empty_fields(item, is_top_level=False)
        for key, item in data.items()
        if item not in empty_values
    }
