"""Tests `loomwork setup`, and real host applications that use the resulting configuration."""

import json
import re
import shutil
import subprocess
import tomllib
from dataclasses import replace

import pytest

from tests.support.agents import (
    CLAUDE,
    CODEX,
    COPILOT,
    GEMINI,
    OPENCODE,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.harness import build_checklist
from tests.support.model_server import build_text_block, build_tool_use_block
from tests.support.sample_projects import (
    EDIT_SHELL_FUNCTION,
    FIX_PYTHON_SCRIPT,
    UNITTEST_PROJECT,
    VERBOSE_TESTS_SCRIPT,
)

HOSTS = (
    "claude",
    "codex",
    "cursor",
    "gemini",
    "opencode",
    "vscode",
    "windsurf",
    "cline",
    "zed",
    "kiro",
    "copilot",
)
ALL_HOST_OPTIONS = [argument for host in HOSTS for argument in ("--host", host)]
USER_CONFIG_FILES = {
    ".claude/settings.json": '{\r\n\t"permissions": {"allow": ["Read"]}\r\n}',
    ".codex/config.toml": '# user comment\nmodel = "x"  # for now\n',
    ".config/zed/settings.json": '// comment\n{\n  "theme": "One", /* dark */\n  "context_servers": {},\n}\n',
    ".cursor/mcp.json": '\ufeff{"mcpServers": {"other": {"command": "x"}}}',
}


@pytest.fixture(autouse=True)
def create_project(harness):
    harness.commit_files(
        UNITTEST_PROJECT
        | {"verbose_tests.py": VERBOSE_TESTS_SCRIPT, "loomwork.toml": 'verify = "python -m unittest"\n'}
    )


def write_home_files(harness, files):
    for name, text in files.items():
        (path := harness.directory / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def read_all_files(harness):
    paths = (
        path for directory in (harness.directory / "home", harness.root) for path in directory.rglob("*")
    )
    return {path: path.read_bytes() for path in paths if path.is_file() and ".git" not in path.parts}


def test_setup_supports_dry_run_and_is_idempotent_and_reversible(harness):
    write_home_files(harness, USER_CONFIG_FILES)
    harness.write_files({"CLAUDE.md": "# My rules\n"})
    before = read_all_files(harness)
    harness.run_cli("setup", *ALL_HOST_OPTIONS, "--dry-run").assert_exit_code(0)
    assert read_all_files(harness) == before
    assert len(harness.run_cli("setup", *ALL_HOST_OPTIONS, "--json").assert_exit_code(0).json["hosts"]) == 11
    after = read_all_files(harness)
    assert after[harness.root / "CLAUDE.md"] == b"# My rules\n"
    rules_block = after[harness.root / ".claude/rules/loomwork.md"]
    assert b"python -m unittest" in rules_block and len(rules_block) <= 2048
    assert {path.stem for path in harness.root.glob(".claude/agents/*")} == {
        f"loomwork-{role}" for role in ("reviewer", "security", "qa", "python")
    }
    for name, text in USER_CONFIG_FILES.items():
        edited_text = after[harness.directory / "home" / name].decode()
        remaining_characters = iter(edited_text)
        assert all(character in remaining_characters for character in text)  # `text` is a subsequence
        assert "loomwork" in edited_text
    codex_config = tomllib.loads(after[harness.directory / "home/.codex/config.toml"].decode())
    assert codex_config["mcp_servers"]["loomwork"]
    assert "Nothing to change" in harness.run_cli("setup", *ALL_HOST_OPTIONS).assert_exit_code(0).stdout
    assert read_all_files(harness) == after
    harness.run_cli("setup", "--remove", *ALL_HOST_OPTIONS).assert_exit_code(0)
    assert read_all_files(harness) == before


def test_invalid_json_is_skipped_and_unknown_host_gets_snippet(harness):
    write_home_files(harness, {".cursor/mcp.json": '{"mcpServers": '})
    assert "cannot be read as JSON" in harness.run_cli("setup", "--host", "cursor").assert_exit_code(1).stdout
    assert (harness.directory / "home/.cursor/mcp.json").read_text() == '{"mcpServers": '
    snippet = harness.run_cli("setup", "--host", "other", "--json").json["snippet"]
    assert json.loads(snippet)["mcpServers"]["loomwork"]


def test_all_option_refreshes_projects_and_preserves_user_text(harness):
    harness.run_cli("setup", "--host", "claude").assert_exit_code(0)
    rules = harness.root / "CLAUDE.md"
    rules.write_text(f"Above.\n{rules.read_text()}Below.\n")
    harness.run_cli("memory", "false-positive", "The loop is unbounded", "It has a timeout")
    harness.run_cli("setup", "--all", "--host", "claude", cwd=harness.artifact_directory).assert_exit_code(0)
    assert re.fullmatch(r"(?s)Above\.\n.*The loop is unbounded.*Below\.\n", rules.read_text())


@pytest.mark.parametrize("value", ["null", '"none"', "true", "[]"])
def test_setting_with_wrong_type_is_not_modified(harness, value):
    write_home_files(harness, {".cursor/mcp.json": (text := f'{{"mcpServers": {value}}}')})
    assert (
        "mcpServers is not an object"
        in harness.run_cli("setup", "--host", "cursor").assert_exit_code(1).stdout
    )
    harness.run_cli("setup", "--host", "cursor", "--remove").assert_exit_code(0)
    assert (harness.directory / "home/.cursor/mcp.json").read_text() == text


def test_shared_file_is_deleted_when_its_last_host_is_removed(harness):
    before = read_all_files(harness)
    harness.run_cli("setup", "--host", "codex", "--host", "cursor").assert_exit_code(0)
    assert (
        "Other projects"
        not in harness.run_cli("setup", "--remove", "--host", "codex").assert_exit_code(0).stdout
    )
    assert (harness.root / "AGENTS.md").exists()
    harness.run_cli("setup", "--remove", "--host", "cursor").assert_exit_code(0)
    assert read_all_files(harness) == before


def test_remove_reverts_refresh_and_preserves_earlier_user_edit(harness):
    settings = harness.directory / "home/.cursor/mcp.json"
    harness.run_cli("setup", "--host", "cursor").assert_exit_code(0)
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"user_setting": 1}))
    harness.environment["LOOMWORK_HOME"] = str(harness.state_directory.rename(harness.directory / "moved"))
    harness.run_cli("setup", "--host", "cursor").assert_exit_code(0)
    assert "moved" in settings.read_text()
    harness.run_cli("setup", "--host", "cursor", "--remove").assert_exit_code(0)
    assert json.loads(settings.read_text()) == {"user_setting": 1}


