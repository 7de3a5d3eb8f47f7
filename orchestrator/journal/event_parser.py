"""Parses a stored event. It does not use pydantic, whose import would slow down `status`."""

import json
import typing
from collections.abc import Callable
from dataclasses import fields
from enum import EnumType
from functools import cache
from types import UnionType
from typing import Any

from loomwork.orchestrator.journal.events import JournalEvent, NoticeEvent, get_event_kind
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.serialization import get_serialized_names

type _ValueParser = Callable[[Any], Any]

_EVENT_TYPES_BY_KIND = {
    get_event_kind(event_type): event_type for event_type in typing.get_args(JournalEvent)
}


def parse_event(kind: str, fields_json: str) -> JournalEvent:
    """Fields that only a later version knows are ignored."""
    if kind not in _EVENT_TYPES_BY_KIND:
        return NoticeEvent(
            f"The journal has an event of unknown kind {kind!r}. Upgrade Loomwork to read the event."
        )
    try:
        values = json.loads(fields_json)
        event: JournalEvent = _EVENT_TYPES_BY_KIND[kind](
            **{
                name: parse_value(values[key]) if parse_value and values[key] is not None else values[key]
                for name, key, parse_value in _list_field_parsers(kind)
                if key in values
            }
        )
    except (ValueError, TypeError) as error:
        raise InfrastructureError(
            f"An event of kind {kind!r} in the journal is damaged, or is from a newer Loomwork: {error}.",
            next_step="Upgrade Loomwork, or restore the project's loomwork.db from a backup.",
        ) from error
    return event


@cache
def _list_field_parsers(kind: str) -> list[tuple[str, str, _ValueParser | None]]:
    """Return the name, the stored key and the parser of each field."""
    event_type = _EVENT_TYPES_BY_KIND[kind]
    keys_by_name = get_serialized_names(event_type)
    return [(field.name, keys_by_name[field.name], _find_parser(field.type)) for field in fields(event_type)]


def _find_parser(annotation: Any) -> _ValueParser | None:
    """Return the type that converts a JSON value to `annotation`, or None if it needs no conversion."""
    if isinstance(annotation, UnionType):  # `X | None`
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) is tuple:
        return tuple
    return annotation if isinstance(annotation, EnumType) else None
