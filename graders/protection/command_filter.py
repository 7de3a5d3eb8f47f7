"""Remove the parts of a verify command that refer to tests which the agent added.

Those parts always fail in the control tree, and would prevent the remaining steps from running.
"""

import re
from collections.abc import Collection

from loomwork.graders.protection.references import ToolReference, find_shell_references
from loomwork.workers.processes.scripts import make_fail_fast

FILE_INSPECTION_PROGRAMS = frozenset({"grep", "rg", "test", "[", "ls"})
_COMPOUND_COMMAND = re.compile(r"[;&|`$\n]")
_PATTERN_FILE_OPTION = re.compile(r"\b(grep|rg) (.* )?(-\w*f|--file)\b")


def remove_steps(command: str, programs: Collection[str]) -> str:
    """Remove each `&&` step of `command` that runs only one of `programs`. Return "" if no step remains."""
    steps = make_fail_fast(command).split("&&")
    remaining_steps = [step for step in steps if _get_program_name(step.strip()) not in programs]
    return command if remaining_steps == steps else "&&".join(remaining_steps).strip()


def remove_path_arguments(command: str, paths: Collection[str]) -> str:
    for path in paths:
        command = re.sub(rf" (\./)?{re.escape(path)}(::\S+)?(?=\s|$)", "", command)
    return command


def _get_program_name(step: str) -> str | None:
    if _COMPOUND_COMMAND.search(step) or _PATTERN_FILE_OPTION.search(step):
        return None
    # Take the last tool reference, because wrappers such as `uv run` precede the program.
    return next(
        (
            reference.name
            for reference in reversed(find_shell_references(step, ""))
            if isinstance(reference, ToolReference)
        ),
        None,
    )
