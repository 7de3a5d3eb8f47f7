"""Transcripts of logs. The contract tests check them against each real agent program."""

import json

from hypothesis import given
from hypothesis import strategies as st

from loomwork.workers.agents.transcript import format_transcript, parse_transcript

KEYS = st.sampled_from(
    [
        "type",
        "loomwork",
        "message",
        "content",
        "text",
        "id",
        "item",
        "part",
        "tool",
        "state",
        "input",
        "name",
        "error",
        "data",
        "role",
        "status",
    ]
)
WORDS = st.sampled_from(
    [
        "assistant",
        "user",
        "text",
        "tool_use",
        "tool_result",
        "item.completed",
        "message",
        "action",
        "end",
        "error",
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda values: st.lists(values) | st.dictionaries(KEYS, values),
    max_leaves=15,
)


def build_log(*lines):
    return "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)


def test_log_of_another_program_has_no_transcript():
    assert parse_transcript(build_log("Working", {"type": "error", "message": "oops"}, {"a": 1}, "{")) == []


def test_deltas_are_joined_and_truncated_event_is_dropped():
    deltas = ({"type": "message", "role": "assistant", "content": text} for text in ("I ", "agree."))
    log = build_log(*deltas, "[12 bytes of output not kept]", '{"type":"tool_use","tool_na')
    assert format_transcript(parse_transcript(log)) == "I agree.\n[12 bytes of output not kept]"


def test_repeated_call_has_its_own_result():
    start = {"loomwork": "action", "tool": "bash", "input": {"command": "make"}}
    failure, success = (
        {"type": "tool_use", "part": {"tool": "bash", "state": {"input": start["input"], key: key}}}
        for key in ("error", "output")
    )
    entries = parse_transcript(build_log(start, failure, start, success, start))
    assert [(entry.result, entry.is_error) for entry in entries] == [
        ("error", True),
        ("output", False),
        (None, False),
    ]


def test_call_that_plugin_and_acp_client_both_report_appears_once():
    acp_event = {"loomwork": "action", "tool": "bash"}
    plugin_event = acp_event | {"input": {"command": "make"}}
    for events in ((acp_event, plugin_event), (plugin_event, acp_event)):
        assert format_transcript(parse_transcript(build_log(*events, *events))) == "> bash make\n> bash make"


@given(st.lists(st.dictionaries(KEYS, JSON_VALUES), max_size=4))
def test_malformed_events_keep_plain_lines(events):
    log = build_log({"loomwork": "alive"}, *events, "the last line")
    assert format_transcript(parse_transcript(log)).endswith("the last line")
