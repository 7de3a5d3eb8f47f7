"""Rewrites multi-command shell scripts so that a failure of any command is reported."""

import re

MULTIPLE_FAILURES_EXIT_CODE = 99
_MULTILINE_CONSTRUCT = re.compile(r"^(?:if|for|while|until|case|function)\b|<<|[\\|&({]$")


def make_fail_fast(command: str) -> str:
    lines = [line for line in map(str.strip, command.splitlines()) if line and not line.startswith("#")]
    if len(lines) < 2:
        return command
    if any(_MULTILINE_CONSTRUCT.search(line) or has_unclosed_quote(line) for line in lines):
        return f"set -e\n{command}"
    # `set -e` ignores failures of `! grep x` and of `a` in `a && b`.
    return " && ".join(line if _is_simple_command(line) else f"{{ {line}\n}}" for line in lines)


def make_continue_on_error(command: str) -> str:
    """Rewrite `a && b` to run every step, so that a tolerated failure in `a` cannot hide one in `b`."""
    steps = command.split("&&")
    if len(steps) == 1 or not all(map(_is_simple_command, steps)):
        return command
    counting_steps = "".join(f"{step} || _failed=$((_failed + 1))\n" for step in steps)
    return f"_failed=0\n{counting_steps}exit $((_failed > 1 ? {MULTIPLE_FAILURES_EXIT_CODE} : _failed))"


def _is_simple_command(step: str) -> bool:
    return not re.search(r"[;(){}`#\n]|\|\|", step) and not has_unclosed_quote(step)


def has_unclosed_quote(text: str) -> bool:
    return bool(re.search("['\"]", re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", text)))
