"""Compression in retry prompts, through the proxy, in the savings report and in `profile`."""

import json
import os
import re
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.compress.adapters.request_rewriter import RequestRewriter
from loomwork.compress.adapters.tool_output import ToolOutputCompressor
from loomwork.compress.text.tokens import count_pretokens
from tests.support.agents import (
    CLAUDE,
    CODEX,
    COPILOT,
    OPENCODE,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.harness import build_checklist, wait_until
from tests.support.mcp_client import connect_mcp_client
from tests.support.sample_projects import VERBOSE_TESTS_SCRIPT

FAILED_LINE = "FAILED tests/test_a.py::test_middle - assert 1 == 2"
PASSED_LINES = "".join(f"tests/test_a.py::test_{number} PASSED  [ 50%]\n" for number in range(150))
PYTEST_OUTPUT = f"{PASSED_LINES}{FAILED_LINE}\n{PASSED_LINES}===== 1 failed, 300 passed in 1.00s =====\n"


def build_anthropic_request(tool, text, **arguments):
    call = {"type": "tool_use", "id": "1", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": text}]}
    return {"messages": [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]}


def build_responses_request(tool, text, **arguments):
    call = {"type": "function_call", "call_id": "1", "name": tool, "arguments": json.dumps(arguments)}
    return {"input": [call, {"type": "function_call_output", "call_id": "1", "output": text}]}


def build_chat_request(tool, text, **arguments):
    call = {"id": "1", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    result = {"role": "tool", "tool_call_id": "1", "content": text}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}, result]}


@pytest.fixture(autouse=True)
def set_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMWORK_HOME", str(tmp_path / "state-override"))


@pytest.mark.parametrize(
    "build_request", [build_anthropic_request, build_responses_request, build_chat_request]
)
def test_proxy_changes_only_the_tool_result(build_request):
    text = f"Exit code 1\n{PYTEST_OUTPUT}\n<system-reminder>Reminder text.</system-reminder>"
    body = json.dumps(
        {"system": text, **build_request("bash", text, command="pytest -v"), "é": 1.50}, indent=3
    )
    prefix, _, suffix = body.rpartition(json.dumps(text))
    rewritten = RequestRewriter()(body.encode()).decode()
    assert rewritten.startswith(prefix) and rewritten.endswith(suffix)
    compressed = json.loads(rewritten[len(prefix) : -len(suffix)])
    assert compressed.startswith("Exit code 1\n") and compressed.endswith("text.</system-reminder>")
    assert FAILED_LINE in compressed and len(compressed) < 1000
    assert RequestRewriter()(body.encode()).decode() == rewritten


@pytest.mark.parametrize(
    "payload",
    [
        build_anthropic_request("Read", PYTEST_OUTPUT, file_path="a"),
        build_chat_request("bash", PYTEST_OUTPUT, command="cat results.txt"),
    ],
)
def test_file_read_is_unchanged(payload):
    assert RequestRewriter()(body := json.dumps(payload).encode()) == body


_keys = st.sampled_from(["messages", "input", "content", "type", "id", "role", "tool_calls", "function"])
_values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tool", "tool_use", "tool_result", "x" * 2000]),
    lambda inner: st.lists(inner) | st.dictionaries(_keys, inner),
    max_leaves=12,
)


@given(st.binary() | _values.map(lambda value: json.dumps(value).encode()))
def test_body_without_a_conversation_is_unchanged(body):
    assert RequestRewriter()(body) == body


