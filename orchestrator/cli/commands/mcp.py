"""`loomwork mcp`."""

import gc
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import print_text, report_errors
from loomwork.orchestrator.cli.interrupts import run_async


@click.command("mcp")
@click.option("--http", "is_http", is_flag=True, help="Serve streamable HTTP with a token, instead of stdio.")
@click.option(
    "--listen",
    "listen_address",
    metavar="[HOST:]PORT",
    help="The HTTP listen address.  [a free port on 127.0.0.1]",
)
@click.option("--project", metavar="DIR", default=".", help="The repository.  [the current directory]")
def mcp_command(is_http: bool, listen_address: str | None, project: str) -> None:
    """Serve Loomwork's tools to your own agent over MCP."""
    with report_errors(as_json=False):
        gc.disable()
        from loomwork.orchestrator.servers.mcp.transports import serve_http, serve_stdio

        gc.freeze()  # exclude the MCP SDK's many types from later collections
        gc.enable()

        # An editor with no workspace open passes its variable unexpanded, such as `${workspaceFolder}`.
        directory = Path("." if project.startswith("${") else project).expanduser()

        def print_address(url: str, token_file: Path) -> None:
            print_text(
                f"Serving {url}\nSend `Authorization: Bearer TOKEN`, with the token in {token_file}",
                to_stderr=True,
            )

        run_async(
            lambda: (
                serve_http(directory, listen_address or "", print_address)
                if is_http or listen_address
                else serve_stdio(directory)
            )
        )
