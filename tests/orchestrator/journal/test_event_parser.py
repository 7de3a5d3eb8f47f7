import dataclasses
import json
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.orchestrator.journal.event_parser import parse_event
from loomwork.orchestrator.journal.events import AttemptStarted, CycleStarted, JournalEvent
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.serialization import serialize


@pytest.mark.parametrize("event_type", typing.get_args(JournalEvent))
@settings(max_examples=10, derandomize=True, deadline=None)
@given(data=st.data())
def test_parsed_event_has_the_values_and_types_of_the_original(event_type, data):
    strategies = {field.name: st.from_type(field.type) for field in dataclasses.fields(event_type)}
    if event_type is AttemptStarted:
        strategies["conflicts"] = st.just(({"path": "a.py"},))
    event = data.draw(st.builds(event_type, **strategies))
    assert repr(parse_event(event.kind, json.dumps(serialize(event)))) == repr(event)


def test_field_of_a_later_version_is_ignored():
    assert parse_event("cycle_started", '{"cycle": 2, "reason": "", "new": 1}') == CycleStarted(2, "")


@pytest.mark.parametrize(
    "fields_json", ['{"task": ', "{}", "null", '{"task": "a", "attempt": 1, "ending": "new", "snapshot": ""}']
)
def test_damaged_event_or_value_of_a_later_version_is_refused(fields_json):
    with pytest.raises(InfrastructureError, match="'attempt_ended' in the journal is damaged"):
        parse_event("attempt_ended", fields_json)
