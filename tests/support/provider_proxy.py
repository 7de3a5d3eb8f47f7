"""A loopback HTTPS proxy that answers as the model providers' own hosts, and forwards nothing.

With it, an agent program keeps its default provider, login and transport.
"""

import base64
import itertools
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import override

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, TextMessage

from tests.support.agents import CLAUDE, DUMMY_API_KEY
from tests.support.model_server import ModelRequestHandler, ScriptedHttpError, run_model_server

_HOSTS = (
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "oauth2.googleapis.com",
    "cloudcode-pa.googleapis.com",
)
_TOKEN_LIFETIME_SECONDS = 8 * 3600
_CLAUDE_SCOPES = ["user:inference", "user:profile"]
_CODEX_CLAIMS = {
    "email": "user@example.com",
    "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"},
}
_CODEX_ACCOUNT = {
    "id": "account",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
_CODEX_CONFIG = """\
check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
apps = false
"""


def _build_jwt(claims):
    parts = (json.dumps({"alg": "none"}), json.dumps(claims), "signature")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


@dataclass
class MockProvider:
    """An account whose refresh token is valid once, as those of both providers are."""

    is_login_expired: bool = False  # the stored access token must be refreshed before the first request
    is_login_revoked: bool = False  # the stored refresh token is invalid too
    is_login_server_down: bool = False
    is_network_down: bool = False
    upgrade_status: int = 101  # the response to a WebSocket upgrade
    on_refresh: object = lambda: None  # called after the rotation, before the response is sent
    requests: list = field(default_factory=list)
    refresh_count: int = 0
    websocket_request_count: int = 0
    access_tokens: set = field(default_factory=lambda: {DUMMY_API_KEY})
    _lock: object = field(default_factory=threading.Lock)

    @property
    def refresh_token(self):
        return f"refresh-token-{self.refresh_count}"

    def issue_tokens(self, lifetime_seconds):
        expiry_time = int(time.time()) + lifetime_seconds
        access_token = _build_jwt(_CODEX_CLAIMS | {"exp": expiry_time})
        if lifetime_seconds > 0:
            self.access_tokens.add(access_token)
        return {
            "access_token": access_token,
            "id_token": access_token,
            "refresh_token": self.refresh_token,
            "expires_in": lifetime_seconds,
            "scope": " ".join(_CLAUDE_SCOPES),
        }

    def rotate_tokens(self, refresh_token):
        """Return new tokens, or None if `refresh_token` is not the current one."""
        with self._lock:
            if self.is_login_revoked or refresh_token != self.refresh_token:
                return None
            self.refresh_count += 1
            tokens = self.issue_tokens(_TOKEN_LIFETIME_SECONDS)
        self.on_refresh()
        return tokens


class ProviderHandler(ModelRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, provider, tls_context, *arguments):
        self._provider, self._tls_context = provider, tls_context
        with suppress(OSError):  # the agent process was terminated
            super().__init__(*arguments)

    @override
    def do_CONNECT(self):
        if self._provider.is_network_down:
            return self.send_json(502, {})
        if self.path.removesuffix(":443") not in _HOSTS:
            return self.send_json(403, {})
        self.send_response(200)
        self.end_headers()
        with self._tls_context.wrap_socket(self.connection, server_side=True) as connection:
            type(self)(self._provider, self._tls_context, connection, self.client_address, self.server)
        self.close_connection = True
        return None

    @override
    def do_GET(self):
        if "/accounts/check" in self.path:
            self.send_json(200, {"accounts": [_CODEX_ACCOUNT]})
        elif self.headers.get("upgrade") != "websocket":
            self.send_json(404, {})
        elif self._provider.upgrade_status != 101:
            self.send_json(self._provider.upgrade_status, {})
        elif self._authenticate_request():
            self._serve_websocket()

    @override
    def do_POST(self):
        if self.path.endswith("/oauth/token") and self._provider.is_login_server_down:
            self._reject_request(503, {})
        elif self.path.endswith("/oauth/token"):
            if tokens := self._provider.rotate_tokens(self.read_body()["refresh_token"]):
                self.send_json(200, tokens)
            elif self.headers["host"] == "auth.openai.com":
                self.send_json(401, {"error": {"code": "refresh_token_reused"}})
            else:
                self.send_json(400, {"error": "invalid_grant"})
        elif not self.path.startswith(("/v1/messages", "/v1/responses", "/backend-api/codex/responses")):
            self._reject_request(404, {})
        elif self._authenticate_request():
            super().do_POST()

    def _authenticate_request(self):
        token = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        if not (is_valid := token in self._provider.access_tokens):
            self._reject_request(401, ScriptedHttpError(401, "authentication_error").body)
        return is_valid

    def _reject_request(self, status, body):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_json(status, body)

    def _serve_websocket(self):
        self.close_connection = True
        websocket = WSConnection(ConnectionType.SERVER)
        headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        websocket.initiate_upgrade_connection(headers, self.path)
        self.wfile.write(websocket.send(AcceptConnection()))
        text, items_by_response_id, response_counter = "", {None: []}, itertools.count()
        while chunk := self.rfile.read1():
            websocket.receive_data(chunk)
            for message in (event for event in websocket.events() if isinstance(event, TextMessage)):
                text += message.data
                if not message.message_finished:
                    continue
                body, text, response_id = json.loads(text), "", f"resp_{next(response_counter)}"
                # A request contains only the items that follow its previous response.
                body["input"] = items_by_response_id[body.get("previous_response_id")] + body["input"]
                events = self._build_websocket_events(body)
                output_items = [event["item"] for event in events if "item" in event]
                items_by_response_id[response_id] = body["input"] + output_items
                for event in events:
                    event.get("response", {})["id"] = response_id
                    self.wfile.write(websocket.send(TextMessage(json.dumps(event))))

    def _build_websocket_events(self, body):
        if body.get("generate") is False:  # only prepares the connection
            return [{"type": f"response.{stage}", "response": {}} for stage in ("created", "completed")]
        self._provider.websocket_request_count += 1
        request, step = self.run_script(body)
        if isinstance(step, ScriptedHttpError):
            error = step.body["error"] | {"code": str(step.body["error"]["code"])}
            return [{"type": "error", "status": step.status, "error": error, "headers": step.headers}]
        lines = request.api.format_stream(step, body).splitlines()
        return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def _create_tls_context(directory):
    """Write a certificate authority to ca.pem, and return a context with its certificate for _HOSTS."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    for options in (
        "-subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
        "-subj /CN=provider -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key -addext "
        f"basicConstraints=CA:FALSE -addext subjectAltName={','.join(f'DNS:{host}' for host in _HOSTS)}",
    ):
        subprocess.run(f"{command} {options}".split(), cwd=directory, check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(directory / "host.pem", directory / "host.key")
    return tls_context


def _log_in_to_claude(harness, tokens):
    login = {
        "accessToken": tokens["access_token"],
        "refreshToken": tokens["refresh_token"],
        "expiresAt": int(time.time() + tokens["expires_in"]) * 1000,
        "scopes": _CLAUDE_SCOPES,
        "subscriptionType": "max",
    }
    harness.write_files(
        {harness.directory / "home/.claude/.credentials.json": json.dumps({"claudeAiOauth": login})}
    )
    harness.environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1"}


def _log_in_to_codex(harness, tokens):
    stored_tokens = {name: tokens[name] for name in ("id_token", "access_token", "refresh_token")}
    login = {
        "auth_mode": "chatgpt",
        "tokens": stored_tokens | {"account_id": "account"},
        "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    harness.write_files({harness.directory / "home/.codex/auth.json": json.dumps(login)})
    harness.write_files({harness.directory / "home/.codex/config.toml": _CODEX_CONFIG})


@contextmanager
def serve_default_provider(harness, programs, script, handler_base=ProviderHandler, **provider_fields):
    """Log one or more `programs` in to a subscription, and answer with `script`. Yield the MockProvider."""
    provider = MockProvider(**provider_fields)
    tokens = provider.issue_tokens(-60 if provider.is_login_expired else _TOKEN_LIFETIME_SECONDS)
    for program in programs if isinstance(programs, tuple) else [programs]:
        (_log_in_to_claude if program is CLAUDE else _log_in_to_codex)(harness, tokens)
    (certificate_directory := harness.directory / "certificates").mkdir(exist_ok=True)
    handler_class = partial(handler_base, provider, _create_tls_context(certificate_directory))
    with run_model_server(script, handler_class) as (url, provider.requests):
        harness.environment |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), url) | dict.fromkeys(
            ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(certificate_directory / "ca.pem")
        )
        yield provider