def test_all_option_continues_after_invalid_project_and_drops_deleted_project(harness):
    harness.run_git("clone", "-q", str(harness.root), str(other_project := harness.directory / "other"))
    for project in (other_project, harness.root):
        harness.run_cli("setup", "--host", "claude", cwd=project).assert_exit_code(0)
    (other_project / "loomwork.toml").write_text("verfy = 1\n")
    harness.write_files({"loomwork.toml": 'verify = "make check"\n'})
    assert (
        "verfy"
        in harness.run_cli("setup", "--all", "--host", "claude", cwd=other_project).assert_exit_code(1).stdout
    )
    assert "make check" in (harness.root / "CLAUDE.md").read_text()
    shutil.rmtree(other_project)
    harness.run_cli("setup", "--all", "--remove").assert_exit_code(0)
    assert "Other projects" not in harness.run_cli("setup", "--remove").assert_exit_code(0).stdout


def test_new_rules_file_does_not_shadow_user_rules_with_markers(harness):
    harness.write_files(
        {"CLAUDE.md": (user_rules := "# My rules\n<!-- loomwork:start -->\n<!-- loomwork:end -->\n")}
    )
    harness.run_cli("setup", "--host", "claude", "--host", "opencode").assert_exit_code(0)
    assert "python -m unittest" in (harness.root / "CLAUDE.md").read_text()
    assert not (harness.root / "AGENTS.md").exists()
    harness.run_cli("setup", "--remove").assert_exit_code(0)
    assert (harness.root / "CLAUDE.md").read_text() == user_rules


def test_symlinked_config_stays_symlinked_and_new_config_is_private(harness):
    write_home_files(harness, {"dotfiles/settings.json": "{}\n", ".claude/keep": ""})
    home = harness.directory / "home"
    (link := home / ".claude/settings.json").symlink_to("../dotfiles/settings.json")
    harness.run_cli("setup", "--host", "claude").assert_exit_code(0)
    assert link.is_symlink() and "hooks" in link.read_text()
    assert (home / ".claude.json").stat().st_mode & 0o777 == 0o600
    harness.run_cli("setup", "--host", "claude", "--remove").assert_exit_code(0)
    assert link.is_symlink() and link.read_text() == "{}\n"


