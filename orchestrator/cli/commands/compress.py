"""`compress`, `recall`, `wrap` and `profile`. `compress` and `recall` do not escape their output."""

import signal
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from loomwork.orchestrator.cli.common import (
    json_option,
    print_result,
    print_text,
    report_errors,
)
from loomwork.orchestrator.cli.interrupts import run_async
from loomwork.workers.base.errors import InvalidRequestError


@click.command("compress")
@click.option("--command", metavar="CMD", help="The command that produced the input.")
@click.option(
    "--limit", "max_characters", type=int, metavar="N", help="Maximum output length, in characters."
)
@click.option(
    "--whole-files",
    "should_keep_whole_files",
    is_flag=True,
    help="Do not compress source code or printed files. Hooks use this mode.",
)
def compress_command(command: str | None, max_characters: int | None, should_keep_whole_files: bool) -> None:
    """Compress a tool's output from stdin, and store the original for recall."""
    from loomwork.compress.pipeline.compressor import compress_stream

    if not sys.stdin or sys.stdin.isatty():
        raise click.UsageError("There is no input on stdin. Use a pipe: pytest 2>&1 | loomwork compress")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with report_errors(as_json=False):
        compress_stream(
            sys.stdin.buffer,
            sys.stdout.buffer,
            command=command,
            limit=max_characters,
            outline_files=not should_keep_whole_files,
        )


@click.command("recall")
@click.argument("handle")
@click.option("--lines", metavar="FIRST-LAST", help="Print only this line range, numbered from 1.")
@click.option("--pattern", "--grep", metavar="REGEX", help="Print only matching lines, with their numbers.")
def recall_command(handle: str, lines: str | None, pattern: str | None) -> None:
    """Print the original of a compressed output."""
    from loomwork.compress.storage.retrieval import parse_line_range, recall_stream, track_recalled_tokens

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with report_errors(as_json=False):
        line_range = None if lines is None else parse_line_range(lines)
        sys.stdout.buffer.writelines(
            track_recalled_tokens(handle, recall_stream(handle, lines=line_range, pattern=pattern))
        )


@click.command("wrap", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("agent_argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="AGENT [ARGS]...")
def wrap_command(agent_argv: tuple[str, ...]) -> None:
    """Start your own agent, with its tools' output compressed."""
    with report_errors(as_json=False):
        from loomwork.orchestrator.servers.proxy.agent_launcher import launch_wrapped_agent

        sys.exit(run_async(lambda: launch_wrapped_agent(agent_argv, partial(print_text, to_stderr=True))))


@click.command("profile")
@click.argument("transcripts", nargs=-1, type=click.Path(exists=True, path_type=Path))
@json_option
def profile_command(transcripts: tuple[Path, ...], as_json: bool) -> None:
    """Measure compression on your own transcripts, and check its guarantees.

    TRANSCRIPTS defaults to the transcripts of Claude Code and Codex. Exits 1 if a guarantee is violated.
    """
    with report_errors(as_json):
        if not find_spec("bpe_openai"):
            raise InvalidRequestError(
                "`profile` needs bpe-openai, which is not installed and has no build for Intel Macs.",
                next_step="Install Rust, then install bpe-openai into Loomwork's environment.",
            )
        from loomwork.compress.profile import profile_transcripts

        profile = profile_transcripts(transcripts)
        print_result(profile, as_json)
        sys.exit(bool(profile.violations))
