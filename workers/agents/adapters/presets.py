"""The built-in agents, by name."""

from loomwork.workers.agents.adapters.base import AgentPreset
from loomwork.workers.agents.adapters.claude import ClaudeCode
from loomwork.workers.agents.adapters.codex import Codex
from loomwork.workers.agents.adapters.copilot import CopilotCli
from loomwork.workers.agents.adapters.gemini import GeminiCli
from loomwork.workers.agents.adapters.opencode import Opencode

PRESETS: dict[str, AgentPreset] = {
    preset.name: preset for preset in (ClaudeCode(), Codex(), GeminiCli(), Opencode(), CopilotCli())
}


def find_installed_preset() -> str | None:
    return next((name for name, preset in PRESETS.items() if preset.is_installed()), None)
