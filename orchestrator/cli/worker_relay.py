"""Sends an agent's memory and wiki commands to its run's tool server, so it needs no MCP client.

The server applies the attempt's session, and can write the state directory when a sandboxed agent cannot.
"""

import json
import os
from collections.abc import Mapping
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from loomwork.orchestrator.tools.definition import ToolDefinition
from loomwork.orchestrator.tools.result_formatting import format_result
from loomwork.workers.agents.base import TOKEN_VARIABLE, URL_VARIABLE
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError

_TIMEOUT_SECONDS = 120


def call_worker_tool(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result of the MCP tool `name` as JSON data."""
    parameters = {"name": name, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
    headers = {
        "Authorization": f"Bearer {os.environ.get(TOKEN_VARIABLE, '')}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    try:
        request = Request(os.environ[URL_VARIABLE], json.dumps(message).encode(), headers)
        # A proxy from the environment must not receive the token.
        with build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_SECONDS) as response:
            result = json.load(response)["result"]
    except (OSError, ValueError, KeyError) as error:
        raise InfrastructureError(
            f"The run's tool server at ${URL_VARIABLE} did not answer the call to {name}.",
            evidence=str(error),
            next_step=f"A token is valid only during its attempt. Outside an attempt, unset {URL_VARIABLE}.",
        ) from None
    if result.get("isError"):
        raise InvalidRequestError(result["content"][0]["text"], next_step="")
    return dict(result["structuredContent"])


def format_tool_result(tool: ToolDefinition, data: Mapping[str, Any]) -> str:
    """Return the text that the command of `tool` prints for the result `data` outside an attempt."""
    from pydantic import TypeAdapter

    return format_result(TypeAdapter(tool.function.__annotations__["return"]).validate_python(data))
