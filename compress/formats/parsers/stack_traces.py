"""Stack traces. Project frames and the error's location are retained; library frames are omitted."""

import re

from loomwork.compress.formats.base import CONTEXT, DETAIL, KEY, REPEAT, UNKNOWN
from loomwork.compress.formats.parsers.base import (
    BoundedCounter,
    OutputParser,
    find_unranked_indexes,
    measure_indent,
)
from loomwork.compress.formats.parsers.log_lines import is_log, strip_volatile_fields

is_library_frame = re.compile(
    r"""(?x) (?:site|dist)-packages/ | /lib/python\d | <frozen\  | node_modules/ | node:[a-z]
    | \(<anonymous>\)
    | \(index\ \d | /rustc/ | /\.cargo/ | /src/(?:runtime|testing|reflect|net)/[\w/]+\.(?:go|s):
    | /pkg/mod/ | _testmain\.go | /gems/
    | at\ (?:java|javax|jdk|sun|kotlin|scala|System|Microsoft|Xunit|NUnit|junit
           |org\.(?:junit|apache|gradle|springframework|opentest4j|testng|eclipse))\."""
).search
_match_frame = re.compile(
    r"""(?x) [ \t|]++ (?: (?P<python> File\ "[^"]++",\ line\ \d )
      | (?:at|\u276f)\ .*(?: :\d+\)? | :line\ \d+
      | \((?:<anonymous>|Native\ Method|Unknown\ Source|index\ \d+)\) )
        (?:\ \{|\ ~?\[[^]]*\])?$
      | (?P<second_line> \S+\.go:\d+(?:\ \+0x\w+)?$ )
      | (?:async\ |new\ )?[\w.<>$]++\ (?:\[as\ \w+\]\ )?\((?:/|node:|file:)\S+:\d+:\d+\)$ | node:\S+:\d+$
      | (?P<rust> \d+:\ +(?:0x\w+\ -\ )?(?:<|\w+::|_*rust) ) )"""
).match
_ESCAPED_FRAME = re.compile(
    r"""(?x) \\n(?:\ +|\\t)at\ [^\\"]*+
    | \\n\ \ File\ \\"[^\\]*+\\"[^\\"]*+ (?:\\n\ {4}(?:[^\\"]|\\[^n])*+)*+"""
)
_MIN_OMITTED_SPAN_LENGTH = 200
_MAX_FRAMES = 10

# The index of a frame's location line, followed by the indexes of its other lines.
type FrameLineIndexes = list[int]


class StackTraceParser(OutputParser):
    def __init__(self) -> None:
        self._occurrence_counts = BoundedCounter()

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        is_log_output, end = is_log(lines), 0
        for start in find_unranked_indexes(ranks):
            if start >= end and (match := _match_frame(lines[start])):
                frames, end = _parse_frames(start, lines, ranks)
                # faulthandler prints the most recent call first, as other languages do.
                is_python = match.lastgroup == "python" and "most recent call first" not in lines[start - 1]
                self._rank_trace(frames, end, lines, ranks, is_python=is_python, is_log_output=is_log_output)
        return False

    def find_omittable_spans(self, line: str) -> list[tuple[int, int]]:
        """Return the spans of consecutive library frames in a trace that is embedded in a JSON string."""
        frames = list(_ESCAPED_FRAME.finditer(line))
        spans: list[tuple[int, int]] = []
        for frame in frames[:-1] if "Traceback (" in line else frames[1:]:
            if is_library_frame(frame[0]):
                start = spans.pop()[0] if spans and spans[-1][1] == frame.start() else frame.start()
                spans.append((start, frame.end()))
        return [(start, end) for start, end in spans if end - start > _MIN_OMITTED_SPAN_LENGTH]

    def _rank_trace(
        self,
        frames: list[FrameLineIndexes],
        end: int,
        lines: list[str],
        ranks: bytearray,
        *,
        is_python: bool,
        is_log_output: bool,
    ) -> None:
        start = min(frames[0])
        message_index = end if is_python else start - 1
        has_message = 0 <= message_index < len(lines) and ranks[message_index] == UNKNOWN
        if is_python:
            frames.reverse()
            start -= start > 0 and lines[start - 1].startswith("Traceback (")
        signature = (
            *(lines[frame[0]] for frame in frames),
            strip_volatile_fields(lines[message_index]) if has_message else "",
        )
        is_repeat = self._occurrence_counts.increment_count(signature) > 1
        # Zero bytes rank the whole trace as NOISE. The retained frames are promoted below.
        ranks[start:end] = bytes(end - start)
        if is_repeat and is_log_output:
            if is_python and has_message:
                ranks[message_index] = REPEAT
            return
        project_frames = {
            lines[frame[0]]: frame for frame in reversed(frames) if not is_library_frame(lines[frame[0]])
        }
        retained_frames = sorted(project_frames.values(), reverse=is_python)
        # Retain the outermost frame too, since it identifies the test or request.
        del retained_frames[slice(1, None) if is_repeat else slice(_MAX_FRAMES, -1)]
        if not retained_frames or (not is_repeat and (is_python or "node_modules/" in lines[frames[0][0]])):
            ranks[frames[0][0]] = KEY
        for location_index, *other_indexes in retained_frames:
            ranks[location_index] = KEY
            if other_indexes:
                ranks[other_indexes[0]] = (
                    CONTEXT if location_index == retained_frames[0][0] and not is_repeat else DETAIL
                )
        if is_python and has_message:
            ranks[message_index] = KEY


def _parse_frames(start: int, lines: list[str], ranks: bytearray) -> tuple[list[FrameLineIndexes], int]:
    """Return the consecutive frames from `start`, and the index of the first line after them."""
    frames: list[FrameLineIndexes] = []
    index = start
    while index < len(lines) and ranks[index] == UNKNOWN:
        match = _match_frame(lines[index])
        next_match = _match_frame(lines[index + 1]) if not match and index + 1 < len(lines) else None
        if next_match and next_match.lastgroup == "second_line" and lines[index].endswith(")"):
            index, match = index + 1, next_match
        if not match:
            break
        frame, index = [index], index + 1
        if match.lastgroup == "python":
            depth = _measure_frame_indent(lines[frame[0]])
            while index < len(lines) and _measure_frame_indent(lines[index]) > depth:
                frame.append(index)
                index += 1
            index += index < len(lines) and lines[index].startswith("  [Previous line repeated")
        elif match.lastgroup == "second_line" and index > 1 and lines[index - 2].endswith(")"):
            frame.append(index - 2)
        elif match.lastgroup == "rust" and index < len(lines) and lines[index].lstrip().startswith("at "):
            frame, index = [index, index - 1], index + 1
        frames.append(frame)
    return frames, index


def _measure_frame_indent(line: str) -> int:
    return measure_indent(line.replace("|", " ", 1))
