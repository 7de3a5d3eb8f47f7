"""The settings that each adapter derives from the user's home and checkout. No agent program runs."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from loomwork.workers.agents.adapters import claude_settings, codex_settings
from loomwork.workers.agents.adapters.gemini_home import GeminiHome
from loomwork.workers.agents.adapters.opencode import Opencode
from loomwork.workers.agents.base import AgentInvocation
from loomwork.workers.processes.runner import ProcessTimeouts

SCHEMA = {"type": "object"}


@pytest.fixture
def invocation(tmp_path):
    return AgentInvocation(
        tmp_path / "slot",
        {"HOME": str(tmp_path / "home")},
        "",
        tmp_path / "log",
        ProcessTimeouts(1),
        checkout_directory=tmp_path / "checkout",
    )


@pytest.fixture
def write_files(tmp_path):
    def write_contents(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))

    return write_contents


def test_uncommitted_deny_rules_apply_to_a_worker(invocation, write_files, tmp_path):
    files = {
        ".claude/settings.json": {"permissions": {"deny": ["Bash(rm *)"]}},
        ".gemini/settings.json": {"tools": {"exclude": ["web_fetch"]}},
        "opencode.json": {"permission": {"webfetch": "deny"}},
    }
    write_files({f"checkout/{name}": content for name, content in files.items()})
    write_files({f"slot/{name}": {} for name in files})
    assert claude_settings.build_worker_settings(invocation)["permissions"]["deny"] == ["Bash(rm *)"]
    assert GeminiHome(invocation, tmp_path).effective_settings["tools"] == {"exclude": ["web_fetch"]}
    assert Opencode().prepare_environment(invocation, tmp_path)["OPENCODE_CONFIG"] == str(
        tmp_path / "checkout/opencode.json"
    )


def test_committed_settings_are_not_loaded_twice(invocation, write_files, tmp_path):
    write_files(dict.fromkeys(("checkout/opencode.json", "slot/opencode.json"), "{}"))
    assert "OPENCODE_CONFIG" not in Opencode().prepare_environment(invocation, tmp_path)


@pytest.mark.parametrize(
    ("directory", "pattern", "expected_pattern"),
    [
        ("home", "./.env", "**/.env"),
        ("home", "secrets/**", "secrets/**"),
        ("home", "/secret", None),
        ("checkout", "/secret", "secret"),
        ("checkout", "**/*.pem", "**/*.pem"),
        ("checkout", "~/.ssh/**", None),
        ("checkout", "//etc/hosts", None),
        ("checkout", "!.env.example", None),
    ],
)
def test_claude_read_rule_covers_the_checkout(invocation, write_files, directory, pattern, expected_pattern):
    write_files({f"{directory}/.claude/settings.json": {"permissions": {"deny": [f"Read({pattern})"]}}})
    prefix = f"Read(/{invocation.checkout_directory}/"
    rules = claude_settings.build_worker_settings(invocation)["permissions"]["deny"]
    expected_rules = [f"{prefix}{expected_pattern})"] if expected_pattern else []
    assert [rule for rule in rules if rule.startswith(prefix)] == expected_rules


def test_claude_worker_does_not_start_a_disabled_server(invocation, write_files):
    project_state = {"mcpServers": {"local": {}}, "disabledMcpServers": ["local"]}
    write_files(
        {
            "checkout/.mcp.json": {"mcpServers": {"enabled": {}, "rejected": {}}},
            "checkout/.claude/settings.json": {"permissions": None},
            "home/.claude/settings.json": {"disabledMcpjsonServers": ["rejected"]},
            "home/.claude.json": {"projects": {str(invocation.checkout_directory): project_state}},
        }
    )
    settings = claude_settings.build_worker_settings(invocation)
    assert list(claude_settings.build_mcp_servers(invocation, settings)) == ["enabled"]


def test_codex_reviewer_starts_no_server_in_the_candidate(invocation, write_files):
    write_files({"home/.codex/config.toml": '[mcp_servers.docs]\ncommand = "npx"\n'})
    assert codex_settings.build_query_settings(invocation)["mcp_servers"] == {"docs": {"enabled": False}}


def test_codex_worker_cannot_write_a_denied_package_cache(invocation, write_files):
    config = 'default_permissions = "own"\n[permissions.own.filesystem]\n"~/go" = "deny"\n'
    write_files({"home/.codex/config.toml": config, "home/go/pkg/mod/a": "", "home/.m2/a": ""})
    filesystem = codex_settings.build_worker_settings(invocation)["permissions"]["loomwork"]["filesystem"]
    home_directory = Path(invocation.environment["HOME"])
    assert [path for path in map(Path, filesystem) if path.is_relative_to(home_directory)] == [
        home_directory / ".m2"
    ]


def test_gemini_reviewer_gets_no_program_from_the_projects_settings(invocation, write_files, tmp_path):
    tools = {"discoveryCommand": "bin/list-tools", "exclude": ["glob"]}
    write_files({"checkout/.gemini/settings.json": {"hooks": {}, "mcpServers": {}, "tools": tools}})
    settings = GeminiHome(replace(invocation, schema=SCHEMA), tmp_path).effective_settings
    assert settings["tools"] == tools | {"discoveryCommand": ""}
    assert settings.keys().isdisjoint(("hooks", "mcpServers"))


@pytest.mark.parametrize(("user_mtime", "expected_token"), [(1, "refreshed"), (2**32, "original")])
def test_gemini_login_is_saved_unless_the_users_is_newer(
    invocation, write_files, tmp_path, user_mtime, expected_token
):
    write_files(
        {
            "home/.gemini/oauth_creds.json": {"refresh_token": "original"},
            "scratch/home/.gemini/oauth_creds.json": {"refresh_token": "refreshed"},
        }
    )
    (user_path := tmp_path / "home/.gemini/oauth_creds.json").chmod(0o600)
    os.utime(user_path, (user_mtime, user_mtime))
    GeminiHome(invocation, tmp_path / "scratch").save_refreshed_login()
    assert json.loads(user_path.read_text()) == {"refresh_token": expected_token}
    assert user_path.stat().st_mode & 0o777 == 0o600 and list(user_path.parent.iterdir()) == [user_path]
