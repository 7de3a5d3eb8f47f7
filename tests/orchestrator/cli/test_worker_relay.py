"""A relayed command prints the same text as it does outside an attempt."""

import anyio

from loomwork.orchestrator.cli.worker_relay import format_tool_result
from loomwork.orchestrator.context import ToolContext, open_project_resources
from loomwork.orchestrator.tools import load_tools
from loomwork.orchestrator.tools.result_formatting import format_result, to_json_value

CALLS = (
    ("memory", "save", {"text": "The port is 80.", "evidence": ["README"]}),
    ("memory", "recall", {"query": "port"}),
    ("memory", "feedback", {"id": "f1", "verdict": "helpful"}),
    ("wiki", "query", {"question": "invoices"}),
    ("wiki", "read", {"name": "Billing"}),
)


def test_relayed_result_has_the_text_of_the_local_result(harness, monkeypatch):
    monkeypatch.setenv("LOOMWORK_HOME", str(harness.state_directory))
    monkeypatch.setenv("LOOMWORK_OFFLINE", "1")
    harness.commit_files({"README": ""})
    harness.run_cli("wiki", "ingest", "Billing", "Invoices go out monthly.").assert_exit_code(0)

    async def compare_results():
        async with open_project_resources(harness.root) as resources:
            for toolset, name, arguments in CALLS:
                (tool,) = (tool for tool in load_tools(toolset) if tool.name == name)
                result = await tool.call(ToolContext(resources), arguments)
                assert format_tool_result(tool, to_json_value(result)) == format_result(result)

    anyio.run(compare_results, backend="trio")
