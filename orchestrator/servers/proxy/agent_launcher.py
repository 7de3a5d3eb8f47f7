"""Starts the user's own agent with the compression proxy and hooks configured."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from loomwork.orchestrator.servers.hook_app import open_hook_server
from loomwork.orchestrator.servers.proxy.app import open_proxy
from loomwork.workers.agents import hook_config
from loomwork.workers.agents.adapters import codex, copilot, opencode
from loomwork.workers.agents.adapters.base import build_no_proxy_variables
from loomwork.workers.agents.adapters.codex_settings import format_config_overrides
from loomwork.workers.agents.adapters.presets import PRESETS
from loomwork.workers.agents.base import TOKEN_VARIABLE, ToolEndpoint
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.processes.foreground import run_in_foreground

_ANTHROPIC_URL_VARIABLE, _OPENAI_URL_VARIABLE = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"
_DEFAULT_PROVIDER_URLS = {
    _ANTHROPIC_URL_VARIABLE: "https://api.anthropic.com",
    _OPENAI_URL_VARIABLE: "https://api.openai.com/v1",
}
# The names that LiteLLM reads.
_VARIABLE_ALIASES = {
    _ANTHROPIC_URL_VARIABLE: "ANTHROPIC_API_BASE",
    _OPENAI_URL_VARIABLE: "OPENAI_API_BASE",
}


async def launch_wrapped_agent(argv: Sequence[str], report_progress: Callable[[str], None]) -> int:
    """Run `argv` and return its exit code.

    Hooks are used in addition to the proxy, since they receive an output before the agent truncates it.
    """
    async with open_hook_server() as endpoint:
        return await _run_agent(argv, endpoint, report_progress)


async def _run_agent(
    argv: Sequence[str], endpoint: ToolEndpoint, report_progress: Callable[[str], None]
) -> int:
    program, *arguments = argv
    program_name = Path(program).name
    environment = {**os.environ, **build_no_proxy_variables(os.environ), TOKEN_VARIABLE: endpoint.token}
    if program_name == "gemini":
        raise InvalidRequestError(
            "Gemini CLI uses neither of the proxy's APIs, and reads hooks only from its settings.",
            next_step="Run `loomwork setup`, which adds the hooks there.",
        )
    upstream_urls_by_variable = {
        variable: environment.get(variable) or environment.get(_VARIABLE_ALIASES[variable]) or default
        for variable, default in _DEFAULT_PROVIDER_URLS.items()
    }
    if program_name == "opencode":
        report_progress(
            "opencode chooses its provider for each model, so it gets hooks instead of the proxy."
        )
        environment |= opencode.build_plugin_environment(
            environment, hook_config.build_opencode_plugin_entry(endpoint)
        )
        return await run_in_foreground(argv, environment)
    if program_name == "copilot":
        report_progress("Copilot CLI does not read the proxy's variables, so it gets hooks instead.")
        with TemporaryDirectory() as plugin_directory:
            plugin_arguments = copilot.create_hook_plugin(endpoint, Path(plugin_directory))
            return await run_in_foreground([program, *plugin_arguments, *arguments], environment)
    extra_arguments = _build_hook_arguments(program_name, arguments, endpoint)
    if program_name in PRESETS:
        billing = await anyio.to_thread.run_sync(PRESETS[program_name].describe_billing, environment)
        if not billing.startswith(("API key", codex.CUSTOM_PROVIDER_LABEL)):
            report_progress(
                f"{program_name} cannot use a proxy with its login ({billing}), so it gets hooks instead."
            )
            return await run_in_foreground([program, *extra_arguments, *arguments], environment)
    if program_name == "codex":
        setting_key, configured_url = codex.get_base_url_setting(environment)
        upstream_urls_by_variable[_OPENAI_URL_VARIABLE] = (
            configured_url or upstream_urls_by_variable[_OPENAI_URL_VARIABLE]
        )
    async with open_proxy(upstream_urls_by_variable) as proxy_urls:
        if program_name == "codex":
            extra_arguments += format_config_overrides({setting_key: proxy_urls[_OPENAI_URL_VARIABLE]})
        environment |= proxy_urls | {_VARIABLE_ALIASES[variable]: url for variable, url in proxy_urls.items()}
        return await run_in_foreground([program, *extra_arguments, *arguments], environment)


def _build_hook_arguments(
    program_name: str, user_arguments: Sequence[str], endpoint: ToolEndpoint
) -> list[str]:
    if program_name == "claude" and not any(argument.startswith("--settings") for argument in user_arguments):
        return ["--settings", json.dumps(hook_config.build_claude_settings(endpoint))]
    if program_name == "codex":
        return format_config_overrides(
            {
                "hooks": hook_config.build_codex_hooks(endpoint)
                | {"state": hook_config.build_codex_trust_state(endpoint)}
            }
        )
    return []
