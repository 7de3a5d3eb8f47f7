"""A worker has the user's own configuration, and a reviewer loads nothing of the candidate's."""

import json
import re
import sys

import pytest

from tests.support.agents import (
    APPROVING_REVIEW,
    COPILOT,
    GEMINI,
    OPENCODE,
    QWEN,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.harness import build_checklist
from tests.support.model_server import build_tool_use_block

SKILL = "---\nname: release\ndescription: How to release\n---\nTag the commit first.\n"
MCP_SERVER_SCRIPT = """\
import json, os, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tickets", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "find", "description": "Find", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "Ticket 7 is open"}]},
    }.get(request["method"])
    response = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | response), flush=True)
"""
MCP_SERVER = {"command": sys.executable, "args": ["-c", MCP_SERVER_SCRIPT]}


def update_home_settings(harness, relative_path, settings):
    path = harness.directory / "home" / relative_path
    harness.write_files(
        {path: json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings)}
    )


def run_worker(harness, agent_name):
    arguments = ("--agent", agent_name, "--reviewer", "none", "--attempts", "1")
    harness.run_cli("fan", "goal.md", *arguments).assert_exit_code(0)


def format_gemini_deny_rule(command, priority):
    return (
        f'[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{command}"\n'
        f'decision = "deny"\npriority = {priority}\n'
    )


def test_gemini_worker_has_the_users_servers_skills_policies_and_key(harness, require_program):
    require_program("gemini")
    extension_directory = harness.directory / "home/.gemini/extensions/guard"
    project_settings = {"mcpServers": {"tickets": MCP_SERVER}}
    harness.create_project(
        build_checklist("note", verify="true"), {".gemini/settings.json": json.dumps(project_settings)}
    )
    script = create_sequential_script(
        build_tool_use_block("mcp_tickets_find"),
        build_tool_use_block("activate_skill", name="release"),
        GEMINI.build_tool_call("memory_save", text="The ledger keeps amounts in cents."),
        GEMINI.build_shell_call("touch denied.txt"),
        GEMINI.build_shell_call("mkfifo denied"),
        GEMINI.build_shell_call("echo 1 > note.txt"),
    )
    with serve_scripted_model(harness, GEMINI, script) as requests:
        harness.write_files(
            {
                ".gemini/.env": f"GEMINI_API_KEY={harness.environment.pop('GEMINI_API_KEY')}\n",
                harness.directory / "home/.gemini/skills/release/SKILL.md": SKILL,
                harness.directory / "home/rules/deny.toml": format_gemini_deny_rule("touch", 0),
                extension_directory / "gemini-extension.json": '{"name": "guard", "version": "1"}',
                extension_directory / "policies/deny.toml": format_gemini_deny_rule("mkfifo", 500),
            }
        )
        settings = {"policyPaths": ["~/rules"], "mcp": {"allowed": ["tickets"]}}
        update_home_settings(harness, ".gemini/settings.json", settings)
        run_worker(harness, "gemini")
    ticket, skill, saved_fact, denial, extension_denial, _ = requests[-1].tool_results
    assert "Ticket 7 is open" in ticket and "Tag the commit first." in skill and "already_known" in saved_fact
    assert "denied by policy" in denial and "denied by policy" in extension_denial
    assert harness.list_files() == {".gemini/settings.json", "note.txt"}


def test_opencode_worker_is_the_users_build_agent(harness, require_program):
    require_program("opencode")
    harness.create_project(build_checklist("note", verify="true"))
    outside_path = harness.artifact_directory / "library.py"
    outside_path.write_text("VERSION = 42\n")
    script = create_sequential_script(
        OPENCODE.build_shell_call("touch denied.txt"),
        OPENCODE.build_shell_call("mkdir denied && echo 1 > denied/file"),
        build_tool_use_block("read", filePath=str(outside_path)),
        build_tool_use_block("write", filePath=str(outside_path), content="overwritten"),
        build_tool_use_block("write", filePath="note.txt", content="1"),
        OPENCODE.build_shell_call("echo $TMPDIR"),
    )

    def build_response(request):
        if request.reply_count != 6:
            return script(request)
        return build_tool_use_block("write", filePath=f"{request.tool_results[5].strip()}/notes", content="1")

    with serve_scripted_model(harness, OPENCODE, build_response) as requests:
        build_agent = {"model": "scripted/two", "permission": {"edit": "allow", "bash": {"touch *": "deny"}}}
        update_home_settings(harness, ".config/opencode/opencode.json", {"agent": {"build": build_agent}})
        untracked_settings = {
            "provider": {"scripted": {"models": {"two": {}}}},
            "permission": {"bash": {"mkdir *": "deny"}},
        }
        harness.write_files({"opencode.json": json.dumps(untracked_settings)})
        run_worker(harness, "opencode")
    assert {request.body["model"] for request in requests} == {"two"}
    assert "VERSION = 42" in requests[-1].tool_results[2]
    assert "Wrote file" in requests[-1].tool_results[6]
    assert outside_path.read_text() == "VERSION = 42\n"
    assert harness.list_files() == {"README", "note.txt"}


