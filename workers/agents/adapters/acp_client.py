"""Runs one turn of an ACP agent. Usage: acp_client.py JOB_JSON

Reads the prompt from stdin, and prints the events that `AgentEventParser` parses.
"""

import asyncio
import json
import logging
import os
import re
import sys
from dataclasses import dataclass
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection
from acp.connection import StreamEvent

_READ_ONLY_TOOL_KINDS = ("read", "search", "think")
# Modes in which known agents ask before each write. A plan mode is omitted, since an agent can leave it.
_QUERY_MODE_IDS = ("read-only", "default")
_CONTINUATION_PROMPT = "That tool call is not permitted. Follow your instructions without it."
_MAX_PROMPT_COUNT = 5
_MAX_MESSAGE_BYTES = 64 * 2**20
_UNAVAILABLE, _RATE_LIMITED, _REFUSED = "unavailable", "rate limited", "refused"
_STATUS_BY_ERROR_CODE = {-32000: _UNAVAILABLE, -32003: _RATE_LIMITED, -32004: _RATE_LIMITED}
_HTTP_STATUS = re.compile(r"(?<![\w.:/-])[45]\d\d(?![\w/-]|\.\d)")


@dataclass(frozen=True)
class AcpJob:
    command: str
    resume_session_id: str | None
    can_write: bool
    reports_actions: bool  # False if a plugin in the agent reports them
    server: dict[str, str] | None


class AcpTurn:
    def __init__(self, job: AcpJob) -> None:
        self.job = job
        self.text = ""
        self.token_count = 0
        self.is_initialized = False
        self._is_prompted = False  # earlier events are the replay of a loaded session
        self._calls_by_id: dict[str, dict[str, Any]] = {}
        self._reported_call_ids: set[str] = set()
        self._request_count = 0
        self._is_last_call_rejected = False

    async def run_prompt(self, connection: ClientSideConnection, prompt: str) -> str:
        """Send `prompt` in a new or resumed session, and return the stop reason."""
        response = await connection.initialize(acp.PROTOCOL_VERSION)
        self.is_initialized = True
        capabilities = response.agent_capabilities or schema.AgentCapabilities()
        servers = (
            self._list_mcp_servers()
            if capabilities.mcp_capabilities and capabilities.mcp_capabilities.http
            else []
        )
        if (session_id := self.job.resume_session_id) and capabilities.load_session:
            await connection.load_session(os.getcwd(), session_id, mcp_servers=servers)
        else:
            session = await connection.new_session(os.getcwd(), mcp_servers=servers)
            session_id = session.session_id
            if not self.job.can_write and (mode_id := _find_query_mode(session.modes)):
                await connection.set_session_mode(session_id=session_id, mode_id=mode_id)
        emit_event("session", id=session_id)
        self._is_prompted = True
        for _ in range(_MAX_PROMPT_COUNT):
            self._is_last_call_rejected = False
            result = await connection.prompt(session_id, [schema.TextContentBlock(type="text", text=prompt)])
            # Some agents end the turn at a rejection, to let their user give a reason.
            if self.text.strip() or not self._is_last_call_rejected:
                break
            prompt = _CONTINUATION_PROMPT
        return result.stop_reason

    def handle_event(self, event: StreamEvent) -> None:
        """Handle a raw message in arrival order. The protocol's typed models do not include usage yet."""
        match event.message if self._is_prompted else None:
            # Qwen Code reports the usage of each request, and each retry, in these two extensions.
            case {"params": {"update": {"_meta": {"usage": {"totalTokens": int(tokens)}}}}}:
                self._request_count += 1
                emit_event("request", id=f"acp-{self._request_count}", tokens=tokens)
            case {"method": "qwen/notify/session/retry-status", "params": {"active": True} as retry}:
                emit_event(
                    "retry",
                    attempt=retry.get("attempt", 1),
                    message=retry.get("errorMessage", ""),
                    http_status=retry.get("statusCode"),
                    seconds=retry.get("delayMs", 0) / 1000,
                )
            case {"params": {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}}}:
                self.text += text
            case {"params": {"update": {"toolCallId": _} as call}} | {"params": {"toolCall": call}}:
                self._update_call(call)
            case {"params": {"update": _}}:
                emit_event("alive")  # prevents an idle timeout during long reasoning
            case {"result": {"usage": {"totalTokens": int(tokens)}}}:
                self.token_count += tokens

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Allow or reject this call only. An `allow_always` would be saved in the user's settings."""
        is_read_only = self._calls_by_id.get(tool_call.tool_call_id, {}).get("kind") in _READ_ONLY_TOOL_KINDS
        has_allowed_paths = is_read_only or all(
            _is_writable_path(location.path) for location in tool_call.locations or ()
        )
        option_kind = (
            "allow_once" if is_read_only or (self.job.can_write and has_allowed_paths) else "reject_once"
        )
        self._is_last_call_rejected = option_kind == "reject_once"
        for option in options:
            if option.kind == option_kind:
                outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=outcome)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def session_update(self, **_: Any) -> None:
        """Ignore the notification, which `handle_event` has already handled."""

    def _update_call(self, fields: dict[str, Any]) -> None:
        """Merge `fields` into a tool call, and report the call once it has arguments or has started."""
        call_id = fields["toolCallId"]
        if call_id not in self._calls_by_id:
            self.text = ""
        call = self._calls_by_id.setdefault(call_id, {})
        call |= {name: value for name, value in fields.items() if value is not None}
        is_ready = call.get("rawInput") or call.get("status", "pending") != "pending"
        if self.job.reports_actions and is_ready and call_id not in self._reported_call_ids:
            self._reported_call_ids.add(call_id)
            tool = call.get("_meta", {}).get("toolName") or call.get("kind", "tool")
            emit_event(
                "action", tool=tool, input=call.get("rawInput") or {"description": call.get("title", "")}
            )
        else:
            emit_event("alive")

    def _list_mcp_servers(self) -> list[Any]:
        if not (server := self.job.server):
            return []
        header = schema.HttpHeader(
            name="Authorization", value=f"Bearer {os.environ[server['token_variable']]}"
        )
        return [schema.HttpMcpServer(type="http", name=server["name"], url=server["url"], headers=[header])]