def test_proxied_request_has_the_previous_request_as_its_prefix(harness, require_program):
    require_program("claude")
    harness.commit_files(
        {"run.py": f"print({PYTEST_OUTPUT[4000:-4000] + PYTEST_OUTPUT[-50:]!r})\nraise SystemExit(1)\n"}
    )
    steps = create_sequential_script(
        CLAUDE.build_shell_call("python run.py"),
        CLAUDE.build_shell_call("python run.py; true"),
        CLAUDE.build_shell_call("true"),
    )
    # Started through `sh`, Claude Code is not detected, so it gets the proxy and no hooks.
    agent_argv = ["sh", "-c", "echo Go | claude -p --allowedTools Bash"]
    with serve_scripted_model(harness, CLAUDE, steps) as requests:
        assert harness.run_cli("wrap", *agent_argv).assert_exit_code(0).stdout == "Done.\n"
    assert len(requests) == 4
    assert all(
        FAILED_LINE in text and "recall:" in text and len(text) < 1500
        for text in requests[-1].tool_results[:2]
    )
    assert requests[-1].tool_results[0].startswith("Exit code 1")
    # Claude Code moves its `cache_control` marker to the latest message.
    request_texts = [re.sub(r', "cache_control": \{[^}]*\}', "", request.text) for request in requests[1:]]
    assert all(later.startswith(earlier[:-1]) for earlier, later in pairwise(request_texts))
    assert harness.run_cli("output", "meter", "--json").json["total"]["outputs"] == 2


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        (CLAUDE, ["-p", "Go", "--allowedTools", "Bash"]),
        (CODEX, ["exec", "Go"]),
        (OPENCODE, ["run", "Go"]),
        (COPILOT, ["--allow-all", "-p", "Go"]),
    ],
    ids=["claude", "codex", "opencode", "copilot"],
)
def test_wrap_delivers_a_failure_in_long_output_to_the_model(harness, require_program, program, arguments):
    require_program(program.name)
    harness.commit_files({"verbose.py": VERBOSE_TESTS_SCRIPT})
    with serve_scripted_model(
        harness, program, create_sequential_script(program.build_shell_call(f"{sys.executable} verbose.py"))
    ) as requests:
        harness.run_cli("wrap", program.name, *arguments).assert_exit_code(0)
    (compressed,) = requests[-1].tool_results
    assert (
        "test_rounds_half_up" in compressed
        and "1 failed, 2400 passed" in compressed
        and len(compressed) < 2000
    )


def test_wrap_uses_hooks_for_a_subscription_and_reports_it(harness):
    stub_path = harness.directory / "claude"
    stub_path.write_text(
        '#!/bin/sh\necho \'{"authMethod": "claude.ai"}\' "[$ANTHROPIC_BASE_URL]" "$@"; exit 7\n'
    )
    stub_path.chmod(0o755)
    result = harness.run_cli(
        "wrap", "claude", "-c", PATH=f"{harness.directory}:{harness.environment['PATH']}"
    ).assert_exit_code(7)
    assert (
        "hooks instead" in result.stderr
        and "[] --settings" in result.stdout
        and result.stdout.endswith(" -c\n")
    )


