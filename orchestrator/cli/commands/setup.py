"""`loomwork setup`."""

import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import (
    json_option,
    print_result,
    report_errors,
)


@click.command("setup")
@click.option(
    "--host",
    "host_names",
    metavar="NAME",
    multiple=True,
    help="claude, codex, cursor, gemini, opencode, copilot, vscode, windsurf (or devin), cline, zed or kiro; "
    "any other name prints a configuration snippet.  [all installed hosts]",
)
@click.option(
    "--all", "includes_all_projects", is_flag=True, help="Also update every project that was set up before."
)
@click.option("--remove", "is_removal", is_flag=True, help="Remove the configuration that setup added.")
@click.option("--dry-run", "is_dry_run", is_flag=True, help="Show what would change, and write nothing.")
@json_option
def setup_command(
    host_names: tuple[str, ...],
    includes_all_projects: bool,
    is_removal: bool,
    is_dry_run: bool,
    as_json: bool,
) -> None:
    """Configure your own agents with Loomwork's tools, hooks and roles."""
    with report_errors(as_json):
        from loomwork.orchestrator.hosts.setup import set_up_hosts

        report = set_up_hosts(
            Path(),
            host_names,
            includes_all_projects=includes_all_projects,
            is_removal=is_removal,
            is_dry_run=is_dry_run,
        )
        print_result(report, as_json)
        sys.exit(report.exit_code)