def test_setup_moves_windsurf_entries_to_devin_desktop(harness):
    write_home_files(harness, {".codeium/windsurf/mcp_config.json": "{}\n"})
    home, before = harness.directory / "home", read_all_files(harness)
    harness.run_cli("setup", "--host", "windsurf").assert_exit_code(0)
    assert "pre_write_code" in (home / ".codeium/windsurf/hooks.json").read_text()
    (home / ".config/devin").mkdir(parents=True)
    harness.run_cli("setup", "--host", "devin").assert_exit_code(0)
    assert [path.read_text() for path in home.glob(".codeium/windsurf/*")] == ["{}\n"]
    assert "loomwork" in json.loads((home / ".config/devin/mcp_config.json").read_text())["mcpServers"]

    harness.run_cli("workflow", "guard", "block").assert_exit_code(0)
    (group,) = json.loads((home / ".config/devin/config.json").read_text())["hooks"]["PreToolUse"]
    response = subprocess.check_output(
        group["hooks"][0]["command"],
        shell=True,
        input=json.dumps({"tool_name": "edit", "tool_input": {"file_path": "calc.py"}}).encode(),
        env=harness.environment | {"DEVIN_PROJECT_DIR": str(harness.root)},
    )
    assert re.fullmatch(group["matcher"], "edit") and json.loads(response)["decision"] == "block"
    harness.run_cli("setup", "--host", "windsurf", "--remove").assert_exit_code(0)
    assert read_all_files(harness) == before


def test_setup_keeps_the_entries_of_a_windsurf_beside_devin_cli(harness):
    write_home_files(harness, {".codeium/windsurf/mcp_config.json": "{}\n", "bin/windsurf": "#!/bin/sh\n"})
    home = harness.directory / "home"
    (home / "bin/windsurf").chmod(0o755)
    harness.environment["PATH"] += f":{home}/bin"
    harness.run_cli("setup", "--host", "windsurf").assert_exit_code(0)
    (home / ".config/devin").mkdir(parents=True)
    harness.run_cli("setup", "--host", "windsurf").assert_exit_code(0)
    for directory in (".codeium/windsurf", ".config/devin"):
        assert "loomwork" in json.loads((home / directory / "mcp_config.json").read_text())["mcpServers"]


@pytest.mark.parametrize("has_record", [True, False])
def test_remove_finds_windsurf_entries_after_the_move_to_devin_desktop(harness, has_record):
    write_home_files(harness, {".codeium/windsurf/mcp_config.json": "{}\n"})
    harness.run_cli("setup", "--host", "windsurf").assert_exit_code(0)
    (harness.directory / "home/.config/devin").mkdir(parents=True)
    if not has_record:
        (harness.state_directory / "hosts/setup.json").unlink()
    harness.run_cli("setup", "--host", "windsurf", "--remove").assert_exit_code(0)
    assert not any("loomwork" in path.read_text() for path in harness.directory.glob("home/.codeium/*/*"))


