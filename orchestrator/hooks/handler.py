"""Dispatches a hook's JSON payload to the module of the agent that sent it."""

import json
import os
from collections.abc import Mapping

from loomwork.compress.adapters.tool_output import ToolOutputCompressor
from loomwork.orchestrator.hooks import NO_CHANGE_RESPONSE, SUPPORTED_AGENTS


def handle_hook_payload(agent: str, payload: bytes, environment: Mapping[str, str] = os.environ) -> bytes:
    """Return the JSON response to `payload`, or `NO_CHANGE_RESPONSE` if `payload` is malformed."""
    assert agent in SUPPORTED_AGENTS
    # Outside the `try`: a missing function is a bug, not a malformed payload.
    handle_event = __import__(f"{__package__}.{agent}", fromlist=["handle_event"]).handle_event
    try:
        event = json.loads(payload)
        response = handle_event(event, ToolOutputCompressor(agent, event.get("tool_use_id"), environment))
    except ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError:
        return NO_CHANGE_RESPONSE
    return json.dumps(response).encode() if response else NO_CHANGE_RESPONSE
