"""A scripted loopback server for the model APIs of Anthropic, OpenAI and Google."""

import gzip
import json
import threading
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_apis import INPUT_TOKENS, MODEL_APIS, OUTPUT_TOKENS

__all__ = [
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "ModelRequest",
    "ModelRequestHandler",
    "ScriptedHttpError",
    "build_text_block",
    "build_tool_use_block",
    "run_model_server",
]

_DECODERS = {"identity": bytes, "gzip": gzip.decompress, "zstd": zstd.decompress}


def build_text_block(text):
    return {"type": "text", "text": text}


def build_tool_use_block(tool, /, **arguments):
    return {"type": "tool_use", "name": tool, "input": arguments}


@dataclass
class ScriptedHttpError:
    status: int
    kind: str
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)

    @property
    def body(self):
        error = {"type": self.kind, "code": self.status, "message": "scripted failure"} | self.details
        return {"type": "error", "error": error}


@dataclass
class ModelRequest:
    body: dict
    api: object = MODEL_APIS[0]
    path: str = ""

    @property
    def text(self):
        return json.dumps(self.body[self.api.conversation_key], ensure_ascii=False)

    @property
    def tools(self):
        return self.api.list_tools(self.body)

    @property
    def reply_count(self):
        """The number of model replies in the conversation."""
        return sum(map(self.api.is_reply, self.body[self.api.conversation_key]))

    @property
    def tool_results(self):
        """The text of each tool result in the conversation."""
        return [
            text
            for item in self.body[self.api.conversation_key]
            for text in self.api.extract_tool_results(item)
        ]


class ModelRequestHandler(BaseHTTPRequestHandler):
    """Answers model requests with `server.script`, and appends them to `server.requests`."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.read_body()
        if "count_tokens" in self.path or "countTokens" in self.path:
            return self.send_json(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        request, step = self.run_script(body)
        if isinstance(step, ScriptedHttpError):
            return self.send_json(step.status, step.body, step.headers)
        return self.send_text(200, "text/event-stream", request.api.format_stream(step, body))

    def read_body(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        return json.loads(_DECODERS[self.headers.get("content-encoding", "identity")](content))

    def run_script(self, body):
        request = ModelRequest(body, next(api for api in MODEL_APIS if api.path in self.path), self.path)
        self.server.requests.append(request)
        return request, self.server.script(request)

    def send_json(self, status, body, headers=None):
        self.send_text(status, "application/json", json.dumps(body), headers)

    def send_text(self, status, content_type, text, headers=None):
        with suppress(OSError):  # the agent process was terminated
            self.send_response(status)
            for name, value in {"content-type": content_type, **(headers or {})}.items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())


@contextmanager
def run_model_server(script, handler_class=ModelRequestHandler):
    """Start a server, and yield its URL and the list of received requests.

    `script` maps each ModelRequest to a content block or a ScriptedHttpError.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        server.script, server.requests = script, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.requests
        finally:
            server.shutdown()
