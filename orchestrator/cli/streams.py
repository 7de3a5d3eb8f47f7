"""Standard streams that discard output after their reader exits, so that a command keeps its exit code."""

import io
import os
import sys
from collections.abc import Buffer
from typing import Any

import click

from loomwork.workers.base.forge_variables import mask_initial_environment


class _DiscardingFile(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        # Failing to write a result to a file is an error. Failing to write to stderr or a terminal is not.
        self._ignored_error = OSError if descriptor == 2 or self.isatty() else ConnectionError

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except self._ignored_error:
            return memoryview(data).nbytes


def _wrap_stream(stream: io.TextIOWrapper | None) -> io.TextIOWrapper:
    if stream is None:  # the process was started with this descriptor closed
        return open(os.devnull, "w", encoding="utf-8", errors="replace")
    buffer = io.BufferedWriter(_DiscardingFile(stream.fileno()))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


class EntryPointCommand(click.Command):
    """Wraps the streams before arguments are parsed, since usage errors have an exit code too."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        mask_initial_environment()
        if sys.stdout is sys.__stdout__:
            sys.stdout = _wrap_stream(sys.__stdout__)
        if sys.stderr is sys.__stderr__:
            sys.stderr = _wrap_stream(sys.__stderr__)
        return super().main(*arguments, **options)