def emit_event(kind: str, **fields: object) -> None:
    print("\n" + json.dumps({"loomwork": kind, **fields}), flush=True)


def _find_query_mode(modes: schema.SessionModeState | None) -> str | None:
    """Return the mode that a query must switch to, since the user's default may approve every write."""
    if not modes:
        return None
    available_ids = {mode.id for mode in modes.available_modes}
    mode_id = next((mode_id for mode_id in _QUERY_MODE_IDS if mode_id in available_ids), None)
    return None if mode_id == modes.current_mode_id else mode_id


def _is_writable_path(path: str) -> bool:
    roots = filter(None, (os.getcwd(), os.environ.get("TMPDIR")))
    return any(f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(root)}/") for root in roots)


def classify_error(code: int, text: str) -> str:
    """Return the exit status for a JSON-RPC error. Few agents use ACP's codes, so read `text` too."""
    from loomwork.workers.agents.adapters.provider_errors import classify_provider_error

    status_match = _HTTP_STATUS.search(text)
    status = classify_provider_error(text, int(status_match[0]) if status_match else None)
    if status != _REFUSED:
        return status
    return _STATUS_BY_ERROR_CODE.get(code, _REFUSED if status_match else "failed")


async def main(job: AcpJob, prompt: str) -> None:
    turn = AcpTurn(job)
    agent_context = acp.spawn_agent_process(
        cast(acp.Client, turn),
        "/bin/sh",
        "-c",
        job.command,
        env=os.environ,
        transport_kwargs={"limit": _MAX_MESSAGE_BYTES, "shutdown_timeout": 0.3},
        observers=[turn.handle_event],
    )
    async with agent_context as (connection, _):
        try:
            stop_reason = await turn.run_prompt(connection, prompt)
            status = "finished" if stop_reason == "end_turn" else "failed"
            error = "" if stop_reason == "end_turn" else f"The agent stopped with reason {stop_reason}."
        except acp.RequestError as request_error:
            details = json.dumps(request_error.data) if request_error.data else ""
            error = f"{request_error} (code {request_error.code}) {details}"
            status = classify_error(request_error.code, error)
        except ConnectionError:
            status, error = "failed", ""  # the agent's output contains the cause
        status = status if turn.is_initialized else _UNAVAILABLE  # a retry would fail too
        emit_event("end", exit_status=status, text=turn.text, error=error, tokens=turn.token_count)


if __name__ == "__main__":
    logging.disable()  # the library logs a traceback for each of an agent's own notifications
    asyncio.run(main(AcpJob(**json.loads(sys.argv[1])), sys.stdin.buffer.read().decode(errors="replace")))
