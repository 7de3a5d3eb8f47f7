"""Serves an ASGI app with token, Host and Origin checks. Every HTTP server uses this module."""

import hmac
import logging
import os
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import urlsplit

import anyio
from hypercorn.config import Config
from hypercorn.trio import serve as run_hypercorn
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from loomwork.orchestrator.servers.listener import CALLER_SCOPE_KEY, LOOPBACK_ADDRESS, TcpListener

type RequestAuthenticator = Callable[[HTTPConnection], object | None]


def get_bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_valid_token(provided_token: str, expected_token: str) -> bool:
    return hmac.compare_digest(provided_token.encode(), expected_token.encode())


async def serve_app(listener: TcpListener, app: ASGIApp, authenticate: RequestAuthenticator) -> None:
    """Serve `app` until cancelled.

    `authenticate` returns the caller, which `app` finds at `CALLER_SCOPE_KEY`, or None for an invalid token.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            while (message := await receive())["type"]:
                await send({"type": f"{message['type']}.complete"})
                if message["type"] == "lifespan.shutdown":
                    return
        request = HTTPConnection(scope)
        if scope["type"] != "http":
            # Codex switches to HTTP at once on this status. On any other, it first retries for seconds.
            await PlainTextResponse("WebSockets are not supported.", 426)(scope, receive, send)
        elif _is_cross_origin(request, listener):
            await PlainTextResponse("This Host or Origin is not allowed.", 403)(scope, receive, send)
        elif (caller := authenticate(request)) is None:
            await PlainTextResponse("A valid token is needed.", 401)(scope, receive, send)
        else:
            await app({**scope, CALLER_SCOPE_KEY: caller}, receive, send)

    config = Config()
    config.bind = [f"fd://{os.dup(listener.socket.fileno())}"]
    config.errorlog = logging.getLogger(__name__)
    config.include_server_header = False
    config.keep_alive_timeout = 300  # a request fails if it reuses a connection that is being closed
    await run_hypercorn(cast(Any, handle_request), config, shutdown_trigger=anyio.sleep_forever, mode="asgi")


def _is_cross_origin(request: HTTPConnection, listener: TcpListener) -> bool:
    """Detect a web page that reaches loopback through DNS rebinding or a cross-site request."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if listener.is_loopback and host.rsplit(":", 1)[0] not in (listener.host, LOOPBACK_ADDRESS, "localhost"):
        return True
    return origin is not None and urlsplit(origin).netloc != host
