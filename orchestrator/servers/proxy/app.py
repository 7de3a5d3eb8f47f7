"""The proxy's server. The token is the first path segment, since an agent sends no header for it."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress

import anyio
import httpx2
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from loomwork.compress.adapters.request_rewriter import RequestRewriter
from loomwork.orchestrator.servers.http_server import is_valid_token, serve_app
from loomwork.orchestrator.servers.listener import CALLER_SCOPE_KEY, TcpListener
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.errors import InvalidRequestError

_HOP_BY_HOP_HEADERS = {
    b"host",
    b"connection",
    b"keep-alive",
    b"transfer-encoding",
    b"content-length",
    b"expect",
    b"date",
}
_UPSTREAM_TIMEOUT = httpx2.Timeout(None, connect=30)  # the agent applies its own response timeout


@asynccontextmanager
async def open_proxy(upstream_urls_by_variable: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
    """Proxy each base URL in `upstream_urls_by_variable`, and yield the proxy's URLs under the same keys."""
    for variable, url in upstream_urls_by_variable.items():
        _validate_upstream_url(variable, url)
    tokens_by_variable = {variable: secrets.token_hex(16) for variable in upstream_urls_by_variable}
    rewrite_request = RequestRewriter()

    def authenticate_request(request: HTTPConnection) -> str | None:
        provided_token = request.scope["path"].removeprefix("/").partition("/")[0]
        return next(
            (
                upstream_urls_by_variable[variable]
                for variable, token in tokens_by_variable.items()
                if is_valid_token(provided_token, token)
            ),
            None,
        )

    async def forward_request(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await anyio.to_thread.run_sync(rewrite_request, await Request(scope, receive).body())
        except ClientDisconnect:
            return
        _, slash, path = scope["raw_path"].decode().removeprefix("/").partition("/")
        query = f"?{scope['query_string'].decode()}" if scope["query_string"] else ""
        headers = [(name, value) for name, value in scope["headers"] if name not in _HOP_BY_HOP_HEADERS]
        url = f"{scope[CALLER_SCOPE_KEY].rstrip('/')}{slash}{path}{query}"
        request = httpx2.Request(scope["method"], url, headers=headers, content=body)
        try:
            response = await _send_until_disconnect(client, request, receive)
        except httpx2.TransportError as error:
            error_body = {
                "type": "api_error",
                "message": f"Loomwork's proxy cannot reach the provider: {error!r}",
            }
            await JSONResponse({"type": "error", "error": error_body}, 502)(scope, receive, send)
            return
        if response:
            await _relay_response(response, scope, receive, send)

    async with httpx2.AsyncClient(timeout=_UPSTREAM_TIMEOUT) as client, open_task_group() as task_group:
        with closing(TcpListener.from_address()) as listener:
            task_group.start_soon(serve_app, listener, forward_request, authenticate_request)
            yield {variable: f"{listener.url}/{token}" for variable, token in tokens_by_variable.items()}
            task_group.cancel_scope.cancel()


async def _send_until_disconnect(
    client: httpx2.AsyncClient, request: httpx2.Request, receive: Receive
) -> httpx2.Response | None:
    """Send `request`, or return None if the client disconnects first: providers bill for open requests."""

    async def cancel_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        task_group.cancel_scope.cancel()

    response = None
    async with open_task_group() as task_group:
        task_group.start_soon(cancel_on_disconnect)
        response = await client.send(request, stream=True)
        task_group.cancel_scope.cancel()
    return response


def _validate_upstream_url(variable: str, url: str) -> None:
    with suppress(httpx2.InvalidURL):
        if httpx2.URL(url).scheme in ("http", "https"):
            return
    raise InvalidRequestError(
        f"${variable} is not an http or https URL.", next_step=f"Correct or unset ${variable}."
    )


async def _relay_response(
    upstream_response: httpx2.Response, scope: Scope, receive: Receive, send: Send
) -> None:
    response = StreamingResponse(upstream_response.aiter_raw(), upstream_response.status_code)
    response.raw_headers = [
        (name.lower(), value)
        for name, value in upstream_response.headers.raw
        if name.lower() not in _HOP_BY_HOP_HEADERS
    ]
    try:
        await response(scope, receive, send)
    except* httpx2.TransportError, ClientDisconnect:
        pass  # the response stays incomplete, so the agent also sees the broken connection
    finally:
        with anyio.CancelScope(shield=True):
            await upstream_response.aclose()