def run_host(harness, *command):
    process = subprocess.run(
        command,
        input="Fix the sums in calc.py for me please",
        cwd=harness.root,
        env=harness.environment | {"PWD": str(harness.root)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_claude_code_spawns_a_team_worktree_edits_there_and_finalizes_it(harness, require_program):
    require_program("claude")
    harness.run_cli("memory", "save", "Sums are integers.", "--type", "constraint")
    harness.run_cli("setup", "--host", "claude").assert_exit_code(0)

    def build_response(request):
        path = request.tool_results and json.loads(request.tool_results[0])["path"]
        return create_sequential_script(
            CLAUDE.build_tool_call("spawn_team_worktree", team_name="sums", task_description="Fix add"),
            CLAUDE.build_shell_call(f"{EDIT_SHELL_FUNCTION}(cd {path}; {FIX_PYTHON_SCRIPT})"),
            CLAUDE.build_tool_call("finalize_team_worktree", team_name="sums", action="merge"),
        )(request)

    with serve_scripted_model(harness, CLAUDE, build_response) as requests:
        run_host(harness, "claude", "-p", "--allowedTools", "Bash,mcp__loomwork")
    assert "Sums are integers." in requests[0].text
    assert '"merged"' in requests[-1].tool_results[-1]
    assert "a + b" in (harness.root / "calc.py").read_text()
    assert harness.list_landed_subjects("main")[-1] == "Fix add"
    assert "Fix the sums" in harness.run_cli("wiki", "recent").stdout


def test_guard_blocks_unclassified_edit_and_stop_saves_checkpoint(harness, require_program):
    require_program("claude")
    harness.run_cli("setup", "--host", "claude").assert_exit_code(0)
    harness.run_cli("workflow", "guard", "block").assert_exit_code(0)
    writes = [
        build_tool_use_block("Write", file_path=str(harness.root / f"{number}.txt"), content="1")
        for number in range(4)
    ]
    steps = create_sequential_script(
        writes[0],
        CLAUDE.build_tool_call("classify_task", request="Fix the sums"),
        *writes[1:],
        build_text_block("Written."),
    )
    with serve_scripted_model(harness, CLAUDE, steps) as requests:
        run_host(harness, "claude", "-p", "--allowedTools", "Write,mcp__loomwork")
    assert sorted(path.name for path in harness.root.glob("*.txt")) == ["1.txt", "2.txt", "3.txt"]
    assert "saved no fact" in requests[-1].text
    assert "3.txt" in harness.run_cli("session", "summaries").stdout


def test_copilot_harness_of_vs_code_applies_the_guard_and_the_reminder(harness, require_program):
    require_program("copilot")
    harness.run_cli("setup", "--host", "vscode").assert_exit_code(0)
    harness.run_cli("workflow", "guard", "block").assert_exit_code(0)
    writes = [
        build_tool_use_block("create", path=str(harness.root / f"{number}.txt"), file_text="1")
        for number in range(4)
    ]
    classification = COPILOT.build_tool_call("classify_task", request="Fix the sums")
    steps = create_sequential_script(writes[0], classification, *writes[1:], build_text_block("Written."))
    with serve_scripted_model(harness, COPILOT, steps) as requests:
        run_host(harness, "copilot", "--allow-all")
    assert sorted(path.name for path in harness.root.glob("*.txt")) == ["1.txt", "2.txt", "3.txt"]
    assert "saved no fact" in requests[-1].text
    assert "3.txt" in harness.run_cli("session", "summaries").stdout


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        (CLAUDE, ["-p", "--allowedTools", "Bash,mcp__loomwork"]),
        (CODEX, ["exec", "--dangerously-bypass-hook-trust", "-c", "allow_login_shell=false", "-"]),
        (GEMINI, ["--skip-trust", "--yolo"]),
        (OPENCODE, ["run", "--title", "Test"]),
        (COPILOT, ["--allow-all"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_host_application_loads_the_session_the_tools_and_compression(
    harness, require_program, program, arguments
):
    require_program(program.name)
    harness.environment |= {"GEMINI_CLI_NO_RELAUNCH": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    harness.run_cli("session", "handoff", "The lexer is next.")
    harness.run_cli("memory", "save", "Rounding is half up.")
    steps = create_sequential_script(
        program.build_tool_call("memory_recall", query="rounding"),
        program.build_shell_call("python verbose_tests.py"),
    )
    with serve_scripted_model(harness, program, steps) as requests:
        harness.run_cli("setup", "--host", program.name).assert_exit_code(0)
        run_host(harness, program.name, *arguments)
    recalled, output = requests[-1].tool_results
    assert "The lexer is next." in json.dumps(requests[0].body) and "half up" in recalled
    assert "test_rounds_half_up" in output and len(output) < 2000


@pytest.mark.parametrize(
    "program", [CLAUDE, CODEX, GEMINI, OPENCODE, COPILOT], ids=lambda program: program.name
)
def test_worker_gets_only_worker_tools_after_setup(harness, require_program, program):
    require_program(program.name)
    harness.write_files({"goal.md": build_checklist("a")})
    prefix = {"codex": "mcp__loomwork_run__", "gemini": "mcp_loomwork-run_"}.get(program.name)
    program = replace(program, tool_prefix=prefix or program.tool_prefix)
    with serve_scripted_model(
        harness,
        program,
        create_sequential_script(program.build_tool_call("memory_save", text="Sums are guesses.")),
    ) as requests:
        harness.run_cli("setup", "--host", program.name).assert_exit_code(0)
        harness.run_cli(
            "fan", "goal.md", "--agent", program.name, "--reviewer", "none", "--attempts", "1"
        ).assert_exit_code(1)
    assert "session" in requests[-1].tool_results[0]
    assert "spawn_team_worktree" not in json.dumps(requests[0].body)
    assert harness.run_cli("memory", "list", "--json").json["total"] == 0
