"""Rewrites shell commands for Claude Code, whose hooks can replace only a successful command's output.

The rewritten command prints its exit code and then exits with 0. It uses no subshell, so that `cd` persists,
and no `||`, which would disable `set -e`.
"""

import re

_PRINT_EXIT_CODE = 'echo "Exit code $?"'
_PRINT_ON_EXIT = f"trap '{_PRINT_EXIT_CODE}; exit 0' EXIT"
INJECTED_COMMANDS = (_PRINT_EXIT_CODE, _PRINT_ON_EXIT)

_EARLY_EXIT_PATTERN = (
    r"(?m)(?:^|[;&|({]|\b(?:then|else|do))[ \t]*(?:exit(?![\w(=-])|set +(?:-[a-z]*e|-o +errexit))"
)
_HERE_DOCUMENT = r"""(?<!<)<<(?!<)-?[ \t]*\\?['"]?([^\s'";&|<>()]+)"""


def add_exit_code_reporting(command: str) -> str | None:
    """Return the rewritten `command`, or None if it would consume an appended line as a continuation."""
    lines = {line.lstrip("\t") for line in command.split("\n")}
    if command.rstrip().endswith(("\\", "&", "|")) or not lines.issuperset(
        re.findall(_HERE_DOCUMENT, command)
    ):
        return None
    return (
        f"{_PRINT_ON_EXIT}\n{command}"
        if re.search(_EARLY_EXIT_PATTERN, command)
        else f"{command}\n{_PRINT_EXIT_CODE}"
    )


def remove_exit_code_reporting(command: str) -> str:
    return command.removeprefix(f"{_PRINT_ON_EXIT}\n").removesuffix(f"\n{_PRINT_EXIT_CODE}")


def split_exit_code(output: str) -> tuple[str, int] | None:
    command_output, separator, code = output.rstrip().rpartition("Exit code ")
    return (
        (command_output, int(code))
        if separator and len(code) <= 3 and code.isascii() and code.isdigit()
        else None
    )