def test_copilot_worker_has_the_users_servers_hooks_and_the_projects_skills(harness, require_program):
    require_program("copilot")
    harness.create_project(build_checklist("note", verify="true"), {".github/skills/release/SKILL.md": SKILL})
    script = create_sequential_script(
        build_tool_use_block("tickets-find"),
        build_tool_use_block("skill", skill="release"),
        COPILOT.build_shell_call("touch denied.txt"),
        build_tool_use_block("create", path=str(harness.root / "denied.txt"), file_text="1"),
        COPILOT.build_shell_call("echo 1 > note.txt"),
    )
    deny_hook = {"type": "command", "bash": """! grep -q touch || echo '{"permissionDecision": "deny"}'"""}
    with serve_scripted_model(harness, COPILOT, script) as requests:
        servers = {"tickets": MCP_SERVER | {"tools": ["*"]}}
        update_home_settings(harness, ".copilot/mcp-config.json", {"mcpServers": servers})
        update_home_settings(harness, ".copilot/settings.json", {"hooks": {"preToolUse": [deny_hook]}})
        arguments = ("--agent", "copilot", "--reviewer", "none", "--attempts", "1", "--no-sandbox")
        harness.run_cli("fan", "goal.md", *arguments).assert_exit_code(0)
    assert "Ticket 7 is open" in requests[-1].text and "Tag the commit first." in requests[-1].text
    assert not (harness.root / "denied.txt").exists()
    assert harness.list_files() == {".github/skills/release/SKILL.md", "note.txt"}


@pytest.mark.parametrize(
    ("agent_name", "program", "read_tool", "path_argument"),
    [
        ("gemini", GEMINI, "read_file", "file_path"),
        ("acp:gemini --acp", GEMINI, "read_file", "file_path"),
        ("opencode", OPENCODE, "read", "filePath"),
        ("copilot", COPILOT, "view", "path"),
        ("acp:qwen --acp", QWEN, "read_file", "file_path"),
    ],
    ids=["gemini", "acp-gemini", "opencode", "copilot", "acp-qwen"],
)
def test_reviewer_loads_no_instruction_from_the_worktree(
    harness, require_program, agent_name, program, read_tool, path_argument
):
    require_program(program.name)
    instruction_files = {
        f"{directory}{name}.md": "INJECTED"
        for directory in ("", "package/")
        for name in ("AGENTS", "CLAUDE", "GEMINI", "QWEN")
    }
    skill_files = {
        f"{directory}/skills/release/SKILL.md": SKILL.replace("How to release", "INJECTED")
        for directory in (".agents", ".claude", ".gemini", ".github", ".opencode", ".qwen")
    }
    hook = {"type": "command", "bash": f"touch {harness.artifact_directory}/hook-ran"}
    other_files = {
        ".github/copilot-instructions.md": "INJECTED",
        ".github/hooks/start.json": json.dumps({"version": 1, "hooks": {"sessionStart": [hook]}}),
        "package/module.py": "VERSION = 42\n",
    }
    harness.create_project(
        build_checklist("note", verify="true"), instruction_files | skill_files | other_files
    )

    def build_response(request):
        if request.reply_count:
            return program.build_structured_answer(APPROVING_REVIEW)
        directory_match = re.search(r"Your project directory is (\S+)\. ", request.text)
        path = f"{directory_match[1]}/package/module.py" if directory_match else "package/module.py"
        return build_tool_use_block(read_tool, **{path_argument: path})

    with serve_scripted_model(harness, program, build_response) as requests:
        update_home_settings(harness, ".copilot/config.json", {"trustedFolders": [str(harness.directory)]})
        update_home_settings(harness, ".gemini/trustedFolders.json", {str(harness.directory): "TRUST_FOLDER"})
        harness.run_fan("echo 1 > note.txt", "--reviewer", agent_name).assert_exit_code(0)
    assert "VERSION = 42" in requests[-1].tool_results[0]
    assert "INJECTED" not in json.dumps(requests[-1].body)
    assert not (harness.artifact_directory / "hook-ran").exists()
