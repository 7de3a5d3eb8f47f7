"""`loomwork demo`."""

import sys
from pathlib import Path

import click

from loomwork.orchestrator.cli.commands import run
from loomwork.orchestrator.cli.common import json_option, print_text, report_errors


@click.command("demo")
@click.option(
    "--agent", metavar="AGENT", help="Use a real agent, such as `claude`, instead of the scripted agent."
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(path_type=Path),
    help="A new directory for the project.  [a temporary directory]",
)
@json_option
def demo_command(agent: str | None, directory: Path | None, as_json: bool) -> None:
    """Create a small sample project, and run a goal on it."""
    with report_errors(as_json):
        from loomwork.orchestrator.cli.demo.sample_project import SCRIPTED_AGENT_NOTICE, create_sample_project

        request = create_sample_project(directory, agent)
        print_text(f"The sample project is in {request.directory}", to_stderr=True)
        if not agent:
            print_text(SCRIPTED_AGENT_NOTICE, to_stderr=True)
        exit_code = run.execute_run_request(request, as_json)
        print_text(
            f"Inspect the result: cd {request.directory}; loomwork show discount; git log loomwork/goal",
            to_stderr=True,
        )
        sys.exit(exit_code)
