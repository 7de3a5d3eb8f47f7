"""Separates the names that are stored or published from the identifiers in the code.

To rename a dataclass field or a tool parameter, give it its released name as an alias:

    directory: str = field(metadata=alias("folder"))
    def search(query: Annotated[str, "Help text", alias("words")]) -> Results: ...
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

ALIAS_KEY = "alias"  # pydantic reads the same key from a dataclass field's metadata


def alias(serialized_name: str) -> Mapping[str, str]:
    return {ALIAS_KEY: serialized_name}


@cache
def get_serialized_names(record_type: type) -> Mapping[str, str]:
    """Map each field name of the dataclass `record_type` to its alias, or to itself if it has none."""
    return {field.name: field.metadata.get(ALIAS_KEY, field.name) for field in fields(record_type)}


def get_field_values(record: object) -> dict[str, Any]:
    """Return the fields of the dataclass instance `record` by serialized name, without converting them."""
    record_type: type = type(record)
    return {key: getattr(record, name) for name, key in get_serialized_names(record_type).items()}


def serialize(value: Any) -> Any:
    """Convert dataclass instances to dictionaries recursively, as `dataclasses.asdict` does, with aliases."""
    if is_dataclass(value):
        value = get_field_values(value)
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(serialize, value))
    if isinstance(value, list):
        return list(map(serialize, value))
    return value


def deserialize[Record](record_type: type[Record], values: Mapping[Any, Any]) -> Record:
    """Construct `record_type` from `values`, keyed by serialized name. Nested values are not converted."""
    dataclass_type: type = record_type
    field_names = {key: name for name, key in get_serialized_names(dataclass_type).items()}
    return record_type(**{field_names.get(key, key): value for key, value in values.items()})
