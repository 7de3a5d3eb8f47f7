"""`loomwork doctor`."""

import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import json_option, print_json, print_text, report_errors


@click.command("doctor")
@json_option
def doctor_command(as_json: bool) -> None:
    """Check git, the database, agents and their billing, commands and disk space.

    Exits 1 if a check fails.
    """
    with report_errors(as_json):
        from loomwork.orchestrator.operations.doctor import run_diagnostics

        report = run_diagnostics(Path())
        print_json(report) if as_json else print_text("\n".join(map(str, report.checks)))
        sys.exit(int(not report.is_ok))
