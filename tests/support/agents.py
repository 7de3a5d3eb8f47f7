"""Configures the real agent programs to use a scripted model server and a temporary home directory."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.model_server import build_text_block, build_tool_use_block, run_model_server

DUMMY_API_KEY = "dummy-key-for-tests"
APPROVING_REVIEW = {"approved": True, "score": 9, "findings": [], "test_edits_justified": False}


def _configure_claude(harness, url):
    telemetry_variables = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1"}
    harness.environment |= {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": DUMMY_API_KEY,
        **telemetry_variables,
    }


def _configure_codex(harness, url):
    _write_home_file(
        harness,
        ".codex/config.toml",
        'model_provider = "scripted"\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n'
        "[features]\nplugins = false\n"
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}/v1"\nenv_key = '
        '"SCRIPTED_API_KEY"\n',
    )
    harness.environment["SCRIPTED_API_KEY"] = DUMMY_API_KEY


def _configure_gemini(harness, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    _write_home_file(harness, ".gemini/settings.json", json.dumps(settings))
    harness.environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": DUMMY_API_KEY}
    _share_node_compile_cache(harness)


def _configure_opencode(harness, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_API_KEY},
        "models": {"one": {"cost": {"input": 1, "output": 5}}},
    }
    settings = {"$schema": "https://opencode.ai/config.json", "model": "scripted/one"}
    _write_home_file(
        harness, ".config/opencode/opencode.json", json.dumps(settings | {"provider": {"scripted": provider}})
    )
    harness.environment |= {"npm_config_offline": "true", "OPENCODE_DISABLE_MODELS_FETCH": "1"}


def _configure_copilot(harness, url):
    harness.environment |= {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": DUMMY_API_KEY,
        "COPILOT_MODEL": "one",
        # Copilot unpacks 235 MB when it first starts, so the tests share that directory.
        "COPILOT_PKG_CACHE_HOME": str(harness.directory.parent / "copilot-packages"),
    }


def _configure_qwen(harness, url):
    settings = {
        "$version": 4,
        "security": {"auth": {"selectedType": "openai"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        # These features make model requests of their own, which would not follow the script.
        "tools": {"approvalMode": "default"},
        "memory": {"enableManagedAutoMemory": False},
        "ui": {"enableFollowupSuggestions": False},
    }
    _write_home_file(harness, ".qwen/settings.json", json.dumps(settings))
    harness.environment |= {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": DUMMY_API_KEY,
        "OPENAI_MODEL": "one",
        "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # the script calls a tool before a server could connect
    }
    _share_node_compile_cache(harness)


def _share_node_compile_cache(harness):
    harness.environment["NODE_COMPILE_CACHE"] = str(harness.directory.parent / "node-compile-cache")


def _write_home_file(harness, name, text):
    path = harness.directory / "home" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@dataclass(frozen=True)
class AgentProgram:
    name: str
    configure: object
    shell_tool: str
    shell_argument: str
    tool_prefix: str

    def build_shell_call(self, command):
        return build_tool_use_block(self.shell_tool, **{self.shell_argument: command})

    def build_tool_call(self, name, /, **arguments):
        return build_tool_use_block(self.tool_prefix + name, **arguments)

    def build_structured_answer(self, fields):
        return (
            build_tool_use_block("StructuredOutput", **fields)
            if self.name == "claude"
            else build_text_block(json.dumps(fields))
        )


CLAUDE = AgentProgram("claude", _configure_claude, "Bash", "command", "mcp__loomwork__")
CODEX = AgentProgram("codex", _configure_codex, "exec_command", "cmd", "mcp__loomwork__")
GEMINI = AgentProgram("gemini", _configure_gemini, "run_shell_command", "command", "mcp_loomwork_")
OPENCODE = AgentProgram("opencode", _configure_opencode, "bash", "command", "loomwork_")
COPILOT = AgentProgram("copilot", _configure_copilot, "bash", "command", "loomwork-")
QWEN = AgentProgram("qwen", _configure_qwen, "run_shell_command", "command", "mcp__loomwork__")


@contextmanager
def serve_scripted_model(harness, program, script):
    """Configure `program` to use a model server that runs `script`. Yield the list of received requests."""
    with run_model_server(script) as (url, requests):
        program.configure(harness, url)
        yield requests


def create_sequential_script(*steps):
    """Return a model script that replies with `steps` in order, and then with a final text block."""
    return lambda request: (
        steps[request.reply_count] if request.reply_count < len(steps) else build_text_block("Done.")
    )
