"""Each agent's payloads for tools other than the shell."""

import json

import pytest

from loomwork.orchestrator.hooks.handler import handle_hook_payload

PATHS = [f"src/package/module_{number}.py" for number in range(600)]
OUTPUT_BY_FORMAT = {
    "listing": "\n".join(PATHS),
    "search": "\n".join(f"app.min.js:{number}:{'x=1;' * 1000}needle" for number in range(2)),
    "log": "2030-01-01 10:00:00 INFO request served\n" * 200,
}


def build_event(agent, tool, output):
    arguments = {"pattern": "needle"}
    if agent == "opencode":
        return {"tool": tool, "args": arguments, "output": output}
    if agent == "copilot":
        return {"toolName": tool, "toolArgs": arguments, "toolResult": {"textResultForLlm": output}}
    call = {"tool_name": tool, "tool_input": arguments}
    if agent == "gemini":
        return call | {"hook_event_name": "AfterTool", "tool_response": {"llmContent": output}}
    response = {"Glob": {"filenames": output.splitlines()}, "WebFetch": {"result": output}}
    return call | {"hook_event_name": "PostToolUse", "tool_response": response.get(tool, {"content": output})}


@pytest.mark.parametrize(
    ("agent", "tools"),
    [
        ("claude", ("Glob", "Grep", "WebFetch", "Read")),
        ("copilot", ("glob", "rg", "web_fetch", "view")),
        ("gemini", ("list_directory", "grep_search", "web_fetch", "read_file")),
        ("opencode", ("list", "grep", "webfetch", "read")),
    ],
)
def test_listings_searches_and_fetches_are_compressed_but_file_reads_are_not(
    tmp_path, monkeypatch, agent, tools
):
    monkeypatch.setenv("LOOMWORK_HOME", str(tmp_path))
    outputs = (*OUTPUT_BY_FORMAT.values(), OUTPUT_BY_FORMAT["log"])
    responses = [
        handle_hook_payload(agent, json.dumps(build_event(agent, tool, output)).encode())
        for tool, output in zip(tools, outputs, strict=True)
    ]
    assert [b"recall:" in response for response in responses] == [True, True, True, False]
    (savings_log,) = tmp_path.glob("meter/*")
    assert [json.loads(line)["shape"] for line in savings_log.read_text().splitlines()] == list(
        OUTPUT_BY_FORMAT
    )
