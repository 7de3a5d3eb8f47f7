"""A loopback stand-in for GitHub Enterprise Server: HTTP, tokens, paging, ETags, rate limits and git."""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import threading
import traceback
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.forges.github_description import GithubOperation, load_graphql_schema
from tests.support.forges.github_repository import GithubRepository
from tests.support.forges.github_routes import ROUTES, GithubApiError, build_graphql_root
from tests.support.forges.hosted_repository import MAINTAINER, STRANGER, USERS


@dataclass
class HttpReply:
    status_code: int
    body: object = b""  # bytes, or a JSON value
    headers: dict = field(default_factory=dict)


@dataclass
class RecordedRequest:
    method: str
    path: str
    status_code: int


class GithubServer(ThreadingHTTPServer):
    """Serves one repository."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.users_by_token = {}
        self.repository = GithubRepository(self, {user: self.create_token(user) for user in USERS}, directory)
        self.requests = []  # to the API
        self.violations = []  # of the API's description
        self.scripted_replies = deque()  # replace the next API replies; None lets a request pass
        self.max_page_size = 100
        self._operations = [(GithubOperation(*key), handler) for key, handler in ROUTES.items()]

    @property
    def counted_requests(self):
        """The requests that count against a primary rate limit: all but those answered with 304."""
        return [request for request in self.requests if request.status_code != 304]

    def create_token(self, user):
        token = f"token-{secrets.token_hex(16)}"
        self.users_by_token[token] = user
        return token

    def create_reply(self, method, target, headers, body):
        url = urlsplit(target)
        if url.path.startswith("/logs/"):
            assert "Authorization" not in headers, "the token followed a redirect to another origin"
            return HttpReply(200, self.repository.job_logs[int(url.path.removeprefix("/logs/"))].encode())
        if not url.path.startswith("/api/"):
            return self._serve_git(method, url, headers, body)
        with self.repository.lock:
            reply = self.scripted_replies.popleft() if self.scripted_replies else None
            reply = reply or self._serve_api(method, url, headers, json.loads(body) if body else None)
            self.requests.append(RecordedRequest(method, url.path, reply.status_code))
            return reply

    def _serve_api(self, method, url, headers, body):
        assert headers["User-Agent"], "GitHub requires a User-Agent"
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if not (user := self.users_by_token.get(token)):
            return HttpReply(401, {"message": "Bad credentials"})
        self.repository.refresh_pull_requests()
        if (method, url.path) == ("POST", "/api/graphql"):
            return self._serve_graphql(user, body)
        operation, handler, match = self._find_route(method, url.path.removeprefix("/api/v3"))
        path_values = {name: unquote(value) for name, value in match.groupdict().items()}
        parameters = operation.parse_parameters(path_values, dict(parse_qsl(url.query)))
        operation.validate_request_body(body)
        page, page_size = parameters.pop("page", 1), min(parameters.pop("per_page", 30), self.max_page_size)
        if (parameters.pop("owner"), parameters.pop("repo")) != (MAINTAINER, self.repository.name):
            return HttpReply(404, {"message": "Not Found"})
        try:
            value = handler(self.repository, user, **parameters, **(body or {}))
        except GithubApiError as error:
            return HttpReply(
                error.status_code, operation.complete_reply(error.status_code, {"message": str(error)})
            )
        if isinstance(value, str):
            return HttpReply(302, operation.complete_reply(302, b""), {"Location": value})
        reply = HttpReply(201 if method == "POST" else 200)
        items = value if isinstance(value, list) else value.get("statuses", value.get("check_runs", []))
        if len(items) > page * page_size:
            query = urlencode(dict(parse_qsl(url.query)) | {"page": page + 1})
            reply.headers["Link"] = f'<{self.url}{url.path}?{query}>; rel="next"'
        items[:] = items[(page - 1) * page_size : page * page_size]
        if method == "GET":
            # As on GitHub, an ETag depends on the token.
            reply.headers["ETag"] = f'W/"{hashlib.sha256(json.dumps([token, value]).encode()).hexdigest()}"'
            if headers["If-None-Match"] == reply.headers["ETag"]:
                return HttpReply(304)
        reply.body = operation.complete_reply(reply.status_code, value)
        return reply

    def _find_route(self, method, path):
        for operation, handler in self._operations:
            if method == operation.method and (match := operation.pattern.fullmatch(path)):
                return operation, handler, match
        raise AssertionError("the stand-in has no such operation")

    def _serve_graphql(self, user, body):
        import graphql

        root = build_graphql_root(self.repository, user, self.max_page_size)
        result = graphql.graphql_sync(
            load_graphql_schema(), body["query"], root, variable_values=body["variables"]
        )
        reply = result.formatted
        for error, formatted_error in zip(result.errors or (), reply.get("errors", ()), strict=True):
            assert isinstance(error.original_error, GithubApiError), error
            formatted_error["type"] = {403: "FORBIDDEN", 404: "NOT_FOUND"}[error.original_error.status_code]
        return HttpReply(200, reply)

    def _serve_git(self, method, url, headers, body):
        credentials = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user = self.users_by_token.get(credentials.partition(":")[2])
        if not user or (user == STRANGER and "git-receive-pack" in url.geturl()):
            return HttpReply(401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.repository.git_directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": "/" + url.path.split("/", 3)[3],
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": method,
            "REMOTE_USER": user,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": headers.get("Git-Protocol", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        ).stdout
        self.repository.are_branches_stale |= url.path.endswith("/git-receive-pack")
        header_text, _, content = output.partition(b"\r\n\r\n")
        reply_headers = dict(BytesHeaderParser().parsebytes(header_text))
        return HttpReply(int(reply_headers.pop("Status", "200")[:3]), content, reply_headers)


class _RequestHandler(BaseHTTPRequestHandler):
    def serve_request(self):
        try:
            reply = self.server.create_reply(self.command, self.path, self.headers, self._read_body())
        except Exception:
            self.server.violations.append(f"{self.command} {self.path}\n{traceback.format_exc()}")
            reply = HttpReply(500)
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status_code)
        for name, value in {"Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve_request  # noqa: N815

    def log_message(self, *_):
        pass

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)


@contextmanager
def start_github(directory):
    with GithubServer(directory) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
    assert not server.violations, "\n".join(server.violations)
