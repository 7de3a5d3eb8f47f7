"""Sets the flags in the line map; graders/results/line_map.py describes and reads it."""

from __future__ import annotations

import mmap
import os

RECORD_BYTES = 4
LOADED, OBSERVED, READ, UNKNOWN = range(4)
EXECUTABLE, EXECUTED = range(2)


class TracedFile:
    def __init__(self, flags: mmap.mmap, index_line: str) -> None:
        offset, line_count, _, self.path = index_line.split("\t", 3)
        self._flags, self._offset, self._line_count = flags, int(offset), int(line_count)

    def set_file_flag(self, flag: int) -> None:
        self._flags[self._offset + flag] = 1

    def set_line_flag(self, line: int, flag: int) -> None:
        if 0 < line <= self._line_count:
            self._flags[self._offset + RECORD_BYTES * line + flag] = 1


class LineMapWriter:
    """Shared memory needs no system call, and survives os._exit, fork, and tests that close descriptors."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        with open(os.path.join(directory, "lines.map"), "r+b") as map_file:
            self._flags = mmap.mmap(map_file.fileno(), 0)
        with open(os.path.join(directory, "lines.index"), "rb") as index_file:
            programs, *index_lines = os.fsdecode(index_file.read()).split("\n")
        self.inert_programs = set(programs.split())
        self.files = [TracedFile(self._flags, line) for line in index_lines]

    def record_untraced_process(self) -> None:
        self._flags[0] = 1


def open_line_map(directory: str) -> LineMapWriter | None:
    try:
        return LineMapWriter(directory)
    except OSError:  # lines are not traced in this check
        return None
