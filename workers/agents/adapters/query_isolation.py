"""Starts a query outside its worktree, for a program that cannot be told to ignore a project's files."""

from dataclasses import replace
from pathlib import Path

from loomwork.workers.agents.adapters.base import AgentLaunchSpec
from loomwork.workers.agents.base import AgentInvocation
from loomwork.workers.agents.structured_output import format_schema_instruction


def isolate_query(
    launch_spec: AgentLaunchSpec, invocation: AgentInvocation, scratch_directory: Path
) -> AgentLaunchSpec:
    """Run `launch_spec` in an empty directory, so that it loads no hook or instruction of the candidate."""
    (empty_directory := scratch_directory / "empty").mkdir()
    directory_notice = f"\nYour project directory is {invocation.directory}. Use absolute paths.\n"
    return replace(
        launch_spec,
        directory=empty_directory,
        prompt_suffix=directory_notice + format_schema_instruction(invocation.schema),
    )