def test_proxy_streams_responses_and_requires_its_token(harness):
    class UpstreamHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(418)
            self.end_headers()
            self.wfile.write(f"{self.path} {self.headers['x-api-key']}\n".encode())
            self.wfile.flush()
            wait_until((harness.artifact_directory / "received").exists)
            self.wfile.write(b"the rest\n")

    client_script = """if True:
        import httpx2, os, pathlib
        url = os.environ["OPENAI_BASE_URL"]
        with httpx2.stream("GET", url + "/a%20b?c=d", headers={"x-api-key": "k"}) as response:
            for line in response.iter_lines():
                print(response.status_code, line)
                pathlib.Path(os.environ["ARTIFACTS"], "received").touch()
        print(httpx2.get(url[:-1] + "x/a").status_code)
    """
    with HTTPServer(("127.0.0.1", 0), UpstreamHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        upstream_url = f"http://127.0.0.1:{server.server_port}/v1"
        result = harness.run_cli(
            "wrap", sys.executable, "-c", client_script, OPENAI_BASE_URL=upstream_url
        ).assert_exit_code(0)
    assert result.stdout == "418 /v1/a%20b?c=d k\n418 the rest\n401\n"


def test_savings_are_relative_to_native_truncation_minus_recalls(harness):
    harness.environment["LOOMWORK_HOME"] = os.environ["LOOMWORK_HOME"]
    compressed = ToolOutputCompressor("claude")(PYTEST_OUTPUT * 10, "pytest -v")
    total = harness.run_cli("output", "meter", "--json").json["total"]
    assert total["unaided_tokens"] == count_pretokens(PYTEST_OUTPUT[:2000].encode())
    assert total["saved_tokens"] == total["unaided_tokens"] - count_pretokens(compressed.encode())
    handle = re.search(r"recall:(\w+)", compressed)[1]
    with connect_mcp_client(harness) as client:
        assert client.call_tool("output_recall", handle=handle, lines="151")["text"] == f"{FAILED_LINE}\n"
    assert harness.run_cli("recall", handle).stdout == PYTEST_OUTPUT * 10
    total_after_recall = harness.run_cli("output", "meter", "--json").json["total"]
    assert total_after_recall["recalled_tokens"] == count_pretokens(
        (PYTEST_OUTPUT * 10 + f"{FAILED_LINE}\n").encode()
    )
    assert total_after_recall["saved_tokens"] < 0


def test_profile_reads_the_users_transcripts(harness):
    assert "no transcript" in harness.run_cli("profile").assert_exit_code(2).stderr
    for name, key, items in (
        (
            ".claude/projects/p/a.jsonl",
            "message",
            build_anthropic_request("Bash", PYTEST_OUTPUT, command="pytest")["messages"],
        ),
        (
            ".codex/sessions/2030/b.jsonl",
            "payload",
            build_responses_request("exec_command", PYTEST_OUTPUT, cmd="cat a.py")["input"],
        ),
    ):
        (path := harness.directory / "home" / name).parent.mkdir(parents=True)
        path.write_text("".join(json.dumps({key: item}) + "\n" for item in items) + '{"cut sho')
    report = harness.run_cli("profile", "--json").assert_exit_code(0).json
    assert (report["transcripts"], report["total"]["outputs"], report["violations"]) == (2, 2, [])
    assert sorted(
        round(profile["tokens_after"] / profile["tokens_before"]) for profile in report["shapes"]
    ) == [0, 1]
    assert not (harness.state_directory / "recall").exists()


def test_retry_prompt_contains_a_failure_from_the_middle_of_long_verify_output(harness):
    harness.create_project(
        build_checklist("a", verify="test -f second || python verbose.py"),
        {"verbose.py": VERBOSE_TESTS_SCRIPT},
    )
    harness.run_fan('cat > "$ARTIFACTS/prompt"; test -f first && touch second; touch first').assert_exit_code(
        0
    )
    prompt = harness.read_artifact("prompt")
    assert "test_rounds_half_up" in prompt and len(prompt) < 6000
    assert harness.run_cli("recall", re.search(r"recall:(\w+)", prompt)[1]).stdout.count(" PASSED") == 2400


def test_file_is_read_as_an_outline_or_by_symbol(harness):
    harness.commit_files(
        {"pkg/a.py": "class A:\n    def one(self):\n        return 1\n\n\ndef two():\n    pass\n"}
    )
    with connect_mcp_client(harness) as client:
        assert client.call_tool("code_outline", path="pkg/a.py")["entries"] == [
            "1-3 class A",
            " 2-3 def one(self)",
            "6-7 def two()",
        ]
    assert (
        "return 1"
        in harness.run_cli("code", "symbol", "a.py", "A.one", cwd=harness.root / "pkg")
        .assert_exit_code(0)
        .stdout
    )


def test_proxy_closes_an_abandoned_request_and_reports_an_invalid_url(harness):
    client_script = """if True:
        import httpx2, os, time
        try:
            httpx2.get(os.environ["OPENAI_BASE_URL"], timeout=1)
        finally:
            time.sleep(300)
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        upstream_url = f"http://127.0.0.1:{server.getsockname()[1]}"
        running = harness.start_cli("wrap", sys.executable, "-c", client_script, OPENAI_BASE_URL=upstream_url)
        with server.accept()[0] as connection:
            connection.settimeout(30)
            assert (
                connection.makefile("rb").read().startswith(b"GET / ")
            )  # EOF means that the proxy closed it
    running.send_signal(signal.SIGTERM)
    running.wait().assert_exit_code(128 + signal.SIGTERM)
    assert (
        "OPENAI_BASE_URL"
        in harness.run_cli("wrap", "true", OPENAI_BASE_URL="http://127.0.0.1:80x").assert_exit_code(2).stderr
    )
