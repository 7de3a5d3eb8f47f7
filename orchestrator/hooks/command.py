"""The hook as a command, with the payload on stdin and the response on stdout."""

import os
import sys

from loomwork.orchestrator.hooks import NO_CHANGE_RESPONSE
from loomwork.orchestrator.hooks.session_socket import forward_payload


def filter_standard_input(agent: str) -> None:
    sys.stdout.buffer.write(_build_response(agent, sys.stdin.buffer.read()))


def _build_response(agent: str, payload: bytes) -> bytes:
    if os.environ.get("LOOMWORK_MCP_URL"):  # the run's own hook already compresses the output
        return NO_CHANGE_RESPONSE
    if response := forward_payload(agent, payload):
        return response
    from loomwork.orchestrator.hooks.handler import handle_hook_payload

    return handle_hook_payload(agent, payload)
