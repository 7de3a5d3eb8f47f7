"""`loomwork hook`."""

import click

from loomwork.orchestrator.hooks import SUPPORTED_AGENTS


@click.command("hook")
@click.argument("agent", type=click.Choice(SUPPORTED_AGENTS))
def hook_command(agent: str) -> None:
    """Compress a tool's output, as an agent's hook.

    Reads the hook's JSON payload from stdin, and prints the response.
    """
    from loomwork.orchestrator.hooks.command import filter_standard_input

    filter_standard_input(agent)
