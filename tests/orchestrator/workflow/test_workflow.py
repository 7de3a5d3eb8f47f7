import json
import os
from pathlib import Path

import pytest

from loomwork.orchestrator.workflow.classifier import classify_request
from loomwork.orchestrator.workflow.corrections import TierCorrectionStore
from loomwork.orchestrator.workflow.phases import TaskTier
from tests.support.mcp_client import McpToolError, connect_mcp_client

THREE_DOMAIN_FILES = {"api/views.py": "def list_orders(): ...\n", "web/app.tsx": "", "migrations/1.sql": ""}


def test_classifier_accuracy_on_held_out_requests_is_at_least_90_percent():
    lines = Path(__file__).with_name("data").joinpath("held_out.jsonl").read_text().splitlines()
    is_correct = [
        classify_request(example["text"]).tier == example["tier"] for example in map(json.loads, lines)
    ]
    assert len(is_correct) == 100 and sum(is_correct) >= 90


def test_task_is_classified_and_served_one_phase_at_a_time(harness):
    harness.commit_files(THREE_DOMAIN_FILES)
    with connect_mcp_client(harness) as client:
        assert client.call_tool("classify_task", request="Where are orders listed?")["phases"] == []
        classification = client.call_tool(
            "classify_task", request="Migrate the whole API from REST to GraphQL"
        )
        assert (classification["tier"], classification["plan_mode"], classification["domains"]) == (
            "complex",
            True,
            ["api"],
        )
        step, visited_phases = classification["first_step"], ["research"]
        while step["next_phase"]:
            visited_phases.append(
                (step := client.call_tool("workflow_phase", name=step["next_phase"]))["phase"]
            )
        assert visited_phases == classification["phases"]
        assert client.call_tool("task_context", request="Page `list_orders`")["files"] == ["api/views.py"]
        client.call_tool("workflow_correct", request="Fix the typo in the licence header", tier="complex")
        assert (
            client.call_tool("classify_task", request="fix a typo in our licence header")["tier"] == "complex"
        )


def test_correction_weight_decays_with_age(tmp_path):
    corrections, seconds_per_day = TierCorrectionStore(tmp_path), 86_400
    corrections.add_correction("Bump the version", TaskTier.COMPLEX, 0)
    assert [
        corrections.predict_tier("Bump the version", TaskTier.TRIVIAL, age_days * seconds_per_day)
        for age_days in (30, 90)
    ] == [
        "complex",
        "trivial",
    ]


def test_session_is_loaded_in_one_call_and_status_warns(harness):
    harness.commit_files({"CLAUDE.md": "Rule.\n" * 6000})
    with connect_mcp_client(harness) as client:
        client.call_tool("session_handoff", text="The lexer is next.")
        for number in range(9):
            client.call_tool("memory_save", text=f"Module m{number} is frozen.", type="constraint")
        for _ in range(5):
            client.call_tool("classify_task", request="Paint the fence")
        default_context, full_context = (
            client.call_tool("load_session"),
            client.call_tool("load_session", full=True),
        )
        status = client.call_tool("workflow_status")
    assert (
        "The lexer is next." in default_context["handoffs"][0]
        and len(default_context["facts"]) < len(full_context["facts"]) == 9
    )
    assert (status["indexed_files"], status["facts"], status["sessions"], status["hit_rate"]) == (1, 9, 2, 0)
    assert len(status["warnings"]) == 2 and status == harness.run_cli("status", "--json").json["project"]


@pytest.mark.parametrize(
    ("files", "is_enabled"),
    [({"a.py": ""}, False), (THREE_DOMAIN_FILES, True), ({".claude/agents/dba.md": "x"}, True)],
)
def test_review_board_is_enabled_by_project_files(harness, files, is_enabled):
    harness.commit_files(files)
    with connect_mcp_client(harness) as client:
        assert ("review_start" in client.list_tools()) == is_enabled


def test_review_is_gated_by_severity_without_false_positives(harness):
    harness.commit_files(THREE_DOMAIN_FILES)
    with connect_mcp_client(harness) as client:
        with pytest.raises(McpToolError, match="nothing to review"):
            client.call_tool("review_start", subject="Sort orders")
        harness.write_files({"api/views.py": "def list_orders(page): ...\n", "migrations/2.sql": "-- new\n"})
        assert client.call_tool("review_start", subject="Sort orders")["waiting_for"] == [
            "core",
            "api",
            "database",
        ]
        client.call_tool(
            "review_post",
            team="api",
            severity="high",
            finding="The page size is unbounded",
            file="api/views.py",
        )
        client.call_tool("review_post", team="core", severity="low", finding="A name is unclear")
        prompt = client.call_tool("review_prompt", team="database")["text"]
        assert "page size is unbounded" in prompt and "migrations/2.sql" in prompt
        assert len(client.call_tool("review_summary")["blocking"]) == 1
        client.call_tool(
            "memory_false_positive", finding="The page size is unbounded", reason="The gateway caps it"
        )
        assert not client.call_tool("review_summary")["passed"]  # the database team has not posted yet
        client.call_tool("review_post", team="database", severity="none")
        assert len(client.call_tool("review_summary")["false_positives"]) == 1
    harness.run_cli("review", "summary").assert_exit_code(0)
    harness.run_cli("review", "summary", "--gate", "low").assert_exit_code(1)


def test_teams_are_defined_from_description(harness):
    harness.commit_files({"book.txt": ""})
    teams = harness.run_cli(
        "review", "describe-teams", "A cookbook with recipes, photos and an index", "--json"
    ).json
    assert [team["name"] for team in teams["teams"]] == ["core", "recipes", "photos", "index"]


def test_shared_tool_filter_excludes_tools_that_run_commands():
    from loomwork.orchestrator.servers.mcp.tool_filters import SharedToolFilter

    tool_names = SharedToolFilter().callable_tools
    assert {name.partition("_")[0] for name in tool_names} == {"memory", "session", "task", "wiki", "code"}
    assert {"memory_export", "memory_import", "code_symbol"}.isdisjoint(tool_names)


def test_review_board_is_enabled_after_profile_cache_expires(harness):
    harness.commit_files({"a.py": ""})
    with connect_mcp_client(harness) as client:
        assert "review_start" not in client.list_tools()
        harness.commit_files(THREE_DOMAIN_FILES)
        os.utime(next(harness.state_directory.rglob("shape.json")), (0, 0))
        assert "review_start" in client.list_tools()


def test_password_in_tool_input_is_never_stored(harness):
    harness.commit_files({"a.py": ""})
    harness.write_files({"a.py": "changed\n"})
    text = "The password is hunter22x"
    with connect_mcp_client(harness) as client:
        with pytest.raises(McpToolError, match="no commit"):
            client.call_tool("review_start", subject=text, base="a\0b")
        client.call_tool("review_start", subject=text)
        client.call_tool("review_post", team="core", severity="high", finding=text)
        client.call_tool("workflow_correct", request=text, tier="trivial")
        client.call_tool("memory_recall", query=text)
    assert not [
        file
        for file in harness.state_directory.rglob("*")
        if file.is_file() and b"hunter22" in file.read_bytes()
    ]


def test_summary_includes_finding_that_contains_chat_json(harness):
    harness.commit_files({"a.py": ""})
    harness.write_files({"a.py": "changed\n"})
    harness.run_cli("review", "start", "Chat").assert_exit_code(0)
    harness.run_cli(
        "review", "post", "core", "low", '{"role": "user"} is sent as {"role": "assistant"}'
    ).assert_exit_code(0)
    assert len(harness.run_cli("review", "summary", "--json").assert_exit_code(0).json["others"]) == 1
