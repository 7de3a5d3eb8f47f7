"""Output, error reporting and the `--json` option, shared by all commands."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from loomwork.orchestrator.cli.interrupts import install_signal_handlers
from loomwork.orchestrator.reports.escaping import escape_json_output, escape_output
from loomwork.orchestrator.run.exit_codes import INTERRUPTED_EXIT_CODE
from loomwork.workers.base.errors import LoomworkError, convert_to_user_error

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
task_goal_option = click.option(
    "--goal", metavar="GOAL", help="The task's goal, if TASK matches tasks in several goals."
)
complete_file = click.Path().shell_complete


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Print `text` with control sequences removed, since it may come from a user or an agent."""
    click.echo(escape_output(text), err=to_stderr)


def print_json(value: Any, **extra_fields: object) -> None:
    import json

    from loomwork.workers.base.serialization import get_field_values

    fields = value if isinstance(value, dict) else get_field_values(value)
    click.echo(escape_json_output(json.dumps(fields | extra_fields, default=get_field_values)))


def print_result(result: object, as_json: bool) -> None:
    print_json(result) if as_json else print_text(str(result))


def print_progress(message: str) -> None:
    print_text(f"{time.strftime('%H:%M:%S')} {message}", to_stderr=True)


def serialize_error(error: LoomworkError) -> dict[str, str]:
    from loomwork.workers.base.secrets import SecretRedactor

    redact = SecretRedactor(os.environ).redact_text
    return {name: redact(getattr(error, name)).rstrip() for name in ("problem", "evidence", "next_step")}


def print_error(error: LoomworkError) -> None:
    print_text("Error: " + "\n".join(filter(None, serialize_error(error).values())), to_stderr=True)


@contextmanager
def report_errors(as_json: bool, **json_fields: object) -> Iterator[None]:
    """Install the signal handlers, and turn an expected exception into a message and an exit code.

    With `as_json`, also print `json_fields` and the error as one JSON object.
    """
    install_signal_handlers()
    # Most objects are created by imports and are never freed, so frequent garbage collection is wasted.
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
    except Exception as exception:
        if not (error := convert_to_user_error(exception)):
            raise
        print_error(error)
        if as_json:
            print_json(json_fields, error=serialize_error(error))
        sys.exit(error.exit_code)
