"""The files through which the hooks record which lines run. Their presence enables the line tracers.

INDEX_FILE is text. Its first line lists the programs that run no project code. Each other line has a source
file's offset in MAP_FILE, its line count, its statements as `first-last,first-last` and its real path,
separated by tabs. A tracer may ignore other lines, and a statement of which any line has been executed.

MAP_FILE has one byte for each flag, which is only ever set, so that processes need no lock. Byte 0 is set if
a process that no tracer sees may have run project code. Each source file has a record of four `_FileFlag`s,
followed by a record of the same size with the `_LineFlag`s of each line.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

INDEX_FILE = "lines.index"
MAP_FILE = "lines.map"
TRACED_RUNNERS = frozenset({"pytest", "unittest", "node:test", "jest", "vitest", "mocha", "tap", "go"})

_RECORD_BYTES = 4
_INERT_PROGRAMS = (
    "cat cc chmod clang cmp cp date diff echo esbuild false file gcc getconf git grep gzip head hostname id "
    "kill ld ldconfig ldd less ln locale ls lsb_release mkdir more mv objdump openssl pgrep printf ps pwd rm "
    "sed shellcheck sleep sort stty sw_vers sysctl tail tar tee touch tput true uname watchman wc which"
)


class _FileFlag(IntEnum):
    LOADED = 0  # a tracer has marked the file's executable lines
    OBSERVED = 1  # a tracer would have seen the file being loaded
    READ = 2  # it was opened, possibly to be compiled under another name
    UNKNOWN = 3  # it ran in a form that a tracer could not follow


class _LineFlag(IntEnum):
    EXECUTABLE = 0
    EXECUTED = 1


@dataclass(frozen=True)
class FileLines:
    path: str  # relative to the repository root
    lines: tuple[int, ...]  # ascending, from 1


@dataclass(frozen=True)
class FileTrace:
    is_loaded: bool
    is_observed: bool
    executable_lines: frozenset[int]
    executed_lines: frozenset[int]


class LineMap:
    def __init__(
        self, report_directory: Path, worktree: Path, statements_by_path: Mapping[str, Collection[range]]
    ) -> None:
        """Create the files. Each path has at least one statement, which is a range of lines."""
        self._map_path = report_directory / MAP_FILE
        self._spans_by_path: dict[str, slice] = {}
        content, index_lines = bytearray(_RECORD_BYTES), [_INERT_PROGRAMS]
        for path, statements in statements_by_path.items():
            offset, line_count = len(content), max(lines[-1] for lines in statements)
            content += bytes(_RECORD_BYTES * (line_count + 1))
            self._spans_by_path[path] = slice(offset, len(content))
            ranges = ",".join(f"{lines[0]}-{lines[-1]}" for lines in statements)
            index_lines.append(f"{offset}\t{line_count}\t{ranges}\t{(worktree / path).resolve()}")
        self._size = self._map_path.write_bytes(content)
        (report_directory / INDEX_FILE).write_bytes(os.fsencode("\n".join(index_lines)))

    def read_traces(self) -> dict[str, FileTrace]:
        """Return the trace of each file whose executed lines are all known."""
        content = self._map_path.read_bytes() if self._map_path.is_file() else b""
        if len(content) != self._size or content[0]:
            return {}
        traces = {}
        for path, span in self._spans_by_path.items():
            records = content[span]
            if records[_FileFlag.UNKNOWN] or records[_FileFlag.READ] > records[_FileFlag.LOADED]:
                continue
            executable_lines, executed_lines = (
                frozenset(line for line, is_set in enumerate(records[flag::_RECORD_BYTES]) if is_set and line)
                for flag in (_LineFlag.EXECUTABLE, _LineFlag.EXECUTED)
            )
            traces[path] = FileTrace(
                bool(records[_FileFlag.LOADED]),
                bool(records[_FileFlag.OBSERVED]),
                executable_lines,
                executed_lines,
            )
        return traces
