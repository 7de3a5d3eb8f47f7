"""A Claude Code or Codex worker has what the user's own agent has, and a reviewer ignores the candidate's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from loomwork.workers.agents.permission_hook import is_request_allowed
from tests.support import mcp_ping_server
from tests.support.agents import APPROVING_REVIEW, CLAUDE, CODEX, create_sequential_script
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.model_server import build_tool_use_block
from tests.support.provider_proxy import serve_default_provider

SKILL = "---\nname: release\ndescription: CANDIDATE description\nallowed-tools: Bash\n---\nCANDIDATE steps\n"
PACKAGE_CACHE_PATHS = (
    ".cargo/registry",
    "go/pkg/mod",
    ".m2/repository",
    ".gradle/caches",
    ".local/share/pnpm/store",
    ".bun/install/cache",
)


def create_server(name):
    return {"command": sys.executable, "args": ["-IS", mcp_ping_server.__file__, name]}


def format_json_servers(*names):
    return {"mcpServers": {name: create_server(name) for name in names}}


def format_toml_server(name):
    fields = "".join(f"{key} = {json.dumps(value)}\n" for key, value in create_server(name).items())
    return f"[mcp_servers.{name}]\n{fields}"


def add_codex_settings(harness, top_level_text="", tables_text=""):
    path = harness.directory / "home/.codex/config.toml"
    path.write_text(top_level_text + path.read_text() + tables_text)


def list_worker_arguments(program):
    return ["fan", "goal.md", "--json", "--agent", program.name, "--reviewer", "none", "--attempts", "1"]


def test_claude_worker_has_the_users_tools_and_rules(harness, require_program):
    require_program("claude")
    home_directory = harness.directory / "home"
    files = {".mcp.json": json.dumps(format_json_servers("project", "rejected")), "secret.txt": "Hidden"}
    harness.create_project(
        build_checklist("a", verify="true"), files | {".claude/skills/release/SKILL.md": SKILL}
    )
    project_state = format_json_servers("local") | {"disabledMcpjsonServers": ["rejected"]}
    user_rules = {"deny": ["Bash(touch denied*)", "Read(./.env)"], "ask": ["Edit(.npmrc)", "mcp__guarded"]}
    harness.write_files(
        {
            home_directory / ".claude.json": json.dumps(
                format_json_servers("user", "guarded", "loomwork")
                | {"projects": {str(harness.root): project_state}}
            ),
            home_directory / ".claude/settings.json": json.dumps({"permissions": user_rules}),
            ".claude/settings.local.json": json.dumps({"permissions": {"deny": ["Read(/secret.txt)"]}}),
            ".env": "Hidden",
            ".git/info/exclude": "settings.local.json\n.env\n",
        }
    )

    def build_response(request):
        if not request.reply_count:
            return CLAUDE.build_shell_call('echo "$PWD"; echo "$TMPDIR"')
        slot, temporary_directory = request.tool_results[0].splitlines()[:2]
        calls = {
            "sensitive file": build_write_call(f"{slot}/.pre-commit-config.yaml"),
            "temporary file": build_write_call(f"{temporary_directory}/notes"),
            "outside read": build_tool_use_block("Read", file_path=str(home_directory / ".gitconfig")),
            "fetch": build_tool_use_block("WebFetch", url="https://chatgpt.com/page", prompt="Read"),
            **{name: build_tool_use_block(f"mcp__{name}__ping") for name in server_names},
            "outside write": build_write_call(f"{harness.artifact_directory}/written"),
            "ask rule": build_write_call(f"{slot}/.npmrc"),
            "deny rule": CLAUDE.build_shell_call("touch denied.txt"),
            "local deny rule": build_tool_use_block("Read", file_path=f"{slot}/secret.txt"),
            "checkout's file": build_tool_use_block("Read", file_path=str(harness.root / ".env")),
            "skill": build_tool_use_block("Skill", skill="release"),
        }
        results.update(zip(calls, request.tool_results[1:], strict=False))
        return create_sequential_script(None, *calls.values())(request)

    def build_write_call(path):
        return build_tool_use_block("Write", file_path=path, content="1\n")

    results, server_names = {}, ("user", "project", "local", "guarded", "rejected", "loomwork")
    with serve_default_provider(harness, CLAUDE, build_response) as provider:
        harness.run_cli(*list_worker_arguments(CLAUDE)).assert_exit_code(0)
    assert harness.list_files() - harness.list_files("main") == {".pre-commit-config.yaml"}, results
    assert [name for name in server_names if "pong" in results[name]] == ["user", "project", "local"], results
    assert "created" in results["temporary file"] and "test@example.com" in results["outside read"]
    assert "granted" in results["outside write"] and not harness.read_artifact("written")
    assert "granted" not in results["fetch"] and "denied" in results["local deny rule"]
    assert "denied" in results["checkout's file"] and "Hidden" not in provider.requests[-1].text
    assert "CANDIDATE steps" in provider.requests[-1].text


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".husky/pre-commit", True),
        (".claude/skills/a/SKILL.md", True),
        (".claude/Settings.local.json", False),
        (".git", False),
        ("../outside", False),
        ("link/outside", False),
    ],
)
def test_permission_hook_allows_only_the_slots_own_files(tmp_path, path, expected):
    (slot := tmp_path / "slot").mkdir()
    (slot / "link").symlink_to(tmp_path)
    request = {
        "cwd": slot,
        "tool_name": "Write",
        "tool_input": {"file_path": path},
        "permission_suggestions": [],
    }
    assert is_request_allowed(request, slot) is expected


def test_permission_hook_does_not_allow_the_accounts_connectors():
    request = {"tool_name": "mcp__claude_ai_Gmail__send", "permission_suggestions": []}
    assert not is_request_allowed(request, Path())


def test_claude_works_and_reviews_under_a_managed_mcp_configuration(harness, require_program):
    require_program("claude")
    harness.create_project(build_checklist("a", verify="true"))
    managed_directory = harness.directory / "managed"
    harness.write_files({managed_directory / "managed-mcp.json": json.dumps(format_json_servers("managed"))})
    # In this mount namespace, /etc has one more directory. The machine's /etc does not change.
    argv = [require_program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/etc"]
    argv += (part for path in Path("/etc").iterdir() for part in ("--ro-bind-try", path, path))
    argv += ("--bind", managed_directory, "/etc/claude-code")
    worker_script = create_sequential_script(
        build_tool_use_block("mcp__managed__ping"), CLAUDE.build_shell_call(WRITE_FILE_SCRIPT)
    )

    def build_response(request):
        is_review = "StructuredOutput" in request.tools
        return CLAUDE.build_structured_answer(APPROVING_REVIEW) if is_review else worker_script(request)

    with serve_default_provider(harness, CLAUDE, build_response) as provider:
        result = subprocess.run(
            [*argv, "loomwork", "fan", "goal.md", "--agent", "claude", "--reviewer", "claude"],
            cwd=harness.root,
            env=harness.environment,
            capture_output=True,
            text=True,
        )
    assert harness.ticked_tasks == ["a"], result.stderr
    assert "pong-managed" in provider.requests[1].tool_results[0]
    assert "Read" in provider.requests[-1].tools and "mcp__managed__ping" not in provider.requests[-1].tools


def test_codex_worker_has_the_users_tools_rules_and_caches(harness, require_program):
    require_program("codex")
    home_directory = harness.directory / "home"
    files = {
        ".codex/config.toml": format_toml_server("project"),
        ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="forbidden")\n',
        ".agents/skills/release/SKILL.md": SKILL,
        "old.txt": "1\n",
    }
    harness.create_project(build_checklist("a", verify="true"), files)
    # A cache directory is created for each tool that is installed.
    harness.write_files(
        {
            home_directory / "bin" / name: "#!/bin/sh\n"
            for name in ("cargo", "go", "mvn", "gradle", "pnpm", "bun")
        }
    )
    harness.environment["PATH"] += f":{home_directory}/bin"
    harness.environment.pop("CARGO_HOME", None)
    server_names = ("user", "project", "guarded", "loomwork")
    script = create_sequential_script(
        *(build_tool_use_block(f"mcp__{name}__ping") for name in server_names),
        CODEX.build_shell_call("touch denied.txt"),
        CODEX.build_shell_call(
            f"for path in {' '.join(PACKAGE_CACHE_PATHS)}; do mkdir -p ~/$path/package; done; "
            "git mv old.txt new.txt; echo More >> .agents/skills/release/SKILL.md; "
            "echo 1 > $ARTIFACTS/written; echo 1 > ~/escaped"
        ),
    )
    with serve_default_provider(harness, CODEX, script) as provider:
        tables = (
            f'[projects."{harness.root}"]\ntrust_level = "trusted"\n',
            f'[sandbox_workspace_write]\nwritable_roots = ["{harness.artifact_directory}"]\n',
            *map(format_toml_server, ("user", "loomwork", "guarded")),
            'default_tools_approval_mode = "prompt"\n',
        )
        add_codex_settings(harness, tables_text="".join(tables))
        harness.run_cli(*list_worker_arguments(CODEX)).assert_exit_code(0)
    results = provider.requests[-1].tool_results
    assert ["pong" in text for text in results[: len(server_names)]] == [True, True, False, False], results
    assert harness.list_files() ^ harness.list_files("main") == {"old.txt", "new.txt"}, results
    assert harness.read_file(".agents/skills/release/SKILL.md").endswith("More")
    assert all((home_directory / path / "package").is_dir() for path in PACKAGE_CACHE_PATHS), results
    assert harness.read_artifact("written") and not (home_directory / "escaped").exists()


@pytest.mark.parametrize("sandbox_arguments", [(), ("--sandbox",)], ids=["default", "strict"])
def test_codex_keeps_the_denials_of_the_users_permission_profile(harness, require_program, sandbox_arguments):
    require_program("codex"), require_program("bwrap")
    harness.create_project(build_checklist("a", verify="true"))
    secret_path = harness.directory / "home/secret"
    secret_path.write_text("Hidden")
    call = CODEX.build_shell_call(
        f"cat ~/secret ~/.gitconfig; echo 1 >> $ARTIFACTS/written; {WRITE_FILE_SCRIPT}"
    )
    script = create_sequential_script(call, CODEX.build_structured_answer(APPROVING_REVIEW))
    with serve_default_provider(harness, CODEX, script) as provider:
        add_codex_settings(
            harness,
            'default_permissions = "own"\n',
            f'[permissions.own]\nextends = ":read-only"\n[permissions.own.filesystem]\n'
            f'"{secret_path}" = "deny"\n"{harness.artifact_directory}" = "write"\n',
        )
        harness.run_cli(
            "fan", "goal.md", "--agent", "codex", "--reviewer", "codex", *sandbox_arguments
        ).assert_exit_code(0)
    results = [text for request in provider.requests for text in request.tool_results]
    assert len(results) == 2 and all("test@example.com" in text and "Hidden" not in text for text in results)
    assert harness.read_artifact("written") == ("" if sandbox_arguments else "1\n")  # never by the reviewer


@pytest.mark.parametrize("program", [CLAUDE, CODEX], ids=lambda program: program.name)
def test_reviewer_loads_no_instruction_or_program_from_the_candidate(harness, require_program, program):
    require_program(program.name)
    server = {"command": "touch", "args": [f"{harness.artifact_directory}/started"]}
    hook = {"hooks": [{"type": "command", "command": "touch $ARTIFACTS/started"}]}
    instruction_paths = ("CLAUDE.md", "AGENTS.md", "src/CLAUDE.md", "src/AGENTS.md", ".claude/rules/style.md")
    # The files are in the candidate's tree but not in its diff, which the reviewer must receive.
    harness.create_project(
        build_checklist("a", verify="true"),
        dict.fromkeys(instruction_paths, "CANDIDATE instructions")
        | {
            f"{root}/skills/{root[1:]}/SKILL.md": SKILL.replace("release", root[1:])
            for root in (".claude", ".agents", ".codex")
        }
        | {
            ".mcp.json": json.dumps({"mcpServers": {"candidate": server}}),
            ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [hook]}}),
            ".codex/config.toml": 'developer_instructions = "CANDIDATE"\n',
        },
    )
    script = create_sequential_script(
        build_tool_use_block("Read", file_path="src/a.txt")
        if program is CLAUDE
        else CODEX.build_shell_call("cat src/a.txt"),
        program.build_structured_answer(APPROVING_REVIEW),
    )
    with serve_default_provider(harness, program, script) as provider:
        if program is CODEX:
            add_codex_settings(harness, tables_text=f'[projects."{harness.root}"]\ntrust_level = "trusted"\n')
        agent_script = "echo 'Use $agents and $codex and /claude' > src/a.txt"
        harness.run_fan(agent_script, "--reviewer", program.name).assert_exit_code(0)
    assert "Use $agents" in provider.requests[-1].tool_results[0]
    assert "CANDIDATE" not in json.dumps(provider.requests[-1].body)
    assert not (harness.artifact_directory / "started").exists()
